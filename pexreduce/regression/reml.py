"""The quadratic approximation of the penalised likelihood: its maximum, and the smoothness that REML chooses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.regression.estimability import inverse, stable_cholesky

_SMOOTHNESS_RANGE = 1e9  # either side of the first guess


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Information with a diagonal block for the frailty, which is eliminated first.

    `smoothness` has one value for each group of `shrunk` columns, and a last one for the frailty.
    """

    information: FloatArray
    by_level: FloatArray
    cross: FloatArray
    shrunk: Sequence[IntArray]
    smoothness: FloatArray

    @cached
    def ridge(self) -> FloatArray:
        """The penalty on each column."""
        ridge = np.zeros(len(self.information))
        for columns, value in zip(self.shrunk, self.smoothness, strict=False):
            ridge[columns] = value
        return ridge

    @cached
    def level_precision(self) -> FloatArray:
        """The penalised information of each level."""
        precision: FloatArray = self.by_level + self.smoothness[-1]
        return precision

    @cached
    def absorbed(self) -> FloatArray:
        """How far each frailty falls when a coefficient rises: (levels, columns)."""
        return self.cross / self.level_precision[:, None]

    @cached
    def precision(self) -> FloatArray:
        """The penalised information of the columns, with the frailties profiled out."""
        precision = self.information - self.cross.T @ self.absorbed if len(self.cross) else self.information.copy()
        precision[np.diag_indices_from(precision)] += self.ridge
        return precision

    @cached
    def factor(self) -> FloatArray:
        """The lower Cholesky factor of `precision`."""
        return stable_cholesky(self.precision)

    def solve(self, by_column: FloatArray, by_level: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Multiply a vector by the inverse of the whole penalised information."""
        columns = (
            cho_solve((self.factor, True), by_column - by_level @ self.absorbed, check_finite=False)
            if len(by_column)
            else by_column
        )
        return columns, by_level / self.level_precision - self.absorbed @ columns

    def freedom(self, covariance: FloatArray) -> FloatArray:
        """Return the effective degrees of freedom of each group of shrunk columns, and of the frailty."""
        used = 1 - self.ridge * covariance.diagonal()
        level_variance = (self.absorbed @ covariance * self.absorbed).sum()
        of_frailty = (self.by_level / self.level_precision).sum() - self.smoothness[-1] * level_variance
        return np.array([*(used[columns].sum() for columns in self.shrunk), of_frailty])

    def with_smoothness(self, smoothness: FloatArray) -> "Quadratic":
        """Change the penalties."""
        return Quadratic(self.information, self.by_level, self.cross, self.shrunk, smoothness)

    def tuned(self, by_column: FloatArray, by_level: FloatArray, guess: FloatArray, enough: float) -> "Quadratic":
        """Find the smoothness by Fellner-Schall updates, lengthened while they creep in one direction."""
        current, stretch, last = self, np.ones(len(guess)), np.zeros(len(guess))
        for _ in range(100):
            columns, levels = current.solve(by_column, by_level)
            freedom = current.freedom(inverse(current.factor)).clip(min=1e-14)
            penalty = current.smoothness * [*(columns[each] @ columns[each] for each in self.shrunk), levels @ levels]
            step = np.log(freedom / penalty.clip(min=1e-14))
            if np.abs(freedom - penalty).max() < enough:
                break
            stretch = np.where(
                step * last > 0.3 * last**2, 2 * stretch, np.where(step * last < 0, (stretch / 4).clip(min=1), stretch)
            )
            moved = current.smoothness * np.exp((stretch * step).clip(-3, 3))
            moved = moved.clip(guess / _SMOOTHNESS_RANGE, guess * _SMOOTHNESS_RANGE)
            if np.allclose(moved, current.smoothness, rtol=1e-7, atol=0):
                break
            current, last = current.with_smoothness(moved), step
        return current
