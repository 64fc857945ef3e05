"""The quadratic approximation of the penalised likelihood: its maximum, and the smoothness that REML chooses.

The coefficients beta and the frailties w have the penalised information

    | H + S   C'          |
    | C       diag(m + t) |

where H, C and m come from the likelihood, S is the penalty and t is the precision of each frailty's prior. The diagonal
block is eliminated first, which leaves V = (H + S - C' diag(m + t)^-1 C)^-1 as the covariance of beta.

Restricted maximum likelihood (REML) is stationary where, for each penalty j,

    lambda_j trace((S^-1 - V) S_j) = lambda_j beta' S_j beta.

The Fellner-Schall update multiplies lambda_j by the ratio of the left side to the right.
"""

from dataclasses import dataclass, replace

import numpy as np

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray
from pexreduce.regression.estimability import inverse, solve_factored, stable_cholesky
from pexreduce.regression.penalties import PenaltyMatrices

_SMOOTHNESS_RANGE = 1e9  # either side of the first guess


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The penalised information, with the frailties eliminated."""

    information: FloatArray  # H - C' diag(m + t)^-1 C
    level_precision: FloatArray  # m + t
    absorbed: FloatArray  # diag(m + t)^-1 C: how far each frailty falls when a coefficient rises
    penalties: PenaltyMatrices
    smoothness: FloatArray

    @classmethod
    def of(
        cls,
        information: FloatArray,
        cross: FloatArray,
        level_precision: FloatArray,
        penalties: PenaltyMatrices,
        smoothness: FloatArray,
    ) -> "Quadratic":
        """Eliminate the frailties, given H, C and m + t."""
        absorbed = cross / level_precision[:, None]
        profiled = information - cross.T @ absorbed if len(cross) else information
        return cls(profiled, level_precision, absorbed, penalties, smoothness)

    @cached
    def precision(self) -> FloatArray:
        """The inverse of V."""
        return self.penalties.added_to(self.information, self.smoothness)

    @cached
    def factor(self) -> FloatArray:
        """The lower Cholesky factor of `precision`."""
        return stable_cholesky(self.precision)

    def solve(self, vector: FloatArray) -> FloatArray:
        """Multiply a vector by V."""
        return solve_factored(self.factor, vector)

    def step(self, coefficients: FloatArray, score: FloatArray) -> FloatArray:
        """Return Newton's step, given the score without the penalty and with the frailties eliminated."""
        return self.solve(score - self.penalties.times(coefficients, self.smoothness))

    def tuned(self, coefficients: FloatArray, score: FloatArray, guess: FloatArray, enough: float) -> "Quadratic":
        """Find the smoothness by Fellner-Schall updates, lengthened while they creep in one direction."""
        if not len(guess):
            return self
        working_response = score + self.information @ coefficients
        current, stretch, last = self, np.ones(len(guess)), np.zeros(len(guess))
        for _ in range(100):
            freedom = self.penalties.freedom(inverse(current.factor), current.smoothness).clip(min=1e-14)
            sizes = self.penalties.sizes(current.solve(working_response), current.smoothness)
            if np.abs(freedom - sizes).max() < enough:
                break
            step = np.log(freedom / sizes.clip(min=1e-14))
            creeps, turns = step * last > 0.3 * last**2, step * last < 0
            stretch = np.where(creeps, 2 * stretch, np.where(turns, (stretch / 4).clip(min=1), stretch))
            moved = current.smoothness * np.exp((stretch * step).clip(-3, 3))
            moved = moved.clip(guess / _SMOOTHNESS_RANGE, guess * _SMOOTHNESS_RANGE)
            if (np.abs(moved - current.smoothness) <= 1e-7 * current.smoothness).all():
                break
            current, last = replace(current, smoothness=moved), step
        return current
