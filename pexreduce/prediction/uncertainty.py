"""Confidence limits, by the delta method or the bootstrap.

Both give *replicates* of a solution: solutions under other rates. Means over subjects, and any function of those
such as a ratio, apply to each replicate as to the estimate. Limits come last.

The delta method. Let the columns ``r_j`` of a square root of the coefficients' covariance be the fit's *errors*.
Replicate j of a result ``q(b)`` is ``q + h q'(b) r_j`` for a tiny h, and ``se^2 = sum_j (q'(b) r_j)^2``. The
interval is symmetric in ``log q`` or, if q has a bound, in the logit of its share of it. The derivatives come from the
solver's adjoint or, where that would cost more, from solving again with the coefficients moved by ``h r_j``.

Where ``se / q`` is over 3, the data hold less than a ninth of an event's information, and the log-likelihood is far
from a parabola. The limits then grow with the square of ``se / q`` and not exponentially, as Poisson's limit does for a
count of ``(q / se)^2``. Both methods are widened by `UnseenEvents`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri

from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError
from pexreduce.prediction.batch import Batch
from pexreduce.prediction.gradients import derivatives
from pexreduce.prediction.predictor import Draws
from pexreduce.prediction.source import Linearisation, RateSource, move_jumps
from pexreduce.prediction.unseen_events import UnseenEvents

_STEP = 1e-6  # h
_COARSE_STEP = 1e-2  # for differences between solutions that are themselves approximate
_RESULTS_PER_ERROR = 6  # that cost as much to differentiate
_WEAK = 3.0  # se / q
_SIDES = np.array([-1, 1]).reshape(2, 1, 1, 1)


def check_level(ci: float) -> None:
    """Refuse a level such as 95."""
    if not 0 < ci < 1:
        raise DataError(f"ci={ci!r} must lie between 0 and 1, such as 0.95.")


def normal_quantile(ci: float) -> float:
    """Return the number of standard errors on each side of an interval."""
    check_level(ci)
    return float(ndtri((1 + ci) / 2))


class Uncertainty(ABC):
    """A way to put confidence limits on any quantity.

    `values` are an estimate and then its replicates, and `sampling` is a further, independent standard error.
    """

    unseen: UnseenEvents

    @property
    @abstractmethod
    def n_replicates(self) -> int: ...

    @abstractmethod
    def replicates(self, batch: Batch, ci: float) -> list[FloatArray]:
        """Return the replicates in runs, each of shape (some, keys, times, columns)."""

    @abstractmethod
    def standard_error(self, values: FloatArray) -> FloatArray:
        """Return the standard error that comes from the fit."""

    @abstractmethod
    def limits(
        self, values: FloatArray, ci: float, bound: FloatArray | None, sampling: FloatArray | float
    ) -> FloatArray:
        """Stack the lower and the upper limit of a result that is never negative."""

    def signed_limits(self, values: FloatArray, ci: float, sampling: FloatArray | float) -> FloatArray:
        """Stack those of a result of either sign."""
        margin = normal_quantile(ci) * np.hypot(self.standard_error(values), sampling)
        return self.widen(values, np.stack([values[0] - margin, values[0] + margin]), ci)

    def widen(self, values: FloatArray, limits: FloatArray, ci: float, is_weak: BoolArray | bool = False) -> FloatArray:
        """Allow for unseen events."""
        return self.unseen.widen(values[0], limits, values[-self.unseen.n_replicates :], ci, is_weak)

    def _of_fit(self, values: FloatArray) -> FloatArray:
        """Return the replicates but for those of the unseen events."""
        return values[1 : -self.unseen.n_replicates]


@dataclass(frozen=True, eq=False)
class DeltaMethod(Uncertainty):
    """Independent fits that know their errors, each with its transitions."""

    fits: Sequence[tuple[Sequence[int], Linearisation]]
    unseen: UnseenEvents

    @property
    def n_replicates(self) -> int:
        return sum(fit.n_errors for _, fit in self.fits) + self.unseen.n_replicates

    def replicates(self, batch: Batch, ci: float) -> list[FloatArray]:
        if self._prefers_adjoint(batch):
            return [batch.estimate + _STEP * derivatives(batch, self.fits), *self.unseen.replicates(batch, ci)]
        step, runs = _STEP if batch.quantity.is_exact else _COARSE_STEP, []
        for transitions, fit in self.fits:
            errors, own = fit.errors_of(batch.transitions), np.repeat(batch.estimate[None], fit.n_errors, axis=0)
            for chosen in (errors[run] for run in batch.chunks(len(errors))):
                moved = batch.under_other(transitions, len(chosen), partial(fit.perturbed, errors=chosen, size=step))
                own[chosen] = moved if step == _STEP else batch.estimate + (moved - batch.estimate) * (_STEP / step)
            runs.append(own)
        return runs + self.unseen.replicates(batch, ci)

    def standard_error(self, values: FloatArray) -> FloatArray:
        se: FloatArray = np.linalg.norm(self._of_fit(values) - values[0], axis=0) / _STEP
        return se

    def limits(
        self, values: FloatArray, ci: float, bound: FloatArray | None, sampling: FloatArray | float
    ) -> FloatArray:
        estimate, sides = values[0], normal_quantile(ci) * _SIDES
        with np.errstate(all="ignore"):
            if bound is None:
                relative = np.hypot(self.standard_error(values / estimate), sampling / estimate)
                factor = np.exp(sides[1] * relative.clip(max=_WEAK)) * (relative / _WEAK).clip(min=1) ** 2
                return self.widen(values, np.stack([estimate / factor, estimate * factor]), ci, relative > _WEAK)
            margins, share = sides * np.hypot(self.standard_error(values), sampling), (estimate / bound).clip(0, 1)
            limits = bound * expit(logit(share) + margins / bound / (share * (1 - share)))
            limits = limits.clip(*(estimate + 10 * margins))  # at the bounds, the logit magnifies rounding error
        return self.widen(values, limits, ci)

    def _prefers_adjoint(self, batch: Batch) -> bool:
        """Tell whether a pass backwards for each result is possible, and beats a pass forwards for each error."""
        quantity, n_errors = batch.quantity, sum(fit.n_errors for _, fit in self.fits)
        if not quantity.is_functional or not all(fit.has_slopes for _, fit in self.fits):
            return False
        n_results = np.prod(quantity.shape) / len(quantity.graph.roots)
        return (n_results <= _RESULTS_PER_ERROR * n_errors or not quantity.is_exact) and batch.follows_cells


@dataclass(frozen=True, eq=False)
class Bootstrap(Uncertainty):
    """Percentiles over refits to resampled subjects."""

    refits: Sequence[RateSource]
    unseen: UnseenEvents

    @property
    def n_replicates(self) -> int:
        return len(self.refits) + self.unseen.n_replicates

    def replicates(self, batch: Batch, ci: float) -> list[FloatArray]:
        times = batch.predictor.source.jump_times

        def rates(profiles: pd.DataFrame, transitions: Sequence[int], chosen: range) -> FloatArray:
            refits = self.refits[chosen.start : chosen.stop]
            return np.stack([move_jumps(fit.rates(profiles, transitions), fit.jump_times, times) for fit in refits], 2)

        runs = [batch.under(Draws(len(run), partial(rates, chosen=run))) for run in batch.chunks(len(self.refits))]
        return runs + self.unseen.replicates(batch, ci)

    def standard_error(self, values: FloatArray) -> FloatArray:
        refits = self._known_refits(values)
        with np.errstate(invalid="ignore"):
            se: FloatArray = np.nanstd(refits, axis=0, ddof=1)
            if (is_infinite := np.isinf(refits).any(axis=0)).any():  # the logarithm of a ratio, for want of events
                lower, upper = np.nanquantile(refits, ndtr([-1, 1]), axis=0, method="nearest")
                se = np.where(is_infinite, np.nan_to_num((upper - lower) / 2, nan=np.inf, posinf=np.inf), se)
        return np.where(np.isfinite(values[0]), se, np.nan)

    def limits(
        self, values: FloatArray, ci: float, bound: FloatArray | None, sampling: FloatArray | float
    ) -> FloatArray:
        refits, estimate = self._known_refits(values), values[0]
        with np.errstate(invalid="ignore"):  # a ratio may be infinite
            quantile = np.nanquantile if np.isnan(refits).any() else np.quantile
            limits = quantile(refits, [(1 - ci) / 2, (1 + ci) / 2], axis=0)
        if np.any(sampling):  # the margins of independent errors add in squares
            margins = (_SIDES * (limits - estimate)).clip(min=0)
            limits = estimate + _SIDES * np.hypot(margins, normal_quantile(ci) * sampling)
        return self.widen(values, limits, ci)

    def _known_refits(self, values: FloatArray) -> FloatArray:
        """Return the refits' results, or refuse if too many are unknown. They are 0 where there is no estimate."""
        refits = np.where(np.isnan(values[0]), 0, self._of_fit(values))
        if (failed := np.isnan(refits).mean(axis=0).max(initial=0)) > 0.1:
            raise DataError(
                f"{failed:.0%} of the refits cannot estimate a rate that this query needs. Use fewer cuts or a simpler "
                "model."
            )
        return refits
