"""What visits can show. Each row of panel data carries this as text, so that it survives edits and files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pexreduce.core.states import canonical_state, canonical_states, canonical_transitions, states_of
from pexreduce.core.stays import PANEL_COLUMN
from pexreduce.core.types import BoolArray, State, Transition
from pexreduce.errors import DataError, listing


@dataclass(frozen=True)
class Scheme:
    """The possible transitions, the states whose entry is dated, and the labels that stand for several states."""

    transitions: tuple[Transition, ...]
    exact: tuple[State, ...]
    censored: Mapping[State, tuple[State, ...]]

    @classmethod
    def of(cls, transitions: Any, exact: Any, censored: Any) -> "Scheme":
        """Check a reader's arguments."""
        if not isinstance(censored, Mapping | None):
            raise DataError(
                f"censored={censored!r} must map a label to the states it may stand for, as in {{99: [1, 2]}}."
            )
        sets = {canonical_state(label): tuple(canonical_states(states)) for label, states in (censored or {}).items()}
        scheme = cls(canonical_transitions(transitions), tuple(canonical_states(exact)), sets)
        named = [*scheme.exact, *(state for states in sets.values() for state in states)]
        if unknown := [state for state in named if state not in scheme.states]:
            raise DataError(
                f"exact= or censored= names {listing(unknown)}. The states are {listing(scheme.states, 30)}."
            )
        if odd := [label for label, states in sets.items() if label in scheme.states or not states]:
            raise DataError(f"censored= needs labels that are no states, each for some states, unlike {listing(odd)}.")
        if loops := [source for source, target in scheme.transitions if source == target]:
            raise DataError(f"Visits cannot show a move from {listing(loops)} to itself. Leave it out of transitions=.")
        return scheme

    @classmethod
    def from_text(cls, text: Any) -> "Scheme":
        try:
            fields = json.loads(text)
            return cls.of(fields["transitions"], fields["exact"], dict(fields["censored"]))
        except (TypeError, KeyError, json.JSONDecodeError) as error:
            raise DataError(
                f"Column {PANEL_COLUMN!r} holds {text!r}, which no reader wrote. Keep it as it was; to join exact "
                "times with visits, read them all with px.from_visits or px.from_intervals."
            ) from error

    @property
    def text(self) -> str:
        return json.dumps({"transitions": self.transitions, "exact": self.exact, "censored": [*self.censored.items()]})

    @property
    def states(self) -> tuple[State, ...]:
        return states_of(self.transitions)

    def allowed(self, label: State, states: tuple[State, ...]) -> BoolArray:
        """Mark those of some states that a label stands for."""
        return np.array([state in self.censored.get(label, (label,)) for state in states])
