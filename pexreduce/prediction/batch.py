"""Solving a query for some subjects, under the fitted rates or others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.caching import cached
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, listing
from pexreduce.prediction.predictor import Draws, Predictor
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantities import Quantity
from pexreduce.prediction.source import held_cells
from pexreduce.solvers.schedule import Schedule

_WORTH_A_SOLVE = 300  # subjects. The draws for fewer are solved together, and pooled afterwards.


@dataclass(frozen=True, eq=False)
class Batch:
    """Subjects who are solved together. Results have a *column* for each subject or, with `shares`, each group."""

    quantity: Quantity
    predictor: Predictor
    profiles: Profiles
    subjects: IntArray
    shares: sparse.csr_array | None  # (groups, these subjects)
    capacity: int  # how many subjects, or draws for them, to solve at once

    @cached
    def schedule(self) -> Schedule:
        """The fitted rates."""
        return self.predictor.schedule(self.profiles, self.subjects)

    @cached
    def estimate(self) -> FloatArray:
        """The solution under the fitted rates: (keys, times, columns)."""
        if self.shares is not None and not len(self.schedule.unknown_subjects()):
            return self.quantity.for_subjects(self.profiles, self.subjects).solve_pooled(self.schedule, self.shares)
        values = self._solve_known(self.schedule)
        if np.isnan(values.sum()) and not self.quantity.may_be_unknown:
            raise self._unknown_error(np.isnan(values.sum(axis=(0, 1))))
        return self.pool(values)

    @property
    def transitions(self) -> list[int]:
        """The transitions whose rates matter."""
        return [slot.transition for slot in self.predictor.graph.slots]

    @property
    def follows_cells(self) -> bool:
        """Whether each rate in the schedule is the source's own for a cell, held only beyond the span of the data."""
        predictor = self.predictor
        if self.profiles.subject is not None or predictor.jumps or not predictor.is_plain:
            return False
        if not predictor.condition.extrapolate or predictor.is_factored:
            return True
        as_fitted = replace(predictor, condition=replace(predictor.condition, extrapolate=False))
        rates = as_fitted.schedule(self.profiles, self.subjects).values
        return not np.isnan(rates.sum(axis=(0, 3)).ravel()[held_cells(predictor.spec)]).any()

    def under(self, draws: Draws | None) -> FloatArray:
        """Return the solutions under other rates, with NaN where they are unknown: (draws, keys, times, columns)."""
        schedule, n = self.predictor.schedule(self.profiles, self.subjects, draws), len(self.subjects)
        if self.shares is not None and n >= _WORTH_A_SOLVE and not len(schedule.unknown_subjects()):
            quantity = self.quantity.for_subjects(self.profiles, self.subjects)
            return np.stack([quantity.solve_pooled(own, self.shares) for _, own in schedule.blocks(n)])
        values = self._solve_known(schedule)
        return self.pool(values.reshape(*values.shape[:2], -1, n).transpose(2, 0, 1, 3))

    def under_other(self, changed: Sequence[int], size: int, rates: Callable[..., FloatArray]) -> FloatArray:
        """Do as `under`, with so many draws of the rates of some of the transitions."""

        def all_rates(profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
            own = [position for position, each in enumerate(transitions) if each in changed]
            if len(own) == len(transitions):
                return rates(profiles, transitions)
            values = np.repeat(self.predictor.source.rates(profiles, transitions)[:, :, None], size, axis=2)
            if own:
                values[own] = rates(profiles, [transitions[position] for position in own])
            return values

        return self.under(Draws(size, all_rates))

    def chunks(self, n_draws: int) -> list[range]:
        """Divide draws into runs that can be solved at once."""
        size = max(self.capacity // len(self.subjects), 1)
        return [range(first, min(first + size, n_draws)) for first in range(0, n_draws, size)]

    def pool(self, values: FloatArray) -> FloatArray:
        """Turn values for subjects into values for columns."""
        return values if self.shares is None else self.quantity.pool(values, self.shares)

    def _solve_known(self, schedule: Schedule) -> FloatArray:
        """Solve, with NaN for each value that changes with a rate that is unknown."""
        subjects = np.resize(self.subjects, schedule.n_subjects)  # draws repeat them
        solve = self.quantity.for_subjects(self.profiles, subjects).solve
        if not len(unknown := schedule.unknown_subjects()):
            return solve(schedule)
        values = solve(schedule.with_unknown_as(0.0))
        trial = 0.01 if schedule.jumps else 1 / (self.quantity.times[-1] or 1)
        solve = self.quantity.for_subjects(self.profiles, subjects[unknown]).solve
        own, other = values[..., unknown], solve(schedule.take(unknown).with_unknown_as(trial))
        changes = np.abs(own - other) > 1e-9 * np.abs(own).max(axis=0) + 1e-12 * trial
        values[..., unknown] = np.where(changes, np.nan, own)
        return values

    def _unknown_error(self, affected: BoolArray) -> DataError:
        spec, slots, schedule = self.predictor.spec, self.predictor.graph.slots, self.schedule
        unknown = np.isnan(schedule.take(np.flatnonzero(affected)).dense())
        transitions = [spec.labels[slots[edge].transition] for edge in np.flatnonzero(unknown.any(axis=(1, 2, 3)))]
        intervals = np.flatnonzero(unknown.any(axis=(0, 2 if spec.forward else 1, 3)))
        are_the_models = schedule.cuts.shape[1] == 1 and not schedule.jumps
        where = f" in interval {listing(intervals)}" if are_the_models and len(intervals) < spec.n_intervals else ""
        ids = self.profiles.ids[self.subjects[affected]]
        return DataError(
            f"The data cannot estimate the rate of {listing(transitions)}{where} for id {listing(ids)}, and "
            "this query depends on it: there is no exposure with such covariates or order summaries, or the model's "
            "columns are aliased. Use fewer cuts, smooth terms or a simpler model, ask for other times, or pass "
            "extrapolate=True to hold the last known rate."
        )
