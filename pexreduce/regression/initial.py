"""Where Newton's method begins: the columns that the data can estimate, and first values for them.

As in iteratively reweighted least squares, the first weights come from the data and not from coefficients: each
transition and cell gets its crude rate, and the first coefficients are the weighted regression on the columns of

    log(crude rate) + (events - expected events) / expected events.

With an offset o, the crude rate is the events over the sum of exposure times exp(o).
"""

import numpy as np

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, listing
from pexreduce.regression.estimability import independent_columns
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.frailty import FIRST_VARIANCE
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.objective import Derivatives
from pexreduce.regression.penalties import PenaltyMatrices
from pexreduce.regression.reml import Quadratic

_NEVER = -200.0  # the coefficient of an indicator without events


class Initial:
    """The start of one model, from its crude rates or from an earlier estimate with the same design."""

    def __init__(self, likelihood: Likelihood, totals: FloatArray, previous: Estimate | None) -> None:
        self.likelihood, self.totals, design = likelihood, totals, likelihood.design
        events, exposure = totals
        # One event counts for this much, which is small if the case weights are.
        self.unit = min(1.0, events.sum() / np.count_nonzero(events)) if events.any() else 1.0
        prior = 0.1 * min(self.unit, events.sum() / np.count_nonzero(exposure) or self.unit)
        self._log_rates = np.log((events + prior) / np.where(exposure > 0, exposure, exposure.max()))
        self.coefficients: FloatArray = np.zeros(len(design))
        self.frailties: FloatArray = np.zeros(likelihood.n_levels)
        self.crude = likelihood.moments(self.coefficients, self.frailties, self._log_rates)
        if design.is_offset.any():
            self._include_offsets()

        # A smooth's penalty begins as a small share of its columns' information, and a random effect's at an sd of 0.3.
        information = self.crude.second.diagonal()
        self.guess = np.array(
            [
                self.unit / FIRST_VARIANCE if each.is_random else information[each.shrunk].sum() / 100 or self.unit
                for each in design.penalties
            ]
        ) / [1 if each.matrix is None else each.matrix.diagonal().mean() for each in design.penalties]
        self._choose_columns()

        self.smoothness = self.guess if previous is None else previous.smoothness[:-1]
        self.variance = FIRST_VARIANCE if previous is None else float(1 / previous.smoothness[-1])
        if previous is not None and (previous.fitted == self.fitted).all() and not previous.vanished.any():
            self.coefficients[self.fitted] = previous.coefficients[self.fitted]
            self.frailties = previous.frailties
            self.derivatives: Derivatives | None = None
        else:
            self._leave_crude_rates()

    def _include_offsets(self) -> None:
        """Set their coefficients to 1, and lower the crude rates until each cell expects as many events as before."""
        likelihood, plain, design = self.likelihood, self.crude, self.likelihood.design
        self.coefficients[design.is_offset] = 1
        exposed = self.totals[1] > 0
        sums = np.array(
            [
                moments @ self.coefficients[design.slices[transition].columns]
                for transition, moments in zip(likelihood.transitions, plain.by_cell, strict=True)
            ]
        )
        # The mean offset comes off first, so that a large one cannot overflow.
        means = np.full(exposed.shape, sums.sum() / plain.total)
        self._log_rates -= np.divide(sums, plain.cell_totals, out=means, where=exposed)
        expected = likelihood.moments(self.coefficients, self.frailties, self._log_rates).cell_totals[exposed]
        if not (expected > 0).all() or not (expected < 1e30 * plain.total).all():
            raise DataError(
                f"{listing(np.array(design.names)[design.is_offset])} spans too wide a range for the log of a rate. "
                "To multiply the rate by x, write offset(np.log(x))."
            )
        self._log_rates[exposed] -= np.log(expected / plain.cell_totals[exposed])
        self.crude = likelihood.moments(self.coefficients, self.frailties, self._log_rates)

    def _choose_columns(self) -> None:
        """Set aside the aliased columns, the indicators without events, and what only their rows told apart."""
        likelihood, crude = self.likelihood, self.crude
        every, moves = np.ones(len(self.coefficients), dtype=bool), ~likelihood.design.is_offset
        penalties = PenaltyMatrices.of(likelihood.design.penalties, every)
        self.fitted, self.aliased = independent_columns(penalties.added_to(crude.second, self.guess), moves)
        self.n_unpenalised = int((self.fitted & ~penalties.is_shrunk).sum())
        self.vanished: FloatArray = np.zeros(len(every))
        self.eventless = likelihood.is_indicator & (likelihood.observed == 0) & (crude.first > 0) & ~penalties.is_shrunk
        if self.eventless.any():
            self.coefficients[self.eventless] = _NEVER
            self.crude = likelihood.moments(self.coefficients, self.frailties, self._log_rates)
            information = penalties.added_to(self.crude.second, self.guess)
            remains = moves & ~self.eventless & (information.diagonal() > 1e-40 * crude.second.diagonal())
            self.fitted, self.vanished = independent_columns(information, remains)
            self.vanished[moves & ~self.eventless & ~remains] = 1

    def _leave_crude_rates(self) -> None:
        """Take the first step, without the residuals if a covariate with a strong effect makes it overshoot."""
        likelihood, crude, fitted = self.likelihood, self.crude, self.fitted
        penalties = PenaltyMatrices.of(likelihood.design.penalties, fitted)
        information = crude.second[np.ix_(fitted, fitted)]
        local = Quadratic.of(information, information[:0], np.empty(0), penalties, self.guess)
        target = np.zeros(len(fitted))
        for transition, log_rates, moments in zip(likelihood.transitions, self._log_rates, crude.by_cell, strict=True):
            target[likelihood.design.slices[transition].columns] += log_rates @ moments
        for response in (target + likelihood.observed - crude.first, target):
            self.coefficients[fitted] = local.solve(response[fitted])
            self.derivatives = likelihood.derivatives(self.coefficients, self.frailties)
            if self.derivatives.total < 2 * crude.total:
                break
