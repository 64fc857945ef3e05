"""One stay in one state: the competing-risks formulas, in closed form.

With cause-specific rates h[e], the cumulative hazards are ``H[e](t) = integral of h[e]``, the survival is
``S(t) = exp(-sum of H[e](t))``, and the cumulative incidences are ``F[e](t) = integral of S h[e]``. Where the H[e]
jump, S is the product of ``1 - sum of dH[e]`` instead. Times in steps are such jumps: see `lattice`.
"""

from dataclasses import dataclass, replace

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.exits import exit_moments, room_for_pieces, split_stay
from pexreduce.solvers.lattice import ROUNDING, Lattice, chance_per_rate
from pexreduce.solvers.lookup import (
    aligned_empty,
    aligned_zeros,
    count_reached,
    grouped,
    join,
    pick,
    running_sum,
    ungrouped,
)
from pexreduce.solvers.proportional_jumps import Followed, are_proportional_jumps, follow
from pexreduce.solvers.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Sojourn:
    """The stay that is under way at the start, where all the schedule's edges are its exits.

    Times are sorted along the first axis of an array of shape (times, subjects or 1).
    """

    schedule: Schedule

    @classmethod
    def of(cls, schedule: Schedule, edges: slice = slice(None)) -> "Sojourn":
        """Follow the stay that has these edges as its exits."""
        return cls(schedule.of_edges(edges))

    def rates(self, at: FloatArray) -> FloatArray:
        """Return the rates, those of the earlier piece at a knot: (exits, times, subjects)."""
        knots, values = self._pieces(at.max())
        before = np.nextafter(at - ROUNDING * self.schedule.step, 0).clip(min=0)
        return pick(values, count_reached(knots, before) - 1)

    def cumulative_hazard(self, at: FloatArray) -> FloatArray:
        """Return the cumulative hazards, which in steps sum the rate times the step: (exits, times, subjects)."""
        if are_proportional_jumps(self.schedule) and at.shape[1] == 1:  # the count of exits, if each led back in
            return self._through_jumps(at, False, target=0).flow
        if self.schedule.risk is not None and not self.schedule.jumps:
            return Sojourn(replace(self.schedule, risk=None)).cumulative_hazard(at) * self.schedule.risk[:, None]
        knots, values = self._pieces(at.max())
        piece = count_reached(knots, at + ROUNDING * self.schedule.step) - 1
        widths = np.diff(knots, axis=0, append=knots[-1:])
        if self.schedule.step:
            return pick(running_sum(values * self.schedule.step), piece)
        if self.schedule.jumps:
            return pick(running_sum(values * (widths > 0)), piece)
        return pick(running_sum(values * widths), piece) + pick(values, piece) * (at - pick(knots, piece))

    def survival(self, at: FloatArray) -> FloatArray:
        """Return the probability of no exit yet: (times, subjects)."""
        if not self.schedule.jumps:
            survival: FloatArray = np.exp(-self.cumulative_hazard(at).sum(axis=0))
            return survival
        if are_proportional_jumps(self.schedule) and at.shape[1] == 1:
            return np.asarray(self._through_jumps(at, False).probability[0])
        knots, values = self._pieces(at.max())
        stays = (1 - values[:, :-1].sum(axis=0) * (np.diff(knots, axis=0) > 0)).clip(min=0)
        survival = np.concatenate([np.ones((1, stays.shape[1])), stays.cumprod(axis=0)])
        return pick(survival, count_reached(knots, at) - 1)

    def incidence(self, at: FloatArray, integrals: int = 0) -> list[FloatArray]:
        """Return the cumulative incidences and, if `integrals` is 1, their integrals: each (exits, times, subjects)."""
        if step := self.schedule.step:
            knots, rates = self._pieces(at.max())
            chances = rates * chance_per_rate(rates.sum(axis=0), step)
            in_jumps = Schedule(knots[1:], np.empty(0), chances[:, :, None], np.zeros((1, 1)), jumps=True)
            found = Sojourn(in_jumps).incidence(at + ROUNDING * step, integrals)
            return [found[0], *(area - ROUNDING * step * found[0] for area in found[1:])]
        if are_proportional_jumps(self.schedule) and at.shape[1] == 1:
            _, flow, timed_flow = self._through_jumps(at, bool(integrals))
            return [flow, flow * at - timed_flow] if integrals else [flow]
        moments = moments_of_stays(self.schedule, np.array([[0, len(self.schedule.values)]]), at, integrals + 1)
        before = running_sum(moments[:, :, 0])
        areas = [moments[:, :, 1] + before * np.diff(at, axis=0, prepend=0)] if integrals else []
        return [before + moments[:, :, 0], *(running_sum(area) + area for area in areas)]

    def _through_jumps(self, at: FloatArray, is_timed: bool, target: int = 1) -> Followed:
        source = np.zeros(len(self.schedule.values), dtype=int)
        return follow(source, source + target, np.array([1.0, 0.0]), self.schedule, at[:, 0], is_timed)

    def _pieces(self, horizon: float) -> tuple[FloatArray, FloatArray]:
        """Return where each piece begins, and its values: (exits, pieces, subjects). The last piece has no end."""
        schedule, zero = self.schedule, np.zeros((1, 1))
        if schedule.step:
            lattice = Lattice.of(schedule, horizon + schedule.step)
            knots, interval, duration_interval = join(zero, lattice.ends[:-1]), lattice.interval, lattice.first_stay
        else:
            clocks = [schedule.cuts, schedule.duration_cuts[:, None] - schedule.duration]
            ahead = [cuts[(cuts <= 0).all(axis=1).sum() : (cuts <= horizon).any(axis=1).sum()] for cuts in clocks]
            knots = join(zero, *(cuts for cuts in ahead if len(cuts))).clip(min=0)
            if all(len(cuts) for cuts in ahead):
                knots.sort(axis=0)
            interval, duration_interval = (
                count_reached(cuts, knots) if len(cuts) else np.zeros((len(knots), 1), dtype=int) for cuts in clocks
            )
        if schedule.jumps:
            schedule = replace(schedule, values=schedule.dense(), risk=None)
        n_edges, n_intervals, n_durations, n = schedule.values.shape
        cells = schedule.values.reshape(n_edges, n_intervals * n_durations, n)
        values = pick(cells, interval * n_durations + duration_interval)
        return knots, values if schedule.risk is None else values * schedule.risk[:, None]


