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
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cholesky

from pexreduce._runtime.arrays import membership
from pexreduce._runtime.parts import Parts
from pexreduce.core.types import FloatArray
from pexreduce.learners.base import Task
from pexreduce.learners.design_rows import DesignRows, Model, design_rows
from pexreduce.regression.estimate import LEAST_STAYING, Estimate
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.newton import maximise_jointly
from pexreduce.regression.objective import Derivatives, Parameters
from pexreduce.table.cohort import Cohort
from pexreduce.table.windows import Windows


def maximise_grouped(
    task: Task, likelihoods: Sequence[Likelihood], enough: float = 1e-13
) -> tuple[list[Estimate], FloatArray, Parts[Cohort]]:
    """Fit models jointly. Return them, their joint covariance, and the cohorts with the exposure that they expect."""
    models = [(each.design, each.transitions) for each in likelihoods]
    others = [each for each in range(len(task.spec.transitions)) if each not in task.transitions]
    rivals = partial(Windows.loads, rates=task.rivals.rates, transitions=others) if task.rivals else None
    parts = task.cohorts.map(partial(_Part, models=models, rivals=rivals)).keep()

    def objective(parameters: Sequence[Parameters]) -> Derivatives:
        poisson = Derivatives.joined(
            [each.derivatives(*own) for each, own in zip(likelihoods, parameters, strict=True)]
        )
        sums = parts.gather(partial(_Part.sums, parameters=parameters))
        return _corrected(poisson, *(np.sum(each, axis=0) for each in zip(*sums, strict=True)))

    totals = [task.totals[:, each.transitions] for each in likelihoods]
    estimates, joint = maximise_jointly(likelihoods, totals, objective, enough)
    parameters = [(each.coefficients, each.frailties) for each in estimates]
    if not task.is_last:
        shared = sum(parts.gather(lambda part: part.sums(parameters)[0])) / len(estimates)
        estimates = [
            replace(
                each,
                log_likelihood=each.log_likelihood - shared,
                marginal_log_likelihood=each.marginal_log_likelihood - shared,
            )
            for each in estimates
        ]
    return estimates, joint, parts.map(lambda part: part.windows.expected(part.loads(parameters)[1]))


def _corrected(
    poisson: Derivatives, log_likelihood: float, score: FloatArray, gained: FloatArray, missing: FloatArray
) -> Derivatives:
    """Add the windows' terms. There the frailties' levels follow the columns, and a last column is their diagonal."""
    size = len(poisson.score)
    level_score = poisson.level_score + score[size:]
    for share in (1, 0.9, 0.5, 0):  # with several moves in a step the likelihood need not be concave
        change = gained - share * missing
        information, cross = poisson.information + change[:size, :-1], poisson.cross + change[size:, :-1]
        level_information = np.maximum(poisson.level_information + change[size:, -1], (-level_score).clip(min=0))
        profiled = information - cross.T / level_information.clip(min=1e-300) @ cross
        if _is_semidefinite(profiled, poisson.information.diagonal() + gained.diagonal()[:size]):
            break
    return replace(
        poisson,
        log_likelihoods=poisson.log_likelihoods + log_likelihood / len(poisson.log_likelihoods),
        score=poisson.score + score[:size],
        information=information,
        level_score=level_score,
        level_information=level_information,
        cross=cross,
        complete=poisson.information + gained[:size, :-1],
    )


def _is_semidefinite(matrix: FloatArray, scale: FloatArray) -> bool:
    try:
        cholesky(matrix + np.diag(1e-9 * np.abs(scale) + 1e-300), check_finite=False)
    except LinAlgError:
        return False
    return True


