"""Penalised cubic regression splines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pexreduce.core.types import FloatArray


@dataclass(frozen=True, eq=False)
class Spline:
    """A centred basis of natural cubic splines, straight beyond the data.

    The first column is a line. The others are scaled so that the integrated squared second derivative of the smooth is
    the sum of the squares of their coefficients.
    """

    low: float
    span: float
    curve: Any  # the basis on [0, 1]

    @classmethod
    def of(cls, distinct: FloatArray, size: int) -> "Spline":
        """Place knots at quantiles of the sorted distinct values."""
        from scipy.interpolate import CubicSpline
        from scipy.linalg import solve_triangular

        low, span = distinct[0], (distinct[-1] - distinct[0]) or 1.0
        unit = (distinct - low) / span
        knots = np.quantile(unit, np.linspace(0, 1, min(size, len(unit)))) if len(unit) > 1 else np.array([0.0, 1.0])
        gaps, inner = np.diff(knots), len(knots) - 2
        # The second derivative is linear between knots and 0 at the ends, so its inner values fix the penalty.
        mass = (
            np.diag((gaps[:-1] + gaps[1:]) / 3) + (np.eye(inner, k=1) * gaps[:-1] + np.eye(inner, k=-1) * gaps[1:]) / 6
        )
        bends = solve_triangular(np.linalg.cholesky(mass).T, np.eye(inner)) if inner else mass
        slopes = np.vstack([np.zeros((1, inner)), np.cumsum(mass @ bends, axis=0)])
        wiggles = np.vstack([np.zeros((1, inner)), np.cumsum(gaps[:, None] * slopes, axis=0)])
        values = np.column_stack([knots, wiggles])

        sample = unit[:: 1 + len(unit) // 2000]
        basis = CubicSpline(knots, values, bc_type="natural")(sample)
        line = np.linalg.lstsq(np.column_stack([np.ones_like(sample), sample]), basis, rcond=None)[0]
        line[:, 0] = sample.mean(), 0
        return cls(low, span, CubicSpline(knots, values - line[0] - np.outer(knots, line[1]), bc_type="natural"))

    def __call__(self, values: FloatArray) -> FloatArray:
        """Evaluate the basis."""
        unit = (values - self.low) / self.span
        inside = unit.clip(0, 1)
        basis: FloatArray = self.curve(inside)
        if (beyond := unit != inside).any():
            basis[beyond] += (unit - inside)[beyond, None] * self.curve(inside[beyond], 1)
        return basis
