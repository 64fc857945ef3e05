"""The renewal equations on one mesh, by a discontinuous Galerkin method. `renewal` states the equations.

Within a cell of the mesh, let x run from 0 to 1. The flow along an edge in that cell is described by two numbers,

    mass = integral of dF,        tilt = integral of (1/2 - x) dF,

and is replaced by the straight-line density that has the same two: ``mass + 12 tilt (1/2 - x)``. This keeps the number
of moves and their mean time, so the method copes with stays that are far shorter than a cell.

The *kernel* K[e, l, a, b] is moment b (0 for mass, 1 for tilt) of the exits along e that come l cells after an entry
with a unit of moment a. With y[c] the entries into each node in cell c, and f[c] the exits from the first stay,

    y[c] = inflow (f[c] + sum over l > 0 of K[l] y[c - l] + K[0] y[c]).

Cell by cell, that is a small linear system for y[c]. With cuts on the forward clock, K also depends on the cell of
entry. Subjects lie along the last axis, and share cuts and mesh.
"""

from dataclasses import dataclass, replace

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.solvers.exits import Together, exit_moments, room_for_pieces, split_stay
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import aligned_zeros
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn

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
    """The equations of subjects who share their cuts.

    With a rule for the times of entry, the mesh needs a knot at every forward cut. Without one, rates must depend on
    the duration alone and the mesh must be even: all cells then share one kernel, which is exact.
    """

    def __init__(
        self, graph: Graph, schedule: Schedule, mesh: FloatArray, rule: EntryRule | None, together: Together
    ) -> None:
        self.graph, self.mesh, self.rule, self.rates = graph, mesh, rule, np.ascontiguousarray(schedule.dense())
        self.cuts, self.duration_cuts = schedule.cuts[:, 0].astype(float), schedule.duration_cuts.astype(float)
        n_edges, n_cells, n, size = len(graph.source), len(mesh) - 1, schedule.n_subjects, 2 * graph.n_transient
        self._kernel, self._together = aligned_zeros(n_edges, n_cells, 2, 2, n), together
        self._loop, self._is_filled = np.empty((size, size, n)), np.empty((size, size), dtype=bool)
        self._integrand: _Integrand | None = None
        if rule is None:
            moments, new = self._kernel.reshape(n_edges, n_cells, 4, n), replace(schedule, duration=np.zeros((1, 1)))
            for edges in map(graph.exits, range(graph.n_transient)):
                moments[edges] = Sojourn.of(new, edges).moments(mesh[1:, None], 4)
            self._fresh = mass_and_tilt(moments[:, :, :2].copy(), mesh[:, None])
            _moments_to_kernel(moments, mesh[1])
        else:
            first_exit, points = graph.first_exit[: graph.n_transient + 1], (rule.first, rule.time, rule.weights)
            room = (*room_for_pieces(self.rates, n_cells), aligned_zeros(7, n), aligned_zeros(n_edges, n_cells, 2, n))
            clocks = (schedule.jumps, self.cuts, self.duration_cuts)
            self._integrand = first_exit, self.rates, clocks, np.array(mesh), points, room

    def fresh_flows(self) -> FloatArray:
        """Return f for a first stay that has only just begun. Without a rule, finding the kernel gave it too."""
        first = np.zeros((len(self.graph.roots), *self._fresh.shape))
        for flows, edges in zip(first, map(self.graph.exits, self.graph.roots), strict=True):
            flows[edges] = self._fresh[edges]
        return first

    def solve(self, first: FloatArray) -> tuple[FloatArray, FloatArray]:
        """From f, (roots, edges, cells, 2, subjects), find y, (roots, cells, 2 x nodes, subjects), and later flows."""
        return self._march(first, 0, len(self.mesh) - 1)

    def kernel_of(self, cell: int) -> FloatArray:
        """Return the kernel of entries in one cell: (edges, this and later cells, 2, 2, subjects)."""
        self._march(np.empty((0, *self._kernel.shape[:3], self._kernel.shape[4])), cell, cell + 1)  # with no roots
        return self._kernel[:, : len(self.mesh) - 1 - cell]

    def _march(self, first: FloatArray, begin: int, end: int) -> tuple[FloatArray, FloatArray]:
        n_roots, _, n_cells, _, n = first.shape
        entries, later = aligned_zeros(n_roots, n_cells, len(self._loop), n), aligned_zeros(*first.shape)
        system = (self._integrand, self._kernel, self._loop, self._is_filled)
        _march(self.graph.source, self.graph.target, *system, begin, end, first, entries, later, self._together)
        return entries, later


