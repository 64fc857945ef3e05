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

import numpy as np

from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError
from pexreduce.solvers.galerkin import EntryRule, Galerkin, mass_and_tilt
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import count_reached, join, pick, running_sum, subset
from pexreduce.solvers.measures import Measure, size_of
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn

_FIRST_CELLS = range(8, 17)
_PATIENT_CELLS = 128  # beyond these, a time that still disagrees gets a mesh that ends at it
_MOST_CELLS = 16_384
_MOST_VALUES = 2_000_000  # that the subjects who are solved together may need
_TOGETHER, _CACHED_VALUES = 160, 250_000  # so many subjects are solved together, or more if they have few values
_CHECKED_KNOTS = [-2, -3, -5]  # of the first mesh. They must agree too, lest one time agree by chance.


def solve_renewal(
    graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure, tolerance: float
) -> FloatArray:
    """Return the measure as (roots, nodes or edges, times, subjects)."""
    result = np.zeros((len(graph.roots), size_of(graph, measure), len(times), schedule.n_subjects))
    if measure == "probability":
        result[range(len(graph.roots)), graph.roots] = 1
    pending = np.repeat(times[:, None] > 0, schedule.n_subjects, axis=1)
    fastest = fastest_rates(graph, schedule, times[-1]) if len(schedule.cuts) else np.zeros(schedule.n_subjects)

    while pending.any():
        last = np.flatnonzero(pending.any(axis=1))[-1]
        group = np.flatnonzero(pending[last] & (fastest == fastest[pending[last]][0]))
        near = np.flatnonzero((times >= times[last] / 12) & (times <= times[last]))  # earlier ones get a finer mesh
        problem = _Problem(graph, times[near], measure, fastest[group[0]], tolerance)
        values, agreed = problem.refine(schedule.take(group), pending[np.ix_(near, group)])
        time, subject = np.nonzero(agreed)
        result[..., near[time], group[subject]] = values[..., time, subject]
        pending[near[time], group[subject]] = False

    if measure != "flow":  # remove what little the method leaves below zero
        total = result.sum(axis=1, keepdims=True)
        result = result.clip(min=0)
        result *= total / np.maximum(result.sum(axis=1, keepdims=True), 1e-300)
    return result


def fastest_rates(graph: Graph, schedule: Schedule, horizon: float) -> FloatArray:
    """Round each subject's largest total rate up. Those with the same result can share an `EntryRule`."""
    total = np.tensordot(graph.outflow[: graph.n_transient], schedule.dense(), 1).max(axis=(0, 1, 2))
    fastest: FloatArray = 4 ** np.ceil(np.log(np.maximum(total * horizon, 1)) / np.log(4)) / (horizon or 1)
    return fastest


def with_cuts(mesh: FloatArray, schedule: Schedule) -> FloatArray:
    """Add the forward cuts to a mesh of shape (knots, 1)."""
    if not len(schedule.cuts):
        return mesh
    mesh = join(mesh, schedule.cuts.clip(0, mesh[-1, 0]))
    return np.unique(mesh)[:, None] if mesh.shape[1] == 1 else np.sort(mesh, axis=0)


def halved(mesh: FloatArray, tolerance: float) -> FloatArray:
    """Halve each cell, or refuse if there are too many."""
    if 2 * (len(mesh) - 1) > _MOST_CELLS:
        raise DataError(
            f"The solver cannot bring its error under {tolerance:g} at time {mesh[-1, 0]:g} after the start: the "
            "rates change too sharply with duration. Smooth them, pass a larger tolerance=, or use sample()."
        )
    return np.insert(mesh, range(1, len(mesh)), (mesh[1:] + mesh[:-1]) / 2, axis=0)


