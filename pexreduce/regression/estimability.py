"""What the data cannot estimate: aliased columns, and directions in which rates run to zero.

A column is *aliased* if earlier ones span it on the rows with exposure. Then its pivot in the Cholesky factor of the
information H is 0. A direction d has *vanished* if the likelihood rises for ever along it, as under separation in
logistic regression. Then d' H d, which is the events that its rows expect, falls to 0 during the fit; the generalised
eigenvectors of the last H and the first find such directions.

A row x is estimable if x' d = 0 for all such d. One mixture of them with random weights is enough to tell.
"""

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, eigh
from scipy.linalg.lapack import dpotrf, dpotrs

from pexreduce.core.types import BoolArray, FloatArray

_VANISHED = 1e-6  # of the information at the start


def stable_cholesky(matrix: FloatArray, ridge: float = 0.0) -> FloatArray:
    """Return the lower Cholesky factor, raising the diagonal by a share that grows until rounding allows one."""
    if not matrix.size:
        return matrix
    raised = matrix.copy()
    raised.flat[:: len(raised) + 1] *= 1 + ridge
    factor: FloatArray
    factor, failure = dpotrf(raised, lower=True, overwrite_a=True)
    if failure:
        if ridge > 1e-4:
            raise LinAlgError("The matrix is not positive definite.")
        return stable_cholesky(matrix, max(100 * ridge, 1e-14))
    return factor


def independent_columns(information: FloatArray, candidates: BoolArray) -> tuple[BoolArray, FloatArray]:
    """Keep the candidates that earlier ones do not span. Also return a mixture of directions that change no row."""
    scale = np.sqrt(information.diagonal().clip(min=0))
    kept = candidates & (scale > 0)
    gram = information[np.ix_(kept, kept)] / np.outer(scale[kept], scale[kept])
    pivots = stable_cholesky(gram, 1e-12).diagonal() ** 2
    direction, spanned = np.zeros(len(scale)), np.zeros(len(pivots), dtype=bool)
    if pivots.min(initial=1) < 1e-6:  # a spanned column's pivot is all ridge, and grows with it
        spanned = stable_cholesky(gram, 1e-10).diagonal() ** 2 > 10 * pivots
    if spanned.any():
        mixture = np.zeros(len(gram))
        mixture[spanned] = _generic(spanned.sum())
        mixture[~spanned] = -cho_solve(
            (stable_cholesky(gram[np.ix_(~spanned, ~spanned)]), True), (gram @ mixture)[~spanned]
        )
        direction[kept] = _without_noise(mixture) / scale[kept]
    empty = candidates & (scale == 0)
    # An empty column has no scale, and a small value in it must not be lost among the others.
    direction[empty] = _generic(empty.sum()) * 1e12 * (np.abs(direction).max(initial=0) or 1)
    kept[np.flatnonzero(kept)[spanned]] = False
    return kept, direction


def split_off_vanished(
    precision: FloatArray, at_start: FloatArray, unpenalised: BoolArray, has_boundary: bool
) -> tuple[FloatArray, FloatArray]:
    """Find the directions whose information vanished during the fit, because the likelihood rises in them for ever.

    Return the covariance with them held fixed, and the directions as columns, each with a unit of information at the
    start.

    A far outlier without an event also takes most of a direction's information with it. So unless the search
    `has_boundary` in view, a direction must have lost all but rounding error.
    """
    now, before = (each[np.ix_(unpenalised, unpenalised)] for each in (precision, at_start))
    directions, scale = np.zeros((len(precision), 0)), np.sqrt(at_start.diagonal())
    if (stable_cholesky(now).diagonal() < 1e-2 * stable_cholesky(before).diagonal()).any():
        scales = np.outer(scale[unpenalised], scale[unpenalised])
        shares, found = eigh(now / scales, before / scales)
        is_lost = shares < (_VANISHED if has_boundary else 1e-13)
        directions = np.eye(len(precision))[:, unpenalised] @ found[:, is_lost] / scale[:, None]
    # Give them a unit of information, invert, and take the resulting variance out again.
    pinned = at_start @ directions
    return inverse(stable_cholesky(precision + pinned @ pinned.T)) - directions @ directions.T, directions


def sort_vanished(
    directions: FloatArray, scale: FloatArray, complete: FloatArray | None, expected: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Tell the directions in which rates fell to 0 from those in which they rose until everybody leaves in a step.

    Only the latter keep the `complete` information of exact times. Return a mixture of each kind, and the change of
    the coefficients that raises the log of each risen rate by 1.
    """
    fallen, risen, rise = directions, directions[:, :0], np.zeros(len(scale))
    if complete is not None and directions.size:
        shares, rotation = eigh(directions.T @ complete @ directions)
        has_risen = shares > _VANISHED
        fallen, risen = directions @ rotation[:, ~has_risen], directions @ rotation[:, has_risen]
        rise = risen @ (expected @ risen / shares[has_risen])
    zero, certain = (_without_noise(each @ _generic(each.shape[1]) * scale) / scale for each in (fallen, risen))
    return zero, certain, rise


def inverse(factor: FloatArray) -> FloatArray:
    """Invert a matrix, given its lower Cholesky factor."""
    return solve_factored(factor, np.eye(len(factor)))


def solve_factored(factor: FloatArray, right: FloatArray) -> FloatArray:
    """Solve a system, given its lower Cholesky factor. On small ones, scipy's checks take longer than LAPACK."""
    return np.asarray(dpotrs(factor, right, lower=True)[0]) if factor.size else right


def is_binary(columns: FloatArray) -> BoolArray:
    """Tell which columns hold only 0 and 1."""
    return np.asarray(((columns == 0) | (columns == 1)).all(axis=0))


def _generic(size: int) -> FloatArray:
    """Return weights that cancel in no sum that matters."""
    return np.random.default_rng(0).uniform(1, 2, size)


def _without_noise(direction: FloatArray) -> FloatArray:
    return np.where(np.abs(direction) > 1e-7 * np.abs(direction).max(initial=0), direction, 0)
