"""What a fitted GLM says about its coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import chdtrc, ndtr

from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.prediction.uncertainty import normal_quantile


def coefficient_table(fit: FittedGLM, ci: float) -> pd.DataFrame:
    """Tabulate the coefficients that are not part of a smooth or a random effect."""
    tables = []
    for number, estimate in enumerate(fit.estimates):
        note = np.select(
            [estimate.eventless, ~estimate.fitted & (estimate.aliased != 0), estimate.vanished != 0],
            ["no events", "aliased", "not estimable"],
            "",
        )
        value = np.where(note == "", estimate.coefficients, np.where(estimate.eventless, -np.inf, np.nan))
        se = np.where(note == "", np.sqrt(fit.covariance(number).diagonal().clip(min=0)), np.nan)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            table = pd.DataFrame(
                {
                    "transition": estimate.label,
                    "term": estimate.design.names,
                    "estimate": value,
                    "se": se,
                    "z": value / se,
                    "p_value": 2 * ndtr(-np.abs(value / se)),
                    "hazard_ratio": np.exp(value),
                    "lower": np.exp(value - normal_quantile(ci) * se),
                    "upper": np.exp(value + normal_quantile(ci) * se),
                    "note": note,
                }
            )
        tables.append(table.drop(index=[column for each in estimate.design.penalties for column in each.columns]))
    return pd.concat(tables, ignore_index=True)


def smooth_table(fit: FittedGLM) -> pd.DataFrame:
    """Tabulate the smooths and the random effects."""
    rows = []
    for estimate in fit.estimates:
        design = estimate.design
        for penalty, smoothness, freedom in zip(design.penalties, estimate.smoothness, estimate.freedom, strict=False):
            edf = freedom + estimate.fitted[np.setdiff1d(penalty.columns, penalty.shrunk)].sum()
            rows.append(
                (estimate.label, penalty.name, edf, smoothness, smoothness**-0.5 if penalty.is_random else np.nan)
            )
        if design.frailty is not None:
            rows.append(
                (
                    estimate.label,
                    design.frailty.factor.name,
                    estimate.freedom[-1],
                    estimate.smoothness[-1],
                    estimate.smoothness[-1] ** -0.5,
                )
            )
    return pd.DataFrame(rows, columns=["transition", "term", "edf", "penalty", "sd"])


def statsmodels_results(fit: FittedGLM) -> Any:
    """Wrap the estimable coefficients of an unpenalised fit, for statsmodels' tests and tables."""
    from pexreduce.learners.glm.statsmodels_results import Results

    table = coefficient_table(fit, 0.95)
    kept = (table["note"] == "").to_numpy()
    names = table["term"] if len(fit.estimates) == 1 else "transition[" + table["transition"] + "]:" + table["term"]
    covariance = block_diag(*map(fit.covariance, range(len(fit.estimates)))) if fit.robust is None else fit.robust
    return Results(
        pd.Series(table["estimate"].to_numpy(), list(names))[kept],
        covariance[np.ix_(kept, kept)],
        *fit_statistics([fit]),
    ).labelled()


def fit_statistics(fits: Sequence[FittedGLM]) -> tuple[float, float]:
    """Return the log-likelihood and the effective degrees of freedom."""
    estimates = [estimate for fit in fits for estimate in fit.estimates]
    return sum(each.log_likelihood for each in estimates), sum(each.edf for each in estimates)


def likelihood_ratio(small: Sequence[FittedGLM], large: Sequence[FittedGLM], df: float | None = None) -> pd.Series:
    """Test a model against a larger one that contains it."""
    (first, first_edf), (second, second_edf) = fit_statistics(small), fit_statistics(large)
    statistic, df = max(2 * (second - first), 0.0), df or second_edf - first_edf
    return pd.Series({"lr_statistic": statistic, "df": df, "p_value": chdtrc(df, statistic) if df > 1e-6 else np.nan})
