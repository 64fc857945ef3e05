"""The adjoint pass on the forward clock: Kolmogorov's backward equation. The symbols are those of `exponential`.

Let x run from 0 at the end of a piece to 1 at its start. The column vector of values solves ``dV/dx = A V + b``, where
``b[i] = w r[i] + sum of w h c over the exits of i`` holds the running rewards r and the payments c. As a power series,

    V(x) = sum of V[k] x^k,        V[1] = A V[0] + b,        V[k + 1] = A V[k] / (k + 1).

The integral of the probabilities against x^k is ``m[k] / (k + 1)``, where ``m[k] = p + m[k + 1] A / (k + 2)`` are the
partial sums of Horner's rule in the forward pass. So for an edge from i to j,

    dJ / dh = w (c m[0][i] + sum over k of m[k][i] (V[k][j] - V[k][i]) / (k + 1)).

A piece with a load above 1 is split. A very stiff one takes Van Loan's formula, which reads the same integral off the
exponential of a block matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import expm

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.exponential import fill_generator, horner_step, n_terms
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import aligned_zeros
from pexreduce.solvers.markov import propagate
from pexreduce.solvers.pieces import Pieces, stiff_apart
from pexreduce.solvers.quantity import Functional
from pexreduce.solvers.schedule import Schedule

_MOST_SPLITS = 64
_INSTANT = 1e9  # a stay with this load is as good as instant, and a larger one would swamp the exponential


def markov_gradients(
    graph: Graph, schedule: Schedule, functional: Functional, root: int
) -> Iterator[tuple[IntArray | slice, int, FloatArray]]:
    """Yield subjects, a first interval, and terms of the gradient: (intervals, first outputs, edges, subjects)."""
    times, place = np.unique(functional.time, return_inverse=True)
    for subjects, pieces in stiff_apart(graph, schedule, times):
        steps, n = backward(graph, replace(pieces, passed=pieces.passed[place]), functional, root), pieces.risk.shape[1]
        if pieces.interval.shape[1] == 1:
            yield from ((subjects, interval[0], term[None]) for interval, _, term in steps)
        else:
            found = np.zeros((schedule.values.shape[1], len(functional), len(graph.source), n))
            for interval, _, term in steps:
                found[interval, : len(term), :, np.arange(n)] += term.transpose(2, 0, 1)
            yield subjects, 0, found


def backward(
    graph: Graph, pieces: Pieces, functional: Functional, root: int
) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
    """Go back through the pieces, for outputs that are sorted latest first and end after ``pieces.passed``.

    Yields each piece's interval, the values at its start, (outputs, nodes, subjects), and the gradient by its rates,
    (outputs, edges, subjects). Both leave out the outputs that have ended, and are overwritten for the next piece.
    """
    pieces = _split(pieces)
    (n_edges, n), size, loads = pieces.risk.shape, len(graph.nodes), pieces.loads
    probability = propagate(graph, pieces, [root], np.arange(len(loads) + 1), "probability")[0]

    rewards = np.hstack([functional.running, functional.payment])
    kinds, kind = np.unique(rewards, axis=0, return_inverse=True)
    basis_rewards = np.vstack([np.zeros((size, size + n_edges)), kinds])
    value, term = aligned_zeros(len(functional), size, n), aligned_zeros(len(functional), n_edges, n)
    amount, total, live = np.empty((n_edges, n)), np.empty((size, n)), np.zeros((len(functional), n))
    widths, n_live, endings = pieces.widths + np.zeros(n), 0, set(pieces.passed.ravel().tolist())

    for k, terms in reversed(list(enumerate(n_terms(loads).tolist()))):
        if k + 1 in endings:
            ending = np.flatnonzero((pieces.passed == k + 1).any(axis=1))
            begins = pieces.passed[ending] == k + 1
            value[ending] += functional.terminal[ending, :, None] * begins[:, None]
            live[ending] += begins
            n_live = max(n_live, ending[-1] + 1)
        if not n_live:
            continue
        fill_generator(graph.source, graph.target, pieces.values, pieces.row[k], pieces.risk, widths[k], amount, total)
        piece = _Piece(graph, amount, total, widths[k], probability[:, k], terms, loads[k] > _MOST_SPLITS)

        # The map is linear. With many outputs, it is cheaper to apply it to a basis and combine the results.
        series_cost = 2 * terms * (n_edges + size)
        if len(basis_rewards) * series_cost + n_live * (size + 1) * (n_edges + size) < n_live * series_cost:
            basis, basis_term = np.zeros((len(basis_rewards), size, n)), np.empty((len(basis_rewards), n_edges, n))
            basis[range(size), range(size)] = 1
            piece.go_back(basis_rewards, np.ones((len(basis), n)), basis, basis_term)
            _combine(basis, basis_term, size + kind.ravel(), live, np.empty((size, n)), value[:n_live], term)
        else:
            piece.go_back(rewards[:n_live], live[:n_live], value[:n_live], term[:n_live])
        yield pieces.interval[k], value[:n_live], term[:n_live]


def _split(pieces: Pieces) -> Pieces:
    splits = np.where(pieces.loads > _MOST_SPLITS, 1, np.ceil(pieces.loads).clip(min=1)).astype(int)
    whole = np.repeat(np.arange(len(splits)), splits)
    return replace(
        pieces,
        interval=pieces.interval[whole],
        widths=pieces.widths[whole] / splits[whole, None],
        values=np.ascontiguousarray(pieces.values),
        row=pieces.row[whole],
        loads=pieces.loads[whole] / splits[whole],
        passed=np.append(0, np.cumsum(splits))[pieces.passed],
    )


@dataclass(frozen=True, eq=False)
class _Piece:
    graph: Graph
    amount: FloatArray  # w h: (edges, subjects)
    total: FloatArray  # -A[i, i]: (nodes, subjects)
    width: FloatArray  # w: (subjects,)
    probability: FloatArray  # p at the start: (nodes, subjects)
    terms: int
    is_stiff: bool

    def go_back(self, rewards: FloatArray, live: FloatArray, value: FloatArray, term: FloatArray) -> None:
        """Move the values to the start, and write the gradient. `rewards` hold r and c, and count where `live` is 1."""
        source, target, (size, n) = self.graph.source, self.graph.target, self.total.shape
        if self.is_stiff:
            for own in zip(rewards, live, value, term, strict=True):
                self._by_van_loan(*own)
            return
        partial_sums = np.empty((self.terms + 1, size, n))
        partial_sums[-1] = self.probability
        generator, work = (self.amount, self.total, self.width), np.empty((2, size, n))
        _by_series(source, target, *generator, partial_sums, rewards, live, work, value, term)

    def _by_van_loan(self, reward: FloatArray, live: FloatArray, value: FloatArray, term: FloatArray) -> None:
        graph, (size, n) = self.graph, self.total.shape
        running, payment = reward[:size, None] * live, reward[size:, None] * live
        shrink = _INSTANT / np.maximum(graph.outflow @ self.amount, _INSTANT)[graph.source]
        amount = self.amount * shrink
        # One more node, whose value is always 1, carries b. The block matrix is [[A', p' V'], [0, A']].
        transposed = np.zeros((n, size + 1, size + 1))
        transposed[:, :size, :size] = ((graph.inflow - graph.outflow) * amount.T[:, None]) @ graph.outflow.T
        transposed[:, size, :size] = (running * self.width + graph.outflow @ (amount * payment)).T
        p, v = np.vstack([self.probability, np.zeros(n)]).T, np.vstack([value, np.ones(n)]).T
        blocks = expm(np.block([[transposed, p[:, :, None] * v[:, None]], [0 * transposed, transposed]]))
        value[:] = (v[:, None] @ blocks[:, : size + 1, :size])[:, 0].T
        integral, i, j = blocks[:, : size + 1, size + 1 :].transpose(1, 2, 0), graph.source, graph.target
        term[:] = self.width * shrink * (payment * integral[i, size] + integral[i, j] - integral[i, i])


@compiled
def _by_series(
    source: IntArray,
    target: IntArray,
    amount: FloatArray,
    total: FloatArray,
    width: FloatArray,
    partial_sums: FloatArray,  # m, of which the last is given
    rewards: FloatArray,
    live: FloatArray,
    work: FloatArray,
    value: FloatArray,
    term: FloatArray,
) -> None:
    last, size, n = len(partial_sums) - 1, len(total), len(width)
    for k in range(last - 1, -1, -1):
        horner_step(
            source, target, amount, total, 1 / (k + 2), partial_sums[last], partial_sums[k + 1], partial_sums[k]
        )

    for output in range(len(value)):
        own, on = value[output], live[output]
        for edge in range(len(source)):
            for s in range(n):
                term[output, edge, s] = 0.0
        coefficient = own  # V[k]
        for k in range(last + 1):
            following, factor = work[k % 2], 1 / (k + 1)
            for node in range(size):
                running = 0.0 if k else rewards[output, node]
                for s in range(n):
                    following[node, s] = running * on[s] * width[s]
            for edge in range(len(source)):
                i, j, payment = source[edge], target[edge], 0.0 if k else rewards[output, size + edge]
                for s in range(n):
                    gain = factor * (payment * on[s] + coefficient[j, s] - coefficient[i, s])
                    term[output, edge, s] += width[s] * partial_sums[k, i, s] * gain
                    following[i, s] += amount[edge, s] * gain
            for node in range(size):
                for s in range(n):
                    own[node, s] += following[node, s]
            coefficient = following


@compiled
def _combine(
    basis: FloatArray,  # the values at the start, for a unit value of each node at the end and then for each reward
    basis_term: FloatArray,
    reward: IntArray,
    live: FloatArray,
    end: FloatArray,
    value: FloatArray,
    term: FloatArray,
) -> None:
    size, n = end.shape
    for output in range(len(value)):
        for node in range(size):
            for s in range(n):
                end[node, s] = value[output, node, s]
        for units, out in ((basis, value[output]), (basis_term, term[output])):
            own = units[reward[output]]
            for row in range(len(out)):
                for s in range(n):
                    out[row, s] = own[row, s] * live[output, s] + units[0, row, s] * end[0, s]
                for node in range(1, size):
                    for s in range(n):
                        out[row, s] += units[node, row, s] * end[node, s]
