"""State probabilities when rates depend on the forward clock alone: Kolmogorov's forward equation.

Over each of the `pieces`, of width w and with rates h, `exponential` gives the state probabilities at its end and
their mean m. The time in node i grows by ``w m[i]``, and the flow along an edge from i by ``w h m[i]``. A piece with a
load above 1 is split evenly or, where that is cheaper, takes scaling and squaring.
"""

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.exponential import fill_generator, multiply, n_terms, series, square
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import aligned_zeros, pick
from pexreduce.solvers.measures import Measure, size_of
from pexreduce.solvers.pieces import STIFF, Pieces, stiff_apart
from pexreduce.solvers.schedule import Schedule


def solve_markov(graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure) -> FloatArray:
    """Return the measure as (roots, nodes or edges, times, subjects)."""
    result = np.empty((len(graph.roots), size_of(graph, measure), len(times), schedule.n_subjects))
    if not len(graph.source):  # each root keeps its subjects
        result[:] = np.eye(len(graph.nodes))[graph.roots, : result.shape[1], None, None]
        return result * times[:, None] if measure == "time" else result
    for subjects, pieces in stiff_apart(graph, schedule, times):
        kept, place = np.unique(pieces.passed, return_inverse=True)
        found = propagate(graph, pieces, graph.roots, kept, measure)
        found = pick(found, place.reshape(pieces.passed.shape))
        if found.shape == result.shape:
            return found
        result[..., subjects] = found
    return result


def propagate(graph: Graph, pieces: Pieces, roots: list[int], kept: IntArray, measure: Measure) -> FloatArray:
    """Return the measure after each of the numbers of pieces in `kept`: (roots, nodes or edges, kept, subjects)."""
    (n_edges, n), size, loads = pieces.risk.shape, len(graph.nodes), pieces.loads
    splits = np.maximum(np.ceil(loads), 1)
    halvings = np.ceil(np.log2(4 * splits))
    series_cost = 16 * (n_edges + size)
    is_squared = (loads > STIFF) & (size * series_cost + 2 * halvings * size**3 < len(roots) * splits * series_cost)
    splits, halvings = np.where(is_squared, 1, splits), np.where(is_squared, halvings, 0)
    shares = 0.5**halvings / splits

    probability = aligned_zeros(len(roots), size, n)
    probability[range(len(roots)), roots] = 1
    result = np.empty((len(roots), size_of(graph, measure), len(kept), n))
    _propagate(
        graph.source,
        graph.target,
        pieces.values,
        pieces.row,
        pieces.risk,
        pieces.widths * shares[:, None],
        np.stack([n_terms(loads * shares), splits, halvings], axis=1).astype(np.int64),
        kept,
        size if measure == "time" else graph.n_transient,
        measure == "time",
        measure == "flow",
        probability,
        probability if measure == "probability" else aligned_zeros(*result.shape[:2], n),
        aligned_zeros(n_edges, n),
        aligned_zeros(4, size, n),
        aligned_zeros(3, size, size, n) if is_squared.any() else None,
        result,
    )
    return result


@compiled
def _propagate(
    source: IntArray,
    target: IntArray,
    values: FloatArray,
    row: IntArray,
    risk: FloatArray,
    widths: FloatArray,  # of the parts into which each piece is split or halved
    plan: IntArray,  # for each piece: terms of the series, splits, halvings
    kept: IntArray,
    n_rows: int,  # the nodes whose mean is needed
    tracks_time: bool,
    tracks_flow: bool,
    probability: FloatArray,
    tracked: FloatArray,
    amount: FloatArray,  # w h of each edge
    work: FloatArray,
    matrices: FloatArray | None,  # without them, numba leaves squaring out of the compiled code
    result: FloatArray,
) -> None:
    total, mean, after, width, n, place = work[0], work[1], work[2], work[3, 0], risk.shape[1], 0
    for piece in range(len(row) + 1):
        if place < len(kept) and kept[place] == piece:
            for root in range(len(tracked)):
                for key in range(tracked.shape[1]):
                    for s in range(n):
                        result[root, key, place, s] = tracked[root, key, s]
            place += 1
        if piece == len(row):
            break
        for s in range(n):
            width[s] = widths[piece, s if widths.shape[1] > 1 else 0]
        fill_generator(source, target, values, row[piece], risk, width, amount, total)
        terms, splits, halvings = plan[piece, 0], plan[piece, 1], plan[piece, 2]
        if matrices is not None and halvings:
            square(source, target, amount, total, terms, halvings, mean, matrices)
        scale = 2.0**halvings

        for root in range(len(probability)):
            before = probability[root]
            for _ in range(splits):
                if matrices is not None and halvings:
                    multiply(before, matrices[0], mean)
                    multiply(before, matrices[1], after)
                else:
                    series(source, target, amount, total, terms, n_rows, before, mean, after)
                for node in range(len(before)):
                    for s in range(n):
                        before[node, s] = after[node, s]
                if tracks_time or tracks_flow:
                    for key in range(tracked.shape[1]):
                        weight, occupied = (amount[key], source[key]) if tracks_flow else (width, key)
                        for s in range(n):
                            tracked[root, key, s] += scale * weight[s] * mean[occupied, s]
