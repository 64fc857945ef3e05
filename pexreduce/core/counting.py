"""Risk sets and jumps at the event times."""

from dataclasses import dataclass

import numpy as np

from pexreduce._runtime.arrays import as_before
from pexreduce._runtime.caching import cached
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, IntArray


def at_risk(times: FloatArray, start: FloatArray, stop: FloatArray, weight: FloatArray) -> FloatArray:
    """Sum the weights of the rows with ``start < time <= stop``, for sorted times."""
    leaving, entering = (
        np.bincount(np.searchsorted(times, each, side="right"), weight, len(times) + 1) for each in (stop, start)
    )
    return np.cumsum((leaving - entering)[:0:-1], dtype=float)[::-1]


def count_events(times: FloatArray, when: FloatArray, weight: FloatArray) -> FloatArray:
    """Sum weights by time, where each of `when` is one of the sorted times."""
    return np.bincount(np.searchsorted(times, when), weight, len(times)).astype(float)


@dataclass(frozen=True, eq=False)
class Counts:
    """Some rows of stays, seen at their event times within ``(begin, end]``."""

    stays: Stays
    rows: IntArray
    begin: float
    end: float

    @cached
    def weight(self) -> FloatArray:
        """The case weight of each row."""
        return self.stays.weights[self.rows]

    @cached
    def moved(self) -> BoolArray:
        """Whether each row ends in an event that counts."""
        stop = self.stays.stop[self.rows]
        return (self.stays.target[self.rows] >= 0) & (stop > self.begin) & (stop <= self.end) & (self.weight > 0)

    @cached
    def times(self) -> FloatArray:
        """The event times."""
        return np.unique(self.stays.stop[self.rows[self.moved]])

    @cached
    def ends(self) -> tuple[IntArray, IntArray]:
        """How many event times have passed at each row's start and stop."""
        start, stop = (
            np.searchsorted(self.times, each[self.rows], side="right") for each in (self.stays.start, self.stays.stop)
        )
        return start, stop

    @cached
    def per_subject_at_risk(self) -> FloatArray:
        """One over the size of each risk set, or 0 if it is empty: (times, states)."""
        stays, sizes = self.stays, np.zeros((len(self.times), len(self.stays.states)))
        for state in np.unique(stays.source[self.rows]):
            own = stays.source[self.rows] == state
            sizes[:, state] = at_risk(
                self.times, stays.start[self.rows[own]], stays.stop[self.rows[own]], self.weight[own]
            )
        return np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-12 * self.weight.mean())

    @cached
    def jumps(self) -> FloatArray:
        """The Nelson-Aalen increments: (times, from, to)."""
        size, rows = len(self.stays.states), self.rows[self.moved]
        cell = ((self.ends[1][self.moved] - 1) * size + self.stays.source[rows]) * size + self.stays.target[rows]
        events = np.bincount(cell, self.weight[self.moved], len(self.times) * size**2).reshape(-1, size, size)
        return events * self.per_subject_at_risk[..., None]

    def robust_variance(self, scale: FloatArray, effects: FloatArray) -> FloatArray:
        """Return the infinitesimal jackknife variance of sums over times, clustered by subject.

        An increment of transition (j, k) at a time changes the sums by ``scale[time, j] * effects[time, j, k]``.
        """
        stays, n_times = self.stays, len(effects)
        source, target = stays.source[self.rows], stays.target[self.rows]
        share = scale * self.per_subject_at_risk[:n_times]
        expected = share[..., None] * np.einsum("tjk,tjkm->tjm", self.jumps[:n_times], effects)
        expected = np.concatenate([np.zeros((1, *expected.shape[1:])), expected.cumsum(axis=0)])
        start, stop = (each.clip(max=n_times) for each in self.ends)
        influence = expected[start, source] - expected[stop, source]
        moved = self.moved & (self.ends[1] <= n_times)
        influence[moved] += (
            share[stop[moved] - 1, source[moved], None] * effects[stop[moved] - 1, source[moved], target[moved]]
        )
        firsts = np.flatnonzero(~as_before(stays.subject[self.rows]))
        variance: FloatArray = (np.add.reduceat(influence * self.weight[:, None], firsts) ** 2).sum(axis=0)
        return variance


def running_product(matrices: FloatArray) -> FloatArray:
    """Return the products of the first one, two and so on of some matrices, by recursive pairing."""
    if len(matrices) < 2:
        return matrices.copy()
    products = np.empty_like(matrices)
    products[0], products[1::2] = matrices[0], running_product(matrices[:-1:2] @ matrices[1::2])
    products[2::2] = products[1:-1:2] @ matrices[2::2]
    return products
