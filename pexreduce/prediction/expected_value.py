"""Expected sums of rewards and payments: costs, quality-adjusted life, lifetime value, expected loss.

With a reward ``r_j`` for each unit of time in state j, a payment ``c_k`` at each transition k, ``P_j`` the probability
of the state and ``N_k`` the expected number of the transition, the value at the start of all that comes by t is

    V(t) = sum_j r_j integral of exp(-d u) P_j(u) du  +  sum_k c_k integral of exp(-d u) dN_k(u),

where u runs from 0 to t and ``d = log(1 + discount)``. The factor ``exp(-d u)`` is the chance of escaping a further
exit, of rate d, from every state. So V is the undiscounted sum for that *killed* process, and needs no quadrature.
Where moves happen only at given times, as in steps, P is constant between them and the integrals are finite sums.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy.special import exprel

from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.long_frames import Columns
from pexreduce.prediction.path_quantities import WholePath
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantities import Quantity
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import join, running_sum, subset
from pexreduce.solvers.measures import Measure
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.solve import solve

Amount: TypeAlias = float | str  # a number, or the name of a column that has one for each subject


@dataclass(frozen=True, eq=False)
class Valuation:
    """The amount for each state and each transition of a spec, and the discount."""

    rewards: list[Amount]
    payments: list[Amount]
    discount: Amount
    is_signed: bool = True

    @classmethod
    def read(cls, spec: Spec, rewards: Any, payments: Any, discount: Amount) -> "Valuation":
        """Read the user's arguments. What they do not name is worth 0."""
        by_state = _by_position(rewards, "rewards", spec.state_position, len(spec.states))
        by_transition = _by_position(payments, "payments", spec.transition_position, len(spec.transitions))
        if not rewards and not payments:
            raise DataError("There is nothing to value. Give rewards={state: rate} or payments={transition: amount}.")
        return cls(by_state, by_transition, _amount(discount, "discount"))

    @property
    def columns(self) -> list[str]:
        """The columns that hold amounts."""
        return [each for each in (*self.rewards, *self.payments, self.discount) if isinstance(each, str)]

    def checked(self, least_of: Callable[[str], float]) -> "Valuation":
        """Look at the least value of each amount, given a way to find that of a column."""
        *amounts, discount = (
            least_of(each) if isinstance(each, str) else each for each in (*self.rewards, *self.payments, self.discount)
        )
        if discount < 0:
            raise DataError(f"discount must be 0 or more, not {discount:g}. It is a share for each unit of time.")
        return replace(self, is_signed=min(amounts) < 0)

    def narrow(self, condition: Condition, spec: Spec) -> Condition:
        """Insist on one state to start in."""
        return condition.single(spec, "expected_value", prefer_initial=True)

    def of(self, spec: Spec, condition: Condition, elapsed: FloatArray, tolerance: float) -> Quantity:
        """Return the quantity to solve."""
        return _ExpectedValue(spec, condition, elapsed, tolerance, valuation=self)


def _by_position(given: Any, name: str, position_of: Callable[[Any], int], size: int) -> list[Amount]:
    if not isinstance(given, Mapping | None):
        raise DataError(f"{name} must be a dict of amounts, not {type(given).__name__}.")
    amounts = {position_of(key): _amount(value, f"{name}[{key!r}]") for key, value in (given or {}).items()}
    if len(amounts) < len(given or {}):
        raise DataError(f"{name} names one of its keys in two ways. Keep one.")
    return [amounts.get(position, 0.0) for position in range(size)]


def _amount(value: Any, name: str) -> Amount:
    if isinstance(value, str):
        return value
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise DataError(f"{name} must be a finite number or the name of a column, not {value!r}.")
    return float(value)


class _Amounts(NamedTuple):
    """Each of shape (any, subjects or 1)."""

    of_nodes: FloatArray
    of_edges: FloatArray
    force: FloatArray  # d


