"""Cumulative hazards from the estimators of scikit-survival and lifelines.

A proportional model has H(t | x) = H0(t) r(x). Only the relative risk r comes from the library. H0 is Breslow's
estimate, whose jump at an event time is the weight of the events over the sum of weight times r of those at risk. The
libraries' own baselines ignore late entry or weights, and they build a whole curve for every subject. Where rates are
constant in each interval, as in steps, H0 grows at the events there over the exposure times r.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from pexreduce._runtime.arrays import sum_by
from pexreduce.core.counting import at_risk, count_events
from pexreduce.core.times import time_resolution
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError, broken_rule
from pexreduce.learners.wrappers.inputs import last_step

_COX_MODELS = ("CoxPHSurvivalAnalysis", "CoxnetSurvivalAnalysis", "CoxPHFitter", "CoxTimeVaryingFitter")


@dataclass(frozen=True, eq=False)
class UncutData:
    """One row for each spell and exit, with no negative times."""

    X: pd.DataFrame
    start: FloatArray
    stop: FloatArray
    event: BoolArray
    weight: FloatArray | None
    ids: pd.Index
    has_constant_rates: bool = False  # between the times at which the hazard is read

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

    def breslow(self, risk: FloatArray, times: FloatArray) -> FloatArray:
        """Return the growth of the baseline cumulative hazard up to each of these times."""
        weight, own = np.ones(len(risk)) if self.weight is None else self.weight, np.unique(self.stop[self.event])
        if self.has_constant_rates:
            events = sum_by(np.searchsorted(times, self.stop), weight * self.event, len(times))
            exposure = _time_since(self.start, weight * risk, times) - _time_since(self.stop, weight * risk, times)
            return np.append(0, events[1:] * np.diff(times) / np.where(events[1:] > 0, np.diff(exposure), 1))
        events = count_events(own, self.stop[self.event], weight[self.event])
        jumps = events / at_risk(own, self.start, self.stop, weight * risk)
        return sum_by(np.searchsorted(times, own), jumps, len(times))


class Increments(ABC):
    """The growth of a fitted cumulative hazard up to each of some times."""

    @abstractmethod
    def of(self, X: pd.DataFrame) -> FloatArray:
        """Return it for some subjects: (times, rows)."""


@dataclass(frozen=True, eq=False)
class Proportional(Increments):
    """A baseline times a relative risk, which is 1 where there is no estimator."""

    baseline: FloatArray
    estimator: Any = None
    centre: float = 0.0  # of the log risks, so that they do not overflow

    @classmethod
    def with_breslow(cls, estimator: Any, data: UncutData, times: FloatArray) -> "Proportional":
        log_risk = _log_risk(estimator, data.X)
        return cls(data.breslow(np.exp(log_risk - log_risk.mean()), times), estimator, float(log_risk.mean()))

    def risk(self, X: pd.DataFrame) -> FloatArray:
        risk: FloatArray = np.exp(np.minimum(_log_risk(self.estimator, X) - self.centre, 100))
        return risk

    def of(self, X: pd.DataFrame) -> FloatArray:
        return np.outer(self.baseline, self.risk(X))


@dataclass(frozen=True, eq=False)
class ScikitSurvivalCurves(Increments):
    """A step function for each subject, as from a tree or a forest."""

    estimator: Any
    times: FloatArray

    def of(self, X: pd.DataFrame) -> FloatArray:
        estimator = self.estimator
        while isinstance(estimator, Pipeline):
            X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
        hazards = estimator.predict_cumulative_hazard_function(X, return_array=True)
        return _growth(_steps_at(self.times, estimator.unique_times_, hazards.T))


@dataclass(frozen=True, eq=False)
class LifelinesCurves(Increments):
    """A curve or a step function for each subject."""

    estimator: Any
    times: FloatArray

    def of(self, X: pd.DataFrame) -> FloatArray:
        predict, times = self.estimator.predict_cumulative_hazard, self.times.clip(min=1e-300)
        curves = predict(X, **({"times": times} if "times" in signature(predict).parameters else {}))
        return _growth(_steps_at(times, curves.index.to_numpy(), curves.to_numpy(dtype=float)))


def is_continuous(estimator: Any) -> bool:
    """Tell whether an estimator's cumulative hazard is a curve rather than a step function."""
    is_parametric = _is_a(estimator, "ParametricRegressionFitter", "ParametricUnivariateFitter")
    return is_parametric or getattr(estimator, "baseline_estimation_method", "breslow") != "breslow"


def is_proportional(estimator: Any) -> bool:
    """Tell whether an estimator is a Cox model, of any library."""
    final = last_step(estimator)[0]
    return _is_a(final, *_COX_MODELS) or getattr(final, "loss", None) == "coxph"


def fit_increments(estimator: Any, data: UncutData, times: FloatArray) -> Increments:
    """Fit, and return the growth of the cumulative hazard up to each of these times."""
    if data.X.columns.empty and not is_continuous(estimator):  # without covariates, all these are Nelson-Aalen
        return Proportional.with_breslow(None, data, times)
    return (_fit_lifelines if _is_a(estimator, "BaseFitter") else _fit_scikit_survival)(estimator, data, times)


def _is_a(estimator: Any, *classes: str) -> bool:
    return any(each.__name__ in classes for each in type(estimator).__mro__)


def _fit_scikit_survival(estimator: Any, data: UncutData, times: FloatArray) -> Increments:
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
    if is_proportional(final):
        return Proportional.with_breslow(estimator, data, times)
    return ScikitSurvivalCurves(estimator, times)


def _fit_lifelines(estimator: Any, data: UncutData, times: FloatArray) -> Increments:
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
        return Proportional(_growth(estimator.cumulative_hazard_at_times(times.clip(min=1e-300)).to_numpy()))
    estimator.fit(data.X.assign(**columns), **{names[column]: column for column in columns})
    if is_proportional(estimator) and not is_continuous(estimator):
        if getattr(estimator, "strata", None):
            raise DataError(
                "A stratified Cox model is not supported. Use px.GLM with a term such as s(time, by=stratum)."
            )
        return Proportional.with_breslow(estimator, data, times)
    return LifelinesCurves(estimator, times)


def _log_risk(estimator: Any, X: pd.DataFrame) -> FloatArray:
    if estimator is None:
        return np.zeros(len(X))
    predict = estimator.predict_log_partial_hazard if _is_a(estimator, "BaseFitter") else estimator.predict
    return np.asarray(predict(X), dtype=float)


def _time_since(points: FloatArray, weight: FloatArray, times: FloatArray) -> FloatArray:
    """Return at each time the weighted sum of the time that has passed since the earlier points."""
    place = np.searchsorted(times, points)
    total, moment = (np.bincount(place, each, len(times)).cumsum() for each in (weight, weight * points))
    return np.asarray(times * total - moment)


def _steps_at(times: FloatArray, own_times: FloatArray, values: FloatArray) -> FloatArray:
    """Read step functions, which are 0 before their first time."""
    position = np.searchsorted(own_times, times, side="right") - 1
    read: FloatArray = values[position]
    read[position < 0] = 0
    return read


def _growth(totals: FloatArray) -> FloatArray:
    """Difference cumulative hazards, which are not allowed to fall."""
    return np.diff(np.maximum.accumulate(totals.clip(0, 1e12), axis=0), axis=0, prepend=0)
