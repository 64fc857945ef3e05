"""Which columns a learner may see, and which values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import as_floats, column_names
from pexreduce.core.covariates import FEW_ROWS, Covariate, is_plain_number
from pexreduce.core.spec import CLOCK_COLUMNS, OUTCOME_COLUMNS, TRANSITION_COLUMNS
from pexreduce.core.types import BoolArray, ColumnNames
from pexreduce.errors import DataError, broken_rule, column_hint, listing


def select_features(features: ColumnNames, available: Sequence[str], required: bool = False) -> list[str]:
    """Check the user's `features` against the covariates. The table's own columns are in use already, or forbidden."""
    if features is None and required and available:
        raise DataError(
            "Say which covariates to use, since a column such as a death date would leak the outcome. Pass "
            f"features=[...] with some of {listing(available, 30)}; features='all'; or features=[] for none."
        )
    names = list(
        dict.fromkeys(available if isinstance(features, str) and features == "all" else column_names(features))
    )
    refuse_outcomes(names)
    if unknown := [
        name for name in names if name not in available and name not in (*TRANSITION_COLUMNS, *CLOCK_COLUMNS)
    ]:
        raise DataError(f"There is no covariate {listing(unknown)}. {column_hint(unknown, available, 'covariates')}")
    return [name for name in names if name in available]


def refuse_outcomes(names: Iterable[str]) -> None:
    """Refuse the columns that reveal how a row ended."""
    if leaks := [name for name in names if name in (*OUTCOME_COLUMNS, "to_state")]:
        raise DataError(
            f"{listing(leaks)} would leak the outcome into the model. Leave it out: "
            "the clocks are 'time' and 'duration', and the offset is added for you."
        )


def check_values(
    frame: pd.DataFrame, covariates: Mapping[str, Covariate], ids: Callable[[BoolArray], Any], accepts_missing: bool
) -> None:
    """Refuse what a learner would silently misread: dates, infinities, and gaps that it has not learned from."""
    is_small = len(frame) <= FEW_ROWS and all(map(is_plain_number, frame.dtypes.tolist()))
    if is_small and np.isfinite(frame.to_numpy(dtype=float)).all():
        return
    for name, column in frame.items():
        if covariates[name].holds_dates:
            raise DataError(f"Column {name!r} holds dates. Convert it to numbers or categories, or leave it out.")
        if covariates[name].levels is None and not covariates[name].is_grouping:
            if column.dtype.kind not in "iufb":
                raise DataError(
                    f"Column {name!r} has type {column.dtype}. Convert it to numbers or categories, or leave it out."
                )
            values = as_floats(column)
            if np.isfinite(values).all():
                continue
            if (infinite := np.isinf(values)).any():
                raise broken_rule(
                    f"Column {name!r} has infinite values", ids(infinite), "Correct them, or make them missing."
                )
        is_new_group = covariates[name].is_grouping and covariates[name].fill is not None
        if column.hasnans and not is_new_group and not (accepts_missing and covariates[name].has_missing):
            reason = "the fit saw none" if accepts_missing else "this learner cannot take them"
            repair = "Fill them in or drop these subjects" + ("." if accepts_missing else ", or use px.LightGBM.")
            if not covariates[name].has_missing:
                repair += " A HazardModel(unseen='typical') predicts with the typical value."
            raise broken_rule(
                f"Column {name!r} has missing values, and {reason}", ids(column.isna().to_numpy()), repair
            )
