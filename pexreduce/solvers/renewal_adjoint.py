"""The adjoint pass when rates depend on the time in state: the backward renewal equations.

Write the functional as payments c on moves, and let U[j](u) be the value of entering node j at u. A move along an edge
e to j at u is then worth ``y[e](u) = c[e](u) + U[j](u)``. With G as in `renewal`,

    U[i](s) = sum over the exits e of i, of the integral of y[e](u) dG[e](s, u).

On a mesh, y is a straight line in each cell, and these equations are the transpose of those in `galerkin`. Given y, a
rate matters only through the stays that it applies to. Take a piece of a stay as in `exits`, let W be the value of
still being in the stay at its end, and let ``I[m][e]`` be the integral over it of ``v^m exp(-a v) y[e] dv``. The value
at its start, and the derivatives of that, are

    sum of h[e] I[0][e] + exp(-a w) W,        I[0][e] - sum of h[k] I[1][k] - w exp(-a w) W.

The gradient sums these over all pieces of all stays, weighted by the chance of reaching each. It is exact for the
solution on the mesh, which is halved for each subject until that solution is within half the tolerance of the next.
"""

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.exits import BIN, DURATION_INTERVAL, INTERVAL, phi, room_for_pieces, split_stay
from pexreduce.solvers.galerkin import Galerkin
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import count_reached, pick, subset
from pexreduce.solvers.measures import Functional
from pexreduce.solvers.renewal import fastest_rates, first_flows, halved, systems, with_cuts
from pexreduce.solvers.schedule import Schedule

_FIRST_CELLS = 10
_LEAST_TOLERANCE = 1e-6  # ample for a standard error, and the cost grows with the square of the cells


def renewal_gradient(
    graph: Graph, schedule: Schedule, functional: Functional, root: int, tolerance: float
) -> FloatArray:
    """Differentiate outputs that are sorted latest first by the values: (cells, outputs, edges, subjects)."""
    if schedule.jumps:
        raise NotImplementedError("There is no adjoint for cumulative hazards that jump on the reset clock.")
    (n_edges, n_intervals, n_durations, _), tolerance = schedule.values.shape, max(tolerance, _LEAST_TOLERANCE)
    found = np.zeros((schedule.n_subjects, n_intervals, n_durations, n_edges, len(functional)))
    horizon = functional.time[0]
    even = np.linspace(0, horizon, _FIRST_CELLS + 1)
    is_new = np.abs(even[:, None] - functional.time).min(axis=1) > horizon / _FIRST_CELLS / 4
    times = np.union1d(np.append(even[is_new], 0), functional.time)[:, None]
    fastest = fastest_rates(graph, schedule, horizon)
    for rate in np.unique(fastest):
        active = np.flatnonzero(fastest == rate)
        own = schedule.take(active)
        mesh = with_cuts(times, own)
        if (graph.target >= graph.n_transient).all():  # the first stay is the only one, and is exact on any mesh
            none = np.zeros((len(mesh) - 1, 2 * graph.n_transient, len(active)))
            found[active] = _backward(graph, own, functional, root, mesh, rate, none)
            continue
        entries, flows = _forward(graph, own, root, mesh, rate, times)
        while len(active):
            finer = halved(mesh, tolerance)
            finer_entries, finer_flows = _forward(graph, own, root, finer, rate, times)
            agrees = (np.abs(finer_flows - flows) < tolerance / 2 * np.maximum(flows, 1)).all(axis=(0, 1))
            if len(done := np.flatnonzero(agrees)):
                solution = (subset(mesh, done), rate, entries[..., done])
                found[active[done]] = _backward(graph, own.take(done), functional, root, *solution)
            going = np.flatnonzero(~agrees)
            active, own, mesh = active[going], own.take(going), subset(finer, going)
            entries, flows = finer_entries[..., going], finer_flows[..., going]
    return np.ascontiguousarray(found.reshape(len(found), -1, n_edges, len(functional)).transpose(1, 3, 2, 0))


