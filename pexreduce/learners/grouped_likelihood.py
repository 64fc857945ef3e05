"""The likelihood of times in steps, for Newton's method.

`table.windows` writes it as a Poisson likelihood with fixed shares u0 of the windows, plus log F(z) + u0 . z for each
path through one. With z_k = width * exp(x_k' beta) for each exit k of a stay, and dz = sum_k z_k x_k, a path adds

    to the score          sum over stays of (u0 - E[u]) dz,
    to the information    sum over stays and exits of (E[u] - u0) z_k x_k x_k'  -  dz' Cov[u] dz.

The last term is the information that the rounding loses (Louis's identity). It couples the transitions.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, combinations_with_replacement, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cholesky

from pexreduce._runtime.arrays import sum_by
from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import in_threads
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.learners.design_rows import DesignRows, Model, design_rows
from pexreduce.regression.estimate import LEAST_STAYING, Estimate
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.newton import maximise_jointly
from pexreduce.regression.objective import Derivatives, Parameters
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort
from pexreduce.table.windows import Windows

_BATCH_SPELLS = 30_000
_NEAR = 0.005  # the root mean square of a last step in the log-rates
_MOST_TURNS, _LONGEST = 25, 4


class GroupedLikelihood:
    """The joint likelihood of some models, as an `Objective`.

    The Poisson `likelihoods` are those of the `cohorts`. `rivals` has the rates of the transitions that they omit.
    """

    def __init__(self, cohorts: Parts[Cohort], likelihoods: Sequence[Likelihood], rivals: Rates | None) -> None:
        self.likelihoods, models = likelihoods, [(each.design, each.transitions) for each in likelihoods]
        self.parts = cohorts.map(partial(_batches, models=models, rivals=rivals)).keep()

    def __call__(self, parameters: Sequence[Parameters], known: Derivatives | None = None) -> Derivatives:
        """Add the windows' terms. In those, frailties follow the columns, and a last column is their diagonal."""
        poisson = known or Derivatives.joined(
            [each.derivatives(*own) for each, own in zip(self.likelihoods, parameters, strict=True)]
        )
        size = len(poisson.score)
        for lost in (1, 0.9, 0.5, 0):  # with several moves in a step the likelihood need not be concave
            log_likelihood, score, change = self._sums(parameters, lost)
            information, cross = poisson.information + change[:size, :-1], poisson.cross + change[size:, :-1]
            level_score = poisson.level_score + score[size:]
            level_information = np.maximum(poisson.level_information + change[size:, -1], (-level_score).clip(min=0))
            profiled = information - cross.T / level_information.clip(min=1e-300) @ cross
            if _is_semidefinite(profiled, poisson.information.diagonal()):
                break
        return replace(
            poisson,
            log_likelihoods=poisson.log_likelihoods + log_likelihood / len(parameters),
            score=poisson.score + score[:size],
            information=information,
            level_score=level_score,
            level_information=level_information,
            cross=cross,
            expected=poisson.expected - score[:size],
            complete=lambda: poisson.information + self._sums(parameters, 0)[2][:size, :-1],
        )

    def maximise(self, totals: FloatArray, with_shared: bool = True) -> tuple[list[Estimate], FloatArray]:
        """Return the estimates and their joint covariance. Of rivals, only one reports the windows' log-likelihood."""
        own = [totals[:, each.transitions] for each in self.likelihoods]
        estimates, joint = maximise_jointly(self.likelihoods, own, self)
        shared = 0.0 if with_shared else float(self._sums(_parameters(estimates), None)[0]) / len(estimates)
        return [
            replace(
                each,
                log_likelihood=each.log_likelihood - shared,
                marginal_log_likelihood=each.marginal_log_likelihood - shared,
            )
            for each in estimates
        ], joint

    def approach(self, estimates: Sequence[Estimate]) -> list[Estimate]:
        """Move fits to the cohorts' own exposure near the maximum, with their penalties and covariances held.

        This is the EM gradient algorithm, with Barzilai and Borwein's step lengths. It needs no joint information,
        which would be large for wide designs.
        """
        moved, events = list(estimates), sum(each.totals[0] for each in estimates)
        length, last_gain, last_steps = 1.0, 0.0, list[FloatArray]()
        for _ in range(_MOST_TURNS):
            of_windows = np.split(
                self._sums(_parameters(moved), None)[1], np.cumsum([len(each.design) for each in moved])
            )
            scores = [
                likelihood.derivatives(each.coefficients, each.frailties).score + own - each.penalty @ each.coefficients
                for likelihood, each, own in zip(self.likelihoods, moved, of_windows, strict=False)
            ]
            steps: list[FloatArray] = [each.covariance @ score for each, score in zip(moved, scores, strict=True)]
            gain, left = sum(map(np.dot, scores, steps)), sum(map(np.dot, scores, last_steps))
            if last_steps:  # `left` is the slope that remains along the last step
                length = float(np.clip(length / max(1 - left / last_gain, 1e-9), 1, _LONGEST))
            moved = [
                replace(each, coefficients=each.coefficients + length * step)
                for each, step in zip(moved, steps, strict=True)
            ]
            if gain < events * _NEAR**2:
                break
            last_gain, last_steps = gain, steps
        return moved

    def expected(self, estimates: Sequence[Estimate]) -> Parts[Cohort]:
        """Return the cohorts with the exposure that these estimates expect."""
        expected = partial(_Batch.expected, parameters=_parameters(estimates))
        return self.parts.map(lambda batches: Cohort.joined(in_threads(expected, batches)))

    def _sums(self, parameters: Sequence[Parameters], lost: float | None) -> list[FloatArray]:
        parts = self.parts.gather(partial(in_threads, partial(_Batch.sums, parameters=parameters, lost=lost)))
        return [np.sum(each, axis=0) for each in zip(*(each for part in parts for each in part), strict=True)]


