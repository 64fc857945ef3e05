"""The renewal equations on one mesh, by a discontinuous Galerkin method. `renewal` states the equations.

Within a cell of the mesh, let x run from 0 to 1. The flow along an edge in that cell is described by two numbers,

    mass = integral of dF,        tilt = integral of (1/2 - x) dF,

and is replaced by the straight-line density that has the same two: ``mass + 12 tilt (1/2 - x)``. This keeps the number
of moves and their mean time, so the method copes with stays that are far shorter than a cell.

The *kernel* K[e, l, a, b] is moment b (0 for mass, 1 for tilt) of the exits along e that come l cells after an entry
with a unit of moment a. With y[c] the entries into each node in cell c, and f[c] the exits from the first stay,

    y[c] = inflow (f[c] + sum over l > 0 of K[l] y[c - l] + K[0] y[c]).

Cell by cell, that is a small linear system for y[c]. Subjects lie along the last axis, and share cuts and mesh.
"""

from dataclasses import dataclass

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.solvers.exits import Together, exit_moments, room_for_pieces, split_stay
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import aligned_zeros
from pexreduce.solvers.schedule import Schedule

_GAUSS = np.array(np.polynomial.legendre.leggauss(3)).T / 2 + [0.5, 0]  # points and weights on (0, 1)


def mass_and_tilt(moments: FloatArray, mesh: FloatArray) -> FloatArray:
    """Turn `exit_moments` of orders 0 and 1, (edges, cells, 2, subjects), into masses and tilts, in place."""
    widths = np.diff(mesh, axis=0)
    moments[:, :, 1] /= np.where(widths > 0, widths, 1)
    moments[:, :, 1] -= moments[:, :, 0] / 2
    return moments


@dataclass(frozen=True, eq=False)
class EntryRule:
    """A quadrature rule over the time of entry in each cell. Those of cell c are ``first[c]:first[c + 1]``."""

    first: IntArray  # (cells + 1,)
    time: FloatArray  # (points,)
    weights: FloatArray  # (points, 2): for a unit of mass, and of tilt

    @classmethod
    def of(cls, mesh: FloatArray, duration_cuts: FloatArray, fastest: float) -> "EntryRule":
        """Use Gauss's three points. If stays are short, only late entries outlast a cell, so panels shrink there."""
        widths = np.diff(mesh)[:, None]
        doublings = 2.0 ** np.arange(np.log2(max(fastest * widths.max(), 1))) / (fastest or 1)
        before_end = np.concatenate([[0], np.union1d(doublings, duration_cuts), [np.inf]])
        bounds = np.where((fastest * widths > 2) | (before_end == 0), np.minimum(before_end, widths), widths)
        cell, panel = np.nonzero(np.diff(bounds))
        begin, size = bounds[cell, panel, None], np.diff(bounds)[cell, panel, None]
        remaining = begin + size * _GAUSS[:, 0]
        mass = size * _GAUSS[:, 1] / widths[cell]
        weights = np.stack([mass, mass * 12 * (remaining / widths[cell] - 1 / 2)], axis=-1)
        first = len(_GAUSS) * np.searchsorted(cell, np.arange(len(mesh)))
        return cls(first, (mesh[cell + 1, None] - remaining).ravel(), weights.reshape(-1, 2))


