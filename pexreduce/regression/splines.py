"""Penalised cubic regression splines, as mgcv's "cr" basis.

A natural cubic spline f has a second derivative that is linear between knots and 0 at the outer ones. With g its values
at the inner knots and h the gaps between knots, the roughness is

    integral f''(x)^2 dx = g' B g,   B[i, i] = (h[i] + h[i + 1]) / 3,   B[i, i + 1] = h[i + 1] / 6,

and the slope of the chords changes by B g at those knots. The basis takes g = L'^-1 beta, where B = L L', so that the
roughness is beta' beta.

One smoothing parameter cannot serve a variable with far outliers, or one that spans orders of magnitude. `Asinh` evens
such a variable out before the spline sees it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray

_UNEVEN = 300  # the longest gap between knots over the shortest; a normal sample has about 10, and an exponential 80


@dataclass(frozen=True, eq=False)
class Spline:
    """A centred basis of natural cubic splines, straight beyond the data. The first column is a line."""

    low: float
    span: float
    knots: FloatArray  # on [0, 1]
    values: FloatArray  # of the basis at the knots

    @classmethod
    def of(cls, distinct: FloatArray, size: int) -> "Spline":
        """Place knots at evenly spaced quantiles of the sorted distinct values."""
        return cls.at(distinct, np.linspace(0, 1, min(size, len(distinct))))

    @classmethod
    def at(cls, distinct: FloatArray, quantiles: FloatArray) -> "Spline":
        """Place knots at these quantiles, which run from 0 to 1."""
        low, span = distinct[0], (distinct[-1] - distinct[0]) or 1.0
        unit = (distinct - low) / span
        knots = np.quantile(unit, quantiles)
        knots = np.append(knots[(np.diff(knots, prepend=-1) > 1e-9) & (knots < 1 - 1e-9)], 1.0)
        gaps, inner = np.diff(knots), len(knots) - 2
        beside = np.eye(inner, k=1) * gaps[:-1] + np.eye(inner, k=-1) * gaps[1:]
        roughness = np.diag((gaps[:-1] + gaps[1:]) / 3) + beside / 6
        curvatures = solve_triangular(np.linalg.cholesky(roughness).T, np.eye(inner)) if inner else roughness
        slopes = np.vstack([np.zeros((1, inner)), np.cumsum(roughness @ curvatures, axis=0)])
        heights = np.vstack([np.zeros((1, inner)), np.cumsum(gaps[:, None] * slopes, axis=0)])
        values = np.column_stack([knots, heights])

        # Over the data, centre the line, and take their own lines out of the other columns.
        sample = unit[:: 1 + len(unit) // 2000]
        basis = cls(0.0, 1.0, knots, values)(sample)
        intercepts, trends = np.linalg.lstsq(np.column_stack([np.ones_like(sample), sample]), basis, rcond=None)[0]
        intercepts[0], trends[0] = sample.mean(), 0
        return cls(low, span, knots, values - intercepts - np.outer(knots, trends))

    def __call__(self, values: FloatArray) -> FloatArray:
        """Evaluate the basis."""
        unit = (values - self.low) / self.span
        inside = unit.clip(0, 1)
        basis: FloatArray = self._curve(inside)
        if (beyond := unit != inside).any():
            basis[beyond] += (unit - inside)[beyond, None] * self._curve(inside[beyond], 1)
        return basis

    @cached
    def _curve(self) -> Any:
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.knots, self.values, bc_type="natural")


@dataclass(frozen=True)
class Asinh:
    """The scale asinh((x - centre) / width): a line within the width of the centre, and a logarithm beyond."""

    centre: float
    width: float

    @classmethod
    def of(cls, distinct: FloatArray, uneven: float = _UNEVEN) -> "Asinh | None":
        """Find the scale that spaces ten quantiles most evenly, if they are that uneven and it helps much."""
        quantiles = np.quantile(distinct, np.linspace(0, 1, min(10, len(distinct))))
        gaps = np.diff(quantiles)
        if len(gaps) < 3 or gaps.max() < uneven * gaps.min() or gaps.min() <= 0:
            return None
        widths = np.geomspace(gaps.min() / 4, gaps.max(), 40)
        scaled = np.arcsinh((quantiles - quantiles[:, None, None]) / widths[:, None])  # (centres, widths, quantiles)
        spread = np.log(np.diff(scaled).clip(min=1e-300)).std(axis=2)
        centre, width = np.unravel_index(spread.argmin(), spread.shape)
        return cls(float(quantiles[centre]), float(widths[width])) if spread.min() < 0.7 * np.log(gaps).std() else None

    def __call__(self, values: FloatArray) -> FloatArray:
        """Put values on this scale."""
        return np.arcsinh((values - self.centre) / self.width)
