"""What a boosting library must offer, and the defaults that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pexreduce._runtime.parts import Parts
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.learners.boosting.keywords import Vocabulary
from pexreduce.learners.boosting.matrix import Columns, Matrix
from pexreduce.learners.boosting.trees import Branch


@dataclass(frozen=True)
class Settings:
    """The defaults, in terms that both libraries have."""

    seed: int
    threads: int
    depth: int
    learning_rate: float = 0.1  # as a share of a full Newton step
    leaf_events: float = 5  # the fewest expected events in a leaf
    ridge_events: float = 100  # a leaf's effect is shrunk as if it had this many more events, all as expected
    feature_share: float = 0.7

    @classmethod
    def for_events(cls, events: IntArray, seed: int, threads: int) -> "Settings":
        """Grow deeper trees for more events of each transition, and for more transitions to tell apart."""
        depth = int(np.clip(np.log10(events.mean()), 3, 6)) + int(np.ceil(np.log2(len(events))))
        return cls(seed, threads, depth)


class SavedBooster(ABC):
    """A booster in its library's own format, which holds no code."""

    @abstractmethod
    def load(self) -> Any:
        """Return the library's object."""


class Growing(ABC):
    """A booster whose events and exposure may change between its rounds."""

    booster: Any
    damping: float  # what the library multiplies the Poisson Hessian by, for which its defaults allow
    scores: FloatArray

    def add_rounds(self, events: FloatArray, expected: FloatArray, rounds: int) -> FloatArray:
        """Boost, where the rows would expect so many events without the trees. Return the sums of all trees."""
        for _ in range(rounds):
            mean = expected * np.exp(self.scores)
            self.scores = self.add_round(mean - events, mean * self.damping)
        return self.scores

    @abstractmethod
    def add_round(self, gradient: FloatArray, hessian: FloatArray) -> FloatArray:
        """Add one tree, and return the sums of all."""


class Backend(ABC):
    """One library, set up for one booster."""

    vocabulary: ClassVar[Vocabulary]
    library_error: type[Exception]

    @abstractmethod
    def __init__(self, params: dict[str, Any], settings: Settings, columns: Columns) -> None:
        """Translate the settings, and let the user's parameters, which have their main names, override them."""

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Report a value that the library rejects as the user's error."""
        try:
            yield
        except self.library_error as error:
            reason = str(error).partition("Stack trace")[0].strip()
            raise DataError(f"{self.vocabulary.learner} cannot train with these keywords: {reason}") from error

    @abstractmethod
    def losses(self, data: Matrix, offset: FloatArray, held_out: BoolArray) -> Iterator[float]:
        """Train a new booster with this offset, and yield the total loss of the held-out rows after each round."""

    @abstractmethod
    def train(self, data: Matrix, rounds: int) -> Any:
        """Return a booster."""

    @abstractmethod
    def growing(self, X: np.ndarray) -> Growing:
        """Return a booster without any trees yet."""

    @abstractmethod
    def train_on_cluster(self, data: Parts[Matrix], rounds: int) -> Any:
        """Return a booster trained through the library's Dask interface."""

    @staticmethod
    @abstractmethod
    def n_rounds(booster: Any) -> int:
        """Count the rounds that a booster was trained for."""

    @abstractmethod
    def trees(self, booster: Any) -> list[Branch | float]:
        """Read a booster's trees, with gains in units of deviance."""

    @abstractmethod
    def saved(self, booster: Any) -> SavedBooster:
        """Return a booster without its training data."""
