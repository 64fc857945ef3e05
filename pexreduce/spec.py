"""What a fit freezes, so that it replays on any new data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pexreduce.caching import cached
from pexreduce.covariates import Covariate
from pexreduce.errors import counted, listing
from pexreduce.history import Summary
from pexreduce.spells.states import find_state, find_transition, transition_label
from pexreduce.spells.times import snap_to
from pexreduce.types import Clock, FloatArray, IntArray, State, Transition

TRANSITION_COLUMNS = ("from_state", "cause", "transition")
CLOCK_COLUMNS = ("interval", "duration_interval", "time", "duration")
OUTCOME_COLUMNS = ("start", "stop", "exposure", "offset", "event")
TABLE_COLUMNS = ("id", *TRANSITION_COLUMNS, *CLOCK_COLUMNS, *OUTCOME_COLUMNS, "case_weight")


@dataclass(frozen=True, eq=False)
class Spec:
    """States, transitions, cuts, order summaries and covariate types.

    A *cell* is an interval of `cuts`, crossed with an interval of `duration_cuts` when there are two clocks.
    Cells are numbered ``interval * n_duration_intervals + duration_interval``.
    """

    states: tuple[State, ...]
    transitions: tuple[Transition, ...]
    cuts: FloatArray  # on the reset clock if `clock` is "reset", else on the forward clock
    clock: Clock = "forward"
    duration_cuts: FloatArray | None = None  # with both clocks only
    history: Mapping[str, Summary] = field(default_factory=dict)
    covariates: Mapping[str, Covariate] = field(default_factory=dict)  # order summaries included
    followed: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # "time", "duration": range of the data
    initial_states: tuple[State, ...] = ()  # where a path can begin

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
    def clock_cuts(self) -> dict[str, FloatArray]:
        """The cuts of each clock in use, under 'time' and 'duration'. The first entry is `cuts`."""
        if self.duration_cuts is not None:
            return {"time": self.cuts, "duration": self.duration_cuts}
        return {"duration" if self.clock == "reset" else "time": self.cuts}

    @property
    def n_intervals(self) -> int:
        """The number of intervals of `cuts`."""
        return len(self.cuts) - 1

    @property
    def n_duration_intervals(self) -> int:
        """The number of intervals of `duration_cuts`; 1 with a single clock."""
        return 1 if self.duration_cuts is None else len(self.duration_cuts) - 1

    @property
    def n_cells(self) -> int:
        """The number of cells."""
        return self.n_intervals * self.n_duration_intervals

    @cached
    def cell_frame(self) -> pd.DataFrame:
        """The table's clock columns, one row a cell."""
        positions = np.divmod(np.arange(self.n_cells), self.n_duration_intervals)
        numbers, midpoints = {}, {}
        for name, position, (clock, cuts) in zip(CLOCK_COLUMNS, positions, self.clock_cuts.items(), strict=False):
            numbers[name] = pd.Categorical.from_codes(position, np.arange(len(cuts) - 1), ordered=True)
            midpoints[clock] = (cuts[position] + cuts[position + 1]) / 2
        return pd.DataFrame(numbers | midpoints)

    def cell(self, interval: IntArray, duration_interval: IntArray) -> IntArray:
        """Number the cells of these intervals."""
        return interval * self.n_duration_intervals + duration_interval

    def label_of(self, transitions: Sequence[int]) -> str:
        """Name the transitions of one fit: its one, or "all"."""
        return self.labels[transitions[0]] if len(transitions) == 1 else "all"

    def describe(self) -> str:
        """Say in one line what was frozen."""
        clocks = [
            f"{counted(len(cuts) - 1, 'interval')} of {clock} from {cuts[0]:g} to {cuts[-1]:g}"
            for clock, cuts in self.clock_cuts.items()
        ]
        summaries = [f"order summaries {listing(self.history)}"] if self.history else []
        return "; ".join([f"transitions {listing(self.labels, 8)}", *clocks, *summaries])

    def support(self, clock: str) -> tuple[float, float]:
        """Return the span of the intervals of a clock that have data behind them."""
        cuts = self.clock_cuts[clock]
        first, last = snap_to(np.array(self.followed.get(clock, cuts[[0, -1]])), cuts)
        return cuts[cuts <= first].max(initial=cuts[0]), cuts[cuts >= last].min(initial=cuts[-1])

    def exits(self, state: int) -> IntArray:
        """List the transitions that leave the state at this position."""
        return np.flatnonzero(self.sources == state)

    def state_position(self, state: State) -> int:
        """Find a state that the user named."""
        return find_state(state, self.states)

    def transition_position(self, transition: Transition | str) -> int:
        """Find a transition that the user named, by its label or as a (from, to) pair."""
        return find_transition(transition, self.transitions)
