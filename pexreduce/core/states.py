"""State labels: one spelling for each, however pandas typed it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.core.types import State, Transition
from pexreduce.errors import DataError, listing

# Leading and trailing zeros mark a code such as "007" or "1.10", which stays text.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0+|\.\d*[1-9])?")
_TRUTHS = {"false": 0, "true": 1}


def canonical_state(label: Any) -> State:
    """Return the one spelling of a label, so that 1, 1.0, True and " 1" are all 1. A blank is None."""
    if isinstance(label, str):
        text = label.strip()
        if _PLAIN_NUMBER.fullmatch(text):
            return canonical_state(Decimal(text))
        return _TRUTHS.get(text.casefold(), str(text) or None)
    if pd.isna(label) is True:
        return None
    if isinstance(label, Real | Decimal | np.bool_):
        number: Any = label
        return int(number) if float(number).is_integer() else float(number)
    state: State = label
    return state


def canonical_states(labels: Any) -> list[State]:
    """Read one label, or a collection of them."""
    return [canonical_state(label) for label in (labels if pd.api.types.is_list_like(labels) else [labels])]


def canonical_transitions(transitions: Iterable[Any] | Mapping[Any, Any]) -> tuple[Transition, ...]:
    """Read (from, to) pairs, or a mapping from each state to its exits."""
    if isinstance(transitions, Mapping):
        transitions = [
            (source, target) for source, targets in transitions.items() for target in canonical_states(targets)
        ]
    pairs = [canonical_states(pair) for pair in transitions]
    if not pairs or any(len(pair) != 2 or None in pair for pair in pairs):
        raise DataError(f"transitions must be (from, to) pairs, such as [(0, 1), (0, 2)], not {transitions!r}.")
    return tuple(dict.fromkeys((source, target) for source, target in pairs))


def states_of(transitions: Sequence[Transition]) -> tuple[State, ...]:
    """List the states in the order in which the transitions first name them.

    Numbered states whose transitions are listed in ascending order stay in ascending order.
    """
    states = tuple(dict.fromkeys(state for pair in transitions for state in pair))
    if all(isinstance(state, Real) for state in states) and list(transitions) == sorted(transitions):
        return tuple(sorted(states, key=state_order))
    return states


def states_left(transitions: Iterable[Transition]) -> set[State]:
    """Return the states that have an exit."""
    return {source for source, _ in transitions}


def find_state(state: State, states: Sequence[State]) -> int:
    """Return the position of a state that the user named."""
    if canonical_state(state) not in states:
        raise DataError(f"There is no state {state!r}. Use one of {listing(states, 30)}.")
    return states.index(canonical_state(state))


def state_order(state: State) -> tuple[bool, Any]:
    """Sort numbers by value, and then text."""
    return (False, state) if isinstance(state, Real) else (True, str(state))


def lookalikes(labels: Iterable[Any]) -> list[Any]:
    """List the labels that differ from another only in case, spaces, a full stop, or how they are encoded."""
    spellings = defaultdict(list)
    for label in labels:
        key: Any = "".join(unicodedata.normalize("NFKC", str(label)).split()).casefold().rstrip(".")
        if re.fullmatch(r"[-+]?\d+([.,]0+)?", key):
            key = Decimal(key.replace(",", "."))
        spellings[key].append(label)
    return [label for group in spellings.values() if len(group) > 1 for label in group]


def find_transition(transition: Transition | str, transitions: Sequence[Transition]) -> int:
    """Return the position of a transition that the user named, by its label or as a (from, to) pair."""
    labels = [transition_label(each) for each in transitions]
    label = transition_label(canonical_states(transition)) if isinstance(transition, tuple | list) else transition
    if label not in labels:
        raise DataError(f"There is no transition {transition!r}. Use one of {listing(transitions, 30)}.")
    return labels.index(label)


def transition_label(transition: Iterable[State]) -> str:
    """Name a (from, to) pair, as in '1->2'."""
    return "->".join(map(str, transition))


def transition_column(labels: Iterable[str], transitions: Iterable[Transition]) -> pd.Categorical:
    """Hold labels as the `transition` column of any result: a categorical, in the order of the transitions.

    Other labels, such as that of a term shared by all transitions, come last.
    """
    labels = list(labels)
    return pd.Categorical(labels, list(dict.fromkeys([*map(transition_label, transitions), *labels])))
