"""The adjoint pass on the forward clock: Kolmogorov's backward equation. The symbols are those of `exponential`.

Let x run from 0 at the end of a piece to 1 at its start. The column vector of values solves ``dV/dx = A V + b``, where
``b[i] = w r[i] + sum of w h c over the exits of i`` holds the running rewards r and the payments c. As a power series,

    V(x) = sum of V[k] x^k,        V[1] = A V[0] + b,        V[k + 1] = A V[k] / (k + 1).

The integral of the probabilities against x^k is ``m[k] / (k + 1)``, where ``m[k] = p + m[k + 1] A / (k + 2)`` are the
partial sums of Horner's rule in the forward pass. So for an edge from i to j,

    dJ / dh = w (c m[0][i] + sum over k of m[k][i] (V[k][j] - V[k][i]) / (k + 1)).

Only differences between values matter, so that of the last node is taken off them all. The map from V[0] and b is
linear: with many outputs, it is applied to a *basis*, a unit value for each other node and then each kind of reward,
and the results are combined. A piece with a load above 1 is split. A very stiff one takes Van Loan's formula, which
reads the same integral off the exponential of a block matrix.
"""

from dataclasses import replace
from itertools import groupby

import numpy as np
from scipy.linalg import expm

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.solvers.exponential import fill_generator, horner_step, n_terms
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import aligned_zeros
from pexreduce.solvers.markov import propagate
from pexreduce.solvers.measures import Functional
from pexreduce.solvers.pieces import Pieces, stiff_apart
from pexreduce.solvers.schedule import Schedule

_MOST_SPLITS = 64
_INSTANT = 1e9  # a stay with this load is as good as instant, and a larger one would swamp the exponential


def markov_gradient(graph: Graph, schedule: Schedule, functional: Functional, root: int, log: bool) -> FloatArray:
    """Differentiate outputs that are sorted latest first: (intervals, outputs, edges, subjects)."""
    found = np.empty((schedule.values.shape[1], len(functional), len(graph.source), schedule.n_subjects))
    for subjects, pieces in stiff_apart(graph, schedule, np.unique(functional.time)):
        own = aligned_zeros(*found.shape[:3], pieces.risk.shape[1])
        _backward(graph, pieces, functional, root, log, np.empty((0, 0)), own)
        if own.shape == found.shape:
            return own
        found[..., subjects] = own
    return found


