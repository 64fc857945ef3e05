"""Arrays of results as long frames."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import values_of
from pexreduce.core.types import STEPPED, FloatArray
from pexreduce.errors import DataError, listing

Columns: TypeAlias = pd.DataFrame | Mapping[str, Any]


def count_rows(columns: Columns) -> int:
    """Count the rows of a frame or of named arrays. No arrays at all make one row."""
    return len(columns if isinstance(columns, pd.DataFrame) else next(iter(columns.values()), [0]))


def long_frame(
    subjects: Columns, keys: Columns, times: FloatArray | None, values: dict[str, Any], time: str = "time"
) -> pd.DataFrame:
    """Lay out values of shape (subjects, keys, times), one row each. Without `times`, one time has no column."""
    if clashes := [name for name in subjects if name in (*keys, time, *values)]:
        raise DataError(f"by= names {listing(clashes)}, which the result has a column for already. Rename it.")
    n_keys, n_subjects, n_times = count_rows(keys), count_rows(subjects), 1 if times is None else times.shape[-1]

    def tiled(column: pd.Categorical) -> Any:
        if column.categories.dtype.kind == "i":  # numbered states stay plain numbers
            return np.tile(np.asarray(column).repeat(n_times), n_subjects)
        codes = np.tile(column.codes.repeat(n_times), n_subjects)
        return pd.Categorical.from_codes(codes, dtype=column.dtype, validate=False)

    return pd.DataFrame(
        {
            **{name: values_of(column).repeat(n_keys * n_times) for name, column in subjects.items()},
            **{name: tiled(getattr(column, "array", column)) for name, column in keys.items()},
            **({} if times is None else {time: _timed(times, n_subjects, n_keys)}),
            **{name: each.reshape(-1) for name, each in values.items()},
        },
        copy=False,
    )


def drawn_as_steps(frame: pd.DataFrame, is_stepped: bool) -> pd.DataFrame:
    """Leave a hint for plots, if the result changes only by jumps."""
    frame.attrs.update({STEPPED: True} if is_stepped else {})
    return frame


def _timed(times: FloatArray, n_subjects: int, n_keys: int) -> FloatArray:
    """Lay out times that are shared, (times,), or each subject's own, (subjects, 1)."""
    return np.tile(times, n_subjects * n_keys) if times.ndim == 1 else times.repeat(n_keys)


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
