"""The likelihood-ratio test of nested GLMs, also with smooths and random effects.

Without penalties, the statistic is twice the difference of the log-likelihoods, and is chi-square.

REML smooths each model by a different amount, which depends on the outcomes. So each fit takes one more Newton step:
the smaller to its unpenalised maximum, and the larger to the maximum at which only the curves that it adds are
penalised, by the fixed amount of `quadratic_forms`. The statistic is then a weighted sum of chi-squares.

Random effects are integrated out. A variance of 0 lies on the boundary, so each one that is tested adds a chi-square
of one degree of freedom half of the time, and nothing otherwise (Self and Liang). The likelihoods are then restricted
ones, as in REML, with which that holds for few groups too.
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
from pexreduce.learners.diagnostics.quadratic_forms import WorkingModel, random_columns, upper_tail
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
            n_variances, within = extra_variances(small, large), embedding(small, large)
        except NotNestedError as reason:
            reasons.append(reason)
        else:
            return _test(estimates_of(small), estimates_of(large), within, n_variances)
    raise DataError(
        f"The models are not nested: {reasons[0]}. Give the larger model all the terms of the smaller and both the "
        "same cuts, or compare them by aic_ or score."
    )


def _size(fits: Sequence[FittedGLM]) -> int:
    return sum(int((each.fitted | each.eventless).sum()) for each in estimates_of(fits))


def _test(small: list[Estimate], large: list[Estimate], within: FloatArray, n_variances: int) -> pd.Series:
    statistic = 2 * (sum(map(_log_likelihood, large)) - sum(map(_log_likelihood, small)))
    if n_variances or any(each.design.penalties for each in (*small, *large)):
        change, weights = _with_penalties(small, large, within, restricted=n_variances > 0)
        statistic += change
    else:
        ranks = [sum(each.edf - each.freedom.sum() for each in own) for own in (small, large)]  # without any frailty
        weights = np.ones(max(round(ranks[1] - ranks[0]), 0))
    statistic = max(statistic, 0.0) if len(weights) + n_variances else 0.0
    p_value = sum(
        binom(n_variances, k) / 2**n_variances * upper_tail(statistic, np.append(weights, np.ones(k)))
        for k in range(n_variances + 1)
    )
    return pd.Series({"lr_statistic": statistic, "df": weights.sum() + n_variances / 2, "p_value": p_value})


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
