"""Hazards and cumulative hazards, of subjects and of groups.

A group's hazard is that of its survival curve: the mean rate among those still in the state. With shares ``w_i``,

    S(t)   = sum_i w_i S_i(t)
    h_k(t) = sum_i w_i S_i(t) h_ik(t) / S(t)
    H_k(t) = integral of h_k(u) du,  so that  sum_k H_k(t) = -log S(t).

The last integral has no closed form with several causes. Over each span of a mesh, the fall of ``log S`` is exact,
and is shared among the causes in proportion to the exits. That errs by the square of the span. Richardson's
extrapolation from whole and half spans removes this error, and the mesh is refined until it was small anyway.
In steps the spans are the steps, so that the group's rates give back its chances of leaving in each.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap_to
from pexreduce.core.types import FloatArray
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.long_frames import Columns
from pexreduce.prediction.quantities import FEW_GROUPS, FirstExit, Quantity
from pexreduce.solvers.lookup import running_sum
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn, moments_of_stays
from pexreduce.solvers.solve import block_size

_CACHED_VALUES = 60_000  # of the subjects who are solved together, so that each step finds them in the cache
_FEW_REMAIN = 1e-4
_MOST_REFINEMENTS = 12
_MOST_PIECES = 16  # into which one refinement divides a span


class Hazard(FirstExit):
    """``h_k(t)``; at a cut, that of the interval that ends there."""

    pools_by_mean = False
    follows_jumps = False

    @classmethod
    def narrow(cls, condition: Condition, spec: Spec) -> Condition:
        return replace(condition, method="exact")

    @cached
    def keys(self) -> Columns:
        return self.transition_keys("transition")

    @cached
    def times(self) -> FloatArray:
        """In steps, the end of the one that holds each time."""
        steps = self.spec.steps
        return self.elapsed if steps is None else steps.of_durations().ceil(self.elapsed).clip(min=steps.size)

    def solve(self, schedule: Schedule) -> FloatArray:
        return Sojourn(schedule).rates(self.times[:, None])

    def for_groups(self, means_of: Callable[[Quantity], FloatArray], jumps: FloatArray | None) -> Quantity:
        if (steps := self.spec.steps) is None:
            return _GroupHazard.like(self, self.times)
        return _GroupStepHazard.like(self, np.union1d(steps.of_durations().floor(self.times - steps.size), self.times))


class CumulativeHazard(FirstExit):
    """``H_k(t)``."""

    pools_by_mean = False

    @cached
    def keys(self) -> Columns:
        return self.transition_keys("transition")

    @property
    def takes_factors(self) -> bool:
        return True

    def solve(self, schedule: Schedule) -> FloatArray:
        return Sojourn(schedule).cumulative_hazard(self.times[:, None])

    def for_groups(self, means_of: Callable[[Quantity], FloatArray], jumps: FloatArray | None) -> Quantity:
        if jumps is not None:
            return _GroupJumps.like(self, self._mesh(jumps))
        if len(self.graph.slots) == self.graph.n_transient or not self.times[-1]:  # nothing to share
            return _GroupSpans.like(self, self._mesh(np.empty(0)))
        if steps := self.spec.steps:
            return _GroupSpans.like(self, self._mesh(steps.size * np.arange(self.times[-1] / steps.size)))
        start, duration = self.condition.start, self.condition.duration
        mesh = self._mesh(np.concatenate([axis.cuts - axis.reading(start, duration) for axis in self.spec.axes]))
        for _ in range(_MOST_REFINEMENTS):
            halved = _GroupHalfSpans.like(self, _divide(mesh, np.full(len(mesh) - 1, 2)))
            excess = halved.errors(means_of(halved)) / self.tolerance
            if (excess <= 1).all():
                break
            mesh = _divide(mesh, np.ceil(np.sqrt(excess)).clip(1, _MOST_PIECES).astype(int))
        return halved

    def _mesh(self, knots: FloatArray) -> FloatArray:
        return np.unique(np.r_[0, snap_to(knots, self.times).clip(0, self.times[-1]), self.times])


def _divide(mesh: FloatArray, pieces: np.ndarray) -> FloatArray:
    """Divide each span into so many equal pieces."""
    position = np.r_[0, np.cumsum(pieces)]
    return np.interp(np.arange(position[-1] + 1), position, mesh)


@dataclass(frozen=True, eq=False)
class _AmongSurvivors(FirstExit):
    """Values by exit and point of a mesh that are averaged over those still in the state.

    A solution stacks ``-log S``, in the rows that `over_state` gives, on the values, so that no survival underflows.
    """

    mesh: FloatArray = field(kw_only=True)

    @classmethod
    def like(cls, quantity: Quantity, mesh: FloatArray) -> Self:
        return cls(quantity.spec, quantity.condition, quantity.times, quantity.tolerance, mesh=mesh)

    @cached
    def keys(self) -> Columns:
        return self.transition_keys("transition")

    @property
    def shape(self) -> tuple[int, int]:
        n_exits = len(self.graph.slots)
        return n_exits + (1 if self.graph.n_transient == 1 else n_exits), len(self.mesh)

    def solve(self, schedule: Schedule) -> FloatArray:
        solution = np.empty((*self.shape, schedule.n_subjects))
        total, values = self.split(solution)
        for block, own in schedule.blocks(_CACHED_VALUES // self.n_working_values):
            total[..., block], values[..., block] = self.parts(own, Sojourn(own).cumulative_hazard(self.mesh[:, None]))
        return solution

    @abstractmethod
    def parts(self, schedule: Schedule, cumulative: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return ``-log S`` and the values, given the cumulative hazards on the mesh."""

    def split(self, solution: FloatArray) -> list[FloatArray]:
        """Take those two apart again."""
        return np.split(solution, [-len(self.graph.slots)], axis=-3)

    def pool(self, values: FloatArray, shares: sparse.csr_array) -> FloatArray:
        total, own = self.split(values)
        total, own = total.take(shares.indices, axis=-1), own.take(shares.indices, axis=-1)
        firsts, sizes = shares.indptr[:-1], np.diff(shares.indptr)
        least = np.minimum.reduceat(total, firsts, axis=-1)
        behind = least.repeat(sizes, axis=-1) - total  # the log of the survival, over that of the best survivor
        change, weights = np.expm1(behind), shares.data * np.exp(behind)
        survival = np.add.reduceat(weights, firsts, axis=-1)
        shortfall = np.add.reduceat(shares.data * change, firsts, axis=-1)  # survival - 1, precise when it is small
        log_survival = np.where(survival < 0.5, np.log(survival), np.log1p(shortfall.clip(min=-0.5)))
        own *= weights
        return np.concatenate([least - log_survival, np.add.reduceat(own, firsts, axis=-1) / survival], axis=-3)

    def over_state(self, values: FloatArray) -> FloatArray:
        """Give each exit the sum over all the exits of its state, along the last axis but two, or one row for all."""
        source = self.graph.source
        if self.graph.n_transient == 1:
            return np.asarray(values.sum(axis=-3, keepdims=True))
        return np.add.reduceat(values, np.unique(source, return_index=True)[1], axis=-3).take(source, axis=-3)

    def accumulate(self, gains: FloatArray, mesh: FloatArray) -> FloatArray:
        """Sum the gains of the spans of a mesh up to each time."""
        sums = np.pad(gains.cumsum(axis=-2), [(0, 0), (0, 0), (1, 0), (0, 0)])
        return sums.take(np.searchsorted(mesh, self.times), axis=-2)


