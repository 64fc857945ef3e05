"""The renewal equations on one mesh, by a discontinuous Galerkin method. `renewal` states the equations.

Within a cell of the mesh, let x run from 0 to 1. The flow along an edge in that cell is described by two numbers,

    mass = integral of dF,        tilt = integral of (1/2 - x) dF,

and is replaced by the straight-line density that has the same two: ``mass + 12 tilt (1/2 - x)``. This keeps the number
of moves and their mean time, so the method copes with stays that are far shorter than a cell.

With the kernel K of `kernels`, y[c] the entries into each node in cell c, and f[c] the exits from the first stay,

    y[c] = inflow (f[c] + sum over l > 0 of K[l] y[c - l] + K[0] y[c]).

Cell by cell, that is a small linear system for y[c]. The transposed equations run from the last cell to the first, and
give the value U[c] of an entry where the exits that end later stays are paid p:

    U[c] = outflow (sum over l >= 0 of K[l]' w[c + l]),        w = p + inflow' U.
"""

from dataclasses import replace

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.solvers.exits import exit_moments, room_for_pieces, split_stay
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.kernels import EntryRule, exact_kernel, kernel_weights
from pexreduce.solvers.lookup import aligned_empty, aligned_zeros, grouped, ungrouped
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import moments_of_stays


def reading_weights(mesh: FloatArray, times: FloatArray, integrated: bool) -> FloatArray:
    """Weigh masses and tilts to give the flow up to each time, or its integral: (meshes, times, cells, 2)."""
    since, widths = times[:, None] - mesh.T[:, None, :-1], (mesh[1:] - mesh[:-1]).T[:, None]
    x = since.clip(0, widths) / np.where(widths > 0, widths, 1)
    if integrated:
        return np.stack([x * (since - widths * x / 2), widths * x * x * (3 - 2 * x)], axis=-1)
    return np.stack([x, 6 * x * (1 - x)], axis=-1)


class Galerkin:
    """The equations on a mesh of shape (knots, subjects or 1). Results have the subjects `grouped` by their mesh.

    With cuts on the forward clock, the mesh needs a knot at each, and `fastest` bounds the total rates. Without, it
    must be even.
    """

    def __init__(self, graph: Graph, schedule: Schedule, mesh: FloatArray, fastest: float) -> None:
        n_groups, n_edges, n_cells = mesh.shape[1], len(graph.source), len(mesh) - 1
        n = schedule.n_subjects // n_groups
        rates = aligned_empty(n_groups, *schedule.values.shape[:3], n)
        rates[:] = grouped(schedule.dense(), n_groups)
        self.graph, self.mesh, self.schedule = graph, mesh, replace(schedule, values=ungrouped(rates), risk=None)
        self._kernel = aligned_empty(n_edges, n_cells, 4, n)
        self.rule: EntryRule | None = None
        self._integrand: _Integrand | None = None
        if len(schedule.cuts):
            self.rule = first, time, weights = EntryRule.of(mesh, schedule.duration_cuts, fastest)
            clocks = (schedule.jumps, schedule.cuts.T.astype(float, "C"), schedule.duration_cuts.astype(float))
            room = (*room_for_pieces(rates[0], n_cells), aligned_empty(7, n), aligned_zeros(n_edges, n_cells, 2, n))
            self._integrand = graph.exit_ranges, rates, clocks, (first, time, weights), room
        else:
            fresh = replace(self.schedule, duration=np.zeros((1, 1)))
            self._fresh = moments_of_stays(fresh, graph.exit_ranges, mesh, 4)
            exact_kernel(kernel_weights(mesh[1, 0]), self._fresh, self._kernel)

    def forwards(self, roots: list[int]) -> tuple[FloatArray, FloatArray]:
        """Return the entries y and the exits from later stays.

        Their shapes are (groups, roots, cells, 2 x nodes, subjects) and (groups, roots, edges, cells, 2, subjects).
        """
        graph, schedule, (n_edges, n_cells, _, n) = self.graph, self.schedule, self._kernel.shape
        if self.rule is None and not schedule.duration.any():
            first = self._fresh
        else:
            exits = graph.exit_ranges[[node for node in range(graph.n_transient) if node in roots]]
            first = moments_of_stays(schedule, exits, self.mesh, 2)
        later = aligned_zeros(self.mesh.shape[1], len(roots), n_edges, n_cells, 2, n)
        return self._march(np.array(roots), grouped(first, len(later)), later, False), later

    def backwards(self, payments: FloatArray) -> FloatArray:
        """From p, (groups, outputs, edges, cells, 2), find w, which has the subjects as a further axis."""
        worth = aligned_empty(*payments.shape, self._kernel.shape[-1])
        worth[:] = payments[..., None]
        self._march(np.empty(0, dtype=np.int64), np.empty((len(worth), 0, 0, 0, 0)), worth, True)
        return worth

    def _march(self, roots: IntArray, first: FloatArray, flows: FloatArray, backwards: bool) -> FloatArray:
        (n_groups, n_roots, _, n_cells, _, n), size = flows.shape, 2 * self.graph.n_transient
        entries = aligned_zeros(n_groups, n_roots, n_cells, size, n)
        system = (self._integrand, self._kernel, aligned_empty(size, size, n), np.empty((size, size), dtype=bool))
        _march(self.graph.source, self.graph.target, self.mesh.T, *system, backwards, roots, first, entries, flows)
        return entries


