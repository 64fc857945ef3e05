"""State probabilities when moves happen only at given times: the product integral, and discrete renewal.

Let p[a, i] be the probability of being in node i for the a-th step running, and q[e] the chance of moving along edge e
at the end of that step. Then each step maps

    p[a + 1, i] <- p[a, i] (1 - sum of q[e] over the exits of i),
    p[1, j]     <- sum of p[a, i] q[e] over all a, and all edges e from some i to j.

Ages beyond the last duration cut have the same chances, and are pooled. The stay under way at the start is kept as an
age of its own. On the forward clock one age remains, and this is Aalen and Johansen's product of ``I + dH``.
"""

from dataclasses import dataclass

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lattice import ROUNDING, Lattice, chance_per_rate
from pexreduce.solvers.lookup import aligned_zeros, count_reached, join, pick, running_sum
from pexreduce.solvers.quantity import Quantity
from pexreduce.solvers.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Chain:
    """The steps of a batch of subjects. Ages in the same duration interval share a column."""

    knots: FloatArray  # (steps + 1, subjects or 1): 0, and the end of each step
    slack: float  # a time this much before the end of a step counts as its end
    cells: list[IntArray]  # for each column, (steps, subjects or 1): the cell of the schedule, flattened
    chances: FloatArray  # (edges, rows, subjects)
    row: IntArray  # (steps, columns): of `chances`
    column: IntArray  # (ages,); the subjects start at the last age
    older: IntArray  # (ages,): the age that follows each

    @classmethod
    def of(cls, graph: Graph, schedule: Schedule, horizon: float) -> "Chain":
        """Read a schedule in steps, or one with jumps on the forward clock."""
        values, zero = schedule.dense().reshape(len(graph.source), -1, schedule.n_subjects), np.zeros((1, 1))
        column = older = np.zeros(1, dtype=int)
        if schedule.step:
            lattice = Lattice.of(schedule, horizon)
            knots, cells = join(zero, lattice.ends), [lattice.interval * schedule.values.shape[2]]
            if len(schedule.duration_cuts):
                used, later = np.unique(lattice.later_stays, return_inverse=True)
                cells = [cells[0] + duration_interval for duration_interval in (*used, lattice.first_stay)]
                column = np.append(later, len(used))
                older = np.append(np.arange(1, len(later)), [len(later) - 1, len(later)])
            total = np.tensordot(graph.outflow[: graph.n_transient], values, 1)
            values = values * chance_per_rate(total, schedule.step)[graph.source]
        else:
            cuts = schedule.cuts
            ahead = np.arange((cuts <= 0).all(axis=1).sum(), (cuts <= horizon).any(axis=1).sum())
            knots, cells = join(zero, cuts[ahead].clip(min=0)), [ahead[:, None]]
            if not (has_length := np.diff(knots, axis=0) > 0).all():  # some subjects start after some jumps
                values = values.copy()
                values[:, ahead] *= has_length

        tables, rows = [values], []
        for cell in cells:  # where subjects differ in their cells, the chances get rows of their own
            is_shared = cell.shape[1] == 1
            rows.append(cell[:, 0] if is_shared else sum(table.shape[1] for table in tables) + np.arange(len(cell)))
            tables += [] if is_shared else [pick(values, cell)]
        chances = np.concatenate(tables, axis=1)
        return cls(knots, ROUNDING * schedule.step, cells, chances, np.stack(rows, axis=1), column, older)

    def passed(self, times: FloatArray) -> IntArray:
        """Count the steps that have ended at each time: (times, subjects or 1)."""
        return count_reached(self.knots, times[:, None] + self.slack) - 1

    def run(self, graph: Graph, root: int, by_age: bool = False) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities at each knot, (ages or 1, nodes, knots, subjects), and the flows up to it."""
        (n_edges, _, n), n_knots, n_ages, size = self.chances.shape, len(self.knots), len(self.column), len(graph.nodes)
        now, flows = aligned_zeros(n_ages, graph.n_transient, n), aligned_zeros(n_edges, n_knots, n)
        history = aligned_zeros(n_ages if by_age else 1, size, n_knots, n)
        history[-1, root, 0] = 1
        now[-1] = history[-1, : graph.n_transient, 0]
        stays = (1 - np.tensordot(graph.outflow[: graph.n_transient], self.chances, 1)).clip(min=0)
        _run(
            graph.first_exit, graph.target, self.chances, stays, self.row, self.column, self.older, now, history, flows
        )
        return history, flows


def solve_discrete(graph: Graph, schedule: Schedule, times: FloatArray, quantity: Quantity) -> FloatArray:
    """Return the quantity as (roots, nodes or edges, times, subjects)."""
    chain = Chain.of(graph, schedule, times[-1])
    passed, found = chain.passed(times), []
    for root in graph.roots:
        (probability,), flows = chain.run(graph, root)
        values = pick(flows if quantity == "flow" else probability, passed)
        if quantity == "time":
            whole_steps = running_sum(probability * np.diff(chain.knots, axis=0, append=chain.knots[-1:]))
            values = pick(whole_steps, passed) + values * (times[:, None] - pick(chain.knots, passed))
        found.append(values)
    return np.stack(found)


@compiled
def _run(
    first_exit: IntArray,
    target: IntArray,
    chances: FloatArray,
    stays: FloatArray,  # (nodes with exits, rows, subjects): the chance of no move
    row: IntArray,
    column: IntArray,
    older: IntArray,
    now: FloatArray,  # p
    history: FloatArray,
    flows: FloatArray,
) -> None:
    n_ages, n_transient, n = now.shape
    for step in range(len(row)):
        for age in range(n_ages - 1, -1, -1):  # the oldest first, so that each finds the next one emptied
            if step <= age < n_ages - 1:
                continue  # nobody is that old yet
            own, following = row[step, column[age]], older[age]
            kept = following if len(history) > 1 else 0
            for node in range(n_transient):
                for edge in range(first_exit[node], first_exit[node + 1]):
                    for s in range(n):
                        flows[edge, step + 1, s] += now[age, node, s] * chances[edge, own, s]
                for s in range(n):
                    now[age, node, s] *= stays[node, own, s]
                    history[kept, node, step + 1, s] += now[age, node, s]
                for s in range(n if following != age else 0):
                    now[following, node, s] += now[age, node, s]
                    now[age, node, s] = 0.0
        for node in range(n_transient, history.shape[1]):  # absorbing nodes need no ages
            for s in range(n):
                history[0, node, step + 1, s] = history[0, node, step, s]
        for edge in range(len(target)):
            node = target[edge]
            for s in range(n if node < n_transient else 0):
                now[0, node, s] += flows[edge, step + 1, s]
            for s in range(n):
                history[0, node, step + 1, s] += flows[edge, step + 1, s]
                flows[edge, step + 1, s] += flows[edge, step, s]
