"""Newton's method for the penalised likelihood, with REML for the smoothness by performance iteration.

With l the log-likelihood, beta the coefficients and w the frailties, each step

1. renews the frailties' variance, and their working prior with mean mu and precision t (see `frailty`),
2. chooses the penalty S by REML on the quadratic approximation of l at the current point (see `reml`), and
3. moves to the maximum of that approximation, halving the move until it raises

    l(beta, w) - beta' S beta / 2 - sum(t (w - mu)^2) / 2.

The *gain* of a step is score' step, which is twice the rise that the approximation promises.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from pexreduce._runtime.threads import progress, serial_algebra
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.regression.estimability import sort_vanished, split_off_vanished
from pexreduce.regression.estimate import Estimate, Recession
from pexreduce.regression.frailty import Posterior
from pexreduce.regression.initial import Initial
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.objective import Derivatives, Objective, Parameters
from pexreduce.regression.penalties import PenaltyMatrices
from pexreduce.regression.reml import Quadratic

__all__ = ["Estimate", "maximise", "maximise_jointly"]

_MOST_STEPS = 200
_TUNED_STEPS = 60  # after these the smoothness is held, so that it cannot circle for ever
_RECESSION_GAIN = 1e-6  # small enough for all else to have converged, and well above rounding error
_APPROXIMATE_STEPS = 55  # after these, a stand-in for the information has proved too poor
_STEP_DAMPING = 1e-4  # a share of the complete information, which keeps steps in flat directions short
_RIDGE_GAIN = 1e-3
_LARGE_DESIGN = 500


def maximise(
    likelihood: Likelihood, totals: FloatArray, enough: float = 1e-13, previous: Estimate | None = None
) -> Estimate:
    """Fit one model, from the crude rates in `totals`, which has shape (2, transitions, cells).

    The fit ends when a further step would gain less than `enough`. It continues from `previous`, if given, which must
    have the same design and may come from other data.
    """
    return maximise_jointly([likelihood], [totals], None, enough, None if previous is None else [previous])[0][0]


def maximise_jointly(
    likelihoods: Sequence[Likelihood],
    totals: Sequence[FloatArray],
    objective: Objective | None = None,
    enough: float = 1e-13,
    previous: Sequence[Estimate] | None = None,
) -> tuple[list[Estimate], FloatArray]:
    """Fit models that each have their own columns, penalties and frailty. Also return their joint covariance.

    The Poisson `likelihoods` give the first values and tell what can be estimated. What is maximised is their sum, or
    else an `objective` that may couple the models.
    """
    with serial_algebra(sum(len(each.design) for each in likelihoods) < _LARGE_DESIGN):
        earlier: Sequence[Estimate | None] = previous or [None] * len(likelihoods)
        models = [Initial(*each) for each in zip(likelihoods, totals, earlier, strict=True)]
        return _Search(models, objective).run(enough)


class _Search:
    """The current parameters of all the models, end to end, with the derivatives there."""

    def __init__(self, models: list[Initial], objective: Objective | None) -> None:
        self.models, self.objective = models, objective or self._poisson
        self.columns = _spans([len(each.fitted) for each in models])
        self.levels = _spans([len(each.frailties) for each in models])
        self.fitted = np.concatenate([each.fitted for each in models])
        self.unit = min(each.unit for each in models)
        every = np.arange(len(self.fitted))
        penalties = [
            penalty.moved(every[own])
            for model, own in zip(models, self.columns, strict=True)
            for penalty in model.likelihood.design.penalties
        ]
        self.penalties = PenaltyMatrices.of(penalties, self.fitted)
        self.guess = np.concatenate([each.guess for each in models])
        self.smoothness = np.concatenate([each.smoothness for each in models])
        self.variances = np.array([each.variance for each in models])
        self.variance_steps = np.zeros(len(models))
        self.posteriors: dict[int, Posterior] = {}  # of the models with a frailty
        self.coefficients = np.concatenate([each.coefficients for each in models])
        self.frailties = np.concatenate([each.frailties for each in models])
        self.prior_centre, self.prior_precision = np.zeros((2, len(self.frailties)))
        known = [each.derivatives for each in models if each.derivatives]
        self.here = self._evaluate(Derivatives.joined(known) if len(known) == len(models) else None)

    def run(self, enough: float) -> tuple[list[Estimate], FloatArray]:
        last_gain = rise = np.inf
        for number in progress(iter(range(_MOST_STEPS)), "Fitting"):
            if not np.isfinite(self.here.information).all():
                break
            own = self.coefficients[self.fitted]
            if number >= _APPROXIMATE_STEPS:
                self._use_observed(_STEP_DAMPING)
            local, score, level_score = self._approximate()
            if number < _TUNED_STEPS:
                if self.posteriors:
                    self._update_variances(local, local.step(own, score))
                    local, score, level_score = self._approximate()
                local = local.tuned(own, score, self.guess, enough**0.5)
                self.smoothness = local.smoothness
            score = self._widened(score - self.penalties.times(own, self.smoothness))
            step = self._widened(local.solve(score[self.fitted]))
            level_step = level_score / local.level_precision - local.absorbed @ step[self.fitted]
            gain = float(score @ step + level_score @ (level_score / local.level_precision)) / self.unit
            if last_gain > _RECESSION_GAIN:
                self.recessions = [
                    Recession(self.coefficients[each], step[each], float(score[each] @ step[each]))
                    for each in self.columns
                ]
            # Panel data may leave a ridge, along which steps promise more than they gain.
            is_on_ridge = self.here.observed and (rise < enough or (number > _TUNED_STEPS and rise < _RIDGE_GAIN))
            if gain < enough or is_on_ridge or self._is_settled(step, gain, last_gain):
                if self.here.observed:
                    self._use_observed(_STEP_DAMPING)
                    local, score, _ = self._approximate()
                    step = self._widened(local.step(own, score)) * (gain < _RIDGE_GAIN)
                    self._use_observed(0)
                    local = self._approximate()[0]
                self.coefficients, self.frailties = self.coefficients + step, self.frailties + level_step
                # Newton's method converges only linearly towards a boundary, and quadratically otherwise.
                return self._estimates(local, gain > 0.05 * last_gain or self.here.complete is not None)
            before = self._penalised()
            self._advance(step, level_step)
            last_gain, rise = gain, 2 * (self._penalised() - before) / self.unit
        spec = self.models[0].likelihood.design.spec
        labels = ", ".join(spec.labels[each] for model in self.models for each in model.likelihood.transitions)
        raise DataError(
            f"The GLM for {labels} did not converge. Look for extreme covariate values, or use fewer terms or s()."
        )

    def _use_observed(self, damping: float) -> None:
        """Put the observed information in place of any stand-in for it."""
        if (here := self.here).observed and here.complete is not None:
            self.here = replace(here, information=here.observed() + damping * here.complete())

    def _poisson(self, parameters: Sequence[Parameters], known: Derivatives | None) -> Derivatives:
        return known or Derivatives.joined(
            [model.likelihood.derivatives(*each) for model, each in zip(self.models, parameters, strict=True)]
        )

    def _evaluate(self, known: Derivatives | None = None) -> Derivatives:
        spans = zip(self.columns, self.levels, strict=True)
        return self.objective(
            [(self.coefficients[columns], self.frailties[levels]) for columns, levels in spans], known
        )

    def _approximate(self) -> tuple[Quadratic, FloatArray, FloatArray]:
        """Renew the working prior. Return the quadratic, the score with the frailties eliminated, and theirs."""
        here = self.here
        for number, (model, own) in enumerate(zip(self.models, self.levels, strict=True)):
            if len(model.frailties):
                # The d and L of a Poisson likelihood with this score and information.
                events = here.level_score[own] + here.level_information[own]
                expected = here.level_information[own] * np.exp(-self.frailties[own])
                posterior = Posterior.of(events, expected, model.likelihood.copies, self.variances[number])
                self.posteriors[number] = posterior
                self.prior_centre[own], self.prior_precision[own] = posterior.centre, posterior.precision
        local = self._quadratic(here.information, here.cross, here.level_information)
        level_score = here.level_score - self.prior_precision * (self.frailties - self.prior_centre)
        return local, here.score[self.fitted] - level_score @ local.absorbed, level_score

    def _quadratic(self, information: FloatArray, cross: FloatArray, level_information: FloatArray) -> Quadratic:
        return Quadratic.of(
            information[np.ix_(self.fitted, self.fitted)],
            cross[:, self.fitted],
            level_information + self.prior_precision,
            self.penalties,
            self.smoothness,
        )

    def _update_variances(self, local: Quadratic, step: FloatArray) -> None:
        for number, posterior in self.posteriors.items():
            cross = self.here.cross[self.levels[number]][:, self.fitted]
            change, last = posterior.next_variance(cross, local, step) - posterior.variance, self.variance_steps[number]
            if change * last < 0:  # the maximum has been passed, so go at most half way back
                change = np.clip(change, -abs(last) / 2, abs(last) / 2)
            self.variances[number] += change
            self.variance_steps[number] = change

    def _is_settled(self, step: FloatArray, gain: float, last_gain: float) -> bool:
        """Tell whether a last step would leave the information as it is, or whether only rounding is left to gain."""
        typical = np.sqrt(self.here.information.diagonal().clip(min=0) / self.here.total)
        is_indicator = np.concatenate([each.likelihood.is_indicator for each in self.models])
        change = np.abs(step) @ np.where(is_indicator, 1, typical)
        # Rates that run to zero converge linearly, and rounding hides their last part.
        events = sum(each.totals[0].sum() for each in self.models)
        is_creeping = 0.1 * last_gain < gain < max(1e-10, 1e-14 * events / self.unit)
        return bool(is_creeping or (gain < 1e-9 and change < 3e-7))

    def _advance(self, step: FloatArray, level_step: FloatArray) -> None:
        """Take a step, halved until it does not lower the penalised likelihood by more than rounding can."""
        coefficients, frailties = self.coefficients, self.frailties
        observed = self.here.score + self.here.expected
        floor = self._penalised() - 1e-11 * (np.abs(observed) @ np.abs(coefficients) + self.here.total)
        for share in 0.5 ** np.arange(60):
            self.coefficients = coefficients + share * step
            self.frailties = frailties + share * level_step
            self.here = self._evaluate()
            if self._penalised() >= floor:
                break

    def _penalised(self) -> float:
        penalty = self.penalties.sizes(self.coefficients[self.fitted], self.smoothness).sum()
        prior = self.prior_precision @ (self.frailties - self.prior_centre) ** 2
        return float(self.here.log_likelihoods.sum() - (penalty + prior) / 2)

    def _estimates(self, local: Quadratic, has_boundary: bool) -> tuple[list[Estimate], FloatArray]:
        here, crude = self.here, [each.crude for each in self.models]
        at_start = self._quadratic(
            block_diag(*(each.second for each in crude)),
            block_diag(*(each.cross for each in crude)),
            np.concatenate([each.by_level for each in crude]),
        )
        covariance, directions = split_off_vanished(
            local.precision, at_start.precision, ~self.penalties.is_shrunk, has_boundary
        )
        complete = (
            None if here.complete is None or not directions.size else here.complete()[np.ix_(self.fitted, self.fitted)]
        )
        scale = np.sqrt(at_start.precision.diagonal())
        vanished, certain, rise = map(
            self._widened, sort_vanished(directions, scale, complete, here.expected[self.fitted])
        )
        freedom = self.penalties.freedom(covariance, self.smoothness)
        inherited = (local.absorbed @ covariance * local.absorbed).sum(axis=1)
        level_freedom = here.level_information / local.level_precision - self.prior_precision * inherited
        errors: FloatArray = np.zeros((len(self.models), len(covariance)))
        marginal = here.log_likelihoods.copy()
        for number, posterior in self.posteriors.items():
            marginal[number] += posterior.copies @ posterior.log_integral
            errors[number] = posterior.variance_error(here.cross[self.levels[number]][:, self.fitted], covariance)
        joint, information, penalty = (
            self._widened(self._widened(each).T)
            for each in (covariance + errors.T @ errors, local.information, self.penalties.total(self.smoothness))
        )
        absorbed, errors = map(self._widened, (local.absorbed, errors))

        estimates, smooths = [], _spans([len(each.guess) for each in self.models])
        for number, model in enumerate(self.models):
            columns, levels = self.columns[number], self.levels[number]
            own_freedom = np.append(freedom[smooths[number]], level_freedom[levels].sum())
            estimates.append(
                Estimate(
                    design=model.likelihood.design,
                    transitions=model.likelihood.transitions,
                    coefficients=self.coefficients[columns],
                    covariance=joint[columns, columns],
                    fitted=model.fitted,
                    eventless=model.eventless,
                    aliased=model.aliased,
                    vanished=model.vanished + vanished[columns],
                    certain=certain[columns],
                    rise=rise[columns],
                    expected=here.expected[columns],
                    recession=self.recessions[number],
                    totals=model.totals.sum(axis=(1, 2)),
                    frailties=self.frailties[levels],
                    level_precision=local.level_precision[levels] / model.likelihood.copies,
                    level_prior=self.prior_precision[levels],
                    absorbed=absorbed[levels, columns],
                    variance_error=errors[number, columns],
                    information=information[columns, columns],
                    penalty=penalty[columns, columns],
                    smoothness=np.append(self.smoothness[smooths[number]], 1 / self.variances[number]),
                    freedom=own_freedom,
                    edf=float(model.n_unpenalised + own_freedom.sum()),
                    log_likelihood=float(here.log_likelihoods[number]),
                    marginal_log_likelihood=float(marginal[number]),
                )
            )
        return estimates, joint

    def _widened(self, values: FloatArray) -> FloatArray:
        """Put zeros along the last axis for the columns that are set aside."""
        wide = np.zeros((*values.shape[:-1], len(self.fitted)))
        wide[..., self.fitted] = values
        return wide


def _spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]))]
