"""Factors as columns of numbers, with all that they learned from the data frozen."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import level_codes
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.regression.formula import Factor
from pexreduce.regression.penalties import Penalty


class Encoder(ABC):
    """The columns of one factor. The reduced coding leaves out what an intercept spans."""

    n_unpenalised: int | None = None  # the leading columns that are not shrunk; None for all

    @property
    def spans_intercept(self) -> bool:
        """Whether its full coding sums to 1."""
        return False

    @property
    def is_number(self) -> bool:
        """Whether it is one column, and no category."""
        return not self.spans_intercept and len(self.names(False)) == 1

    @abstractmethod
    def names(self, reduced: bool) -> list[str]:
        """Name the columns."""

    @abstractmethod
    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the columns: (rows, names)."""

    def penalties(self, factor: Factor) -> list[Penalty]:
        """List the penalties on its columns, which are numbered from 0. Unless overridden, one ridge or none."""
        if self.n_unpenalised is None:
            return []
        columns = np.arange(len(self.names(False)))
        return [Penalty(factor.name, columns, columns[self.n_unpenalised :], factor.kind == "random")]


@dataclass(frozen=True)
class Number(Encoder):
    """A numeric column as it is."""

    name: str

    def names(self, reduced: bool) -> list[str]:
        """Use the column's name."""
        return [self.name]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the column."""
        return np.asarray(frame[self.name].to_numpy(dtype=float))[:, None]


@dataclass(frozen=True, eq=False)
class Centred(Encoder):
    """One number less a constant."""

    inner: Encoder
    centre: float

    def names(self, reduced: bool) -> list[str]:
        """Use the number's name."""
        return self.inner.names(reduced)

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the column."""
        return self.inner(frame, reduced) - self.centre


@dataclass(frozen=True, eq=False)
class Offset(Encoder):
    """One number that is added to the log-rate as it is."""

    name: str
    inner: Encoder

    def __post_init__(self) -> None:
        if not self.inner.is_number:
            raise DataError(f"{self.name} needs one number. Use 'time' for the clock, and a category as a term.")

    def names(self, reduced: bool) -> list[str]:
        """Use the term's name."""
        return [self.name]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the column."""
        return self.inner(frame, False)


@dataclass(frozen=True, eq=False)
class TwoGroups(Encoder):
    """An indicator for each of a number's two values. Any other value interpolates."""

    name: str
    inner: Encoder
    low: float
    high: float

    def names(self, reduced: bool) -> list[str]:
        """Name the values."""
        return [f"{self.name}[{each:g}]" for each in (self.low, self.high)]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the indicators."""
        share = (self.inner(frame, False) - self.low) / (self.high - self.low)
        return np.hstack([1 - share, share])


@dataclass(frozen=True, eq=False)
class Levels(Encoder):
    """One indicator for each level. A random effect's are shrunk, and all 0 for a new level."""

    factor: Factor
    levels: pd.Index

    @property
    def spans_intercept(self) -> bool:
        """A category does, and a random effect does not."""
        return not self.factor.is_penalised

    def penalties(self, factor: Factor) -> list[Penalty]:
        """Give a random effect its ridge."""
        columns = np.arange(len(self.levels))
        return [Penalty(factor.name, columns, columns, True)] if self.factor.is_penalised else []

    def names(self, reduced: bool) -> list[str]:
        """Name the levels as formulaic does."""
        return [f"{self.factor.name}[{'T.' * reduced}{level}]" for level in self.levels[int(reduced) :]]

    def codes(self, frame: pd.DataFrame) -> IntArray:
        """Return each row's level, or -1."""
        if self.factor.variables[0] not in frame:
            return np.full(len(frame), -1)
        return level_codes(frame[self.factor.variables[0]], self.levels)

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the indicators."""
        return np.equal.outer(self.codes(frame), np.arange(int(reduced), len(self.levels))).astype(float)
