"""Quadratic penalties on the coefficients.

Penalty j has a matrix S_j and a smoothing parameter lambda_j. With S = sum_j lambda_j S_j, the fit maximises

    log-likelihood(beta) - beta' S beta / 2.

Several penalties may act on the same columns. S must be positive definite on the columns that any of them shrinks, so a
basis keeps what is not penalised, such as a smooth's straight line, in columns of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pexreduce._runtime.caching import cached
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.regression.estimability import inverse, stable_cholesky


@dataclass(frozen=True, eq=False)
class Penalty:
    """One penalty of a smooth or a random effect."""

    name: str
    columns: IntArray  # all that belong to the smooth
    shrunk: IntArray  # those on which the matrix acts
    is_random: bool
    matrix: FloatArray | None = None  # the identity if None, which makes a ridge

    def moved(self, places: IntArray) -> "Penalty":
        """Renumber the columns: column i becomes ``places[i]``."""
        return replace(self, columns=places[self.columns], shrunk=places[self.shrunk])

    def entries(self) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the row, column and value of each entry that is not 0."""
        if self.matrix is None:
            return self.shrunk, self.shrunk, np.ones(len(self.shrunk))
        row, column = np.nonzero(self.matrix)
        return self.shrunk[row], self.shrunk[column], self.matrix[row, column]


@dataclass(frozen=True, eq=False)
class PenaltyMatrices:
    """All the S_j as one list of entries, so that a ridge costs no more than its diagonal."""

    n_penalties: int
    n_columns: int
    penalty: IntArray  # the j of each entry
    row: IntArray
    column: IntArray
    value: FloatArray

    @classmethod
    def of(cls, penalties: Sequence[Penalty], kept: BoolArray) -> "PenaltyMatrices":
        """Collect the entries among the `kept` columns, which are numbered afresh."""
        entries = [each.entries() for each in penalties]
        none = np.empty(0, dtype=int)
        row, column, value = (np.concatenate(each) for each in zip((none, none, np.empty(0)), *entries, strict=True))
        penalty = np.repeat(np.arange(len(entries)), [len(each[0]) for each in entries] or 0)
        used, place = kept[row] & kept[column], np.cumsum(kept) - 1
        return cls(len(entries), int(kept.sum()), penalty[used], place[row[used]], place[column[used]], value[used])

    @cached
    def is_shrunk(self) -> BoolArray:
        """Whether any penalty acts on each column."""
        return np.bincount(self.row, minlength=self.n_columns) > 0

    def added_to(self, matrix: FloatArray, smoothness: FloatArray) -> FloatArray:
        """Return the matrix plus S."""
        total = matrix.copy()
        np.add.at(total, (self.row, self.column), self._weighted(smoothness))
        return total

    def total(self, smoothness: FloatArray) -> FloatArray:
        """Return S."""
        return self.added_to(np.zeros((self.n_columns, self.n_columns)), smoothness)

    def times(self, coefficients: FloatArray, smoothness: FloatArray) -> FloatArray:
        """Return S beta."""
        return _sums(self.row, self._weighted(smoothness) * coefficients[self.column], self.n_columns)

    def sizes(self, coefficients: FloatArray, smoothness: FloatArray) -> FloatArray:
        """Return lambda_j beta' S_j beta for each j."""
        products = coefficients[self.row] * coefficients[self.column]
        return _sums(self.penalty, self._weighted(smoothness) * products, self.n_penalties)

    def freedom(self, covariance: FloatArray, smoothness: FloatArray) -> FloatArray:
        """Return lambda_j trace((S^-1 - covariance) S_j) for each j.

        These sum to the effective degrees of freedom of the shrunk columns.
        """
        weighted = self._weighted(smoothness)
        prior: FloatArray
        if self._is_diagonal:
            prior = 1 / _sums(self.row, weighted, self.n_columns)[self.row]
        else:
            invertible = self.added_to(np.diag(~self.is_shrunk * 1.0), smoothness)
            prior = inverse(stable_cholesky(invertible))[self.row, self.column]
        return _sums(self.penalty, weighted * (prior - covariance[self.row, self.column]), self.n_penalties)

    @cached
    def _is_diagonal(self) -> bool:
        return bool((self.row == self.column).all())

    def _weighted(self, smoothness: FloatArray) -> FloatArray:
        return smoothness[self.penalty] * self.value


def _sums(group: IntArray, values: FloatArray, size: int) -> FloatArray:
    return np.bincount(group, values, size).astype(float, copy=False)
