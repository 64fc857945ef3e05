"""Growing trees on panel data: an expectation step and some more rounds, in turns.

The rows are the distinct pairs of a subject's features and a cell. Each turn gives them the events d and exposure e
that the visits imply under the rates so far, and each round is a Newton step for  d f - e exp(start + f). The
likelihood of held-out subjects' visits chooses the number of turns, since their expected events would flatter the fit.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import membership
from pexreduce._runtime.frames import distinct_rows
from pexreduce._runtime.threads import in_threads, progress
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.learners.boosting.backend import Backend, Growing
from pexreduce.learners.boosting.keywords import Keywords
from pexreduce.learners.boosting.matrix import Columns
from pexreduce.learners.boosting.start import Start, at_rows
from pexreduce.panel.smoothing import Pieces
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort

_ROUNDS = 10  # between expectation steps
_HELD_OUT = 0.2
_LEAST_GAIN = 0.5  # in held-out log-likelihood, for more rounds to count as better


class Turns:
    """Pairs of visits, with a booster for each group of transitions."""

    def __init__(
        self, cohort: Cohort, start: Start, rivals: Rates | None, boosters: Sequence[tuple[Backend, Columns]]
    ) -> None:
        self.boosters, self.pieces = boosters, Pieces.of(cohort)
        spec, pieces = cohort.spec, self.pieces
        profile = distinct_rows(cohort.covariates.assign(**{"subject ": cohort.subject}))[0]
        self.row, first = distinct_rows(pd.DataFrame({"row": profile[pieces.pair] * spec.n_cells + pieces.cell}))
        pair, cell = pieces.pair[first], pieces.cell[first]
        self.subject, self.by_row = cohort.subject[pair], membership(self.row, len(first), cohort.weights[pieces.pair])

        self.start_rates = pieces.rates(rivals)[first] if rivals else np.zeros((len(first), len(spec.transitions)))
        encoded = start.features(cohort.covariates)
        for transition in start.estimates:
            self.start_rates[:, transition] = np.exp(at_rows(start.log_rates(encoded, transition), cell, pair))
        features = boosters[0][1].of_subjects(cohort.covariates).T[pair]
        self.matrices = [
            np.vstack(
                [np.hstack([cells[cell], features]) for cells in np.split(columns.cells.T, len(columns.transitions))]
            )
            for _, columns in boosters
        ]

    def train(self, keywords: Keywords) -> list[Any]:
        """Return the libraries' boosters."""
        rounds, subject = keywords.rounds, self.pieces.cohort.subject
        if keywords.early_stopping:
            rounds = self._choose_rounds(
                np.random.default_rng(keywords.seed).random(subject.max() + 1) < _HELD_OUT, keywords
            )
        growing = self._growing()
        for _ in progress(self._turns(growing, np.zeros(subject.max() + 1, dtype=bool), rounds), "Boosting"):
            pass
        return [each.booster for each in growing]

    def _choose_rounds(self, held_out: BoolArray, keywords: Keywords) -> int:
        cohort = self.pieces.cohort
        best, largest, weight = 1, -np.inf, cohort.weights * held_out[cohort.subject]
        for rounds, by_pair in progress(self._turns(self._growing(), held_out, keywords.rounds), "Choosing rounds"):
            if (log_likelihood := float(weight @ by_pair)) > largest + _LEAST_GAIN * cohort.weights.mean():
                best, largest = max(rounds, 1), log_likelihood
            elif rounds >= best + (keywords.patience or _ROUNDS + best // 10):
                break
        return best

    def _growing(self) -> list[Growing]:
        return [backend.growing(X) for (backend, _), X in zip(self.boosters, self.matrices, strict=True)]

    def _turns(self, growing: list[Growing], held_out: BoolArray, most: int) -> Iterator[tuple[int, FloatArray]]:
        """Yield the rounds so far and the log-likelihood of each pair, before each turn and after the last."""
        pieces, rates, is_used = self.pieces, self.start_rates.copy(), ~held_out[self.subject, None]
        for done in [*range(0, most, _ROUNDS), most]:
            smoothed = pieces.smooth(rates[self.row])
            yield done, smoothed.log_likelihood
            exposure = self.by_row @ (smoothed.share * (pieces.stop - pieces.start)[:, None])
            expected = exposure[:, pieces.cohort.spec.sources] * self.start_rates * is_used
            events = self.by_row @ smoothed.events * is_used

            def grow(
                number: int, events: FloatArray = events, expected: FloatArray = expected, done: int = done
            ) -> None:
                own = list(self.boosters[number][1].transitions)
                scores = growing[number].add_rounds(
                    events.T[own].ravel(), expected.T[own].ravel(), min(_ROUNDS, most - done)
                )
                rates[:, own] = self.start_rates[:, own] * np.exp(scores.reshape(len(own), -1).T)

            in_threads(grow, range(len(growing)))
