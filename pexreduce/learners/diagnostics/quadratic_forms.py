"""Tests that a GLM's coefficients lie in a subspace, by Gray's statistic for penalised splines.

Near the estimate b the log-likelihood is quadratic, with score s and information H = R'R. The *working response*

    z = R b + R^-T s

is then normal with mean R beta and covariance I, or R^-T M R^-1 if M is a sandwich's meat. No smoothing has shrunk it.

A hypothesis is a matrix T, with beta = T gamma. Projecting R T out of z takes the other terms away, smooths at their
full size, so that their smoothing leaves no bias. What remains has orthonormal components y_j, and the statistic is

    Q = sum_j w_j y_j^2,    w_j = 1 in unpenalised directions, and m_j / (1 + m_j) in penalised ones,

where m_j is the information in a direction over its penalty. That penalty is set by H alone. The one that REML chooses
is small just when y happens to be large, which is why tests on the fitted degrees of freedom reject too often. Under
the hypothesis, Q is a sum of independent chi-squares of one degree of freedom with the weights w_j.

With a sandwich, plain terms take Wald's statistic. For a smooth, the sandwich is too noisy to invert in the rough
directions, so Q stays, and the weights of its chi-squares become the eigenvalues of its covariance (Rao and Scott).
A sandwich of n subjects is too small, as their residuals were fitted, and it is noisy. So the p-value is that of
Q (n - p) / n, for p degrees of freedom in the covariates, with F in place of chi-square.

The prior of a random effect counts as data: its penalty is part of H and of M.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc, fdtrc

from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.regression.design import Design
from pexreduce.regression.estimate import Estimate

_SMOOTHEST = 20.0  # m of a smooth's first curved direction, which gives a cubic spline about 3.5 degrees of freedom
_LEAST_WEIGHT = 0.02
_LEAST_INFORMATION = 1e-12  # keeps the directions in which a rate has run to 0 among the degrees of freedom
_EVENTLESS = 1e-100  # the same for an indicator without events
_NEGLIGIBLE = 1e-8


class Components(NamedTuple):
    """What a hypothesis leaves of the working response."""

    directions: FloatArray  # orthonormal columns, the unpenalised ones first and then the smoothest
    weights: FloatArray
    residual: FloatArray  # the response, less its projection on the hypothesis


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The linear model that approximates a likelihood near its estimate."""

    root: FloatArray  # R
    fitted: FloatArray  # R b
    response: FloatArray  # z
    covariance: FloatArray | None  # of z; None for the identity
    lines: FloatArray  # columns that span the unpenalised directions of the coefficients
    curves: Sequence[FloatArray]  # for each smooth, directions of the coefficients with a penalty of 1

    @classmethod
    def of(cls, estimate: Estimate, score: FloatArray, meat: FloatArray | None, kept: BoolArray) -> "WorkingModel":
        """Approximate the likelihood in the `kept` columns, given the score and its variance at an estimate."""
        prior = estimate.penalty * random_columns(estimate.design)
        score = (score - prior @ estimate.coefficients)[kept]
        among = np.ix_(kept, kept)
        information = (estimate.information + prior + np.diag(estimate.eventless * _EVENTLESS))[among]
        free = (estimate.fitted | estimate.eventless)[kept]
        free = free & (information.diagonal() > 0)
        scale = np.sqrt(information.diagonal()[free])
        values, vectors = np.linalg.eigh(information[np.ix_(free, free)] / np.outer(scale, scale))
        sizes = np.sqrt(values.clip(min=_LEAST_INFORMATION))
        whiten = (vectors / sizes).T / scale
        root = whiten @ information[free]
        root[:, free] = (vectors * sizes).T * scale
        fitted = root @ estimate.coefficients[kept]
        covariance = None if meat is None else whiten @ (meat + prior)[among][np.ix_(free, free)] @ whiten.T
        is_curve, curves = _curves(estimate.design)
        lines = np.eye(len(kept))[np.ix_(kept, kept & ~is_curve)]
        response = fitted + whiten @ score[free]
        return cls(root, fitted, response, covariance, lines, [each[kept] for each in curves])

    @classmethod
    def at_maximum(cls, estimate: Estimate, covariance: FloatArray | None = None) -> "WorkingModel":
        """Approximate a whole fit, given the covariance of its coefficients if that is not the inverse of H + S."""
        precision = estimate.information + estimate.penalty
        meat = None if covariance is None else precision @ covariance @ precision - estimate.penalty
        everything = np.ones(len(estimate.design), dtype=bool)
        return cls.of(estimate, estimate.penalty @ estimate.coefficients, meat, everything)

    @classmethod
    def joined(cls, models: Sequence["WorkingModel"]) -> "WorkingModel":
        """Join independent models that have no sandwich."""
        ends = np.cumsum([len(each.lines) for each in models])
        curves = [
            np.pad(curve, ((end - len(curve), ends[-1] - end), (0, 0)))
            for each, end in zip(models, ends, strict=True)
            for curve in each.curves
        ]
        return cls(
            block_diag(*(each.root for each in models)),
            np.concatenate([each.fitted for each in models]),
            np.concatenate([each.response for each in models]),
            None,
            block_diag(*(each.lines for each in models)),
            curves,
        )

    def components(self, hypothesis: FloatArray) -> Components:
        """Find the directions in which the coefficients can depart from the span of `hypothesis`."""
        null = _basis(_unit(self.root @ hypothesis))
        lines = _basis(_beyond(null, _unit(self.root @ self.lines)))
        taken, curves = np.hstack([null, lines]), [np.empty((len(null), 0))]
        for each in (self.root @ curve for curve in self.curves):
            left = _beyond(taken, each)
            if (size := np.linalg.norm(left, 2)) > 1e-6 * np.linalg.norm(each, 2):
                curves.append(left * np.sqrt(_SMOOTHEST) / size)
        directions, sizes, _ = np.linalg.svd(np.hstack(curves), full_matrices=False)
        weights = sizes**2 / (1 + sizes**2)
        counts = weights > _LEAST_WEIGHT
        return Components(
            np.hstack([lines, directions[:, counts]]),
            np.r_[np.ones(lines.shape[1]), weights[counts]],
            _beyond(null, self.response),
        )

    def test(
        self, hypothesis: FloatArray, factor: float = 1.0, denominator_df: float = np.inf
    ) -> tuple[float, float, float]:
        """Return Q, its mean under the hypothesis, and the p-value of Q times a small-sample factor."""
        directions, weights, residual = self.components(hypothesis)
        if not len(weights):
            return np.nan, 0.0, np.nan
        values, df = directions.T @ residual, float(weights.sum())
        statistic = float(weights @ values**2)
        if self.covariance is not None:
            covariance = directions.T @ self.covariance @ directions
            variances = np.linalg.eigvalsh(np.sqrt(np.outer(weights, weights)) * covariance)
            if variances[0] <= 1e-12 * variances.sum():  # fewer subjects than directions
                return np.nan, df, np.nan
            if (weights == 1).all():
                statistic = float(values @ np.linalg.solve(covariance, values))
            else:
                statistic, weights = statistic * df / variances.sum(), variances * df / variances.sum()
        return statistic, df, upper_tail(statistic * factor, weights, denominator_df)


