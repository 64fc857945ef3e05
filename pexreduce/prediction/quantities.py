"""The quantities that a query can ask for. Each knows its keys, its bound and how it is solved.

With rates ``h_k(t)`` out of a state, cumulative hazards ``H_k`` and ``H = sum_k H_k``, the first exit has

    survival               S(t) = exp(-H(t))
    cumulative incidence   F_k(t) = integral of S(u) h_k(u) du.

Integrals run from the start of the query. Where times were recorded in steps, results describe the data as recorded:
they change at the ends of steps. See `path_quantities` and `hazard_quantities` for the other quantities.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.long_frames import Columns, count_rows
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.reachable import build_graph
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.measures import Functional
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn

TOLERANCE = 1e-4
FEW_GROUPS = 16  # beyond these, it is cheaper to find each subject's result than to sum by dense weights


class Expectations(NamedTuple):
    """Outputs for the adjoint, with times varying fastest. But for constants, the keys are sums of them."""

    graph: Graph
    functional: Functional
    to_keys: FloatArray  # (keys, outputs at one time)


class Kind(Protocol):
    """What a query asks for: a class of quantities, or one with settings."""

    def narrow(self, condition: Condition, spec: Spec) -> Condition: ...

    def of(self, spec: Spec, condition: Condition, elapsed: FloatArray, tolerance: float) -> "Quantity": ...


@dataclass(frozen=True, eq=False)
class Quantity(ABC):
    """One query, for any subjects. `elapsed` are its sorted times, counted from the start."""

    spec: Spec
    condition: Condition
    elapsed: FloatArray
    tolerance: float = TOLERANCE

    pools_by_mean: ClassVar[bool] = True
    follows_jumps: ClassVar[bool] = True  # whether it is constant between the times at which subjects can move
    may_be_unknown: ClassVar[bool] = False  # whether a value that needs an unknown rate is NaN, and no error

    def __post_init__(self) -> None:
        if not self.tolerance > 0:
            raise DataError(f"tolerance={self.tolerance!r} must be above 0.")

    @classmethod
    def narrow(cls, condition: Condition, spec: Spec) -> Condition:
        """Adapt the user's condition to this quantity, or refuse it."""
        return condition

    @classmethod
    def of(cls, spec: Spec, condition: Condition, elapsed: FloatArray, tolerance: float) -> "Quantity":
        """Return the quantity in the form that suits the spec."""
        return cls(spec, condition, elapsed, tolerance)

    @property
    @abstractmethod
    def graph(self) -> Graph:
        """The states and transitions that matter."""

    @property
    @abstractmethod
    def keys(self) -> Columns:
        """What the values at one time stand for, one row each."""

    @cached
    def times(self) -> FloatArray:
        """The elapsed times up to which rates matter: in steps, the ends of the last whole ones."""
        steps = self.spec.steps
        return self.elapsed if steps is None else steps.of_durations().floor(self.elapsed)

    @property
    def step(self) -> float:
        """The step, if the solver must hold subjects to one move in each, or else 0."""
        return 0.0

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one subject's solution."""
        return count_rows(self.keys), len(self.elapsed)

    @property
    def n_working_values(self) -> int:
        """How many values the solver holds for one subject, besides the rates."""
        return int(np.prod(self.shape))

    @property
    def takes_factors(self) -> bool:
        """Whether factored rates are solved without multiplying them all out."""
        return False

    @property
    def bound(self) -> FloatArray | None:
        """The largest possible value, if there is one: (times or 1, 1)."""
        return None

    @property
    def is_signed(self) -> bool:
        """Whether values may be negative."""
        return False

    @property
    def is_exact(self) -> bool:
        """Whether the solution is exact but for rounding error."""
        return True

    @property
    def columns(self) -> list[str]:
        """The columns of `newdata` that it depends on, besides the rates."""
        return []

    def for_subjects(self, profiles: Profiles, subjects: IntArray) -> Self:
        """Return it ready to solve a schedule of these subjects."""
        return self

    @abstractmethod
    def solve(self, schedule: Schedule) -> FloatArray:
        """Return the values: (keys, times, subjects)."""

    @property
    def is_functional(self) -> bool:
        """Whether the quantity is an expectation over paths, which the solver's adjoint can differentiate."""
        return False

    def expectations(self, root: int) -> Expectations:
        """State it so, for one of the graph's roots."""
        raise NotImplementedError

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

    def transition_keys(self, column: str) -> Columns:
        """Name the exits by one of the table's columns."""
        return {column: self.spec.transition_frame[column].array.take([slot.transition for slot in self.graph.slots])}


class _ChanceOfExit(FirstExit):
    @property
    def bound(self) -> FloatArray:
        return np.ones((1, 1))

    @property
    def is_functional(self) -> bool:
        return True

    @property
    def star(self) -> Graph:
        """The graph with all exits leading to one absorbing node, also those back into the same state."""
        source = self.graph.source
        return replace(self.graph, nodes=[self.graph.nodes[0]] * 2, target=source + 1)


class Survival(_ChanceOfExit):
    """``S(t)``."""

    @classmethod
    def narrow(cls, condition: Condition, spec: Spec) -> Condition:
        return condition.single(spec, "survival")

    @cached
    def keys(self) -> Columns:
        return {}

    def solve(self, schedule: Schedule) -> FloatArray:
        return Sojourn(schedule).survival(self.times[:, None])[None]

    def expectations(self, root: int) -> Expectations:
        return Expectations(self.star, Functional.of(self.star, "probability", np.eye(1, 2), self.times), np.eye(1))


class CumulativeIncidence(_ChanceOfExit):
    """``F_k(t)``."""

    @classmethod
    def narrow(cls, condition: Condition, spec: Spec) -> Condition:
        return condition.single(spec, "cif")

    @cached
    def keys(self) -> Columns:
        return self.transition_keys("cause")

    def solve(self, schedule: Schedule) -> FloatArray:
        incidence = Sojourn(schedule).incidence(self.times[:, None])[0]
        return np.maximum.accumulate(incidence, axis=1)  # rounding error must not make it fall

    def expectations(self, root: int) -> Expectations:
        each = np.eye(len(self.graph.slots))
        return Expectations(self.star, Functional.of(self.star, "flow", each, self.times), each)