_Integrand = tuple[
    IntArray,
    FloatArray,
    tuple[bool, FloatArray, FloatArray],
    tuple[IntArray, FloatArray, FloatArray],
    tuple[IntArray, FloatArray, FloatArray, FloatArray],
]


@compiled
def _integrate_kernel(
    integrand: _Integrand, group: int, knots_ahead: FloatArray, cell: int, kernel: FloatArray
) -> None:
    """Sum over the rule's times of entry, following each stay exactly from there."""
    exits, rates, (jumps, cuts, duration_cuts), (first, time, weights), (pieces, knots, work, moments) = integrand
    ends, n = knots_ahead[1:], kernel.shape[3]
    for edge in range(len(kernel)):
        for lag in range(len(ends)):
            for ab in range(kernel.shape[2]):
                for s in range(n):
                    kernel[edge, lag, ab, s] = 0.0
    for point in range(first[cell], first[cell + 1]):
        count = split_stay(cuts[group], duration_cuts, time[point], 0.0, ends, pieces, knots)
        exit_moments(exits, rates[group], jumps, pieces[:count], knots, ends, work, moments)
        of_mass, of_tilt = weights[point, 0], weights[point, 1]
        for lag in range(len(ends)):
            width = ends[lag] - knots_ahead[lag]
            for edge in range(len(kernel) if width > 0 else 0):
                for s in range(n):
                    mass = moments[edge, lag, 0, s]
                    tilt = moments[edge, lag, 1, s] * (1 / width) - mass / 2
                    kernel[edge, lag, 0, s] += of_mass * mass
                    kernel[edge, lag, 1, s] += of_mass * tilt
                    kernel[edge, lag, 2, s] += of_tilt * mass
                    kernel[edge, lag, 3, s] += of_tilt * tilt
                    moments[edge, lag, 0, s], moments[edge, lag, 1, s] = 0.0, 0.0


