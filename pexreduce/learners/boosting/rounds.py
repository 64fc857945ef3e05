"""Choosing the number of rounds by early stopping.

The loss after m rounds is the Poisson negative log-likelihood of held-out subjects, summed over the folds.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pexreduce._runtime.threads import progress
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.learners.boosting.backend import Backend
from pexreduce.learners.boosting.matrix import Matrix

_FOLD_EVENTS = 1_500  # with fewer events than this, five folds choose the rounds
_HELD_OUT_EVENTS = 10_000
_PATIENCE, _TRIAL = 16, 5  # rounds
_LEAST_GAIN = 0.5  # in held-out log-likelihood, for more rounds to count as better


class Fold(NamedTuple):
    """Rows to hold out, and the offset of all rows under a starting model that has not seen those."""

    held_out: BoolArray
    offset: FloatArray


def make_folds(data: Matrix, held_out_shifts: Callable[..., FloatArray] | None = None) -> list[Fold]:
    """Hold out a fifth of the subjects at a time, or fewer where events are many."""
    events = data.y.sum()
    share = min(0.2, _HELD_OUT_EVENTS / events)
    folds = [
        (data.place >= share * fold) & (data.place < share * (fold + 1))
        for fold in range(int(np.clip(np.ceil(5 * _FOLD_EVENTS / events), 1, 5)))
    ]
    folds = [fold for fold in folds if fold.any() and data.y[~fold].any()]
    residuals = (data.y - np.exp(data.offset)) * (1 if data.weight is None else data.weight)
    shifts = [0] * len(folds) if held_out_shifts is None else held_out_shifts(residuals, folds)
    return [Fold(fold, data.offset + shift) for fold, shift in zip(folds, shifts, strict=True)]


def choose_rounds(backend: Backend, data: Matrix, folds: Sequence[Fold], most: int, patience: int | None) -> int:
    """Return the number of rounds with the least loss on held-out subjects."""
    curves = [backend.losses(data, fold.offset, fold.held_out) for fold in folds]
    best, least, gain = 1, np.inf, _LEAST_GAIN * (1 if data.weight is None else data.weight.mean())
    for rounds, losses in enumerate(progress(islice(zip(*curves, strict=True), most), "Choosing rounds"), 1):
        if sum(losses) < least - gain:
            best, least = rounds, sum(losses)
        elif rounds >= best + (patience or _PATIENCE + best // 10):
            break
        elif patience is None and best == 1 and rounds >= _TRIAL and sum(losses) >= least:
            break  # trees gain most in their first rounds, so they have nothing to add to the start
    return best