def systems(
    graph: Graph, schedule: Schedule, mesh: FloatArray, fastest: float | None
) -> Iterator[tuple[slice, Galerkin]]:
    """Yield runs of subjects who can be solved together, with their equations. Without `fastest`, kernels are exact."""
    values = len(mesh) * len(graph.source) * (6 + 4 * len(graph.roots)) + 4 * graph.n_transient**2
    is_shared = mesh.shape[1] == 1
    size = min(_MOST_VALUES // values, max(_TOGETHER, _CACHED_VALUES // values // 64 * 64 + 32))
    for block, own in schedule.blocks(size if is_shared else 1):
        knots = subset(mesh, block)[:, 0]
        rule = None if fastest is None else EntryRule.of(knots, schedule.duration_cuts, fastest)
        yield block, Galerkin(graph, own, knots, rule, True if is_shared else None)


def first_flows(graph: Graph, schedule: Schedule, roots: list[int], mesh: FloatArray) -> FloatArray:
    """Return the mass and tilt of the exits from the first stay: (roots, edges, cells, 2, subjects)."""
    first = np.zeros((len(roots), len(graph.source), len(mesh) - 1, 2, schedule.n_subjects))
    for flows, edges in zip(first, map(graph.exits, roots), strict=True):
        flows[edges] = mass_and_tilt(Sojourn.of(schedule, edges).moments(mesh[1:], 2), mesh)
    return first


@dataclass(frozen=True)
class _Problem:
    """Times of one order of magnitude, solved on meshes that end at the last of them."""

    graph: Graph
    times: FloatArray
    measure: Measure
    fastest: float
    tolerance: float

    def refine(self, schedule: Schedule, wanted: BoolArray) -> tuple[FloatArray, BoolArray]:
        """Return the values, and which of the wanted ones are accurate. The last time's always are."""
        horizon = self.times[-1]
        # Answers are best at the knots, so the first mesh has as many of the times among its knots as it can.
        n_cells = max(_FIRST_CELLS, key=lambda n: (np.abs((self.times / horizon * n + 0.5) % 1 - 0.5) < 1e-9).sum())
        mesh = np.linspace(0, horizon, n_cells + 1)[:, None]
        at, place = np.unique(np.append(self.times, mesh[_CHECKED_KNOTS]), return_inverse=True)
        own, checked = place[: len(self.times)], place[len(self.times) - 1 :]
        mesh = with_cuts(mesh, schedule)

        solver = _Solver(self, schedule, at[:, None])
        coarse = solver(mesh)
        values = coarse[:, :, own]
        agreed = np.zeros_like(wanted)
        active = np.arange(schedule.n_subjects)
        while True:
            mesh = halved(mesh, self.tolerance)
            fine = solver(mesh)
            scale = {"probability": 1.0, "time": horizon, "flow": np.maximum(fine, 1)}[self.measure]
            close = (np.abs(fine - coarse) / scale).max(axis=(0, 1)) < self.tolerance / 2
            close = close[own] & close[checked].all(axis=0)
            values[..., active], agreed[:, active] = fine[:, :, own], close & wanted[:, active]
            done = close[-1] & ((len(mesh) > _PATIENT_CELLS) | (close | ~wanted[:, active]).all(axis=0))
            if done.all():
                return values, agreed
            going = np.flatnonzero(~done)
            if done.any():
                solver = _Solver(self, solver.schedule.take(going), solver.at)
            active, coarse, mesh = active[going], fine[..., going], subset(mesh, going)


class _Solver:
    """Solves a problem for some subjects on any mesh."""

    def __init__(self, problem: _Problem, schedule: Schedule, at: FloatArray) -> None:
        self.problem, self.schedule, self.at, self.graph = problem, schedule, at, problem.graph
        self.integrated = problem.measure == "time"
        stays = [Sojourn.of(schedule, self.graph.exits(root)) for root in self.graph.roots]
        self.first_stays = [stay.incidence(at, int(self.integrated))[-1] for stay in stays]

    def __call__(self, mesh: FloatArray) -> FloatArray:
        graph, n = self.graph, self.schedule.n_subjects
        flows = np.empty((len(graph.roots), len(graph.source), len(self.at), n))
        for block, own in self.schedule.blocks(_MOST_VALUES // (len(mesh) * len(graph.source) * len(graph.roots))):
            knots = subset(mesh, block)
            flows[..., block] = _cumulative(self._later_flows(own, knots), knots, self.at, self.integrated)
        for each, root, exact in zip(flows, graph.roots, self.first_stays, strict=True):
            each[graph.exits(root)] += exact
        if self.problem.measure == "flow":
            return flows
        balance = (graph.inflow - graph.outflow) @ flows.reshape(*flows.shape[:2], -1)
        occupied: FloatArray = balance.reshape(len(flows), -1, len(self.at), n)
        occupied[range(len(flows)), graph.roots] += self.at if self.integrated else 1
        return occupied

    def _later_flows(self, schedule: Schedule, mesh: FloatArray) -> FloatArray:
        graph, fastest = self.graph, self.problem.fastest if len(schedule.cuts) else None
        is_like_later_stays = fastest is None and not schedule.duration.any()
        shape = (len(graph.roots), len(graph.source), len(mesh) - 1, 2, schedule.n_subjects)
        flows = np.empty(shape) if is_like_later_stays else first_flows(graph, schedule, graph.roots, mesh)
        for block, system in systems(graph, schedule, mesh, fastest):
            _, flows[..., block] = system.solve(system.fresh_flows() if is_like_later_stays else flows[..., block])
        return flows


def _cumulative(flows: FloatArray, mesh: FloatArray, at: FloatArray, integrated: bool) -> FloatArray:
    """Integrate the straight-line densities from 0, once or twice: (roots, edges, times, subjects)."""
    mass, tilt, widths = flows[..., 0, :], flows[..., 1, :], np.diff(mesh, axis=0)
    cell = count_reached(mesh, np.nextafter(at, 0)) - 1
    width = pick(widths, cell)
    x, before = (at - pick(mesh, cell)) / width, running_sum(mass)
    level, own_mass, own_tilt = (pick(each, cell) for each in (before, mass, tilt))
    if not integrated:
        return level + own_mass * x + own_tilt * (6 * x * (1 - x))
    area = pick(running_sum((before + mass / 2 + tilt) * widths), cell)
    return area + width * x * (level + own_mass * x / 2 + own_tilt * (x * (3 - 2 * x)))
