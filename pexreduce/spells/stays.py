"""Checked spells as arrays: what the rest of the package reads."""

from dataclasses import dataclass

import pandas as pd

from pexreduce.types import FloatArray, IntArray, State


@dataclass(frozen=True)
class Stays:
    """Spells that passed every check, sorted by id and then by time, each of positive length."""

    ids: pd.Index  # distinct, sorted, in the user's dtype
    subject: IntArray  # position in `ids`
    states: tuple[State, ...]  # those that occur, sorted
    source: IntArray  # position in `states`
    target: IntArray  # position in `states`, or -1 where nothing happened at `stop`
    start: FloatArray
    stop: FloatArray
    entered: FloatArray | None  # the user's column, NaN where it is blank
    weight: FloatArray | None
    covariates: pd.DataFrame  # on a RangeIndex
