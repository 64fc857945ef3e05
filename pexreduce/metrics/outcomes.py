"""What was seen, with weights that make up for censoring and late entry."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from pexreduce._runtime.arrays import as_before
from pexreduce._runtime.caching import cached
from pexreduce.core.counting import at_risk, count_events
from pexreduce.core.types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Rows of stays as evidence on where the subjects of one stratum are at any time.

    Those absorbed by a time keep their Kaplan-Meier mass, and those seen at it share what remains. With censoring
    alone, these are the inverse-probability-of-censoring weights.
    """

    subject: IntArray
    start: FloatArray
    stop: FloatArray
    weight: FloatArray
    during: IntArray  # the outcome that a row shows until its stop, or -1 for none
    after: IntArray  # and at its stop
    ends: BoolArray  # the rows that end in an absorbing state

    def take(self, rows: IntArray | BoolArray) -> "Outcomes":
        """Select the rows of some subjects."""
        return Outcomes(*(getattr(self, each.name)[rows] for each in fields(self)))

    @cached
    def members(self) -> tuple[IntArray, FloatArray]:
        """The subjects, and their case weights."""
        is_first = ~as_before(self.subject)
        return self.subject[is_first], self.weight[is_first]

    @cached
    def _curve(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        ends = self.ends & (self.weight > 0)
        times = np.unique(self.stop[ends])
        sizes = at_risk(times, self.start, self.stop, self.weight)
        staying = (1 - count_events(times, self.stop[ends], self.weight[ends]) / sizes).clip(min=0)
        return times, sizes, np.append(1, np.cumprod(staying))

    @cached
    def mass(self) -> FloatArray:
        """The share of the stratum that each absorbed row stands for; 0 for other rows."""
        times, sizes, survival = self._curve
        place = np.searchsorted(times, self.stop)
        return np.where(self.ends, self.weight * np.append(survival[:-1] / sizes, 0)[place], 0)

    def survival(self, times: FloatArray) -> FloatArray:
        """Return the share that is not absorbed by these times."""
        return self._curve[2][np.searchsorted(self._curve[0], times, side="right")]

    def at(self, time: float) -> tuple[FloatArray, IntArray]:
        """Return each row's weight as evidence at a time, and the outcome that it shows."""
        weight, seen = self.mass * (self.stop <= time), self._seen(time)
        if seen.any():
            weight += seen * (self.survival(np.array([time]))[0] / seen.sum())
        return weight, np.where(self.stop <= time, self.after, self.during)

    def is_followed(self, time: float) -> bool:
        """Tell whether anybody is seen at a time, or nobody was lost before it."""
        return bool(self._seen(time).any()) or (self.is_absorbed(time) and self.ends.sum() == len(self.members[0]))

    def is_absorbed(self, time: float) -> bool:
        """Tell whether the estimate leaves nobody by a time."""
        return bool(self.survival(np.array([time]))[0] < 1e-6)

    def _seen(self, time: float) -> FloatArray:
        return self.weight * ((self.start < time) & np.where(self.ends, time < self.stop, time <= self.stop))


def followed(strata: Sequence[Outcomes], time: float) -> list[tuple[float, Outcomes]]:
    """Return the strata that say where their subjects are at a time, each with its share of those subjects.

    One whose last subject happened to be absorbed says so on thin grounds, and counts only if no other does.
    """
    known = [each for each in strata if each.is_followed(time)] or [each for each in strata if each.is_absorbed(time)]
    sizes = np.array([each.members[1].sum() for each in known])
    return list(zip(sizes / (sizes.sum() or 1), known, strict=True))
