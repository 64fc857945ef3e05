"""Exact gradients with respect to the rates, by the adjoint method.

Take a `Functional` J, and let the *value* V[i](u) be the part of J that is still to come for a subject in node i at
time u. It is found backwards in time, from the end of the functional. A little more of the rate h of an edge from i to
j sends subjects who are in i along it, and each of them gains ``c + V[j] - V[i]``, where c is the edge's payment:

    dJ / dh = integral, over the time in which h applies, of p[i](u) (c + V[j](u) - V[i](u)) du.

So one pass forwards for the probabilities p and one backwards for V give the gradient for every edge and cell, at a
cost that does not depend on how many coefficients lie behind the rates. The passes backwards are in `markov_adjoint`,
`renewal_adjoint` and `discrete_adjoint`.
"""

from collections.abc import Iterator

import numpy as np

from pexreduce.core.types import FloatArray
from pexreduce.solvers.discrete_adjoint import discrete_gradient
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.markov_adjoint import markov_gradient, markov_gradient_sums
from pexreduce.solvers.measures import Functional
from pexreduce.solvers.renewal_adjoint import renewal_gradient
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.solve import block_size, is_discrete, values_per_subject

__all__ = ["Functional", "gradient", "gradient_sums"]


def gradient(
    graph: Graph, schedule: Schedule, functional: Functional, tolerance: float, root: int = 0, log: bool = True
) -> FloatArray:
    """Differentiate by each rate, or its logarithm: (outputs, edges, intervals, duration intervals, subjects).

    The subjects start in ``graph.roots[root]``. No rate may be NaN.
    """
    n_edges, n_intervals, n_durations, _ = schedule.values.shape
    order, n = np.argsort(-functional.time, kind="stable"), schedule.n_subjects
    found, functional = np.zeros((n_intervals * n_durations, len(functional), n_edges, n)), functional.take(order)
    for block, own in _blocks(graph, schedule, functional, graph.roots[root], in_sums=False):
        found[..., block] = _of_block(graph, own, functional, tolerance, graph.roots[root], log)
    found = found[:, np.argsort(order)].transpose(1, 2, 0, 3)
    return found.reshape(len(functional), n_edges, n_intervals, n_durations, n)


def gradient_sums(
    graph: Graph,
    schedule: Schedule,
    functional: Functional,
    tolerance: float,
    weights: FloatArray,
    root: int = 0,
    log: bool = True,
) -> tuple[FloatArray, FloatArray]:
    """Sum the `gradient` as it is found, in two ways.

    Returns the sums over subjects by each row of `weights`, (outputs, edges, intervals, duration intervals, rows), and
    the plain sums over cells, (outputs, edges, subjects).
    """
    n_edges, n_intervals, n_durations, _ = schedule.values.shape
    order = np.argsort(-functional.time, kind="stable")
    by_cell = np.zeros((n_intervals * n_durations, len(functional), n_edges, len(weights)))
    by_subject = np.zeros((len(functional), n_edges, schedule.n_subjects))
    functional, node = functional.take(order), graph.roots[root]
    in_sums = _is_markov(schedule) and schedule.cuts.shape[1] == 1
    for block, own in _blocks(graph, schedule, functional, node, in_sums):
        if in_sums:
            sums, by_subject[..., block] = markov_gradient_sums(graph, own, functional, node, log, weights[:, block])
        else:
            found = _of_block(graph, own, functional, tolerance, node, log)
            sums, by_subject[..., block] = np.tensordot(found, weights[:, block], (3, 1)), found.sum(axis=0)
        by_cell += sums
    back = np.argsort(order)
    shape = (len(functional), n_edges, n_intervals, n_durations, len(weights))
    return by_cell[:, back].transpose(1, 2, 0, 3).reshape(shape), by_subject[back]


def _is_markov(schedule: Schedule) -> bool:
    return not (is_discrete(schedule) or len(schedule.duration_cuts))


def _blocks(
    graph: Graph, schedule: Schedule, functional: Functional, root: int, in_sums: bool
) -> Iterator[tuple[slice, Schedule]]:
    """Yield the runs of subjects to differentiate together: none, if no rate can matter."""
    if root >= graph.n_transient or not functional.time.any():
        return
    n_rates = values_per_subject(graph, schedule, functional.time[0])
    size = len(functional) * n_rates
    if in_sums:  # the work is on one piece at a time, and should stay in the cache
        size = 8 * len(functional) * (len(graph.source) + len(graph.nodes)) + n_rates
    elif schedule.step:  # the forward pass is recorded by step and duration interval
        size += int(graph.n_transient * schedule.values.shape[2] * functional.time[0] / schedule.step)
    yield from schedule.blocks(block_size(size))


def _of_block(
    graph: Graph, schedule: Schedule, functional: Functional, tolerance: float, root: int, log: bool
) -> FloatArray:
    """Differentiate outputs that are sorted latest first: (cells, outputs, edges, subjects)."""
    if _is_markov(schedule):
        return markov_gradient(graph, schedule, functional, root, log)
    if is_discrete(schedule):
        found = discrete_gradient(graph, schedule, functional, root)
    else:
        found = renewal_gradient(graph, schedule, functional, root, tolerance)
    if log:
        found *= schedule.dense().reshape(len(graph.source), -1, schedule.n_subjects).swapaxes(0, 1)[:, None]
    return found
