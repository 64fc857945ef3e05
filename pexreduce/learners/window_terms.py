"""What the windows of times in steps add to a Poisson likelihood, its score and its information.

`table.windows` writes the likelihood as a Poisson one with fixed shares u0 of the windows, plus log F(z) + u0 . z for
each path through one. With z_k = width * exp(x_k' beta) for each exit k of a stay, and dz = sum_k z_k x_k, a path adds

    to the score          sum over stays of (u0 - E[u]) dz,
    to the information    sum over stays and exits of (E[u] - u0) z_k x_k x_k'  -  dz' Cov[u] dz.

The last term is the information that the rounding loses (Louis's identity). It couples the transitions.

The levels of any frailties follow the columns, and a last column holds their information, which must be diagonal. So
models with frailties stay uncoupled, except where nearly all leave: there the likelihood is flat in the sum of the
rates, which only the coupling shows. What would couple two levels then goes to their diagonal, which keeps it positive.
"""

from collections.abc import Sequence
from itertools import combinations, combinations_with_replacement, pairwise, product
from typing import NamedTuple

import numpy as np

from pexreduce._runtime.arrays import sum_by
from pexreduce.core.simplex import Shares
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.learners.design_rows import DesignRows, Model, design_rows
from pexreduce.regression.estimate import LEAST_STAYING
from pexreduce.regression.objective import Parameters
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort
from pexreduce.table.windows import Windows

_NEARLY_ALL_LEAVE = 3  # z; the coupling is whole at twice this


class _Exit(NamedTuple):
    number: int  # in the batch's rows
    at: IntArray  # which of those
    rows: DesignRows


class _Meeting(NamedTuple):
    """The pairs of stays within a path that are in two given states, with the exits of each."""

    pairs: IntArray  # among all pairs of all paths
    left: list[_Exit]
    right: list[_Exit]


