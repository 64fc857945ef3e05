"""The adjoint pass for moves at given times: the recursion of `discrete`, differentiated backwards.

Write the functional as payments c on moves. Let V[d, i] be its derivative by P[d, i], which is the value of staying in
duration interval d for good, and U[d, i] the value of entering that interval. With ' for values after the step,

    gain[e] = c[e] + U'[first, j] - V'[d, i]        for an edge from i to j,
    V[d, i] = V'[d, i] + sum of q[e] gain[e] over the exits of i,
    premium = U'[d + 1, i] - V'[d, i]               for passing on to the next interval,
    U[d, i] = V[d, i] + T premium, both of L - 1 steps later.

The derivative by a chance q[e] is ``P[d, i] gain[e]``. That by log s, through T, is the sum of ``passing x premium``
over the next L steps. In steps, ``log s = -a w`` and the formula in `lattice` lead on to the rates.
"""

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.discrete import Chain
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lattice import chance_per_rate, chance_per_rate_slope
from pexreduce.solvers.measures import Functional
from pexreduce.solvers.schedule import Schedule


def discrete_gradient(graph: Graph, schedule: Schedule, functional: Functional, root: int) -> FloatArray:
    """Differentiate outputs that are sorted latest first by the values: (cells, outputs, edges, subjects)."""
    chain, n_edges, n = Chain.of(graph, schedule, functional.time[0]), len(graph.source), schedule.n_subjects
    rates = schedule.dense().reshape(n_edges, -1, n).swapaxes(0, 1)[:, None]
    record = np.zeros((3, *chain.row.shape, graph.n_transient, n))
    chain.run(graph, root, record)
    cells = np.stack([cell + np.zeros(n, dtype=int) for cell in chain.cells], axis=1)
    n_columns, n_terms = len(chain.lengths), n_edges + graph.n_transient
    found = np.zeros((len(functional), len(rates), n_terms, n))
    for time, level, slope, own in zip(functional.time, *functional.as_payments(graph), found, strict=True):
        ends = chain.knots[1 : 1 + chain.passed(np.array([time])).max(), None] + np.zeros(n)
        _go_back(
            graph.first_exit[: graph.n_transient + 1],
            graph.target,
            chain.chances,
            chain.row,
            cells,
            np.diff(chain.knots, axis=0) + np.zeros(n),
            chain.lengths,
            chain.first_slot,
            record,
            (level[:, None] + slope[:, None] * (time - ends)) * (ends <= time + chain.slack),
            np.zeros((3, n_columns, len(graph.nodes), n)),
            np.zeros((2, chain.first_slot[-1], graph.n_transient, n)),
            np.zeros((n_columns + 1, n_terms, n)),
            own,
        )
    by_chance, by_log_stay = np.split(found.swapaxes(0, 1), [n_edges], axis=2)
    if not (step := schedule.step):
        return by_chance
    outflow = graph.outflow[: graph.n_transient]
    total = outflow @ rates
    shares = rates / np.where(total > 0, total, 1)[:, :, graph.source]
    by_total = (outflow @ (by_chance * shares)) * chance_per_rate_slope(total, step) - step * by_log_stay
    by_rate: FloatArray = by_chance * chance_per_rate(total, step)[:, :, graph.source] + by_total[:, :, graph.source]
    return by_rate


@compiled
def _go_back(
    first_exit: IntArray,
    target: IntArray,
    chances: FloatArray,
    row: IntArray,
    cell: IntArray,
    widths: FloatArray,
    lengths: IntArray,
    first_slot: IntArray,
    record: FloatArray,
    payment: FloatArray,  # (steps, edges, subjects)
    state: FloatArray,
    rings: FloatArray,  # T premium and passing x premium, for the next L steps
    terms: FloatArray,  # for each column, the derivatives by each q and then each log s; and a spare row
    found: FloatArray,
) -> None:
    value, entering, window, spare = state[0], state[1], state[2], terms[len(lengths), 0]  # V, U, and a sum over a ring
    n_steps, n_edges, n = payment.shape
    for step in range(n_steps - 1, -1, -1):
        for edge in range(n_edges):
            j = target[edge]
            for s in range(n):
                payment[step, edge, s] += entering[0, j, s]
        for d in range(len(lengths)):  # the earliest first, so that each still finds U' at the next
            own, length = row[step, d], lengths[d]
            size = first_slot[d + 1] - first_slot[d]
            slot, last_slot = first_slot[d] + step % size, first_slot[d] + (step + size - 1) % size
            for i in range(len(first_exit) - 1):
                for s in range(n if length else 0):
                    premium = entering[d + 1, i, s] - value[d, i, s]
                    gained = record[1, step, d, i, s] * premium
                    window[d, i, s] += gained - rings[1, slot, i, s]
                    rings[0, slot, i, s], rings[1, slot, i, s] = record[2, step, d, i, s] * premium, gained
                    terms[d, n_edges + i, s] += window[d, i, s]
                for s in range(n):
                    spare[s] = value[d, i, s]
                for edge in range(first_exit[i], first_exit[i + 1]):
                    for s in range(n):
                        gain = payment[step, edge, s] - spare[s]
                        value[d, i, s] += chances[edge, own, s] * gain
                        terms[d, edge, s] += record[0, step, d, i, s] * gain
                for s in range(n):
                    entering[d, i, s] = value[d, i, s] + rings[0, last_slot, i, s]

            if not step or row[step - 1, d] != own:  # the step before has other cells
                for term in range(terms.shape[1]):
                    for s in range(n):
                        if widths[step, s] > 0:
                            found[cell[step, d, s], term, s] += terms[d, term, s]
                        terms[d, term, s] = 0.0
