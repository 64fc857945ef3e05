"""State probabilities when rates depend on the time in state: the Markov renewal equations.

Let F[e](t) be the expected number of moves along edge e by time t, and Y[i] the sum of F[e] over the edges into node
i. Let G[e](s, t) be the chance that a stay which begins at s has ended along e by t, and G0[e](t) the same for the
stay that is under way at the start. Both are known in closed form (see `exits`). A move from i ends either that first
stay or one that began with an earlier move:

    F[e](t) = G0[e](t) + integral over s in (0, t] of G[e](s, t) dY[i](s),    where i is the source of e.

The probability of a node is then what flowed in less what flowed out, plus 1 for the node at the start, and the time in
it is the integral of that. G0 is kept exact. The second term is found on a mesh (see `galerkin`), which is halved for
each subject until two successive answers agree within half the tolerance.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.solvers.galerkin import Galerkin, reading_weights
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import join, subset, ungrouped
from pexreduce.solvers.measures import Measure, size_of
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn

_FIRST_CELLS = np.arange(8, 17)
_PATIENT_CELLS = 128  # beyond these, a time that still disagrees gets a mesh that ends at it
_MOST_CELLS = 16_384
_MOST_VALUES = 2_000_000  # that the subjects who are solved together may need
_TOGETHER, _CACHED_VALUES = 96, 250_000  # so many subjects are solved together, or more if they have few values
_CHECKED_KNOTS = [-2, -3, -5]  # of the first mesh. They must agree too, lest one time agree by chance.


class Solution(NamedTuple):
    """The answers for some subjects at some of the times. Those that have not `agreed` are not to be used."""

    times: slice
    subjects: IntArray
    values: FloatArray  # (roots, nodes or edges, times, subjects)
    agreed: BoolArray  # (times, subjects)
    mesh: FloatArray  # the coarser of the two that agree: (knots, subjects or 1)
    fastest: float


def solve_renewal(
    graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure, tolerance: float
) -> FloatArray:
    """Return the measure as (roots, nodes or edges, times, subjects)."""
    result = np.zeros((len(graph.roots), size_of(graph, measure), len(times), schedule.n_subjects))
    if measure == "probability":
        result[range(len(graph.roots)), graph.roots] = 1
    for found in solutions(graph, schedule, times, measure, tolerance):
        place = np.s_[..., found.times, found.subjects]
        result[place] = found.values if found.agreed.all() else np.where(found.agreed, found.values, result[place])

    if measure != "flow" and result.min() < 0:  # remove what little the method leaves below zero
        total = result.sum(axis=1, keepdims=True)
        result = result.clip(min=0)
        result *= total / np.maximum(result.sum(axis=1, keepdims=True), 1e-300)
    return result


def solutions(
    graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure, tolerance: float
) -> Iterator[Solution]:
    """Yield solutions, such that each subject has one that agrees at each of the sorted times above 0."""
    pending = np.repeat(times[:, None] > 0, schedule.n_subjects, axis=1)
    fastest = _fastest_rates(graph, schedule, times[-1]) if len(schedule.cuts) else np.zeros(schedule.n_subjects)
    while pending.any():
        last = np.flatnonzero(pending.any(axis=1))[-1]
        group = np.flatnonzero(pending[last] & (fastest == fastest[pending[last]][0]))
        near = slice(np.searchsorted(times, times[last] / 12), last + 1)  # earlier ones get a finer mesh
        problem = _Problem(graph, times[near], measure, fastest[group[0]], tolerance)
        for done, values, agreed, mesh in problem.refine(schedule.take(group), pending[near, group]):
            pending[near, group[done]] &= ~agreed
            yield Solution(near, group[done], values, agreed, mesh, problem.fastest)


def systems(
    graph: Graph, schedule: Schedule, mesh: FloatArray, fastest: float, n_roots: int
) -> Iterator[tuple[slice, Galerkin]]:
    """Yield runs of subjects who can be solved together, with their equations."""
    values = len(mesh) * len(graph.source) * (6 + 4 * n_roots) + 4 * graph.n_transient**2
    size = min(_MOST_VALUES // values, max(_TOGETHER, _CACHED_VALUES // values // 64 * 64 + 32))
    for block, own in schedule.blocks(size):
        yield block, Galerkin(graph, own, subset(mesh, block), fastest)


def _fastest_rates(graph: Graph, schedule: Schedule, horizon: float) -> FloatArray:
    """Round each subject's largest total rate up. Those with the same result can share an `EntryRule`."""
    total = np.tensordot(graph.outflow[: graph.n_transient], schedule.dense(), 1).max(axis=(0, 1, 2))
    fastest: FloatArray = 4 ** np.ceil(np.log(np.maximum(total * horizon, 1)) / np.log(4)) / (horizon or 1)
    return fastest


