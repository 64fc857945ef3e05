"""Stays as a reader finds them, before they are checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from pexreduce._runtime.arrays import as_before, is_everything
from pexreduce._runtime.caching import cached
from pexreduce.core.states import canonical_states
from pexreduce.core.types import BoolArray, FloatArray, IntArray, State
from pexreduce.readers.records import Records
from pexreduce.readers.timescale import Timescale

_ARRAYS = ("row", "source", "target", "start", "stop", "trailing", "entered", "weight")


class Default(Enum):
    """Marks a value that the user did not give."""

    CENSORED = "censored"
    INITIAL = "initial"

    def __repr__(self) -> str:
        return "<default>"


@dataclass(frozen=True, eq=False)
class Censoring:
    """The labels of a column that mean 'nothing happened'."""

    column: Any
    labels: list[State]
    is_default: bool

    @classmethod
    def of(cls, column: Any, censored: Any, default: State) -> "Censoring":
        """Read the `censored` argument."""
        is_default = censored is Default.CENSORED
        return cls(column, canonical_states(default if is_default else censored), is_default)


@dataclass(frozen=True, eq=False)
class Draft:
    """Unchecked stays, in any order. States are codes of `records.labels`."""

    records: Records
    row: IntArray  # the record that gives each stay its id and covariates
    source: IntArray
    target: IntArray
    start: FloatArray  # where `chained`, a placeholder
    stop: FloatArray
    trailing: BoolArray | None = None  # stays from a subject's last event to the end of follow-up, if that is known
    entered: FloatArray | None = None
    weight: FloatArray | None = None
    censoring: Censoring | None = None
    chained: bool = False  # each stay starts at the previous stop, and the first at 0
    final: bool = False  # a transition to another state ends the subject's record
    timescale: Timescale | None = None  # what read the times
    state_order: Sequence[State] = ()  # the order that the frame's own categories give
    unreached: Mapping[State, int] = field(default_factory=dict)  # events that no stay leads to, by state

    @cached
    def subject(self) -> IntArray:
        """The subject of each stay."""
        return self.records.subject[self.row]

    @cached
    def has_before(self) -> BoolArray:
        """Whether each stay follows one of the same subject."""
        return as_before(self.subject)

    def take(self, rows: IntArray | BoolArray) -> "Draft":
        """Select or reorder stays."""
        if is_everything(rows):
            return self
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return replace(self, **{name: values[rows] for name, values in arrays.items() if values is not None})

    def insert(self, positions: IntArray, other: "Draft") -> "Draft":
        """Insert the stays of another draft of the same records before these positions."""
        arrays = {name: getattr(self, name) for name in _ARRAYS if getattr(self, name) is not None}
        joined: dict[str, Any] = {name: np.insert(own, positions, getattr(other, name)) for name, own in arrays.items()}
        return replace(self, **joined)

    def flag(self, stays: BoolArray, rule: str, repair: str, with_previous: bool = False) -> None:
        """Note that these stays break a rule, perhaps together with the stays before them."""
        positions = np.flatnonzero(stays)
        self.records.flag(self.row[np.append(positions, positions - 1) if with_previous else positions], rule, repair)