class _Part:
    """The windows of one part of the data, with the designs' rows there."""

    def __init__(self, cohort: Cohort, models: list[Model], rivals: partial[FloatArray] | None) -> None:
        self.windows = windows = Windows.of(cohort)
        spec = cohort.spec
        self.kinds = [np.flatnonzero(windows.state == state) for state in range(len(spec.states))]
        self.rival_loads = windows.background_loads + (rivals(windows) if rivals else 0)
        ends = np.cumsum([0, *(len(design) for design, _ in models)])
        level_ends = ends[-1] + np.cumsum([0, *(len(each.frailty.levels) if each.frailty else 0 for each, _ in models)])
        self.columns, self.levels = (
            [slice(*each[k : k + 2]) for k in range(len(models))] for each in (ends, level_ends)
        )
        covariates = cohort.covariates.iloc[windows.spell]
        self.rows = design_rows(
            models, lambda state: (covariates.iloc[self.kinds[state]], windows.cell[self.kinds[state]])
        )

    def loads(self, parameters: Sequence[Parameters]) -> tuple[list[FloatArray], FloatArray]:
        """Return the rate times the width for each of `rows`, and their sum by kind."""
        by_rows, total = [], self.rival_loads.copy()
        for rows in self.rows:
            (coefficients, frailties), kinds = parameters[rows.model], self.kinds[rows.state]
            log_rate = rows.times(coefficients) + (0 if rows.level is None else frailties[rows.level])
            by_rows.append(np.exp(log_rate.clip(max=300)) * self.windows.width[kinds])
            total[kinds] += by_rows[-1]
        return by_rows, total

    def sums(self, parameters: Sequence[Parameters]) -> tuple[float, FloatArray, FloatArray, FloatArray]:
        """Return the windows' log-likelihood and score, and the two terms of their information."""
        by_rows, z = self.loads(parameters)
        log_likelihood, excess, covariance = self._moments(z)
        size, n_columns = self.levels[-1].stop, self.columns[-1].stop
        score, (gained, missing) = np.zeros(size), np.zeros((2, size, n_columns + 1))
        for rows, own in zip(self.rows, by_rows, strict=True):
            expected = excess[self.kinds[rows.state]] * own
            score[self.columns[rows.model]] -= rows.summed(expected)
            if rows.level is not None:
                levels = self.levels[rows.model]
                score[levels] -= np.bincount(rows.level, expected, levels.stop - levels.start)
            self._add(gained, rows, sparse.diags_array(expected, format="csr"), rows)
        blocks = {}
        for (first, left), (second, right) in combinations_with_replacement(zip(self.rows, by_rows, strict=True), 2):
            if (states := (first.state, second.state)) not in blocks:
                blocks[states] = covariance[self.kinds[first.state]][:, self.kinds[second.state]]
            # The frailties of different models must stay uncoupled, and then so must their columns.
            if blocks[states].nnz and (first.model == second.model or size == n_columns):
                weights = blocks[states].copy()
                weights.data *= left.repeat(np.diff(weights.indptr)) * right[weights.indices]
                self._add(missing, first, weights, second)
        return log_likelihood, score, gained, missing

    def _moments(self, z: FloatArray) -> tuple[float, FloatArray, sparse.csr_array]:
        """Return the log-likelihood, and by kind the weighted sums of E[u] - u0 and of Cov[u]."""
        windows, n_kinds = self.windows, len(z)
        log_likelihood, expected = 0.0, np.zeros(n_kinds + 1)
        entries = [(np.empty(0), np.empty(0, dtype=int), np.empty(0, dtype=int))]
        for paths, shares in zip(windows.paths, windows.shares(z), strict=True):
            moves = (len(paths.kinds) - 1) * np.log(windows.width[paths.kinds[0]])
            log_likelihood += paths.weight @ (shares.log_integral + moves)
            for stay, kinds in enumerate(paths.kinds):
                expected += np.bincount(kinds + 1, paths.weight * (shares.mean[stay] + LEAST_STAYING), n_kinds + 1)
                log_likelihood -= LEAST_STAYING * paths.weight @ np.append(z, 0)[kinds]
                for other, values in zip(paths.kinds, shares.covariance[stay], strict=True):
                    both = (kinds >= 0) & (other >= 0)
                    entries.append(((values * paths.weight)[both], kinds[both], other[both]))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        covariance = sparse.csr_array((values, (rows, columns)), (n_kinds, n_kinds))
        return float(log_likelihood + windows.at_risk @ z), expected[1:] - windows.at_risk, covariance

    def _add(self, information: FloatArray, first: DesignRows, weights: sparse.csr_array, second: DesignRows) -> None:
        """Add ``X_first' weights X_second`` and, for two different rows, its transpose."""
        block = first.cross(weights, second)
        information[self.columns[first.model], self.columns[second.model]] += block
        if second is not first:
            information[self.columns[second.model], self.columns[first.model]] += block.T
        for own, matrix, other in [(first, weights, second), (second, weights.T, first)][: 1 + (second is not first)]:
            if own.level is not None:
                levels = self.levels[own.model]
                by_level = membership(own.level, levels.stop - levels.start) @ matrix
                information[levels, self.columns[other.model]] += other.summed(by_level.T)
                information[levels, -1] += by_level.sum(axis=1)
