"""The subjects to predict for: fixed covariates, or covariate paths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following, previous, runs
from pexreduce._runtime.frames import as_floats, grouping_columns
from pexreduce.core.times import snap
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, column_hint, listing
from pexreduce.readers.records import Records
from pexreduce.readers.validation.problems import raise_problems


@dataclass(frozen=True, eq=False)
class Profiles:
    """Subjects with their rows of `newdata`. Without paths, row i is subject i.

    A subject with a single row keeps its covariates at all times, whatever its `start` and `stop`.
    """

    ids: pd.Index
    frame: pd.DataFrame  # all the user's columns, for `by=`
    features: pd.DataFrame  # what the rates depend on
    subject: IntArray | None = None  # for paths: the subject of each row, sorted, and when the row holds
    start: FloatArray | None = None
    stop: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def of(cls, newdata: pd.DataFrame) -> "Profiles":
        """Read `newdata`, as yet with no features."""
        if newdata.columns.has_duplicates:
            raise DataError(
                f"Column names are repeated ({listing(newdata.columns[newdata.columns.duplicated()])}). Drop the "
                "copies."
            )
        ids = pd.Index(newdata["id"] if "id" in newdata else newdata.index.to_flat_index()).rename(None)
        frame = newdata.reset_index(drop=True)
        if ids.hasnans:
            raise DataError(f"The id is missing in row {listing(newdata.index[ids.isna()])} of newdata. Fill it in.")
        if ids.is_unique:
            return cls(ids, frame, _no_features(frame))
        if "start" not in frame or "stop" not in frame:
            repair = "Keep one row a subject (or reset the index), or add start and stop columns for a covariate path."
            raise broken_rule("Ids are repeated in newdata", ids[ids.duplicated(keep=False)], repair)
        return cls._of_paths(frame, ids)

    @classmethod
    def _of_paths(cls, frame: pd.DataFrame, ids: pd.Index) -> "Profiles":
        in_path = ids.duplicated(keep=False)
        records = Records(frame.loc[in_path, ["start", "stop"]].assign(id=ids[in_path]), "id")
        start, stop = np.full(len(frame), -np.inf), np.full(len(frame), np.inf)
        start[in_path], stop[in_path] = snap(records.numbers("start"), records.numbers("stop"))
        raise_problems(records.problems)
        subject, distinct = pd.factorize(ids, sort=True)
        order = np.lexsort((stop, start, subject))
        subject, start, stop = subject[order], start[order], stop[order]
        is_last = ~following(as_before(subject), False)  # it may have no length, and hold the newest values
        too_short = np.where(is_last, stop < start, stop <= start)
        if (overlaps := too_short | (as_before(subject) & (start < previous(stop, np.nan)))).any():
            rule = "Rows of a covariate path overlap or have no length"
            raise broken_rule(rule, distinct[subject[overlaps]], "Correct their start and stop.")
        frame = frame.iloc[order].reset_index(drop=True)
        return cls(distinct, frame, _no_features(frame), subject, start, stop)

    def with_features(self, features: pd.DataFrame) -> "Profiles":
        """Attach the features of each row."""
        return replace(self, features=features)

    def row_ids(self, rows: BoolArray) -> Any:
        """Return the id of each of these rows."""
        return self.ids[rows] if self.subject is None else self.ids.take(self.subject[rows])

    def first_rows(self, subjects: IntArray) -> IntArray:
        """Return the first row of each of these subjects."""
        return subjects if self.subject is None else np.searchsorted(self.subject, subjects)

    def rows_of(self, subjects: IntArray) -> tuple[IntArray, IntArray]:
        """Return the rows of these subjects, and how many each has."""
        first = self.first_rows(subjects)
        counts = self.first_rows(subjects + 1) - first
        return (subjects if self.subject is None else runs(first, counts)), counts

    def features_of(self, subjects: IntArray) -> pd.DataFrame:
        """Return the features of these subjects' rows, on a RangeIndex."""
        rows = self.rows_of(subjects)[0]
        is_all = np.array_equal(rows, np.arange(len(self.features)))
        return self.features if is_all else self.features.take(rows).reset_index(drop=True)

    def groups(self, by: Sequence[str]) -> pd.DataFrame:
        """Return each subject's values of these columns."""
        return self._fixed(grouping_columns(self.frame, by), "by={!r}", "Group by a fixed column.")

    def numbers(self, name: str, subjects: IntArray) -> FloatArray:
        """Return these subjects' values of a column that `extremes` has checked."""
        return as_floats(self.frame[name].take(self.first_rows(subjects)))

    def extremes(self, name: str) -> tuple[float, float]:
        """Check that a column has one finite number for each subject, and return the least and the greatest."""
        if name not in self.frame:
            raise DataError(f"The frame has no column {name!r}. {column_hint([name], self.frame.columns)}")
        column = self._fixed(self.frame[[name]], "{!r}", "Use a column with one value for each subject.")[name]
        if column.dtype.kind not in "biuf" and len(column):
            raise DataError(f"The column {name!r} must hold numbers, not {column.dtype}. Convert it.")
        values = as_floats(column)
        if (bad := ~np.isfinite(values)).any():
            raise broken_rule(f"{name!r} is missing or infinite", self.ids[bad], "Fill it in.")
        return values.min(initial=np.inf), values.max(initial=-np.inf)

    def _fixed(self, columns: pd.DataFrame, what: str, repair: str) -> pd.DataFrame:
        """Reduce columns to one row a subject, or refuse."""
        if self.subject is None:
            return columns
        first = self.first_rows(np.arange(len(self)))
        for name, column in columns.items():
            codes = pd.factorize(column)[0]
            if (changes := codes != codes[first][self.subject]).any():
                raise broken_rule(f"{what.format(name)} changes along a covariate path", self.row_ids(changes), repair)
        return columns.iloc[first].reset_index(drop=True)

    def case_weights(self) -> FloatArray:
        """Return each subject's weight in an average: the `case_weight` of their first row, or 1."""
        if "case_weight" not in self.frame:
            return np.ones(len(self))
        column = self.frame["case_weight"].iloc[self.first_rows(np.arange(len(self)))]
        weights = as_floats(pd.to_numeric(column, errors="coerce"))
        if (bad := ~((weights >= 0) & (weights < np.inf))).any():
            rule = f"case_weight must be a finite number, 0 or more, not {listing(column[bad])}"
            raise broken_rule(rule, self.ids[bad], "Correct it, or drop the column for a plain average.")
        return weights

    def uncovered(self, start: float, end: FloatArray | float) -> BoolArray:
        """Mark the subjects whose path does not span these times. Each may have their own end."""
        if self.subject is None or self.start is None or self.stop is None:
            return np.zeros(len(self), dtype=bool)
        last = np.broadcast_to(end, len(self))[self.subject]
        covered = np.bincount(self.subject, self.stop.clip(start, last) - self.start.clip(start, last), len(self))
        return covered < (end - start) * (1 - 1e-9)


def _no_features(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(np.empty((len(frame), 0)))
