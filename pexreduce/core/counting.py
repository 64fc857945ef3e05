"""Counting processes: risk sets, Nelson-Aalen increments and their infinitesimal jackknife.

A row with weight w is at risk in its state j at the times ``start < t <= stop``. With Y_j(t) the weight at risk and
dN_jk(t) the weight that moves from j to k at t, the Nelson-Aalen increment is

    dA_jk(t) = dN_jk(t) / Y_j(t).

If an estimate changes by c_jk(t) for each unit of dA_jk(t), the influence of subject i on it is

    U_i = sum over t, j, k of c_jk(t) * (dN_ijk(t) - Y_ij(t) dA_jk(t)) / Y_j(t),

and the sum of the U_i squared is its variance, robust to weights and to dependence within subjects.
"""

from dataclasses import dataclass

import numpy as np

from pexreduce._runtime.arrays import as_before, locate, sum_by
from pexreduce._runtime.caching import cached
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class RiskSets:
    """Which rows are at risk at each of some sorted times: row i at ``times[entered[i]:left[i]]``."""

    times: FloatArray
    entered: IntArray
    left: IntArray

    @classmethod
    def of(cls, times: FloatArray, start: FloatArray, stop: FloatArray) -> "RiskSets":
        return cls(times, locate(times, start, "right"), locate(times, stop, "right"))

    def take(self, rows: IntArray | BoolArray) -> "RiskSets":
        return RiskSets(self.times, self.entered[rows], self.left[rows])

    def sizes(self, weight: FloatArray | None = None) -> FloatArray:
        """Sum the weights at risk at each time. Summing from the end keeps the last, small risk sets exact."""
        leaving, entering = (np.bincount(each, weight, len(self.times) + 1) for each in (self.left, self.entered))
        return np.cumsum((leaving - entering)[:0:-1], dtype=float)[::-1]

    def events(self, weight: FloatArray) -> FloatArray:
        """Sum weights at each row's last time at risk. Rows without an event need a weight of 0."""
        return sum_by(self.left, weight, len(self.times) + 1)[1:]

    def accumulated(self, increments: FloatArray) -> FloatArray:
        """Sum for each row the increments at the times when it is at risk."""
        totals = running_sum(increments)
        own: FloatArray = totals[self.left] - totals[self.entered]
        return own


def at_risk(times: FloatArray, start: FloatArray, stop: FloatArray, weight: FloatArray | None = None) -> FloatArray:
    """Sum the weights of the rows with ``start < time <= stop``, for sorted times."""
    return RiskSets.of(times, start, stop).sizes(weight)


def count_events(times: FloatArray, when: FloatArray, weight: FloatArray) -> FloatArray:
    """Sum weights by time, where each of `when` is one of the sorted times."""
    return sum_by(np.searchsorted(times, when), weight, len(times))


def running_sum(values: FloatArray) -> FloatArray:
    """Return the sums of the first none, one, two and so on of some values or arrays."""
    return np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(axis=0)])


def ratio(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divide, with 0 where the denominator is not positive, as for an empty risk set."""
    result = np.zeros(np.broadcast_shapes(numerator.shape, denominator.shape))
    np.divide(numerator, denominator, out=result, where=denominator > 0)
    return result


def is_recurrent(stays: Stays) -> BoolArray:
    """Tell for each (from, to) whether it is a self-transition, or some subject makes it twice."""
    size, moved = len(stays.states), stays.target >= 0
    made = np.sort(((stays.subject * size + stays.source) * size + stays.target)[moved])
    repeats = np.bincount(made[as_before(made)] % size**2, minlength=size**2).reshape(size, size) > 0
    return repeats | np.eye(size, dtype=bool)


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
    def risk_sets(self) -> RiskSets:
        return RiskSets.of(self.times, self.stays.start[self.rows], self.stays.stop[self.rows])

    @cached
    def per_subject_at_risk(self) -> FloatArray:
        """1 / Y, or 0 for an empty risk set: (times, states)."""
        source, sizes = self.stays.source[self.rows], np.zeros((len(self.times), len(self.stays.states)))
        for state in np.unique(source):
            sizes[:, state] = self.risk_sets.take(source == state).sizes(self.weight[source == state])
        return np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-12 * self.weight.mean())

    @cached
    def jumps(self) -> FloatArray:
        """The Nelson-Aalen increments: (times, from, to)."""
        size, rows = len(self.stays.states), self.rows[self.moved]
        cell = ((self.risk_sets.left[self.moved] - 1) * size + self.stays.source[rows]) * size + self.stays.target[rows]
        events = np.bincount(cell, self.weight[self.moved], len(self.times) * size**2).reshape(-1, size, size)
        return events * self.per_subject_at_risk[..., None]

    def robust_variance(self, scale: FloatArray, effects: FloatArray) -> FloatArray:
        """Return the infinitesimal jackknife variance of sums over times, clustered by subject.

        c_jk(t) is ``scale[t, j] * effects[t, j, k]``, with a last axis for the sums.
        """
        stays, n_times = self.stays, len(effects)
        source, target = stays.source[self.rows], stays.target[self.rows]
        share = scale * self.per_subject_at_risk[:n_times]
        expected = share[..., None] * np.einsum("tjk,tjkm->tjm", self.jumps[:n_times], effects)
        expected = running_sum(expected)
        start, stop = (each.clip(max=n_times) for each in (self.risk_sets.entered, self.risk_sets.left))
        influence = expected[start, source] - expected[stop, source]
        moved = self.moved & (self.risk_sets.left <= n_times)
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
