"""Categories in a Parquet file's metadata. Parquet itself keeps only text ones, and only those in use."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pexreduce._runtime.frames import level_codes
from pexreduce.errors import DataError, require


@dataclass(frozen=True, eq=False)
class StoredCategories:
    """A categorical type, and the value that stands for each of its levels in the file."""

    dtype: pd.CategoricalDtype
    labels: pd.Index

    def restore(self, column: pd.Series) -> pd.Categorical:
        return pd.Categorical.from_codes(level_codes(column, self.labels.astype(object)), dtype=self.dtype)


def is_stored_as_text(levels: pd.Index) -> bool:
    """Tell whether levels are of a kind that Parquet has no dictionary for."""
    return bool(levels.dtype == object) or isinstance(levels.dtype, pd.IntervalDtype | pd.PeriodDtype)


def write_categories(dtypes: pd.Series) -> dict[str, dict[str, Any]]:
    """Describe the categorical columns: in JSON where it holds their levels, and otherwise in Arrow's format."""
    plain, typed = {}, {}
    for name, dtype in dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            levels, ordered = dtype.categories, bool(dtype.ordered)
            if all(isinstance(level, str | int | float) for level in levels.tolist()):
                plain[name] = {"levels": levels.tolist(), "dtype": str(levels.dtype), "ordered": ordered}
            else:
                labels = list(map(str, levels)) if is_stored_as_text(levels) else None
                typed[name] = {"levels": _to_arrow(name, levels), "labels": labels, "ordered": ordered}
    return {"categories": plain, "typed_categories": typed}


def read_categories(metadata: dict[str, Any]) -> dict[str, StoredCategories]:
    """Read what `write_categories` returned."""
    stored = {}
    for name, each in metadata.get("categories", {}).items():
        levels = pd.Index(each["levels"], dtype=each["dtype"])
        labels = levels.map(str) if levels.dtype == object else levels
        stored[name] = StoredCategories(pd.CategoricalDtype(levels, each["ordered"]), labels)
    for name, each in metadata.get("typed_categories", {}).items():
        levels = _from_arrow(each["levels"])
        labels = levels if each["labels"] is None else pd.Index(each["labels"])
        stored[name] = StoredCategories(pd.CategoricalDtype(levels, each["ordered"]), labels)
    return stored


def common_dtype(dtypes: Sequence[pd.CategoricalDtype]) -> pd.CategoricalDtype:
    """Return a type with the levels of all: the one that has them already, or else their union."""
    widest = max(dtypes, key=lambda dtype: len(dtype.categories))
    levels = widest.categories.append([dtype.categories for dtype in dtypes if len(dtype.categories)]).unique()
    if len(levels) == len(widest.categories):
        return widest
    if levels.inferred_type != "mixed-integer" and all(dtype.categories.is_monotonic_increasing for dtype in dtypes):
        return pd.CategoricalDtype(levels.sort_values(), all(dtype.ordered for dtype in dtypes))
    return pd.CategoricalDtype(dtypes[0].categories.append(levels).unique())


def _to_arrow(name: str, levels: pd.Index) -> str:
    arrow = require("pyarrow", "parquet")
    try:
        data = arrow.ipc.serialize_pandas(pd.DataFrame({"levels": levels}), preserve_index=False)
    except arrow.ArrowException as error:
        raise DataError(f"Parquet cannot hold the categories of column {name!r}. Rename them to text.") from error
    return base64.b64encode(data).decode()


def _from_arrow(text: str) -> pd.Index:
    frame = require("pyarrow", "parquet").ipc.deserialize_pandas(base64.b64decode(text))
    return pd.Index(frame["levels"]).rename(None)
