"""The checks that every subject's stays must pass, whichever reader found them."""

from dataclasses import replace

import numpy as np

from pexreduce._runtime.arrays import as_before, latest, previous
from pexreduce.core.states import states_left
from pexreduce.core.times import snap
from pexreduce.core.types import BoolArray, Transition
from pexreduce.errors import listing
from pexreduce.readers.draft import Draft
from pexreduce.readers.records import NOTHING, UNREADABLE
from pexreduce.readers.validation.ties import TIE_REPAIR, TIE_RULE, Move, order_ties


def put_in_order(draft: Draft, ties: tuple[int, ...]) -> Draft:
    """Sort stays by subject and time, with equal times made equal and same-time events in their one possible order."""
    start, stop, *entered = snap(draft.start, draft.stop, *([] if draft.entered is None else [draft.entered]))
    draft = replace(draft, start=start, stop=stop, entered=entered[0] if entered else None)
    draft.flag(backwards := stop < start, "A stay stops before it starts", "Correct its start or stop.")
    draft = draft.take(~backwards & ~np.isnan(start + stop) & (draft.source != UNREADABLE))

    step = np.diff(draft.subject)
    if not ((step > 0) | ((step == 0) & (np.diff(draft.stop) > 0))).all():
        draft = draft.take(np.lexsort((draft.start, draft.stop, draft.subject)))
        draft = draft if draft.trailing is not None else _settle_ties(draft, ties)
    if draft.chained:
        draft = replace(draft, start=np.where(draft.has_before, previous(draft.stop, 0), 0))
    return draft


def _settle_ties(draft: Draft, ties: tuple[int, ...]) -> Draft:
    movable = draft.chained | (draft.start == draft.stop)
    tied = draft.has_before & as_before(draft.stop) & movable & previous(movable, False)
    if not tied.any():
        return draft
    size = len(draft.records.labels)
    pairs, move = np.unique(
        draft.source * size + np.where(draft.target < 0, draft.source, draft.target), return_inverse=True
    )
    moves = [Move(frozenset([pair // size]), pair % size) for pair in pairs.tolist()]
    order, unsettled = order_ties(draft.subject, tied, moves, move, ties)
    draft.flag(unsettled, TIE_RULE, TIE_REPAIR)
    return draft.take(order[~unsettled])


def check_sequence(draft: Draft, transitions: tuple[Transition, ...] | None) -> None:
    """Note every ordered stay that contradicts the one before it, or the declared transitions."""
    if transitions is not None:
        _check_transitions(draft, transitions)
    if draft.entered is not None:
        draft.flag(
            draft.entered > draft.start, "A stay was entered after its start", "Correct entered=, or leave it blank."
        )
    if not (same := draft.has_before).any():
        return

    last_stop = previous(draft.stop, np.nan)
    last_source = previous(draft.source, 0)
    last_target = previous(draft.target, 0)
    repair = "Start each at or after the previous stop; drop duplicates; give different people different ids."
    draft.flag(
        overlaps := same & (draft.start < last_stop), "Stays overlap, so time at risk would count twice", repair, True
    )

    reached = np.where(last_target == NOTHING, last_source, last_target)
    adjoins = same & (draft.start == last_stop)
    is_final = final_states(draft, transitions)
    ended = same & ~overlaps & (last_target >= 0) & (last_target != last_source) & is_final[last_target]
    draft.flag(ended, "A record goes on after a final event", "Drop the later rows, or correct the event.", True)
    jumps = adjoins & ~ended & (reached != UNREADABLE) & (draft.source != reached)
    repair = "Correct the states, or add the row with the missing transition."
    draft.flag(jumps, "A state does not follow on from the row that adjoins it", repair, True)

    if draft.entered is not None:
        moved = adjoins & (last_target >= 0)
        known = np.where(moved, draft.start, draft.entered)[latest(moved | ~adjoins)]
        contradicts = adjoins & ~np.isnan(draft.entered) & (draft.entered != known)
        repair = "Give it on the first row of each stay whose beginning was not seen, and leave the rest blank."
        draft.flag(contradicts, "The time that a stay was entered contradicts the rows before", repair)


def final_states(draft: Draft, transitions: tuple[Transition, ...] | None) -> BoolArray:
    """Mark the codes of the states known to be final, with room for the negative codes."""
    left = states_left(transitions or ())
    known = [draft.final or (transitions is not None and label not in left) for label in draft.records.labels]
    return np.array([*known, False, False])


def _check_transitions(draft: Draft, transitions: tuple[Transition, ...]) -> None:
    labels = list(draft.records.labels)
    allowed = np.ones((len(labels), len(labels) + 2), dtype=bool)
    allowed[:, :-2] = np.reshape([(a, b) in transitions for a in labels for b in labels], (len(labels), len(labels)))
    stuck = ~np.array([label in states_left(transitions) for label in labels], dtype=bool)[draft.source]
    names = listing([labels[code] for code in np.unique(draft.source[stuck])])
    draft.flag(
        stuck,
        f"Time is spent in a state with no exits ({names})",
        "Drop these rows, or declare an exit in transitions=.",
    )
    undeclared = ~allowed[draft.source, draft.target] & ~stuck
    pairs = np.unique([draft.source[undeclared], draft.target[undeclared]], axis=1)
    names = listing([f"{labels[source]}->{labels[target]}" for source, target in pairs.T])
    repair = "Add it to transitions=, correct the state or, if it means censoring, name it in censored=."
    draft.flag(undeclared, f"A transition is not among those declared ({names})", repair)
