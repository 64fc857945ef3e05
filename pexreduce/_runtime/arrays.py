"""Operations on whole columns of numbers, in place of loops over their rows."""

from typing import Literal

import numpy as np
from scipy import sparse

from pexreduce.core.types import BoolArray, FloatArray, IntArray

_BUCKETS_PER_KNOT = 64


def previous(values: np.ndarray, first: float) -> np.ndarray:
    """Shift values down by one row."""
    return np.concatenate([np.array([first], dtype=values.dtype), values])[:-1]


def following(values: np.ndarray, last: float) -> np.ndarray:
    """Shift values up by one row."""
    return previous(values[::-1], last)[::-1]


def as_before(values: np.ndarray) -> BoolArray:
    """Mark the rows whose value is that of the row before."""
    same = np.zeros(len(values), dtype=bool)
    np.equal(values[1:], values[:-1], out=same[1:])
    return same


def latest(marked: BoolArray) -> IntArray:
    """Return for each row the position of the last marked row at or before it."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))


def is_everything(rows: IntArray | BoolArray | slice) -> bool:
    """Tell whether this is a mask that keeps every row, so that nothing needs copying."""
    return isinstance(rows, np.ndarray) and rows.dtype == bool and bool(rows.all())


def runs(first: IntArray, counts: IntArray) -> IntArray:
    """Join the ranges ``first[i], first[i] + 1, ...`` of ``counts[i]`` numbers each."""
    joined: IntArray = np.repeat(first - (np.cumsum(counts) - counts), counts)
    joined += np.arange(len(joined))
    return joined


def sum_by(group: IntArray, values: FloatArray, n_groups: int) -> FloatArray:
    return np.bincount(group, values, n_groups).astype(float, copy=False)


def membership(group: IntArray, n_groups: int, weight: FloatArray | None = None) -> sparse.csc_array:
    """Return the (groups, rows) matrix that sums rows by group."""
    return sparse.csc_array(
        (np.ones(len(group)) if weight is None else weight, group, np.arange(len(group) + 1)), (n_groups, len(group))
    )


def locate(knots: FloatArray, values: FloatArray, side: Literal["left", "right"] = "left") -> IntArray:
    """Do as `np.searchsorted`, for finite values. Many values among few knots are looked up in an even table."""
    size = _BUCKETS_PER_KNOT * len(knots)
    if len(knots) < 2 or values.ndim != 1 or len(values) < 4 * size or knots[0] == knots[-1]:
        return np.searchsorted(knots, values, side)

    def bucket(points: FloatArray) -> IntArray:
        scaled: FloatArray = (points - knots[0]) * (size / (knots[-1] - knots[0])) + 1
        return scaled.clip(0, size + 2, out=scaled).astype(np.intp)

    inside = np.bincount(bucket(knots), minlength=size + 3)
    position: IntArray = np.where(inside, -1, inside.cumsum()).take(bucket(values))
    near = np.flatnonzero(position < 0)
    position[near] = np.searchsorted(knots, values[near], side)
    return position


def rows_by_group(group: IntArray) -> list[IntArray]:
    """List the rows of each numbered group, in their order."""
    narrow = group.astype(np.min_scalar_type(group.max(initial=0)))  # for a radix sort
    return np.split(np.argsort(narrow, kind="stable"), np.cumsum(np.bincount(group))[:-1])
