"""Where `Hazards` gets its rates."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray, IntArray

LIFT = 0.01  # events: few enough for any result to be linear in them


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
    def is_factored(self) -> bool:
        """Whether all rates are known, and each is a baseline times a risk."""
        return False

    def factors(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> tuple[FloatArray, FloatArray]:
        """Return the baselines, (transitions, cells), and the risks, (transitions, profiles), of a factored source."""
        raise NotImplementedError

    @property
    def jump_times(self) -> FloatArray | None:
        """For step-function cumulative hazards, the increasing times of their jumps on the spec's single clock."""
        return None

    @property
    def linearisation(self) -> "Linearisation | None":
        """How the rates depend on the errors of the fit, if it knows."""
        return None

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


class Slopes(NamedTuple):
    """The derivatives of one transition's log-rates along each error.

    In cell c and for profile i they are ``varying[:, :, c] @ linked[:, i] + fixed @ features[:, i] + own[:, i]``.
    """

    varying: FloatArray  # (errors, linked features, cells)
    linked: FloatArray  # (linked features, profiles)
    fixed: FloatArray  # (errors, features)
    features: FloatArray  # (features, profiles)
    own: FloatArray | None  # (errors, profiles)


class Linearisation(ABC):
    """The errors of a fit, for the delta method.

    An *error* is a direction in which the coefficients may be off, one standard deviation long and independent of the
    others. A *place* is a set of rates that are 0 because no event was seen there. Rates are returned in the shape
    (transitions, cells, errors or places, profiles).
    """

    @property
    @abstractmethod
    def n_errors(self) -> int:
        """The number of errors."""

    @property
    @abstractmethod
    def n_places(self) -> int:
        """The number of places."""

    @abstractmethod
    def errors_of(self, transitions: Sequence[int]) -> IntArray:
        """List the errors that can move the rates of these transitions."""

    @abstractmethod
    def perturbed(
        self, profiles: pd.DataFrame, transitions: Sequence[int], errors: IntArray, size: float
    ) -> FloatArray:
        """Return the rates with the coefficients moved by this share of each error."""

    @abstractmethod
    def lifted(self, profiles: pd.DataFrame, transitions: Sequence[int], places: range) -> FloatArray:
        """Return the rates with those of each place lifted from 0, until `LIFT` events are expected there."""

    @property
    def has_slopes(self) -> bool:
        """Whether the derivatives of the log-rates have the form of `Slopes`."""
        return False

    def slopes(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> list[Slopes]:
        """Return the slopes of each transition."""
        raise NotImplementedError


def move_jumps(jumps: FloatArray, own_times: FloatArray | None, times: FloatArray | None) -> FloatArray:
    """Put jumps, along the second axis, on a grid of times that includes their own. Rates pass unchanged."""
    if own_times is None or times is None or len(own_times) == len(times):
        return jumps
    moved = np.zeros((len(jumps), len(times), *jumps.shape[2:]))
    moved[:, np.searchsorted(times, own_times)] = jumps
    return moved


def held_cells(spec: Spec) -> IntArray:
    """Return for each cell the nearest one within the span of the data."""
    nearest = []
    for axis in spec.axes:
        first, last = np.searchsorted(axis.cuts, axis.support)
        nearest.append(np.arange(axis.n_intervals).clip(first, last - 1))
    return np.ravel(np.ravel_multi_index(np.ix_(*nearest), [axis.n_intervals for axis in spec.axes]))


def hold_known(spec: Spec, rates: FloatArray) -> FloatArray:
    """Fill the rates (any, cells, any) that no data stand behind with the last before, or else the first after."""
    shape, cells = [axis.n_intervals for axis in spec.axes], held_cells(spec)
    held = rates if np.array_equal(cells, np.arange(len(cells))) else rates.take(cells, axis=1)
    grid = held.reshape(len(rates), *shape, rates.shape[-1])
    for axis in range(len(shape), 0, -1):
        if np.isnan(grid.sum()):
            moved = np.moveaxis(grid, axis, 0)
            filled = pd.DataFrame(moved.reshape(len(moved), -1)).ffill().bfill().to_numpy()
            grid = np.moveaxis(filled.reshape(moved.shape), 0, axis)
    return np.ascontiguousarray(grid).reshape(rates.shape)
