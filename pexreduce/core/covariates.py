"""The frozen type of each covariate, and the casting of new data to it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_object_dtype, is_string_dtype

from pexreduce._runtime.frames import level_codes, unpacked
from pexreduce.core.states import lookalikes, state_order
from pexreduce.core.types import BoolArray
from pexreduce.errors import DataError, broken_rule, column_hint, listing

FEW_ROWS = 1000  # up to here, copying a whole frame is quicker than visiting its columns

# Digits with separators, a sign or a currency symbol. Bands such as "<=20" and "20-40" are not numbers.
_NUMBER = re.compile(r"[-+(\s$\u20ac\u00a3\u2212]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[\s%)$\u20ac\u00a3]*")

_MOST_CODES = 10  # so few distinct numbers in text, or dates, are taken for labels

NEW_LEVEL = "(a level that the fit never saw)"


@dataclass(frozen=True)
class Covariate:
    """A column as it was at fit. Text is a `CategoricalDtype` of the levels that occurred."""

    dtype: Any
    has_missing: bool
    declared: pd.Index | None = None  # all the categories, if the user made it a categorical
    is_grouping: bool = False  # a random effect's column, which may be absent or have new levels
    refuses_new: bool = False  # whether a random effect's new level is an error all the same
    takes_new: bool = False  # whether a category's new levels become one more, `NEW_LEVEL`
    fill: Any = None  # what a missing value becomes, if anything

    @property
    def levels(self) -> pd.Index | None:
        """The categories, or None for any other kind of column."""
        return self.dtype.categories if isinstance(self.dtype, pd.CategoricalDtype) else None

    @property
    def is_blank(self) -> bool:
        """Whether there were no values to tell the type by."""
        return self.declared is None and self.levels is not None and self.levels.empty

    @property
    def holds_dates(self) -> bool:
        """Whether its levels are a database driver's dates, which nobody declared to be categories or groups."""
        levels = None if self.is_grouping or self.declared is not None else self.levels
        return levels is not None and len(levels) > _MOST_CODES and levels.inferred_type == "date"

    @classmethod
    def of(cls, column: pd.Series) -> "Covariate":
        column = plain_column(column)
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            used = np.bincount(column.cat.codes.astype(int) + 1, minlength=len(dtype.categories) + 1)[1:] > 0
            return cls(
                pd.CategoricalDtype(dtype.categories[used], dtype.ordered), bool(column.hasnans), dtype.categories
            )
        if is_object_dtype(dtype) or is_string_dtype(dtype):
            try:
                dtype = _text_dtype(column.dropna().unique())
            except (TypeError, NotImplementedError) as error:
                raise DataError(
                    f"Column {column.name!r} holds lists or other containers. Give each value a column, or drop it."
                ) from error
        return cls(dtype, bool(column.hasnans))

    @classmethod
    def merge(cls, parts: Sequence["Covariate"]) -> "Covariate":
        """Describe a column from the descriptions of its parts."""
        has_missing = any(part.has_missing for part in parts)
        parts = [part for part in parts if not part.is_blank] or parts
        if categorical := [part for part in parts if part.levels is not None]:
            seen = list(dict.fromkeys(level for part in categorical for level in part.dtype.categories))
            declared = categorical[0].declared
            if declared is None or not set(seen) <= set(declared):
                return cls(_text_dtype(seen), has_missing, declared)
            return cls(
                pd.CategoricalDtype(declared[declared.isin(seen)], categorical[0].dtype.ordered), has_missing, declared
            )
        floats = [part.dtype for part in parts if part.dtype.kind == "f"]
        return cls((floats or [parts[0].dtype])[0], has_missing)

    def check_text(self, name: str) -> None:
        """Refuse text that is not what it seems: numbers, or one level in two spellings."""
        if self.levels is None or self.declared is not None or self.levels.empty:
            return
        text = pd.Series([str(level) for level in self.levels], dtype=object)
        is_number = text.str.fullmatch(_NUMBER) & ~text.str.match(r"0\d")
        is_code = len(text) <= _MOST_CODES and text[is_number].str.fullmatch(r"-?\d+").all()
        if is_number.mean() > 0.5 and not is_code:
            odd = pd.to_numeric(text, errors="coerce").isna()
            raise DataError(
                f"Column {name!r} holds numbers as text, such as {listing(pd.concat([text[odd], text]))}. Correct it "
                "and convert it with pd.to_numeric (read decimal commas with decimal=','), or use "
                ".astype('category') if these are codes."
            )
        if twins := lookalikes(self.levels):
            raise DataError(
                f"Levels of column {name!r} differ only in case or spaces, or in encoding: {listing(twins)}. "
                "Spell each one way, or use .astype('category') if they are different."
            )

    def cast(self, column: pd.Series, ids: Callable[[BoolArray], Any]) -> Any:
        """Give new values the type they had at fit. `ids` names the subjects of the marked rows."""
        if self.is_grouping and not self.refuses_new:
            return column
        if self.levels is not None:
            return self._cast_levels(unpacked(column), self.levels, ids)
        column = plain_column(column)
        if self.fill is not None and column.hasnans:
            column = column.astype(object).where(column.notna(), self.fill).infer_objects()
        if self.dtype.kind in "iufb" and column.dtype.kind not in "iufb":
            numbers = pd.to_numeric(column.astype(object), errors="coerce")
            if (bad := (numbers.isna() & column.notna()).to_numpy()).any():
                rule = f"Column {column.name!r} held numbers at fit, and now holds {listing(column[bad])}"
                raise broken_rule(rule, ids(bad), "Convert it to numbers.")
            column = numbers
        if self.dtype.kind == "b" and column.dtype.kind != "b":
            if (bad := ~(column.isin([0, 1]) | column.isna()).to_numpy()).any():
                raise broken_rule(
                    f"Column {column.name!r} held True and False at fit, and now holds {listing(column[bad])}",
                    ids(bad),
                    "Recode it.",
                )
            return column.astype("boolean")
        if self.dtype.kind in "iuf" and column.dtype.kind == "b":
            return column.astype(float)
        return column

    def _cast_levels(self, column: pd.Series, levels: pd.Index, ids: Callable[[BoolArray], Any]) -> Any:
        if self.fill is None and column.dtype == self.dtype and column.cat.categories.equals(levels):
            return column
        codes = level_codes(column, levels.astype(object))
        unseen = (codes < 0) & (column.notna().to_numpy() | (self.fill is not None))
        if not unseen.any():
            return pd.Categorical.from_codes(codes, dtype=self.dtype, validate=False)
        if not self.takes_new:
            rule = f"Column {column.name!r} has levels that the fit never saw ({listing(column[unseen])})"
            repair = (
                f"Recode them to one of {listing(levels, 10)}, or fit on data that include them. Predictions of a "
                "HazardModel(unseen='typical') give them the typical effect."
            )
            raise broken_rule(rule, ids(unseen), repair)
        return pd.Categorical.from_codes(np.where(unseen, len(levels), codes), [*levels, NEW_LEVEL])


