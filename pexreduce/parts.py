"""Data held in parts, so that one piece of code serves a single machine and a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from pexreduce.resources import in_threads

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Parts(Protocol[T]):
    """Parts of a data set. Each subject lies whole in one part, and a part may be empty."""

    def map(self, function: Callable[[T], U]) -> "Parts[U]":
        """Apply a function to each part and keep the results where the parts are."""

    def gather(self, function: Callable[[T], U]) -> list[U]:
        """Apply a function to each part and bring the results, which should be small, here."""


@dataclass(frozen=True)
class LocalParts(Generic[T]):
    """Parts in this process."""

    items: Sequence[T]

    def map(self, function: Callable[[T], U]) -> "LocalParts[U]":
        """Apply a function to each part."""
        return LocalParts(self.gather(function))

    def gather(self, function: Callable[[T], U]) -> list[U]:
        """Apply a function to each part and list the results."""
        return in_threads(function, self.items)
