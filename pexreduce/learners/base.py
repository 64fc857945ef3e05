"""The contract between `HazardModel` and a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import in_threads_lazily, progress
from pexreduce.core.features import select_features
from pexreduce.core.spec import Spec
from pexreduce.core.types import ColumnNames, FloatArray
from pexreduce.learners.separate import Separate
from pexreduce.prediction.source import RateSource
from pexreduce.table.cohort import Cohort

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    """What to fit. Every transition in it has exposure."""

    spec: Spec
    cohorts: Parts[Cohort]
    transitions: tuple[int, ...]  # positions in `spec.transitions`
    features: tuple[str, ...]  # the covariates and order summaries to use
    stacked: bool | Literal["auto"]
    totals: FloatArray  # events and exposure: (2, all transitions, cells)

    def only(self, *transitions: int) -> "Task":
        """Narrow the task to these transitions, and to the spells at risk of them."""
        states = self.spec.sources[list(transitions)]
        return replace(
            self,
            transitions=transitions,
            cohorts=self.cohorts.map(lambda cohort: cohort.take(np.isin(cohort.state, states))),
        )

    @property
    def mean_weight(self) -> float:
        """The mean case weight of the spells."""
        total, size = np.sum(self.cohorts.gather(lambda cohort: (cohort.weights.sum(), len(cohort))), axis=0)
        return float(total / size)

    def with_whole_weights(self) -> "Task":
        """Scale case weights up to a mean of 1 if it is less, since shrinkage reads them as numbers of subjects."""
        if (mean := self.mean_weight) >= 1:
            return self
        cohorts = self.cohorts.map(lambda cohort: replace(cohort, weight=cohort.weights / mean))
        return replace(self, cohorts=cohorts.keep(), totals=self.totals / mean)

    def each(self, fit: Callable[["Task"], T], stacked: bool, in_parallel: bool = True) -> list[T]:
        """Fit all transitions together, or each by itself."""
        groups = [self.transitions] if stacked else [(each,) for each in self.transitions]
        fits = (in_threads_lazily if in_parallel else map)(lambda group: fit(self.only(*group)), groups)
        return list(progress(fits, "Fitting transitions", len(groups)))

    def fit_each(self, fit: Callable[["Task"], RateSource], stacked: bool) -> RateSource:
        """Do the same, and join the fits."""
        fits = self.each(fit, stacked)
        return fits[0] if stacked else Separate(dict(zip(self.transitions, fits, strict=True)))


class Learner(BaseEstimator, ABC):  # type: ignore[misc]
    """Settings for a way to estimate rates. Fitting returns a new object and leaves the learner unchanged."""

    @property
    def accepts_missing(self) -> bool:
        """Whether covariates may have missing values."""
        return False

    @property
    def fits_eventless_transitions(self) -> bool:
        """Whether to pass it transitions without events. If not, their rate is 0."""
        return False

    def choose_features(self, covariates: Sequence[str], summaries: Sequence[str], features: ColumnNames) -> list[str]:
        """Pick the covariates and order summaries to use, given the user's `features`."""
        if features is None:
            select_features(None, covariates, required=True)
        return list(dict.fromkeys([*summaries, *select_features(features, [*summaries, *covariates])]))

    def grouping_features(self, columns: Sequence[str]) -> list[str]:
        """List the features whose level may be new or absent at prediction, as for a random effect."""
        return []

    @abstractmethod
    def fit_rates(self, task: Task) -> RateSource:
        """Estimate the rates of the task's transitions."""
