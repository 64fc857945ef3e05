"""The subjects to predict for: fixed covariates, or covariate paths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, previous
from pexreduce._runtime.frames import grouping_columns
from pexreduce.core.times import snap
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, listing
from pexreduce.readers.records import Records
from pexreduce.readers.validation.problems import raise_problems


@dataclass(frozen=True, eq=False)
class Profiles:
    """Subjects with their rows of `newdata`. Without paths, row i is subject i."""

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
            return cls(ids, frame, frame[[]])
        if "start" not in frame or "stop" not in frame:
            repair = "Keep one row a subject (or reset the index), or add start and stop columns for a covariate path."
            raise broken_rule("Ids are repeated in newdata", ids[ids.duplicated(keep=False)], repair)
        return cls.of_paths(frame.assign(id=ids))

    @classmethod
    def of_paths(cls, frame: pd.DataFrame) -> "Profiles":
        """Read rows with `id`, `start` and `stop` as covariate paths."""
        records = Records(frame, "id")
        start, stop = snap(records.numbers("start"), records.numbers("stop"))
        order = np.lexsort((start, records.subject))
        subject, start, stop = records.subject[order], start[order], stop[order]
        overlaps = (stop <= start) | (as_before(subject) & (start < previous(stop, np.nan)))
        records.flag(
            order[overlaps], "Rows of a covariate path overlap or have no length", "Correct their start and stop."
        )
        raise_problems(records.problems)
        frame = records.frame.iloc[order].reset_index(drop=True)
        return cls(records.ids, frame, frame[[]], subject, start, stop)

    def with_features(self, features: pd.DataFrame) -> "Profiles":
        """Attach the features of each row."""
        return replace(self, features=features)

    def row_ids(self, rows: BoolArray) -> Any:
        """Return the id of each of these rows."""
        return self.ids[rows] if self.subject is None else self.ids.take(self.subject[rows])

    def first_rows(self, subjects: IntArray) -> IntArray:
        """Return the first row of each of these subjects."""
        return subjects if self.subject is None else np.searchsorted(self.subject, subjects)

    def groups(self, by: Sequence[str]) -> pd.DataFrame:
        """Return each subject's values of these columns."""
        columns = grouping_columns(self.frame, by)
        if self.subject is None:
            return columns
        first = self.first_rows(np.arange(len(self)))
        for name, column in columns.items():
            codes = pd.factorize(column)[0]
            if (changes := codes != codes[first][self.subject]).any():
                raise broken_rule(
                    f"by={name!r} changes along a covariate path", self.row_ids(changes), "Group by a fixed column."
                )
        return columns.iloc[first].reset_index(drop=True)

    def uncovered(self, start: float, end: float) -> BoolArray:
        """Mark the subjects whose path does not span these times."""
        if self.subject is None or self.start is None or self.stop is None:
            return np.zeros(len(self), dtype=bool)
        covered = np.bincount(self.subject, self.stop.clip(start, end) - self.start.clip(start, end), len(self))
        return covered < (end - start) * (1 - 1e-9)
