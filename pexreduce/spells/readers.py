"""Readers for data that have a row for each stay, or for each part of one."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce.errors import DataError
from pexreduce.parts import Parts
from pexreduce.spells.draft import Censoring, Default, Draft
from pexreduce.spells.pipeline import Options, read
from pexreduce.spells.problems import PROBLEM_COLUMNS, ProblemsError
from pexreduce.spells.records import NOTHING, Records
from pexreduce.spells.states import canonical_state
from pexreduce.spells.stays import Stays, previous
from pexreduce.spells.timescale import Timescale
from pexreduce.types import IntArray, State

Repeats = Literal["continue", "event"] | None


def from_spells(
    df: pd.DataFrame,
    *,
    id: str = "id",
    from_state: str = "from_state",
    to_state: str = "to_state",
    start: str | None = "start",
    stop: str = "stop",
    censored: Any = Default.CENSORED,
    repeats: Repeats = None,
    origin: Any = None,
    unit: str | None = None,
    entered: str | None = None,
    case_weight: str | None = None,
    resolution: float | None = None,
    ties: Sequence[State] | None = None,
    transitions: Any = None,
) -> pd.DataFrame:
    """Read data with one row for each stay, or part of a stay, in a state.

    Parameters
    ----------
    df : DataFrame
        A pandas or Dask frame. The columns that no argument names become covariates.
    id, from_state, to_state, start, stop : str
        Columns. Time runs over ``(start, stop]``. With ``start=None`` each stay starts at the subject's previous
        stop, and the first at 0.
    censored : label or list of labels, optional
        The values of `to_state` that mean no transition; by default a blank. ``[]`` says that nobody is censored.
    repeats : {"continue", "event"}, optional
        What equal `from_state` and `to_state` mean: nothing happened, or a repeated event.
    origin : str, date or number, optional
        Time 0, as a column or one value. Dates need it. The `start` column means each subject's first start.
    unit : str, optional
        For dates and timedeltas: "seconds", "minutes", "hours", "days", "weeks", "months" or "years".
    entered : str, optional
        A column that says when a stay began, where that was before `start`.
    case_weight : str, optional
        A column of weights. They multiply the likelihood and make standard errors cluster-robust.
    resolution : float, optional
        The precision of the times; by default their smallest gap. A transition after a stay of no length gets half.
    ties : list of states, optional
        The order, first to last, in which states are entered at one time, where nothing else settles it.
    transitions : list of (from, to), optional
        The possible transitions. Any other is an error.

    Returns
    -------
    DataFrame
        Spells: ``id, from_state, to_state, start, stop`` and the covariates, sorted by id and time.

    Raises
    ------
    DataError
        If any rule is broken. `find_problems` lists every case.

    Examples
    --------
    >>> stays = pd.DataFrame({"id": [1, 1], "was": ["well", "ill"], "became": ["ill", None], "day": [3, 8]})
    >>> px.from_spells(stays, from_state="was", to_state="became", start=None, stop="day")
       id from_state to_state  start  stop
    0   1       well      ill    0.0   3.0
    1   1        ill      NaN    3.0   8.0
    """
    options = Options(origin, unit, entered, case_weight, resolution, ties, transitions)
    drafter = _stay_drafter(from_state, to_state, start, stop, Censoring.of(to_state, censored, None), repeats)
    return read(df, id, drafter, options, start).map(Stays.to_frame).frame()


def check_spells(spells: Any, transitions: Any = None) -> Parts[Stays]:
    """Check spells again, since users edit them between steps."""
    columns = getattr(spells, "columns", None)
    if columns is not None and (
        absent := [name for name in ("id", "from_state", "to_state", "start", "stop") if name not in columns]
    ):
        raise DataError(
            f"These are not spells: they lack the columns {absent}. Read the data with px.from_spells or another "
            "reader."
        )
    entered, case_weight = (
        name if name in getattr(spells, "columns", ()) else None for name in ("entered", "case_weight")
    )
    drafter = _stay_drafter("from_state", "to_state", "start", "stop", Censoring("to_state", [None], False), "event")
    return read(spells, "id", drafter, Options(entered=entered, case_weight=case_weight, transitions=transitions))


def _stay_drafter(
    from_state: str, to_state: str, start: str | None, stop: str, censoring: Censoring, repeats: Repeats
) -> Callable[[Records, Timescale], Draft]:
    def draft(records: Records, timescale: Timescale) -> Draft:
        source = records.states(from_state)
        target = apply_repeats(
            records, np.arange(len(records)), source, records.states(to_state, censoring.labels), repeats
        )
        starts = np.zeros(len(records)) if start is None else timescale.read(start)
        return Draft(
            records,
            np.arange(len(records)),
            source,
            target,
            starts,
            timescale.read(stop),
            censoring=censoring,
            chained=start is None,
        )

    return draft


def apply_repeats(records: Records, row: IntArray, source: IntArray, target: IntArray, repeats: Repeats) -> IntArray:
    """Return the targets, with a move to the same state read as `repeats` says."""
    if repeats not in (None, "continue", "event"):
        raise DataError(f"repeats={repeats!r} is unknown. Use 'continue' or 'event'.")
    same = (source == target) & (source >= 0)
    if repeats is None:
        repair = "Pass repeats='continue' if nothing happened, or repeats='event' for a repeated event."
        records.flag(row[same], "A state is followed by itself", repair)
    return target if repeats == "event" else np.where(same, NOTHING, target)


def from_competing_risks(
    df: pd.DataFrame,
    *,
    time: str,
    event: str,
    entry: str | None = None,
    id: str | None = None,
    censored: Any = Default.CENSORED,
    initial: State | None = None,
    origin: Any = None,
    unit: str | None = None,
    entered: str | None = None,
    case_weight: str | None = None,
    resolution: float | None = None,
) -> pd.DataFrame:
    """Read competing-risks or single-event data: one row a subject, or start-stop rows with `entry` and `id`.

    Parameters
    ----------
    df : DataFrame
        A pandas or Dask frame. The columns that no argument names become covariates.
    time, event : str
        Columns: the time of the event or of censoring, and the cause.
    entry : str, optional
        The column with the time at which observation began, if that is not 0.
    id : str, optional
        The subject; by default the column "id" if there is one, else the index.
    censored : label or list of labels, optional
        The values of `event` that mean no event; by default 0 or False. ``[]`` says that nobody is censored.
    initial : label, optional
        The state that everybody starts in; by default 0 for numeric causes and "start" for named ones.
    origin, unit, entered, case_weight, resolution : optional
        As in `from_spells`.

    Returns
    -------
    DataFrame
        Spells.

    Examples
    --------
    >>> patients = pd.DataFrame({"days": [5, 9], "outcome": ["died", "alive"], "age": [71, 64]})
    >>> px.from_competing_risks(patients, time="days", event="outcome", censored="alive")
       id from_state to_state  start  stop  age
    0   0      start     died    0.0   5.0   71
    1   1      start      NaN    0.0   9.0   64
    """
    censoring = Censoring.of(event, censored, 0)

    def draft(records: Records, timescale: Timescale) -> Draft:
        target = records.states(event, censoring.labels)
        source = np.full(len(records), records.code(Default.INITIAL if initial is None else canonical_state(initial)))
        records.flag(source == target, "A cause has the label of the initial state", "Pass another as initial=.", event)
        start = np.zeros(len(records)) if entry is None else timescale.read(entry)
        return Draft(
            records,
            np.arange(len(records)),
            source,
            target,
            start,
            timescale.read(time),
            censoring=censoring,
            final=True,
        )

    return (
        read(df, id, draft, Options(origin, unit, entered, case_weight, resolution), entry).map(Stays.to_frame).frame()
    )


def from_mstate(
    df: pd.DataFrame,
    *,
    origin: Any = None,
    unit: str | None = None,
    entered: str | None = None,
    case_weight: str | None = None,
    resolution: float | None = None,
    ties: Sequence[State] | None = None,
) -> pd.DataFrame:
    """Read the long form of R's mstate, which has a row for each stay and possible exit.

    Parameters
    ----------
    df : DataFrame
        With columns ``id, from, to, Tstart, Tstop, status``. Its `trans` and `time` columns are dropped.
    origin, unit, entered, case_weight, resolution, ties : optional
        As in `from_spells`.

    Returns
    -------
    DataFrame
        Spells.

    Examples
    --------
    >>> px.from_mstate(px.datasets.load_prothr().query("id == 2"))
       id from_state to_state  start    stop    treat
    0   2          2        1    0.0   251.0  Placebo
    1   2          1        2  251.0   434.0  Placebo
    ...
    """

    def draft(records: Records, timescale: Timescale) -> Draft:
        source, exit, happened = records.states("from"), records.states("to"), records.flags("status")
        start, stop = timescale.read("Tstart"), timescale.read("Tstop")
        records.consumed.update(("trans", "time"))
        order = np.lexsort((exit, source, stop, start, records.subject))
        keys = (records.subject[order], start[order], stop[order], source[order])
        is_first = np.any([key != previous(key, -1) for key in keys], axis=0)
        stay, row = np.cumsum(is_first) - 1, order[is_first]
        repeated = ~is_first & (exit[order] == previous(exit[order], -1))
        records.flag(order[repeated], "A stay lists one exit twice", "Drop the duplicate rows.")
        several = np.bincount(stay, happened[order])[stay] > 1
        records.flag(
            order[several & ~repeated], "A stay has status 1 for more than one exit", "Keep the one that happened."
        )
        for name in records.frame.columns.difference(list(records.consumed), sort=False):
            values = pd.factorize(records.frame[name])[0]
            repair = "Drop the transition-specific columns; a formula such as 'transition:x' makes them."
            records.flag(
                order[values[order] != values[row][stay]],
                f"Column {name!r} differs between the rows of one stay",
                repair,
                name,
            )
        target = np.full(len(row), NOTHING)
        target[stay[happened[order]]] = exit[order][happened[order]]
        return Draft(records, row, source[row], target, start[row], stop[row])

    return (
        read(df, "id", draft, Options(origin, unit, entered, case_weight, resolution, ties), "Tstart")
        .map(Stays.to_frame)
        .frame()
    )


def from_recurrent(
    df: pd.DataFrame,
    *,
    id: str = "id",
    start: str | None = "start",
    stop: str = "stop",
    event: str = "event",
    terminal: str | None = None,
    origin: Any = None,
    unit: str | None = None,
    entered: str | None = None,
    case_weight: str | None = None,
    resolution: float | None = None,
) -> pd.DataFrame:
    """Read repeated events as the self-transition ``0->0``, and a terminal event as ``0->1``.

    Parameters
    ----------
    df : DataFrame
        Start-stop rows, in a pandas or Dask frame. The columns that no argument names become covariates.
    id, start, stop : str
        Columns. With ``start=None`` each row starts at the subject's previous stop, and the first at 0.
    event : str
        A column that is 1 where the event happened at `stop`, else 0.
    terminal : str, optional
        The same for an event that ends the record, such as death. On a row with both, it comes second.
    origin, unit, entered, case_weight, resolution : optional
        As in `from_spells`.

    Returns
    -------
    DataFrame
        Spells.

    Examples
    --------
    >>> spells = px.from_recurrent(px.datasets.load_cgd(), start="tstart", stop="tstop", event="status")
    >>> px.transition_summary(spells)[["transition", "events", "subjects"]]
      transition  events  subjects
    0       0->0      76       128
    """

    def draft(records: Records, timescale: Timescale) -> Draft:
        repeated, alive = records.flags(event), records.code(0)
        stops = timescale.read(stop)
        starts = np.zeros(len(records)) if start is None else timescale.read(start)
        row, target = np.arange(len(records)), np.where(repeated, alive, NOTHING)
        if terminal is not None:
            ended, dead = records.flags(terminal), records.code(1)
            both = np.flatnonzero(ended & repeated)
            target = np.append(np.where(ended & ~repeated, dead, target), np.full(len(both), dead))
            row, starts = np.append(row, both), np.append(starts, stops[both])
        return Draft(
            records, row, np.full(len(row), alive), target, starts, stops[row], chained=start is None, final=True
        )

    return (
        read(df, id, draft, Options(origin, unit, entered, case_weight, resolution), start).map(Stays.to_frame).frame()
    )


def find_problems(df: pd.DataFrame, reader: Callable[..., Any] = from_spells, **arguments: Any) -> pd.DataFrame:
    """List everything that a reader would refuse, so that an extract can be mended in one pass.

    Parameters
    ----------
    df : DataFrame
        The data.
    reader : callable, default `from_spells`
        The reader to check them for.
    **arguments
        The reader's arguments.

    Returns
    -------
    DataFrame
        ``row, id, column, value, rule, repair``, one row a problem; empty if there are none. `row` is the label in
        the index of `df`, and is missing for a problem of the whole frame.

    Examples
    --------
    >>> extract = pd.DataFrame({"days": ["5", "n/a", "-2"], "died": [1, 0, 1]})
    >>> px.find_problems(extract, px.from_competing_risks, time="days", event="died")[["row", "rule"]]
      row                                    rule
    0   1  Column 'days' must hold finite numbers
    1   2           A stay stops before it starts
    """
    try:
        reader(df, **arguments)
    except ProblemsError as error:
        return error.problems
    return pd.DataFrame(columns=PROBLEM_COLUMNS)
