"""The adjoint pass for moves at given times: backward induction. The symbols are those of `discrete`.

Write the functional as payments c on moves. The value V[a, i] of being in node i at age a, before a step, is

    V[a, i] = V'[a + 1, i] + sum over the exits e, to j, of q[e] gain[e],    gain[e] = c[e] + V'[1, j] - V'[a + 1, i],

where V' is the value after the step. The derivative by a chance q[e] is the sum of ``p[a, i] gain[e]`` over the steps
and ages that use it. In steps, the chain rule through the formula in `lattice` leads on to the rates.
"""

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.discrete import Chain
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lattice import chance_per_rate, chance_per_rate_slope
from pexreduce.solvers.quantity import Functional
from pexreduce.solvers.schedule import Schedule


def discrete_gradient(graph: Graph, schedule: Schedule, functional: Functional, root: int) -> FloatArray:
    """Differentiate outputs that are sorted latest first by the values: (cells, outputs, edges, subjects)."""
    chain, n_edges, n = Chain.of(graph, schedule, functional.time[0]), len(graph.source), schedule.n_subjects
    rates = schedule.dense().reshape(n_edges, -1, n).swapaxes(0, 1)[:, None]
    found = np.zeros((len(rates), len(functional), n_edges, n))
    _go_back(
        graph.first_exit[: graph.n_transient + 1],
        graph.target,
        chain.chances,
        chain.row,
        chain.column,
        chain.older,
        np.stack([cell + np.zeros(n, dtype=int) for cell in chain.cells], axis=1),
        chain.knots + np.zeros(n),
        functional.time,
        functional.time + chain.slack,
        *functional.as_payments(graph),
        chain.run(graph, root, by_age=True)[0],
        np.zeros((len(chain.column), len(graph.nodes), n)),
        np.zeros((len(chain.cells) + 2, n_edges, n)),
        found,
    )
    if step := schedule.step:
        total = (graph.outflow @ rates)[:, :, graph.source]
        through_total = (graph.outflow @ (found * rates))[:, :, graph.source]
        found = found * chance_per_rate(total, step) + through_total * chance_per_rate_slope(total, step)
    return found


@compiled
def _go_back(
    first_exit: IntArray,
    target: IntArray,
    chances: FloatArray,
    row: IntArray,
    column: IntArray,
    older: IntArray,
    cell: IntArray,
    knots: FloatArray,
    time: FloatArray,
    latest: FloatArray,  # the last time at which a move counts
    level: FloatArray,
    slope: FloatArray,
    probability: FloatArray,
    value: FloatArray,
    work: FloatArray,
    found: FloatArray,
) -> None:
    (n_steps, n_columns, n), n_edges, n_ages = cell.shape, len(chances), len(column)
    by_column, arrival, staying = work[:n_columns], work[n_columns], work[n_columns + 1, 0]
    for output in range(len(time)):
        has_begun = False
        for age in range(n_ages):
            for i in range(len(first_exit) - 1):
                for s in range(n):
                    value[age, i, s] = 0.0
        for step in range(n_steps - 1, -1, -1):
            for s in range(0 if has_begun else n):
                has_begun |= knots[step + 1, s] <= latest[output]
            if not has_begun:
                continue
            for edge in range(n_edges):  # c + V'[1, j]
                j, end = target[edge], knots[step + 1]
                for s in range(n):
                    payment = level[output, edge] + slope[output, edge] * (time[output] - end[s])
                    arrival[edge, s] = value[0, j, s] + (payment if end[s] <= latest[output] else 0.0)
            for age in range(n_ages):  # the youngest first, so that each still finds V' at the next
                if step <= age < n_ages - 1:
                    continue  # nobody is that old yet
                own, following = column[age], older[age]
                for i in range(len(first_exit) - 1):
                    for s in range(n):
                        staying[s] = value[following, i, s]
                    for s in range(n):
                        value[age, i, s] = staying[s]
                    for edge in range(first_exit[i], first_exit[i + 1]):
                        for s in range(n):
                            gain = arrival[edge, s] - staying[s]
                            value[age, i, s] += chances[edge, row[step, own], s] * gain
                            by_column[own, edge, s] += probability[age, i, step, s] * gain
            for own in range(n_columns):
                for edge in range(n_edges):
                    for s in range(n):
                        if knots[step + 1, s] > knots[step, s]:
                            found[cell[step, own, s], output, edge, s] += by_column[own, edge, s]
                        by_column[own, edge, s] = 0.0
