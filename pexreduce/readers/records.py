"""The user's frame, read column by column while its problems are collected."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from pexreduce._runtime.arrays import as_before
from pexreduce._runtime.frames import unpacked
from pexreduce.core.states import canonical_state, canonical_states
from pexreduce.core.types import BoolArray, FloatArray, IntArray, State
from pexreduce.errors import column_hint, listing
from pexreduce.readers.parsing import is_blank, to_numbers
from pexreduce.readers.validation.problems import Problem, raise_problems

NOTHING = -1  # the code of a blank label, and of censoring
UNREADABLE = -2  # the code of a label that has been reported

_PLACEHOLDERS = {"nan", "na", "n/a", "#n/a", "<na>", "null", "-", "--", "\u2013", "\u2014", ".", "?"}


class Records:
    """Rows of input. Reading a column consumes it; the columns left over are the covariates."""

    def __init__(self, frame: pd.DataFrame, id: str | None) -> None:
        self.problems: list[Problem] = []
        self.consumed: set[Hashable] = set()
        self.labels: dict[State, int] = {}
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()]
            self.fail(f"Column names are repeated ({listing(repeated)})", "Rename or drop the copies.")
        self.frame = _without_blank_rows(_unpacked(frame))
        self._read_ids("id" if id is None and "id" in frame.columns else id, len(self.frame) < len(frame))

    def __len__(self) -> int:
        return len(self.frame)

    def flag(self, rows: BoolArray | IntArray, rule: str, repair: str, column: Any = None) -> None:
        """Note that these rows, if any, break a rule."""
        positions = np.flatnonzero(rows) if rows.dtype == bool else np.unique(rows).astype(int)
        if len(positions):
            cases = {
                "row": self.frame.index[positions].to_flat_index(),
                "id": np.append(self.ids.to_numpy(dtype=object), [None])[self.subject[positions].clip(min=-1)],
                "value": None if column is None else self.frame[column].iloc[positions].to_numpy(dtype=object),
            }
            self.problems.append(Problem(rule, repair, column, pd.DataFrame(cases, dtype=object)))

    def fail(self, rule: str, repair: str) -> NoReturn:
        """Stop at a problem that leaves nothing more to check."""
        raise_problems([*self.problems, Problem(rule, repair)])
        raise AssertionError

    def column(self, name: Any) -> pd.Series:
        """Consume a column."""
        if not self.has(name):
            is_misread = self.frame.shape[1] == 1 or self.frame.columns.astype(str).str.match("Unnamed: [1-9]").any()
            advice = " If they came from a file, check its sep= and header=." if is_misread else ""
            self.fail(f"There is no column {name!r}", column_hint([name], self.frame) + advice)
        self.consumed.add(name)
        return self.frame[name]

    def has(self, name: Any) -> bool:
        return is_hashable(name) and name in self.frame.columns

    def covariates(self) -> pd.DataFrame:
        """Return the columns that were not consumed, on a RangeIndex."""
        columns = {name: column for name, column in self.frame.items() if name not in self.consumed}
        kept = pd.DataFrame(columns, index=self.frame.index, copy=False)
        kept.index = pd.RangeIndex(len(kept))
        return kept

    def numbers(self, name: Any, required: bool = True) -> FloatArray:
        """Read a column of finite numbers."""
        repair = "Correct these cells. For decimal commas, read the file with decimal=','."
        return self.checked(to_numbers(self.column(name)), name, "finite numbers", repair, required)

    def checked(self, values: FloatArray, name: Any, kind: str, repair: str, required: bool) -> FloatArray:
        """Report the cells of a column that gave no finite value, and make these values NaN."""
        if (bad := ~np.isfinite(values)).any():
            blank = is_blank(self.frame[name])
            self.flag(bad & ~blank, f"Column {name!r} must hold {kind}", repair, name)
            self.flag(
                blank & required, f"Column {name!r} has missing values", "Fill them in, or drop these subjects.", name
            )
            values = np.where(bad, np.nan, values)
        return values

    def per_subject(self, values: FloatArray, name: Any) -> FloatArray:
        """Spread each subject's one value over all their rows."""
        groups = pd.Series(values).groupby(self.subject, sort=False)
        lowest: FloatArray = groups.transform("min").to_numpy()
        differs = lowest < groups.transform("max").to_numpy()
        self.flag(differs, f"Column {name!r} differs between a subject's rows", "Give each subject one value.", name)
        return lowest

    def code(self, label: State) -> int:
        """Return the code of a state."""
        return self.labels.setdefault(label, len(self.labels))

    def renamed(self, old: State, new: State) -> "Records":
        """Return a copy, with its own list of problems, in which a state has another label."""
        other = copy(self)
        other.problems = list(self.problems)
        if new not in self.labels:
            other.labels = {new if label is old else label: code for label, code in self.labels.items()}
        return other

    def states(self, name: Any, censored: Sequence[State] = ()) -> IntArray:
        """Read a column of states as codes, with `NOTHING` for the labels in `censored`."""
        positions, found = pd.factorize(self.column(name))
        codes = [
            NOTHING if label in censored else UNREADABLE if _is_placeholder(label) else self.code(label)
            for label in (*map(canonical_state, found), None)
        ]
        states: IntArray = np.array(codes)[positions]
        repair = "Fill them in or, if they mean that nothing happened, name them in censored= (None for a blank)."
        self.flag(states == UNREADABLE, f"The state in column {name!r} is missing", repair, name)
        return states

    def flags(self, name: Any) -> BoolArray:
        """Read a column of 0 and 1."""
        positions, found = pd.factorize(self.column(name))
        values = np.array([label if label in (0, 1) else -1 for label in (*canonical_states(found), None)])[positions]
        self.flag(
            values < 0, f"Column {name!r} must be 0 or 1 (or False or True)", "Recode it, with 1 for an event.", name
        )
        happened: BoolArray = values == 1
        return happened

    def _read_ids(self, name: str | None, had_blank_rows: bool) -> None:
        if name is not None:
            ids = self.column(name)
            if had_blank_rows and ids.dtype == float and (ids % 1 == 0).all():  # blank rows make floats of integers
                ids = ids.astype(np.int64)
        elif self.frame.index.is_unique and self.frame.index.nlevels == 1:
            ids = self.frame.index.to_series()
        else:
            ids = pd.Series(np.arange(len(self)))
        self.subject, self.ids = _factorize(ids)
        if self.ids.dtype.kind in "OUS":
            text = pd.Series(self.ids.astype("string").str.strip())
            self.subject[np.append(text == "", False)[self.subject].astype(bool)] = -1
            totals = np.append(text.str.casefold().isin(["total", "totals", "grand total", "sum"]), False)[self.subject]
            self.flag(totals, "A row of totals is not a subject", "Drop it.", name)
            twins = np.append(text.duplicated(keep=False), False)[self.subject]
            self.flag(twins, "Ids differ only in spaces or in type", "Spell each subject's id one way.", name)
        self.flag(missing := self.subject < 0, "The id is missing", "Fill it in, or drop these rows.", name)
        self.subject[missing] = -2 - np.arange(missing.sum())  # so that these rows are not compared with each other


