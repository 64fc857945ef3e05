"""The frozen type of each covariate, and the casting of new data to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_object_dtype, is_string_dtype

from pexreduce.errors import DataError, broken_rule, listing


@dataclass(frozen=True)
class Covariate:
    """A column as it was at fit. Text is a `CategoricalDtype` of the levels that occurred."""

    dtype: Any
    has_missing: bool

    @property
    def levels(self) -> pd.Index | None:
        """The categories, or None for any other kind of column."""
        return self.dtype.categories if isinstance(self.dtype, pd.CategoricalDtype) else None

    @classmethod
    def of(cls, column: pd.Series) -> "Covariate":
        """Describe a column."""
        column = column.infer_objects()
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = column.cat.remove_unused_categories().dtype
        elif is_object_dtype(dtype) or is_string_dtype(dtype):
            dtype = _text_dtype(column.dropna().unique())
        return cls(dtype, bool(column.hasnans))

    @classmethod
    def merge(cls, parts: Sequence["Covariate"]) -> "Covariate":
        """Describe a column from the descriptions of its parts."""
        dtype = parts[0].dtype
        if any(part.dtype != dtype for part in parts) and dtype == "category":
            levels = [level for part in parts for level in part.dtype.categories]
            dtype = _text_dtype(dict.fromkeys(levels))
        return cls(dtype, any(part.has_missing for part in parts))

    def cast(self, column: pd.Series, ids: Any) -> Any:
        """Give new values the type they had at fit. `ids` names the subject of each row."""
        if self.levels is not None:
            positions, found = pd.factorize(column)
            known = self.levels.astype(object).get_indexer(pd.Index(found).astype(object))
            codes = np.append(known, -1)[positions]
            if (known < 0).any():
                raise broken_rule(
                    f"Column {column.name!r} has levels that the fit never saw ({listing(found[known < 0])})",
                    ids[(codes < 0) & (positions >= 0)],
                    f"Recode them to one of {listing(self.levels, 10)}, or fit on data that include them.",
                )
            return pd.Categorical.from_codes(codes, dtype=self.dtype, validate=False)
        if is_numeric_dtype(self.dtype) and not is_numeric_dtype(column.dtype):
            numbers = pd.to_numeric(column.astype(object), errors="coerce")
            if (bad := (numbers.isna() & column.notna()).to_numpy()).any():
                rule = f"Column {column.name!r} held numbers at fit, and now holds {listing(column[bad])}"
                raise broken_rule(rule, ids[bad], "Convert it to numbers.")
            return numbers
        return column.infer_objects()


def _text_dtype(levels: Any) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(sorted(levels, key=lambda level: (isinstance(level, str), str(level))))


def cast_covariates(frame: pd.DataFrame, covariates: Mapping[str, Covariate], ids: Any) -> pd.DataFrame:
    """Select the frozen covariates from a frame, with their frozen types, on a RangeIndex."""
    if absent := [name for name in covariates if name not in frame.columns]:
        raise DataError(f"The data lack {listing(absent)}, which the fit used. Add these columns.")
    frame = frame.set_axis(pd.RangeIndex(len(frame))) if not frame.index.equals(pd.RangeIndex(len(frame))) else frame
    columns = {name: covariate.cast(frame[name], ids) for name, covariate in covariates.items()}
    return pd.DataFrame(columns, index=frame.index, copy=False)
