"""The reader for data with a row for each stay."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.core.states import canonical_states
from pexreduce.core.types import IntArray, State
from pexreduce.errors import DataError
from pexreduce.readers.draft import Censoring, Default, Draft
from pexreduce.readers.pipeline import Drafter, Options, read_frame
from pexreduce.readers.records import NOTHING, Records
from pexreduce.readers.timescale import Timescale

Repeats = Literal["continue", "event"] | None


@any_frame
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
        A pandas, polars, Arrow or Dask frame. The columns that no argument names become covariates.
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
        For dates and timedeltas: "seconds", "minutes", "hours", "days", "weeks", "months" or "years". For dates,
        "calendar months", "calendar quarters" and "calendar years" count whole periods from that of the origin.
    entered : str, optional
        A column that says when a stay began, where that was before `start`.
    case_weight : str, optional
        A column of weights. They multiply the likelihood and make standard errors cluster-robust.
    resolution : float, optional
        The precision of the times; by default their smallest gap. A transition after a stay of no length gets half.
    ties : list of states, optional
        The order, first to last, in which states are entered at one time, where nothing else settles it.
    transitions : list of (from, to), optional
        The possible transitions. Any other is an error. States keep the order in which these first name them.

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
    drafter = stay_drafter(from_state, to_state, start, stop, Censoring.of(to_state, censored, None), repeats)
    return read_frame(df, id, drafter, options, start)


def stay_drafter(
    from_state: str, to_state: str, start: str | None, stop: str, censoring: Censoring, repeats: Repeats
) -> Drafter:
    """Return the function that reads these columns as stays."""

    def draft(records: Records, timescale: Timescale) -> Draft:
        source = records.states(from_state)
        target = apply_repeats(
            records, np.arange(len(records)), source, records.states(to_state, censoring.labels), repeats
        )
        starts = np.zeros(len(records)) if start is None else timescale.read(start)
        dtype = records.column(from_state).dtype
        return Draft(
            records,
            np.arange(len(records)),
            source,
            target,
            starts,
            timescale.read(stop),
            censoring=censoring,
            chained=start is None,
            state_order=canonical_states(dtype.categories) if isinstance(dtype, pd.CategoricalDtype) else (),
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
