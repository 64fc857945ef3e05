"""Confidence limits from an estimate and its draws."""

import numpy as np
from scipy.special import expit, logit, ndtri

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.prediction.source import NUDGE


def check_level(ci: float) -> None:
    """Refuse a level such as 95."""
    if not 0 < ci < 1:
        raise DataError(f"ci={ci!r} must lie between 0 and 1, such as 0.95.")


def normal_quantile(ci: float) -> float:
    """Return the number of standard errors on each side of an interval."""
    check_level(ci)
    return float(ndtri((1 + ci) / 2))


def percentile_limits(estimate: FloatArray, refits: FloatArray, ci: float) -> FloatArray:
    """Stack the estimate and the percentiles of its refits, widened to include it."""
    failed = np.isnan(refits).mean(axis=0).max(initial=0)
    if failed > 0.1:
        raise DataError(
            f"{failed:.0%} of the refits cannot estimate a rate that this query needs. Use fewer cuts or a simpler "
            "model."
        )
    lower, upper = (np.nanquantile if failed else np.quantile)(refits, [(1 - ci) / 2, (1 + ci) / 2], axis=0)
    return np.stack([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)])


def delta_limits(estimate: FloatArray, nudged: FloatArray, ci: float, most: FloatArray | None) -> FloatArray:
    """Stack the estimate and its limits by the delta method: on the log scale, or the logit of its share of `most`.

    Percentiles of whole normal draws would fail where events are few: a sum of log-normal rates is biased upwards.
    """
    with np.errstate(all="ignore"):
        if most is None:
            factor = np.exp(normal_quantile(ci) * np.linalg.norm(np.log(nudged / estimate), axis=0) / NUDGE)
            limits = np.stack([estimate / factor, estimate * factor])
        else:
            share = (estimate / most).clip(0, 1)
            margin = normal_quantile(ci) * np.linalg.norm(nudged - estimate, axis=0) / NUDGE
            limits = most * expit(logit(share) + np.multiply.outer([-1, 1], margin / most / (share * (1 - share))))
            # At the bounds, the logit magnifies rounding error.
            limits = limits.clip(estimate - 10 * margin, estimate + 10 * margin)
    lower, upper = np.where(np.isnan(limits), estimate, limits)
    return np.stack([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)])


def with_unseen_events(limits: FloatArray, lifted: FloatArray, ci: float) -> FloatArray:
    """Widen limits to allow, at any one place without events, as many as Poisson's exact limit for a count of 0."""
    estimate, lower, upper = limits
    factor = -np.log((1 - ci) / 2) / NUDGE
    with np.errstate(invalid="ignore"):  # a ratio is infinite where the rate that divides is 0
        reach = np.where(np.isinf(estimate), lifted / factor, estimate + (lifted - estimate) * factor)
    return np.stack([estimate, np.fmin.reduce([lower, *reach]), np.fmax.reduce([upper, *reach])])
