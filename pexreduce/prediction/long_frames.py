"""Arrays of results as long frames."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import values_of
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, listing

Columns: TypeAlias = pd.DataFrame | Mapping[str, Any]


def count_rows(columns: Columns) -> int:
    """Count the rows of a frame or of named arrays. No arrays at all make one row."""
    return len(columns if isinstance(columns, pd.DataFrame) else next(iter(columns.values()), [0]))


def long_frame(
    subjects: Columns, keys: Columns, times: FloatArray, values: dict[str, Any], time: str = "time"
) -> pd.DataFrame:
    """Lay out values of shape (subjects, keys, times), one row each."""
    if clashes := [name for name in subjects if name in (*keys, time, *values)]:
        raise DataError(f"by= names {listing(clashes)}, which the result has a column for already. Rename it.")
    n_keys, n_subjects = count_rows(keys), count_rows(subjects)

    def tiled(column: pd.Categorical) -> Any:
        if column.categories.dtype.kind == "i":  # numbered states stay plain numbers
            return np.tile(np.asarray(column).repeat(len(times)), n_subjects)
        codes = np.tile(column.codes.repeat(len(times)), n_subjects)
        return pd.Categorical.from_codes(codes, dtype=column.dtype, validate=False)

    return pd.DataFrame(
        {
            **{name: values_of(column).repeat(n_keys * len(times)) for name, column in subjects.items()},
            **{name: tiled(getattr(column, "array", column)) for name, column in keys.items()},
            time: np.tile(times, n_subjects * n_keys),
            **{name: each.reshape(-1) for name, each in values.items()},
        },
        copy=False,
    )


def state_keys(states: Any, from_states: Any = None) -> pd.DataFrame:
    """Return the key columns `state` and, for these positions, `from_state`."""
    dtype, every = pd.CategoricalDtype(pd.Index(states)), np.arange(len(states))
    codes = (
        {"state": every}
        if from_states is None
        else {"from_state": np.repeat(from_states, len(states)), "state": np.tile(every, len(from_states))}
    )
    return pd.DataFrame({name: pd.Categorical.from_codes(each, dtype=dtype) for name, each in codes.items()})


def named(values: FloatArray) -> dict[str, FloatArray]:
    """Name the estimate and any limits."""
    return dict(zip(("estimate", "lower", "upper"), values, strict=False))
