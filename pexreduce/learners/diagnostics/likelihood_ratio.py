"""The likelihood-ratio test of nested GLMs, also with smooths and random effects.

Without penalties, the statistic is twice the difference of the log-likelihoods, and is chi-square.

REML smooths each model by a different amount, which depends on the outcomes. So each fit takes one more Newton step:
the smaller to its unpenalised maximum, and the larger to the maximum at which only the curves that it adds are
penalised, by the fixed amount of `quadratic_forms`. The statistic is then a weighted sum of chi-squares. With few
events it runs high, as it does in a linear model of unknown scale, and so it takes that model's Bartlett factor,
1 - (p + q / 2 + 1) / events, where the covariates have p degrees of freedom and the test has q.

Random effects are integrated out, and the likelihoods are then restricted ones, as in REML. A variance of 0 lies on the
boundary, so each one that is tested adds max(Z - delta, 0)^2, for a standard normal Z. With many levels delta is 0, and
that is a chi-square half of the time (Self and Liang). With d + 1 levels the estimate of the variance is skewed like a
chi-square of d degrees of freedom, for which delta = sqrt(2 / d) / 3 (Wilson and Hilferty).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, qr
from scipy.special import binom

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.learners.diagnostics.nesting import (
    NotNestedError,
    check_same_data,
    embedding,
    estimates_of,
    extra_variances,
)
from pexreduce.learners.diagnostics.quadratic_forms import WorkingModel, bartlett_factor, random_columns, upper_tail
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.regression.estimate import Estimate


def likelihood_ratio(first: Sequence[FittedGLM], second: Sequence[FittedGLM]) -> pd.Series:
    """Test whichever model lies within the other."""
    if any(fit.robust is not None for fit in (*first, *second)):
        raise DataError("The likelihood ratio is not valid with clustering or case weights. Use model.test_terms().")
    check_same_data(first, second)
    if len(first) + len(second) > 2 and not first[0].estimates[0].design.spec.is_exact:
        raise DataError(
            "Times in steps tie the transitions together, so the likelihood ratio needs one GLM for all of them. Use "
            "one formula, or model.test_terms()."
        )
    reasons = []
    for small, large in sorted([(first, second), (second, first)], key=lambda pair: _size(pair[0])):
        try:
            variances, within = extra_variances(small, large), embedding(small, large)
        except NotNestedError as reason:
            reasons.append(reason)
        else:
            return _test(estimates_of(small), estimates_of(large), within, variances)
    raise DataError(
        f"The models are not nested: {reasons[0]}. Give the larger model all the terms of the smaller and both the "
        "same cuts, or compare them by aic_ or score."
    )


def _size(fits: Sequence[FittedGLM]) -> int:
    return sum(int((each.fitted | each.eventless).sum()) for each in estimates_of(fits))


def _test(small: list[Estimate], large: list[Estimate], within: FloatArray, variances: list[FloatArray]) -> pd.Series:
    statistic = 2 * (sum(map(_log_likelihood, large)) - sum(map(_log_likelihood, small)))
    if variances or any(each.design.penalties for each in (*small, *large)):
        change, weights = _with_penalties(small, large, within, restricted=bool(variances))
        statistic = (statistic + change) * (1 if variances else bartlett_factor(small, weights.sum() / 2))
    else:
        ranks = [sum(each.edf - each.freedom.sum() for each in own) for own in (small, large)]  # without any frailty
        weights = np.ones(max(round(ranks[1] - ranks[0]), 0))
    statistic = max(statistic, 0.0) if len(weights) + len(variances) else 0.0
    p_value = _p_value(statistic, weights, variances)
    return pd.Series({"lr_statistic": statistic, "df": weights.sum() + len(variances) / 2, "p_value": p_value})


def _p_value(statistic: float, weights: FloatArray, variances: list[FloatArray]) -> float:
    """Average over the number k of variances whose Z is positive. Levels count by their information."""
    n_levels = np.array([np.sum(each**2) ** 3 / np.sum(each**3) ** 2 for each in variances])
    delta = np.mean(np.sqrt(2 / np.fmax(n_levels - 1, 1)) / 3) if variances else 0.0
    p_value = 0.0
    for k in range(len(variances) + 1):
        # Each delta shortens the root of the statistic by the share that its Z has in that root.
        root = np.sqrt(statistic) + (delta * k / np.sqrt(k + weights.sum()) if k and statistic else 0)
        p_value += binom(len(variances), k) * upper_tail(root**2, np.append(weights, np.ones(k)))
    return float(p_value / 2 ** len(variances))


def _log_likelihood(estimate: Estimate) -> float:
    """Integrate the random effects out: the frailty has been, and the others are by Laplace's approximation."""
    random = random_columns(estimate.design)
    effects, prior = estimate.coefficients[random], estimate.penalty[np.ix_(random, random)]
    posterior = prior + estimate.information[np.ix_(random, random)]
    log_determinant = np.linalg.slogdet(posterior)[1] - np.linalg.slogdet(prior)[1]
    return float(estimate.marginal_log_likelihood - (effects @ prior @ effects + log_determinant) / 2)


def _with_penalties(
    small: list[Estimate], large: list[Estimate], within: FloatArray, restricted: bool
) -> tuple[float, FloatArray]:
    """Return what the Newton steps and any restriction add to the statistic, and the weights of its chi-squares."""
    model = WorkingModel.joined([WorkingModel.at_maximum(each) for each in large])
    random = np.concatenate([random_columns(each.design) for each in large])
    within, shift = within[:, :-1], model.root @ within[:, -1]
    model = replace(model, response=model.response - shift, fitted=model.fitted - shift)
    hypothesis = np.hstack([within, np.eye(len(random))[:, random]])
    directions, weights, residual = model.components(hypothesis)
    unpenalised_gain = np.sum((model.response - model.fitted) ** 2)
    large_gain = unpenalised_gain - residual @ residual + weights @ (directions.T @ residual) ** 2

    score = np.concatenate([*(each.penalty @ each.coefficients for each in small), np.zeros(random.sum())])
    root = model.root @ hypothesis
    norms = np.linalg.norm(root, axis=0)
    used = norms > 0
    small_gain = np.sum(np.linalg.lstsq((root[:, used] / norms[used]).T, score[used] / norms[used], rcond=1e-7)[0] ** 2)
    change = float(large_gain - small_gain)

    if restricted:
        is_fixed = np.concatenate(
            [each.fitted & (each.vanished + each.certain == 0) & (each.penalty.diagonal() == 0) for each in small]
        )
        own_random = np.concatenate([random_columns(each.design) for each in small])
        own_root = block_diag(*(WorkingModel.at_maximum(each).root for each in small))
        change += _log_information(own_root[:, own_random], own_root[:, is_fixed])
        change -= _log_information(model.root[:, random], model.root @ within[:, is_fixed])
    return change, weights


def _log_information(random: FloatArray, fixed: FloatArray) -> float:
    """Return the log-determinant of the fixed effects' information, given its roots, with the random ones unknown."""
    pivots = qr(np.hstack([random, fixed]), mode="r")[0].diagonal()[random.shape[1] :]
    return float(np.log(pivots**2).sum())
