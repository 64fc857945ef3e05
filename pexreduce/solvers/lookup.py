"""Making, sorting and searching arrays whose last axis is the subjects or, if they all share it, 1."""

from math import prod
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pexreduce.core.types import FloatArray, IntArray

Scalar = TypeVar("Scalar", bound=np.generic)


def join(*columns: FloatArray) -> FloatArray:
    """Concatenate along the first axis; the result is shared only if all parts are."""
    width = max(each.shape[1] for each in columns)
    return np.concatenate([np.broadcast_to(each, (len(each), width)) for each in columns])


def count_reached(knots: FloatArray, at: FloatArray) -> IntArray:
    """Count the sorted knots that are at or before each of the sorted times."""
    if knots.shape[1] == 1:
        return np.searchsorted(knots[:, 0], at, side="right")
    if len(at) <= 8:
        reached: IntArray = (knots[None] <= at[:, None]).sum(axis=1)
        return reached
    order = np.argsort(join(knots, at).T, axis=1, kind="stable")
    return np.nonzero(order >= len(knots))[1].reshape(-1, len(at)).T - np.arange(len(at))[:, None]


def pick(values: FloatArray, index: IntArray) -> FloatArray:
    """Select along the last axis but one, with an index of shape (selections, subjects or 1). It may be a view."""
    if index.shape[1] == 1:
        if len(index) > 1 and (np.diff(index[:, 0]) == 1).all():
            return values[..., index[0, 0] : index[-1, 0] + 1, :]
        return values.take(index[:, 0], axis=-2)
    if values.shape[-1] == 1:
        return values[..., 0].take(index, axis=-1)
    flat = index * values.shape[-1] + np.arange(values.shape[-1])
    picked: FloatArray = values.reshape(*values.shape[:-2], -1).take(flat, axis=-1)
    return picked


def subset(values: NDArray[Scalar], subjects: IntArray | slice) -> NDArray[Scalar]:
    """Select subjects from an array that may be shared."""
    if isinstance(subjects, slice):
        return values if values.shape[-1] == 1 else values[..., subjects]
    return values if values.shape[-1] in (1, len(subjects)) else values.take(subjects, axis=-1)


def grouped(values: FloatArray, n_groups: int) -> FloatArray:
    """Divide the subjects into equal groups, along a new first axis."""
    return values.reshape(*values.shape[:-1], n_groups, -1).transpose(-2, *range(values.ndim - 1), -1)


def ungrouped(values: FloatArray) -> FloatArray:
    """Undo `grouped`."""
    return values.transpose(*range(1, values.ndim - 1), 0, -1).reshape(*values.shape[1:-1], -1)


def running_sum(steps: FloatArray) -> FloatArray:
    """Return the sum before each step along the last axis but one."""
    total = np.empty_like(steps)
    total[..., 0, :] = 0
    if steps.shape[-1] < 64:
        np.cumsum(steps[..., :-1, :], axis=-2, out=total[..., 1:, :])
    else:  # adding whole rows is several times faster than cumsum across them
        for step in range(1, steps.shape[-2]):
            np.add(total[..., step - 1, :], steps[..., step - 1, :], out=total[..., step, :])
    return total


def aligned_empty(*shape: int) -> FloatArray:
    """Return an array that begins on a cache line, where the processor reads and writes whole vectors fastest."""
    size = prod(shape)
    buffer = np.empty(size + 8)
    first = -buffer.ctypes.data % 64 // 8
    return buffer[first : first + size].reshape(shape)


def aligned_zeros(*shape: int) -> FloatArray:
    """Return zeros that begin on a cache line."""
    zeros = aligned_empty(*shape)
    zeros.fill(0)
    return zeros
