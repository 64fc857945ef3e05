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

from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.discrete_adjoint import discrete_gradient
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.markov_adjoint import markov_gradients
from pexreduce.solvers.quantity import Functional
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
    found = np.zeros((n_intervals * n_durations, len(functional), n_edges, n))
    for subjects, cell, part in _parts(graph, schedule, functional.take(order), tolerance, graph.roots[root], log):
        found[cell : cell + len(part), : part.shape[1], :, subjects] += part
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
    for subjects, cell, part in _parts(graph, schedule, functional.take(order), tolerance, graph.roots[root], log):
        sums = part.reshape(-1, part.shape[3]) @ weights[:, subjects].T
        by_cell[cell : cell + len(part), : part.shape[1]] += sums.reshape(*part.shape[:3], -1)
        by_subject[: part.shape[1], :, subjects] += part[0] if len(part) == 1 else part.sum(axis=0)
    back = np.argsort(order)
    shape = (len(functional), n_edges, n_intervals, n_durations, len(weights))
    return by_cell[:, back].transpose(1, 2, 0, 3).reshape(shape), by_subject[back]


def _parts(
    graph: Graph, schedule: Schedule, functional: Functional, tolerance: float, root: int, log: bool
) -> Iterator[tuple[IntArray | slice, int, FloatArray]]:
    """Yield terms of the gradient for outputs that are sorted latest first.

    Each is for some subjects, the cells from some first one, and the first outputs: (cells, outputs, edges, subjects).
    """
    if root >= graph.n_transient or not functional.time.any():
        return
    size = len(functional) * values_per_subject(graph, schedule, functional.time[0])
    is_markov = not (is_discrete(schedule) or len(schedule.duration_cuts))
    if is_markov and schedule.cuts.shape[1] == 1:  # its terms come a cell at a time, and should stay in the cache
        size = 4 * len(functional) * (len(graph.source) + len(graph.nodes)) + size // len(functional)
    elif schedule.step:  # the forward pass is recorded by step and duration interval
        size += int(graph.n_transient * schedule.values.shape[2] * functional.time[0] / schedule.step)

    for block, own in schedule.blocks(block_size(size)):
        rates = own.dense().reshape(len(graph.source), -1, own.n_subjects).swapaxes(0, 1)[:, None]
        terms: Iterator[tuple[IntArray | slice, int, FloatArray]]
        if is_markov:
            terms = markov_gradients(graph, own, functional, root)
        elif is_discrete(schedule):
            terms = iter([(slice(None), 0, discrete_gradient(graph, own, functional, root))])
        else:
            terms = iter([(slice(None), 0, renewal_gradient(graph, own, functional, root, tolerance))])
        for subjects, cell, part in terms:
            if log:
                part *= rates[cell : cell + len(part), ..., subjects]
            yield block if isinstance(subjects, slice) else block.start + subjects, cell, part
