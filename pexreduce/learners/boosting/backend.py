"""What a boosting library must offer, and the defaults that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pexreduce._runtime.parts import Parts
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.learners.boosting.matrix import Matrix
from pexreduce.learners.boosting.trees import Branch

_GROUP_EVENTS, _SMALL_STUDY_EVENTS = 20, 500  # of one transition


@dataclass(frozen=True)
class Settings:
    """The defaults, in terms that both libraries have."""

    seed: int
    threads: int  # 0 for all
    depth: int
    learning_rate: float = 0.1  # as a share of a full Newton step
    leaf_events: float = 5  # the fewest expected events in a leaf
    ridge_events: float = 100  # a leaf's effect is shrunk as if it had this many more events, all as expected
    feature_share: float = 0.7
    rounds: int | None = None  # None: held-out subjects choose

    @classmethod
    def for_data(cls, events: IntArray, n_patterns: int, seed: int, threads: int) -> "Settings":
        """Choose by the events of each transition, and the number of distinct covariate patterns."""
        to_tell_apart = int(np.ceil(np.log2(len(events))))  # levels of a tree
        if n_patterns > 1 and _GROUP_EVENTS * n_patterns <= events.mean() <= _SMALL_STUDY_EVENTS:
            # Held-out loss is too noisy to tell how a few small groups differ over time. More rounds only lead towards
            # each group's own Aalen-Johansen estimate there, so the trees are let run.
            return cls(seed, threads, 4 + 2 * to_tell_apart, leaf_events=2, ridge_events=5, feature_share=1, rounds=50)
        return cls(seed, threads, int(np.clip(np.log10(events.mean()), 3, 6)) + to_tell_apart)


class SavedBooster(ABC):
    """A booster in its library's own format, which holds no code."""

    @abstractmethod
    def load(self) -> Any:
        """Return the library's object."""


class Backend(ABC):
    """One library, set up for one booster."""

    most_rounds = 2000
    rounds_given = False

    @abstractmethod
    def losses(self, train: Matrix, held_out: Matrix) -> Iterator[float]:
        """Train a new booster, and yield the total held-out loss after each round."""

    @abstractmethod
    def train(self, data: Matrix, rounds: int) -> tuple[Any, FloatArray]:
        """Return a booster and the events that it expects in each row."""

    @abstractmethod
    def train_on_cluster(self, data: Parts[Matrix], rounds: int) -> Any:
        """Return a booster trained through the library's Dask interface."""

    @abstractmethod
    def trees(self, booster: Any) -> list[Branch | float]:
        """Read a booster's trees, with gains in units of deviance."""

    @abstractmethod
    def saved(self, booster: Any) -> SavedBooster:
        """Return a booster without its training data."""
