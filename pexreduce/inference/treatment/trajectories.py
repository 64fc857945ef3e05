"""Each subject's unbroken path from a common origin, with the covariates that they had there."""

from dataclasses import dataclass, replace

import numpy as np

from pexreduce._runtime.arrays import as_before, following, latest, previous
from pexreduce._runtime.caching import cached
from pexreduce._runtime.frames import differs
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import broken_rule
from pexreduce.prediction.reachable import build_graph, enter
from pexreduce.solvers.graph import Graph
from pexreduce.table.timing import timed


def at_baseline(stays: Stays, treatment: str) -> Stays:
    """Give all of a subject's rows the covariates of the first. Refuse what has no single baseline."""
    first, origin = latest(stays.is_first), stays.start.min()
    if (is_late := ~stays.adjoins & (stays.start > origin)).any():
        raise broken_rule(
            f"treatment_effect needs everybody followed from time {origin:g} on, with no late entry and no gaps",
            stays.row_ids(is_late),
            "Count time from each subject's assignment to treatment, and end each record at its first gap.",
        )
    if (switches := differs(stays.covariates[treatment], np.arange(len(stays)), first)).any():
        raise broken_rule(
            f"The treatment must be fixed at baseline, but {treatment!r} changes during follow-up",
            stays.row_ids(switches),
            "For the effect of starting on a treatment, give each subject's first value to all their rows.",
        )
    if (changes := stays.weights != stays.weights[first]).any():
        rule = "treatment_effect needs one case weight for each subject"
        raise broken_rule(rule, stays.row_ids(changes), "It finds the weights for censoring itself.")
    return replace(stays, covariates=stays.covariates.iloc[first].reset_index(drop=True))


@dataclass(frozen=True, eq=False)
class Trajectories:
    """One row for each stay in a state with exits, in order. In steps, the times lie on the lattice.

    A row holds the times ``start <= u < stop``, since a move comes before censoring at the same time. A censored row
    also holds `stop`, and may have no length.
    """

    spec: Spec
    subject: IntArray
    state: IntArray  # position in `spec.states`
    target: IntArray  # or -1 where the row is censored
    start: FloatArray
    stop: FloatArray
    duration: FloatArray  # the time already spent in the state at `start`

    @classmethod
    def of(cls, stays: Stays, spec: Spec) -> "Trajectories":
        origin: float = stays.start.min()
        stop = stays.stop
        entered = stays.known_entries(spec.transitions) if spec.reset else stays.start
        duration: FloatArray = np.nan_to_num(stays.start - entered)[stays.is_first]
        if steps := spec.steps:
            origin = float(steps.ceil(origin)) if steps.first_start is None else steps.first_start
            duration = steps.of_durations().floor(duration)
            stays, timing = timed(stays, spec.transitions, steps, needs_entries=False)
            stop = np.full(len(stays), origin)
            stop[timing.row] = timing.stop  # a row that holds no whole step ends where the one before it does
            stop = stop[latest(stays.is_first | (stop > origin))]

        position = np.array([*(spec.states.index(each) if each in spec.states else -1 for each in stays.states), -1])
        state, target = position[stays.source], position[stays.target]
        is_last = following(stays.is_first, True)
        # Keep the row that ends each stay. Where a record ends with a move, it is censored at once in the new state.
        row = np.repeat(np.arange(len(stays)), (target >= 0) * 1 + is_last)
        is_end = following(~as_before(stays.subject[row]), True)
        state = np.where(is_end & (target[row] >= 0), target[row], state[row])
        is_first = previous(is_end, True)
        columns: tuple[np.ndarray, ...] = (
            stays.subject[row],
            state,
            np.where(is_end, -1, target[row]),
            np.where(is_first, origin, previous(stop[row], np.nan)),
            stop[row],
            is_first * duration[stays.subject[row]],
        )
        has_exits = np.isin(state, spec.sources)
        if (is_stuck := is_first & ~has_exits).any():
            rule = "Some subjects begin in a state that nobody leaves"
            raise broken_rule(rule, stays.row_ids(row[is_stuck]), "Drop them, or declare its exits in transitions=.")
        return cls(spec, *(column[has_exits] for column in columns))

    def __len__(self) -> int:
        return len(self.subject)

    @cached
    def is_first(self) -> BoolArray:
        """Whether each row is its subject's first."""
        return ~as_before(self.subject)

    @cached
    def graph(self) -> Graph:
        """All that can follow from the subjects' first states."""
        states = np.unique(self.state[self.is_first]).tolist()
        return build_graph(self.spec, [enter(self.spec, None, state) for state in states])

    @cached
    def node(self) -> IntArray:
        """Each row's node in the graph: its state, with the memory of any order summaries."""
        graph = self.graph
        states = np.array([node.state for node in graph.nodes])
        after = np.zeros((len(states) + 1, len(self.spec.states)), dtype=int)  # the last row is for the first state
        after[graph.source, states[graph.target]] = graph.target
        after[-1, states[graph.roots]] = graph.roots
        node, rows = after[-1, self.state], np.flatnonzero(self.is_first)
        goes_on = following(~self.is_first, False)
        while len(rows := rows[goes_on[rows]] + 1):
            node[rows] = after[node[rows - 1], self.state[rows]]
        return np.asarray(node)
