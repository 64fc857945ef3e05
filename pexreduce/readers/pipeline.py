"""The steps from a reader's draft to checked stays. Each runs part by part, between short surveys of the whole."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import previous
from pexreduce._runtime.frames import side_by_side
from pexreduce._runtime.parts import Parts, by_subject
from pexreduce.core.states import canonical_states, canonical_transitions, state_order, states_left, states_of
from pexreduce.core.stays import SPELL_COLUMNS, Stays
from pexreduce.core.times import time_resolution
from pexreduce.core.types import BoolArray, FloatArray, State, Transition
from pexreduce.errors import DataError, counted, listing, warn
from pexreduce.readers.draft import Default, Draft
from pexreduce.readers.records import NOTHING, Records
from pexreduce.readers.timescale import Timescale
from pexreduce.readers.units import CalendarUnit, read_unit
from pexreduce.readers.validation.calendar_steps import check_calendar_steps, event_days
from pexreduce.readers.validation.closing import append_closing, closing_rows, keep_news
from pexreduce.readers.validation.instants import merge_instants, widen_instants
from pexreduce.readers.validation.problems import Problem, raise_problems
from pexreduce.readers.validation.sequence import check_sequence, final_states, put_in_order
from pexreduce.readers.validation.survey import label_problems, survey_of

Drafter = Callable[[Records, Timescale], Draft]


@dataclass(frozen=True)
class Options:
    """The arguments that all readers share; `from_spells` describes them."""

    origin: Any = None
    unit: str | None = None
    entered: str | None = None
    case_weight: str | None = None
    resolution: float | None = None
    ties: Sequence[Any] | None = None
    transitions: Any = None

    @property
    def declared(self) -> tuple[Transition, ...] | None:
        return None if self.transitions is None else canonical_transitions(self.transitions)

    def tie_codes(self, records: Records) -> tuple[int, ...]:
        """Return the codes of the states in `ties`."""
        return tuple(records.labels[state] for state in canonical_states(self.ties or []) if state in records.labels)


@dataclass(frozen=True, eq=False)
class _Checked:
    """One part, in order."""

    draft: Draft  # its stays of no length all end in a transition
    closing: Draft | None
    empty_times: FloatArray  # of the censored rows of no length that the user is told of


def read(
    frame: Any,
    id: str | None,
    drafter: Drafter,
    options: Options,
    opening: Any = None,
    *,
    closing: bool = True,
    is_recheck: bool = False,
) -> Parts[Stays]:
    """Check and repair the stays that `drafter` finds in a pandas or Dask frame.

    `closing` keeps the closing rows. A recheck, of what a reader returned, does not mention them again.
    """
    if options.resolution is not None and not 0 < options.resolution < np.inf:
        raise DataError(f"resolution={options.resolution!r} must be a positive number, in the unit of the times.")
    drafts = by_subject(frame, id).map(partial(_draft, id=id, drafter=drafter, options=options, opening=opening)).keep()
    surveys = drafts.gather(survey_of)
    if not any(survey.size for survey in surveys):
        raise DataError("There are no rows. Check the file, and any filter applied to it.")
    if not any(survey.has_weight for survey in surveys):
        raise DataError("All case weights are 0, so nobody counts. Check the column.")
    labels = list(dict.fromkeys(label for survey in surveys for label in survey.labels))
    initial = 0 if all(not isinstance(label, str) for label in labels) else "start"
    left = states_left(options.declared or ()) or set().union(*(survey.left for survey in surveys))

    checked = drafts.map(partial(_check, options=options, initial=initial, left=left, is_recheck=is_recheck)).keep()
    problems, sizes, instants, at_zero, empty = zip(*checked.gather(_findings), strict=True)
    raise_problems([*label_problems(labels, initial, surveys), *(problem for part in problems for problem in part)])
    if not closing and not sum(sizes):
        raise DataError("These spells have no time at risk: every row has no length. They serve only for forecasts.")
    if options.unit is not None and options.resolution is None:
        check_calendar_steps(checked.gather(lambda part: event_days(part.draft)), options.unit)

    resolution = options.resolution or 1.0
    if sum(instants) and options.resolution is None:
        times = checked.gather(lambda part: np.unique(np.r_[part.draft.start, part.draft.stop, part.empty_times]))
        resolution = time_resolution(np.concatenate(times))
    unreached: Counter[State] = sum((survey.unreached for survey in surveys), Counter())
    _warn_of_repairs(sum(instants), sum(at_zero), sum(empty), resolution, unreached)
    orders = [states_of(options.declared or ()), *(survey.state_order for survey in surveys)]
    states = _in_order({initial if label is Default.INITIAL else label for label in labels}, orders)
    return checked.map(lambda part: _finish(part.draft, part.closing if closing else None, states, resolution))


def read_frame(frame: Any, id: str | None, drafter: Drafter, options: Options, opening: Any = None) -> pd.DataFrame:
    """Do as `read`, and return the spells in a frame of the user's kind."""
    return read(frame, id, drafter, options, opening).map(Stays.to_frame).frame()


