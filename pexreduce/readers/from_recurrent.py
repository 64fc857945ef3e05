"""The reader for repeated events."""

from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.readers.draft import Draft
from pexreduce.readers.pipeline import Options, read_frame
from pexreduce.readers.records import NOTHING, Records
from pexreduce.readers.timescale import Timescale


@any_frame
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
        Start-stop rows, in a pandas, polars, Arrow or Dask frame. The columns that no argument names become covariates.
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

    return read_frame(df, id, draft, Options(origin, unit, entered, case_weight, resolution), start)
