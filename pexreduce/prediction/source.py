"""Where `Hazards` gets its rates."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.core.spec import Spec
from pexreduce.core.types import BoolArray, FloatArray

# A parametric draw moves the coefficients by this share of one independent source of their error. The squared effects
# of all draws on any result then sum to its variance, by the delta method, times the square of this.
NUDGE = 0.01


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

    @property
    def draws_are_refits(self) -> bool:
        """Whether each draw is a whole refit. If not, see `NUDGE`."""
        return False

    @property
    def boundary_draws(self) -> BoolArray:
        """Mark the draws that instead lift some rates from 0, until `NUDGE` events are expected where none was seen."""
        return np.zeros(self.n_draws, dtype=bool)

    def rate_draws(self, profiles: pd.DataFrame, transitions: Sequence[int], draws: range) -> FloatArray:
        """Return draws of `rates`, of shape (transitions, cells, draws, profiles). Draw i is the same in every call."""
        raise NotImplementedError

    def check_profiles(self, profiles: pd.DataFrame) -> None:  # noqa: B027
        """Look at new subjects once, before any rates are asked for."""

    def summary_column(self, spec: Spec, name: str, value: Hashable, size: int) -> Any:
        """Return a column of one value of an order summary, or None for a level that the fit never saw."""
        covariate = spec.covariates[name]
        if covariate.levels is None or covariate.is_grouping:
            return np.full(size, value, dtype=object if covariate.is_grouping else None)
        if value not in (levels := list(covariate.levels)):
            return None
        return pd.Categorical.from_codes(np.full(size, levels.index(value)), dtype=covariate.dtype)


def move_jumps(jumps: FloatArray, own_times: FloatArray | None, times: FloatArray | None) -> FloatArray:
    """Put jumps, along the second axis, on a grid of times that includes their own. Rates pass unchanged."""
    if own_times is None or times is None or len(own_times) == len(times):
        return jumps
    moved = np.zeros((len(jumps), len(times), *jumps.shape[2:]))
    moved[:, np.searchsorted(times, own_times)] = jumps
    return moved


def hold_known(spec: Spec, rates: FloatArray) -> FloatArray:
    """Fill the rates (any, cells, any) that no data stand behind with the last before, or else the first after."""
    shape = [axis.n_intervals for axis in spec.axes]
    grid = rates.reshape(len(rates), *shape, rates.shape[-1])
    for position, clock in enumerate(spec.axes, 1):
        first, last = np.searchsorted(clock.cuts, clock.support)
        if first > 0 or last < clock.n_intervals:
            grid = grid.take(np.arange(clock.n_intervals).clip(first, last - 1), axis=position)
    for axis in range(len(shape), 0, -1):
        if np.isnan(grid.sum()):
            moved = np.moveaxis(grid, axis, 0)
            filled = pd.DataFrame(moved.reshape(len(moved), -1)).ffill().bfill().to_numpy()
            grid = np.moveaxis(filled.reshape(moved.shape), 0, axis)
    return np.ascontiguousarray(grid).reshape(rates.shape)
