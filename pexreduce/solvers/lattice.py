"""Times in steps: the chances of moving at the end of each step.

With rates h[e] out of a state, their total a and a step of length w, the chance of leaving within the step is
``1 - exp(-a w)``, and the exits share it in proportion:

    q[e] = w h[e] f(a w),        f(z) = (1 - exp(-z)) / z.

A step has the rates of the cell that holds its end, on each clock. Who enters a state is at risk from the next step.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel

from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.lookup import count_reached
from pexreduce.solvers.schedule import Schedule

ROUNDING = 1e-6  # times within this share of a step count as equal


@dataclass(frozen=True, eq=False)
class Lattice:
    """The steps that end by some horizon, and the cells of the schedule in which they end."""

    ends: FloatArray  # (steps, 1)
    interval: IntArray  # (steps, subjects or 1)
    first_stay: IntArray  # (steps, subjects or 1): the duration interval of the stay under way at the start
    later_stays: IntArray  # (steps,): that of the first, second, ... step of a later stay

    @classmethod
    def of(cls, schedule: Schedule, horizon: float) -> "Lattice":
        step, slack = schedule.step, ROUNDING * schedule.step
        ends = step * np.arange(1.0, max((horizon + slack) // step, 1) + 1)[:, None]
        duration_cuts = schedule.duration_cuts + slack
        shared = np.zeros(ends.shape, dtype=int)
        return cls(
            ends,
            count_reached(schedule.cuts, ends - slack) if len(schedule.cuts) else shared,
            np.searchsorted(duration_cuts, ends + schedule.duration) if len(duration_cuts) else shared,
            np.searchsorted(duration_cuts, ends[:, 0]),
        )


def chance_per_rate(total: FloatArray, step: float) -> FloatArray:
    """Return ``w f(a w)`` for total rates a."""
    factor: FloatArray = step * exprel(-step * total)
    return factor


def chance_per_rate_slope(total: FloatArray, step: float) -> FloatArray:
    """Return the derivative of `chance_per_rate` by the logarithm of the total rate."""
    slope: FloatArray = step * np.exp(-step * total) - chance_per_rate(total, step)
    return slope
