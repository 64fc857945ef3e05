"""State probabilities when moves happen only at given times: the product integral, and discrete renewal.

Let P[d, i] be the probability of being in node i and duration interval d, q[e] the chance of moving along edge e at the
end of the step, and ``s = 1 - sum of q[e]`` the chance of staying. The flow along an edge from i is the sum over d of
``P[d, i] q[e]``, and it enters the first duration interval of its target. Interval d lasts L steps, so of those who
entered it L steps ago, the share ``T = product of s over those steps`` now pass on to the next:

    passing[d, i] = entered[d, i](L steps ago) T,        P[d, i] <- P[d, i] s - passing[d, i] + passing[d - 1, i].

So a step costs the same however long stays have lasted. The last interval has no end, and the stay under way at the
start is followed apart. On the forward clock one P remains, and this is Aalen and Johansen's product of ``I + dH``.
"""

from dataclasses import dataclass

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lattice import ROUNDING, Lattice, chance_per_rate
from pexreduce.solvers.lookup import aligned_zeros, count_reached, join, pick, running_sum
from pexreduce.solvers.measures import Measure
from pexreduce.solvers.schedule import Schedule


@dataclass(frozen=True, eq=False)
class Chain:
    """The steps of a batch of subjects. Each duration interval has a column, and so has the first stay."""

    knots: FloatArray  # (steps + 1, subjects or 1): 0, and the end of each step
    slack: float  # a time this much before the end of a step counts as its end
    cells: list[IntArray]  # for each column, (steps, subjects or 1): the cell of the schedule, flattened
    chances: FloatArray  # (edges, rows, subjects)
    row: IntArray  # (steps, columns): of `chances`
    lengths: IntArray  # (columns,): L, or 0 for no end. The subjects start in the last column.

    @classmethod
    def of(cls, graph: Graph, schedule: Schedule, horizon: float) -> "Chain":
        """Read a schedule in steps, or one with jumps on the forward clock."""
        values, zero = schedule.dense().reshape(len(graph.source), -1, schedule.n_subjects), np.zeros((1, 1))
        lengths = np.zeros(1, dtype=int)
        if schedule.step:
            lattice = Lattice.of(schedule, horizon)
            knots, cells = join(zero, lattice.ends), [lattice.interval * schedule.values.shape[2]]
            if len(schedule.duration_cuts):
                used, counts = np.unique(lattice.later_stays, return_counts=True)
                cells = [cells[0] + duration_interval for duration_interval in (*used, lattice.first_stay)]
                lengths = np.append(counts[:-1], [0, 0])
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
        return cls(knots, ROUNDING * schedule.step, cells, chances, np.stack(rows, axis=1), lengths)

    def passed(self, times: FloatArray) -> IntArray:
        """Count the steps that have ended at each time: (times, subjects or 1)."""
        return count_reached(self.knots, times[:, None] + self.slack) - 1

    def run(self, graph: Graph, root: int, record: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the probabilities at each knot and the flows up to it: (nodes or edges, knots, subjects).

        `record` gets P, passing and T: (3, steps, columns, nodes with exits, subjects).
        """
        (n_edges, _, n), n_knots, size = self.chances.shape, len(self.knots), graph.n_transient
        probability, flows = aligned_zeros(len(graph.nodes), n_knots, n), aligned_zeros(n_edges, n_knots, n)
        probability[root, 0] = 1
        state = aligned_zeros(3, len(self.lengths), size, n)
        state[0, -1] = probability[:size, 0]
        stays = (1 - np.tensordot(graph.outflow[:size], self.chances, 1)).clip(min=0)
        _run(
            graph.first_exit,
            graph.target,
            self.chances,
            stays,
            np.log(stays.clip(min=1e-20)) if self.lengths.any() else stays,
            self.row,
            self.lengths,
            self.first_slot,
            state,
            aligned_zeros(self.first_slot[-1], size, n),
            probability,
            flows,
            np.empty((3, 0, 0, 0, 0)) if record is None else record,
        )
        return probability, flows

    @property
    def first_slot(self) -> IntArray:
        """Where each column begins in an array that holds its last L steps, and then the length of that array."""
        return np.append(0, np.cumsum(self.lengths.clip(min=1)))


def solve_discrete(graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure) -> FloatArray:
    """Return the measure as (roots, nodes or edges, times, subjects)."""
    chain = Chain.of(graph, schedule, times[-1])
    passed, found = chain.passed(times), []
    for root in graph.roots:
        probability, flows = chain.run(graph, root)
        values = pick(flows if measure == "flow" else probability, passed)
        if measure == "time":
            whole_steps = running_sum(probability * np.diff(chain.knots, axis=0, append=chain.knots[-1:]))
            values = pick(whole_steps, passed) + values * (times[:, None] - pick(chain.knots, passed))
        found.append(values)
    return np.stack(found)


@compiled
def _run(
    first_exit: IntArray,
    target: IntArray,
    chances: FloatArray,
    stays: FloatArray,  # s: (nodes with exits, rows, subjects)
    log_stays: FloatArray,
    row: IntArray,
    lengths: IntArray,
    first_slot: IntArray,
    state: FloatArray,
    entered: FloatArray,  # a ring for each column: step k has slot k modulo L
    probability: FloatArray,
    flows: FloatArray,
    record: FloatArray,
) -> None:
    now, through, log_through = state[0], state[1], state[2]  # P, T and log T
    (n_columns, n_transient, n), is_recorded = now.shape, record.shape[1] > 0
    for step in range(len(row)):
        for d in range(n_columns - 1, -1, -1):  # the latest first, so that each has moved on before others enter it
            own, length = row[step, d], lengths[d]
            for i in range(n_transient):
                for s in range(n if is_recorded else 0):
                    record[0, step, d, i, s] = now[d, i, s]
                for edge in range(first_exit[i], first_exit[i + 1]):
                    for s in range(n):
                        flows[edge, step + 1, s] += now[d, i, s] * chances[edge, own, s]
                for s in range(n):
                    now[d, i, s] *= stays[i, own, s]
                if not length:
                    continue

                dropped = row[step - length, d] if step >= length else -1
                for s in range(n if dropped != own else 0):
                    log_through[d, i, s] += log_stays[i, own, s] - (log_stays[i, dropped, s] if dropped >= 0 else 0.0)
                for s in range(n if dropped != own and step >= length - 1 else 0):
                    through[d, i, s] = np.exp(log_through[d, i, s])
                slot = first_slot[d] + (step + 1) % length
                next_slot = first_slot[d + 1] + (step + 1) % (first_slot[d + 2] - first_slot[d + 1])
                for s in range(n if is_recorded else 0):
                    record[1, step, d, i, s] = entered[slot, i, s] * through[d, i, s]
                    record[2, step, d, i, s] = through[d, i, s]
                for s in range(n):
                    passing = entered[slot, i, s] * through[d, i, s]
                    entered[slot, i, s], entered[next_slot, i, s] = 0.0, passing
                    now[d, i, s] = now[d, i, s] - passing if now[d, i, s] > passing else 0.0
                    now[d + 1, i, s] += passing

        for i in range(len(probability)):
            for d in range(n_columns if i < n_transient else 0):
                for s in range(n):
                    probability[i, step + 1, s] += now[d, i, s]
            for s in range(0 if i < n_transient else n):
                probability[i, step + 1, s] = probability[i, step, s]
        for edge in range(len(target)):
            j, slot = target[edge], (step + 1) % first_slot[1]
            for s in range(n if j < n_transient else 0):
                now[0, j, s] += flows[edge, step + 1, s]
                entered[slot, j, s] += flows[edge, step + 1, s]
            for s in range(n):
                probability[j, step + 1, s] += flows[edge, step + 1, s]
                flows[edge, step + 1, s] += flows[edge, step, s]