def _forward(
    graph: Graph, schedule: Schedule, root: int, mesh: FloatArray, fastest: float, times: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the entries, (cells, 2 x nodes with exits, subjects), and the later flows by some of the knots."""
    flows = first_flows(graph, schedule, [root], mesh)
    entries = np.empty((1, len(mesh) - 1, 2 * graph.n_transient, schedule.n_subjects))
    for block, system in systems(graph, schedule, mesh, fastest):
        entries[..., block], flows[..., block] = system.solve(flows[..., block])
    return entries[0], pick(flows[0, :, :, 0].cumsum(axis=1), count_reached(mesh, times[1:]) - 2)


def _backward(
    graph: Graph,
    schedule: Schedule,
    functional: Functional,
    root: int,
    mesh: FloatArray,
    fastest: float,
    entries: FloatArray,
) -> FloatArray:
    """Return the gradient on one mesh: (subjects, intervals, duration intervals, edges, outputs)."""
    found = np.zeros((schedule.n_subjects, *schedule.values.shape[1:3], len(graph.source), len(functional)))
    duration = schedule.duration[0] + np.zeros(schedule.n_subjects)
    for block, system in systems(graph, schedule, mesh, fastest):
        rule = system.rule
        assert rule is not None
        cell = np.repeat(np.arange(len(system.mesh) - 1), np.diff(rule.first))
        at_points = entries[cell][..., block].reshape(len(cell), graph.n_transient, 2, -1)
        # The stay under way at the start comes first, and then those that begin at the rule's points.
        stays = np.zeros((at_points.shape[-1], 1 + len(cell), graph.n_transient))
        stays[:, 0, root], stays[:, 1:] = 1, np.einsum("pias,pa->spi", at_points, rule.weights)
        pieces, knots = room_for_pieces(system.rates, len(system.mesh))
        _sum_over_stays(
            graph.first_exit,
            system.rates.transpose(3, 1, 2, 0),
            system.cuts,
            system.duration_cuts,
            system.mesh,
            duration[block],
            np.append(0.0, rule.time),
            np.append(0, cell),
            stays,
            _move_values(graph, system, functional),
            (functional.time >= system.mesh[1:, None]).sum(axis=1),
            pieces,
            knots,
            np.empty((len(pieces), 7)),
            np.empty((2, len(functional))),
            found[block],
        )
    return found


def _move_values(graph: Graph, system: Galerkin, functional: Functional) -> FloatArray:
    """Return y as the worth of a unit of mass and of tilt: (subjects, edges, cells, 2, outputs)."""
    mesh, size, n = system.mesh, graph.n_transient, system.rates.shape[-1]
    level, slope = (each.T[:, None] for each in functional.as_payments(graph))
    counts, middle = mesh[1:, None] <= functional.time, (mesh[1:, None] + mesh[:-1, None]) / 2
    worth = np.empty((n, len(graph.source), len(mesh) - 1, 2, len(functional)))
    worth[..., 0, :] = counts * (level + slope * (functional.time - middle))
    worth[..., 1, :] = counts * slope * np.diff(mesh)[:, None]

    outflow, inner = graph.outflow[:size], np.flatnonzero(graph.target < size)
    for cell in reversed(range(len(mesh) - 1 if len(inner) else 0)):
        kernel = system.kernel_of(cell).transpose(4, 0, 2, 1, 3)  # subjects, edges, entry, lags, exit
        ahead = worth[:, :, cell:].reshape(*worth.shape[:2], -1, len(functional))
        known = outflow @ (kernel.reshape(*kernel.shape[:3], -1) @ ahead).reshape(n, len(graph.source), -1)
        loop = np.zeros((n, size, 2, size, 2))
        loop[:, graph.source[inner], :, graph.target[inner]] = kernel[:, inner, :, 0]
        inverse = np.linalg.inv(np.eye(2 * size) - loop.reshape(n, 2 * size, 2 * size))
        entering = (inverse @ known.reshape(n, 2 * size, -1)).reshape(n, size, 2, -1)
        worth[:, inner, cell] += entering[:, graph.target[inner]]
    return worth


@compiled
def _sum_over_stays(
    first_exit: IntArray,
    rates: FloatArray,  # (subjects, intervals, duration intervals, edges)
    cuts: FloatArray,
    duration_cuts: FloatArray,
    mesh: FloatArray,
    duration: FloatArray,
    entry: FloatArray,  # (points,)
    entry_cell: IntArray,
    stays: FloatArray,  # (subjects, points, nodes): how many begin
    worth: FloatArray,
    n_live: IntArray,  # (cells,): the outputs that have not ended
    pieces: IntArray,
    knots: FloatArray,
    integrals: FloatArray,
    work: FloatArray,
    found: FloatArray,
) -> None:
    for s in range(len(rates)):
        for point in range(len(entry)):
            first_cell, lasted = entry_cell[point], 0.0 if point else duration[s]
            count = split_stay(cuts, duration_cuts, entry[point], lasted, mesh[first_cell + 1 :], pieces, knots)
            for node in range(stays.shape[2]):
                if stays[s, point, node]:
                    exits = (first_exit[node], first_exit[node + 1])
                    own = (rates[s], exits, pieces[:count], first_cell, integrals)
                    _integrate_pieces(*own, knots, mesh, stays[s, point, node])
                    _go_back_through_stay(*own, worth[s], n_live, work, found[s])


@compiled
def _integrate_pieces(
    rates: FloatArray,
    exits: tuple[int, int],
    pieces: IntArray,
    first_cell: int,
    integrals: FloatArray,
    knots: FloatArray,
    mesh: FloatArray,
    reaching: float,
) -> None:
    """Describe each piece of a stay.

    The columns are the stays that reach it, the share that outlast it, I[0] and I[1] for a unit of each of y's two
    parts, and how fast that share falls with the total rate.
    """
    for piece in range(len(pieces)):
        cell, width, total = first_cell + pieces[piece, BIN], knots[piece + 1] - knots[piece], 0.0
        for edge in range(exits[0], exits[1]):
            total += rates[pieces[piece, INTERVAL], pieces[piece, DURATION_INTERVAL], edge]
        if width <= 0:
            integrals[piece, 0] = 0.0
            continue
        outlast, phi1, phi2, phi3, _ = phi(total * width)
        # These integrate 1, v and v^2 against exp(-a v).
        i0, i1, i2 = width * phi1, width**2 * (phi1 - phi2), width**3 * (phi1 - 2 * phi2 + 2 * phi3)
        fall = 1 / (mesh[cell + 1] - mesh[cell])
        begin = 1 / 2 - (knots[piece] - mesh[cell]) * fall  # the factor of y's tilt is begin - fall v
        integrals[piece, 0], integrals[piece, 1] = reaching, outlast
        integrals[piece, 2], integrals[piece, 3] = i0, begin * i0 - fall * i1
        integrals[piece, 4], integrals[piece, 5] = i1, begin * i1 - fall * i2
        integrals[piece, 6] = width * outlast
        reaching *= outlast


@compiled
def _go_back_through_stay(
    rates: FloatArray,
    exits: tuple[int, int],
    pieces: IntArray,
    first_cell: int,
    integrals: FloatArray,
    worth: FloatArray,
    n_live: IntArray,
    work: FloatArray,
    found: FloatArray,
) -> None:
    value, loss = work[0], work[1]  # W, and the part of the derivative that all exits share
    for f in range(len(value)):
        value[f] = 0.0
    for piece in range(len(pieces) - 1, -1, -1):
        reaching, outlast, delay = integrals[piece, 0], integrals[piece, 1], integrals[piece, 6]
        if not reaching:
            continue
        i, d, cell = pieces[piece, INTERVAL], pieces[piece, DURATION_INTERVAL], first_cell + pieces[piece, BIN]
        mass0, tilt0, mass1, tilt1 = integrals[piece, 2], integrals[piece, 3], integrals[piece, 4], integrals[piece, 5]
        for f in range(n_live[cell]):
            loss[f] = delay * value[f]
            value[f] *= outlast
        for edge in range(exits[0], exits[1]):
            rate = rates[i, d, edge]
            for f in range(n_live[cell]):
                value[f] += rate * (mass0 * worth[edge, cell, 0, f] + tilt0 * worth[edge, cell, 1, f])
                loss[f] += rate * (mass1 * worth[edge, cell, 0, f] + tilt1 * worth[edge, cell, 1, f])
        for edge in range(exits[0], exits[1]):
            for f in range(n_live[cell]):
                gain = mass0 * worth[edge, cell, 0, f] + tilt0 * worth[edge, cell, 1, f]
                found[i, d, edge, f] += reaching * (gain - loss[f])