class Galerkin:
    """The equations of subjects who share their cuts, on a mesh that has a knot at every forward cut."""

    def __init__(self, graph: Graph, schedule: Schedule, mesh: FloatArray, together: Together) -> None:
        self.together = together
        self.graph, self.mesh, self.rates = graph, mesh, np.ascontiguousarray(schedule.dense())
        n_edges, n_cells, n = len(graph.source), len(mesh) - 1, schedule.n_subjects
        self.clocks = (schedule.jumps, schedule.cuts[:, 0].astype(float), schedule.duration_cuts.astype(float))
        self.kernel = aligned_zeros(n_edges, n_cells, 2, 2, n)
        self._room = (*room_for_pieces(self.rates, n_cells), aligned_zeros(7, n))
        self._loop = np.empty((2 * graph.n_transient, 2 * graph.n_transient, n))
        self._is_filled = np.empty(self._loop.shape[:2], dtype=bool)

    def solve_reset(self, first: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Like `solve`, for rates that depend on the duration alone. On an even mesh, all cells share one kernel."""
        graph, (jumps, cuts, duration_cuts), (pieces, knots, work) = self.graph, self.clocks, self._room
        moments = self.kernel.reshape(*self.kernel.shape[:2], 4, -1)
        count = split_stay(cuts, duration_cuts, 0.0, 0.0, self.mesh[1:], pieces, knots)
        for edges in map(graph.exits, range(graph.n_transient)):
            exit_moments(
                self.rates[edges], jumps, pieces[:count], knots, self.mesh[1:], work, moments[edges], self.together
            )
        _moments_to_kernel(moments, self.mesh[1])
        entries, later = self._unknowns(first)
        system = (self._loop, self._is_filled)
        _march(
            graph.source,
            graph.target,
            self.kernel,
            0,
            len(self.mesh) - 1,
            *system,
            first,
            entries,
            later,
            self.together,
        )
        return entries, later

    def solve(self, first: FloatArray, rule: EntryRule) -> tuple[FloatArray, FloatArray]:
        """From the flows of the first stay, (roots, edges, cells, 2, subjects), find the entries and later flows."""
        graph, (entries, later) = self.graph, self._unknowns(first)
        system, integrand = (self._loop, self._is_filled), self._integrand(rule)
        _march_with_kernels(graph.source, graph.target, integrand, self.kernel, *system, first, entries, later)
        return entries, later

    def kernel_of(self, cell: int, rule: EntryRule) -> FloatArray:
        """Return the kernel of entries in one cell: (edges, this and later cells, 2, 2, subjects)."""
        _integrate_kernel(self._integrand(rule), cell, self.kernel)
        return self.kernel[:, : len(self.mesh) - 1 - cell]

    def _unknowns(self, first: FloatArray) -> tuple[FloatArray, FloatArray]:
        n_roots, _, n_cells, _, n = first.shape
        return aligned_zeros(n_roots, n_cells, 2 * self.graph.n_transient, n), aligned_zeros(*first.shape)

    def _integrand(self, rule: EntryRule) -> "_Integrand":
        moments = aligned_zeros(*self.kernel.shape[:2], 2, self.kernel.shape[-1])
        first_exit = self.graph.first_exit[: self.graph.n_transient + 1]
        points = (rule.first, rule.time, rule.weights)
        return first_exit, self.rates, self.clocks, np.array(self.mesh), points, self._room, moments, self.together


_Integrand = tuple[
    IntArray,
    FloatArray,
    tuple[bool, FloatArray, FloatArray],
    FloatArray,
    tuple[IntArray, FloatArray, FloatArray],
    tuple[IntArray, FloatArray, FloatArray],
    FloatArray,
    Together,
]


@compiled
def _moments_to_kernel(moments: FloatArray, width: float) -> None:
    """Turn the moments of the length of a stay into the exact kernel, in place.

    A stay of ``l + 1 - r`` cells, with r in (0, 1), ends l cells after its entry if that is at x < r, and otherwise
    one cell later. Integrating over x gives the polynomials in r below.
    """
    for edge in range(len(moments)):
        for lag in range(moments.shape[1] - 1, -1, -1):
            own, following = moments[edge, lag], moments[edge, min(lag + 1, moments.shape[1] - 1)]
            for s in range(own.shape[1]):
                r0, r1, r2, r3 = own[0, s], own[1, s] / width, 2 * own[2, s] / width**2, 6 * own[3, s] / width**3
                mass_tilt, tilt_mass, tilt_tilt = (r2 - r1) / 2, 6 * (r1 - r2), 6 * r2 - 3 * r1 - 2 * r3
                following[0, s] += r0 - r1  # at the last lag, this is overwritten below
                following[1, s] -= mass_tilt
                following[2, s] -= tilt_mass
                following[3, s] += r0 - tilt_tilt - tilt_mass
                own[0, s], own[1, s], own[2, s], own[3, s] = r1, mass_tilt, tilt_mass, tilt_tilt


@compiled
def _integrate_kernel(integrand: _Integrand, cell: int, kernel: FloatArray) -> None:
    """Sum over the rule's times of entry, following each stay exactly from there."""
    first_exit, rates, (jumps, cuts, duration_cuts), mesh, (first, time, weights), room, moments, together = integrand
    pieces, knots, work = room
    ends, n = mesh[cell + 1 :], 1 if together is None else rates.shape[3]
    for edge in range(len(kernel)):
        used = kernel[edge, : len(ends)].reshape(-1)
        for position in range(len(used)):
            used[position] = 0.0
    for point in range(first[cell], first[cell + 1]):
        count = split_stay(cuts, duration_cuts, time[point], 0.0, ends, pieces, knots)
        for node in range(len(first_exit) - 1):
            low, high = first_exit[node], first_exit[node + 1]
            exit_moments(rates[low:high], jumps, pieces[:count], knots, ends, work, moments[low:high], together)
        of_mass, of_tilt = weights[point, 0], weights[point, 1]
        for lag in range(len(ends)):
            width = ends[lag] - mesh[cell + lag]
            for edge in range(len(kernel) if width > 0 else 0):
                for s in range(n):
                    mass = moments[edge, lag, 0, s]
                    tilt = moments[edge, lag, 1, s] * (1 / width) - mass / 2
                    kernel[edge, lag, 0, 0, s] += of_mass * mass
                    kernel[edge, lag, 0, 1, s] += of_mass * tilt
                    kernel[edge, lag, 1, 0, s] += of_tilt * mass
                    kernel[edge, lag, 1, 1, s] += of_tilt * tilt


@compiled
def _march_with_kernels(
    source: IntArray,
    target: IntArray,
    integrand: _Integrand,
    kernel: FloatArray,
    loop: FloatArray,
    is_filled: BoolArray,
    first: FloatArray,
    entries: FloatArray,
    later: FloatArray,
) -> None:
    for cell in range(first.shape[2]):
        _integrate_kernel(integrand, cell, kernel)
        _march(source, target, kernel, cell, cell + 1, loop, is_filled, first, entries, later, integrand[7])


@compiled
def _march(
    source: IntArray,
    target: IntArray,
    kernel: FloatArray,
    begin: int,
    end: int,
    loop: FloatArray,
    is_filled: BoolArray,
    first: FloatArray,
    entries: FloatArray,
    later: FloatArray,
    together: Together,
) -> None:
    """Solve the cells from `begin` to `end`, which share a kernel. Unknown ``2 i + a`` is moment a of node i."""
    size, n = len(loop), 1 if together is None else loop.shape[2]
    # Write I - inflow K[0], and note which of its elements are not plain zeros.
    for i in range(size):
        for j in range(size):
            is_filled[i, j] = i == j
            for s in range(n):
                loop[i, j, s] = i == j
    for edge in range(len(source)):
        for ab in range(4 if 2 * target[edge] < size else 0):
            i, j = 2 * target[edge] + ab % 2, 2 * source[edge] + ab // 2
            is_filled[i, j] = True
            for s in range(n):
                loop[i, j, s] -= kernel[edge, 0, ab // 2, ab % 2, s]
    # Gauss-Jordan elimination, which keeps its multipliers in the places that it clears.
    for pivot in range(size):
        for i in range(size):
            if i != pivot and is_filled[i, pivot]:
                for s in range(n):
                    loop[i, pivot, s] /= loop[pivot, pivot, s]
                for j in range(pivot + 1, size):
                    if is_filled[pivot, j]:
                        is_filled[i, j] = True
                        for s in range(n):
                            loop[i, j, s] -= loop[i, pivot, s] * loop[pivot, j, s]

    for root in range(len(first)):
        for cell in range(begin, end):
            y = entries[root, cell]
            for edge in range(len(source)):
                for a in range(2 if 2 * target[edge] < size else 0):
                    i = 2 * target[edge] + a
                    for s in range(n):
                        y[i, s] += first[root, edge, cell, a, s] + later[root, edge, cell, a, s]
            for pivot in range(size):
                for i in range(size):
                    if i != pivot and is_filled[i, pivot]:
                        for s in range(n):
                            y[i, s] -= loop[i, pivot, s] * y[pivot, s]
            for i in range(size):
                for s in range(n):
                    y[i, s] /= loop[i, i, s]

            for edge in range(len(source)):
                i, own, flows = 2 * source[edge], kernel[edge], later[root, edge, cell:]
                for lag in range(len(flows)):
                    for b in range(flows.shape[1]):
                        for s in range(n):
                            flows[lag, b, s] += own[lag, 0, b, s] * y[i, s] + own[lag, 1, b, s] * y[i + 1, s]
