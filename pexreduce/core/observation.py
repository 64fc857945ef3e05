"""How times were recorded.

Times *in steps* lie on a lattice ``offset + k * size``. An event recorded at a point of it happened in the step that
ends there, and a subject censored at it was at risk for that whole step.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pexreduce.core.types import FloatArray

Moves: TypeAlias = Literal["one", "any"]


@dataclass(frozen=True)
class Steps:
    """A lattice of times, and how many moves a subject can make within one step of it."""

    size: float
    offset: float = 0.0
    moves: Moves = "one"
    slack: float = 1e-7  # the share of a step by which a recorded time may miss its point, as 0.083 misses 1/12
    # The time of first entry, if the first step with events begins before it: for events at time 0, or at 0.5, 1.5, ...
    # Whoever enters at `opening` is at risk from the beginning of that step, `first_start`.
    opening: float | None = None

    def floor(self, times: ArrayLike) -> FloatArray:
        """Return the last point of the lattice at or before each time."""
        return self.point(np.floor(self.count(times) + self.slack))

    def ceil(self, times: ArrayLike) -> FloatArray:
        """Return the first point of the lattice at or after each time."""
        return self.point(np.ceil(self.count(times) - self.slack))

    def nearest(self, times: ArrayLike) -> FloatArray:
        """Return the nearest point of the lattice, the later one of two."""
        return self.point(np.floor(self.count(times) + 0.5 + self.slack))

    def count(self, times: ArrayLike) -> FloatArray:
        """Measure times in steps from the offset."""
        counts: FloatArray = (np.asarray(times, dtype=float) - self.offset) / self.size
        return counts

    def point(self, count: ArrayLike) -> FloatArray:
        """Return the time after so many steps."""
        times: FloatArray = self.offset + np.asarray(count, dtype=float) * self.size
        return times

    @property
    def first_start(self) -> float | None:
        """When the step that holds `opening` begins."""
        return None if self.opening is None else float(self.ceil(self.opening) - self.size)

    def of_durations(self) -> "Steps":
        """Return the lattice of the times in state."""
        return Steps(self.size, 0.0, self.moves, self.slack)

    def describe(self) -> str:
        return f"steps of {self.size:g} with {'one move' if self.moves == 'one' else 'any moves'} in each"
