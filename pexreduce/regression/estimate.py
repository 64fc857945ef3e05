"""The result of a penalised Poisson regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.regression.design import Design

# Where everybody leaves in one step, the likelihood rises for ever with the rate. This share of each step with a move
# is added to the exposure, which stops the rate where it is the chance of staying.
LEAST_STAYING = 1e-10


@dataclass(frozen=True, eq=False)
class Recession:
    """A late Newton step along a direction of recession, in which the likelihood rises for ever as some rates fall.

    The step lowers the log of each such rate by 1, and gains the events that those rates expect.
    """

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
    certain: FloatArray  # a direction in which only rows change that everybody leaves within a step
    rise: FloatArray  # the change in such directions that raises the log of those rates by 1
    expected: FloatArray  # the events that each indicator expects
    recession: Recession
    totals: FloatArray  # the events and the exposure
    frailties: FloatArray  # the log of each level's posterior mean rate ratio
    level_precision: FloatArray  # of each frailty, given the coefficients
    level_prior: FloatArray  # the precision of its working prior
    absorbed: FloatArray  # how far each frailty falls when a coefficient rises: (levels, columns)
    variance_error: FloatArray  # its outer product is the part of `covariance` due to the frailty's unknown variance
    information: FloatArray  # without the penalty, and with the frailties integrated out
    penalty: FloatArray  # the sum of the penalty matrices, each times its smoothness
    smoothness: FloatArray  # of each penalty, and last one over the frailty's variance
    freedom: FloatArray  # the effective degrees of freedom of the same
    edf: float
    log_likelihood: float  # given the frailties
    marginal_log_likelihood: float  # with them integrated out

    @property
    def label(self) -> str:
        """The name of its one transition, or "all"."""
        return self.design.spec.label_of(self.transitions)

    def as_written(self) -> "Estimate":
        """Convert the coefficients, their covariance and what is not estimable to the formula's own columns.

        This is for reports. Whatever does not depend on the columns is more precise in the working ones.
        """
        if self.design.written is None:
            return replace(self, vanished=self.vanished + self.certain)
        design, matrix = self.design.written

        def direction(working: FloatArray) -> FloatArray:
            return np.where(np.abs(matrix @ working) > 1e-5 * (np.abs(matrix) @ np.abs(working)), matrix @ working, 0)

        return replace(
            self,
            design=design,
            coefficients=matrix @ self.coefficients,
            covariance=matrix @ self.covariance @ matrix.T,
            aliased=direction(self.aliased),
            vanished=direction(self.vanished) + direction(self.certain),
        )

    def lifts(self, events: float) -> FloatArray:
        """Return changes of the coefficients that each make some rates of 0 expect so many events: (any, columns)."""
        lifted = self.eventless & (self.expected > 0)
        lifts: FloatArray = np.eye(len(lifted))[lifted] * np.log(events / self.expected[lifted, None])
        if self.vanished.any() and (late := self.recession).events > 0:
            return np.vstack([lifts, late.coefficients - self.coefficients - late.step * np.log(events / late.events)])
        return lifts


def boundary_changes(estimates: Sequence[Estimate], count: float) -> FloatArray:
    """Return changes of all coefficients that each make so many expected of what was never seen: (any, columns).

    That is an event where a rate is 0, or a subject who stays where everybody left within a step.
    """
    changes: FloatArray = block_diag(*(each.lifts(count) for each in estimates))
    if (leaving := sum(each.rise @ each.expected for each in estimates)) > 2 * count:
        rise = np.concatenate([each.rise for each in estimates])
        return np.vstack([changes, rise * np.log(np.log(count / leaving) / np.log(LEAST_STAYING))])
    return changes
