"""The reader for logs with one row for each state entered."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following, previous
from pexreduce._runtime.boundary import any_frame
from pexreduce.core.times import snap
from pexreduce.core.types import FloatArray, IntArray, State
from pexreduce.readers.draft import Censoring, Draft
from pexreduce.readers.from_spells import Repeats, apply_repeats
from pexreduce.readers.pipeline import Options, read_frame
from pexreduce.readers.records import NOTHING, Records
from pexreduce.readers.timescale import Timescale
from pexreduce.readers.validation.ties import TIE_REPAIR, TIE_RULE, Move, order_ties


@any_frame
def from_event_log(
    df: pd.DataFrame,
    *,
    id: str = "id",
    time: str = "time",
    state: str = "state",
    end: Any = None,
    censored: Any = (),
    repeats: Repeats = None,
    origin: Any = None,
    unit: str | None = None,
    entered: str | None = None,
    case_weight: str | None = None,
    resolution: float | None = None,
    ties: Sequence[State] | None = None,
    transitions: Any = None,
) -> pd.DataFrame:
    """Read a log with one row for each state entered, the first state included.

    Parameters
    ----------
    df : DataFrame
        A pandas, polars, Arrow or Dask frame. The other columns become covariates, which hold from their row's time on.
    id, time, state : str
        Columns.
    end : str, number or date, optional
        The end of follow-up, as a column or one value for all. Subjects whose last state is not absorbing need it.
        A state is absorbing if nobody leaves it, unless `transitions` gives it an exit.
    censored : label or list of labels, optional
        Values of `state` that mark the end of observation instead.
    repeats : {"continue", "event"}, optional
        What the same state twice running means: nothing happened, as in monthly snapshots, or a repeated event.
    origin, unit, entered, case_weight, resolution, ties, transitions : optional
        As in `from_spells`. The `time` column as `origin` means each subject's first entry.

    Returns
    -------
    DataFrame
        Spells.

    Examples
    --------
    >>> log = pd.DataFrame({
    ...     "id": ["a", "a", "a", "b"],
    ...     "time": ["2024-01-01", "2024-01-15", "2024-03-01", "2024-03-21"],
    ...     "state": ["trial", "paying", "gone", "trial"],
    ... })
    >>> px.from_event_log(log, end="2024-03-31", origin="time", unit="days")
      id from_state to_state  start  stop
    0  a      trial   paying    0.0  14.0
    1  a     paying     gone   14.0  60.0
    2  b      trial      NaN    0.0  10.0
    """
    options = Options(origin, unit, entered, case_weight, resolution, ties, transitions)
    censoring = Censoring.of(state, censored, None)

    def draft(records: Records, timescale: Timescale) -> Draft:
        states = records.states(state, censoring.labels)
        ends = np.full(len(records), np.nan) if end is None else timescale.read_per_subject(end, "end")
        times, ends = snap(timescale.read(time), ends)
        records.flag(
            times > ends, "A state is entered after the end of follow-up", "Correct end=, or drop these rows.", time
        )
        row = _log_order(records, states, times, options)
        subject, source, start = records.subject[row], states[row], times[row]
        is_last = subject != following(subject, -1)
        target = apply_repeats(
            records, following(row, 0), source, np.where(is_last, NOTHING, following(source, NOTHING)), repeats
        )
        stop = np.where(is_last, np.maximum(ends[row], start), following(start, np.nan))
        # A last mark of censoring may bring newer covariates, so it becomes a row of no length in the state before.
        closes = is_last & (source == NOTHING) & as_before(subject)
        source, stop = np.where(closes, previous(source, NOTHING), source), np.where(closes, start, stop)
        stays = Draft(records, row, source, target, start, stop, trailing=is_last, censoring=censoring)
        return stays.take(source != NOTHING)

    return read_frame(df, id, draft, options, time)


def _log_order(records: Records, states: IntArray, times: FloatArray, options: Options) -> IntArray:
    """Sort the readable rows by subject and time. A mark of censoring comes last at its time."""
    row = np.lexsort((states == NOTHING, times, records.subject))
    row = row[~np.isnan(times[row])]
    subject, state = records.subject[row], states[row]
    tied = as_before(subject) & as_before(times[row]) & (state >= 0)
    if not tied.any():
        return row
    declared = options.declared
    moves = [
        Move(
            frozenset(code for source, code in records.labels.items() if (source, label) in declared or source == label)
            if declared
            else None,
            position,
        )
        for label, position in records.labels.items()
    ]
    order, unsettled = order_ties(
        subject, tied, [*moves, Move(None, -1), Move(None, -1)], state, options.tie_codes(records)
    )
    records.flag(row[unsettled], TIE_RULE, f"{TIE_REPAIR} transitions= may also settle it.")
    return row[order]
