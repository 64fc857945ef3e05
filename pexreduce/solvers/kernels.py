"""Where entries into a state during one cell of a time mesh leave it again.

Within a cell, the cumulative flow along an edge is a parabola. Two numbers give it: the *mass* that passes, and the
*bulge*, by which its mean exceeds the mean of its ends. A kernel maps the mass and bulge of entries in one cell to
those of exits in this and each later cell, with shape (2 of the entry, 2 of the exit, edges, cells, subjects).
"""

from collections.abc import Callable

import numpy as np

from pexreduce.core.types import FloatArray
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.schedule import Schedule

Kernel = Callable[[int], FloatArray]

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(3)


def mass_and_bulge(flow: FloatArray, integral: FloatArray, widths: FloatArray) -> FloatArray:
    """Describe each cell, from a cumulative flow and its integral at the knots: (2, edges, cells, subjects)."""
    cells = np.empty((2, len(flow), flow.shape[1] - 1, flow.shape[2]))
    np.subtract(flow[:, 1:], flow[:, :-1], out=cells[0])
    np.subtract(integral[:, 1:], integral[:, :-1], out=cells[1])
    cells[1] /= np.where(widths > 0, widths, 1)
    cells[1] -= flow[:, :-1] + cells[0] / 2
    return cells if widths.all() else cells * (widths > 0)


class ResetKernels:
    """Exact kernels for rates that depend on the duration alone. On an even mesh, all cells share one."""

    def __init__(self, graph: Graph, schedule: Schedule, horizon: float) -> None:
        self.stays = [
            schedule.sojourn(graph.exits(node), horizon, np.zeros((1, 1))) for node in range(graph.n_transient)
        ]

    def __call__(self, mesh: FloatArray) -> Kernel:
        """Return the kernel of each cell of an even mesh."""
        width = mesh[1, 0]
        integrals = [
            np.concatenate(each) for each in zip(*(stay.incidence(mesh, 3) for stay in self.stays), strict=True)
        ]
        # Averaging over the time of entry raises the order of integration by one for the mass, and two for the bulge.
        means = {order: np.diff(integrals[order], axis=1, prepend=0) / width for order in (1, 2, 3)}
        bulges = {
            order: 6 * ((2 * integrals[order] / width - means[order]) - 2 * means[order + 1] / width)
            for order in (1, 2)
        }
        shared = np.stack([mass_and_bulge(each[1], each[2], np.diff(mesh, axis=0)) for each in (means, bulges)])
        return lambda cell: shared[..., : len(mesh) - 1 - cell, :]


class TwoClockKernels:
    """Kernels by Gauss's rule over the time of entry. Each stay is followed exactly from there."""

    def __init__(self, graph: Graph, schedule: Schedule, fastest: float) -> None:
        self.graph, self.schedule, self.fastest = graph, schedule, fastest

    def __call__(self, mesh: FloatArray) -> Kernel:
        """Return the kernel of each cell of a mesh that has a knot at every forward cut."""
        return lambda cell: self._kernel(mesh[cell:])

    def _kernel(self, mesh: FloatArray) -> FloatArray:
        widths, graph = np.diff(mesh, axis=0), self.graph
        sums = np.zeros((2, 2, len(graph.source), len(mesh), self.schedule.n_subjects))
        for left, weight in zip(*self._rule(widths[:1]), strict=True):  # the share of the cell left at entry
            entry = mesh[1:2] - left * widths[:1]
            at = mesh[1:] - mesh[1:2] + left * widths[:1]
            for node in range(graph.n_transient):
                edges = graph.exits(node)
                for order, values in enumerate(self.schedule.sojourn(edges, at.max(), entry).incidence(at, 1)):
                    sums[0, order, edges, 1:] += values * weight
                    sums[1, order, edges, 1:] += values * (weight * 6 * (2 * left - 1))
        return np.stack([mass_and_bulge(flow, integral, widths) for flow, integral in sums])

    def _rule(self, width: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return points and weights on [0, 1]. With short stays, only entries near the cell's end outlast it."""
        panels = np.array([[0.0], [1.0]])
        if (load := self.fastest * width.max()) > 2:
            width = np.where(width > 0, width, width.max())
            halves = 0.5 ** np.arange(np.ceil(np.log2(load)), -1, -1)[:, None] + 0 * width
            halves = np.where(halves * width * self.fastest > 0.5, halves, 0)
            halves[-1] = 1
            kinks = self.schedule.duration_cuts[self.schedule.duration_cuts < width.max(), None] / width
            kinks = np.where((kinks < 1) & (self.fastest * width > 2), kinks, 0)
            panels = np.sort(np.concatenate([0 * width, halves, kinks]), axis=0)
        sizes = np.diff(panels, axis=0)
        used = sizes.any(axis=1)
        points = panels[:-1][used, None] + sizes[used, None] * (_POINTS[:, None] + 1) / 2
        return points.reshape(-1, 1, panels.shape[1]), (sizes[used, None] * _WEIGHTS[:, None] / 2).reshape(
            -1, 1, panels.shape[1]
        )
