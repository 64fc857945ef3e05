"""Maximising the penalised likelihood."""

from dataclasses import dataclass

import numpy as np

from pexreduce.errors import DataError
from pexreduce.learners.glm.design import Design
from pexreduce.learners.glm.estimability import independent_columns, split_off_vanished
from pexreduce.learners.glm.likelihood import Likelihood, Moments
from pexreduce.learners.glm.quadratic import Quadratic
from pexreduce.resources import progress
from pexreduce.types import BoolArray, FloatArray

_MOST_STEPS = 200
_TUNED_STEPS = 60  # after these the smoothness stays put, so that it cannot circle for ever
_NEVER = -200.0  # the coefficient of an indicator without events


@dataclass(frozen=True, eq=False)
class Estimate:
    """One fitted model. A row is estimable if it is orthogonal to `aliased` and `vanished`."""

    design: Design
    transitions: list[int]
    coefficients: FloatArray
    covariance: FloatArray
    fitted: BoolArray  # the columns that were free to move
    eventless: BoolArray  # indicators without events, whose rate is 0
    aliased: FloatArray  # a direction in which no row with exposure changes
    vanished: FloatArray  # a direction in which only rows without events change
    totals: FloatArray  # the events and the exposure
    frailties: FloatArray
    level_precision: FloatArray
    absorbed: FloatArray  # (levels, columns)
    ridge: FloatArray
    smoothness: FloatArray  # of each penalty, and last the frailty's
    freedom: FloatArray  # likewise
    edf: float
    log_likelihood: float


def maximise(likelihood: Likelihood, totals: FloatArray, enough: float = 1e-13) -> Estimate:
    """Fit by Newton's method, from the crude rates in `totals`, which has shape (2, transitions, cells).

    The fit ends when a further step would gain less than `enough` in twice the log-likelihood.
    """
    design, observed, observed_by_level = likelihood.design, likelihood.observed, likelihood.observed_by_level
    events, exposure = totals
    unit = min(1.0, events.sum() / np.count_nonzero(events)) if events.any() else 1.0  # small if the case weights are
    prior = 0.1 * min(unit, events.sum() / np.count_nonzero(exposure) or unit)
    offsets = np.log((events + prior) / np.where(exposure > 0, exposure, exposure.max()))
    coefficients, frailties = np.zeros(len(design)), np.zeros(likelihood.n_levels)
    start = likelihood.moments(coefficients, frailties, offsets)

    # Each penalty begins as a small share of its columns' information.
    guess = np.array([*(start.second.diagonal()[each.shrunk].sum() / 100 for each in design.penalties), 100 * unit])
    guess[[each.is_random for each in design.penalties] + [True]] = 10 * unit
    guess[guess == 0] = unit
    all_shrunk = [each.shrunk for each in design.penalties]
    ridge = np.diag(Quadratic(start.second, start.by_level, start.cross, all_shrunk, guess).ridge)
    fitted, aliased = independent_columns(start.second + ridge, np.ones(len(design), dtype=bool))
    rank, vanished = fitted.sum(), np.zeros(len(design))
    eventless = likelihood.is_indicator & (observed == 0) & (start.first > 0) & (ridge.diagonal() == 0)
    if eventless.any():
        coefficients[eventless] = _NEVER
        alive = likelihood.moments(coefficients, frailties, offsets)
        remains = ~eventless & (alive.second.diagonal() + ridge.diagonal() > 1e-40 * start.second.diagonal())
        fitted, vanished = independent_columns(alive.second + ridge, remains)
        vanished[~eventless & ~remains] = 1
        start = alive
    shrunk = [np.flatnonzero(np.isin(np.flatnonzero(fitted), each)) for each in all_shrunk]
    is_penalised = bool(shrunk) or likelihood.n_levels > 0

    def quadratic(moments: Moments, smoothness: FloatArray) -> Quadratic:
        return Quadratic(moments.second[np.ix_(fitted, fitted)], moments.by_level, moments.cross[:, fitted], shrunk, smoothness)

    def log_likelihood(coefficients: FloatArray, frailties: FloatArray, moments: Moments) -> float:
        return float(observed @ coefficients + observed_by_level @ frailties - moments.total)

    def objective(coefficients: FloatArray, frailties: FloatArray, moments: Moments) -> float:
        penalty = local.ridge @ coefficients[fitted] ** 2 + local.smoothness[-1] * frailties @ frailties
        return log_likelihood(coefficients, frailties, moments) - penalty / 2

    # The first step goes from the crude rates. A covariate with a strong effect can make it overshoot.
    local = quadratic(start, guess)
    plain = Quadratic(local.information, frailties[:0], local.cross[:0], shrunk, guess)
    coefficients[fitted] = plain.solve(start.with_offsets[fitted], frailties[:0])[0]
    step, level_step = np.zeros(len(design)), np.zeros_like(frailties)
    step[fitted] = plain.solve((observed - start.first)[fitted], frailties[:0])[0]
    moments = likelihood.moments(coefficients + step, frailties)
    if moments.total < 2 * start.total:
        coefficients = coefficients + step
    else:
        moments = likelihood.moments(coefficients, frailties)

    last_gain = np.inf
    for number in progress(iter(range(_MOST_STEPS)), "Fitting"):
        if not np.isfinite(moments.second).all():
            break
        local = quadratic(moments, local.smoothness)
        score, level_score, own = (observed - moments.first)[fitted], observed_by_level - moments.by_level, coefficients[fitted]
        if is_penalised and number < _TUNED_STEPS:
            pulls = score + local.information @ own + frailties @ local.cross, level_score + local.cross @ own + local.by_level * frailties
            local = local.tuned(*pulls, guess, enough**0.5)
        score, level_score = score - local.ridge * own, level_score - local.smoothness[-1] * frailties
        step[fitted], level_step = local.solve(score, level_score)
        gain = (score @ step[fitted] + level_score @ level_step) / unit
        # Rates that run to zero converge linearly, and rounding hides their last part.
        if gain < enough or 0.1 * last_gain < gain < max(1e-10, 1e-14 * events.sum() / unit):
            covariance = np.zeros((len(design), len(design)))
            own_covariance, direction = split_off_vanished(local.precision, quadratic(start, local.smoothness).precision)
            covariance[np.ix_(fitted, fitted)], freedom = own_covariance, local.freedom(own_covariance)
            vanished[fitted] += direction
            absorbed, full_ridge = np.zeros_like(moments.cross), np.zeros(len(design))
            absorbed[:, fitted], full_ridge[fitted] = local.absorbed, local.ridge
            return Estimate(
                design, likelihood.transitions, coefficients + step, covariance, fitted, eventless, aliased, vanished,
                totals.sum(axis=(1, 2)), frailties + level_step, local.level_precision, absorbed, full_ridge,
                local.smoothness, freedom, float(rank - sum(map(len, shrunk)) + freedom.sum()), log_likelihood(coefficients, frailties, moments),
            )

        floor = objective(coefficients, frailties, moments) - 1e-11 * (np.abs(observed) @ np.abs(coefficients) + moments.total)
        for share in 0.5 ** np.arange(60):
            trial = coefficients + share * step, frailties + share * level_step
            moments = likelihood.moments(*trial)
            if objective(*trial, moments) >= floor:
                break
        (coefficients, frailties), last_gain = trial, gain

    labels = [design.spec.labels[each] for each in likelihood.transitions]
    raise DataError(f"The GLM for {', '.join(labels)} did not converge. Look for extreme covariate values, or use fewer terms or s().")
