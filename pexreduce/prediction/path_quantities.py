"""The quantities that follow subjects through all states.

With ``P_j(t)`` the probability of being in state j, by any route, and ``h_k`` the rate of a transition out of j,

    time in state          integral of P_j(u) du
    expected transitions   integral of P_j(u) h_k(u) du.

In steps, ``P_j`` keeps its value from the end of one step to the end of the next, since that is what gets recorded.
"""

from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.long_frames import state_keys
from pexreduce.prediction.quantities import Expectations, Quantity
from pexreduce.prediction.reachable import build_graph
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import running_sum
from pexreduce.solvers.measures import Functional, Measure
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.solve import solve, solve_sums


class WholePath(Quantity):
    """A quantity of the solver's nodes or edges, with the memories of order summaries summed out."""

    measure: ClassVar[Measure]

    @cached
    def graph(self) -> Graph:
        return build_graph(self.spec, self.condition.roots)

    @cached
    def keys(self) -> pd.DataFrame:
        return state_keys(self.spec.states, [root.state for root in self.condition.roots])

    @cached
    def key_matrix(self) -> FloatArray:
        """The matrix that sums the nodes, or edges, into one root's keys."""
        return np.eye(len(self.spec.states))[:, [node.state for node in self.graph.nodes]]

    @property
    def step(self) -> float:
        steps, can_move_again = self.spec.steps, (self.graph.target < self.graph.n_transient).any()
        return steps.size if steps and steps.moves == "one" and can_move_again else 0.0

    @property
    def lattice(self) -> FloatArray:
        """In steps, the start and the end of each whole one."""
        assert self.spec.steps is not None
        steps = self.spec.steps.of_durations()
        return steps.point(np.arange(round(float(steps.floor(self.elapsed[-1])) / steps.size) + 1))

    @property
    def takes_factors(self) -> bool:
        return True

    @property
    def is_exact(self) -> bool:
        return self.spec.reset is None or bool(self.step)

    @property
    def is_functional(self) -> bool:
        return bool(self.graph.slots)

    def expectations(self, root: int) -> Expectations:
        # The states share out a constant, so the root's own follows from the others.
        to_keys = np.eye(len(self.spec.states))
        to_keys[own := self.condition.roots[root].state] = -1
        return self._expectations(self.key_matrix.any(axis=1) & (np.arange(len(to_keys)) != own), to_keys)

    def _expectations(self, used: BoolArray, to_keys: FloatArray) -> Expectations:
        functional = Functional.of(self.graph, self.measure, self.key_matrix[used], self.times)
        return Expectations(self.graph, functional, to_keys[:, used])

    def solve(self, schedule: Schedule) -> FloatArray:
        return self._by_key(solve(self.graph, schedule, self.times, self.measure, self.tolerance))

    def solve_pooled(self, schedule: Schedule, shares: sparse.csr_array) -> FloatArray:
        return self._by_key(solve_sums(self.graph, schedule, self.times, self.measure, self.tolerance, shares))

    def _by_key(self, values: FloatArray) -> FloatArray:
        """Sum values of shape (roots, nodes or edges, times, any) into (keys, times, any)."""
        n_roots, n_parts, *others = values.shape
        if not np.array_equal(self.key_matrix, np.eye(n_parts)):
            values = self.key_matrix @ values.reshape(n_roots, n_parts, int(np.prod(others)))
        return values.reshape(-1, *others)


class StateProbability(WholePath):
    """``P_j(t)``, from each root."""

    measure = "probability"

    @property
    def bound(self) -> FloatArray:
        return np.ones((1, 1))


class TimeInState(WholePath):
    """The integral of ``P_j``, from each root."""

    measure = "time"
    follows_jumps = False

    @classmethod
    def of(cls, spec: Spec, condition: Condition, elapsed: FloatArray, tolerance: float) -> Quantity:
        return (cls if spec.steps is None else _TimeInSteps)(spec, condition, elapsed, tolerance)

    @property
    def bound(self) -> FloatArray:
        return self.elapsed[:, None]


class _TimeInSteps(WholePath):
    """The sum over steps of the probability at their beginning, times their length within the query."""

    measure = "probability"
    follows_jumps = False

    @property
    def bound(self) -> FloatArray:
        return (self.elapsed[:, None] - self.condition.lag).clip(min=0)

    @cached
    def times(self) -> FloatArray:
        return self.lattice

    @property
    def n_working_values(self) -> int:
        return len(self.keys) * len(self.times)

    @property
    def is_functional(self) -> bool:
        return False

    def _by_key(self, values: FloatArray) -> FloatArray:
        probabilities, knots = super()._by_key(values), np.maximum(self.times, self.condition.lag)
        step = np.searchsorted(self.times, self.elapsed, side="right") - 1
        before = running_sum(probabilities * np.diff(knots, append=knots[-1])[:, None])
        since: FloatArray = (self.elapsed - knots[step]).clip(min=0)[:, None]
        return before.take(step, axis=1) + probabilities.take(step, axis=1) * since


class ExpectedTransitions(WholePath):
    """The integral of ``P_j h_k``, from a single root."""

    measure = "flow"

    @classmethod
    def narrow(cls, condition: Condition, spec: Spec) -> Condition:
        return condition.single(spec, "expected_transitions", prefer_initial=True)

    @cached
    def keys(self) -> pd.DataFrame:
        return self.spec.transition_frame[["transition"]]

    @cached
    def key_matrix(self) -> FloatArray:
        return np.eye(len(self.spec.transitions))[:, [slot.transition for slot in self.graph.slots]]

    def expectations(self, root: int) -> Expectations:
        return self._expectations(self.key_matrix.sum(axis=1) > 0, np.eye(len(self.key_matrix)))
