"""The readers for states seen at visits, and for events known to lie in an interval."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following, previous
from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import distinct_rows
from pexreduce._runtime.parts import Parts, by_subject
from pexreduce.core.states import state_order, states_left
from pexreduce.core.stays import PANEL_COLUMN, SPELL_COLUMNS
from pexreduce.core.times import snap
from pexreduce.core.types import FloatArray, IntArray, State
from pexreduce.errors import DataError, listing
from pexreduce.panel.scheme import Scheme
from pexreduce.panel.visits import check_visits
from pexreduce.readers.records import NOTHING, Records
from pexreduce.readers.timescale import Timescale
from pexreduce.readers.validation.problems import Problem, raise_problems

_MOMENT = 1e-6  # of the time since the visit before: what separates a visit from a dated move at the same time


@dataclass(frozen=True, eq=False)
class _Pairs:
    """Pairs of visits as a reader finds them. States are codes of `records.labels`."""

    records: Records
    row: IntArray  # the record that gives each its id and covariates
    first: IntArray
    second: IntArray
    start: FloatArray
    stop: FloatArray
    scheme: IntArray
    weight: FloatArray | None


@any_frame
def from_visits(
    df: pd.DataFrame,
    *,
    id: str = "id",
    time: str = "time",
    state: str = "state",
    transitions: Any,
    exact: Any = (),
    censored: Mapping[State, Sequence[State]] | None = None,
    origin: Any = None,
    unit: str | None = None,
    case_weight: str | None = None,
) -> pd.DataFrame:
    """Read panel data: one row a visit, with the state seen. Anything may have happened between two visits.

    Parameters
    ----------
    df : DataFrame
        The other columns become covariates, which hold from their visit until the next.
    id, time, state : str
        Columns. A subject's first visit may come at any time, and the fit is conditional on its state.
    transitions : list of (from, to)
        The moves that can happen in an instant.
    exact : label or list of labels, optional
        The states whose entry is dated, such as death. The state just before it is unknown.
    censored : mapping from label to list of states, optional
        Values of `state` that stand for any of several states, such as ``{99: [1, 2]}`` for "alive".
    origin, unit, case_weight : optional
        As in `from_spells`. The `time` column as `origin` means each subject's first visit.

    Returns
    -------
    DataFrame
        One row for each pair of visits, with the states seen at `start` and at `stop`, and a column `panel_scheme`
        that marks it as such.

    Examples
    --------
    >>> visits = pd.DataFrame({"id": 1, "time": [0, 2, 3.5], "state": ["well", "well", "dead"]})
    >>> moves = [("well", "ill"), ("ill", "dead")]
    >>> px.from_visits(visits, transitions=moves, exact="dead").iloc[:, :5]
       id from_state to_state  start  stop
    0   1       well     well    0.0   2.0
    1   1       well     dead    2.0   3.5
    """
    scheme = Scheme.of(transitions, exact, censored)
    labels = [*scheme.states, *(label for label in scheme.censored if label is not None)]

    def find(records: Records) -> _Pairs:
        for label in labels:
            records.code(label)
        states = records.states(state, [None] if None in scheme.censored else [])
        repair = f"Use one of {listing(scheme.states, 30)}, or say in censored= which of them it stands for."
        records.flag(states >= len(labels), "A visit shows a state that no transition names", repair, state)
        (times,) = snap(Timescale(records, origin, unit, time).read(time))
        weight = None if case_weight is None else records.numbers(case_weight)

        is_dated = np.isin(states, [labels.index(each) for each in scheme.exact])
        row = np.lexsort((is_dated, times, records.subject))
        subject, first, start = records.subject[row], states[row], times[row]
        is_last, tied = subject != following(subject, -1), as_before(subject) & as_before(start)
        repeated = tied & (~is_dated[row] | previous(is_dated[row], False))
        records.flag(row[repeated], "A subject has two visits at one time", "Keep one of them.", time)
        gap = np.where(as_before(subject), start - previous(start, np.nan), np.abs(start) + 1)
        start = start - _MOMENT * gap * (following(tied, False) & as_before(subject))
        start = start + _MOMENT * previous(gap, 0) * (tied & ~previous(as_before(subject), False))

        # The last visit gets a row of no length where a forecast would need it.
        can_leave = np.isin(first, [labels.index(each) for each in states_left(scheme.transitions)]) | (first < 0)
        can_leave |= first >= len(scheme.states)
        is_new = ~as_before(distinct_rows(records.covariates())[0][row])
        kept = ~is_last | ~as_before(subject) | (can_leave & is_new)
        second, stop = np.where(is_last, NOTHING, following(first, 0)), np.where(is_last, start, following(start, 0))
        return _Pairs(records, row[kept], first[kept], second[kept], start[kept], stop[kept], 0 * row[kept], weight)

    return _frame(_found(df, id, find), labels, [scheme])


@any_frame
def from_intervals(
    df: pd.DataFrame,
    *,
    left: str,
    right: str,
    event: str | None = None,
    entry: str | None = None,
    id: str | None = None,
    origin: Any = None,
    unit: str | None = None,
    case_weight: str | None = None,
) -> pd.DataFrame:
    """Read interval-censored data: one row a subject, whose event lies in ``(left, right]``.

    Parameters
    ----------
    df : DataFrame
        The other columns become covariates.
    left, right : str
        Columns. A blank or infinite `right` is censoring at `left`. A blank `left` is the time of entry. Equal ends are
        an exact time.
    event : str, optional
        The column with the cause, which is blank or 0 for the censored. By default there is one cause, 1.
    entry : str, optional
        The column with the time at which observation began, if that is not 0.
    id, origin, unit, case_weight : optional
        As in `from_competing_risks`.

    Returns
    -------
    DataFrame
        Pairs of visits, as from `from_visits`. Everybody starts in state 0, or in "start" if the causes are named.

    Examples
    --------
    >>> tests = pd.DataFrame({"last_negative": [2, 5], "first_positive": [4, None]})
    >>> px.from_intervals(tests, left="last_negative", right="first_positive").iloc[:, :5]
       id from_state to_state  start  stop
    0   0          0        0    0.0   2.0
    1   0          0        1    2.0   4.0
    2   1          0        0    0.0   5.0
    """

    def find(records: Records) -> _Pairs:
        for name in (left, right):  # an end that is infinite is as good as blank
            records.frame = records.frame.assign(**{name: _finite(records.column(name))})
        timescale, initial = Timescale(records, origin, unit, entry), records.code(_INITIAL)
        begin = np.zeros(len(records)) if entry is None else timescale.read(entry)
        begin, low, high = snap(begin, timescale.read(left, required=False), timescale.read(right, required=False))
        weight = None if case_weight is None else records.numbers(case_weight)
        cause = (
            np.where(np.isnan(high), NOTHING, records.code(1)) if event is None else records.states(event, [None, 0])
        )
        for bad, rule, repair in (
            (np.isnan(low) & np.isnan(high), "An interval has neither end", "Fill one in, or drop these subjects."),
            (high < low, "An interval's right end lies before its left", "Correct its ends."),
            (np.fmin(low, high) < begin, "An interval begins before the entry", "Correct it, or entry=."),
            ((cause >= 0) & np.isnan(high), "An event has no right end", "Fill it in, or make the cause blank or 0."),
            (
                (cause == NOTHING) & ~np.isnan(high) & (high != low),
                "An interval has no cause",
                "Fill it in, or make its right end blank.",
            ),
            (
                pd.Series(records.subject).duplicated(keep=False).to_numpy(),
                "A subject has more than one row",
                "Keep one, or use px.from_visits.",
            ),
        ):
            records.flag(bad, rule, repair)

        low, has_event = np.where(np.isnan(low), begin, low), cause >= 0
        is_exact = has_event & (high == low)
        high = np.where(is_exact & (high == begin), begin + _MOMENT * (np.abs(begin) + 1), high)
        low = np.where(is_exact, begin, low)
        row, part = np.nonzero(np.column_stack([(low > begin) | ~has_event, has_event]))
        start, stop = np.where(part, low[row], begin[row]), np.where(part, high[row], low[row])
        second = np.where(part, cause[row], np.where(stop > start, initial, NOTHING))
        return _Pairs(records, row, np.full(len(row), initial), second, start, stop, is_exact[row] * 1, weight)

    parts = _found(df, id, find)
    found = {label for part in parts.gather(lambda part: list(part.records.labels)) for label in part} - {_INITIAL}
    if not (causes := sorted(found, key=state_order)):
        raise DataError(f"Column {event!r} names no cause. Leave event= out if there is only one.")
    initial = "start" if any(isinstance(each, str) for each in causes) else 0
    transitions = [(initial, cause) for cause in causes]
    return _frame(parts, [initial, *causes], [Scheme.of(transitions, exact, None) for exact in ((), causes)])


_INITIAL = "\0initial"  # until all parts have shown whether the causes are named


def _finite(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "f":
        return column.mask(column.abs() == np.inf)
    is_text = column.dtype.kind in "OUS"
    return (
        column.mask(column.astype("string").str.fullmatch(r"\s*[-+]?inf(inity)?\s*", case=False, na=False))
        if is_text
        else column
    )


def _found(df: pd.DataFrame, id: str | None, find: Callable[[Records], _Pairs]) -> Parts[_Pairs]:
    def problems(part: _Pairs) -> list[Problem]:
        clashes = [name for name in (*SPELL_COLUMNS, PANEL_COLUMN) if name in part.records.covariates()]
        rule = f"Covariates are named like columns of the spells ({listing(clashes)})"
        return part.records.problems + [
            Problem(rule, "Pass each as the argument of that name, or rename or drop it.")
        ] * bool(clashes)

    parts = by_subject(df, id).map(lambda frame: find(Records(frame, id))).keep()
    raise_problems([problem for part in parts.gather(problems) for problem in part])
    return parts


def _frame(parts: Parts[_Pairs], labels: list[State], schemes: list[Scheme]) -> pd.DataFrame:
    frame = parts.map(partial(_part_frame, labels=labels, texts=[each.text for each in schemes])).keep().frame()
    check_visits(frame)
    return frame


def _part_frame(pairs: _Pairs, labels: list[State], texts: list[str]) -> pd.DataFrame:
    records, dtype = pairs.records, pd.CategoricalDtype(pd.Index(labels))
    position = np.array([*(0 if each == _INITIAL else labels.index(each) for each in records.labels), NOTHING])
    order = np.argsort(records.subject[pairs.row], kind="stable")
    row = pairs.row[order]
    columns = {
        "id": pd.Series(records.ids.take(records.subject[row]), dtype=records.ids.dtype),
        "from_state": pd.Categorical.from_codes(position[pairs.first[order]], dtype=dtype),
        "to_state": pd.Categorical.from_codes(position[pairs.second[order]], dtype=dtype),
        "start": pairs.start[order],
        "stop": pairs.stop[order],
        **({} if pairs.weight is None else {"case_weight": pairs.weight[row]}),
        PANEL_COLUMN: pd.Categorical.from_codes(pairs.scheme[order], texts),
    }
    return pd.concat([pd.DataFrame(columns), records.covariates().iloc[row].reset_index(drop=True)], axis=1)