def _draft(frame: pd.DataFrame, id: str | None, drafter: Drafter, options: Options, opening: Any) -> Draft:
    records = Records(frame, id)
    timescale = Timescale(records, options.origin, options.unit, opening)
    draft = replace(drafter(records, timescale), timescale=timescale)
    if options.entered is not None:
        entered = timescale.read(options.entered, required=False)[draft.row]
        if draft.trailing is not None:  # the reader has seen every later stay begin
            entered = np.where(draft.has_before, np.nan, entered)
        draft = replace(draft, entered=entered)
    if options.case_weight is not None:
        weight = records.numbers(options.case_weight)
        records.flag(weight < 0, "Case weights are negative", "Use weights of 0 or more.", options.case_weight)
        draft = replace(draft, weight=weight[draft.row])
    if clashes := [name for name in SPELL_COLUMNS if records.has(name) and name not in records.consumed]:
        repair = "Pass each as the argument of that name, or rename or drop it."
        records.problems.append(
            Problem(f"Covariates are named like columns of the spells ({listing(clashes)})", repair)
        )
    return draft


def _check(draft: Draft, options: Options, initial: State, left: set[State], is_recheck: bool) -> _Checked:
    records = draft.records.renamed(Default.INITIAL, initial)
    draft = replace(draft, records=records)
    can_leave = np.array([*(label in left for label in records.labels), False, False])
    if draft.trailing is not None:
        draft = _end_records(draft, draft.trailing, can_leave[draft.source], options.declared is not None)
    draft = put_in_order(draft, options.tie_codes(records))
    if isinstance(unit := read_unit(options.unit), CalendarUnit):  # the dates within a period have given the order
        entered = None if draft.entered is None else unit.whole(draft.entered)
        draft = replace(draft, start=unit.whole(draft.start), stop=unit.whole(draft.stop), entered=entered)
    closing, empty_times = None, np.empty(0)
    if (instant := draft.start == draft.stop).any():
        closing = closing_rows(draft, can_leave, final_states(draft, options.declared))
        empty = instant & (draft.target == NOTHING)
        if draft.trailing is None:  # otherwise the reader made these rows, where a record ends on its last entry
            expected = np.isin(draft.row, closing.row) if is_recheck else np.zeros_like(empty)
            empty_times = draft.stop[empty & ~expected]
        draft = draft.take(~empty)
    check_sequence(draft, options.declared)
    return _Checked(merge_instants(draft) if (draft.start == draft.stop).any() else draft, closing, empty_times)


def _end_records(draft: Draft, trailing: BoolArray, can_leave: BoolArray, is_declared: bool) -> Draft:
    """Keep each subject's stay from the last entry to the end of follow-up, unless its state is absorbing."""
    repair = "Pass end=, the end of follow-up, with a time for each of these subjects."
    endless = trailing & np.isnan(draft.stop)
    draft.flag(endless & can_leave, "A subject's last state is not absorbing, and has no end", repair)
    # That nobody leaves a state says little about a subject who was first seen in it, or seen in it again.
    moved_in = draft.has_before & (previous(draft.target, NOTHING) >= 0)
    kept = ~trailing | can_leave | (~moved_in & (not is_declared))
    return replace(draft, stop=np.where(endless, draft.start, draft.stop)).take(kept)


def _findings(part: _Checked) -> tuple[list[Problem], int, int, int, int]:
    draft = part.draft
    instant = draft.start == draft.stop
    at_zero = instant & (draft.stop == 0) & ~draft.has_before
    return draft.records.problems, len(draft.row), int(instant.sum()), int(at_zero.sum()), len(part.empty_times)


def _in_order(states: set[State], orders: Sequence[Sequence[State]]) -> tuple[State, ...]:
    """Put the states in the first of these orders that has them all, or else sort them."""
    order = next((each for each in orders if states <= set(each)), sorted(states, key=state_order))
    return tuple(state for state in dict.fromkeys(order) if state in states)


def _warn_of_repairs(instants: int, at_zero: int, empty: int, resolution: float, unreached: Counter[State]) -> None:
    repairs = []
    if instants:
        repairs.append(
            f"Kept {counted(instants, 'stay')} of no length that end in a transition, by giving them half the time "
            f"resolution of {resolution:g}."
        )
    if at_zero:
        repairs.append(
            "Events at time 0 suggest rounded times, and results describe the times as recorded. To speak of true "
            f"time, add {resolution:g} to the times after entry if they were rounded down, or {resolution / 2:g} if to "
            "the nearest."
        )
    if empty:
        repairs.append(f"No time at risk comes from {counted(empty, 'censored row')} of no length.")
    if repairs:
        warn(" ".join(repairs))
    if unreached:
        by_state = ", ".join(f"{count:,} into state {state!r}" for state, count in unreached.items())
        warn(f"Left out {counted(unreached.total(), 'event')} that the transitions cannot reach: {by_state}.")


def _finish(draft: Draft, closing: Draft | None, states: tuple[State, ...], resolution: float) -> Stays:
    if (draft.start == draft.stop).any():
        draft = widen_instants(draft, resolution)
    if closing is not None:
        draft = append_closing(draft, closing)
    records = draft.records
    position = np.array([*(states.index(label) for label in records.labels), NOTHING])
    subject, ids = draft.subject, records.ids
    is_first = ~draft.has_before
    if is_first.sum() < len(ids):
        subject, ids = np.cumsum(is_first) - 1, ids.take(subject[is_first])
    covariates = records.covariates()
    if not np.array_equal(draft.row, np.arange(len(records))):
        covariates = side_by_side((covariates, draft.row))
    source, target = position[draft.source], position[draft.target]
    stays = Stays(
        ids, subject, states, source, target, draft.start, draft.stop, draft.entered, draft.weight, covariates
    )
    if draft.entered is not None:
        stays = replace(stays, entered=stays.follow_entries(draft.entered))
    return stays if closing is None else keep_news(stays)