def _parameters(estimates: Sequence[Estimate]) -> list[Parameters]:
    return [(each.coefficients, each.frailties) for each in estimates]


def _is_semidefinite(matrix: FloatArray, scale: FloatArray) -> bool:
    try:
        cholesky(matrix + np.diag(1e-9 * np.abs(scale) + 1e-300), check_finite=False)
    except LinAlgError:
        return False
    return True


def _batches(cohort: Cohort, models: list[Model], rivals: Rates | None) -> list["_Batch"]:
    n_batches = max(round(len(cohort) / _BATCH_SPELLS), 1)
    cohorts = [cohort] if n_batches == 1 else [*map(cohort.take, cohort.batches(len(cohort) / n_batches))]
    return in_threads(partial(_Batch, models=models, rivals=rivals), cohorts)


class _Exit(NamedTuple):
    number: int  # in the batch's rows
    at: IntArray  # which of those
    rows: DesignRows


class _Meeting(NamedTuple):
    """The pairs of stays within a path that are in two given states, with the exits of each."""

    pairs: IntArray  # among all pairs of all paths
    left: list[_Exit]
    right: list[_Exit]


class _Batch:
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
        """Return the windows' log-likelihood, score and information, with this share of what the rounding loses."""
        windows, (loads, z) = self.windows, self.loads(parameters)
        shares = windows.shares(z)
        log_likelihood = sum(
            paths.weight @ each.log_integral for paths, each in zip(windows.paths, shares, strict=True)
        )
        excess = windows.by_kind(each.mean for each in shares) - self.assumed
        size = self.levels[-1].stop
        score, information = np.zeros(size), np.zeros((size, self.columns[-1].stop + 1))
        expected = [excess[self.kinds[rows.state]] * own for rows, own in zip(self.rows, loads, strict=True)]
        for rows, own in zip(self.rows, expected, strict=True):
            score[self.columns[rows.model]] -= rows.summed(own)
            if rows.level is not None:
                levels = self.levels[rows.model]
                score[levels] -= sum_by(rows.level, own, levels.stop - levels.start)
        if lost is None:
            return float(log_likelihood + self.constant + self.assumed @ z), score, information
        variance = lost * windows.by_kind(each.covariance.diagonal().T for each in shares)
        for (one, first), (other, second) in combinations_with_replacement(enumerate(self.rows), 2):
            if first.state == second.state:
                weights = -variance[self.kinds[first.state]] * loads[one] * loads[other]
                self._add(information, first, weights + expected[one] if one == other else weights, second)
        if self.meetings:
            covariance = lost * np.concatenate(
                [
                    each.covariance[stays] * paths.weight
                    for paths, each in zip(windows.paths, shares, strict=True)
                    for stays in combinations(range(len(paths.kinds)), 2)
                ]
            )
            for meeting in self.meetings:
                for left, right in product(meeting.left, meeting.right):
                    weights = covariance[meeting.pairs] * loads[left.number][left.at] * loads[right.number][right.at]
                    self._add(information, left.rows, -weights, right.rows)
        return float(log_likelihood + self.constant + self.assumed @ z), score, information

    def _add(self, information: FloatArray, first: DesignRows, weights: FloatArray, second: DesignRows) -> None:
        """Add ``X_first' diag(weights) X_second`` and, for two different rows, its transpose."""
        if first.model != second.model and self.levels[-1].stop > self.columns[-1].stop:
            return  # the frailties of different models must stay uncoupled, and then so must their columns
        block = first.cross(weights, second)
        for own, other, values in [(first, second, block), (second, first, block.T)][: 1 + (second is not first)]:
            information[self.columns[own.model], self.columns[other.model]] += values
            if own.level is not None:
                levels = self.levels[own.model]
                information[levels, self.columns[other.model]] += other.summed_by(
                    own.level, levels.stop - levels.start, weights
                )
                information[levels, -1] += sum_by(own.level, weights, levels.stop - levels.start)
