"""The rates of a batch of subjects, on a time axis that begins at the start of the query."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pexreduce._runtime.arrays import rows_by_group
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.lookup import subset


@dataclass(frozen=True, eq=False)
class Schedule:
    """Piecewise constant rates on two clocks. Only inner cuts are kept: the outermost rates hold for ever.

    With `risk`, the rates are factored: a baseline in `values`, shared by all subjects, times each subject's risk.
    With `jumps`, an interval's value is instead the jump of the cumulative hazard at its right end, on the one clock
    that has cuts. With a `step`, moves happen only at its multiples, and at most one at each.
    """

    cuts: FloatArray  # (intervals - 1, subjects or 1)
    duration_cuts: FloatArray  # (duration intervals - 1,)
    values: FloatArray  # (edges, intervals, duration intervals, subjects or 1)
    duration: FloatArray  # (1, subjects or 1): the time in state at the start
    jumps: bool = False
    risk: FloatArray | None = None  # (edges, subjects)
    step: float = 0.0
    source: IntArray | None = None  # of each edge. Factored jumps out of one node are scaled to sum to at most 1.

    @property
    def n_subjects(self) -> int:
        return int((self.values if self.risk is None else self.risk).shape[-1])

    def dense(self) -> FloatArray:
        """Return each subject's own values: (edges, intervals, duration intervals, subjects)."""
        if self.risk is None:
            return self.values
        values = self.values * self.risk[:, None, None]
        if self.jumps and self.source is not None:
            for edges in rows_by_group(self.source):
                values[edges] /= np.maximum(values[edges].sum(axis=0), 1)
        return values

    def take(self, subjects: IntArray | slice) -> "Schedule":
        """Select subjects, in their order."""
        return Schedule(
            subset(self.cuts, subjects),
            self.duration_cuts,
            subset(self.values, subjects),
            subset(self.duration, subjects),
            self.jumps,
            None if self.risk is None else subset(self.risk, subjects),
            self.step,
            self.source,
        )

    def of_edges(self, edges: Sequence[int] | slice) -> "Schedule":
        """Select edges."""
        risk = None if self.risk is None else self.risk[edges]
        source = None if self.source is None else self.source[edges]
        return replace(self, values=self.values[edges], risk=risk, source=source)

    def blocks(self, size: int) -> Iterator[tuple[slice, "Schedule"]]:
        """Yield runs of at most `size` subjects, and at least one, with their schedules."""
        size = max(size, 1)
        for first in range(0, self.n_subjects, size):
            block = slice(first, first + size)
            yield block, self.take(block)

    def unknown_subjects(self) -> IntArray:
        """List the subjects with any unknown rate."""
        sums = self.values.sum(axis=(0, 1, 2))
        return np.flatnonzero(np.isnan(sums if self.risk is None else sums + self.risk.sum(axis=0)))

    def with_unknown_as(self, value: float) -> "Schedule":
        """Give the unknown rates a value."""
        if value == 0 and self.risk is not None:  # the rates can stay factored
            return replace(self, values=np.nan_to_num(self.values), risk=np.nan_to_num(self.risk))
        values = self.dense()
        return replace(self, values=np.where(np.isnan(values), value, values), risk=None)
