"""A GLM's design rows for some subjects, and the rates that coefficients give them.

Each column of the design is a function of the cell c times a feature ``f_l`` of the subject i, so

    log rate(c, i) = sum_l fixed_l f_l(i) + sum_l varying_l(c) f_l(i) + frailty(i).

The second sum is over the features that are *linked* to time. If only the constant is, hazards are proportional, and
the rate is a baseline, of the cell, times a risk, of the subject.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import side_by_side
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.regression.blocks import with_transition
from pexreduce.regression.design import Design
from pexreduce.regression.estimate import Estimate

_LARGEST_LOG_RATE = 300  # squares of such rates are still finite


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of one transition, for all cells. Rates have the shape (cells, sets of coefficients, profiles)."""

    number: int  # of the estimate
    estimate: Estimate
    transition: int
    features: FloatArray  # (1 or, if they mix in time, cells; features; profiles)
    level: IntArray  # of each profile's frailty, or -1

    @classmethod
    def of(cls, estimates: Sequence[Estimate], profiles: pd.DataFrame, transitions: Sequence[int]) -> Iterator["Rows"]:
        """Yield the rows of each transition."""
        shared = dict[Design, tuple[FloatArray, IntArray]]()
        for transition in transitions:
            number = next(number for number, each in enumerate(estimates) if transition in each.transitions)
            design = estimates[number].design
            if design not in shared or design.is_mixed:
                level = np.full(len(profiles), -1) if design.frailty is None else design.frailty.codes(profiles)
                shared[design] = _features(design, transition, profiles), level
            yield cls(number, estimates[number], transition, *shared[design])

    def rates(self, out: FloatArray, changes: FloatArray | None = None, noise: FloatArray | float = 0.0) -> None:
        """Fill in the rates with the coefficients changed, (sets, columns), and `noise` added to the frailties."""
        design = self.estimate.design
        if is_proportional(design):
            baseline, risk = self._factors(changes, noise)
            np.multiply(baseline[..., None], risk, out=out)
        else:
            by_cell, by_subject = self._log_terms(changes, noise)
            np.exp(np.minimum(by_cell @ self.features[:, design.linked] + by_subject, _LARGEST_LOG_RATE), out=out)

    def mark_boundaries(self, rates: FloatArray, lift: float = 0.0) -> None:
        """Set to NaN the rates that the data cannot tell, and to 0 those whose estimate tends to it.

        With a `lift`, the latter were raised to expect so many events in the data, and stay. For covariates unlike any
        in the data that could mean any rate, so one subject may expect no more than that in an interval.
        """
        estimate = self.estimate
        if estimate.vanished.any():
            fitted, (events, exposure) = np.empty_like(rates[:, :1]), estimate.totals
            self.rates(fitted)
            spec = estimate.design.spec
            ceiling = lift / np.diff(spec.cuts).repeat(spec.n_duration_intervals)[:, None, None]
            limit = np.where(fitted * exposure < 1e-5 * max(events, 1), np.minimum(rates, ceiling), np.nan)
            np.copyto(rates, limit, where=self.move_along(estimate.vanished))
        if estimate.eventless.any() and not lift:
            np.copyto(rates, 0, where=self.move_along(estimate.eventless * 1.0))
        if estimate.aliased.any():
            np.copyto(rates, np.nan, where=self.move_along(estimate.aliased))

    def factors(self) -> tuple[FloatArray, FloatArray]:
        """Return the baseline and the risks of proportional hazards, with 0 for the indicators without events."""
        baseline, risk = self._factors(None, 0.0)
        if self.estimate.eventless.any():
            fixed, varying = self.estimate.design.effects(self.transition, self.estimate.eventless[None] * 1.0, True)
            baseline[varying[0].T > 0] = 0
            risk[fixed @ np.abs(self.features[0]) > 0] = 0
        return baseline[:, 0], risk[0]

    def move_along(self, direction: FloatArray) -> BoolArray:
        """Mark the rows whose log-rate changes in this direction by more than rounding error."""
        design = self.estimate.design

        def change(features: FloatArray, direction: FloatArray, absolute: bool) -> FloatArray:
            fixed, varying = design.effects(self.transition, direction[None], absolute)
            return fixed @ features + varying.transpose(2, 0, 1) @ features[:, design.linked]

        size = change(np.abs(self.features), np.abs(direction), absolute=True)
        return np.abs(change(self.features, direction, absolute=False)) > 1e-6 * size

    def _log_terms(self, changes: FloatArray | None, noise: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Return the varying effects, (cells, sets, linked), and all the rest, (1 or cells, sets, profiles)."""
        estimate = self.estimate
        changes = np.zeros((1, len(estimate.design))) if changes is None else changes
        fixed, varying = estimate.design.effects(self.transition, estimate.coefficients + changes)
        by_subject = fixed @ self.features
        if (is_known := self.level >= 0).any():
            frailties = estimate.frailties[self.level] - changes @ estimate.absorbed[self.level].T + noise
            by_subject += np.where(is_known, frailties, 0.0)
        return varying.transpose(2, 0, 1), by_subject

    def _factors(self, changes: FloatArray | None, noise: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Return baselines, (cells, sets), whose peak is 1, and risks, (sets, profiles)."""
        by_cell, by_subject = self._log_terms(changes, noise)
        peak = by_cell.max(axis=0)
        return np.exp(by_cell - peak)[..., 0], np.exp(np.minimum(by_subject[0] + peak, _LARGEST_LOG_RATE))


def is_proportional(design: Design) -> bool:
    """Tell whether no covariate's effect changes over time."""
    return len(design.linked) == 1 and not design.is_mixed


def _features(design: Design, transition: int, profiles: pd.DataFrame) -> FloatArray:
    if not design.is_mixed:
        return design.features(profiles).T[None]
    cell, row = np.divmod(np.arange(design.spec.n_cells * len(profiles)), len(profiles))
    frame = with_transition(side_by_side((design.spec.cell_frame, cell), (profiles, row)), design.spec, transition)
    return design.features(frame).reshape(design.spec.n_cells, len(profiles), -1).swapaxes(1, 2)
