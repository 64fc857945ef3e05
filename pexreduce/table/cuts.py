"""Choosing and checking interval boundaries."""

from typing import Any

import numpy as np

from pexreduce.core.times import snap, tolerance
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError

_LONGEST = 3  # times the width that equal intervals would have


def given_cuts(cuts: Any, name: str) -> FloatArray | None:
    """Return the boundaries if the user gave them, or None if they are to be chosen from the data."""
    if (isinstance(cuts, str) and cuts == "events") or (
        isinstance(cuts, int | np.integer) and cuts is not True and cuts >= 1
    ):
        return None
    values = np.asarray(cuts if np.ndim(cuts) == 1 else [])
    if values.dtype.kind not in "iuf" or len(values) < 2 or not np.isfinite(values).all():
        raise DataError(f"{name}={cuts!r} must be a count, 'events', or finite boundaries with the first and the last.")
    boundaries = values.astype(float)
    if (boundaries[1:] <= boundaries[:-1]).any():
        raise DataError(f"{name} must increase. Sort them and drop repeats, as np.unique does.")
    return _distinct(boundaries)


def choose_cuts(rule: int | str, first: float, last: float, events: FloatArray, weights: FloatArray) -> FloatArray:
    """Cut at every event, or into at most `rule` intervals with equally many events, long ones subdivided."""
    order = np.argsort(events)
    events, reached = events[order], np.cumsum(weights[order])
    if isinstance(rule, str):
        return _distinct(np.concatenate([[first], events, [last]]))
    is_few = int(np.count_nonzero(np.diff(events) > tolerance(events)[1:]) < rule)
    for count in [*[None] * is_few, *range(rule, 0, -1)]:  # heavy ties may leave room for a cut at every event
        quantiles = events
        if count and len(events):
            quantiles = events[np.searchsorted(reached, np.arange(1, count) / count * (1 - 1e-12) * reached[-1])]
        cuts = _distinct(np.concatenate([[first], quantiles, [last]]))
        parts = np.ceil(np.diff(cuts) * rule / (_LONGEST * (last - first)) - 1e-9).clip(min=1).astype(int)
        if parts.sum() <= rule:
            break
    inner = [
        np.linspace(left, right, n, endpoint=False) for left, right, n in zip(cuts[:-1], cuts[1:], parts, strict=True)
    ]
    return np.concatenate([*inner, [last]])


def _distinct(times: FloatArray) -> FloatArray:
    return np.unique(snap(times)[0])
