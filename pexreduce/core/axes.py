"""Time axes: the clocks on which rates may change."""

from dataclasses import dataclass

import numpy as np

from pexreduce.core.times import snap_to
from pexreduce.core.types import FloatArray
from pexreduce.errors import counted


@dataclass(frozen=True, eq=False)
class Axis:
    """A clock with its cuts. The forward clock runs from the origin; the reset clock restarts at each transition."""

    name: str  # the table's column of midpoints: "time" or "duration"
    cuts: FloatArray
    restarts: bool
    followed: tuple[float, float] | None = None  # the range of the data; None for rates that the user states
    spikes: tuple[int, ...] = ()  # intervals that each hold one tied time that stands out from its neighbours
    heaps: tuple[int, ...] = ()  # among exact times, the spikes so large that each is fitted as one step
    earliest: float = -np.inf  # the least midpoint, where the first step begins before anybody is followed

    @property
    def n_intervals(self) -> int:
        """The number of intervals."""
        return len(self.cuts) - 1

    @property
    def midpoints(self) -> FloatArray:
        """The middle of each interval, but none before follow-up begins, so that ``log(time)`` has a value."""
        return np.maximum((self.cuts[:-1] + self.cuts[1:]) / 2, self.earliest)

    @property
    def support(self) -> tuple[float, float]:
        """The span of the intervals that have data behind them."""
        cuts = self.cuts
        first, last = snap_to(np.array(self.followed or cuts[[0, -1]]), cuts)
        return cuts[cuts <= first].max(initial=cuts[0]), cuts[cuts >= last].min(initial=cuts[-1])

    def origin(self, entered: FloatArray) -> FloatArray | float:
        """Return when this clock shows 0, on the forward clock, for stays that began at these times."""
        return entered if self.restarts else 0.0

    def reading(self, time: FloatArray, duration: FloatArray) -> FloatArray:
        """Return what this clock shows at a time since the origin and a time in state."""
        return duration if self.restarts else time

    def describe(self) -> str:
        """Say how the axis is cut."""
        return f"{counted(self.n_intervals, 'interval')} of {self.name} from {self.cuts[0]:g} to {self.cuts[-1]:g}"
