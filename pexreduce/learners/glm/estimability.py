"""What the data cannot estimate: aliased columns, and directions in which rates run to zero."""

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky, eigh

from pexreduce.types import BoolArray, FloatArray


def stable_cholesky(matrix: FloatArray, ridge: float = 0.0) -> FloatArray:
    """Return the lower Cholesky factor, raising the diagonal by a share that grows until rounding allows one."""
    if not matrix.size:
        return matrix
    raised = matrix.copy()
    raised[np.diag_indices_from(raised)] *= 1 + ridge
    try:
        factor: FloatArray = cholesky(raised, lower=True, overwrite_a=True, check_finite=False)
    except LinAlgError:
        if ridge > 1e-4:
            raise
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
    direction[empty] = _generic(empty.sum()) * (np.abs(direction).max(initial=0) or 1)
    kept[np.flatnonzero(kept)[spanned]] = False
    return kept, direction


def split_off_vanished(precision: FloatArray, at_start: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Find the directions whose information vanished during the fit, because no event holds their rates up.

    Return the covariance in the other directions, and a mixture of the vanished ones.
    """
    factor = stable_cholesky(precision)
    if not precision.size or (factor.diagonal() > 1e-2 * stable_cholesky(at_start).diagonal()).all():
        return cho_solve((factor, True), np.eye(len(factor))) if factor.size else factor, np.zeros(len(factor))
    scale = np.sqrt(at_start.diagonal())
    shares, directions = eigh(precision / np.outer(scale, scale), at_start / np.outer(scale, scale))
    vanished = shares < 1e-6
    held = directions[:, ~vanished] / scale[:, None]
    mixture = _without_noise(directions[:, vanished] @ _generic(vanished.sum()))
    return held / shares[~vanished] @ held.T, mixture / scale


def _generic(size: int) -> FloatArray:
    """Return weights that cancel in no sum that matters."""
    return np.random.default_rng(0).uniform(1, 2, size)


def _without_noise(direction: FloatArray) -> FloatArray:
    return np.where(np.abs(direction) > 1e-7 * np.abs(direction).max(initial=0), direction, 0)