def upper_tail(statistic: float, weights: FloatArray, denominator_df: float = np.inf) -> float:
    """Return the chance that a weighted sum of chi-squares exceeds a value.

    This is Pearson's approximation by three moments, which is exact for equal weights. Where the scale is an estimate
    with `denominator_df` degrees of freedom, its chi-square becomes an F.
    """
    if not len(weights):
        return float(statistic <= 0)
    first, second, third = (float(np.sum(weights**power)) for power in (1, 2, 3))
    df = second**3 / third**2
    value = max(df + (statistic - first) * second / third, 0)
    return float(chdtrc(df, value) if np.isinf(denominator_df) else fdtrc(df, denominator_df, value / df))


def random_columns(design: Design) -> BoolArray:
    """Mark the columns of random effects."""
    columns = [column for each in design.penalties if each.is_random for column in each.columns]
    return np.isin(np.arange(len(design)), columns)


def covariate_freedom(estimate: Estimate) -> float:
    """Return the effective degrees of freedom of the terms in covariates."""
    by_column = np.einsum("ij,ji->i", estimate.covariance, estimate.information)
    return float(by_column[estimate.design.feature != 0].sum())


def bartlett_factor(estimates: Sequence[Estimate], more: float, mean_weight: float = 1.0) -> float:
    """Return the share of the events that are left by the covariates, one level of the baseline, and `more`."""
    used = sum(covariate_freedom(each) + 1 for each in estimates) + more
    return float(max(1 - used / max(sum(each.totals[0] for each in estimates) / mean_weight, 1), 0))


def _curves(design: Design) -> tuple[BoolArray, list[FloatArray]]:
    """Mark the columns that smooths shrink, and return for each smooth the directions whose penalty is 1."""
    matrices: dict[tuple[int, ...], FloatArray] = {}
    for each in (each for each in design.penalties if len(each.shrunk) and not each.is_random):
        matrix = np.eye(len(each.shrunk)) if each.matrix is None else each.matrix
        matrices[tuple(each.shrunk)] = matrices.get(tuple(each.shrunk), 0) + matrix
    is_curve, curves = np.zeros(len(design), dtype=bool), list[FloatArray]()
    for columns, matrix in matrices.items():
        is_curve[list(columns)] = True
        curves.append(np.zeros((len(design), len(columns))))
        curves[-1][list(columns)] = np.linalg.inv(np.linalg.cholesky(matrix)).T
    return is_curve, curves


def _unit(columns: FloatArray) -> FloatArray:
    norms = np.linalg.norm(columns, axis=0)
    return np.asarray(columns[:, norms > 0] / norms[norms > 0])


def _basis(columns: FloatArray) -> FloatArray:
    """Return an orthonormal basis of columns whose length is at most 1."""
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, sizes > _NEGLIGIBLE])


def _beyond(basis: FloatArray, columns: FloatArray) -> FloatArray:
    return columns - basis @ (basis.T @ columns)