def _is_placeholder(label: State) -> bool:
    return label is None or (isinstance(label, str) and label.casefold() in _PLACEHOLDERS)


def _unpacked(frame: pd.DataFrame) -> pd.DataFrame:
    changed = {name: new for name, column in frame.items() if (new := unpacked(column)) is not column}
    frame = frame.copy(deep=False) if changed else frame
    for name, column in changed.items():
        frame[name] = column.array
    return frame


def _without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    blank = np.arange(len(frame))
    for position in np.argsort([dtype.kind not in "iuf" for dtype in frame.dtypes], kind="stable"):
        column = frame.iloc[:, position]
        blank = blank[is_blank(column if len(blank) == len(frame) else column.iloc[blank])]
        if not len(blank):
            return frame
    return frame.iloc[np.delete(np.arange(len(frame)), blank)].infer_objects()


def _factorize(ids: pd.Series) -> tuple[IntArray, pd.Index]:
    if isinstance(ids.dtype, np.dtype) and ids.dtype.kind in "iu" and ids.is_monotonic_increasing:
        values = ids.to_numpy()
        is_new = ~as_before(values)
        return np.cumsum(is_new) - 1, pd.Index(values[is_new])
    subject, distinct = pd.factorize(ids, sort=True)
    return subject, distinct.rename(None)
