"""The reader for data with one row a subject and a time column for each state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.core.states import canonical_state, canonical_transitions
from pexreduce.core.times import snap
from pexreduce.core.types import BoolArray, FloatArray, IntArray, State
from pexreduce.errors import DataError, listing
from pexreduce.readers.draft import Draft
from pexreduce.readers.pipeline import Options, read_frame
from pexreduce.readers.records import NOTHING, Records
from pexreduce.readers.timescale import Timescale
from pexreduce.readers.validation.ties import TIE_REPAIR, TIE_RULE, Move, possible_orders, settle


@any_frame
def from_wide(
    df: pd.DataFrame,
    *,
    transitions: Any,
    times: Mapping[State, str],
    events: Mapping[State, str] | None = None,
    id: str | None = None,
    end: Any = None,
    entry: str | None = None,
    origin: Any = None,
    unit: str | None = None,
    entered: str | None = None,
    case_weight: str | None = None,
    resolution: float | None = None,
    ties: Sequence[State] | None = None,
) -> pd.DataFrame:
    """Read data with one row a subject and a time column for each state.

    A subject moves to the earliest admissible state with an event, and so on from there. A `DataWarning` counts the
    events that this never reaches.

    Parameters
    ----------
    df : DataFrame
        A pandas, polars, Arrow or Dask frame. The columns that no argument names become covariates.
    transitions : list of (from, to)
        The possible transitions. Everybody starts in the one state that has no time column.
    times : mapping from state to column
        When the state was entered or, where `events` is 0, until when it was watched for.
    events : mapping from state to column, optional
        1 if the state was entered, else 0. For a state without such a column, a blank time means that it was not.
    id : str, optional
        The subject; by default the column "id" if there is one, else the index.
    end : str, number or date, optional
        The end of follow-up, as a column or one value for all. Without it, a subject is censored at the earliest
        time of the states that could have come next.
    entry : str, optional
        The column with the time at which observation began, if that is not 0.
    origin, unit, entered, case_weight, resolution, ties : optional
        As in `from_spells`.

    Returns
    -------
    DataFrame
        Spells.

    Examples
    --------
    >>> patients = pd.DataFrame({"ill_at": [2, None], "died_at": [5, None], "seen_until": [5, 9]})
    >>> moves = [("well", "ill"), ("well", "dead"), ("ill", "dead")]
    >>> px.from_wide(patients, transitions=moves, times={"ill": "ill_at", "dead": "died_at"}, end="seen_until")
       id from_state to_state  start  stop
    0   0       well      ill    0.0   2.0
    1   0        ill     dead    2.0   5.0
    2   1       well      NaN    0.0   9.0
    """
    options = Options(origin, unit, entered, case_weight, resolution, ties, transitions)
    pairs = canonical_transitions(transitions)
    time_columns = {canonical_state(state): name for state, name in times.items() if name is not None}
    event_columns = {canonical_state(state): name for state, name in (events or {}).items() if name is not None}
    states = list(dict.fromkeys(state for pair in pairs for state in pair))
    initial = _initial_state(states, pairs, time_columns, event_columns)
    if all(target != initial for _, target in pairs) and initial in time_columns:
        entry = time_columns.pop(initial)
    admissible = np.array([[(source, target) in pairs for target in states] for source in states])

    def draft(records: Records, timescale: Timescale) -> Draft:
        when = np.full((len(states), len(records)), np.nan)
        happened = np.zeros((len(states), len(records)), dtype=bool)
        for code, state in zip(map(records.code, states), states, strict=True):
            if (name := time_columns.get(state)) is not None:
                when[code] = timescale.read(name, required=False)
                happened[code] = (
                    records.flags(event_columns[state]) if state in event_columns else ~np.isnan(when[code])
                )
                undated = happened[code] & records.frame[name].isna().to_numpy()
                records.flag(undated, f"An event has no time in column {name!r}", "Fill it in, or drop these subjects.")
        start = np.zeros(len(records)) if entry is None else timescale.read(entry)
        ends = np.full(len(records), np.nan) if end is None else timescale.read_per_subject(end, "end")
        when, start, ends = snap(when, start, ends)
        for code, state in enumerate(states):
            outside = happened[code] & ((when[code] < start) | (when[code] > ends))
            rule = (
                f"The event in column {time_columns.get(state)!r} lies before the start or after the end of follow-up"
            )
            records.flag(outside, rule, "Correct the time, entry= or end=.", time_columns.get(state))
        repeated = pd.Series(records.subject).duplicated(keep=False).to_numpy()
        records.flag(repeated, "A subject has more than one row", "Keep one, or use px.from_spells.")
        walk = _Walk(records, admissible, when, happened & ~np.isnan(when), options.tie_codes(records))
        return walk.follow(states.index(initial), start, ends)

    if isinstance(df, pd.DataFrame) and set(df.columns) <= set(time_columns.values()):
        # Here a blank row is a subject without events, which an id keeps from being dropped.
        df = df.assign(id=df.index if df.index.is_unique else range(len(df)))
    return read_frame(df, id, draft, options, entry)


def _initial_state(
    states: list[State], pairs: Sequence[tuple[State, State]], times: Mapping[State, str], events: Mapping[State, str]
) -> State:
    if stray := [state for state in (*times, *events) if state not in states or state not in times]:
        raise DataError(
            f"times= and events= name states without a transition or a time column ({listing(stray)}). Correct them."
        )
    untimed = [state for state in states if state not in times]
    candidates = untimed or [state for state in states if all(target != state for _, target in pairs)]
    if len(candidates) != 1:
        raise DataError(
            f"times= needs a column for every state but the initial one; it has none for [{listing(untimed)}]."
        )
    return candidates[0]


class _Walk:
    """Takes all subjects through their events, one step at a time."""

    def __init__(
        self, records: Records, admissible: BoolArray, when: FloatArray, pending: BoolArray, ties: tuple[int, ...]
    ) -> None:
        self.records = records
        self.admissible = admissible
        self.when = when
        self.pending = pending
        self.ties = ties

    def follow(self, initial: int, start: FloatArray, ends: FloatArray) -> Draft:
        row, steps = np.arange(len(self.records)), list[tuple[np.ndarray, ...]]()
        source, has_exit = np.full(len(row), initial), np.asarray(self.admissible.any(axis=1))
        while len(row) or not steps:
            when, pending = self.when[:, row], self.pending[:, row]
            ahead = self.admissible.T[:, source] & (when >= start)
            event_times = np.where(ahead & pending, when, np.inf)
            stop = event_times.min(axis=0)
            moved = np.isfinite(stop)
            target = np.where(moved, event_times.argmin(axis=0), NOTHING)
            if len(tied := np.flatnonzero(moved & ((event_times == stop).sum(axis=0) > 1))):
                target[tied] = self._first_of_tied(row[tied], source[tied], (pending & (when == stop))[:, tied])
            watched = np.fmin.reduce(
                np.where(self.admissible.T[:, source] & ~pending, np.maximum(when, start), np.nan), axis=0
            )
            stop = np.where(moved, stop, np.where(np.isnan(ends[row]), watched, ends[row]))
            steps.append((row, source, target, start, stop))
            self.pending[target[moved], row[moved]] = False
            going = moved & has_exit[target]
            row, source, start = row[going], target[going], stop[going]

        row, source, target, start, stop = map(np.concatenate, zip(*steps, strict=True))
        draft = Draft(self.records, row, source, target, start, stop, trailing=target == NOTHING)
        unreached = {
            state: count
            for state, count in zip(self.records.labels, self.pending.sum(axis=1).tolist(), strict=True)
            if count
        }
        return replace(draft.take(np.argsort(draft.subject, kind="stable")), unreached=unreached)

    def _first_of_tied(self, row: IntArray, source: IntArray, tied: BoolArray) -> IntArray:
        patterns, pattern = np.unique(np.vstack([source, tied]), axis=1, return_inverse=True)
        chosen: IntArray = np.array([self._choose(each[0], np.flatnonzero(each[1:]).tolist()) for each in patterns.T])[
            pattern.ravel()
        ]
        self.records.flag(row[chosen < 0], TIE_RULE, TIE_REPAIR)
        return np.where(chosen < 0, (tied & self.admissible.T[:, source]).argmax(axis=0), chosen)

    def _choose(self, source: int, tied: list[int]) -> int:
        """Prefer the order that loses no event, then the user's."""
        exits = [state for state in tied if self.admissible[source, state]]
        for states in (tied, exits):
            moves = tuple(
                Move(frozenset(np.flatnonzero(self.admissible[:, state]).tolist()), state) for state in states
            )
            if next(possible_orders(source, moves), None) and (order := settle(source, moves, None, self.ties)):
                return states[order[0]]
        return min(exits, key=self.ties.index) if set(exits) <= set(self.ties) else -1
