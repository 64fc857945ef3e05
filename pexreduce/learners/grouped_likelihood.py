"""The likelihood of times in steps: a Poisson likelihood, plus the terms of `window_terms`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError, cholesky

from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import in_threads
from pexreduce.core.types import FloatArray
from pexreduce.learners.design_rows import Model
from pexreduce.learners.window_terms import WindowTerms
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.newton import maximise_jointly
from pexreduce.regression.objective import Derivatives, Parameters
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort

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
        expected = partial(WindowTerms.expected, parameters=_parameters(estimates))
        return self.parts.map(lambda batches: Cohort.joined(in_threads(expected, batches)))

    def _sums(self, parameters: Sequence[Parameters], lost: float | None) -> list[FloatArray]:
        parts = self.parts.gather(partial(in_threads, partial(WindowTerms.sums, parameters=parameters, lost=lost)))
        return [np.sum(each, axis=0) for each in zip(*(each for part in parts for each in part), strict=True)]


def _parameters(estimates: Sequence[Estimate]) -> list[Parameters]:
    return [(each.coefficients, each.frailties) for each in estimates]


def _is_semidefinite(matrix: FloatArray, scale: FloatArray) -> bool:
    try:
        cholesky(matrix + np.diag(1e-9 * np.abs(scale) + 1e-300), check_finite=False)
    except LinAlgError:
        return False
    return True


def _batches(cohort: Cohort, models: list[Model], rivals: Rates | None) -> list[WindowTerms]:
    n_batches = max(round(len(cohort) / _BATCH_SPELLS), 1)
    cohorts = [cohort] if n_batches == 1 else [*map(cohort.take, cohort.batches(len(cohort) / n_batches))]
    return in_threads(partial(WindowTerms, models=models, rivals=rivals), cohorts)