def moments_of_stays(schedule: Schedule, exits: IntArray, ends: FloatArray, orders: int) -> FloatArray:
    """Return `exit_moments` of the stays under way at the start: (edges, bins, orders, subjects). Not for steps."""
    rates = schedule.dense()
    cuts = schedule.cuts if len(schedule.cuts) else np.empty((0, 1))
    duration = schedule.duration if len(schedule.duration_cuts) else np.zeros((1, 1))
    # Subjects whose pieces are the same are followed together.
    n_groups = max(cuts.shape[1], duration.shape[1], ends.shape[1])
    size = schedule.n_subjects // n_groups
    moments = aligned_zeros(n_groups, len(rates), len(ends), orders, size)
    _follow_groups(
        exits,
        grouped(rates, n_groups),
        schedule.jumps,
        cuts.T + np.zeros((n_groups, 1)),
        schedule.duration_cuts.astype(float),
        duration[0] + np.zeros(n_groups),
        ends.T + np.zeros((n_groups, 1)),
        *room_for_pieces(rates, len(ends)),
        aligned_empty(7, size),
        moments,
    )
    return ungrouped(moments)


@compiled
def _follow_groups(
    exits: IntArray,
    rates: FloatArray,
    jumps: bool,
    cuts: FloatArray,
    duration_cuts: FloatArray,
    duration: FloatArray,
    ends: FloatArray,
    pieces: IntArray,
    knots: FloatArray,
    work: FloatArray,
    moments: FloatArray,
) -> None:
    for group in range(len(rates)):
        count = split_stay(cuts[group], duration_cuts, 0.0, duration[group], ends[group], pieces, knots)
        exit_moments(exits, rates[group], jumps, pieces[:count], knots, ends[group], work, moments[group])
