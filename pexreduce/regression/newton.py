"""Maximising the penalised likelihood."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pexreduce._runtime.threads import progress, serial_algebra
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError
from pexreduce.regression.design import Design
from pexreduce.regression.estimability import independent_columns, split_off_vanished
from pexreduce.regression.likelihood import Likelihood, Moments
from pexreduce.regression.reml import Quadratic

_MOST_STEPS = 200
_TUNED_STEPS = 60  # after these the smoothness stays put, so that it cannot circle for ever
_FADING_GAIN = 1e-6  # small enough for all else to have converged, and well above rounding error
_LARGE_DESIGN = 500
_NEVER = -200.0  # the coefficient of an indicator without events


class Fading(NamedTuple):
    """A late Newton step. It lowers the log of each vanishing rate by 1, and gains the events that they expect."""

    coefficients: FloatArray
    step: FloatArray
    events: float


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
    expected: FloatArray  # the events that each indicator expects
    fading: Fading
    totals: FloatArray  # the events and the exposure
    frailties: FloatArray
    level_precision: FloatArray
    absorbed: FloatArray  # (levels, columns)
    ridge: FloatArray
    smoothness: FloatArray  # of each penalty, and last the frailty's
    freedom: FloatArray  # likewise
    edf: float
    log_likelihood: float

    @property
    def label(self) -> str:
        """The name of its one transition, or "all"."""
        return self.design.spec.label_of(self.transitions)

    def lifts(self, events: float) -> FloatArray:
        """Return changes of the coefficients that each make some rates of 0 expect so many events: (any, columns)."""
        lifted = self.eventless & (self.expected > 0)
        lifts: FloatArray = np.eye(len(lifted))[lifted] * np.log(events / self.expected[lifted, None])
        if self.vanished.any() and self.fading.events > 0:
            coefficients, step, expected = self.fading
            return np.vstack([lifts, coefficients - self.coefficients - step * np.log(events / expected)])
        return lifts


def maximise(likelihood: Likelihood, totals: FloatArray, enough: float = 1e-13) -> Estimate:
    """Fit by Newton's method, from the crude rates in `totals`, which has shape (2, transitions, cells).

    The fit ends when a further step would gain less than `enough` in twice the log-likelihood.
    """
    with serial_algebra(len(likelihood.design) < _LARGE_DESIGN):
        return _Search(likelihood, totals).run(enough)


class _Search:
    """The current coefficients, with the moments there."""

    def __init__(self, likelihood: Likelihood, totals: FloatArray) -> None:
        self.likelihood, self.totals, design = likelihood, totals, likelihood.design
        events, exposure = totals
        # One event counts for this much, which is small if the case weights are.
        self.unit = min(1.0, events.sum() / np.count_nonzero(events)) if events.any() else 1.0
        prior = 0.1 * min(self.unit, events.sum() / np.count_nonzero(exposure) or self.unit)
        offsets = np.log((events + prior) / np.where(exposure > 0, exposure, exposure.max()))
        self.coefficients: FloatArray = np.zeros(len(design))
        self.frailties: FloatArray = np.zeros(likelihood.n_levels)
        self.start = likelihood.moments(self.coefficients, self.frailties, offsets)

        # A smooth's penalty begins as a small share of its columns' information, and a random effect's at an sd of 0.3.
        information = self.start.second.diagonal()
        guesses = (
            10 * self.unit if each.is_random else information[each.shrunk].sum() / 100 or self.unit
            for each in design.penalties
        )
        self.guess = np.array([*guesses, 10 * self.unit])
        self._choose_columns(offsets)
        self.local = self._quadratic(self.start, self.guess)
        self._leave_crude_rates(offsets)

    def run(self, enough: float) -> Estimate:
        likelihood, fitted, last_gain = self.likelihood, self.fitted, np.inf
        for number in progress(iter(range(_MOST_STEPS)), "Fitting"):
            if not np.isfinite(self.moments.second).all():
                break
            local = self._quadratic(self.moments, self.local.smoothness)
            own = self.coefficients[fitted]
            frailties = self.frailties
            score = (likelihood.observed - self.moments.first)[fitted]
            level_score = likelihood.observed_by_level - self.moments.by_level
            if (self.shrunk or len(frailties)) and number < _TUNED_STEPS:
                pulls = (
                    score + local.information @ own + frailties @ local.cross,
                    level_score + local.cross @ own + local.by_level * frailties,
                )
                local = local.tuned(*pulls, self.guess, enough**0.5)
            self.local = local
            score = score - local.ridge * own
            level_score = level_score - local.smoothness[-1] * frailties
            step, level_step = local.solve(score, level_score)
            gain = (score @ step + level_score @ level_step) / self.unit
            if last_gain > _FADING_GAIN:
                self.fading = Fading(self.coefficients, self._widened(step), gain * self.unit)
            if gain < enough or self._is_settled(step, gain, last_gain):
                return self._estimate(self._widened(step), level_step)
            self._advance(self._widened(step), level_step)
            last_gain = gain
        labels = ", ".join(likelihood.design.spec.labels[each] for each in likelihood.transitions)
        raise DataError(
            f"The GLM for {labels} did not converge. Look for extreme covariate values, or use fewer terms or s()."
        )

    def _is_settled(self, step: FloatArray, gain: float, last_gain: float) -> bool:
        """Tell whether a last step would leave the information as it is, or whether only rounding is left to gain."""
        typical = np.sqrt(self.local.information.diagonal().clip(min=0) / self.moments.total)
        change = np.abs(step) @ np.where(self.likelihood.is_indicator[self.fitted], 1, typical)
        # Rates that run to zero converge linearly, and rounding hides their last part.
        is_creeping = 0.1 * last_gain < gain < max(1e-10, 1e-14 * self.totals[0].sum() / self.unit)
        return bool(is_creeping or (gain < 1e-9 and change < 3e-7))

    def _choose_columns(self, offsets: FloatArray) -> None:
        """Set aside the aliased columns, the indicators without events, and what only their rows told apart."""
        likelihood = self.likelihood
        start = self.start
        shrunk = [each.shrunk for each in self.likelihood.design.penalties]
        ridge = Quadratic(start.second, start.by_level, start.cross, shrunk, self.guess).ridge
        self.fitted, self.aliased = independent_columns(start.second + np.diag(ridge), np.ones(len(ridge), dtype=bool))
        self.rank = self.fitted.sum()
        self.vanished: FloatArray = np.zeros(len(ridge))
        self.eventless = likelihood.is_indicator & (likelihood.observed == 0) & (start.first > 0) & (ridge == 0)
        if self.eventless.any():
            self.coefficients[self.eventless] = _NEVER
            self.start = likelihood.moments(self.coefficients, self.frailties, offsets)
            remains = ~self.eventless & (self.start.second.diagonal() + ridge > 1e-40 * start.second.diagonal())
            self.fitted, self.vanished = independent_columns(self.start.second + np.diag(ridge), remains)
            self.vanished[~self.eventless & ~remains] = 1
        self.shrunk = [np.flatnonzero(np.isin(np.flatnonzero(self.fitted), each)) for each in shrunk]

    def _leave_crude_rates(self, offsets: FloatArray) -> None:
        """Take the first step, unless a covariate with a strong effect makes it overshoot."""
        start, none = self.start, self.frailties[:0]
        plain = Quadratic(self.local.information, none, self.local.cross[:0], self.shrunk, self.guess)
        target = np.zeros(len(self.fitted))
        for transition, offset, moments in zip(self.likelihood.transitions, offsets, start.by_cell, strict=True):
            target[self.likelihood.design.slices[transition].columns] += offset @ moments
        nearest = self.coefficients + self._widened(plain.solve(target[self.fitted], none)[0])
        step = self._widened(plain.solve((self.likelihood.observed - start.first)[self.fitted], none)[0])
        for trial in (nearest + step, nearest):
            self.coefficients, self.moments = trial, self.likelihood.moments(trial, self.frailties)
            if self.moments.total < 2 * start.total:
                break

    def _advance(self, step: FloatArray, level_step: FloatArray) -> None:
        """Take a step, halved until it does not lower the penalised likelihood by more than rounding can."""
        coefficients, frailties = self.coefficients, self.frailties
        floor = self._objective() - 1e-11 * (
            np.abs(self.likelihood.observed) @ np.abs(coefficients) + self.moments.total
        )
        for share in 0.5 ** np.arange(60):
            self.coefficients = coefficients + share * step
            self.frailties = frailties + share * level_step
            self.moments = self.likelihood.moments(self.coefficients, self.frailties)
            if self._objective() >= floor:
                break

    def _estimate(self, step: FloatArray, level_step: FloatArray) -> Estimate:
        local, likelihood = self.local, self.likelihood
        covariance, vanished = split_off_vanished(
            local.precision, self._quadratic(self.start, local.smoothness).precision, local.ridge == 0
        )
        freedom = local.freedom(covariance)
        return Estimate(
            design=likelihood.design,
            transitions=likelihood.transitions,
            coefficients=self.coefficients + step,
            covariance=self._widened(self._widened(covariance).T),
            fitted=self.fitted,
            eventless=self.eventless,
            aliased=self.aliased,
            vanished=self.vanished + self._widened(vanished),
            expected=self.moments.first,
            fading=self.fading,
            totals=self.totals.sum(axis=(1, 2)),
            frailties=self.frailties + level_step,
            level_precision=local.level_precision,
            absorbed=self._widened(local.absorbed),
            ridge=self._widened(local.ridge),
            smoothness=local.smoothness,
            freedom=freedom,
            edf=float(self.rank - sum(map(len, self.shrunk)) + freedom.sum()),
            log_likelihood=self._log_likelihood(),
        )

    def _quadratic(self, moments: Moments, smoothness: FloatArray) -> Quadratic:
        return Quadratic(
            moments.second[np.ix_(self.fitted, self.fitted)],
            moments.by_level,
            moments.cross[:, self.fitted],
            self.shrunk,
            smoothness,
        )

    def _log_likelihood(self) -> float:
        return float(
            self.likelihood.observed @ self.coefficients
            + self.likelihood.observed_by_level @ self.frailties
            - self.moments.total
        )

    def _objective(self) -> float:
        penalty = (
            self.local.ridge @ self.coefficients[self.fitted] ** 2
            + self.local.smoothness[-1] * self.frailties @ self.frailties
        )
        return self._log_likelihood() - float(penalty) / 2

    def _widened(self, values: FloatArray) -> FloatArray:
        """Put zeros along the last axis for the columns that are set aside."""
        wide = np.zeros((*values.shape[:-1], len(self.fitted)))
        wide[..., self.fitted] = values
        return wide
