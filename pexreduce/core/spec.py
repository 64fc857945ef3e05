"""What a fit freezes, so that it replays on any new data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np
import pandas as pd

from pexreduce._runtime.caching import cached
from pexreduce.core.axes import Axis
from pexreduce.core.covariates import Covariate
from pexreduce.core.lexis import Lexis
from pexreduce.core.observation import Steps
from pexreduce.core.states import find_state, find_transition, transition_label
from pexreduce.core.types import FloatArray, IntArray, State, Transition
from pexreduce.errors import listing
from pexreduce.history import Summary

TRANSITION_COLUMNS = ("from_state", "cause", "transition")
CLOCK_COLUMNS = ("interval", "duration_interval", "time", "duration")
OUTCOME_COLUMNS = ("start", "stop", "exposure", "offset", "event")
TABLE_COLUMNS = ("id", *TRANSITION_COLUMNS, *CLOCK_COLUMNS, *OUTCOME_COLUMNS, "case_weight")


@dataclass(frozen=True, eq=False)
class Spec:
    """States, transitions, cuts, order summaries and covariate types.

    A *cell* is an interval of the first axis, crossed with one of the second if there are two: the forward clock and
    then the reset clock. Cells are numbered ``interval * n_duration_intervals + duration_interval``.
    """

    states: tuple[State, ...]
    transitions: tuple[Transition, ...]
    axes: tuple[Axis, ...]
    history: Mapping[str, Summary] = field(default_factory=dict)
    covariates: Mapping[str, Covariate] = field(default_factory=dict)  # order summaries included
    initial_states: tuple[State, ...] = ()  # where a path can begin
    steps: Steps | None = None  # None for exact times; otherwise all cuts lie on the lattice
    at_visits: bool = False  # whether states were seen only at visits
    lexis: Lexis | None = None  # further time scales and lookups, whose columns are among the covariates
    background: Mapping[int, str] = field(default_factory=dict)  # by transition, the covariate that adds to its rate

    @cached
    def sources(self) -> IntArray:
        """The position in `states` of the state that each transition leaves."""
        return np.array([self.states.index(source) for source, _ in self.transitions])

    @cached
    def targets(self) -> IntArray:
        """The position in `states` of the state that each transition enters."""
        return np.array([self.states.index(target) for _, target in self.transitions])

    @cached
    def labels(self) -> list[str]:
        """The name of each transition, such as '1->2'."""
        return [transition_label(transition) for transition in self.transitions]

    @cached
    def transition_frame(self) -> pd.DataFrame:
        """The table's `from_state`, `cause` and `transition`, one row a transition."""
        states, columns = pd.Index(self.states), {}
        for name, positions in (("from_state", self.sources), ("cause", self.targets)):
            used, codes = np.unique(positions, return_inverse=True)
            columns[name] = pd.Categorical.from_codes(codes, states[used])
        return pd.DataFrame(columns | {"transition": pd.Categorical.from_codes(range(len(self.labels)), self.labels)})

    @cached
    def forward(self) -> Axis | None:
        """The axis of the time since the origin, if rates depend on it."""
        return next((axis for axis in self.axes if not axis.restarts), None)

    @cached
    def reset(self) -> Axis | None:
        """The axis of the time in state, if rates depend on it."""
        return next((axis for axis in self.axes if axis.restarts), None)

    @property
    def is_exact(self) -> bool:
        """Whether every event is taken to have happened at the very time recorded."""
        return self.steps is None and not self.at_visits and not any(axis.heaps for axis in self.axes)

    @property
    def cuts(self) -> FloatArray:
        """The cuts of the first axis."""
        return self.axes[0].cuts

    @property
    def n_intervals(self) -> int:
        """The number of intervals of the first axis."""
        return self.axes[0].n_intervals

    @property
    def n_duration_intervals(self) -> int:
        """The number of intervals of the second axis; 1 with a single clock."""
        return self.n_cells // self.n_intervals

    @cached
    def n_cells(self) -> int:
        """The number of cells."""
        return prod(axis.n_intervals for axis in self.axes)

    @cached
    def cell_frame(self) -> pd.DataFrame:
        """The table's clock columns, one row a cell."""
        positions = np.divmod(np.arange(self.n_cells), self.n_duration_intervals)
        numbers, midpoints = {}, {}
        for name, position, axis in zip(CLOCK_COLUMNS, positions, self.axes, strict=False):
            numbers[name] = pd.Categorical.from_codes(position, np.arange(axis.n_intervals), ordered=True)
            midpoints[axis.name] = axis.midpoints[position]
        return pd.DataFrame(numbers | midpoints)

    def cell(self, interval: IntArray, duration_interval: IntArray) -> IntArray:
        """Number the cells of these intervals."""
        return interval * self.n_duration_intervals + duration_interval

    def label_of(self, transitions: Sequence[int]) -> str:
        """Name the transitions of one fit: its one, or "all"."""
        return self.labels[transitions[0]] if len(transitions) == 1 else "all"

    def describe(self) -> str:
        """Say in one line what was frozen."""
        clocks = [axis.describe() for axis in self.axes]
        steps = [self.steps.describe()] if self.steps else ["states seen at visits"] * self.at_visits
        summaries = [f"order summaries {listing(self.history)}"] if self.history else []
        moving = [f"scales and lookups {listing(self.lexis.columns)}"] if self.lexis else []
        return "; ".join([f"transitions {listing(self.labels, 8)}", *clocks, *steps, *summaries, *moving])

    @cached
    def given_covariates(self) -> dict[str, Covariate]:
        """The covariates that no scale or lookup supplies."""
        supplied = self.lexis.columns if self.lexis else ()
        return {name: each for name, each in self.covariates.items() if name not in supplied}

    @cached
    def exit_table(self) -> IntArray:
        """The transitions that leave each state, padded with -1: (states, most exits)."""
        table = np.full((len(self.states), np.bincount(self.sources).max()), -1)
        table[self.sources, self.exit_numbers] = np.arange(len(self.transitions))
        return table

    @cached
    def exit_numbers(self) -> IntArray:
        """The place of each transition among the exits of its state."""
        return np.asarray(np.tril(np.equal.outer(self.sources, self.sources), -1).sum(axis=1))

    def exits(self, state: int) -> IntArray:
        """List the transitions that leave the state at this position."""
        return np.flatnonzero(self.sources == state)

    def state_position(self, state: State) -> int:
        """Find a state that the user named."""
        return find_state(state, self.states)

    def transition_position(self, transition: Transition | str) -> int:
        """Find a transition that the user named, by its label or as a (from, to) pair."""
        return find_transition(transition, self.transitions)
