"""State probabilities when rates depend on the time in state: the renewal equations, by a Galerkin method.

The first stay is exact. Later flows are parabolas on a mesh, which is halved for each subject until two successive
answers agree. The method conserves probability and the mean length of stays, so it copes with stays far shorter
than a cell.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pexreduce._runtime.caching import cached
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.kernels import Kernel, ResetKernels, TwoClockKernels, mass_and_bulge
from pexreduce.solvers.lookup import count_reached, join, pick, running_sum, subset
from pexreduce.solvers.markov import Quantity
from pexreduce.solvers.schedule import Schedule

_FIRST_CELLS = range(8, 17)
_PATIENT_CELLS = 128  # beyond these, a time that still disagrees gets a mesh that ends at it
_MOST_CELLS = 16_384
_MOST_VALUES = 4_000_000  # edges x cells x subjects in one pass
_SENTINELS = [-2, -3, -5]  # knots of the first mesh that must agree too, lest one time agree by chance


def solve_renewal(
    graph: Graph, schedule: Schedule, times: FloatArray, quantity: Quantity, tolerance: float
) -> FloatArray:
    """Return the probability of or time in each node, or the flow along each edge: (roots, those, times, subjects)."""
    size = len(graph.source if quantity == "flow" else graph.nodes)
    result = np.zeros((len(graph.roots), size, len(times), schedule.n_subjects))
    if quantity == "probability":
        result[range(len(graph.roots)), graph.roots] = 1
    pending = np.repeat(times[:, None] > 0, schedule.n_subjects, axis=1)
    fastest = np.zeros(schedule.n_subjects)
    if len(schedule.cuts):  # subjects share a quadrature rule with those whose shortest stays are of the same order
        total = np.tensordot(graph.outflow, schedule.values, 1).max(axis=(0, 1, 2))
        fastest = 4 ** np.ceil(np.log(np.maximum(total * times[-1], 1)) / np.log(4)) / (times[-1] or 1)

    while pending.any():
        last = np.flatnonzero(pending.any(axis=1))[-1]
        group = np.flatnonzero(pending[last] & (fastest == fastest[pending[last]][0]))
        near = np.flatnonzero((times >= times[last] / 12) & (times <= times[last]))
        problem = _Problem(graph, times[near], quantity, fastest[group[0]], tolerance)
        values, agreed = problem.refine(schedule.take(group), pending[np.ix_(near, group)])
        time, subject = np.nonzero(agreed)
        result[..., near[time], group[subject]] = values[..., time, subject]
        pending[near[time], group[subject]] = False

    if quantity != "flow":  # remove what little the method leaves below zero
        total = result.sum(axis=1, keepdims=True)
        result = result.clip(min=0)
        result *= total / np.maximum(result.sum(axis=1, keepdims=True), 1e-300)
    return result


@dataclass(frozen=True)
class _Problem:
    """Times of one order of magnitude, solved on meshes that end at the last of them."""

    graph: Graph
    times: FloatArray
    quantity: Quantity
    fastest: float
    tolerance: float

    def refine(self, schedule: Schedule, wanted: BoolArray) -> tuple[FloatArray, BoolArray]:
        """Return the values, and which of the wanted ones are accurate. The last time's always are."""
        horizon = self.times[-1]
        # Answers are best at the knots, so the first mesh has as many of the times among its knots as it can.
        n_cells = max(_FIRST_CELLS, key=lambda n: (np.abs((self.times / horizon * n + 0.5) % 1 - 0.5) < 1e-9).sum())
        mesh = np.linspace(0, horizon, n_cells + 1)[:, None]
        at, place = np.unique(np.append(self.times, mesh[_SENTINELS]), return_inverse=True)
        own, sentinels = place[: len(self.times)], place[len(self.times) - 1 :]
        if len(schedule.cuts):
            mesh = join(mesh, schedule.cuts.clip(0, horizon))
            mesh = np.unique(mesh)[:, None] if mesh.shape[1] == 1 else np.sort(mesh, axis=0)

        solver = _Solver(self, schedule, at[:, None])
        coarse = solver(mesh)
        values = coarse[:, :, own]
        agreed = np.zeros_like(wanted)
        active = np.arange(schedule.n_subjects)
        while True:
            mesh = np.insert(mesh, range(1, len(mesh)), (mesh[1:] + mesh[:-1]) / 2, axis=0)
            if len(mesh) > _MOST_CELLS + 1:
                raise DataError(
                    f"The solver cannot bring its error under {self.tolerance:g} at time {horizon:g} after the start: "
                    "the rates change too sharply with duration. Smooth them, pass a larger tolerance=, or use "
                    "sample()."
                )
            fine = solver(mesh)
            scale = {"probability": 1.0, "time": horizon, "flow": np.maximum(fine, 1)}[self.quantity]
            close = (np.abs(fine - coarse) / scale).max(axis=(0, 1)) < self.tolerance / 2
            close = close[own] & close[sentinels].all(axis=0)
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
        graph, horizon = problem.graph, at[-1, 0]
        self.is_reset = not len(schedule.cuts)
        self.first_stays = [schedule.sojourn(graph.exits(root), horizon) for root in graph.roots]
        self.kernels: Callable[[FloatArray], Kernel] = TwoClockKernels(graph, schedule, problem.fastest)
        if self.is_reset:
            self.kernels = exact = ResetKernels(graph, schedule, horizon)
            if not schedule.duration.any():
                self.first_stays = [exact.stays[root] for root in graph.roots]

    def __call__(self, mesh: FloatArray) -> FloatArray:
        graph, n, quantity = self.graph, self.schedule.n_subjects, self.problem.quantity
        if n > 1 and len(mesh) * len(graph.source) * len(graph.roots) * n > _MOST_VALUES:
            halves = np.array_split(np.arange(n), 2)
            return np.concatenate(
                [_Solver(self.problem, self.schedule.take(half), self.at)(subset(mesh, half)) for half in halves],
                axis=-1,
            )

        kernel_of = self.kernels(mesh)
        first = np.zeros((len(graph.roots), 2, len(graph.source), len(mesh) - 1, n))
        for each, root, stay in zip(first, graph.roots, self.first_stays, strict=True):
            flow, integral = stay.incidence(mesh, 1)
            each[:, graph.exits(root)] = mass_and_bulge(flow, integral, np.diff(mesh, axis=0))
        flows = _evaluate(self._march(first, kernel_of), mesh, self.at, integrated=quantity == "time")
        for each, root, exact in zip(flows, graph.roots, self.first_flows, strict=True):
            each[graph.exits(root)] += exact
        if quantity == "flow":
            return flows
        occupied: FloatArray = ((graph.inflow - graph.outflow) @ flows.reshape(*flows.shape[:2], -1)).reshape(
            len(flows), -1, len(self.at), n
        )
        occupied[range(len(flows)), graph.roots] += self.at if quantity == "time" else 1
        return occupied

    @cached
    def first_flows(self) -> list[FloatArray]:
        return [stay.incidence(self.at, int(self.problem.quantity == "time"))[-1] for stay in self.first_stays]

    def _march(self, first: FloatArray, kernel_of: Kernel) -> FloatArray:
        """Return the flows that follow those of the first stay, cell by cell: (roots, 2, edges, cells, subjects)."""
        graph, later, inverse = self.graph, np.zeros_like(first), None
        inflow = graph.inflow[: graph.n_transient]
        for cell in range(first.shape[3]):
            kernel = kernel_of(cell)
            if inverse is None or not self.is_reset:
                inverse = self._within_cell(kernel[..., 0, :])
            arriving = inflow @ (first[..., cell, :] + later[..., cell, :])
            entries = np.einsum("aibjn,rbjn->rain", inverse, arriving)[:, :, graph.source]
            later[..., cell:, :] += np.einsum("baecn,rben->raecn", kernel, entries)
        return later

    def _within_cell(self, kernel: FloatArray) -> FloatArray:
        """Invert the loop in which entries cause further entries in the same cell: (2, nodes, 2, nodes, subjects)."""
        graph, size = self.graph, self.graph.n_transient
        loop = np.zeros((kernel.shape[-1], 2, size, 2, size))
        inner = np.flatnonzero(graph.target < size)
        loop[:, :, graph.target[inner], :, graph.source[inner]] = kernel[:, :, inner].transpose(2, 3, 1, 0)
        inverse = np.linalg.inv(np.eye(2 * size) - loop.reshape(-1, 2 * size, 2 * size))
        return np.ascontiguousarray(inverse.transpose(1, 2, 0)).reshape(2, size, 2, size, -1)


def _evaluate(cells: FloatArray, mesh: FloatArray, at: FloatArray, integrated: bool) -> FloatArray:
    """Evaluate the parabolas, or their integrals: (roots, edges, times, subjects)."""
    mass, bulge, widths = cells[:, 0], cells[:, 1], np.diff(mesh, axis=0)
    cell = count_reached(mesh, np.nextafter(at, 0)) - 1
    width = pick(widths, cell)
    x, before = (at - pick(mesh, cell)) / width, running_sum(mass)
    level, own_mass, own_bulge = (pick(each, cell) for each in (before, mass, bulge))
    if not integrated:
        return level + own_mass * x + own_bulge * (6 * x * (1 - x))
    area = pick(running_sum((before + mass / 2 + bulge) * widths), cell)
    return area + width * x * (level + own_mass * x / 2 + own_bulge * (x * (3 - 2 * x)))
