"""The contract between `HazardModel` and a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from pexreduce.errors import DataError, listing
from pexreduce.hazards.source import RateSource
from pexreduce.parts import Parts
from pexreduce.spec import Spec
from pexreduce.table.cohort import Cohort
from pexreduce.types import FloatArray


@dataclass(frozen=True)
class Task:
    """What to fit. Every transition in it has exposure, and may have no events."""

    spec: Spec
    cohorts: Parts[Cohort]
    transitions: tuple[int, ...]  # positions in `spec.transitions`
    features: tuple[str, ...]  # the covariates and order summaries to use
    stacked: bool | Literal["auto"]


class Learner(BaseEstimator, ABC):  # type: ignore[misc]
    """Settings for a way to estimate rates. Fitting returns a new object and leaves the learner unchanged."""

    @property
    def accepts_missing(self) -> bool:
        """Whether covariates may have missing values."""
        return False

    def choose_features(self, covariates: Sequence[str], summaries: Sequence[str], features: Sequence[str] | None) -> list[str]:
        """Pick the columns to use, given the user's checked `features`."""
        if features is None and covariates:
            raise DataError(
                f"Say which covariates to use, since a column such as a death date would leak the outcome. Pass "
                f"features=[...] with some of {listing(covariates, 30)}; features='all'; or features=[] for none."
            )
        return [*summaries, *(features or ())]

    @abstractmethod
    def fit_rates(self, task: Task) -> RateSource:
        """Estimate the rates of the task's transitions."""


@dataclass(frozen=True)
class Separate(RateSource):
    """Fits that each answer for some of the transitions."""

    fits: Mapping[int, RateSource]  # by transition; several may share one fit

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Ask each fit for its transitions."""
        return self._collect(transitions, lambda fit, own: fit.rates(profiles, own))

    @property
    def n_draws(self) -> int:
        """The number of draws that all the fits offer."""
        return min(fit.n_draws for fit in self.fits.values())

    def rate_draws(self, profiles: pd.DataFrame, transitions: Sequence[int], draws: range) -> FloatArray:
        """Ask each fit for draws of its transitions."""
        return self._collect(transitions, lambda fit, own: fit.rate_draws(profiles, own, draws))

    def _collect(self, transitions: Sequence[int], ask: Callable[[RateSource, list[int]], FloatArray]) -> FloatArray:
        answers: dict[int, FloatArray] = {}
        for transition in transitions:
            if transition not in answers:
                fit = self.fits[transition]
                own = [other for other in transitions if self.fits[other] is fit]
                answers.update(zip(own, ask(fit, own), strict=True))
        return np.stack([answers[transition] for transition in transitions])
