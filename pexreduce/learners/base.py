"""The contract between `HazardModel` and a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Literal, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import in_threads_lazily, progress
from pexreduce.core.features import select_features
from pexreduce.core.spec import Spec
from pexreduce.core.types import ColumnNames, FloatArray
from pexreduce.learners.separate import Constant, Separate
from pexreduce.panel.following_up import smooth_visits
from pexreduce.prediction.source import RateSource
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort
from pexreduce.table.excess_events import with_excess_events
from pexreduce.table.totals import cell_totals, mean_weight
from pexreduce.table.windows import Windows

T = TypeVar("T")
S = TypeVar("S", bound=RateSource)

_SETTLED = 0.004  # about the relative error in the rates that is left
_MOST_TURNS = 25
_SAMPLED_MOVES = 2_000
_BATCH_PAIRS = 50_000


@dataclass(frozen=True)
class Task:
    """What to fit. Every transition in it has exposure."""

    spec: Spec
    cohorts: Parts[Cohort]
    transitions: tuple[int, ...]  # positions in `spec.transitions`
    features: tuple[str, ...]  # the covariates and order summaries to use
    stacked: bool | Literal["auto"]
    totals: FloatArray  # events and exposure: (2, all transitions, cells)
    rivals: RateSource | None = None  # where times are not exact: the rates of the transitions that others fit
    visits: Parts[Cohort] | None = None  # for panel data: the pairs of visits, of which `cohorts` are the expectation
    log_likelihood: float = -np.inf  # of the visits, under the rates that gave that expectation
    is_last: bool = True  # of the learners that take turns; it reports the part of the likelihood that they share

    @property
    def has_background(self) -> bool:
        """Whether any rate to be fitted is an excess over a known one."""
        return any(each in self.spec.background for each in self.transitions)

    @property
    def rival_rates(self) -> Rates | None:
        """The rates of `rivals`, if there are any."""
        return self.rivals.rates if self.rivals else None

    def given(self, source: RateSource) -> tuple["Task", float]:
        """Return the task with the exposure and events that these rates expect, and the relative change that makes."""
        if self.visits is not None:
            return self.given_visits(source)
        every, own, rivals = range(len(self.spec.transitions)), self.transitions, self.rivals
        by_covariates = bool(self.features or rivals or self.spec.background)

        def expect(cohort: Cohort) -> tuple[Cohort, float]:
            windows = Windows.of(cohort, by_covariates)
            z = windows.loads(source.rates, own) + windows.background_loads
            z += windows.loads(rivals.rates, [each for each in every if each not in own]) if rivals else 0
            expected, of_exposure = windows.expected(z)
            expected, of_events = with_excess_events(expected, source.rates, own)
            return expected, of_exposure + of_events

        parts = self.cohorts.map(expect).keep()
        change = sum(parts.gather(itemgetter(1))) / self.totals[0].sum()
        return self.with_cohorts(parts.map(itemgetter(0))), change

    def given_visits(self, source: RateSource, condensed: bool = False) -> tuple["Task", float]:
        """Do as `given`, for panel data. If `condensed`, each pair of visits keeps to one interval."""
        assert self.visits is not None
        others = self.rivals or Constant(0.0, self.spec.n_cells)
        rates = Separate(
            {k: source if k in self.transitions else others for k in range(len(self.spec.transitions))}
        ).rates

        def expect(visits: Cohort) -> tuple[Cohort, float]:
            expected, log_likelihood = [], 0.0
            for batch in map(visits.take, visits.batches(_BATCH_PAIRS)):
                pieces, _, smoothed = smooth_visits(batch, rates)
                expected.append(pieces.condensed(smoothed) if condensed else pieces.expected(smoothed))
                log_likelihood += float(batch.weights @ smoothed.log_likelihood)
            return Cohort.joined(expected), log_likelihood

        parts = self.visits.map(expect).keep()
        task = replace(self.with_cohorts(parts.map(itemgetter(0))), log_likelihood=sum(parts.gather(itemgetter(1))))
        # A relative error r in the rates costs about r^2 / 2 of log-likelihood for each event.
        return task, float(np.sqrt(2 * max(task.log_likelihood - self.log_likelihood, 0) / task.totals[0].sum()))

    def with_cohorts(self, cohorts: Parts[Cohort]) -> "Task":
        """Put other versions of the data in place of the task's."""
        cohorts = cohorts.keep()
        return replace(self, cohorts=cohorts, totals=np.asarray(sum(cohorts.gather(cell_totals)))[:, :, 0])

    def alternate(self, fit: Callable[["Task", S | None], S], enough: float = _SETTLED) -> tuple["Task", S]:
        """Fit, and expect the exposure given the fit, in turns until it settles (the EM algorithm).

        `fit` also gets its last result. Return the task that it was last given, and that result.
        """
        task, fitted = self, fit(self, None)
        for _ in range(0 if self.spec.is_exact and not self.has_background else _MOST_TURNS):
            if task.seems_settled(fitted, enough):
                break
            expected, change = task.given(fitted)
            if change < enough:
                break
            task, fitted = expected, fit(expected, fitted)
        return task, fitted

    def seems_settled(self, source: RateSource, enough: float = _SETTLED) -> bool:
        """Tell from a sample of the moves, if there are many, that `given` would change too little to matter."""
        share = _SAMPLED_MOVES / max(sum(self.cohorts.gather(lambda cohort: np.count_nonzero(cohort.events))), 1)
        if self.visits is not None or share > 0.5:
            return False

        def some(cohort: Cohort) -> Cohort:
            is_drawn = np.random.default_rng(len(cohort)).random(len(cohort.ids)) < share
            is_uncertain = cohort.moved if cohort.window is None else cohort.moved | (cohort.window > 0)
            return cohort.take(np.flatnonzero(is_drawn[cohort.subject] & is_uncertain))

        sample = self.with_cohorts(self.cohorts.map(some))
        return bool(sample.totals[0].any()) and sample.given(source)[1] < enough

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
        return mean_weight(self.cohorts)

    def with_whole_weights(self, are_counts: bool = True) -> "Task":
        """Scale case weights to a mean of 1, unless they count subjects, which is how shrinkage reads them."""
        if (mean := self.mean_weight) == 1 or (mean > 1 and are_counts):
            return self

        def scaled(parts: Parts[Cohort]) -> Parts[Cohort]:
            return parts.map(lambda cohort: replace(cohort, weight=cohort.weights / mean)).keep()

        visits = None if self.visits is None else scaled(self.visits)
        return replace(
            self,
            cohorts=scaled(self.cohorts),
            visits=visits,
            totals=self.totals / mean,
            log_likelihood=self.log_likelihood / mean,
        )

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

    def fit_observed(self, task: Task) -> RateSource:
        """Estimate the rates from the data as they were recorded. For exact times this is one call of `fit_rates`."""
        return task.alternate(lambda expected, _: self.fit_rates(expected))[1]

    def for_refits(self, fits: Sequence[RateSource]) -> "Learner":
        """Return the learner for resamples of the data that gave these fits. It may keep what tuning chose."""
        return self

    def thresholds(self, columns: Sequence[str], ranges: Mapping[str, tuple[float, float]]) -> dict[str, list[float]]:
        """List, by clock, the times at which the learner needs a cut."""
        return {}

    @abstractmethod
    def fit_rates(self, task: Task) -> RateSource:
        """Estimate the rates of the task's transitions, taking its events and exposure as exact."""