class WindowTerms:
    """The windows of some subjects, with the designs' rows there."""

    def __init__(self, cohort: Cohort, models: list[Model], rivals: Rates | None) -> None:
        self.windows = windows = Windows.of(cohort)
        spec, own = cohort.spec, {each for _, transitions in models for each in transitions}
        others = [each for each in range(len(spec.transitions)) if each not in own]
        self.rival_loads = windows.background_loads + (windows.loads(rivals, others) if rivals else 0)
        counts = windows.by_kind(np.ones(each.kinds.shape) for each in windows.paths)
        self.assumed = windows.at_risk - LEAST_STAYING * counts
        self.constant = sum(each.weight @ own for each, own in zip(windows.paths, windows.log_widths, strict=True))

        ends = np.cumsum([0, *(len(design) for design, _ in models)])
        level_ends = ends[-1] + np.cumsum([0, *(len(each.frailty.levels) if each.frailty else 0 for each, _ in models)])
        kind_ends = np.searchsorted(windows.state, range(len(spec.states) + 1))
        self.columns, self.levels, self.kinds = (
            [slice(*pair) for pair in pairwise(each)] for each in (ends, level_ends, kind_ends)
        )
        self.rows = design_rows(
            models,
            lambda state: (cohort.covariates.iloc[windows.spell[self.kinds[state]]], windows.cell[self.kinds[state]]),
        )
        self.meetings = self._meetings()

    def _meetings(self) -> list[_Meeting]:
        windows, found = self.windows, []
        pairs = [each.kinds[[*stays]] for each in windows.paths for stays in combinations(range(len(each.kinds)), 2)]
        first, second = np.hstack([np.empty((2, 0), dtype=int), *pairs])
        kinds = np.array([np.minimum(first, second), np.maximum(first, second)])
        state, cell = windows.state[kinds], windows.cell[kinds]
        for states in combinations_with_replacement(sorted({rows.state for rows in self.rows}), 2):
            if len(own := np.flatnonzero((state[0] == states[0]) & (state[1] == states[1]))):
                own = own[np.lexsort(cell[::-1, own])]
                left, right = (self._exits(each, kinds[side, own]) for side, each in enumerate(states))
                found.append(_Meeting(own, left, right))
        return found

    def _exits(self, state: int, kinds: IntArray) -> list[_Exit]:
        at = kinds - self.kinds[state].start
        return [_Exit(number, at, rows.take(at)) for number, rows in enumerate(self.rows) if rows.state == state]

    def loads(self, parameters: Sequence[Parameters]) -> tuple[list[FloatArray], FloatArray]:
        """Return the rate times the width for each of `rows`, and their sum by kind."""
        by_rows, total = [], self.rival_loads.copy()
        for rows in self.rows:
            (coefficients, frailties), kinds = parameters[rows.model], self.kinds[rows.state]
            log_rate = rows.times(coefficients)
            if rows.level is not None:
                log_rate += frailties[rows.level]
            by_rows.append(np.exp(np.minimum(log_rate, 300)) * self.windows.width[kinds])
            total[kinds] += by_rows[-1]
        return by_rows, total

    def expected(self, parameters: Sequence[Parameters]) -> Cohort:
        return self.windows.expected(self.loads(parameters)[1])[0]

    def sums(self, parameters: Sequence[Parameters], lost: float | None) -> tuple[float, FloatArray, FloatArray]:
        """Return the log-likelihood, the score, and the information less a share of what is `lost`, if one is given."""
        windows, (loads, z) = self.windows, self.loads(parameters)
        shares = windows.shares(z)
        integrals = sum(paths.weight @ each.log_integral for paths, each in zip(windows.paths, shares, strict=True))
        excess = windows.by_kind(each.mean for each in shares) - self.assumed
        expected = [excess[self.kinds[rows.state]] * own for rows, own in zip(self.rows, loads, strict=True)]
        score = np.zeros(self.levels[-1].stop)
        for rows, own in zip(self.rows, expected, strict=True):
            score[self.columns[rows.model]] -= rows.summed(own)
            if rows.level is not None:
                np.subtract.at(score[self.levels[rows.model]], rows.level, own)
        information = np.zeros((len(score), self.columns[-1].stop + 1))
        if lost is not None:
            variance = lost * windows.by_kind(each.covariance.diagonal().T for each in shares)
            for (one, first), (other, second) in combinations_with_replacement(enumerate(self.rows), 2):
                if first.state == second.state:
                    kinds = self.kinds[first.state]
                    weights = -variance[kinds] * loads[one] * loads[other]
                    if self._are_apart(first, second):
                        weights *= (z[kinds] / _NEARLY_ALL_LEAVE - 1).clip(0, 1)
                    self._add(information, first, weights + expected[one] if one == other else weights, second)
            self._add_meetings(information, shares, loads, lost)
        return float(integrals + self.constant + self.assumed @ z), score, information

    def _add_meetings(
        self, information: FloatArray, shares: list[Shares], loads: list[FloatArray], lost: float
    ) -> None:
        covariances = [
            lost * each.covariance[stays] * paths.weight
            for paths, each in zip(self.windows.paths, shares, strict=True)
            for stays in combinations(range(len(paths.kinds)), 2)
        ]
        by_pair = np.concatenate([np.empty(0), *covariances])
        for meeting in self.meetings:
            covariance = by_pair[meeting.pairs]
            for left, right in product(meeting.left, meeting.right):
                if not self._are_apart(left.rows, right.rows):
                    weights = -covariance * loads[left.number][left.at] * loads[right.number][right.at]
                    self._add(information, left.rows, weights, right.rows)

    def _are_apart(self, first: DesignRows, second: DesignRows) -> bool:
        """Tell whether these belong to different models, and there are frailties, which nothing may couple."""
        return first.model != second.model and self.levels[-1].stop > self.columns[-1].stop

    def _add(self, information: FloatArray, first: DesignRows, weights: FloatArray, second: DesignRows) -> None:
        """Add ``X_first' diag(weights) X_second`` and, for two different rows, its transpose."""
        block = first.cross(weights, second)
        for own, other, values in [(first, second, block), (second, first, block.T)][: 1 + (second is not first)]:
            information[self.columns[own.model], self.columns[other.model]] += values
            if own.level is not None:
                levels = information[self.levels[own.model]]
                levels[:, self.columns[other.model]] += other.summed_by(own.level, len(levels), weights)
                levels[:, -1] += sum_by(own.level, weights if own.model == other.model else abs(weights), len(levels))
