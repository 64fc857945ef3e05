"""Running a query over any number of subjects in bounded memory, with averages and intervals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.arrays import membership
from pexreduce._runtime.frames import distinct_rows, sorted_rows
from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import in_threads_lazily, n_cores, progress, serial_algebra
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, ensure_fits, listing
from pexreduce.prediction.predictor import Predictor
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.uncertainty import (
    check_level,
    delta_limits,
    percentile_limits,
    with_unseen_events,
)
from pexreduce.solvers.schedule import Schedule

T = TypeVar("T")

BATCH_VALUES = 1_500_000  # rates and results that one batch holds
_SHRINK = "Ask for fewer times, average with by=, or predict for part of the subjects at a time."


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A query, ready for any subjects. `solve` maps a schedule to values of shape (keys, times, subjects)."""

    predictor: Predictor
    solve: Callable[[Schedule], FloatArray]
    n_keys: int
    ci: float | None
    most: FloatArray | None = None  # the largest possible value, if there is one: (times or 1, 1)
    steps_through_time: bool = False  # such a solver loops in Python, and needs larger batches to pay for that

    def __post_init__(self) -> None:
        if self.ci is None:
            return
        check_level(self.ci)
        if not self.predictor.source.n_draws:
            raise DataError(
                "Intervals need draws, and this model has none. Use px.GLM, or model = px.bootstrap(model, spells)."
            )

    def per_subject(self, profiles: Profiles) -> FloatArray:
        """Return the estimate and any limits: (1 or 3, subjects, keys, times)."""
        shape = (1 if self.ci is None else 3, len(profiles), self.n_keys, len(self.predictor.elapsed))
        ensure_fits(
            np.prod(shape[1:], dtype=float) * (24 + 16 * shape[0]), f"A result of {np.prod(shape[1:]):,} rows", _SHRINK
        )
        twin, distinct = self._distinct(profiles)
        result = np.empty((shape[0], len(distinct), *shape[2:]))

        def fill(batch: slice) -> None:
            result[:, batch] = self.summarise(self.with_draws(profiles, distinct[batch])).transpose(0, 3, 1, 2)

        for _ in self._each_batch(fill, len(distinct)):
            pass
        return result if len(distinct) == len(profiles) else result.take(twin, axis=1)

    def averaged(self, parts: Parts[Profiles], by: Sequence[str]) -> tuple[pd.DataFrame, FloatArray]:
        """Return the groups, and their mean estimates and any limits: (1 or 3, groups, keys, times)."""
        groups, sizes, sums = zip(*parts.gather(lambda profiles: self.group_sums(profiles, by)), strict=True)
        return self.combine(groups, sizes, sums)

    def combine(
        self, groups: Sequence[pd.DataFrame], sizes: Sequence[IntArray], sums: Sequence[FloatArray]
    ) -> tuple[pd.DataFrame, FloatArray]:
        """Merge the results of `group_sums` into sorted groups and their means."""
        labels = pd.concat(groups, ignore_index=True)
        group, first = distinct_rows(labels)
        totals = _sum_columns(np.concatenate(sums, axis=-1), membership(group, len(first)))
        means = totals / np.bincount(group, np.concatenate(sizes))
        labels = labels.iloc[first].reset_index(drop=True)
        order = sorted_rows(labels)
        return labels.iloc[order], self.summarise(means[..., order]).transpose(0, 3, 1, 2)

    def group_sums(self, profiles: Profiles, by: Sequence[str]) -> tuple[pd.DataFrame, IntArray, FloatArray]:
        """Return the groups, their sizes, and their sums of the estimate and of each draw."""
        labels = profiles.groups(by)
        group, first = distinct_rows(labels)
        shape = (1 + self._n_draws, self.n_keys, len(self.predictor.elapsed), len(first))
        ensure_fits(
            24 * np.prod(shape, dtype=float),
            f"Averages for {len(first):,} groups",
            "Group by fewer values, or ask for fewer times.",
        )
        twin, distinct = self._distinct(profiles)
        members = sparse.csc_array((np.ones(len(group)), (group, twin)), (len(first), len(distinct)))
        sums = np.zeros(shape)

        def add(batch: slice) -> tuple[IntArray, FloatArray]:
            present = np.unique(members[:, batch].indices)
            return present, _sum_columns(self.with_draws(profiles, distinct[batch]), members[:, batch][present])

        for present, partial_sums in self._each_batch(add, len(distinct)):
            sums[..., present] += partial_sums
        return labels.iloc[first], np.bincount(group, minlength=len(first)), sums

    @property
    def _n_draws(self) -> int:
        return 0 if self.ci is None else self.predictor.source.n_draws

    @property
    def _batch_size(self) -> int:
        """The number of subjects, or of draws for them, to solve at once."""
        size = self.predictor.values_per_subject + self.n_keys * len(self.predictor.elapsed)
        return max(BATCH_VALUES * (4 if self.steps_through_time else 1) // size, 1)

    def _each_batch(self, work: Callable[[slice], T], n: int) -> Iterator[T]:
        n_batches = -(-n // max(self._batch_size // max(self._n_draws, 1), 1))
        if n * self.predictor.values_per_subject * max(self._n_draws, 1) > BATCH_VALUES / 10:  # a share for each core
            n_batches = min(-(-n_batches // n_cores()) * n_cores(), n)
        bounds = np.linspace(0, n, n_batches + 1).astype(int)
        batches = [slice(first, last) for first, last in pairwise(bounds)]
        with serial_algebra():
            yield from progress(in_threads_lazily(work, batches), "Predicting", len(batches))

    def _distinct(self, profiles: Profiles) -> tuple[IntArray, IntArray]:
        """Find the subjects who must get the same answer, so that it is computed once."""
        if profiles.subject is not None:
            return np.arange(len(profiles)), np.arange(len(profiles))
        condition = self.predictor.condition
        own = [pd.Series(values) for values in (condition.start, condition.duration) if len(values) > 1]
        return distinct_rows(pd.concat([*own, profiles.features], axis=1) if own else profiles.features)

    def with_draws(self, profiles: Profiles, subjects: IntArray) -> FloatArray:
        """Return the estimate and then each draw: (1 + draws, keys, times, subjects)."""
        schedule = self.predictor.schedule(profiles, subjects)
        estimate = self._solve_known(schedule)
        if np.isnan(estimate.sum()):
            raise self._unknown_error(schedule, profiles.ids[subjects], np.isnan(estimate.sum(axis=(0, 1))))
        values, step = [estimate[None]], max(self._batch_size // len(subjects), 1)
        for first in range(0, self._n_draws, step):
            draws = range(first, min(first + step, self._n_draws))
            drawn = self._solve_known(self.predictor.schedule(profiles, subjects, draws))
            values.append(drawn.reshape(*drawn.shape[:2], len(draws), -1).transpose(2, 0, 1, 3))
        return np.concatenate(values) if self._n_draws else values[0]

    def _solve_known(self, schedule: Schedule) -> FloatArray:
        """Solve, with NaN for each value that changes with a rate that is unknown."""
        if not len(unknown := schedule.unknown_subjects()):
            return self.solve(schedule)
        values = self.solve(schedule.with_unknown_as(0.0))
        trial = 0.01 if schedule.jumps else 1 / (self.predictor.elapsed[-1] or 1)
        own, other = values[..., unknown], self.solve(schedule.take(unknown).with_unknown_as(trial))
        values[..., unknown] = np.where(
            np.abs(own - other) > 1e-9 * np.abs(own).max(axis=0) + 1e-12 * trial, np.nan, own
        )
        return values

    def _unknown_error(self, schedule: Schedule, ids: pd.Index, affected: np.ndarray) -> DataError:
        spec, slots = self.predictor.spec, self.predictor.graph.slots
        unknown = np.isnan(schedule.values[..., affected])
        transitions = [spec.labels[slots[edge].transition] for edge in np.flatnonzero(unknown.any(axis=(1, 2, 3)))]
        intervals = np.flatnonzero(unknown.any(axis=(0, 2 if spec.forward else 1, 3)))
        where = (
            f" in interval {listing(intervals)}"
            if schedule.cuts.shape[1] == 1 and len(intervals) < spec.n_intervals and not schedule.jumps
            else ""
        )
        return DataError(
            f"The data cannot estimate the rate of {listing(transitions)}{where} for id {listing(ids[affected])}, and "
            "this query depends on it: there is no exposure with such covariates or order summaries, or the model's "
            "columns are aliased. Use fewer cuts, smooth terms or a simpler model, ask for other times, or pass "
            "extrapolate=True to hold the last known rate."
        )

    def summarise(self, values: FloatArray) -> FloatArray:
        """Turn an estimate and its draws into the estimate and any limits."""
        if self.ci is None:
            summary = values
        elif self.predictor.source.draws_are_refits:
            summary = percentile_limits(values[0], values[1:], self.ci)
        else:
            draws, is_boundary = values[1:], self.predictor.source.boundary_draws
            summary = delta_limits(values[0], draws[~is_boundary], self.ci, self.most)
            summary = with_unseen_events(summary, draws[is_boundary], self.ci)
        return np.clip(summary, 0, self.most, out=summary)


def _sum_columns(values: FloatArray, members: sparse.csc_array) -> FloatArray:
    sums: FloatArray = (members @ values.reshape(-1, values.shape[-1]).T).T.reshape(*values.shape[:-1], -1)
    return sums