def markov_gradient_sums(
    graph: Graph, schedule: Schedule, functional: Functional, root: int, log: bool, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Sum that by the rows of `weights`, in place of the subjects, and over the intervals, which all must share."""
    by_cell = np.zeros((schedule.values.shape[1], len(functional), len(graph.source), len(weights)))
    by_subject = np.empty((*by_cell.shape[1:3], schedule.n_subjects))
    for subjects, pieces in stiff_apart(graph, schedule, np.unique(functional.time)):
        by_subject[..., subjects] = _backward(graph, pieces, functional, root, log, weights[:, subjects], by_cell)
    return by_cell, by_subject


def _backward(
    graph: Graph, pieces: Pieces, functional: Functional, root: int, log: bool, weights: FloatArray, found: FloatArray
) -> FloatArray:
    """Add the gradient to `found`. Given weights, add its weighted sums instead, and return its sums over cells."""
    pieces = _split(pieces)
    (n_edges, n), size, n_pieces, n_outputs = pieces.risk.shape, len(graph.nodes), len(pieces.row), len(functional)
    probability = propagate(graph, pieces, [root], np.arange(n_pieces + 1), "probability")[0]
    passed = pieces.passed[np.unique(functional.time, return_inverse=True)[1]]
    ends = np.zeros((n_pieces + 1, n_outputs), dtype=bool)
    ends[passed, np.arange(n_outputs)[:, None]] = True

    rewards = np.hstack([functional.running, functional.payment])
    kinds, kind = np.unique(rewards, axis=0, return_inverse=True) if rewards.any() else (rewards[:0], np.empty(0, int))
    basis_rewards = np.vstack([np.zeros((size - 1, size + n_edges)), kinds])
    terms, n_live = n_terms(pieces.loads), (passed.max(axis=1) > np.arange(n_pieces)[:, None]).sum(axis=1)
    is_stiff, series_cost = pieces.loads > _MOST_SPLITS, 2 * terms * (n_edges + size)
    by_basis = is_stiff | (len(basis_rewards) * series_cost + n_live * size * (n_edges + size) < n_live * series_cost)

    value, by_subject = aligned_zeros(n_outputs, size + 1, n), aligned_zeros(n_outputs, n_edges, n)
    basis = aligned_zeros(len(basis_rewards) if by_basis.any() else 0, size + n_edges, n)
    work = aligned_zeros(3, size + n_edges, n)
    for stiff, run in groupby(reversed(range(n_pieces)), lambda k: k + 1 if is_stiff[k] else 0):
        own = np.array(list(run))
        if stiff:
            _by_van_loan(graph, pieces, own[0], probability[:, own[0]], basis_rewards, log, basis)
        _sweep(
            graph.source,
            graph.target,
            (pieces.values, pieces.row, pieces.risk, pieces.widths, pieces.interval),
            np.stack([own, np.where(is_stiff, 0, terms)[own], n_live[own], by_basis[own]], axis=1),
            probability,
            (ends, passed + np.zeros(n, dtype=int), functional.terminal - functional.terminal[:, -1:], rewards),
            (basis_rewards, size - 1 + kind.ravel(), basis),
            log,
            value,
            aligned_zeros(terms.max() + 1, size, n),
            work,
            aligned_zeros(2, size, n),
            weights,
            found,
            by_subject,
        )
    return by_subject


def _split(pieces: Pieces) -> Pieces:
    splits = np.where(pieces.loads > _MOST_SPLITS, 1, np.ceil(pieces.loads).clip(min=1)).astype(int)
    whole = np.repeat(np.arange(len(splits)), splits)
    return replace(
        pieces,
        interval=np.ascontiguousarray(pieces.interval[whole]),
        widths=np.ascontiguousarray(pieces.widths[whole] / splits[whole, None]),
        values=np.ascontiguousarray(pieces.values),
        row=pieces.row[whole],
        loads=pieces.loads[whole] / splits[whole],
        passed=np.append(0, np.cumsum(splits))[pieces.passed],
    )


def _by_van_loan(
    graph: Graph, pieces: Pieces, k: int, probability: FloatArray, rewards: FloatArray, log: bool, basis: FloatArray
) -> None:
    """Write the basis of piece k, as `_by_series` would."""
    (size, n), i, j, width = probability.shape, graph.source, graph.target, pieces.widths[k]
    amount = pieces.values[:, pieces.row[k]] * pieces.risk * width
    shrink = _INSTANT / np.maximum(graph.outflow @ amount, _INSTANT)[i]
    amount *= shrink
    # One more node, whose value is always 1, carries b. The block matrix is [[A', p' V'], [0, A']].
    transposed, p = np.zeros((n, size + 1, size + 1)), np.vstack([probability, np.zeros(n)]).T
    transposed[:, :size, :size] = ((graph.inflow - graph.outflow) * amount.T[:, None]) @ graph.outflow.T
    for unit, (reward, out) in enumerate(zip(rewards[..., None], basis, strict=True)):
        running, payment, v = reward[:size], reward[size:], np.r_[np.arange(size - 1) == unit, 0.0, 1.0]
        transposed[:, size, :size] = (running * width + graph.outflow @ (amount * payment)).T
        blocks = expm(np.block([[transposed, p[:, :, None] * v], [0 * transposed, transposed]]))
        value, integral = (v @ blocks[:, : size + 1, :size]).T, blocks[:, : size + 1, size + 1 :].transpose(1, 2, 0)
        gain = payment * integral[i, size] + integral[i, j] - integral[i, i]
        out[:size], out[size:] = value - value[-1], (amount if log else width * shrink) * gain


@compiled
def _sweep(
    source: IntArray,
    target: IntArray,
    pieces: tuple[FloatArray, IntArray, FloatArray, FloatArray, IntArray],
    plan: IntArray,  # latest first: a piece, its terms (0 if its basis is given), its outputs, whether by the basis
    probability: FloatArray,  # (nodes, pieces + 1, subjects)
    outputs: tuple[BoolArray, IntArray, FloatArray, FloatArray],
    units: tuple[FloatArray, IntArray, FloatArray],
    log: bool,
    value: FloatArray,  # (outputs, nodes + 1, subjects): V, and then 1 where the output has begun to count
    partial_sums: FloatArray,
    work: FloatArray,
    powers: FloatArray,
    weights: FloatArray,
    found: FloatArray,
    by_subject: FloatArray,
) -> None:
    (values, row, risk, widths, interval), (ends, passed, terminal, rewards) = pieces, outputs
    (basis_rewards, unit_of_reward, basis), size, n = units, len(probability), risk.shape[1]
    amount, total, width, start = work[0, size:], work[0, :size], work[1, size], work[2]
    for step in range(len(plan)):
        k, terms, n_live, by_basis = plan[step, 0], plan[step, 1], plan[step, 2], plan[step, 3]
        for output in range(n_live):
            for node in range(size + 1 if ends[k + 1, output] else 0):
                at_end = terminal[output, node] if node < size else 1.0
                for s in range(n):
                    value[output, node, s] += at_end if passed[output, s] == k + 1 else 0.0
        for s in range(n):
            width[s] = widths[k, s if widths.shape[1] > 1 else 0]
        fill_generator(source, target, values, row[k], risk, width, amount, total)
        sums = partial_sums[: terms + 1]
        for node in range(size):
            for s in range(n):
                sums[terms, node, s] = probability[node, k, s]
        for power in range(terms - 1, -1, -1):
            horner_step(source, target, amount, total, 1 / (power + 2), sums[terms], sums[power + 1], sums[power])

        n_units = len(basis) if by_basis and terms else 0
        for unit in range(n_units):
            for node in range(size):
                for s in range(n):
                    basis[unit, node, s] = node == unit and node < size - 1
            _by_series(source, target, amount, width, sums, basis_rewards[unit], width, log, powers, basis[unit])
        for output in range(n_live):
            own = value[output]
            if by_basis:
                _combine(basis, unit_of_reward[output] if len(unit_of_reward) else -1, own, start)
            else:
                for node in range(size):
                    for s in range(n):
                        start[node, s] = own[node, s]
                counted = work[1, 0]
                for s in range(n):
                    counted[s] = width[s] * own[size, s]
                _by_series(source, target, amount, width, sums, rewards[output], counted, log, powers, start)
            for node in range(size - 1):
                for s in range(n):
                    own[node, s] = start[node, s]
            _collect(start[size:], interval[k], output, weights, found, by_subject)


@compiled
def _by_series(
    source: IntArray,
    target: IntArray,
    amount: FloatArray,
    width: FloatArray,
    partial_sums: FloatArray,  # m
    reward: FloatArray,  # r, and then c
    counted: FloatArray,  # w where the rewards count, or else 0
    log: bool,
    powers: FloatArray,
    out: FloatArray,
) -> None:
    """Move the values, in the first rows of `out`, to the start of the piece. Write the gradient in the other rows."""
    size, n = powers.shape[1], len(width)
    coefficient, term = out[:size], out[size:]  # V[k]
    for edge in range(len(source)):
        for s in range(n):
            term[edge, s] = 0.0
    for k in range(len(partial_sums)):
        following, factor = powers[k % 2], 1 / (k + 1)
        for node in range(size):
            running = 0.0 if k else reward[node]
            for s in range(n):
                following[node, s] = running * counted[s]
        for edge in range(len(source)):
            i, j, payment = source[edge], target[edge], 0.0 if k else reward[size + edge]
            for s in range(n):
                gain = factor * ((payment if counted[s] else 0.0) + coefficient[j, s] - coefficient[i, s])
                term[edge, s] += partial_sums[k, i, s] * gain
                following[i, s] += amount[edge, s] * gain
        for node in range(size - 1):
            for s in range(n):
                out[node, s] += following[node, s] - following[size - 1, s]
        coefficient = following
    for edge in range(len(source)):
        scale = amount[edge] if log else width
        for s in range(n):
            term[edge, s] *= scale[s]


@compiled
def _combine(basis: FloatArray, unit_of_reward: int, value: FloatArray, out: FloatArray) -> None:
    """Weigh the basis by one output's values at the end of the piece, and by its reward if it has one."""
    size, n = len(value) - 1, value.shape[1]
    for row in range(len(out)):
        if row == size - 1:
            continue
        for s in range(n):
            out[row, s] = basis[unit_of_reward, row, s] * value[size, s] if unit_of_reward >= 0 else 0.0
        for node in range(size - 1):
            for s in range(n):
                out[row, s] += basis[node, row, s] * value[node, s]


@compiled
def _collect(
    term: FloatArray, interval: IntArray, output: int, weights: FloatArray, found: FloatArray, by_subject: FloatArray
) -> None:
    n = term.shape[1]
    for edge in range(len(term)):
        if len(weights):
            for s in range(n):
                by_subject[output, edge, s] += term[edge, s]
            for group in range(len(weights)):
                weighted = 0.0
                for s in range(n):
                    weighted += weights[group, s] * term[edge, s]
                found[interval[0], output, edge, group] += weighted
        else:
            for s in range(n):
                found[interval[s if len(interval) > 1 else 0], output, edge, s] += term[edge, s]
