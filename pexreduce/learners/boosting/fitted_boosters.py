"""Fitted boosters as a source of rates.

    log rate_k(c, x) = start_k(c, x) + f_k(c, x)

for transition k, cell c and features x, where the start is a penalised GLM and f is a sum of trees.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.core.spec import CLOCK_COLUMNS
from pexreduce.core.types import FloatArray
from pexreduce.learners.boosting.backend import SavedBooster
from pexreduce.learners.boosting.matrix import Columns
from pexreduce.learners.boosting.ranges import Range, warn_of_extrapolation
from pexreduce.learners.boosting.start import Start
from pexreduce.learners.boosting.trees import Trees
from pexreduce.prediction.source import RateSource


@dataclass(frozen=True, eq=False)
class Ensemble:
    """One booster, for one transition or for all."""

    saved: SavedBooster
    columns: Columns
    trees: Trees
    fill: np.ndarray  # what a missing value counts as, for features that had none in its rows

    @property
    def booster(self) -> Any:
        """The library's own object. Predictions do not need it."""
        return self.saved.load()

    def scores(self, features: np.ndarray) -> dict[int, FloatArray]:
        """Return the sums of the trees by transition, each (cells, subjects)."""
        scores = self.trees(np.where(np.isnan(features), self.fill[:, None], features))
        return dict(zip(self.columns.transitions, np.split(scores, len(self.columns.transitions)), strict=True))


@dataclass(frozen=True, eq=False)
class FittedBoosters(RateSource):
    """The starting model times the exponential of a sum of trees."""

    start: Start
    ensembles: Sequence[Ensemble]
    ranges: Mapping[str, Range]

    def check_profiles(self, profiles: pd.DataFrame) -> None:
        """Warn of features outside their training range."""
        warn_of_extrapolation(self.ranges, profiles)

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        encoded = self.start.features(profiles)
        rates = np.empty((len(transitions), self.start.n_cells, len(profiles)))
        for out, transition in zip(rates, transitions, strict=True):
            np.matmul(*self.start.log_rates(encoded, transition), out=out)
        ensembles = [each for each in self.ensembles if set(each.columns.transitions) & set(transitions)]
        if ensembles:
            features = ensembles[0].columns.of_subjects(profiles)
            for ensemble in ensembles:
                for transition, scores in ensemble.scores(features).items():
                    if transition in transitions:
                        rates[transitions.index(transition)] += scores
        return np.exp(rates, out=rates)

    def importances(self, ensemble: Ensemble) -> dict[str, float]:
        """Return roughly the deviance that each feature explains, in the starting model and the trees together."""
        names = ensemble.columns.names
        explained = dict(zip(names, ensemble.trees.gains.tolist(), strict=True))
        clocks = dict(zip(CLOCK_COLUMNS[:2], (name for name in names if name in CLOCK_COLUMNS), strict=False))
        for transition in ensemble.columns.transitions:
            for name, value in self.start.deviance_explained(transition).items():
                explained[clocks.get(name, name)] += value
        return explained
