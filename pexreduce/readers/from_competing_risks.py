"""The reader for competing risks and single events."""

from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.core.states import canonical_state
from pexreduce.core.types import State
from pexreduce.readers.draft import Censoring, Default, Draft
from pexreduce.readers.pipeline import Options, read_frame
from pexreduce.readers.records import Records
from pexreduce.readers.timescale import Timescale


@any_frame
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
        A pandas, polars, Arrow or Dask frame. The columns that no argument names become covariates.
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

    return read_frame(df, id, draft, Options(origin, unit, entered, case_weight, resolution), entry)
