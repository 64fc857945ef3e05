"""Spells located among the cuts. A segment is a run of table rows that need not be built."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from pexreduce._runtime.arrays import is_everything, locate, runs, sum_by
from pexreduce._runtime.caching import cached
from pexreduce.core.types import BoolArray, FloatArray, IntArray


def take_rows(values: np.ndarray, rows: IntArray | BoolArray | slice) -> Any:
    """Do as ``values[rows]``, which is slow for a matrix with short rows."""
    if isinstance(rows, slice) or values.ndim == 1:
        return values[rows]
    return values.compress(rows, axis=0) if rows.dtype == bool else values.take(rows, axis=0)


@dataclass(frozen=True, eq=False)
class Segments:
    """Stretches of follow-up on the clock of `cuts`: whole spells, or with two clocks their parts by duration."""

    cuts: FloatArray
    spell: IntArray  # row of the cohort
    duration_interval: IntArray  # 0 with a single clock
    events: FloatArray  # at `stop`: (segments, exits)
    start: FloatArray
    stop: FloatArray
    first: IntArray  # the interval of `start`
    last: IntArray  # the interval of `stop`

    @property
    def lengths(self) -> IntArray:
        """The number of intervals that each segment touches."""
        return self.last - self.first + 1

    def pieces(self) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
        """Split at the cuts, and return the segment, interval, start and stop of each piece."""
        counts = self.lengths
        segment, interval = np.repeat(np.arange(len(counts)), counts), runs(self.first, counts)
        start = np.maximum(self.cuts[interval], self.start[segment])
        return segment, interval, start, np.minimum(self.cuts[interval + 1], self.stop[segment])

    @cached
    def end_exposures(self) -> tuple[FloatArray, FloatArray]:
        """The time that each segment spends in its first interval and, if that is another, in its last."""
        head = np.minimum(self.cuts[self.first + 1], self.stop) - self.start
        return head, np.where(self.last > self.first, self.stop - self.cuts[self.last], 0.0)

    def rows(self, group: IntArray, n_groups: int, weight: FloatArray | None = None, margin: int = 0) -> FloatArray:
        """Sum weights by group and by each interval that a segment touches, but for `margin` intervals at its ends."""
        size, offset = n_groups * len(self.cuts), group * len(self.cuts)
        first = offset + self.first + margin
        end = offset + np.maximum(self.last + 1 - margin, self.first + margin)
        weight = None if weight is None else weight * (end > first)
        changes = np.bincount(first, weight, size) - np.bincount(end, weight, size)
        return changes.reshape(n_groups, len(self.cuts)).cumsum(axis=1, dtype=float)[:, :-1]

    def exposure(self, group: IntArray, n_groups: int, weight: FloatArray | None = None) -> FloatArray:
        """Sum the weighted time at risk by group and interval, without splitting. Empty cells are exactly 0."""
        head, tail = self.end_exposures
        whole = self.rows(group, n_groups, weight, margin=1)
        if weight is not None:
            whole *= self.rows(group, n_groups, (weight > 0) * 1.0, margin=1) > 0
            head, tail = head * weight, tail * weight
        heads = np.bincount(group * whole.shape[1] + self.first, head, whole.size).reshape(whole.shape)
        return whole * np.diff(self.cuts) + heads + self.at_stops(group, n_groups, tail)

    def at_stops(self, group: IntArray, n_groups: int, weight: FloatArray) -> FloatArray:
        """Sum weights by group and by the interval in which the segment ends."""
        n_intervals = len(self.cuts) - 1
        return sum_by(group * n_intervals + self.last, weight, n_groups * n_intervals).reshape(n_groups, n_intervals)

    def take(self, rows: IntArray | BoolArray | slice) -> "Segments":
        """Select segments."""
        if is_everything(rows):
            return self
        return replace(self, **{each.name: take_rows(getattr(self, each.name), rows) for each in fields(self)[1:]})

    @classmethod
    def among(
        cls,
        cuts: FloatArray,
        spell: IntArray,
        duration_interval: IntArray,
        events: FloatArray,
        start: FloatArray,
        stop: FloatArray,
    ) -> "Segments":
        """Find the intervals in which stretches begin and end."""
        first, last = locate(cuts, start, "right") - 1, locate(cuts, stop) - 1
        return cls(cuts, spell, duration_interval, events, start, stop, first, last)