@dataclass(frozen=True, eq=False)
class _ExpectedValue(WholePath):
    """``V(t)``, from a single root."""

    follows_jumps = False

    valuation: Valuation = field(kw_only=True)
    amounts: _Amounts | None = field(default=None, kw_only=True)

    @cached
    def keys(self) -> Columns:
        return {}

    @property
    def columns(self) -> list[str]:
        return self.valuation.columns

    @property
    def is_signed(self) -> bool:
        return self.valuation.is_signed

    @property
    def is_functional(self) -> bool:
        return False

    @property
    def takes_factors(self) -> bool:
        return False

    @property
    def n_working_values(self) -> int:
        n_knots = len(self.elapsed) if self.spec.steps is None else int(self.times[-1] / self.spec.steps.size) + 1
        return (len(self.graph.nodes) + len(self.graph.slots)) * n_knots

    def for_subjects(self, profiles: Profiles, subjects: IntArray) -> Self:
        def own(amounts: list[Amount]) -> FloatArray:
            rows = [profiles.numbers(each, subjects) if isinstance(each, str) else [each] for each in amounts]
            return join(*map(np.atleast_2d, rows))

        graph, valuation = self.graph, self.valuation
        of_nodes = own(valuation.rewards)[[node.state for node in graph.nodes]]
        of_edges = own(valuation.payments)[[slot.transition for slot in graph.slots]]
        return replace(self, amounts=_Amounts(of_nodes, of_edges, np.log1p(own([valuation.discount]))))

    solve_pooled = Quantity.solve_pooled

    def solve(self, schedule: Schedule) -> FloatArray:
        assert self.amounts is not None
        if self.spec.steps is not None:
            return self._between_moves(schedule, self.amounts, self.lattice)
        if not self.amounts.force.any():
            return self._undiscounted(self.graph, schedule, self.amounts)
        if not schedule.jumps:
            return self._undiscounted(*_killed(self.graph, schedule, self.amounts))
        if self.spec.reset:
            raise DataError("Step-function hazards on the reset clock take no discount. Use a learner of rates.")
        values = []
        for block, own in schedule.blocks(schedule.n_subjects if schedule.cuts.shape[1] == 1 else 1):
            amounts = _Amounts(*(subset(each, block) for each in self.amounts))
            values.append(self._between_moves(own, amounts, np.union1d(0, own.cuts.clip(0, self.times[-1]))))
        return np.concatenate(values, axis=-1)

    def _total(
        self, graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure, amounts: FloatArray
    ) -> FloatArray:
        """Sum a measure over the nodes or edges, each times its amount: (times, subjects)."""
        if not amounts.any():
            return np.zeros((len(times), schedule.n_subjects))
        total: FloatArray = (solve(graph, schedule, times, measure, self.tolerance)[0] * amounts[:, None]).sum(axis=0)
        return total

    def _undiscounted(self, graph: Graph, schedule: Schedule, amounts: _Amounts) -> FloatArray:
        rewards = self._total(graph, schedule, self.times, "time", amounts.of_nodes)
        return (rewards + self._total(graph, schedule, self.times, "flow", amounts.of_edges))[None]

    def _between_moves(self, schedule: Schedule, amounts: _Amounts, knots: FloatArray) -> FloatArray:
        """Sum over the spans between the knots, at which alone subjects move."""
        rewards = self._total(self.graph, schedule, knots, "probability", amounts.of_nodes)
        payments = np.diff(self._total(self.graph, schedule, knots, "flow", amounts.of_edges), axis=0, prepend=0)
        begin, end = ((each[:, None] - self.condition.lag).clip(min=0) for each in (knots, self.elapsed))
        discount, last = np.exp(-amounts.force * begin), np.searchsorted(knots, self.times, side="right") - 1

        def annuity(length: FloatArray) -> FloatArray:
            return np.asarray(length * exprel(-amounts.force * length))

        whole = running_sum(rewards * discount * annuity(np.diff(begin, axis=0, append=begin[-1:])))
        rest = (rewards * discount)[last] * annuity((end - begin[last]).clip(min=0))
        return np.asarray(((whole + (payments * discount).cumsum(axis=0))[last] + rest)[None])


def _killed(graph: Graph, schedule: Schedule, amounts: _Amounts) -> tuple[Graph, Schedule, _Amounts]:
    """Give every node an exit, at the rate of the discount, to a new node that is worth nothing."""
    n_nodes, n_edges = len(graph.nodes), len(graph.source)
    source = np.append(graph.source, np.arange(n_nodes))
    order = np.argsort(source, kind="stable")

    def extended(of_edges: FloatArray, of_exits: FloatArray | float) -> FloatArray:
        shape = np.broadcast_shapes(of_edges.shape[1:], np.shape(of_exits)[1:])
        parts = [np.broadcast_to(of_edges, (n_edges, *shape)), np.broadcast_to(of_exits, (n_nodes, *shape))]
        return np.concatenate(parts)[order]

    if schedule.risk is None:
        schedule = replace(schedule, values=extended(schedule.values, amounts.force))
    else:
        schedule = replace(schedule, values=extended(schedule.values, 1.0), risk=extended(schedule.risk, amounts.force))
    target = np.append(graph.target, np.full(n_nodes, n_nodes))
    graph = replace(graph, nodes=[*graph.nodes, graph.nodes[0]], source=source[order], target=target[order], slots=[])
    of_nodes = np.pad(amounts.of_nodes, [(0, 1), (0, 0)])
    return graph, schedule, _Amounts(of_nodes, extended(amounts.of_edges, 0.0), amounts.force)
