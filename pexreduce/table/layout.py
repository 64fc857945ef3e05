"""What the user asks of the table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

from pexreduce.core.axes import Axis
from pexreduce.core.observation import Steps
from pexreduce.core.spec import Spec
from pexreduce.core.states import canonical_transitions, states_left, states_of
from pexreduce.core.types import Clock, FloatArray, State, Transition
from pexreduce.errors import DataError, listing
from pexreduce.history import Summary
from pexreduce.table.cuts import given_cuts, usable_cuts

# The cuts that a formula needs on each clock, given the range of the data there.
Thresholds = Callable[[Mapping[str, tuple[float, float]]], Mapping[str, Sequence[float]]]

DURATION_INTERVALS = 12  # the default of `duration_cuts`


@dataclass(frozen=True)
class Layout:
    """The arguments of `Expander`, checked."""

    cuts: Any
    clock: Clock
    duration_cuts: Any
    transitions: Any
    history: Mapping[str, Summary]
    step: Any = "auto"
    moves: str = "auto"
    thresholds: Thresholds | None = None

    def __post_init__(self) -> None:
        if self.clock not in ("forward", "reset", "both"):
            raise DataError(f"clock={self.clock!r} is unknown. Use 'forward', 'reset' or 'both'.")
        if self.duration_cuts is not None and self.clock != "both":
            raise DataError("duration_cuts needs clock='both'. With clock='reset', cuts= applies to the duration.")
        is_number = isinstance(self.step, Real) and not isinstance(self.step, bool)
        if not (0 <= self.step < inf if is_number else isinstance(self.step, str) and self.step == "auto"):
            raise DataError(
                f"step={self.step!r} must be 'auto', a positive number in the unit of the spells, or 0 for exact times."
            )
        if self.moves not in ("auto", "one", "any"):
            raise DataError(f"moves={self.moves!r} is unknown. Use 'auto', 'one' or 'any'.")
        if self.step == 0 and self.moves != "auto":
            raise DataError("moves= describes times in steps, and step=0 says that they are exact. Leave one out.")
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

    def given_axis(self, clock: str, steps: Steps | None, needed: Sequence[float] = ()) -> Axis:
        """Make an axis from the user's own cuts."""
        cuts = self.given[clock]
        assert cuts is not None
        return Axis(clock, usable_cuts(clock, cuts, steps, needed), restarts=clock == "duration")

    def spec(
        self,
        states: tuple[State, ...],
        transitions: tuple[Transition, ...],
        axes: tuple[Axis, ...],
        steps: Steps | None,
    ) -> Spec:
        """Make the spec that knows nothing of any covariates."""
        check_history(self.history, states)
        left = [state for state in states if state in states_left(transitions)]
        initial = [state for state in left if all(state != target or state == source for source, target in transitions)]
        return Spec(states, transitions, axes, dict(self.history), initial_states=tuple(initial or left), steps=steps)

    def stated_spec(self) -> Spec | None:
        """Make the spec without data, if the cuts and the transitions are all given."""
        if self.transitions is None or any(cuts is None for cuts in self.given.values()):
            return None
        steps = None
        if self.step not in ("auto", 0):
            forward = self.given.get("time")
            offset = 0.0 if forward is None else float(forward[0] % self.step)
            steps = Steps(float(self.step), offset, "any" if self.moves == "any" else "one")
        elif self.moves == "one":
            raise DataError("moves='one' needs times in steps. Pass step= too, or leave moves= out.")
        transitions = canonical_transitions(self.transitions)
        axes = tuple(self.given_axis(clock, steps) for clock in self.rules)
        return self.spec(tuple(states_of(transitions)), transitions, axes, steps)


def check_history(history: Any, states: Sequence[State] | None = None) -> None:
    """Refuse what is not a mapping to summaries, and summaries that name other states than these."""
    if not isinstance(history, Mapping) or not all(isinstance(each, Summary) for each in history.values()):
        raise DataError("history must map column names to summaries, as in {'previous': px.history.Previous()}.")
    for name, summary in history.items():
        if states is not None and (unknown := [state for state in summary.named_states() if state not in states]):
            raise DataError(f"Summary {name!r} names unknown states ({listing(unknown)}). Use {listing(states, 30)}.")
