"""Where `Hazards` gets its rates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import pandas as pd

from pexreduce.types import FloatArray


class RateSource(ABC):
    """A fitted learner, or anything else that gives rates for covariate profiles."""

    @abstractmethod
    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Return rates of shape (transitions, cells, profiles): non-negative, or NaN where the data cannot tell.

        `profiles` has a RangeIndex and the features of the fit, order summaries included, in their frozen types.
        `transitions` are positions in the spec. A source with `jump_times` returns the jumps of the cumulative
        hazards instead, of shape (transitions, jump times, profiles).
        """

    @property
    def jump_times(self) -> FloatArray | None:
        """For step-function cumulative hazards, the increasing times of their jumps on the spec's single clock."""
        return None

    @property
    def n_draws(self) -> int:
        """How many draws `rate_draws` offers."""
        return 0

    def rate_draws(self, profiles: pd.DataFrame, transitions: Sequence[int], draws: range) -> FloatArray:
        """Return draws of `rates`, of shape (transitions, cells, draws, profiles). Draw i is the same in every call."""
        raise NotImplementedError
