"""Running a query over any number of subjects in bounded memory, with averages and intervals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.caching import cached
from pexreduce._runtime.frames import distinct_rows, sorted_rows
from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import in_threads_lazily, n_cores, progress, serial_algebra
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, ensure_fits
from pexreduce.prediction.batch import Batch
from pexreduce.prediction.predictor import Predictor
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantities import FEW_GROUPS, Quantity
from pexreduce.prediction.source import RateSource
from pexreduce.prediction.uncertainty import Uncertainty, check_level

T = TypeVar("T")

BATCH_VALUES = 1_500_000  # rates and results that one batch holds
_WORTH_THREADS = 250_000  # rates on one clock. With fewer, threads mostly wait for the interpreter lock.
_WORTH_A_BATCH = 350  # subjects. With fewer, a learner's fixed costs for each transition take over.
_MOST_FACTORED = 16_384  # subjects in a batch whose rates stay factored
_SHRINK = "Ask for fewer times, average with by=, or predict for part of the subjects at a time."


class GroupMeans(NamedTuple):
    """Pooled solutions for the groups of some subjects."""

    labels: pd.DataFrame
    weights: FloatArray  # the sum of each group's case weights
    values: FloatArray  # (estimate and replicates, keys, times, groups)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A quantity under a model's rates, with limits at the level `ci` if that is given."""

    quantity: Quantity
    source: RateSource
    uncertainty: Uncertainty | None = None
    ci: float | None = None

    def __post_init__(self) -> None:
        if self.ci is None:
            return
        check_level(self.ci)
        if self.uncertainty is None:
            raise DataError("This model has no intervals. Use px.GLM, or model = px.bootstrap(model, spells).")

    @cached
    def predictor(self) -> Predictor:
        quantity = self.quantity
        return Predictor(quantity.spec, self.source, quantity.graph, quantity.condition, quantity.times, quantity.step)

    @property
    def is_stepped(self) -> bool:
        """Whether the result is a step function of time."""
        return self.quantity.follows_jumps and (self.quantity.spec.steps is not None or self.predictor.jumps)

    def per_subject(self, profiles: Profiles) -> FloatArray:
        """Return the estimate and any limits: (1 or 3, subjects, keys, times)."""
        shape = (1 if self.ci is None else 3, len(profiles), *self.quantity.shape)
        n_rows = np.prod(shape[1:], dtype=float)
        ensure_fits(n_rows * (24 + 16 * shape[0]), f"A result of {n_rows:,.0f} rows", _SHRINK)
        twin, distinct = self._distinct(profiles)
        result = np.empty((shape[0], len(distinct), *shape[2:]))

        def fill(batch: slice) -> None:
            result[:, batch] = self.summarise(self.replicated(profiles, distinct[batch]))

        for _ in self._each_batch(fill, profiles, len(distinct), len(distinct)):
            pass
        return result if len(distinct) == len(profiles) else result.take(twin, axis=1)

    def averaged(self, parts: Parts[Profiles], by: Sequence[str]) -> tuple["Evaluation", GroupMeans]:
        """Return the evaluation in its form for groups, and their pooled solutions."""

        def means(own: Evaluation) -> GroupMeans:
            return own.merge(parts.gather(lambda profiles: own.group_means(profiles, by)))

        jumps = self.predictor.jump_times
        quantity = self.quantity.for_groups(
            lambda trial: means(Evaluation(trial, self.source)).values,
            None if jumps is None else jumps - self.predictor.clock_at_start,
        )
        for_groups = replace(self, quantity=quantity)
        return for_groups, means(for_groups)

    def group_means(self, profiles: Profiles, by: Sequence[str]) -> GroupMeans:
        """Pool the subjects of each group, in proportion to their case weights. Those of weight 0 are left out."""
        weight = profiles.case_weights()
        counts = np.flatnonzero(weight)
        labels = profiles.groups(by).iloc[counts]
        group, first = distinct_rows(labels)
        shape = (1 + self._n_replicates, *self.quantity.shape, len(first))
        ensure_fits(
            24 * np.prod(shape, dtype=float),
            f"Averages for {len(first):,} groups",
            "Group by fewer values, or ask for fewer times.",
        )
        twin, distinct = self._distinct(profiles)
        used, twin = np.unique(twin[counts], return_inverse=True) if len(counts) < len(weight) else (slice(None), twin)
        distinct = distinct[used]
        members = sparse.csc_array((weight[counts], (group, twin)), (len(first), len(distinct)))

        def of_batch(batch: slice) -> tuple[IntArray, FloatArray, FloatArray]:
            own = members[:, batch].tocsr()
            present = np.flatnonzero(np.diff(own.indptr))
            weights, shares = _normalise(own[present])
            return present, weights, self.replicated(profiles, distinct[batch], shares)

        totals, values = np.zeros(len(first)), np.zeros(shape)
        for present, weights, means in self._each_batch(of_batch, profiles, len(distinct), len(first)):
            if totals[present].any():
                both = np.concatenate([values[..., present], means], axis=-1)
                weights, means = self._pool(np.tile(np.arange(len(present)), 2), np.r_[totals[present], weights], both)
            totals[present], values[..., present] = weights, means
        return GroupMeans(labels.iloc[first], totals, values)

    def merge(self, parts: Sequence[GroupMeans]) -> GroupMeans:
        """Pool the means of several sets of subjects, and sort the groups."""
        labels, weights, values = zip(*parts, strict=True)
        every = pd.concat(labels, ignore_index=True)
        if not len(every):
            raise DataError("Every case_weight is 0, so there is nobody to average over. Correct or drop the column.")
        group, first = distinct_rows(every)
        order = sorted_rows(every.iloc[first])
        pooled = self._pool(np.argsort(order)[group], np.concatenate(weights), np.concatenate(values, axis=-1))
        return GroupMeans(every.iloc[first[order]], *pooled)

    def replicated(self, profiles: Profiles, subjects: IntArray, shares: sparse.csr_array | None = None) -> FloatArray:
        """Return the estimate and then each replicate: (1 + replicates, keys, times, subjects or groups)."""
        batch = Batch(self.quantity, self.predictor, profiles, subjects, shares, self._capacity)
        if self.uncertainty is None or self.ci is None:
            return batch.estimate[None]
        return np.concatenate([batch.estimate[None], *self.uncertainty.replicates(batch, self.ci)])

    def summarise(self, values: FloatArray, sampling: FloatArray | float = 0.0) -> FloatArray:
        """Turn an estimate and its replicates into the estimate and any limits: (1 or 3, columns, keys, times).

        `sampling` is a further standard error, independent of the fit's.
        """
        bound, is_signed = self.quantity.bound, self.quantity.is_signed
        if self.uncertainty is not None and self.ci is not None:
            if is_signed:
                limits = self.uncertainty.signed_limits(values, self.ci, sampling)
            else:
                limits = self.uncertainty.limits(values, self.ci, bound, sampling)
            values = np.concatenate([values[:1], limits])
        return (values if is_signed else np.clip(values, 0, bound, out=values)).transpose(0, 3, 1, 2)

    def batches(self, profiles: Profiles, n: int, copies: int) -> list[slice]:
        """Divide n subjects into batches, where each is solved so many times."""
        size = max(self._batch_size(profiles, n * copies + FEW_GROUPS) // copies, 1)
        return [slice(first, first + size) for first in range(0, n, size)]

    def _pool(self, group: IntArray, weights: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        columns = np.flatnonzero(weights)
        totals, shares = _normalise(sparse.csr_array((weights[columns], (group[columns], columns))))
        return totals, self.quantity.pool(values[..., : shares.shape[1]], shares)

    @property
    def _n_replicates(self) -> int:
        return 0 if self.uncertainty is None or self.ci is None else self.uncertainty.n_replicates

    @cached
    def _capacity(self) -> int:
        """The number of subjects, or of draws for them, to solve at once."""
        values = self.predictor.values_per_subject + self.quantity.n_working_values
        return max(BATCH_VALUES // values, min(_WORTH_A_BATCH, 3 * BATCH_VALUES // values), 1)

    def _batch_size(self, profiles: Profiles, n_columns: int) -> int:
        """Count the subjects of a batch, for a result with so many subjects or groups."""
        quantity, size = self.quantity, self._capacity
        takes_factors = quantity.takes_factors or (self.predictor.jumps and quantity.is_functional)
        if self.ci is None and takes_factors and self.predictor.is_factored and profiles.subject is None:
            size = max(size, min(BATCH_VALUES // len(quantity.graph.slots), _MOST_FACTORED))
        most_columns = 4 * BATCH_VALUES // ((1 + self._n_replicates) * quantity.n_working_values)
        return size if n_columns <= min(most_columns, FEW_GROUPS) else max(min(size, most_columns), 1)

    def _each_batch(self, work: Callable[[slice], T], profiles: Profiles, n: int, n_columns: int) -> Iterator[T]:
        n_batches = -(-n // self._batch_size(profiles, n_columns))
        n_values = n * self.predictor.values_per_subject * (1 + self._n_replicates)
        if n_values * (10 if len(self.quantity.spec.axes) > 1 else 1) > _WORTH_THREADS:  # a share for each core
            n_batches = min(-(-n_batches // n_cores()) * n_cores(), n)
        bounds = np.linspace(0, n, n_batches + 1).astype(int)
        batches = [slice(first, last) for first, last in pairwise(bounds)]
        with serial_algebra(n_values > BATCH_VALUES / 100):
            results = in_threads_lazily(work, batches)
            yield from progress(results, "Predicting", n_batches) if n_batches > 1 else results

    def _distinct(self, profiles: Profiles) -> tuple[IntArray, IntArray]:
        """Find the subjects who must get the same answer, so that it is computed once."""
        if profiles.subject is not None or len(profiles) == 1:
            return np.arange(len(profiles)), np.arange(len(profiles))
        condition = self.quantity.condition
        own = [values for values in (condition.start, condition.duration) if len(values) > 1]
        own += [profiles.frame[name].array for name in self.quantity.columns]
        keys = {f"own {number}": values for number, values in enumerate(own)}
        return distinct_rows(profiles.features.assign(**keys) if own else profiles.features)


def _normalise(members: sparse.csr_array) -> tuple[FloatArray, sparse.csr_array]:
    """Return the sum of each row, and the rows divided by it."""
    totals = np.add.reduceat(members.data, members.indptr[:-1])
    shares = members.data / totals.repeat(np.diff(members.indptr))
    return totals, sparse.csr_array((shares, members.indices, members.indptr), members.shape)
