"""The rates of a batch of subjects, on a time axis that begins at the start of the query."""

from dataclasses import dataclass, replace

import numpy as np

from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.lookup import count_reached, join, pick, subset
from pexreduce.solvers.sojourn import Sojourn


@dataclass(frozen=True, eq=False)
class Schedule:
    """Piecewise constant rates on two clocks. Only inner cuts are kept: the edge rates hold for ever.

    With `jumps`, an interval's value is instead the jump of the cumulative hazard at its right end, on the one clock
    that has cuts.
    """

    cuts: FloatArray  # (intervals - 1, subjects or 1)
    duration_cuts: FloatArray  # (duration intervals - 1,)
    values: FloatArray  # (edges, intervals, duration intervals, subjects)
    duration: FloatArray  # (1, subjects or 1): the time in state at the start
    jumps: bool = False

    @property
    def n_subjects(self) -> int:
        """The size of the batch."""
        return int(self.values.shape[-1])

    def take(self, subjects: IntArray) -> "Schedule":
        """Select subjects, in their order."""
        cuts, values, duration = (subset(each, subjects) for each in (self.cuts, self.values, self.duration))
        return replace(self, cuts=cuts, values=values, duration=duration)

    def unknown_subjects(self) -> IntArray:
        """List the subjects with any unknown rate."""
        return np.flatnonzero(np.isnan(self.values.sum(axis=(0, 1, 2))))

    def with_unknown_as(self, value: float) -> "Schedule":
        """Give the unknown rates a value."""
        return replace(self, values=np.where(np.isnan(self.values), value, self.values))

    def sojourn(self, edges: slice, horizon: float, entry: FloatArray | None = None) -> Sojourn:
        """Follow a stay for `horizon`: the one under way at the start, or one that begins at `entry`."""
        duration = self.duration if entry is None else np.zeros((1, 1))
        clocks = [
            self.cuts - (0 if entry is None or not len(self.cuts) else entry),
            self.duration_cuts[:, None] - duration,
        ]
        passed = [(cuts <= 0).all(axis=1).sum() for cuts in clocks]
        ahead = [cuts[first : (cuts <= horizon).any(axis=1).sum()] for cuts, first in zip(clocks, passed, strict=True)]
        knots = join(np.zeros((1, 1)), *(cuts for cuts in ahead if len(cuts))).clip(min=0)
        if all(len(cuts) for cuts in ahead):
            knots.sort(axis=0)
        interval, duration_interval = (
            first + (count_reached(cuts, knots) if len(cuts) else 0) for cuts, first in zip(ahead, passed, strict=True)
        )
        cell = np.broadcast_to(interval * self.values.shape[2] + duration_interval, knots.shape)
        values = self.values[edges]
        return Sojourn(knots, pick(values.reshape(len(values), -1, self.n_subjects), cell), self.jumps)