@compiled
def _march(
    source: IntArray,
    target: IntArray,
    mesh: FloatArray,  # (groups, knots)
    integrand: _Integrand | None,  # None if the kernel is given, for all cells
    kernel: FloatArray,
    loop: FloatArray,
    is_filled: BoolArray,
    backwards: bool,
    roots: IntArray,
    first: FloatArray,  # the `exit_moments` of the first stays, whose first bin is empty
    entries: FloatArray,
    flows: FloatArray,
) -> None:
    """Solve the cells in turn. Unknown ``2 i + a`` is moment a of the entries into node i, or their value."""
    size, n_cells, n = len(loop), kernel.shape[1], loop.shape[2]
    for turn in range(len(mesh) * n_cells):
        group, cell = turn // n_cells, n_cells - 1 - turn % n_cells if backwards else turn % n_cells
        width = mesh[group, cell + 1] - mesh[group, cell]
        if width <= 0:
            continue
        if integrand is not None:
            _integrate_kernel(integrand, group, mesh[group, cell:], group * n_cells + cell, kernel)
        if integrand is not None or not turn:
            # Write I - inflow K[0] or its transpose, and note which of its elements are not plain zeros.
            for i in range(size):
                for j in range(size):
                    is_filled[i, j] = i == j
                    for s in range(n):
                        loop[i, j, s] = i == j
            for edge in range(len(source)):
                for ab in range(4 if 2 * target[edge] < size else 0):
                    i, j = 2 * target[edge] + ab % 2, 2 * source[edge] + ab // 2
                    if backwards:
                        i, j = j, i
                    is_filled[i, j] = True
                    for s in range(n):
                        loop[i, j, s] -= kernel[edge, 0, ab, s]
            # Gauss-Jordan elimination, which keeps its multipliers in the places that it clears.
            for pivot in range(size):
                for i in range(size):
                    if i != pivot and is_filled[i, pivot]:
                        for s in range(n):
                            loop[i, pivot, s] /= loop[pivot, pivot, s]
                        for j in range(pivot + 1, size):
                            is_filled[i, j] |= is_filled[pivot, j]
                            for s in range(n if is_filled[pivot, j] else 0):
                                loop[i, j, s] -= loop[i, pivot, s] * loop[pivot, j, s]

        for root in range(flows.shape[1]):
            y = entries[group, root, cell]
            for edge in range(len(source)):
                i, j, ahead = 2 * source[edge], 2 * target[edge], flows[group, root, edge, cell:]
                if backwards:  # what the exits in this and later cells are worth, as far as that is known
                    for lag in range(len(ahead)):
                        for s in range(n):
                            mass, tilt = ahead[lag, 0, s], ahead[lag, 1, s]
                            y[i, s] += kernel[edge, lag, 0, s] * mass + kernel[edge, lag, 1, s] * tilt
                            y[i + 1, s] += kernel[edge, lag, 2, s] * mass + kernel[edge, lag, 3, s] * tilt
                elif j < size:  # what arrives from the first stay and from earlier cells
                    is_first = source[edge] == roots[root]
                    for s in range(n):
                        mass = first[group, edge, cell + 1, 0, s] if is_first else 0.0
                        tilt = first[group, edge, cell + 1, 1, s] * (1 / width) - mass / 2 if is_first else 0.0
                        y[j, s] += mass + ahead[0, 0, s]
                        y[j + 1, s] += tilt + ahead[0, 1, s]
            for pivot in range(size):  # the same elimination, on the right-hand side
                for i in range(size):
                    for s in range(n if i != pivot and is_filled[i, pivot] else 0):
                        y[i, s] -= loop[i, pivot, s] * y[pivot, s]
            for i in range(size):
                for s in range(n):
                    y[i, s] /= loop[i, i, s]
            for edge in range(len(source)):
                i, j, ahead = 2 * source[edge], 2 * target[edge], flows[group, root, edge, cell:]
                if not backwards:  # where these entries leave again
                    for lag in range(len(ahead)):
                        for b in range(ahead.shape[1]):
                            for s in range(n):
                                of_mass, of_tilt = kernel[edge, lag, b, s], kernel[edge, lag, 2 + b, s]
                                ahead[lag, b, s] += of_mass * y[i, s] + of_tilt * y[i + 1, s]
                elif j < size:
                    for b in range(ahead.shape[1]):
                        for s in range(n):
                            ahead[0, b, s] += y[j + b, s]
