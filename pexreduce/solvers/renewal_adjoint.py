"""The adjoint pass when rates depend on the time in state: the backward renewal equations.

Write the functional as payments c on moves, and let U[j](u) be the value of entering node j at u. A move along an edge
e to j at u is then worth ``w[e](u) = c[e](u) + U[j](u)``. With G as in `renewal`,

    U[i](s) = sum over the exits e of i, of the integral of w[e](u) dG[e](s, u).

On a mesh, these are the transposed equations of `galerkin`. Given w, a rate matters only through the stays that it
applies to: the first, and those that begin later. Each is worth a weighted sum of its `exit_moments`. Take a piece of a
stay, of width v and with rates h. Let M[m] be its moments for a rate of 1, N[m] how fast these fall with the total
rate, and W the worth of all later pieces. The derivative by h[e] is

    sum over m of (weight[e, m] M[m] - sum over k of h[k] weight[k, m] N[m]) - v W.

N follows from ``phi[m]' = m phi[m + 1] - phi[m]``. The gradient sums this over all pieces of all stays. It is exact for
the solution on the mesh, which `renewal` chooses.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.solvers.exits import BIN, DURATION_INTERVAL, INTERVAL, about_end, phi, room_for_pieces, split_stay
from pexreduce.solvers.galerkin import Galerkin, reading_weights
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.kernels import kernel_weights
from pexreduce.solvers.lookup import ungrouped
from pexreduce.solvers.measures import Functional
from pexreduce.solvers.renewal import solutions, systems
from pexreduce.solvers.schedule import Schedule

_LEAST_TOLERANCE = 1e-6  # ample for a standard error, and the cost grows with the square of the cells


class _Stays(NamedTuple):
    """Stays whose exits are counted in the bins of one mesh, from the bin in which they begin."""

    subject: IntArray
    bin: IntArray
    entry: FloatArray
    duration: FloatArray
    number: FloatArray  # of stays like each: (stays, nodes with exits)

    @classmethod
    def at_start(cls, duration: FloatArray, number: FloatArray) -> "_Stays":
        n = len(duration)
        return cls(np.arange(n), np.zeros(n, dtype=np.int64), np.zeros(n), duration, np.tile(number, (n, 1)))


def renewal_gradient(
    graph: Graph, schedule: Schedule, functional: Functional, root: int, tolerance: float
) -> FloatArray:
    """Differentiate outputs that are sorted latest first by the values: (cells, outputs, edges, subjects)."""
    if schedule.jumps:
        raise NotImplementedError("There is no adjoint for cumulative hazards that jump on the reset clock.")
    (n_edges, n_intervals, n_durations, _), n = schedule.values.shape, schedule.n_subjects
    found = np.zeros((n, n_intervals * n_durations, n_edges, len(functional)))
    times, place = np.unique(functional.time, return_inverse=True)

    # The payments at the end of the first stay need no mesh.
    level, slope = (each.T[:, None] for each in functional.as_payments(graph))
    remaining = functional.time - times[:, None]
    weights = np.stack([(remaining >= 0) * (level + slope * remaining), (remaining >= 0) * slope], axis=2)
    _add(found, graph, schedule, _first_stays(graph, schedule, root), times[:, None], functional, weights[None])

    if (graph.target < graph.n_transient).any():
        from_root = replace(graph, roots=[root])
        for solved in solutions(from_root, schedule, times, "flow", max(tolerance, _LEAST_TOLERANCE)):
            outputs = np.flatnonzero((place >= solved.times.start) & (place < solved.times.stop))
            agreed, own = solved.agreed[place[outputs] - solved.times.start], schedule.take(solved.subjects)
            for block, system in systems(graph, own, solved.mesh, solved.fastest, len(outputs)):
                part = found[solved.subjects[block], ..., outputs[0] : outputs[-1] + 1]
                _add_later_moves(part, system, functional.take(outputs), root, agreed[:, block])
                found[solved.subjects[block], ..., outputs[0] : outputs[-1] + 1] = part
    return found.transpose(1, 3, 2, 0)


def _first_stays(graph: Graph, schedule: Schedule, root: int) -> _Stays:
    return _Stays.at_start(schedule.duration[0] + np.zeros(schedule.n_subjects), np.eye(graph.n_transient)[root])


def _add_later_moves(found: FloatArray, system: Galerkin, functional: Functional, root: int, counts: BoolArray) -> None:
    """Add the gradient of the payments at the ends of later stays, for the (outputs, subjects) that count."""
    graph, schedule, mesh, n = system.graph, system.schedule, system.mesh, system.schedule.n_subjects
    level, slope = (each[..., None, None] for each in functional.as_payments(graph))
    flow, area = (reading_weights(mesh, functional.time, integrated)[:, :, None] for integrated in (False, True))
    payments = level * flow + slope * area
    # Subjects come first and outputs last: (subjects, edges, cells, 2, outputs).
    worth: FloatArray = np.ascontiguousarray(ungrouped(system.backwards(payments)).transpose(4, 1, 2, 3, 0))
    entering = worth - payments.transpose(0, 2, 3, 4, 1)
    if not counts.all():
        worth *= counts.T[:, None, None, None]
        entering *= counts.T[:, None, None, None]
    _add(found, graph, schedule, _first_stays(graph, schedule, root), mesh[1:], functional, _of_moments(entering, mesh))

    entries = ungrouped(system.forwards([root])[0])[0].reshape(len(mesh) - 1, -1, 2, n).transpose(3, 1, 0, 2)
    if system.rule is None:  # all stays in one node are alike, so one of them can stand for the others
        stays = _Stays.at_start(np.zeros(n), np.ones(graph.n_transient))
        weights = _of_exact_kernel(entries[:, graph.source], worth, mesh[1, 0])
    else:
        first, time, of_entries = system.rule
        group, cell = np.divmod(np.repeat(np.arange(len(first) - 1), np.diff(first)), len(mesh) - 1)
        subject, point = np.divmod(np.arange(n // mesh.shape[1] * len(time)), len(time))
        subject, cell = subject + group[point], cell[point]
        number = np.einsum("pia,pa->pi", entries[subject, :, cell], of_entries[point])
        stays, weights = _Stays(subject, cell, time[point], np.zeros(len(point)), number), _of_moments(worth, mesh)
    _add(found, graph, schedule, stays, mesh[1:], functional, weights)


def _of_moments(worth: FloatArray, mesh: FloatArray) -> FloatArray:
    """Turn the worth of masses and tilts into that of the moments of orders 0 and 1, in place."""
    widths = np.diff(mesh, axis=0).T[:, None, :, None]
    worth[..., 0, :] -= worth[..., 1, :] / 2
    worth[..., 1, :] /= np.where(widths > 0, widths, 1)
    return worth


def _of_exact_kernel(entries: FloatArray, worth: FloatArray, width: float) -> FloatArray:
    """Weigh the moments of a stay by the entries, (subjects, edges, cells, 2), and by what their exits are worth."""
    n, n_edges, n_cells, _, n_outputs = worth.shape
    before, own = kernel_weights(width).reshape(2, 2, 2, 4).transpose(2, 0, 1, 3).reshape(2, 2, 8)
    # How a moment at lag l shows in the flows of cell c + l: (subjects, edges, orders, cells x 2).
    shown = (entries.reshape(-1, 2) @ own).reshape(n, n_edges, n_cells, 8)
    shown[:, :, 1:] += (entries.reshape(-1, 2) @ before).reshape(shown.shape)[:, :, :-1]
    shown, worth = shown.reshape(n, n_edges, -1, 4).swapaxes(2, 3), worth.reshape(n, n_edges, -1, n_outputs)
    weights = np.empty((n, n_edges, n_cells, 4, n_outputs))
    for lag in range(n_cells):
        np.matmul(shown[..., : 2 * (n_cells - lag)], worth[:, :, 2 * lag :], out=weights[:, :, lag])
    return weights


def _add(
    found: FloatArray,
    graph: Graph,
    schedule: Schedule,
    stays: _Stays,
    ends: FloatArray,  # of the bins: (bins, subjects or 1)
    functional: Functional,
    weights: FloatArray,  # of the moments: (subjects or 1, edges, bins, 2 or 4 orders, outputs)
) -> None:
    """Add the gradient of some stays' worth to `found`: (subjects, cells, edges, outputs)."""
    begins = np.vstack([np.zeros(ends.shape[1]), ends[:-1]]).min(axis=1)
    rates, each = schedule.dense(), np.zeros((schedule.n_subjects, 1))
    pieces, knots = room_for_pieces(rates, len(ends))
    _back_through_stays(
        graph.first_exit,
        rates.transpose(3, 1, 2, 0),
        schedule.cuts.T + each,
        schedule.duration_cuts.astype(float),
        ends.T + each,
        (functional.time > begins[:, None]).sum(axis=1),
        *stays,
        weights,
        pieces,
        knots,
        np.empty((len(pieces), 2, 4)),
        np.empty((2, len(functional))),
        found,
    )


