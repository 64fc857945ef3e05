"""Spells located among the cuts. A segment is a run of table rows that need not be built."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pexreduce.spells.times import snap_to
from pexreduce.table.cohort import Cohort
from pexreduce.types import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Segments:
    """Stretches of follow-up on the clock of `cuts`: whole spells, or with two clocks their parts by duration."""

    cuts: FloatArray
    spell: IntArray  # row of the cohort
    duration_interval: IntArray  # 0 with a single clock
    outcome: IntArray  # the transition at `stop`, or -1
    start: FloatArray
    stop: FloatArray

    @cached_property
    def first(self) -> IntArray:
        """The interval in which each segment begins."""
        return np.searchsorted(self.cuts, self.start, side="right") - 1

    @cached_property
    def last(self) -> IntArray:
        """The interval in which each segment ends."""
        return np.searchsorted(self.cuts, self.stop, side="left") - 1

    def pieces(self) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
        """Split at the cuts, and return the segment, interval, start and stop of each piece."""
        counts = self.last - self.first + 1
        segment, interval = np.repeat(np.arange(len(counts)), counts), runs(self.first, counts)
        start = np.maximum(self.cuts[interval], self.start[segment])
        return segment, interval, start, np.minimum(self.cuts[interval + 1], self.stop[segment])


def runs(first: IntArray, counts: IntArray) -> IntArray:
    """Join the ranges ``first[i], first[i] + 1, ...`` of ``counts[i]`` numbers each."""
    joined: IntArray = np.repeat(first - (np.cumsum(counts) - counts), counts)
    joined += np.arange(len(joined))
    return joined


def locate(cohort: Cohort) -> Segments:
    """Put a cohort's spells on the clock of its cuts."""
    spec, spell = cohort.spec, np.arange(len(cohort))
    if spec.clock == "forward":
        return Segments(spec.cuts, spell, np.zeros_like(spell), cohort.outcome, cohort.start, cohort.stop)

    cuts = spec.clock_cuts["duration"]
    by_duration = Segments(cuts, spell, np.zeros_like(spell), cohort.outcome, *durations(cohort, cuts))
    if spec.clock == "reset":
        return by_duration

    spell, interval, left, right = by_duration.pieces()
    is_first, is_last = interval == by_duration.first[spell], interval == by_duration.last[spell]
    start = np.where(is_first, cohort.start[spell], snap_to(cohort.entered[spell] + left, spec.cuts))
    stop = np.where(is_last, cohort.stop[spell], snap_to(cohort.entered[spell] + right, spec.cuts))
    outcome = np.where(is_last, cohort.outcome[spell], -1)
    return Segments(spec.cuts, spell, interval, outcome, start, stop)


def durations(cohort: Cohort, cuts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the time in state at each spell's start and stop, on a cut where only rounding separates them."""
    scale = np.maximum(np.abs(cohort.stop), np.abs(cohort.entered))
    return snap_to(cohort.start - cohort.entered, cuts, scale), snap_to(cohort.stop - cohort.entered, cuts, scale)
