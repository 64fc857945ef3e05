"""Working columns for a design whose own are nearly collinear, as a year and its square and cube are.

Newton's method forms X' W X, which squares the condition number of X. So a column x that others X0 almost span is
replaced by its residual x - X0 r (Gram-Schmidt, with one round of iterative refinement). The working design X U spans
what X does, and gives the same model; the coefficients of X are U times its own.

A column is a function of the cell times a feature of the subject, and must stay one. So the functions of the cell that
multiply one feature are reduced by each other; and a feature f is reduced by g only if the unpenalised columns span g
times every function that multiplies f. Indicators are left as they are, since those without events are set aside.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.regression.estimability import independent_columns, is_binary, stable_cholesky

_COLLINEAR = 1e-2  # a column is reduced if its residual is under this share of it
_ROUNDING = 4e-15  # of a sum, as a share of the size of its terms
_SPANNED = 1e-13  # a residual under this share of its column is rounding error
_RECORDED = 5e-7  # so is one under this share of the spread of a column of data, which may have been in 32 bits


@dataclass(frozen=True, eq=False)
class Reduction:
    """Subtracts a combination of other columns from one."""

    column: int
    others: IntArray
    weights: FloatArray
    noise: float  # if the others span the column in the data, the residuals that still count as 0

    def apply(self, values: FloatArray) -> None:
        """Change the column in place. What only rounding keeps from 0 becomes 0."""
        others = values[:, self.others]
        residual = values[:, self.column] - others @ self.weights
        rounding = self.noise + _ROUNDING * (np.abs(others) @ np.abs(self.weights))
        values[:, self.column] = np.where(np.abs(residual) <= rounding, 0, residual)


def reduce_cells(
    by_cell: FloatArray, feature: IntArray, is_free: BoolArray, exposed: BoolArray, to_written: FloatArray
) -> bool:
    """Reduce the unpenalised functions of the cell in place, with U. Tell whether any changed."""
    changed = False
    for each in np.unique(feature[is_free & ~is_binary(by_cell)]):
        columns = np.flatnonzero(is_free & (feature == each))
        values, none = by_cell[:, columns], np.zeros(len(columns))
        for step in _reductions(values[exposed], none, none > 0, lambda column, other: True):
            step.apply(values)
            by_cell[:, columns], changed = values, True
            to_written[:, columns[step.column]] -= to_written[:, columns[step.others]] @ step.weights
    return changed


def reduce_features(
    sample: FloatArray,
    is_data: BoolArray,
    by_cell: FloatArray,
    feature: IntArray,
    is_free: BoolArray,
    to_written: FloatArray,
) -> list[Reduction]:
    """Find the reductions of the features from a sample of them, and change U in place to match."""

    def expansion(own: int, other: int) -> FloatArray | None:
        """Write the other feature times the functions of this one in the design's columns, if that can be done."""
        columns = np.flatnonzero(is_free & (feature == other))
        weights = _in_terms_of(by_cell[:, feature == own], by_cell[:, columns])
        return None if weights is None else to_written[:, columns] @ weights

    n_functions = np.bincount(feature, minlength=sample.shape[1])
    steps = _reductions(sample, -n_functions, is_data, lambda own, other: expansion(own, other) is not None)
    for step in steps:
        for other, weight in zip(step.others, step.weights, strict=True):
            to_written[:, feature == step.column] -= weight * np.asarray(expansion(step.column, other))
    return steps


def _reductions(
    values: FloatArray, priority: FloatArray | IntArray, is_data: BoolArray, may_use: Callable[[int, int], bool]
) -> list[Reduction]:
    """Reduce each column that is nearly spanned by those before it: indicators first, then by priority."""
    binary, sizes = is_binary(values), np.linalg.norm(values, axis=0)
    order = np.lexsort([np.where(binary, 0, priority), ~binary])
    order = order[sizes[order] > 0]
    if binary.all() or len(order) < 2:
        return []
    unit = values[:, order] / sizes[order]
    residuals = stable_cholesky(unit.T @ unit, 1e-12).diagonal()
    values, steps = values.copy(), []
    for place in np.flatnonzero((residuals < _COLLINEAR) & ~binary[order]):
        column = int(order[place])
        others = np.array([each for each in order[:place] if may_use(column, each)], dtype=int)
        step = _reduction(values, column, others, is_data[column])
        if step and step.noise:  # of columns that span each other, the last in the formula is the aliased one
            step = _reduction(values, column, others[others < column], is_data[column])
        if step:
            step.apply(values)
            steps.append(step)
    return steps


def _reduction(values: FloatArray, column: int, others: IntArray, is_data: bool) -> Reduction | None:
    """Regress a column on those of the others that account for much more of it than is left over."""
    target, size = values[:, column], np.linalg.norm(values[:, column])
    gram = values[:, others].T @ values[:, others]
    kept = independent_columns(gram, np.ones(len(others), dtype=bool))[0]
    if not kept.any():
        return None
    weights, residual = _regression(values[:, others[kept]], target)
    if np.linalg.norm(residual) > _COLLINEAR * size:
        return None
    kept[kept] = np.abs(weights) * np.sqrt(gram.diagonal()[kept]) > max(3 * np.linalg.norm(residual), _SPANNED * size)
    if not kept.any():
        return None
    weights, residual = _regression(values[:, others[kept]], target)
    spread = np.ptp(np.quantile(target[target != 0], [0.25, 0.75]))
    noise = max(_SPANNED * np.abs(target).max(), _RECORDED * is_data * spread)
    return Reduction(column, others[kept], weights, 10 * noise * bool(np.sqrt(np.mean(residual**2)) < noise))


def _regression(others: FloatArray, target: FloatArray) -> tuple[FloatArray, FloatArray]:
    factor = (stable_cholesky(others.T @ others), True)
    weights = cho_solve(factor, others.T @ target)
    weights += cho_solve(factor, others.T @ (target - others @ weights))
    return weights, target - others @ weights


def _in_terms_of(functions: FloatArray, basis: FloatArray) -> FloatArray | None:
    """Return the weights that make these columns of those of the basis, or None if it does not span them."""
    width = functions.shape[1]
    if np.array_equal(functions, basis[:, :width]):
        return np.eye(basis.shape[1], width)
    kept = independent_columns(basis.T @ basis, np.ones(basis.shape[1], dtype=bool))[0]
    if not kept.any():
        return None
    weights = np.zeros((basis.shape[1], width))
    weights[kept], residual = _regression(basis[:, kept], functions)
    sizes = np.linalg.norm(functions, axis=0)
    weights[np.abs(weights) * np.linalg.norm(basis, axis=0)[:, None] < 1e-12 * sizes] = 0
    return weights if (np.linalg.norm(residual, axis=0) <= 1e-9 * sizes).all() else None
