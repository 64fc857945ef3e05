"""Checked spells as arrays: what the rest of the package reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, is_everything, latest, previous
from pexreduce._runtime.caching import cached
from pexreduce.core.states import states_left
from pexreduce.core.types import BoolArray, FloatArray, IntArray, State, Transition
from pexreduce.errors import broken_rule

SPELL_COLUMNS = ("id", "from_state", "to_state", "start", "stop", "entered", "case_weight")
PANEL_COLUMN = "panel_scheme"  # marks rows that are pairs of visits, and not stays


@dataclass(frozen=True, eq=False)
class Stays:
    """Spells that passed every check, sorted by id and then by time.

    Each has a positive length. Only where `check_spells` was asked for them may a subject's last row have none.
    """

    ids: pd.Index  # distinct, sorted, in the user's dtype
    subject: IntArray  # position in `ids`
    states: tuple[State, ...]  # in the order of the declared transitions, or else sorted
    source: IntArray  # position in `states`
    target: IntArray  # position in `states`, or -1 where nothing happened at `stop`
    start: FloatArray
    stop: FloatArray
    entered: FloatArray | None  # the user's column, NaN where it is blank
    weight: FloatArray | None
    covariates: pd.DataFrame  # on a RangeIndex

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def weights(self) -> FloatArray:
        """The case weights, or ones."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @cached
    def is_first(self) -> BoolArray:
        """Whether each row is its subject's first."""
        return ~as_before(self.subject)

    @cached
    def adjoins(self) -> BoolArray:
        """Whether each row begins where its subject's previous row ends."""
        adjoins: BoolArray = ~self.is_first & (self.start == previous(self.stop, np.nan))
        return adjoins

    @cached
    def transitions(self) -> list[Transition]:
        """The transitions that occur, in the order of the states."""
        size = len(self.states) + 1
        sources, targets = np.divmod(np.flatnonzero(np.bincount(self.source * size + self.target + 1)), size)
        return [(self.states[a], self.states[b - 1]) for a, b in zip(sources, targets, strict=True) if b]

    def at_risk(self, transitions: Sequence[Transition]) -> BoolArray:
        """Tell for each row whether its state has an exit."""
        left = states_left(transitions)
        return np.array([state in left for state in self.states], dtype=bool)[self.source]

    def path_is_known(self, transitions: Sequence[Transition]) -> BoolArray:
        """Tell for each row whether all the states before it were seen."""
        entered_states = {target for _, target in transitions}
        only_initial = np.array([state not in entered_states for state in self.states], dtype=bool)
        from_beginning = self.is_first & ((self.start == 0) | only_initial[self.source])
        known: BoolArray = from_beginning[latest(~self.adjoins)]
        return known

    def entry_times(self, transitions: Sequence[Transition]) -> FloatArray:
        """Return when the stay of each row began, or NaN if that is unknown."""
        assumed = np.where(self.is_first & self.path_is_known(transitions), np.minimum(self.start, 0), np.nan)
        return self.follow_entries(
            assumed if self.entered is None else np.where(np.isnan(self.entered), assumed, self.entered)
        )

    def known_entries(self, transitions: Sequence[Transition]) -> FloatArray:
        """Return `entry_times` for a clock that needs them all."""
        entered = self.entry_times(transitions)
        if (unknown := np.isnan(entered) & self.at_risk(transitions)).any():
            rule = "The time in the current state is unknown after a late entry or a gap, and the reset clock needs it"
            repair = "Give the reader entered=, drop these rows, or use clock='forward'."
            raise broken_rule(rule, self.row_ids(unknown), repair)
        return entered

    def follow_entries(self, claimed: FloatArray) -> FloatArray:
        """Date each stay by the transition into it or, where none was seen, by the claim on its first row."""
        moved = self.adjoins & (previous(self.target, -1) >= 0)
        return np.where(moved, self.start, claimed)[latest(moved | ~self.adjoins)]

    def take(self, rows: BoolArray) -> "Stays":
        """Select rows, and forget the subjects who have none left."""
        if is_everything(rows):
            return self
        is_first = ~as_before(self.subject[rows])
        kept, subject = self.subject[rows][is_first], np.cumsum(is_first) - 1
        arrays = {name: getattr(self, name) for name in ("source", "target", "start", "stop", "entered", "weight")}
        arrays = {name: values[rows] for name, values in arrays.items() if values is not None}
        return replace(
            self, ids=self.ids[kept], subject=subject, covariates=self.covariates[rows].reset_index(drop=True), **arrays
        )

    def with_covariates(self, names: Sequence[str]) -> "Stays":
        """Keep only the covariates among these names."""
        kept = {name: self.covariates[name] for name in names if name in self.covariates}
        return replace(self, covariates=pd.DataFrame(kept, index=self.covariates.index, copy=False))

    def row_ids(self, rows: BoolArray | IntArray) -> pd.Index:
        """Return the id of each of these rows."""
        return self.ids.take(self.subject[rows])

    def to_frame(self) -> pd.DataFrame:
        """Return the spells as users see them."""
        states = pd.CategoricalDtype(pd.Index(self.states))
        from_state, to_state = (pd.Categorical.from_codes(codes, dtype=states) for codes in (self.source, self.target))
        ids = pd.Series(self.ids.take(self.subject), dtype=self.ids.dtype)
        values = (ids, from_state, to_state, self.start, self.stop, self.entered, self.weight)
        own = {name: value for name, value in zip(SPELL_COLUMNS, values, strict=True) if value is not None}
        return pd.concat([pd.DataFrame(own), self.covariates], axis=1)
