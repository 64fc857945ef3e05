"""State probabilities when rates depend on the forward clock alone: Kolmogorov's forward equation.

The cuts and the times asked for split time into pieces. Over a piece of width w the rates h are constant. Let A be
the generator times w: ``A[i, j] = w h`` for an edge from i to j, and each row sums to 0. The row vector p of state
probabilities then has, over the piece,

    mean  m = p (I + A / 2! + A^2 / 3! + ...)        and end  p exp(A) = p + m A.

The time in node i grows by ``w m[i]``, and the flow along an edge from i by ``w h m[i]``. The series is summed by
Horner's rule, to rounding error, over the list of edges. Its length depends on the *load*, the largest ``-A[i, i]``.
A piece with a load above 1 is split evenly or, where that is cheaper, takes scaling and squaring.

Subjects lie along the last axis of every array, so that the processor works on several at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import factorial

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import aligned_zeros, count_reached, join, pick
from pexreduce.solvers.quantity import Quantity, size_of
from pexreduce.solvers.schedule import Schedule

STIFF = 8.0  # subjects with a larger load are solved apart, so that they do not slow the others
_MOST_MATRIX_VALUES = 200_000
# The largest load for which so many terms of the series reach rounding error.
_REACH = np.array([(factorial(terms + 2) * 1e-14) ** (1 / (terms + 1)) / 2 for terms in range(30)])


@dataclass(frozen=True, eq=False)
class Pieces:
    """Spans of time with constant rates. In piece k, these are ``values[:, row[k]] * risk``."""

    interval: IntArray  # (pieces, subjects or 1): of the schedule
    widths: FloatArray  # (pieces, subjects or 1)
    values: FloatArray  # (edges, rows, subjects or 1)
    row: IntArray  # (pieces,)
    risk: FloatArray  # (edges, subjects)
    loads: FloatArray  # (pieces,): a bound for all subjects
    passed: IntArray  # (times, subjects or 1): how many pieces lie before each time

    @classmethod
    def of(cls, graph: Graph, schedule: Schedule, times: FloatArray) -> "Pieces":
        """Split time up to the last of the sorted times."""
        at, cuts, values = times[:, None], schedule.cuts, schedule.values[:, :, 0]
        ahead = cuts[(cuts <= 0).all(axis=1).sum() : (cuts < times[-1]).any(axis=1).sum()]
        knots = join(np.zeros((1, 1)), ahead.clip(0, times[-1]), at)
        knots = np.unique(knots)[:, None] if knots.shape[1] == 1 else np.sort(knots, axis=0)
        interval = count_reached(cuts, knots)[:-1]
        row = interval[:, 0]
        if knots.shape[1] > 1:
            values, row = pick(values, interval), np.arange(len(interval))
        risk = aligned_zeros(len(values), schedule.n_subjects)
        risk += 1 if schedule.risk is None else schedule.risk
        widths, largest = np.diff(knots, axis=0), values.max(axis=2)[:, row] * risk.max(axis=1, keepdims=True)
        loads = (graph.outflow @ largest).max(axis=0) * widths.max(axis=1)
        return cls(interval, widths, values, row, risk, loads, count_reached(knots, at) - 1)

    def subject_loads(self, graph: Graph) -> FloatArray:
        """Bound the load of each subject, over all pieces."""
        largest = (self.values[:, self.row] * self.widths).max(axis=1) * self.risk
        loads: FloatArray = (graph.outflow @ largest).max(axis=0)
        return loads


def n_terms(loads: FloatArray) -> IntArray:
    """Return the highest power of A that the series needs, for loads up to 1."""
    return np.maximum(np.searchsorted(_REACH, loads), 1)


def stiff_apart(graph: Graph, schedule: Schedule, times: FloatArray) -> Iterator[tuple[IntArray | slice, Pieces]]:
    """Yield groups of subjects with their pieces: all together, unless some are stiff."""
    pieces = Pieces.of(graph, schedule, times)
    if pieces.loads.max(initial=0) <= STIFF:
        yield slice(None), pieces
        return
    is_stiff = pieces.subject_loads(graph) > STIFF
    stiff, size = np.flatnonzero(is_stiff), max(_MOST_MATRIX_VALUES // len(graph.nodes) ** 2, 1)
    for subjects in [np.flatnonzero(~is_stiff), *np.split(stiff, range(size, len(stiff), size))]:
        if len(subjects):
            yield subjects, Pieces.of(graph, schedule.take(subjects), times)


def solve_markov(graph: Graph, schedule: Schedule, times: FloatArray, quantity: Quantity) -> FloatArray:
    """Return the quantity as (roots, nodes or edges, times, subjects)."""
    result = np.empty((len(graph.roots), size_of(graph, quantity), len(times), schedule.n_subjects))
    for subjects, pieces in stiff_apart(graph, schedule, times):
        kept, place = np.unique(pieces.passed, return_inverse=True)
        found = propagate(graph, pieces, graph.roots, kept, quantity)
        found = pick(found, place.reshape(pieces.passed.shape))
        if found.shape == result.shape:
            return found
        result[..., subjects] = found
    return result


def propagate(graph: Graph, pieces: Pieces, roots: list[int], kept: IntArray, quantity: Quantity) -> FloatArray:
    """Return the quantity after each of the numbers of pieces in `kept`: (roots, nodes or edges, kept, subjects)."""
    (n_edges, n), size, loads = pieces.risk.shape, len(graph.nodes), pieces.loads
    splits = np.maximum(np.ceil(loads), 1)
    halvings = np.ceil(np.log2(4 * splits))
    series_cost = 16 * (n_edges + size)
    is_squared = (loads > STIFF) & (size * series_cost + 2 * halvings * size**3 < len(roots) * splits * series_cost)
    splits, halvings = np.where(is_squared, 1, splits), np.where(is_squared, halvings, 0)
    shares = 0.5**halvings / splits

    probability = aligned_zeros(len(roots), size, n)
    probability[range(len(roots)), roots] = 1
    result = np.empty((len(roots), size_of(graph, quantity), len(kept), n))
    _propagate(
        graph.source,
        graph.target,
        pieces.values,
        pieces.row,
        pieces.risk,
        pieces.widths * shares[:, None],
        np.stack([n_terms(loads * shares), splits, halvings], axis=1).astype(np.int64),
        kept,
        size if quantity == "time" else graph.n_transient,
        quantity == "time",
        quantity == "flow",
        probability,
        probability if quantity == "probability" else aligned_zeros(*result.shape[:2], n),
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
            _square(source, target, amount, total, terms, halvings, mean, matrices)
        scale = 2.0**halvings

        for root in range(len(probability)):
            before = probability[root]
            for _ in range(splits):
                if matrices is not None and halvings:
                    _multiply(before, matrices[0], mean)
                    _multiply(before, matrices[1], after)
                else:
                    _series(source, target, amount, total, terms, n_rows, before, mean, after)
                for node in range(len(before)):
                    for s in range(n):
                        before[node, s] = after[node, s]
                if tracks_time or tracks_flow:
                    for key in range(tracked.shape[1]):
                        weight, occupied = (amount[key], source[key]) if tracks_flow else (width, key)
                        for s in range(n):
                            tracked[root, key, s] += scale * weight[s] * mean[occupied, s]


@compiled
def fill_generator(
    source: IntArray,
    target: IntArray,
    values: FloatArray,
    row: int,
    risk: FloatArray,
    width: FloatArray,
    amount: FloatArray,
    total: FloatArray,
) -> None:
    """Write A: `amount` gets w h for each edge, and `total` gets ``-A[i, i]`` for each node."""
    n = len(width)
    for node in range(len(total)):
        for s in range(n):
            total[node, s] = 0.0
    for edge in range(len(source)):
        if values.shape[2] == 1:
            baseline = values[edge, row, 0]
            for s in range(n):
                amount[edge, s] = baseline * risk[edge, s] * width[s]
        else:
            for s in range(n):
                amount[edge, s] = values[edge, row, s] * risk[edge, s] * width[s]
        node = source[edge]
        if node != target[edge]:
            for s in range(n):
                total[node, s] += amount[edge, s]


@compiled
def horner_step(
    source: IntArray,
    target: IntArray,
    amount: FloatArray,
    total: FloatArray,
    factor: float,
    before: FloatArray,
    inner: FloatArray,
    out: FloatArray,
) -> None:
    """Write ``before + factor * inner A`` to `out`, for as many nodes as that has."""
    n = out.shape[1]
    for node in range(len(out)):
        for s in range(n):
            out[node, s] = before[node, s] - factor * total[node, s] * inner[node, s]
    for edge in range(len(source)):
        i, j = source[edge], target[edge]
        if i != j and j < len(out):
            for s in range(n):
                out[j, s] += factor * amount[edge, s] * inner[i, s]


@compiled
def _series(
    source: IntArray,
    target: IntArray,
    amount: FloatArray,
    total: FloatArray,
    terms: int,
    n_rows: int,
    before: FloatArray,
    mean: FloatArray,
    after: FloatArray,
) -> None:
    inner = before
    for k in range(terms + 1, 0, -1):
        out = after if k % 2 else mean  # they take turns, and the last two turns are the mean and the end
        horner_step(source, target, amount, total, 1 / k, before, inner, out[: n_rows if k > 1 else len(out)])
        inner = out


@compiled
def _square(
    source: IntArray,
    target: IntArray,
    amount: FloatArray,
    total: FloatArray,
    terms: int,
    halvings: int,
    unit: FloatArray,
    matrices: FloatArray,
) -> None:
    """Write the mean M and the end P of the transition matrix. Each doubling maps them to (M + M P) / 2 and P P."""
    mean, end, product = matrices[0], matrices[1], matrices[2]
    size, n = unit.shape
    for i in range(size):
        for j in range(size):
            for s in range(n):
                unit[j, s] = i == j
        _series(source, target, amount, total, terms, size, unit, mean[i], end[i])
    for _ in range(halvings):
        for i in range(size):
            _multiply(mean[i], end, unit)
            _multiply(end[i], end, product[i])
            for j in range(size):
                for s in range(n):
                    mean[i, j, s] = (mean[i, j, s] + unit[j, s]) / 2
        for i in range(size):  # rows are scaled to sum to 1, or their rounding error would double each time
            for j in range(size):
                for s in range(n):
                    unit[0, s] = product[i, j, s] + (unit[0, s] if j else 0.0)
            for j in range(size):
                for s in range(n):
                    end[i, j, s] = product[i, j, s] / unit[0, s]


@compiled
def _multiply(vector: FloatArray, matrix: FloatArray, out: FloatArray) -> None:
    size, n = out.shape
    for j in range(size):
        for s in range(n):
            out[j, s] = 0.0
        for i in range(size):
            for s in range(n):
                out[j, s] += vector[i, s] * matrix[i, j, s]
