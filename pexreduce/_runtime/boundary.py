"""Polars and Arrow frames, converted once on the way in and once on the way out. The inside knows only pandas."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import narwhals as nw
import pandas as pd

from pexreduce._runtime.parts import is_dask
from pexreduce.errors import require

P = ParamSpec("P")
T = TypeVar("T")


def any_frame(function: Callable[P, T]) -> Callable[P, T]:
    """Let a public call take polars and Arrow frames, and return its frame in the kind of the first that it took."""

    @wraps(function)
    def converted(*args: Any, **kwargs: Any) -> Any:
        frames = [each for each in (*args, *kwargs.values()) if _is_frame(each)]
        call: Callable[..., Any] = function
        result = call(*map(to_pandas, args), **{name: to_pandas(value) for name, value in kwargs.items()})
        return in_kind(result, kind_of(frames[0])) if frames else result

    return converted


def kind_of(frame: Any) -> str | None:
    """Name the library of a frame that needs converting: "polars", or "pyarrow" for any other."""
    if not _is_frame(frame) or isinstance(frame, pd.DataFrame) or is_dask(frame):
        return None
    wrapped = _wrapped(frame)
    if not isinstance(wrapped, nw.DataFrame | nw.LazyFrame):
        return None
    return "polars" if wrapped.implementation.is_polars() else "pyarrow"


def to_pandas(frame: Any) -> Any:
    """Convert a polars or Arrow frame, and let anything else pass."""
    if (kind := kind_of(frame)) is None:
        return frame
    require("pyarrow", "parquet")
    wrapped = _wrapped(frame)
    wrapped = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    result = wrapped.to_pandas()
    for name, dtype in wrapped.schema.items():
        if kind == "polars" and dtype == nw.Categorical:  # its levels come in the order of the rows
            result[name] = result[name].cat.reorder_categories(result[name].cat.categories.sort_values())
    return result


def in_kind(result: Any, kind: str | None) -> Any:
    """Convert a pandas frame to a kind that `kind_of` named, and let anything else pass.

    In polars, categories of text are an Enum, which keeps their order. It has no categories of numbers.
    """
    if kind is None or not isinstance(result, pd.DataFrame):
        return result
    result = result.reset_index(drop=not any(result.index.names))
    columns = {str(name): _of_one_type(column) for name, column in result.items()}
    table = require("pyarrow", "parquet").table({name: _to_arrow(column) for name, column in columns.items()})
    if kind == "pyarrow":
        return table
    enums = [
        nw.col(name).cast(nw.String).cast(nw.Enum(list(column.cat.categories)))
        for name, column in columns.items()
        if column.dtype == "category" and column.cat.categories.inferred_type == "string"
    ]
    return nw.from_arrow(table, backend="polars").with_columns(enums).to_native()


def _is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def _wrapped(frame: Any) -> Any:
    wrapped = nw.from_native(frame, pass_through=True)
    is_batch = wrapped is frame and hasattr(frame, "__arrow_c_stream__")
    return nw.from_arrow(frame, backend="pyarrow") if is_batch else wrapped


def _of_one_type(column: pd.Series) -> pd.Series:
    """Write as text what Arrow cannot hold: intervals, and numbers among text."""
    is_category = column.dtype == "category"
    kind = pd.api.types.infer_dtype(column.cat.categories if is_category else column)
    if kind not in ("mixed", "mixed-integer", "interval") or pd.api.types.is_list_like(next(iter(column.dropna()), 0)):
        return column
    return column.cat.rename_categories(str) if is_category else column.astype("string")


def _to_arrow(column: pd.Series) -> Any:
    return require("pyarrow", "parquet").array(column, from_pandas=True)
