"""Confidence limits for estimates without a model.

With z the normal quantile, a probability p has the log-log limits ``p ** exp(+-z se / (p log p))``, and a rate or
cumulative hazard A the limits ``A exp(+-z se / A)``. Where the standard error is 0 for want of events, these would
have no width. The exact limits for a count among n subjects stand in: Clopper and Pearson's, and Garwood's.
"""

import numpy as np
from scipy.special import betaincinv

from pexreduce.core.counting import ratio
from pexreduce.core.poisson import poisson_limits
from pexreduce.core.types import FloatArray
from pexreduce.prediction.uncertainty import normal_quantile

_ROUNDING = 1e-12


def probability_limits(estimate: FloatArray, se: FloatArray, n: FloatArray, ci: float) -> tuple[FloatArray, FloatArray]:
    """Return log-log limits, or the exact ones for a share of `n` subjects."""
    is_regular = (estimate > _ROUNDING) & (estimate < 1 - _ROUNDING) & (se > 1e-7 * estimate * (1 - estimate))
    inside = np.where(is_regular, estimate, 0.5)
    power = np.exp((normal_quantile(ci) * se / (inside * -np.log(inside))).clip(max=50))
    events, others, tail = n * estimate + _ROUNDING, n * (1 - estimate) + _ROUNDING, (1 - ci) / 2
    lower = np.where(is_regular, estimate**power, betaincinv(events, others + 1, tail))
    upper = np.where(is_regular, estimate ** (1 / power), 1 - betaincinv(others, events + 1, tail))
    return np.minimum(lower, estimate), np.maximum(upper, estimate)


def rate_limits(estimate: FloatArray, se: FloatArray, n: FloatArray, ci: float) -> tuple[FloatArray, FloatArray]:
    """Return limits on the log scale, or the exact ones for a count over `n`."""
    is_regular = se > 1e-7 * estimate
    factor = np.exp(normal_quantile(ci) * ratio(se, estimate))
    lower, upper = poisson_limits(n * estimate, ci)
    return np.where(is_regular, estimate / factor, lower / n), np.where(is_regular, estimate * factor, upper / n)
