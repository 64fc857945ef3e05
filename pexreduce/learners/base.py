"""The contract between `HazardModel` and a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from pexreduce.caching import cached
from pexreduce.errors import DataError
from pexreduce.features import select_features
from pexreduce.hazards.source import RateSource, move_jumps
from pexreduce.parts import Parts
from pexreduce.resources import in_threads_lazily, progress
from pexreduce.spec import Spec
from pexreduce.table.cohort import Cohort
from pexreduce.types import ColumnNames, FloatArray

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

    def with_whole_weights(self) -> "Task":
        """Scale case weights up to a mean of 1 if it is less, since shrinkage reads them as numbers of subjects."""
        total, size = np.sum(self.cohorts.gather(lambda cohort: (cohort.weights.sum(), len(cohort))), axis=0)
        if total >= size:
            return self
        cohorts = self.cohorts.map(lambda cohort: replace(cohort, weight=cohort.weights * (size / total)))
        return replace(self, cohorts=cohorts.keep(), totals=self.totals * (size / total))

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


@dataclass(frozen=True)
class Constant(RateSource):
    """The rate of a transition with nothing to learn from: 0 without events, NaN without exposure."""

    value: float
    n_cells: int

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Return the value for everybody."""
        return np.full((len(transitions), self.n_cells, len(profiles)), self.value)


@dataclass(frozen=True)
class Separate(RateSource):
    """Fits that each answer for some of the transitions."""

    fits: Mapping[int, RateSource]  # by transition; several may share one fit

    def __post_init__(self) -> None:
        if len({fit.jump_times is None for fit in self.distinct}) > 1:
            raise DataError(
                "SingleEvent gives step functions, which cannot be combined with rates. Use it for all transitions "
                "or none."
            )

    @cached
    def jump_times(self) -> FloatArray | None:
        """The jump times of all the fits."""
        times = [fit.jump_times for fit in self.fits.values() if fit.jump_times is not None]
        return np.unique(np.concatenate(times)) if times else None

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Ask each fit for its transitions."""
        answers: dict[int, FloatArray] = {}
        for transition in transitions:
            if transition not in answers:
                fit = self.fits[transition]
                own = [other for other in transitions if self.fits[other] is fit]
                values = move_jumps(fit.rates(profiles, own), fit.jump_times, self.jump_times)
                if len(own) == len(transitions):
                    return values
                answers.update(zip(own, values, strict=True))
        return np.stack([answers[transition] for transition in transitions])

    @property
    def n_draws(self) -> int:
        """The draws of all the fits together, if each has some."""
        counts = [fit.n_draws for fit in self.distinct]
        return sum(counts) * all(counts)

    def rate_draws(self, profiles: pd.DataFrame, transitions: Sequence[int], draws: range) -> FloatArray:
        """Give each fit a run of draws to itself, since their errors are independent."""
        values, first = np.repeat(self.rates(profiles, transitions)[:, :, None], len(draws), axis=2), 0
        for fit in self.distinct:
            own = [position for position, each in enumerate(transitions) if self.fits[each] is fit]
            begin, end = max(draws.start, first), min(draws.stop, first + fit.n_draws)
            if own and begin < end:
                drawn = fit.rate_draws(profiles, [transitions[each] for each in own], range(begin - first, end - first))
                values[own, :, begin - draws.start : end - draws.start] = drawn
            first += fit.n_draws
        return values

    def check_profiles(self, profiles: pd.DataFrame) -> None:
        """Let each fit look at new subjects."""
        for fit in self.distinct:
            fit.check_profiles(profiles)

    @property
    def distinct(self) -> list[RateSource]:
        """Each fit that learned something, once."""
        return list({id(fit): fit for fit in self.fits.values() if not isinstance(fit, Constant)}.values())
