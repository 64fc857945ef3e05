"""Cumulative hazards from the estimators of scikit-survival and lifelines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from pexreduce.core.counting import at_risk, count_events
from pexreduce.core.times import time_resolution
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError, broken_rule
from pexreduce.learners.wrappers.inputs import last_step

CumulativeHazard = Callable[[pd.DataFrame], FloatArray]  # of shape (times, rows)


@dataclass(frozen=True, eq=False)
class UncutData:
    """One row for each spell and exit, with no negative times."""

    X: pd.DataFrame
    start: FloatArray
    stop: FloatArray
    event: BoolArray
    weight: FloatArray | None
    ids: pd.Index

    def check(self, name: str, takes_entry: bool, takes_weights: bool) -> None:
        """Refuse an estimator that would ignore the late entries or the case weights."""
        if not takes_entry and self.start.any():
            rule = (
                f"{name} cannot take a late entry (into the study, a state or a new row), and ignoring it would bias "
                "the fit"
            )
            raise broken_rule(
                rule,
                self.ids[self.start > 0],
                "Use px.SingleEvent(lifelines.CoxPHFitter()), px.GLM or px.LightGBM; for later states, clock='reset'.",
            )
        if not takes_weights and self.weight is not None:
            raise DataError(
                f"{name} cannot take case weights. Use px.SingleEvent(lifelines.CoxPHFitter()), px.GLM or px.LightGBM."
            )

    def breslow(self, risk: FloatArray) -> FloatArray:
        """Return the baseline cumulative hazard at the event times, with late entry."""
        weight = np.ones(len(risk)) if self.weight is None else self.weight
        times = np.unique(self.stop[self.event])
        return np.cumsum(
            count_events(times, self.stop[self.event], weight[self.event])
            / at_risk(times, self.start, self.stop, weight * risk)
        )


def is_continuous(estimator: Any) -> bool:
    """Tell whether an estimator's cumulative hazard is a curve rather than a step function."""
    is_parametric = _is_a(estimator, "ParametricRegressionFitter", "ParametricUnivariateFitter")
    return is_parametric or getattr(estimator, "baseline_estimation_method", "breslow") != "breslow"


def fit_cumulative_hazard(estimator: Any, data: UncutData, times: FloatArray) -> CumulativeHazard:
    """Fit, and return the cumulative hazard at these times; for a curve, its growth after the first of them."""
    fit = _fit_lifelines if _is_a(estimator, "BaseFitter") else _fit_scikit_survival
    if is_continuous(estimator):
        return partial(_from_first, fit(estimator, data, times))
    if data.X.columns.empty:  # without covariates, all these models are Nelson-Aalen
        return partial(_proportional, None, data.breslow(np.ones(len(data.X))))
    return fit(estimator, data, times)


def _is_a(estimator: Any, *classes: str) -> bool:
    return any(each.__name__ in classes for each in type(estimator).__mro__)


def _fit_scikit_survival(estimator: Any, data: UncutData, times: FloatArray) -> CumulativeHazard:
    final, prefix = last_step(estimator)
    if not hasattr(type(final), "predict_cumulative_hazard_function"):
        raise DataError(
            f"{type(final).__name__} gives no cumulative hazard. Use a Cox model, a survival tree, forest or booster, "
            "or a lifelines model."
        )
    data.check(type(final).__name__, False, "sample_weight" in signature(final.fit).parameters)
    final.set_params(**({"fit_baseline_model": True} if "fit_baseline_model" in final.get_params() else {}))
    y = pd.DataFrame({"event": data.event, "time": data.stop}).to_records(index=False)
    estimator.fit(data.X, y, **({} if data.weight is None else {f"{prefix}sample_weight": data.weight}))
    return partial(_scikit_survival_hazard, estimator, times)


def _fit_lifelines(estimator: Any, data: UncutData, times: FloatArray) -> CumulativeHazard:
    accepted = signature(estimator.fit).parameters
    roles = {
        "stop": ("duration_col", "stop_col", "durations"),
        "event": ("event_col", "event_observed"),
        "start": ("entry_col", "start_col", "entry"),
        "case_weight": ("weights_col", "weights"),
    }
    names = {column: next((name for name in options if name in accepted), "") for column, options in roles.items()}
    data.check(type(estimator).__name__, bool(names["start"]), bool(names["case_weight"]))
    columns = {"stop": data.stop, "event": data.event} | ({} if data.weight is None else {"case_weight": data.weight})
    if data.start.any() or names["start"] == "start_col":
        # Some lifelines models count a subject as at risk at the moment of entry.
        columns["start"] = data.start + (data.start > 0) * 1e-6 * time_resolution(np.append(data.start, data.stop))
    if "durations" in accepted:
        if len(data.X.columns):
            raise DataError(
                f"{type(estimator).__name__} takes no covariates. Pass features=[], or use a regression model."
            )
        estimator.fit(**{names[column]: values for column, values in columns.items()})
        return partial(_proportional, None, estimator.cumulative_hazard_at_times(times.clip(min=1e-300)).to_numpy())
    estimator.fit(data.X.assign(**columns), **{names[column]: column for column in columns})
    if hasattr(estimator, "predict_log_partial_hazard") and not is_continuous(estimator):
        if getattr(estimator, "strata", None):
            raise DataError(
                "A stratified Cox model is not supported. Use px.GLM with a term such as s(time, by=stratum)."
            )
        # lifelines' own baseline hazard ignores late entry.
        return partial(_proportional, estimator, data.breslow(_proportional(estimator, np.ones(1), data.X)[0]))
    return partial(_lifelines_hazard, estimator, times)


def _proportional(estimator: Any, baseline: FloatArray, X: pd.DataFrame) -> FloatArray:
    return np.outer(baseline, np.ones(len(X)) if estimator is None else np.exp(estimator.predict_log_partial_hazard(X)))


def _scikit_survival_hazard(estimator: Any, times: FloatArray, X: pd.DataFrame) -> FloatArray:
    while isinstance(estimator, Pipeline):
        X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
    hazards: FloatArray = estimator.predict_cumulative_hazard_function(X, return_array=True)
    return hazards[:, np.searchsorted(estimator.unique_times_, times)].T


def _lifelines_hazard(estimator: Any, times: FloatArray, X: pd.DataFrame) -> FloatArray:
    at = (
        {"times": times.clip(min=1e-300)}
        if "times" in signature(estimator.predict_cumulative_hazard).parameters
        else {}
    )
    curves = estimator.predict_cumulative_hazard(X, **at)
    return np.asarray(
        curves.iloc[(np.searchsorted(curves.index, times.clip(min=1e-300), side="right") - 1).clip(min=0)], dtype=float
    )


def _from_first(hazard: CumulativeHazard, X: pd.DataFrame) -> FloatArray:
    values = hazard(X)
    return values[1:] - values[:1]
