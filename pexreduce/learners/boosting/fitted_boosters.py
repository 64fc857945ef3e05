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

    def log_rates(self, features: np.ndarray) -> dict[int, tuple[FloatArray, FloatArray]]:
        """Return the sums of the trees by transition, as factors: (cells, rank) and (rank, subjects)."""
        by_subject = self.trees.by_subject(np.where(np.isnan(features), self.fill[:, None], features))
        by_cell = self.trees.cell_conditions.reshape(len(self.columns.transitions), -1, len(by_subject))
        return {
            transition: (own, by_subject) for transition, own in zip(self.columns.transitions, by_cell, strict=True)
        }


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
        terms = {transition: [self.start.log_rates(encoded, transition)] for transition in transitions}
        if ensembles := [each for each in self.ensembles if not terms.keys().isdisjoint(each.columns.transitions)]:
            features = ensembles[0].columns.of_subjects(profiles)
            for ensemble in ensembles:
                for transition, factors in ensemble.log_rates(features).items():
                    terms.get(transition, []).append(factors)
        rates = np.empty((len(transitions), self.start.n_cells, len(profiles)))
        for out, transition in zip(rates, transitions, strict=True):
            by_cell, by_subject = zip(*terms[transition], strict=True)
            np.exp(np.matmul(np.hstack(by_cell), np.vstack(by_subject), out=out), out=out)
        return rates

    def importances(self, ensemble: Ensemble) -> dict[str, float]:
        """Return roughly the deviance that each feature explains, in the starting model and the trees together."""
        names = ensemble.columns.names
        explained = dict(zip(names, ensemble.trees.gains.tolist(), strict=True))
        clocks = dict(zip(CLOCK_COLUMNS[:2], (name for name in names if name in CLOCK_COLUMNS), strict=False))
        for transition in ensemble.columns.transitions:
            for name, value in self.start.deviance_explained(transition).items():
                explained[clocks.get(name, name)] += value
        return explained
