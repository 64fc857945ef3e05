"""What a fitted GLM says about its coefficients and terms."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import chdtrc, ndtr

from pexreduce.errors import DataError, listing
from pexreduce.hazards.intervals import normal_quantile
from pexreduce.learners.glm.blocks import with_transition
from pexreduce.learners.glm.encoders import Levels
from pexreduce.learners.glm.fitted import FittedGLM
from pexreduce.learners.glm.formula import Term, term_name, variables_of
from pexreduce.learners.glm.newton import Estimate
from pexreduce.spec import CLOCK_COLUMNS, TRANSITION_COLUMNS
from pexreduce.types import FloatArray

_CURVE_POINTS = 100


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
                    "transition": _label(estimate),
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
                (_label(estimate), penalty.name, edf, smoothness, smoothness**-0.5 if penalty.is_random else np.nan)
            )
        if design.frailty is not None:
            rows.append(
                (
                    _label(estimate),
                    design.frailty.factor.name,
                    estimate.freedom[-1],
                    estimate.smoothness[-1],
                    estimate.smoothness[-1] ** -0.5,
                )
            )
    return pd.DataFrame(rows, columns=["transition", "term", "edf", "penalty", "sd"])


def statsmodels_results(fit: FittedGLM) -> Any:
    """Wrap the estimable coefficients of an unpenalised fit, for statsmodels' tests and tables."""
    from pexreduce.learners.glm.results import Results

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


def term_effects(fit: FittedGLM, name: str, ci: float) -> pd.DataFrame:
    """Evaluate one term's share of the log-rate over the range of its columns."""
    frames = []
    for number, estimate in enumerate(fit.estimates):
        design, covariance = estimate.design, fit.covariance(number)
        if design.frailty is not None and _same_name((design.frailty.factor,), name):
            variance = 1 / estimate.level_precision + (estimate.absorbed @ covariance * estimate.absorbed).sum(axis=1)
            frame = pd.DataFrame({design.frailty.factor.variables[0]: design.frailty.levels})
            frames.append(_with_limits(frame, _label(estimate), estimate.frailties, variance, ci))
        for term in (each for each in design.terms if _same_name(each, name)):
            varies = any(variable in TRANSITION_COLUMNS for variable in variables_of([term]))
            for transition in estimate.transitions if varies else estimate.transitions[:1]:
                frame, rows = _term_rows(fit, estimate, term, transition)
                unknown = rows[:, ~estimate.fitted | (estimate.vanished != 0)].any(axis=1)
                values = np.where(
                    unknown & (not any(factor.is_penalised for factor in term)), np.nan, rows @ estimate.coefficients
                )
                label = design.spec.labels[transition] if varies else _label(estimate)
                frames.append(_with_limits(frame, label, values, (rows @ covariance * rows).sum(axis=1), ci))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def term_names(fit: FittedGLM) -> list[str]:
    """List the terms."""
    design = fit.estimates[0].design
    return [*map(term_name, design.terms), *([design.frailty.factor.name] if design.frailty else [])]


def _same_name(term: Term, name: str) -> bool:
    """Match a term as it is listed or, for a smooth, as it was written with by=."""
    names = [term_name(term)]
    if len(term) == 2 and term[0].kind == "smooth":
        names.append(f"{term[0].name[:-1]},by={term[1].name})")
    return name.replace(" ", "") in (each.replace(" ", "") for each in names)


def _term_rows(fit: FittedGLM, estimate: Estimate, term: Term, transition: int) -> tuple[pd.DataFrame, FloatArray]:
    """Return values of a term's columns, and the design's rows there with all other terms 0."""
    design, spec = estimate.design, estimate.design.spec
    variables = [each for each in variables_of([term]) if each not in TRANSITION_COLUMNS]
    clocks = [each for each in variables if each in CLOCK_COLUMNS]
    cells = spec.cell_frame[clocks].drop_duplicates().index if clocks else [0]
    values: dict[str, Any] = {}
    for variable in (each for each in variables if each not in clocks):
        factor = next(each for each in term if variable in each.variables)
        encoder = design.encoders[factor]
        if isinstance(encoder, Levels) or spec.covariates[variable].levels is not None:
            values[variable] = encoder.levels if isinstance(encoder, Levels) else spec.covariates[variable].levels
        elif encoder.spans_intercept:
            raise DataError(
                f"{factor.name} makes a category of a number. Read its effects in summary(), or make the column "
                "categorical."
            )
        else:  # a bare number that multiplies something else is shown for one unit
            values[variable] = (
                [1.0]
                if factor.kind == "column" and len(variables) > 1
                else np.linspace(*fit.ranges[variable], _CURVE_POINTS)
            )
    grid = pd.DataFrame(product(*values.values(), cells), columns=[*values, "cell "])
    cell = grid.pop("cell ").to_numpy()
    frame = pd.concat([spec.cell_frame.iloc[cell].reset_index(drop=True), grid], axis=1)
    frame = frame.astype(
        {name: spec.covariates[name].dtype for name in values if spec.covariates[name].levels is not None}
    )
    own, rows = design.slices[transition], np.zeros((len(frame), len(design)))
    features = design.features(with_transition(frame, spec, transition), only=term)
    rows[:, own.columns] = own.by_cell[cell] * features[:, own.feature] * np.isin(own.columns, design.terms[term])
    return frame[variables], rows


def _with_limits(
    frame: pd.DataFrame, transition: str, values: FloatArray, variance: FloatArray, ci: float
) -> pd.DataFrame:
    if clashes := [name for name in ("estimate", "se", "lower", "upper") if name in frame]:
        raise DataError(f"The covariate {listing(clashes)} is named like a column of the result. Rename it.")
    se = np.sqrt(variance.clip(min=0))
    limits = {"lower": values - normal_quantile(ci) * se, "upper": values + normal_quantile(ci) * se}
    return frame.assign(transition=transition, estimate=values, se=se, **limits)[
        ["transition", *frame, "estimate", "se", *limits]
    ]


def _label(estimate: Estimate) -> str:
    return estimate.design.spec.label_of(estimate.transitions)
