"""The quantities that a query can ask for. Each knows its keys, its bound and how it is solved.

With rates ``h_k(t)`` out of a state, cumulative hazards ``H_k`` and ``H = sum_k H_k``, the first exit has

    survival               S(t) = exp(-H(t))
    cumulative incidence   F_k(t) = integral of S(u) h_k(u) du.

With ``P_j(t)`` the probability of being in state j, by any route,

    time in state          integral of P_j(u) du
    expected transitions   integral of P_j(u) h_k(u) du, for the state j that transition k leaves.

All integrals run from the start of the query.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.long_frames import state_keys
from pexreduce.prediction.reachable import build_graph
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.quantity import Quantity as Measure
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn
from pexreduce.solvers.solve import solve

TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Quantity(ABC):
    """One query, for any subjects. `elapsed` are its sorted times, counted from the start."""

    spec: Spec
    condition: Condition
    elapsed: FloatArray
    tolerance: float = TOLERANCE

    def __post_init__(self) -> None:
        if not self.tolerance > 0:
            raise DataError(f"tolerance={self.tolerance!r} must be above 0.")

    @classmethod
    def narrow(cls, condition: Condition, spec: Spec) -> Condition:
        """Adapt the user's condition to this quantity, or refuse it."""
        return condition

    @property
    @abstractmethod
    def graph(self) -> Graph:
        """The states and transitions that matter."""

    @property
    @abstractmethod
    def keys(self) -> pd.DataFrame:
        """What the values at one time stand for, one row each."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one subject's solution."""
        return len(self.keys), len(self.elapsed)

    @property
    def bound(self) -> FloatArray | None:
        """The largest possible value, if there is one: (times or 1, 1). The smallest is 0."""
        return None

    @property
    def is_exact(self) -> bool:
        """Whether the solution is exact but for rounding error."""
        return True

    @abstractmethod
    def solve(self, schedule: Schedule) -> FloatArray:
        """Return the values: (keys, times, subjects)."""

    def for_groups(self, means_of: Callable[["Quantity"], FloatArray], jumps: FloatArray | None) -> "Quantity":
        """Return what to solve and pool for groups of subjects.

        `means_of` pools any quantity over the groups, and `jumps` are the elapsed times at which step functions jump.
        """
        return self

    def pool(self, values: FloatArray, shares: sparse.csr_array) -> FloatArray:
        """Merge subjects, along the last axis, into groups. Each row of `shares` is a group, and sums to 1.

        Groups merge into larger groups in the same way.
        """
        means: FloatArray = (shares @ values.reshape(-1, values.shape[-1]).T).T
        return means.reshape(*values.shape[:-1], -1)

    def solve_pooled(self, schedule: Schedule, shares: sparse.csr_array) -> FloatArray:
        """Solve and pool."""
        return self.pool(self.solve(schedule), shares)

    def finish(self, values: FloatArray) -> FloatArray:
        """Turn solutions, pooled or not, into what the user asked for: (any, keys, times, subjects or groups)."""
        return values


class FirstExit(Quantity):
    """A quantity of the stay that is under way at the start."""

    @cached
    def graph(self) -> Graph:
        graph = build_graph(self.spec, self.condition.roots, first_exits_only=True)
        if not graph.slots:
            raise DataError(f"State {self.spec.states[graph.nodes[0].state]!r} has no exits. Pass another from_state.")
        return graph

    def transition_keys(self, column: str) -> pd.DataFrame:
        """Name the exits by one of the table's columns."""
        return self.spec.transition_frame[[column]].iloc[[slot.transition for slot in self.graph.slots]]


class Survival(FirstExit):
    """``S(t)``."""

    @classmethod
    def narrow(cls, condition: Condition, spec: Spec) -> Condition:
        return condition.single(spec, "survival")

    @cached
    def keys(self) -> pd.DataFrame:
        return pd.DataFrame(index=[0])

    @property
    def bound(self) -> FloatArray:
        return np.ones((1, 1))

    def solve(self, schedule: Schedule) -> FloatArray:
        return Sojourn(schedule).survival(self.elapsed[:, None])[None]


class CumulativeIncidence(FirstExit):
    """``F_k(t)``."""

    @classmethod
    def narrow(cls, condition: Condition, spec: Spec) -> Condition:
        return condition.single(spec, "cif")

    @cached
    def keys(self) -> pd.DataFrame:
        return self.transition_keys("cause")

    @property
    def bound(self) -> FloatArray:
        return np.ones((1, 1))

    def solve(self, schedule: Schedule) -> FloatArray:
        incidence = Sojourn(schedule).incidence(self.elapsed[:, None])[0]
        return np.maximum.accumulate(incidence, axis=1)  # rounding error must not make it fall


class WholePath(Quantity):
    """A quantity that follows subjects through all states, and sums the memories of order summaries out."""

    measure: ClassVar[Measure]

    @cached
    def graph(self) -> Graph:
        return build_graph(self.spec, self.condition.roots)

    @cached
    def keys(self) -> pd.DataFrame:
        return state_keys(self.spec.states, [root.state for root in self.condition.roots])

    @cached
    def key_matrix(self) -> FloatArray:
        """The matrix that sums the solver's nodes, or edges, into one root's keys."""
        return np.eye(len(self.spec.states))[:, [node.state for node in self.graph.nodes]]

    @property
    def is_exact(self) -> bool:
        return self.spec.reset is None

    def solve(self, schedule: Schedule) -> FloatArray:
        values = solve(self.graph, schedule, self.elapsed, self.measure, self.tolerance)
        return self._by_key(values)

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

    @property
    def bound(self) -> FloatArray:
        return self.elapsed[:, None]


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