_Integrand = tuple[
    IntArray,
    FloatArray,
    tuple[bool, FloatArray, FloatArray],
    FloatArray,
    tuple[IntArray, FloatArray, FloatArray],
    tuple[IntArray, FloatArray, FloatArray, FloatArray],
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
def _integrate_kernel(integrand: _Integrand, cell: int, kernel: FloatArray, together: Together) -> None:
    """Sum over the rule's times of entry, following each stay exactly from there."""
    first_exit, rates, (jumps, cuts, duration_cuts), mesh, (first, time, weights), room = integrand
    pieces, knots, work, moments = room
    ends, n = mesh[cell + 1 :], 1 if together is None else rates.shape[3]
    for edge in range(len(kernel)):
        for lag in range(len(ends)):
            for ab in range(2 * kernel.shape[2]):
                for s in range(n):
                    kernel[edge, lag, ab // 2, ab % 2, s] = 0.0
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
def _march(
    source: IntArray,
    target: IntArray,
    integrand: _Integrand | None,  # None if the kernel is given, for all cells
    kernel: FloatArray,
    loop: FloatArray,
    is_filled: BoolArray,
    begin: int,
    end: int,
    first: FloatArray,
    entries: FloatArray,
    later: FloatArray,
    together: Together,
) -> None:
    """Solve the cells from `begin` to `end` in turn. Unknown ``2 i + a`` is moment a of the entries into node i."""
    size, n = len(loop), 1 if together is None else loop.shape[2]
    for cell in range(begin, end):
        if integrand is not None:
            _integrate_kernel(integrand, cell, kernel, together)
        if integrand is not None or cell == begin:
            # Write I - inflow K[0], and note which of its elements are not plain zeros.
            for i in range(size):
                for j in range(size):
                    is_filled[i, j] = i == j
                    for s in range(n):
                        loop[i, j, s] = i == j
            for edge in range(len(source)):
                for ab in range(4 if 2 * target[edge] < size else 0):
                    a, b = ab // 2, ab % 2
                    i, j = 2 * target[edge] + b, 2 * source[edge] + a
                    is_filled[i, j] = True
                    for s in range(n):
                        loop[i, j, s] -= kernel[edge, 0, a, b, s]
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

        for root in range(len(first)):
            y = entries[root, cell]
            for edge in range(len(source)):  # what arrives from the first stay and from earlier cells
                for b in range(2 if 2 * target[edge] < size else 0):
                    i = 2 * target[edge] + b
                    for s in range(n):
                        y[i, s] += first[root, edge, cell, b, s] + later[root, edge, cell, b, s]
            for pivot in range(size):  # the same elimination, on the right-hand side
                for i in range(size):
                    for s in range(n if i != pivot and is_filled[i, pivot] else 0):
                        y[i, s] -= loop[i, pivot, s] * y[pivot, s]
            for i in range(size):
                for s in range(n):
                    y[i, s] /= loop[i, i, s]
            for edge in range(len(source)):  # where these entries leave again
                i, own, flows = 2 * source[edge], kernel[edge], later[root, edge, cell:]
                for lag in range(len(flows)):
                    for b in range(flows.shape[1]):
                        for s in range(n):
                            flows[lag, b, s] += own[lag, 0, b, s] * y[i, s] + own[lag, 1, b, s] * y[i + 1, s]
