"""The Aalen-Johansen estimator, its integral over time, and their variances.

With dA(u) the matrix of Nelson-Aalen increments at an event time u, whose diagonal makes each row sum to 0,

    P(s, t) = product over s < u <= t of (I + dA(u)),        T(s, t) = integral of P(s, u) du from s to t.

Either changes with the increment at u by ``P(s, u-) dA(u) R(u)``, where the onward value R(u) is P(u, t) or T(u, t)
(Duhamel's equation). The variance of Greenwood's type takes the moves out of each state at each time as multinomial:

    var = sum over u and j of P_j(s, u-)^2 * (variance of R_k(u) over the next state k) / Y_j(u).

The robust one is the infinitesimal jackknife of `core.counting`.
"""

from dataclasses import dataclass

import numpy as np

from pexreduce._runtime.caching import cached
from pexreduce.core.counting import Counts, at_risk, ratio, running_product, running_sum
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import ensure_fits


@dataclass(frozen=True, eq=False)
class Probabilities:
    """P(begin, t) from some states, at the sorted or unsorted times `at`. Results are (origins, states, times)."""

    counts: Counts
    origins: IntArray
    at: FloatArray

    def estimate(self) -> FloatArray:
        return self._products[self._passed].transpose(1, 2, 0)

    def most(self) -> FloatArray:
        """Return the largest value possible at each time."""
        return np.ones(len(self.at))

    def variance(self, robust: bool) -> FloatArray:
        self._ensure_fits(matrices=18 + 3 * self._size * robust)
        result = np.zeros((len(self.origins), self._size, len(self.at)))
        for position in self._distinct():
            n = self._passed[position[0]]
            steps, before, onward = self._steps[:n], self._products[:n], self._onward(n, self.at[position[0]])
            if robust:
                effects = onward[:, None] - onward[:, :, None]  # of moving from j to k
                variance = np.array([self.counts.robust_variance(each, effects) for each in before.swapaxes(0, 1)])
            else:
                spread = steps @ onward**2 - (steps @ onward) ** 2
                scale = before**2 * self.counts.per_subject_at_risk[:n, None]
                variance = np.tensordot(scale, spread, ([0, 2], [0, 1]))
            result[..., position] = variance[..., None]
        return result.clip(min=0)

    def subjects(self) -> FloatArray:
        """Return how many fully followed subjects each origin's estimate is worth: (origins, 1, times)."""
        stays, integrals = self.counts.stays, self._integrals()
        result = np.ones((len(self.origins), 1, len(self.at)))
        for number, origin in enumerate(self.origins):
            rows = self.counts.rows[stays.source[self.counts.rows] == origin]
            last = self.at.clip(max=stays.stop[rows].max(initial=self.counts.begin))
            staying = self._products[np.searchsorted(self.counts.times, last), number, origin]
            result[number] = effective_subjects(self.counts, rows, self.at, staying, integrals[number, origin])
        return result

    @property
    def _size(self) -> int:
        return len(self.counts.stays.states)

    @cached
    def _passed(self) -> IntArray:
        """How many event times have passed at each time."""
        return np.searchsorted(self.counts.times, self.at, side="right")

    @cached
    def _steps(self) -> FloatArray:
        """I + dA at each event time."""
        self._ensure_fits(matrices=6)
        jumps = self.counts.jumps
        steps: FloatArray = jumps + np.eye(self._size) * (1 - jumps.sum(axis=2, keepdims=True)).clip(min=0)
        return steps

    @cached
    def _products(self) -> FloatArray:
        """P at the beginning and after each event time: (1 + event times, origins, states)."""
        return np.concatenate([np.eye(self._size)[None], running_product(self._steps)])[:, self.origins]

    def _ensure_fits(self, matrices: int) -> None:
        n = len(self.counts.times)
        ensure_fits(n * matrices * self._size**2 * 8, f"Aalen-Johansen on {n:,} event times", "Round the times.")

    def _integrals(self) -> FloatArray:
        knots, passed = np.append(self.counts.begin, self.counts.times), self._passed
        whole = running_sum(self._products[:-1] * np.diff(knots)[:, None, None])
        rest = self._products[passed] * (self.at - knots[passed])[:, None, None]
        integrals: FloatArray = (whole[passed] + rest).transpose(1, 2, 0)
        return integrals

    def _distinct(self) -> list[IntArray]:
        """Group the times that follow an event and share a variance."""
        return [np.flatnonzero(self._passed == n) for n in np.unique(self._passed[self._passed > 0])]

    def _onward(self, n: int, time: float) -> FloatArray:
        """Return R at each of the first `n` event times."""
        return _products_to_end(np.concatenate([self._steps[1:n], np.eye(self._size)[None]]))


class TimesInState(Probabilities):
    """T(begin, t): the restricted mean time in each state."""

    def estimate(self) -> FloatArray:
        return self._integrals()

    def most(self) -> FloatArray:
        return self.at - self.counts.begin

    def _distinct(self) -> list[IntArray]:
        return [np.array([position]) for position in np.flatnonzero(self._passed)]

    def _onward(self, n: int, time: float) -> FloatArray:
        # R(u) = gap * I + step(next u) R(next u) is a product of the block matrices [[step, gap * I], [0, I]].
        size = self._size
        blocks = np.tile(np.eye(2 * size), (n, 1, 1))
        blocks[:-1, :size, :size] = self._steps[1:n]
        blocks[:, :size, size:] = np.diff(self.counts.times[:n], append=time)[:, None, None] * np.eye(size)
        return _products_to_end(blocks)[:, :size, size:]


def effective_subjects(
    counts: Counts, rows: IntArray, at: FloatArray, staying: FloatArray, time_in_state: FloatArray
) -> FloatArray:
    """Return the number of subjects, followed in full from the beginning, that the rows of one state are worth.

    It is the smaller of Peto's, the number last at risk over the chance of `staying` until then, and the time at risk
    over one subject's `time_in_state`; and at least 1. Without censoring, both are the number of subjects. Case weights
    count by Kish's effective sample size.
    """
    if not len(rows):
        return np.ones(len(at))
    start, stop = (each[rows].clip(min=counts.begin) for each in (counts.stays.start, counts.stays.stop))
    weight = counts.stays.weights[rows]
    weight = weight * weight.sum() / (weight**2).sum()
    knots = np.unique(np.concatenate([[counts.begin], start, stop, at]))
    sizes = at_risk(knots, start, stop, weight)
    exposure = running_sum(sizes[1:] * np.diff(knots))[np.searchsorted(knots, at)]
    last_at_risk = sizes[np.searchsorted(knots, at.clip(max=stop.max()))]
    subjects: FloatArray = np.minimum(ratio(last_at_risk, staying), ratio(exposure, time_in_state)).clip(min=1)
    return subjects


def _products_to_end(matrices: FloatArray) -> FloatArray:
    """Return the product of the matrices from each one to the last."""
    return running_product(matrices[::-1].swapaxes(1, 2))[::-1].swapaxes(1, 2)
