"""What the user asks of the table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pexreduce.core.axes import Axis
from pexreduce.core.spec import Spec
from pexreduce.core.states import canonical_transitions, state_order, states_left
from pexreduce.core.types import Clock, FloatArray, State, Transition
from pexreduce.errors import DataError, listing
from pexreduce.history import Summary
from pexreduce.table.cuts import given_cuts

DURATION_INTERVALS = 12  # the default of `duration_cuts`


@dataclass(frozen=True)
class Layout:
    """The arguments of `Expander`, checked."""

    cuts: Any
    clock: Clock
    duration_cuts: Any
    transitions: Any
    history: Mapping[str, Summary]

    def __post_init__(self) -> None:
        if self.clock not in ("forward", "reset", "both"):
            raise DataError(f"clock={self.clock!r} is unknown. Use 'forward', 'reset' or 'both'.")
        if self.duration_cuts is not None and self.clock != "both":
            raise DataError("duration_cuts needs clock='both'. With clock='reset', cuts= applies to the duration.")
        check_history(self.history)
        if (durations := self.given.get("duration")) is not None and durations[0] < 0:
            raise DataError("Cuts of the time in a state cannot be negative. Begin them at 0.")

    @property
    def rules(self) -> dict[str, Any]:
        """The user's cuts for each clock in use, in the order of `Spec.axes`."""
        if self.clock == "both":
            return {
                "time": self.cuts,
                "duration": DURATION_INTERVALS if self.duration_cuts is None else self.duration_cuts,
            }
        return {"duration" if self.clock == "reset" else "time": self.cuts}

    @property
    def given(self) -> dict[str, FloatArray | None]:
        """The boundaries of each clock, or None where the data choose them."""
        return {
            clock: given_cuts(rule, name)
            for (clock, rule), name in zip(self.rules.items(), ("cuts", "duration_cuts"), strict=False)
        }

    def spec(self, transitions: tuple[Transition, ...], cuts: Sequence[FloatArray]) -> Spec:
        """Make the spec that knows nothing of any data."""
        states = tuple(sorted({state for pair in transitions for state in pair}, key=state_order))
        check_history(self.history, states)
        left = [state for state in states if state in states_left(transitions)]
        initial = [state for state in left if all(state != target or state == source for source, target in transitions)]
        axes = tuple(Axis(name, each, name == "duration", None) for name, each in zip(self.rules, cuts, strict=True))
        return Spec(states, transitions, axes, dict(self.history), initial_states=tuple(initial or left))

    def stated_spec(self) -> Spec | None:
        """Make the spec without data, if the cuts and the transitions are all given."""
        cuts = [each for each in self.given.values() if each is not None]
        if self.transitions is None or len(cuts) < len(self.rules):
            return None
        return self.spec(canonical_transitions(self.transitions), cuts)


def check_history(history: Any, states: Sequence[State] | None = None) -> None:
    """Refuse what is not a mapping to summaries, and summaries that name other states than these."""
    if not isinstance(history, Mapping) or not all(isinstance(each, Summary) for each in history.values()):
        raise DataError("history must map column names to summaries, as in {'previous': px.history.Previous()}.")
    for name, summary in history.items():
        if states is not None and (unknown := [state for state in summary.named_states() if state not in states]):
            raise DataError(f"Summary {name!r} names unknown states ({listing(unknown)}). Use {listing(states, 30)}.")
