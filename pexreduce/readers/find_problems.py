"""Every problem of a frame at once."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.readers.from_spells import from_spells
from pexreduce.readers.validation.problems import PROBLEM_COLUMNS, ProblemsError


@any_frame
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
