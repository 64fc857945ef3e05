"""Checked panel data as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, latest, previous
from pexreduce._runtime.parts import Parts, by_subject
from pexreduce.core.states import canonical_transitions, states_of
from pexreduce.core.stays import PANEL_COLUMN, Stays
from pexreduce.core.times import snap
from pexreduce.core.types import BoolArray, IntArray, Transition
from pexreduce.errors import DataError, listing
from pexreduce.panel.scheme import Scheme
from pexreduce.readers.records import NOTHING, Records
from pexreduce.readers.validation.problems import Problem, raise_problems


@dataclass(frozen=True, eq=False)
class Visits:
    """Pairs of successive visits. A subject's last row may have no length, and then holds the newest covariates."""

    stays: Stays  # without events, each in the first of the states that its first visit allows
    seen: BoolArray  # as `Cohort.seen`
    transitions: tuple[Transition, ...]

    @property
    def pairs(self) -> "Visits":
        """The rows that tell of the rates: with a length, and not all absorbed."""
        can_leave = np.array([any(state == source for source, _ in self.transitions) for state in self.stays.states])
        rows = (self.stays.stop > self.stays.start) & (self.seen[:, 0] & can_leave).any(axis=1)
        stays = replace(self.stays, source=(self.seen[:, 0] & can_leave).argmax(axis=1))
        return replace(self, stays=stays if rows.all() else stays.take(rows), seen=self.seen[rows])

    def with_covariates(self, names: Sequence[str]) -> "Visits":
        return replace(self, stays=self.stays.with_covariates(names))


def is_panel(frame: Any) -> bool:
    """Tell whether a frame came from `from_visits` or `from_intervals`."""
    return PANEL_COLUMN in getattr(frame, "columns", ())


def check_visits(frame: Any, transitions: Any = None) -> Parts[Visits]:
    """Check panel data again, since users edit them between steps. By default the transitions are the reader's."""
    parts = by_subject(frame, "id").keep()
    texts = {text for part in parts.gather(lambda part: part[PANEL_COLUMN].unique()) for text in part}
    if not (schemes := {text: Scheme.from_text(text) for text in texts}):
        raise DataError("There are no rows. Check the file, and any filter applied to it.")
    if transitions is None:
        transitions = [pair for text in sorted(schemes) for pair in schemes[text].transitions]
    declared = Scheme.of(transitions, (), None).transitions
    checked = parts.map(partial(_check, schemes=schemes, transitions=canonical_transitions(declared))).keep()
    raise_problems([problem for part in checked.gather(lambda part: part[1]) for problem in part])
    return checked.map(lambda part: part[0])


def _check(
    frame: pd.DataFrame, schemes: dict[str, Scheme], transitions: tuple[Transition, ...]
) -> tuple[Visits, list[Problem]]:
    records, states = Records(frame, "id"), states_of(transitions)
    start, stop = snap(records.numbers("start"), records.numbers("stop"))
    first, second = records.states("from_state", [None]), records.states("to_state", [None])
    weight = records.numbers("case_weight") if records.has("case_weight") else None
    if weight is not None:
        records.flag(weight < 0, "Case weights are negative", "Use weights of 0 or more.", "case_weight")

    number, texts = pd.factorize(records.column(PANEL_COLUMN))
    seen = np.zeros((len(records), 3, len(states)), dtype=bool)
    for position, scheme in enumerate(map(schemes.__getitem__, texts)):
        blank = [scheme.allowed(None, states)] * 2  # for the codes of unreadable and of blank labels
        sets, own = np.array([*(scheme.allowed(label, states) for label in records.labels), *blank]), number == position
        seen[own, 0], seen[own, 1], seen[own, 2] = (
            sets[first[own]],
            sets[second[own]],
            [each in scheme.exact for each in states],
        )
    is_closing = (second == NOTHING) & (start == stop)
    seen[is_closing, 1] = seen[is_closing, 0]
    is_named = np.asarray(seen[:, :2].any(axis=2))
    repair = f"Use one of {listing(states, 30)}, or say in censored= which of them it stands for."
    for column, named in zip(("from_state", "to_state"), is_named.T, strict=True):
        records.flag(~named, "A visit shows a state that no transition names", repair, column)
    records.flag((stop <= start) & ~is_closing, "A pair of visits does not stop after it starts", "Correct its times.")

    order = np.lexsort((stop, start, records.subject))
    subject, start, stop, seen = records.subject[order], start[order], stop[order], seen[order]
    overlaps = as_before(subject) & (start < previous(stop, np.nan))
    records.flag(order[overlaps], "Pairs of visits overlap", "Drop duplicates; give different people different ids.")
    stays = Stays(
        records.ids,
        subject,
        states,
        seen[:, 0].argmax(axis=1),
        np.full(len(order), -1),
        start,
        stop,
        None,
        None if weight is None else weight[order],
        records.covariates().iloc[order].reset_index(drop=True),
    )
    records.flag(
        order[_impossible(stays, seen, transitions) & is_named[order].all(axis=1)],
        "No path along the transitions leads from one visit to the next",
        "Correct the states, or add to transitions=. A state in exact= cannot be passed through unseen.",
    )
    return Visits(stays, seen, transitions), records.problems


def _impossible(stays: Stays, seen: BoolArray, transitions: tuple[Transition, ...]) -> BoolArray:
    """Mark the pairs whose second visit cannot follow from the visits before it."""
    moves = np.array([[(source, target) in transitions for target in stays.states] for source in stays.states])
    # The rows after a visit that left the state open depend on those before, so they are taken in rounds.
    depends = stays.adjoins & previous(seen[:, 1].sum(axis=1) > 1, False)
    depth: IntArray = np.arange(len(seen)) - latest(~depends)
    after = np.zeros_like(seen[:, 1])
    for rows in (np.flatnonzero(depth == each) for each in range(depth.max(initial=-1) + 1)):
        began, ended, dated = seen[rows].swapaxes(0, 1)
        reached = began & np.where(depends[rows, None], after[rows - 1], True)
        for _ in stays.states:
            reached |= (reached @ moves) & ~dated
        after[rows] = ended & np.where(dated & ~began, reached @ moves, reached)
    contradicts = stays.adjoins & ~(seen[:, 0] & np.roll(seen[:, 1], 1, axis=0)).any(axis=1)
    is_stuck = after.sum(axis=1) == 0
    impossible: BoolArray = contradicts | (is_stuck & ~(depends & previous(is_stuck, False)))
    return impossible
