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
from pexreduce.solvers.lookup import count_reached, join, pick, running_sum
from pexreduce.solvers.quantity import Quantity
from pexreduce.solvers.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Chain:
    """The steps of a batch of subjects. Ages with the same chances share a column."""

    knots: FloatArray  # (steps + 1, subjects or 1): 0, and the end of each step
    slack: float  # a time this much before the end of a step counts as its end
    cell: IntArray  # (steps, columns, subjects or 1): of the schedule, flattened
    is_real: FloatArray | float  # (steps, 1, subjects or 1): 0 for steps that only fill the array
    chances: FloatArray  # (edges, steps, columns, subjects)
    column: IntArray  # (ages,); the subjects start at the last age
    older: IntArray  # (ages,): the age that follows each

    @classmethod
    def of(cls, graph: Graph, schedule: Schedule, horizon: float) -> "Chain":
        """Read a schedule in steps, or one with jumps on the forward clock."""
        values, zero = schedule.dense(), np.zeros((1, 1))
        column = older = np.zeros(1, dtype=int)
        is_real: FloatArray | float = 1.0
        if schedule.step:
            lattice = Lattice.of(schedule, horizon)
            knots, cell = join(zero, lattice.ends), lattice.interval[:, None] * values.shape[2]
            if len(schedule.duration_cuts):
                used, later = np.unique(lattice.later_stays, return_inverse=True)
                first = lattice.first_stay[:, None]
                cell = cell + np.concatenate([used[:, None] + 0 * first, first], axis=1)
                column = np.append(later, len(used))
                older = np.append(np.arange(1, len(later)), [len(later) - 1, len(later)])
            values = values * chance_per_rate(np.tensordot(graph.outflow, values, 1), schedule.step)[graph.source]
        else:
            cuts = schedule.cuts
            ahead = np.arange((cuts <= 0).all(axis=1).sum(), (cuts <= horizon).any(axis=1).sum())
            knots, cell = join(zero, cuts[ahead].clip(min=0)), ahead[:, None, None]
            is_real = (np.diff(knots, axis=0) > 0)[:, None].astype(float)
        n_edges, n = len(values), schedule.n_subjects
        chances = pick(values.reshape(n_edges, -1, n), cell.reshape(-1, cell.shape[2]))
        chances = chances.reshape(n_edges, *cell.shape[:2], n)
        chances = np.ascontiguousarray(chances if np.all(is_real) else chances * is_real)
        return cls(knots, ROUNDING * schedule.step, cell, is_real, chances, column, older)

    def passed(self, times: FloatArray) -> IntArray:
        """Count the steps that have ended at each time: (times, subjects or 1)."""
        return count_reached(self.knots, times[:, None] + self.slack) - 1

    def run(self, graph: Graph, root: int, by_age: bool = False) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities at each knot, (ages or 1, nodes, knots, subjects), and the flows up to it."""
        (n_edges, n_steps, _, n), n_ages, size = self.chances.shape, len(self.column), len(graph.nodes)
        now = np.zeros((n_ages, size, n))
        now[-1, root] = 1
        history, flows = np.zeros((n_ages if by_age else 1, size, n_steps + 1, n)), np.zeros((n_edges, n_steps + 1, n))
        history[-1, root, 0] = 1
        _run(graph.first_exit, graph.target, self.chances, self.column, self.older, now, np.empty(n), history, flows)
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
    column: IntArray,
    older: IntArray,
    now: FloatArray,
    stays: FloatArray,
    history: FloatArray,
    flows: FloatArray,
) -> None:
    n_ages, size, n = now.shape
    for step in range(chances.shape[1]):
        for age in range(n_ages - 1, -1, -1):  # the oldest first, so that each finds the next one emptied
            if step < age < n_ages - 1:
                continue  # nobody is that old yet
            own, following = column[age], older[age]
            for node in range(size):
                if first_exit[node] == first_exit[node + 1]:
                    continue
                for s in range(n):
                    stays[s] = 1.0
                for edge in range(first_exit[node], first_exit[node + 1]):
                    for s in range(n):
                        stays[s] -= chances[edge, step, own, s]
                        flows[edge, step + 1, s] += now[age, node, s] * chances[edge, step, own, s]
                for s in range(n):
                    stays[s] = now[age, node, s] * stays[s] if stays[s] > 0 else 0.0
                    now[age, node, s] = 0.0
                kept = following if len(history) > 1 else 0
                for s in range(n):
                    now[following, node, s] += stays[s]
                    history[kept, node, step + 1, s] += stays[s]
        for node in range(size):
            if first_exit[node] == first_exit[node + 1]:  # absorbing nodes need no ages
                for kept in range(len(history)):
                    for s in range(n):
                        history[kept, node, step + 1, s] = history[kept, node, step, s]
        for edge in range(len(target)):
            node = target[edge]
            for s in range(n):
                now[0, node, s] += flows[edge, step + 1, s]
                history[0, node, step + 1, s] += flows[edge, step + 1, s]
                flows[edge, step + 1, s] += flows[edge, step, s]
