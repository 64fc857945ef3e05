"""Results for groups of subjects: their contrasts, and the error that comes from sampling the subjects.

A standardised result g is a smooth function of means over subjects with shares ``w_i``. Let ``U_i`` be its derivative
as weight moves to subject i, in all arms at once. For a plain mean, that is the subject's value less the mean. The
infinitesimal jackknife gives the variance ``sum_i (w_i U_i)^2``, which is added to that of the fit. The two errors are
uncorrelated if the model is right, also where the subjects are those it was fitted to.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.caching import cached
from pexreduce._runtime.frames import distinct_rows
from pexreduce._runtime.parts import Parts
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.prediction.contrasts import Contrast, Pairs
from pexreduce.prediction.evaluation import Evaluation, GroupMeans
from pexreduce.prediction.long_frames import named
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.standardisation import Arms

_MOVED = 1e-6  # the share of a group's weight that moves to one subject

# A function of results, (any, keys, times, columns), that is told which group each column belongs to.
Reading = Callable[[FloatArray, IntArray], FloatArray]
Results = tuple[pd.DataFrame, dict[str, FloatArray]]  # groups, and columns of shape (groups, keys, times)


def _unchanged(values: FloatArray, groups: IntArray) -> FloatArray:
    return values


@dataclass(frozen=True, eq=False)
class Averages:
    """The pooled solutions of some groups, whose subjects are taken as fixed."""

    evaluation: Evaluation
    means: GroupMeans

    @staticmethod
    def of(evaluation: Evaluation, parts: Parts[Profiles], by: Sequence[str], arms: Arms | None) -> "Averages":
        """Pool the subjects within these columns, and within any arms."""
        if arms is None:
            return Averages(*evaluation.averaged(parts, by))
        return _Standardised(*evaluation.averaged(parts, arms.columns(by)), parts, arms)

    @property
    def labels(self) -> pd.DataFrame:
        """The groups, as the user knows them."""
        return self.means.labels

    @cached
    def values(self) -> FloatArray:
        """The estimate and then its replicates: (any, keys, times, groups)."""
        return self.evaluation.quantity.finish(self.means.values)

    @cached
    def pairs(self) -> Pairs:
        """The groups that a contrast compares."""
        return Pairs.of(self.labels)

    def results(
        self, contrast: Contrast | None = None, read: Reading = _unchanged, rounding: FloatArray | None = None
    ) -> Results:
        """Return the estimates and any limits: of each group, or of the contrasts between what is read from them.

        `rounding` is a further standard error of each reading, independent of all others.
        """
        uncertainty, ci = self.evaluation.uncertainty, self.evaluation.ci
        if contrast is None:
            return self.labels, named(self.evaluation.summarise(self.values, self._sampling_error(None, _unchanged)))
        readings = read(self.values, np.arange(len(self.labels)))
        values = contrast.between(readings, self.pairs)
        columns = {"estimate": values[0]}
        if uncertainty is not None and ci is not None:
            error = self._sampling_error(contrast, read)
            if rounding is not None:
                for side in self.pairs:
                    moved = readings[0] + _MOVED * rounding * np.isin(np.arange(len(self.labels)), side)
                    error = np.hypot(error, (contrast.between(moved, self.pairs) - values[0]) / _MOVED)
            columns |= contrast.test(values, uncertainty, ci, error)
        return self.labels.iloc[self.pairs.own], {name: each.transpose(2, 0, 1) for name, each in columns.items()}

    def _sampling_error(self, contrast: Contrast | None, read: Reading) -> FloatArray | float:
        return 0.0


@dataclass(frozen=True, eq=False)
class _Standardised(Averages):
    """Groups that are strata, each with all the arms in order, and whose subjects are a sample."""

    parts: Parts[Profiles]
    arms: Arms

    @cached
    def labels(self) -> pd.DataFrame:
        return self.arms.labelled(self.means.labels)

    @cached
    def pairs(self) -> Pairs:
        return self._pairs_for(len(self.labels) // len(self.arms))

    def _pairs_for(self, n_strata: int) -> Pairs:
        firsts = len(self.arms) * np.arange(n_strata)[:, None]
        return Pairs(*((firsts + each).ravel() for each in self._pairs_of_arms))

    @cached
    def _pairs_of_arms(self) -> Pairs:
        return Pairs.of(self.arms.numbered())

    def _sampling_error(self, contrast: Contrast | None, read: Reading) -> FloatArray | float:
        if self.evaluation.ci is None:
            return 0.0
        quantity, plain, n_arms = self.evaluation.quantity, replace(self.evaluation, ci=None), len(self.arms)
        strata, weights, means = self.means.labels.iloc[::n_arms, :-1], self.means.weights[::n_arms], self.means.values

        def result(pooled: FloatArray, groups: IntArray) -> FloatArray:
            """Return (keys, times, strata or subjects, arms or pairs)."""
            values, n = read(quantity.finish(pooled), groups)[0], len(groups) // n_arms
            values = values if contrast is None else contrast.between(values, self._pairs_for(n))
            return values.reshape(*values.shape[:2], n, -1)

        estimate = result(means[:1], np.arange(len(self.labels)))

        def variance(profiles: Profiles) -> FloatArray:
            n, total = len(profiles) // n_arms, np.zeros_like(estimate)
            weight = profiles.case_weights()[:n]
            counted = np.flatnonzero(weight)
            own = profiles.groups(list(strata)).iloc[counted]
            stratum = distinct_rows(pd.concat([strata, own], ignore_index=True))[0][len(strata) :]
            for batch in plain.batches(profiles, len(counted), n_arms):
                subjects, its = counted[batch], stratum[batch]
                groups = (n_arms * its[:, None] + np.arange(n_arms)).ravel()
                values = plain.replicated(profiles, (subjects[:, None] + n * np.arange(n_arms)).ravel())
                shares = sparse.kron([[1 - _MOVED, _MOVED]], sparse.identity(len(groups)))
                moved = quantity.pool(np.concatenate([means[:1, ..., groups], values], -1), sparse.csr_array(shares))
                with np.errstate(invalid="ignore"):  # a ratio may be infinite
                    influence = (result(moved, groups) - estimate[:, :, its]) / _MOVED
                terms = influence * (weight[subjects] / weights[its])[:, None]
                np.add.at(np.moveaxis(total, 2, 0), its, np.moveaxis(terms**2, 2, 0))
            return total

        error: FloatArray = np.sqrt(sum(self.parts.gather(variance)))
        return error.reshape(*estimate.shape[:2], -1)
