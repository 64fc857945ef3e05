"""Fitting a spec to spells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pexreduce.covariates import Covariate
from pexreduce.errors import DataError, broken_rule, listing
from pexreduce.history import Summary
from pexreduce.parts import Parts
from pexreduce.spec import TABLE_COLUMNS, Spec
from pexreduce.spells.states import canonical_transitions, state_order
from pexreduce.spells.stays import Stays
from pexreduce.table.cuts import choose_cuts, given_cuts
from pexreduce.table.paths import with_summaries
from pexreduce.types import Clock, FloatArray, State, Transition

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
        if not isinstance(self.history, Mapping) or not all(
            isinstance(each, Summary) for each in self.history.values()
        ):
            raise DataError("history must map column names to summaries, as in {'previous': px.history.Previous()}.")
        if (durations := self.given.get("duration")) is not None and durations[0] < 0:
            raise DataError("Cuts of the time in a state cannot be negative. Begin them at 0.")

    @property
    def rules(self) -> dict[str, Any]:
        """The user's cuts for each clock in use, in the order of `Spec.clock_cuts`."""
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
        for name, summary in self.history.items():
            if unknown := [state for state in summary.named_states() if state not in states]:
                raise DataError(
                    f"Summary {name!r} names unknown states ({listing(unknown)}). Use {listing(states, 30)}."
                )
        left = [state for state in states if any(state == source for source, _ in transitions)]
        initial = [state for state in left if all(state != target or state == source for source, target in transitions)]
        duration_cuts = cuts[1] if self.clock == "both" else None
        return Spec(
            states,
            transitions,
            cuts[0],
            self.clock,
            duration_cuts,
            dict(self.history),
            initial_states=tuple(initial or left),
        )

    def stated_spec(self) -> Spec | None:
        """Make the spec without data, if the cuts and the transitions are all given."""
        cuts = [each for each in self.given.values() if each is not None]
        if self.transitions is None or len(cuts) < len(self.rules):
            return None
        return self.spec(canonical_transitions(self.transitions), cuts)


@dataclass(frozen=True)
class _Evidence:
    """What one part adds to the spec."""

    ranges: dict[str, tuple[float, float]]
    events: dict[str, FloatArray]
    weights: FloatArray
    covariates: dict[str, Covariate]
    initial_states: set[State]


def observed_transitions(stays: Parts[Stays]) -> tuple[Transition, ...]:
    """List the transitions that occur anywhere."""
    pairs = set().union(*stays.gather(lambda part: part.transitions))
    if not pairs:
        raise DataError("Nobody has an event, so the transitions are unknown. Pass transitions=[(from, to), ...].")
    return tuple(sorted(pairs, key=lambda pair: tuple(map(state_order, pair))))


def freeze(stays: Parts[Stays], layout: Layout) -> Spec:
    """Fix the transitions, the cuts and the covariates' types."""
    transitions = (
        observed_transitions(stays) if layout.transitions is None else canonical_transitions(layout.transitions)
    )
    parts = stays.gather(partial(_evidence, layout=layout, transitions=transitions))
    followed = {
        clock: (min(part.ranges[clock][0] for part in parts), max(part.ranges[clock][1] for part in parts))
        for clock in layout.rules
    }
    if any(first >= last for first, last in followed.values()):
        raise DataError("Nobody is at risk of any transition. Check the times, the weights and transitions=.")
    cuts = []
    for clock, given in layout.given.items():
        events, weights = (
            np.concatenate([part.events[clock] for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )
        cuts.append(choose_cuts(layout.rules[clock], *followed[clock], events, weights) if given is None else given)
    covariates = {name: Covariate.merge([part.covariates[name] for part in parts]) for name in parts[0].covariates}
    for name, covariate in covariates.items():
        covariate.check_text(name)
    spec = layout.spec(transitions, cuts)
    seen = set().union(*(part.initial_states for part in parts))
    initial_states = tuple(state for state in spec.states if state in seen) or spec.initial_states
    return replace(spec, covariates=covariates, followed=followed, initial_states=initial_states)


def _evidence(stays: Stays, layout: Layout, transitions: tuple[Transition, ...]) -> _Evidence:
    names = [*layout.history, *stays.covariates]
    if clashes := [name for name in names if name in TABLE_COLUMNS or names.count(name) > 1]:
        raise DataError(
            f"Covariates or summaries are named like other columns of the table ({listing(clashes)}). Rename or drop "
            "them."
        )
    at_risk = stays.at_risk(transitions)
    clocks = {"time": (stays.start, stays.stop)}
    if layout.clock != "forward":
        clocks["duration"] = (np.zeros(len(stays)), stays.stop - known_entries(stays, transitions))
    moved = at_risk & (stays.target >= 0)
    first_states = np.bincount(stays.source[stays.is_first & at_risk & stays.path_is_known(transitions)])
    return _Evidence(
        {
            name: (start.min(initial=np.inf, where=at_risk), stop.max(initial=-np.inf, where=at_risk))
            for name, (start, stop) in clocks.items()
        },
        {name: stop[moved] for name, (_, stop) in clocks.items()},
        stays.weights[moved],
        {name: Covariate.of(column) for name, column in with_summaries(stays, transitions, layout.history).items()},
        {stays.states[code] for code in np.flatnonzero(first_states)},
    )


def known_entries(stays: Stays, transitions: Sequence[Transition]) -> FloatArray:
    """Return when each stay began, for a clock that needs it."""
    entered = stays.entry_times(transitions)
    if (unknown := np.isnan(entered) & stays.at_risk(transitions)).any():
        rule = "The time in the current state is unknown after a late entry or a gap, and the reset clock needs it"
        raise broken_rule(
            rule, stays.row_ids(unknown), "Give the reader entered=, drop these rows, or use clock='forward'."
        )
    return entered