@compiled
def _back_through_stays(
    first_exit: IntArray,
    rates: FloatArray,  # (subjects, intervals, duration intervals, edges)
    cuts: FloatArray,
    duration_cuts: FloatArray,
    ends: FloatArray,
    n_live: IntArray,  # (bins,): the outputs that have not ended
    subject: IntArray,
    first_bin: IntArray,
    entry: FloatArray,
    duration: FloatArray,
    number: FloatArray,
    weights: FloatArray,
    pieces: IntArray,
    knots: FloatArray,
    moments: FloatArray,  # (pieces, 2, 4): M and N, times the stays that reach each piece
    work: FloatArray,
    found: FloatArray,
) -> None:
    later, loss = work[0], work[1]  # W, and the part of the derivative that all exits share
    for stay in range(len(subject)):
        s, skipped = subject[stay], first_bin[stay]
        weight = weights[s if len(weights) > 1 else 0]
        n_pieces = split_stay(cuts[s], duration_cuts, entry[stay], duration[stay], ends[s, skipped:], pieces, knots)
        for node in range(number.shape[1]):
            reaching, low, high = number[stay, node], first_exit[node], first_exit[node + 1]
            if not reaching:
                continue
            for piece in range(n_pieces):
                v, rest = knots[piece + 1] - knots[piece], ends[s, skipped + pieces[piece, BIN]] - knots[piece + 1]
                total = 0.0
                for edge in range(low, high):
                    total += rates[s, pieces[piece, INTERVAL], pieces[piece, DURATION_INTERVAL], edge]
                outlast, phi1, phi2, phi3, phi4, phi5 = phi(total * v)
                own = about_end(reaching * v, (phi1, phi2, phi3, phi4), v, rest)
                slopes = (phi1 - phi2, phi2 - 2 * phi3, phi3 - 3 * phi4, phi4 - 4 * phi5)
                falls = about_end(reaching * v * v, slopes, v, rest)
                for m in range(4):
                    moments[piece, 0, m], moments[piece, 1, m] = own[m], falls[m]
                reaching *= outlast

            for f in range(len(later)):
                later[f] = 0.0
            for piece in range(n_pieces - 1, -1, -1):
                i, d, bin = pieces[piece, INTERVAL], pieces[piece, DURATION_INTERVAL], skipped + pieces[piece, BIN]
                v, cell, live = knots[piece + 1] - knots[piece], i * rates.shape[2] + d, n_live[bin]
                for f in range(live):
                    loss[f] = v * later[f]
                for edge in range(low, high):
                    rate = rates[s, i, d, edge]
                    for m in range(0, weight.shape[2], 2):
                        m0, m1 = moments[piece, 0, m], moments[piece, 0, m + 1]
                        n0, n1 = rate * moments[piece, 1, m], rate * moments[piece, 1, m + 1]
                        for f in range(live):
                            w0, w1 = weight[edge, bin, m, f], weight[edge, bin, m + 1, f]
                            found[s, cell, edge, f] += m0 * w0 + m1 * w1
                            later[f] += rate * (m0 * w0 + m1 * w1)
                            loss[f] += n0 * w0 + n1 * w1
                for edge in range(low, high):
                    for f in range(live):
                        found[s, cell, edge, f] -= loss[f]
