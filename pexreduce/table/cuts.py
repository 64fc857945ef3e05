"""Choosing and checking interval boundaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pexreduce._runtime.arrays import runs
from pexreduce.core.observation import Steps
from pexreduce.core.times import snap, snap_to, tolerance
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError

DEFAULT_INTERVALS = 60
_LONGEST = 3  # times the width that equal intervals would have
_MOST_SPIKES = 250
_VOID = 30  # a gap between events is a void if it is so many times as long as those beside it
_BESIDE = 10  # gaps
_CROWD = 0.003  # of all events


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


def choose_cuts(
    rule: int | str,
    first: float,
    last: float,
    events: FloatArray,
    weights: FloatArray,
    lattice: Steps | None = None,
    fixed: ArrayLike = (),
) -> FloatArray:
    """Cut at every event, or into at most `rule` intervals with equally many events.

    Long intervals are subdivided, on the lattice if there is one. The `fixed` cuts are kept, and so are the edges of
    voids: a burst of events, or a far outlier, then shares no interval with a long time without any.
    """
    order = np.argsort(events)
    events, reached = events[order], np.cumsum(weights[order])
    fixed = np.concatenate([[first, last], fixed])
    if isinstance(rule, str):
        return _distinct(np.concatenate([fixed, events]))
    rule = max(rule, len(_distinct(fixed)) + (DEFAULT_INTERVALS // 3 if rule >= DEFAULT_INTERVALS else -1))
    times = events[np.diff(events, prepend=-np.inf) > tolerance(events)]
    voids = _voids(times, first, last, lattice)[: (rule + 1 - len(fixed)) // 6]
    empty = np.diff(voids).sum()
    room = rule * (1 - empty / (last - first) / _LONGEST)  # the intervals that the voids leave for the rest
    for count in [*[None] * (len(times) < rule), *range(rule, 0, -1)]:  # ties may leave room for a cut at every event
        quantiles = events
        if count and len(events):
            quantiles = events[np.searchsorted(reached, np.arange(1, count) / count * (1 - 1e-12) * reached[-1])]
        cuts = _distinct(np.concatenate([fixed, voids.ravel(), quantiles]))
        middles = (cuts[1:] + cuts[:-1])[:, None] / 2
        is_void = ((voids[:, 0] < middles) & (middles < voids[:, 1])).any(axis=1)
        longest = np.where(is_void, _LONGEST * (last - first) / rule, _LONGEST * (last - first - empty) / room)
        parts = np.ceil(np.diff(cuts) / longest - 1e-9).clip(min=1).astype(int)
        if lattice:
            parts = np.minimum(parts, np.round(np.diff(cuts) / lattice.size).clip(min=1).astype(int))
        if parts.sum() <= rule:
            inner = cuts[:-1].repeat(parts - 1) + (np.diff(cuts) / parts).repeat(parts - 1) * runs(
                parts * 0 + 1, parts - 1
            )
            found = _unbunched(_distinct(np.concatenate([cuts, lattice.nearest(inner) if lattice else inner])), events)
            if len(found) <= rule + 1:
                return found
    return _distinct(fixed)


def _unbunched(cuts: FloatArray, events: FloatArray) -> FloatArray:
    """Split, at their median, the events that crowd at the beginning of an interval, as in a heavy tail."""
    while len(events):
        ends = np.searchsorted(events, cuts, side="right")
        medians = events.take((ends[:-1] + ends[1:]) // 2, mode="clip")
        crowds = (np.diff(ends) >= max(_CROWD * len(events), 20)) & (medians - cuts[:-1] < np.diff(cuts) / 10)
        if len(more := _distinct(np.append(cuts, medians[crowds]))) == len(cuts):
            break
        cuts = more
    return cuts


def usable_cuts(clock: str, cuts: FloatArray, steps: Steps | None, needed: Sequence[float]) -> FloatArray:
    """Add the cuts that a formula needs. In steps, a step belongs to the interval that holds its end."""
    thresholds = snap_to(np.array(needed, dtype=float), cuts)
    thresholds = thresholds[(thresholds > cuts[0]) & (thresholds < cuts[-1])]
    if steps is None:
        return np.union1d(cuts, thresholds)
    lattice = steps if clock == "time" else steps.of_durations()
    floored = lattice.floor(cuts)
    if lattice.first_start is not None and cuts[0] == lattice.opening:
        floored = np.append(lattice.first_start, floored)  # the step of events at time 0 gets an interval to itself
    if floored[0] == floored[-1]:
        raise DataError(f"The cuts hold the end of no step of {steps.size:g}. Give them in the unit of the spells.")
    # A step that a threshold divides gets an interval to itself, and its midpoint decides the side.
    around = np.append(lattice.floor(thresholds), lattice.ceil(thresholds))
    return np.union1d(floored, around.clip(floored[0], floored[-1]))


def most_spikes(rule: int | str) -> int:
    """Return how many tied times may get an interval to themselves. From the default count on, they may add to it."""
    return _MOST_SPIKES if isinstance(rule, str) or rule >= DEFAULT_INTERVALS else rule // 3


def _voids(times: FloatArray, first: float, last: float, lattice: Steps | None) -> FloatArray:
    """Return the long stretches without events that border on many, the longest first: (voids, 2)."""
    if len(times) <= 2 * _BESIDE:
        return np.empty((0, 2))
    edges = np.concatenate([[first], times, [last]])
    bulk = times[int(0.9 * len(times))] - times[int(0.1 * len(times))]
    gap = np.flatnonzero(np.diff(edges) > bulk / DEFAULT_INTERVALS)
    left, right = edges[gap], edges[gap + 1]
    before = np.where(gap > _BESIDE, left - edges.take(gap - _BESIDE, mode="clip"), np.inf) / _BESIDE
    after = np.where(gap + _BESIDE < len(times), edges.take(gap + 1 + _BESIDE, mode="clip") - right, np.inf) / _BESIDE
    end = right - np.where(gap == len(times), 0, np.minimum(before, after))  # the event after a void needs exposure
    is_void = np.flatnonzero(right - left > _VOID * (1 + 1e-9) * np.minimum(before, after))
    voids = np.column_stack([left, end])[is_void[np.argsort((left - right)[is_void], kind="stable")]]
    if lattice:
        voids[:, 1] = np.where(voids[:, 1] == last, last, lattice.floor(voids[:, 1]))
    return voids


def _distinct(times: FloatArray) -> FloatArray:
    return np.unique(snap(times)[0])
