"""Closing rows: censored rows of no length that end a record.

They add no time at risk. They tell a forecast the newest covariates, or that a subject was seen at all.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import following, previous
from pexreduce._runtime.frames import differs
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray
from pexreduce.readers.draft import Draft
from pexreduce.readers.records import NOTHING


def closing_rows(draft: Draft, can_leave: BoolArray, is_final: BoolArray) -> Draft:
    """Find them among ordered stays. The two masks are by the code of the state.

    A last row of no length that moves to a state with exits gives one as well, in that state.
    """
    last_target, last_source = previous(draft.target, NOTHING), previous(draft.source, NOTHING)
    reached = np.where(last_target == NOTHING, last_source, last_target)
    adjoins = draft.start == previous(draft.stop, np.nan)
    follows_on = ~draft.has_before | np.where(adjoins, draft.source == reached, ~is_final[last_target])
    is_last = ~following(draft.has_before, False)
    goes_on = (draft.target == NOTHING) | can_leave[draft.target]
    rows = draft.take(is_last & (draft.start == draft.stop) & follows_on & goes_on)
    source = np.where(rows.target == NOTHING, rows.source, rows.target)
    return replace(rows, source=source, target=np.full(len(source), NOTHING))


def append_closing(draft: Draft, closing: Draft) -> Draft:
    """Put each closing row after its subject's stays, the last of which may have been given some length."""
    joined = draft.insert(np.searchsorted(draft.subject, closing.subject, side="right"), closing)
    late = joined.has_before & (joined.start < previous(joined.stop, np.nan))
    time = previous(joined.stop, np.nan)
    return replace(joined, start=np.where(late, time, joined.start), stop=np.where(late, time, joined.stop))


def keep_news(stays: Stays) -> Stays:
    """Fill the blanks of closing rows from the row before, and drop the closing rows that only repeat it."""
    rows = np.flatnonzero((stays.start == stays.stop) & stays.adjoins)
    if not len(rows):
        return stays
    is_news, columns = np.zeros(len(rows), dtype=bool), {}
    for name, column in stays.covariates.items():
        blank = column.iloc[rows].isna().to_numpy()
        is_news |= ~blank & differs(column, rows, rows - 1)
        if blank.any():
            position = np.arange(len(stays))
            position[rows[blank]] -= 1
            column = column.iloc[position].reset_index(drop=True)
        columns[name] = column
    kept = np.ones(len(stays), dtype=bool)
    kept[rows] = is_news
    return replace(stays, covariates=pd.DataFrame(columns, index=stays.covariates.index, copy=False)).take(kept)
