"""Operations on frames and their columns, whatever types pandas gave them."""

from typing import Any

import numpy as np
import pandas as pd

from pexreduce.core.types import BoolArray, ColumnNames, FloatArray, IntArray
from pexreduce.errors import DataError, column_hint, listing, require


def distinct_rows(frame: pd.DataFrame) -> tuple[IntArray, IntArray]:
    """Number the distinct rows in order of appearance. Return each row's number, and each number's first row."""
    number, first = np.zeros(len(frame), dtype=np.int64), np.zeros(min(len(frame), 1), dtype=np.int64)
    for _, column in frame.items():
        if _is_alike_within(column, number, first):
            continue
        codes, values = pd.factorize(column, use_na_sentinel=False)
        number, distinct = (codes, values) if len(first) == 1 else pd.factorize(number * len(values) + codes)
        if len(distinct) == len(frame):
            return number, number
        first = np.empty(len(distinct), dtype=np.int64)
        first[number[::-1]] = np.arange(len(frame))[::-1]
    return number, first


def _is_alike_within(column: pd.Series, group: IntArray, first: IntArray) -> bool:
    """Tell whether a column of plain numbers divides no group. That is much quicker than to number its values."""
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "biuf":
        return False
    values = column.to_numpy()
    return all((values[first[group[rows]]] == values[rows]).all() for rows in (slice(100), slice(None)))


def sorted_rows(frame: pd.DataFrame) -> IntArray:
    """Return the order of the rows, with missing values last, also where a column mixes numbers and text."""
    ranks = [pd.factorize(column, sort=True)[0] % (len(frame) + 1) for _, column in frame.items()]
    return np.lexsort([np.arange(len(frame)), *ranks[::-1]])


def values_of(column: Any) -> Any:
    """Return a column's array, without an index to carry along."""
    return np.asarray(column) if isinstance(column.dtype, np.dtype) else column.array


def side_by_side(*selections: tuple[pd.DataFrame, IntArray]) -> pd.DataFrame:
    """Join the chosen rows of several frames, on a RangeIndex."""
    return pd.concat([frame.take(rows).reset_index(drop=True) for frame, rows in selections], axis=1)


def differs(column: pd.Series, rows: IntArray, others: IntArray) -> BoolArray:
    """Compare a column's values in pairs of rows. Two missing values are equal."""
    values = column.iloc[np.concatenate([rows, others])]
    try:
        codes = pd.factorize(values)[0]
    except (TypeError, NotImplementedError):  # lists and dicts
        codes = pd.factorize(values.map(repr))[0]
    unequal: BoolArray = codes[: len(rows)] != codes[len(rows) :]
    return unequal


def column_names(names: ColumnNames) -> list[str]:
    """Read an argument that names one column, several or none."""
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def grouping_columns(frame: pd.DataFrame, names: ColumnNames, argument: str = "by") -> pd.DataFrame:
    """Return the covariates that an argument names."""
    if absent := [name for name in column_names(names) if name not in frame]:
        raise DataError(f"{argument}= names {listing(absent)}, which the frame lacks. {column_hint(absent, frame)}")
    return frame[column_names(names)]


def unpacked(column: pd.Series) -> pd.Series:
    """Undo a way of storing values that pandas only half supports: sparse, big-endian, and some Arrow types."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return column if dtype.isnative else column.astype(dtype.newbyteorder())
    if isinstance(dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(dtype, pd.ArrowDtype):
        arrow, stored = require("pyarrow", "parquet"), dtype.pyarrow_dtype
        if arrow.types.is_dictionary(stored):
            values = arrow.array(column.array).to_pandas()
            values = values if stored.ordered else values.cat.reorder_categories(values.cat.categories.sort_values())
            return values.set_axis(column.index).rename(column.name)
        if str(stored).startswith(("string_view", "binary", "large_binary", "null", "halffloat", "run_end_encoded")):
            return pd.Series(arrow.array(column.array).to_pylist(), column.index, name=column.name)
    return column


def as_floats(column: pd.Series) -> FloatArray:
    """Return a numeric column of any type, with NaN for its gaps."""
    values: FloatArray = column.to_numpy(dtype=float, na_value=np.nan)
    return values


def level_codes(column: pd.Series, levels: pd.Index) -> IntArray:
    """Return the position of each value among the levels, or -1. Levels of type object match values of any type."""
    positions, found = pd.factorize(column)
    known = levels.get_indexer(found.astype(object) if levels.dtype == object else np.asarray(found))
    codes: IntArray = np.append(known, -1)[positions]
    return codes
