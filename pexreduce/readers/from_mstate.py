"""The reader for the long form of R's mstate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before
from pexreduce._runtime.boundary import any_frame
from pexreduce.core.types import State
from pexreduce.readers.draft import Draft
from pexreduce.readers.pipeline import Options, read_frame
from pexreduce.readers.records import NOTHING, Records
from pexreduce.readers.timescale import Timescale


@any_frame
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
        is_first = ~np.all([as_before(key) for key in keys], axis=0)
        stay, row = np.cumsum(is_first) - 1, order[is_first]
        repeated = ~is_first & as_before(exit[order])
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

    return read_frame(df, "id", draft, Options(origin, unit, entered, case_weight, resolution, ties), "Tstart")