def plain_column(column: pd.Series) -> pd.Series:
    """Give a column the ordinary type of its values, whatever a file or a database driver made of them.

    Decimals are numbers, numbers and truth values stay so among None, and intervals are categories.
    """
    column = unpacked(column)
    if is_object_dtype(column.dtype):
        column = column.infer_objects()
    if isinstance(column.dtype, pd.IntervalDtype):
        return column.astype("category")
    if column.dtype.type is Decimal:  # Arrow's
        return column.astype(object).where(column.notna()).astype(float)
    if is_object_dtype(column.dtype):
        values = column.dropna()
        if len(values) and all(isinstance(value, bool | np.bool_) for value in values):
            return column.astype("boolean")
        if len(values) and all(isinstance(value, Real | Decimal) for value in values):
            return column.where(column.notna()).astype(float)
    return column


def is_plain_number(dtype: Any) -> bool:
    """Tell whether a type is one of NumPy's numbers or truth values, in the machine's own byte order."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iufb" and dtype.isnative


def _text_dtype(levels: Any) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(sorted(levels, key=state_order))


def cast_covariates(
    frame: pd.DataFrame, covariates: Mapping[str, Covariate], ids: Callable[[BoolArray], Any]
) -> pd.DataFrame:
    """Select the frozen covariates from a frame, with their frozen types."""
    if absent := [
        name for name, covariate in covariates.items() if name not in frame.columns and not covariate.is_grouping
    ]:
        raise DataError(f"The data lack {listing(absent)}, which the fit used. {column_hint(absent, frame)}")
    if len(frame) <= FEW_ROWS and frame.columns.is_unique:
        position = {name: number for number, name in enumerate(frame.columns.tolist())}
        found = dict(zip(position, frame.dtypes.tolist(), strict=True))
        if all(is_plain_number(found.get(name)) and found[name] == each.dtype for name, each in covariates.items()):
            return frame.take([position[name] for name in covariates], axis=1)
    columns = {
        name: covariate.cast(frame[name], ids) for name, covariate in covariates.items() if name in frame.columns
    }
    return pd.DataFrame(columns, index=frame.index, copy=False)