@dataclass(frozen=True)
class _Problem:
    """Times of one order of magnitude, solved on meshes that end at the last of them."""

    graph: Graph
    times: FloatArray
    measure: Measure
    fastest: float
    tolerance: float

    def refine(
        self, schedule: Schedule, wanted: BoolArray
    ) -> Iterator[tuple[IntArray, FloatArray, BoolArray, FloatArray]]:
        """Yield subjects with their values, the wanted ones that agree, and the mesh. The last time always agrees."""
        horizon = self.times[-1]
        # Answers are best at the knots, so the first mesh has as many of the times among its knots as it can.
        on_knots = np.abs((np.outer(_FIRST_CELLS, self.times / horizon) + 0.5) % 1 - 0.5) < 1e-9
        even = np.linspace(0, horizon, _FIRST_CELLS[on_knots.sum(axis=1).argmax()] + 1)
        at, place = np.unique(np.append(self.times, even[_CHECKED_KNOTS]), return_inverse=True)
        own, checked = place[: len(self.times)], place[len(self.times) - 1 :]

        mesh, active = _with_cuts(even, schedule.cuts), np.arange(schedule.n_subjects)
        first = self._first_stays(schedule, at)
        coarse = self._later_stays(schedule, mesh, at)
        while True:
            finer = self._halved(mesh)
            fine = self._later_stays(schedule, finer, at)
            values = first + fine
            scale = np.maximum(values, 1) if self.measure == "flow" else horizon if self.measure == "time" else 1
            close = (np.abs(fine - coarse) / scale).max(axis=(0, 1)) < self.tolerance / 2
            close = close[own] & close[checked].all(axis=0)
            is_done = close[-1] & ((len(finer) > _PATIENT_CELLS) | (close | ~wanted).all(axis=0))
            done, going = np.flatnonzero(is_done), np.flatnonzero(~is_done)
            if len(done):
                yield active[done], subset(values[:, :, own], done), subset(close & wanted, done), subset(mesh, done)
            if not len(going):
                return
            active, schedule, wanted = active[going], schedule.take(going), subset(wanted, going)
            first, coarse, mesh = (subset(each, going) for each in (first, fine, finer))

    def _first_stays(self, schedule: Schedule, at: FloatArray) -> FloatArray:
        """Return the measure as it would be if no later stay ended: (roots, nodes or edges, times, subjects)."""
        graph, integrals = self.graph, int(self.measure == "time")
        flows = np.zeros((len(graph.roots), len(graph.source), len(at), schedule.n_subjects))
        for each, edges in zip(flows, map(graph.exits, graph.roots), strict=True):
            if edges.start < edges.stop:
                each[edges] = Sojourn.of(schedule, edges).incidence(at[:, None], integrals)[-1]
        values = self._as_measure(flows)
        if self.measure != "flow":
            values[range(len(values)), graph.roots] += at[:, None] if integrals else 1
        return values

    def _later_stays(self, schedule: Schedule, mesh: FloatArray, at: FloatArray) -> FloatArray:
        """Return what the exits from later stays add to that."""
        graph = self.graph
        flows = np.empty((len(graph.roots), len(graph.source), len(at), schedule.n_subjects))
        for block, system in systems(graph, schedule, mesh, self.fastest, len(graph.roots)):
            later = system.forwards(graph.roots)[1]
            later, size = later.reshape(*later.shape[:3], -1, later.shape[-1]), _CACHED_VALUES // system.mesh.size + 1
            for some in (slice(first, first + size) for first in range(0, len(at), size)):
                weights = reading_weights(system.mesh, at[some], self.measure == "time")
                flows[..., some, block] = ungrouped(weights.reshape(len(later), 1, 1, -1, later.shape[3]) @ later)
        return self._as_measure(flows)

    def _as_measure(self, flows: FloatArray) -> FloatArray:
        if self.measure == "flow":
            return flows
        balance: FloatArray = (self.graph.inflow - self.graph.outflow) @ flows.reshape(*flows.shape[:2], -1)
        return balance.reshape(len(flows), -1, *flows.shape[2:])

    def _halved(self, mesh: FloatArray) -> FloatArray:
        """Halve each cell, or refuse if there are too many."""
        if 2 * (len(mesh) - 1) > _MOST_CELLS:
            raise DataError(
                f"The solver cannot bring its error under {self.tolerance:g} at time {self.times[-1]:g} after the "
                "start: the rates change too sharply with duration. Smooth them, pass a larger tolerance=, or use "
                "sample()."
            )
        doubled = mesh.repeat(2, axis=0)
        return (doubled[1:] + doubled[:-1]) / 2


def _with_cuts(even: FloatArray, cuts: FloatArray) -> FloatArray:
    """Add the forward cuts to the knots. A subject with fewer than others ends with empty cells."""
    if not len(cuts):
        return even[:, None]
    mesh = np.sort(join(even[:, None], np.where((cuts > 0) & (cuts < even[-1]), cuts, even[-1])), axis=0)
    return mesh.compress(np.append(True, (mesh[1:] > mesh[:-1]).any(axis=1)), axis=0)