class _GroupHazard(_AmongSurvivors):
    def parts(self, schedule: Schedule, cumulative: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.over_state(cumulative), Sojourn(schedule).rates(self.mesh[:, None])

    def finish(self, values: FloatArray) -> FloatArray:
        return self.split(values)[1]


class _GroupJumps(_AmongSurvivors):
    """Step functions, with a mesh point at each jump. The values are the jumps at the end of each span."""

    def parts(self, schedule: Schedule, cumulative: FloatArray) -> tuple[FloatArray, FloatArray]:
        jumps = np.diff(cumulative, axis=1, append=cumulative[:, -1:])
        falls = -np.log1p(-self.over_state(jumps).clip(max=1 - 1e-15))
        return falls.cumsum(axis=1) - falls, jumps

    def finish(self, values: FloatArray) -> FloatArray:
        return self.accumulate(self.split(values)[1][..., :-1, :], self.mesh)


class _GroupSpans(_AmongSurvivors):
    """The values are the chances of leaving by each exit within the span that begins at each point."""

    def parts(self, schedule: Schedule, cumulative: FloatArray) -> tuple[FloatArray, FloatArray]:
        gains = np.diff(cumulative, axis=1, append=cumulative[:, -1:]).clip(min=0)
        return self.over_state(cumulative), self.share(-np.expm1(-self.over_state(gains)), gains)

    def solve_pooled(self, schedule: Schedule, shares: sparse.csr_array) -> FloatArray:
        """Sum the exits of each span as they are found: the same, unless rates change within spans or few remain."""
        cuts = np.append(schedule.cuts, schedule.duration_cuts - schedule.duration[0, 0]).clip(0, self.mesh[-1])
        if shares.shape[0] > FEW_GROUPS or not np.isin(snap_to(cuts, self.mesh), self.mesh).all():
            return super().solve_pooled(schedule, shares)
        ends, weights = np.append(self.mesh[1:], self.mesh[-1])[:, None], shares.toarray().T
        exits = np.zeros((len(self.graph.slots), len(ends), shares.shape[0]))
        for block, own in schedule.blocks(block_size(10 * self.n_working_values)):
            exits += moments_of_stays(own, self.graph.exit_ranges, ends, 1)[:, :, 0] @ weights[block]
        left = running_sum(self.over_state(exits))
        if not left.max() < 1 - _FEW_REMAIN:
            return super().solve_pooled(schedule, shares)
        return np.concatenate([-np.log1p(-left), exits / (1 - left)])

    def share(self, amount: FloatArray, parts: FloatArray) -> FloatArray:
        """Divide an amount among the exits of each state, in proportion to their parts."""
        whole = self.over_state(parts)
        return parts * (amount / np.where(whole > 0, whole, 1))

    def gains(self, values: FloatArray) -> FloatArray:
        """Return the growth of the group's cumulative hazards over each span."""
        total, chances = self.split(values)
        return self.share(np.diff(total, axis=-2), chances[..., :-1, :])

    def finish(self, values: FloatArray) -> FloatArray:
        return self.accumulate(self.gains(values), self.mesh)


class _GroupStepHazard(_GroupSpans):
    """A mesh in which each time ends a span of one step."""

    def finish(self, values: FloatArray) -> FloatArray:
        rates = self.gains(values) / np.diff(self.mesh)[:, None]
        return rates.take(np.searchsorted(self.mesh, self.times) - 1, axis=-2)


class _GroupHalfSpans(_GroupSpans):
    """A mesh whose spans come in equal pairs."""

    def estimates(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gains over each pair, from the pair as a whole and from its halves."""
        (total, chances), halves = self.split(values), self.gains(values)
        first, second = slice(0, -1, 2), slice(1, None, 2)
        exits = chances[..., first, :] + np.exp(total[..., first, :] - total[..., second, :]) * chances[..., second, :]
        whole = self.share(np.diff(total[..., ::2, :], axis=-2), exits)
        return whole, halves[..., ::2, :] + halves[..., 1::2, :]

    def errors(self, values: FloatArray) -> FloatArray:
        """Return the largest relative error of each pair, where a pair counts for no less than the average one."""
        whole, halves = self.estimates(values)
        scale = np.maximum(halves, halves.mean(axis=-2, keepdims=True))
        errors: FloatArray = (np.abs(halves - whole) / np.where(scale > 0, scale, 1)).max(axis=(0, 1, 3))
        return errors

    def finish(self, values: FloatArray) -> FloatArray:
        whole, halves = self.estimates(values)
        return self.accumulate((4 * halves - whole) / 3, self.mesh[::2])
