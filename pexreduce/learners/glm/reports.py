"""What a fitted GLM says about its coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.learners.glm.written import as_written
from pexreduce.prediction.uncertainty import normal_quantile
from pexreduce.regression.design import Design

_RATIO, _BASELINE, _CENTRING = "log hazard ratio", "log baseline rate", "centring constant"


def coefficient_table(fit: FittedGLM, ci: float) -> pd.DataFrame:
    """Tabulate the coefficients that are not part of a smooth, a random effect or an offset."""
    fit, tables = as_written(fit), []
    for number, estimate in enumerate(fit.estimates):
        note = np.select(
            [estimate.eventless, ~estimate.fitted & (estimate.aliased != 0), estimate.vanished != 0],
            ["no events", "aliased", "not estimable"],
            "",
        )
        value = np.where(note == "", estimate.coefficients, np.where(estimate.eventless, -np.inf, np.nan))
        se = np.where(note == "", np.sqrt(fit.covariance(number).diagonal().clip(min=0)), np.nan)
        scale, margin = _scales(estimate.design), normal_quantile(ci) * se
        log_ratio = np.where(scale == _RATIO, value, np.nan)
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            table = pd.DataFrame(
                {
                    "transition": estimate.label,
                    "term": estimate.design.names,
                    "estimate": value,
                    "se": se,
                    "z": value / se,
                    "p_value": 2 * ndtr(-np.abs(value / se)),
                    "hazard_ratio": np.exp(log_ratio),
                    "lower": np.exp(log_ratio - margin),
                    "upper": np.exp(log_ratio + margin),
                    "note": note,
                    "estimate_scale": scale,
                    "estimate_lower": value - margin,
                    "estimate_upper": value + margin,
                }
            )
        penalised = [column for each in estimate.design.penalties for column in each.columns]
        tables.append(table[~estimate.design.is_offset].drop(index=penalised))
    return pd.concat(tables, ignore_index=True)


def _scales(design: Design) -> np.ndarray:
    """Say what each coefficient is: part of the baseline, the level of a centred smooth, or the log of a ratio."""
    scales = np.full(len(design), _BASELINE, dtype=object)
    multipliers = [
        {factor.name for factor in term if factor.kind != "smooth"}
        for term in design.terms
        if any(factor.kind == "smooth" for factor in term)
    ]
    for term, columns in design.terms.items():
        encoders = [design.encoders[part] for factor in term for part in factor.parts if not part.is_by_cell]
        if term and any({factor.name for factor in term} <= each for each in multipliers):
            scales[columns] = _CENTRING
        elif not all(each.spans_intercept for each in encoders):
            scales[columns] = _RATIO
        else:  # a level is compared with another only in the reduced coding; in the full one it has a rate of its own
            contrasts = [name for each in encoders for name in each.names(True)]
            scales[[each for each in columns if any(name in design.names[each] for name in contrasts)]] = _RATIO
    return scales


def smooth_table(fit: FittedGLM) -> pd.DataFrame:
    """Tabulate the smooths and the random effects."""
    rows = []
    for estimate in fit.estimates:
        design = estimate.design
        names = np.array([each.name for each in design.penalties])
        for name, penalty in {each.name: each for each in design.penalties}.items():
            own = np.flatnonzero(names == name)  # a tensor has a penalty for each margin
            edf = estimate.freedom[own].sum() + estimate.fitted[np.setdiff1d(penalty.columns, penalty.shrunk)].sum()
            smoothness = estimate.smoothness[own].prod() ** (1 / len(own))
            rows.append((estimate.label, name, edf, smoothness, smoothness**-0.5 if penalty.is_random else np.nan))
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
    listed = ~np.concatenate([each.design.is_offset for each in fit.estimates])
    covariance = as_written(fit).full_covariance[np.ix_(listed, listed)]
    return Results(
        pd.Series(table["estimate"].to_numpy(), list(names))[kept],
        covariance[np.ix_(kept, kept)],
        *fit_statistics([fit]),
    ).labelled()


def fit_statistics(fits: Sequence[FittedGLM]) -> tuple[float, float]:
    """Return the log-likelihood and the effective degrees of freedom."""
    estimates = [estimate for fit in fits for estimate in fit.estimates]
    return sum(each.log_likelihood for each in estimates), sum(each.edf for each in estimates)
