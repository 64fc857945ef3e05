"""The columns of ``s(x)``: a spline and, for a clock, a column for each interval that no spline could follow.

Such a *spike* is a burst of events, or a lull. Its columns have a ridge of their own, which REML sets close to 0 where
the spikes are real. Some are known from the cuts. The others are found by fitting the spline without a penalty to a
transition's events and exposure by interval, and leaving out the worst interval until none is grossly missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import xlogy

from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.formula import Factor
from pexreduce.regression.penalties import Penalty
from pexreduce.regression.splines import Asinh, Spline

_TAIL = 0.02  # on a stretched scale, a further knot at this quantile parts each tail from the bulk
_GROSS_DEVIANCE = 25.0  # five standard errors
_GROSS_RATIO = 1.3
_MOST_SPIKES = 50  # found for one transition


@dataclass(frozen=True, eq=False)
class Smooth(Encoder):
    """A penalised spline of a number, on a stretched scale if its values are very unevenly spread."""

    factor: Factor
    inner: Encoder
    spline: Spline
    scale: Asinh | None = None
    line: Spline | None = None  # on a stretched scale, keeps the straight lines among the curves
    spikes: FloatArray = field(default_factory=lambda: np.empty(0))  # what the clock shows in them

    @classmethod
    def of(cls, factor: Factor, inner: Encoder, distinct: pd.DataFrame) -> "Smooth":
        """Place the knots among the distinct values."""
        if not inner.is_number:
            raise DataError(
                f"{factor.name} needs one number. Use 'time' for the clock, and a category as a term or in by=."
            )
        values = np.unique(inner(distinct, False))
        if (scale := Asinh.of(values)) is None:
            return cls(factor, inner, Spline.of(values, factor.size))
        quantiles = np.linspace(0, 1, min(factor.size, len(values)))
        if len(values) * _TAIL > 1 and quantiles[1] > 2 * _TAIL:
            quantiles = np.union1d(quantiles, [_TAIL, 1 - _TAIL])
        return cls(factor, inner, Spline.at(scale(values), quantiles), scale, Spline.of(values, 2))

    def with_spikes(self, clock: pd.DataFrame, tied: Sequence[int], totals: FloatArray) -> "Smooth":
        """Add the spikes of its clock.

        `clock` has its column with a row for each interval, and `tied` lists the spikes that are known. `totals` has
        the events and exposure: (2, transitions, intervals).
        """
        exposed, spikes = totals[1].any(axis=0), np.isin(np.arange(len(clock)), tied)
        curves = self(clock[exposed], False)
        basis, known = np.column_stack([np.ones(len(curves)), curves]), spikes[exposed]
        for events, exposure in totals[:, :, exposed].swapaxes(0, 1):
            spikes[exposed] |= _missed_intervals(basis, events, exposure, known)
        return replace(self, spikes=clock.to_numpy()[spikes, 0])

    def names(self, reduced: bool) -> list[str]:
        """Number the basis functions."""
        return [f"{self.factor.name}[{number}]" for number in range(self._n_curves + len(self.spikes))]

    def penalties(self, factor: Factor) -> list[Penalty]:
        """Penalise the roughness of the curve, and apart from that the spikes."""
        curves, spikes = np.arange(self._n_curves), self._n_curves + np.arange(len(self.spikes))
        of_spikes = [Penalty(f"{factor.name} spikes", spikes, spikes, False)] if len(spikes) else []
        return [Penalty(factor.name, curves, curves[1:], False), *of_spikes]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Evaluate the basis."""
        values = self.inner(frame, False)[:, 0]
        columns = [self.spline(self.scale(values) if self.scale else values)]
        if self.line:
            columns.append(0.05 * self.line(values))  # shrunk about as much as the smoothest curve
        if len(self.spikes):
            columns.append(np.equal.outer(frame[self.factor.variables[0]].to_numpy(), self.spikes))
        return np.hstack(columns) if len(columns) > 1 else columns[0]

    @property
    def _n_curves(self) -> int:
        return int(self.spline.values.shape[1]) + (self.line is not None)


def _missed_intervals(basis: FloatArray, events: FloatArray, exposure: FloatArray, known: BoolArray) -> BoolArray:
    """Mark the intervals that the basis misses grossly, beside the known ones."""
    missed = known.copy()
    for _ in range(_MOST_SPIKES):
        used = np.flatnonzero((exposure > 0) & ~missed)
        seen = events[used]
        if len(used) <= basis.shape[1] or seen.sum() < _GROSS_DEVIANCE:
            break
        expected = _poisson_fit(basis[used], seen, exposure[used])
        deviance = 2 * (xlogy(seen, seen / expected) - seen + expected)
        deviance[(seen < _GROSS_RATIO * expected) & (expected < _GROSS_RATIO * seen)] = 0
        if deviance.max() < _GROSS_DEVIANCE:
            break
        missed[used[deviance.argmax()]] = True
    return missed


def _poisson_fit(basis: FloatArray, events: FloatArray, exposure: FloatArray) -> FloatArray:
    """Return the expected events, roughly, by iteratively reweighted least squares from the crude rates."""
    expected = events + 0.5
    for _ in range(25):
        root, response = np.sqrt(expected), np.log(expected / exposure) + events / expected - 1
        coefficients = np.linalg.lstsq(basis * root[:, None], response * root, rcond=1e-9)[0]
        last, expected = expected, np.exp((basis @ coefficients + np.log(exposure)).clip(-20, np.log(events.sum())))
        if ((expected - last) ** 2 / expected).max() < 0.1:
            break
    return expected
