"""Confidence limits, by the delta method or the bootstrap.

Both give *replicates* of a solution: solutions under other rates. Means over subjects, and any function of those
such as a ratio, apply to each replicate as to the estimate. Limits come last.

The delta method. Let the columns ``r_j`` of a square root of the coefficients' covariance be the fit's *errors*.
Replicate j of a result ``q(b)`` is ``q + h q'(b) r_j`` for a tiny h, and ``se^2 = sum_j (q'(b) r_j)^2``. The
interval is symmetric in ``log q`` or, if q has a bound, in the logit of its share of it.

Neither method sees the doubt in a rate that is 0 because no event was seen. There the limits allow for
``-log(alpha / 2)`` events, which is Poisson's exact limit for a count of 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.prediction.batch import Batch
from pexreduce.prediction.predictor import Draws
from pexreduce.prediction.source import LIFT, CellRates, Linearisation, RateSource, move_jumps

_STEP = 1e-6  # h
_COARSE_STEP = 1e-2  # for differences between solutions that are themselves approximate


def check_level(ci: float) -> None:
    """Refuse a level such as 95."""
    if not 0 < ci < 1:
        raise DataError(f"ci={ci!r} must lie between 0 and 1, such as 0.95.")


def normal_quantile(ci: float) -> float:
    """Return the number of standard errors on each side of an interval."""
    check_level(ci)
    return float(ndtri((1 + ci) / 2))


class Uncertainty(ABC):
    """A way to put confidence limits on any quantity."""

    @property
    @abstractmethod
    def n_replicates(self) -> int: ...

    @abstractmethod
    def replicates(self, batch: Batch, ci: float) -> list[FloatArray]:
        """Return the replicates in runs, each of shape (some, keys, times, columns)."""

    @abstractmethod
    def limits(self, estimate: FloatArray, replicates: FloatArray, ci: float, bound: FloatArray | None) -> FloatArray:
        """Stack the lower and the upper limit."""


@dataclass(frozen=True, eq=False)
class DeltaMethod(Uncertainty):
    """Independent fits that know their errors, each with its transitions. The replicates of their places come last."""

    fits: Sequence[tuple[Sequence[int], Linearisation]]

    @property
    def n_places(self) -> int:
        return sum(fit.n_places for _, fit in self.fits)

    @property
    def n_replicates(self) -> int:
        return sum(fit.n_errors for _, fit in self.fits) + self.n_places

    def replicates(self, batch: Batch, ci: float) -> list[FloatArray]:
        step, runs = _STEP if batch.quantity.is_exact else _COARSE_STEP, []
        for transitions, fit in self.fits:
            for errors in batch.chunks(fit.n_errors):
                moved = _under(batch, transitions, len(errors), partial(fit.perturbed, errors=errors, size=step))
                runs.append(moved if step == _STEP else batch.estimate + (moved - batch.estimate) * (_STEP / step))
        return runs + self.lifted(batch)

    def lifted(self, batch: Batch) -> list[FloatArray]:
        """Return the replicates of the places without events."""
        return [
            _under(batch, transitions, len(places), partial(fit.lifted, places=places))
            for transitions, fit in self.fits
            for places in batch.chunks(fit.n_places)
        ]

    def limits(self, estimate: FloatArray, replicates: FloatArray, ci: float, bound: FloatArray | None) -> FloatArray:
        moved, lifted = np.split(replicates, [len(replicates) - self.n_places])
        with np.errstate(all="ignore"):
            margin = normal_quantile(ci) * np.linalg.norm(moved - estimate, axis=0) / _STEP
            margins = np.stack([-margin, margin])
            if bound is None:
                limits = estimate * np.exp(margins / estimate)
            else:
                share = (estimate / bound).clip(0, 1)
                limits = bound * expit(logit(share) + margins / bound / (share * (1 - share)))
                # At the bounds, the logit magnifies rounding error.
                limits = limits.clip(estimate - 10 * margin, estimate + 10 * margin)
        return _span(estimate, *limits, *_with_unseen_events(estimate, lifted, ci))


@dataclass(frozen=True, eq=False)
class Bootstrap(Uncertainty):
    """Percentiles over refits to resampled subjects.

    No resample has an event where the data have none. Such places are those of the fits that know theirs. Any other
    result on which all the refits agree reaches to its value under the crude rates, raised to Poisson's limit.
    """

    refits: Sequence[RateSource]
    known_places: DeltaMethod
    events: FloatArray  # (transitions, cells), in units of the mean case weight
    exposure: FloatArray

    @property
    def n_replicates(self) -> int:
        return len(self.refits) + 1 + self.known_places.n_places

    def replicates(self, batch: Batch, ci: float) -> list[FloatArray]:
        times = batch.predictor.source.jump_times

        def rates(profiles: pd.DataFrame, transitions: Sequence[int], chosen: range) -> FloatArray:
            refits = self.refits[chosen.start : chosen.stop]
            return np.stack([move_jumps(fit.rates(profiles, transitions), fit.jump_times, times) for fit in refits], 2)

        runs = [batch.under(Draws(len(run), partial(rates, chosen=run))) for run in batch.chunks(len(self.refits))]
        continuous = replace(batch.predictor.condition, method="auto")
        crude = replace(batch.predictor, source=self._crude_limits(ci), condition=continuous)
        return [*runs, replace(batch, predictor=crude).under(None), *self.known_places.lifted(batch)]

    def limits(self, estimate: FloatArray, replicates: FloatArray, ci: float, bound: FloatArray | None) -> FloatArray:
        refits, (crude,), lifted = np.split(replicates, [len(self.refits), len(self.refits) + 1])
        if (failed := np.isnan(refits).mean(axis=0).max(initial=0)) > 0.1:
            raise DataError(
                f"{failed:.0%} of the refits cannot estimate a rate that this query needs. Use fewer cuts or a simpler "
                "model."
            )
        with np.errstate(invalid="ignore"):  # a ratio may be infinite
            percentiles = (np.nanquantile if failed else np.quantile)(refits, [(1 - ci) / 2, (1 + ci) / 2], axis=0)
            lower, upper = _span(estimate, *percentiles, *_with_unseen_events(estimate, lifted, ci))
            all_agree = upper - lower < 1e-6 * np.abs(crude - estimate)
        return _span(lower, upper, np.where(all_agree, crude, estimate))

    def _crude_limits(self, ci: float) -> CellRates:
        """Raise the events of each cell to Poisson's limit. Cells without any pool their exposure since the last."""
        so_far = self.exposure.cumsum(axis=1)
        since_last_event = so_far - np.maximum.accumulate(np.where(self.events > 0, so_far, 0), axis=1)
        exposure = np.where(self.events > 0, self.exposure, since_last_event)
        return CellRates(np.maximum(self.events, _unseen_events(ci)) / np.where(self.exposure > 0, exposure, np.inf))


def _under(batch: Batch, changed: Sequence[int], size: int, rates: Callable[..., FloatArray]) -> FloatArray:
    """Solve with other rates for some of the transitions."""

    def all_rates(profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        own = [position for position, each in enumerate(transitions) if each in changed]
        if len(own) == len(transitions):
            return rates(profiles, transitions)
        values = np.repeat(batch.predictor.source.rates(profiles, transitions)[:, :, None], size, axis=2)
        if own:
            values[own] = rates(profiles, [transitions[position] for position in own])
        return values

    return batch.under(Draws(size, all_rates))


def _unseen_events(ci: float) -> float:
    return float(-np.log((1 - ci) / 2))


def _with_unseen_events(estimate: FloatArray, lifted: FloatArray, ci: float) -> FloatArray:
    """Return the result with as many events as there may have been, at each place in turn."""
    factor = _unseen_events(ci) / LIFT
    with np.errstate(invalid="ignore"):  # a ratio is infinite where the rate that divides is 0
        return np.where(np.isinf(estimate), lifted / factor, estimate + (lifted - estimate) * factor)


def _span(*values: FloatArray) -> FloatArray:
    """Stack the least and the greatest of the values that are known."""
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])
