"""Data held in parts, so that one piece of code serves a single machine and a cluster."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import pandas as pd

from pexreduce._runtime.threads import in_threads, with_config
from pexreduce.errors import DataError, column_hint, holding_warnings, require, warn

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Parts(ABC, Generic[T]):
    """Parts of a data set. Each subject lies whole in one part, and a part may be empty."""

    @abstractmethod
    def map(self, function: Callable[[T], U]) -> "Parts[U]":
        """Apply a function to each part, leaving the results where the parts are."""

    @abstractmethod
    def keep(self) -> "Parts[T]":
        """Hold the parts in memory, because they will be read again."""

    @abstractmethod
    def gather(self, function: Callable[[T], U]) -> list[U]:
        """Apply a function to each part and bring the results, which should be small, here."""

    @abstractmethod
    def frame(self) -> Any:
        """Join parts that are pandas frames into a frame of the kind that the user gave."""


@dataclass(frozen=True)
class LocalParts(Parts[T]):
    """Parts in this process."""

    items: Sequence[T]

    def map(self, function: Callable[[T], U]) -> "LocalParts[U]":
        return LocalParts(self.gather(function))

    def keep(self) -> "LocalParts[T]":
        """Return these parts, which are in memory already."""
        return self

    def gather(self, function: Callable[[T], U]) -> list[U]:
        return in_threads(function, self.items)

    def frame(self) -> pd.DataFrame:
        return self.items[0] if len(self.items) == 1 else pd.concat(self.items, ignore_index=True)


@dataclass(frozen=True)
class DaskParts(Parts[T]):
    """Parts as Dask's delayed objects. Dask schedules, retries and spills them."""

    items: Sequence[Any]

    def map(self, function: Callable[[T], U]) -> "DaskParts[U]":
        """Apply a function to each part, lazily."""
        dask = require("dask", "dask")
        # As bytes, the function is shipped once, and Dask does not look inside it.
        shared = dask.delayed(require("cloudpickle", "dask").dumps(with_config(function)), traverse=False)
        return DaskParts([dask.delayed(_run_pickled)(shared, item) for item in self.items])

    def keep(self) -> "DaskParts[T]":
        """Compute the parts and hold them on the workers."""
        return DaskParts(require("dask", "dask").persist(*self.items))

    def gather(self, function: Callable[[T], U]) -> list[U]:
        """Bring the results here, and with them the function's warnings, which nobody would see on a worker."""
        results = require("dask", "dask").compute(*self.map(partial(_with_warnings, function)).items)
        for arguments in dict.fromkeys(each for _, held in results for each in held):
            warn(*arguments)
        return [result for result, _ in results]

    def frame(self) -> Any:
        """Join the parts as a Dask DataFrame, with the categories of the first."""
        first = DaskParts[Any](self.items[:1]).keep()
        (meta,) = first.gather(lambda part: part.iloc[:0])
        items = [*first.items, *self.items[1:]]
        with require("dask", "dask").config.set({"dataframe.convert-string": False}):
            return require("dask.dataframe", "dask").from_delayed(items, meta=meta, verify_meta=False)


def _with_warnings(function: Callable[[Any], U], item: Any) -> tuple[U, list[tuple[str, type[Warning]]]]:
    with holding_warnings() as held:
        return function(item), held


def _run_pickled(function: bytes, item: Any) -> Any:
    return pickle.loads(function)(item)


def is_dask(frame: Any) -> bool:
    """Tell whether this is a Dask collection, without importing Dask."""
    return hasattr(type(frame), "__dask_graph__")


def by_subject(frame: Any, id: str | None) -> Parts[pd.DataFrame]:
    """Divide a pandas or Dask frame into parts of whole subjects."""
    if isinstance(frame, pd.DataFrame):
        return LocalParts([frame])
    if not is_dask(frame):
        raise DataError(f"Expected a pandas, polars, Arrow or Dask DataFrame, not {type(frame).__name__}.")
    if (id := id or "id") not in frame.columns:
        raise DataError(f"A Dask DataFrame needs an id column, and lacks {id!r}. {column_hint([id], frame.columns)}")
    # A task shuffle is recomputed piece by piece when a worker is lost.
    return DaskParts(frame.shuffle(id, shuffle_method="tasks").to_delayed())


def local(parts: Parts[U], user: str) -> U:
    """Return the one part of a pandas frame, for work that needs all the data together."""
    if not isinstance(parts, LocalParts):
        raise DataError(f"{user} needs its data on one machine. Call .compute() on the Dask DataFrame first.")
    whole: U = parts.items[0]
    return whole
