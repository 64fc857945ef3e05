"""Survival models for one event, from scikit-survival or lifelines, as learners."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from pexreduce.errors import DataError, broken_rule
from pexreduce.hazards.source import RateSource
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.encoding import as_numbers, columns_handled, last_step
from pexreduce.nonparametric.counting import at_risk, count_events
from pexreduce.parts import local
from pexreduce.spec import Spec
from pexreduce.spells.times import snap, time_resolution
from pexreduce.types import BoolArray, FloatArray, IntArray

CumulativeHazard = Callable[[pd.DataFrame], FloatArray]  # of shape (times, rows)


class SingleEvent(Learner):
    """A scikit-survival or lifelines model for each transition, with the other exits as censoring.

    Step functions are brought onto one grid and combined by the product integral. lifelines' parametric models are
    read at the cuts instead. On the forward clock, every stay after the first is a late entry, which scikit-survival's
    models cannot take.

    Parameters
    ----------
    estimator : estimator or Pipeline
        Unfitted. Categories reach it as indicator columns.

    Examples
    --------
    >>> from sksurv.linear_model import CoxPHSurvivalAnalysis
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.SingleEvent(CoxPHSurvivalAnalysis()), features=["age"]).fit(spells)
    >>> model.predict(pd.DataFrame({"age": [60, 80]})).survival([120]).round(2)
       id   time  estimate
    0   0  120.0      0.64
    1   1  120.0      0.23
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def accepts_missing(self) -> bool:
        """A pipeline may impute, and scikit-survival's forests cope."""
        return isinstance(self.estimator, Pipeline) or (
            hasattr(self.estimator, "get_params") and get_tags(self.estimator).input_tags.allow_nan
        )

    def fit_rates(self, task: Task) -> RateSource:
        """Fit on the uncut data."""
        if task.spec.clock == "both":
            raise DataError("SingleEvent has one clock. Use clock='forward' or 'reset', or px.GLM or px.LightGBM.")
        return task.fit_each(lambda own: _fit(deepcopy(self.estimator), own), task.stacked is True)


@dataclass(frozen=True, eq=False)
class _Inputs:
    """The layout of the estimator's frame."""

    spec: Spec
    transitions: tuple[int, ...]
    features: tuple[str, ...]
    kept: set[str]

    def __call__(self, covariates: pd.DataFrame, transition: IntArray) -> pd.DataFrame:
        labels = [self.spec.labels[each] for each in self.transitions]
        stacked = (
            {"transition": pd.Categorical(np.array(self.spec.labels)[transition], labels)} if len(labels) > 1 else {}
        )
        return as_numbers(covariates[list(self.features)].assign(**stacked), self.kept, drop_first=True)


@dataclass(frozen=True, eq=False)
class FittedSingleEvent(RateSource):
    """Cumulative hazards at `times`: the event times, or for a continuous model the cuts."""

    estimator: Any
    inputs: _Inputs
    columns: list[str]
    cumulative_hazard: CumulativeHazard
    times: FloatArray
    is_continuous: bool

    @property
    def jump_times(self) -> FloatArray | None:
        """The event times of a step-function model."""
        return None if self.is_continuous else self.times

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Difference the cumulative hazards, which are not allowed to fall."""
        totals = np.stack(
            [
                self.cumulative_hazard(self.inputs(profiles, np.full(len(profiles), each))[self.columns])
                for each in transitions
            ]
        )
        steps: FloatArray = np.diff(np.maximum.accumulate(totals.clip(0, 1e12), axis=1), axis=1, prepend=0)
        return steps / np.diff(self.inputs.spec.cuts)[:, None] if self.is_continuous else steps


@dataclass(frozen=True, eq=False)
class _Data:
    """One row for each spell and exit, with no negative times."""

    X: pd.DataFrame
    start: FloatArray
    stop: FloatArray
    event: BoolArray
    weight: FloatArray | None
    ids: pd.Index

    def check(self, name: str, takes_entry: bool, takes_weights: bool) -> None:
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
        weight, times = np.ones(len(risk)) if self.weight is None else self.weight, np.unique(self.stop[self.event])
        return np.cumsum(
            count_events(times, self.stop[self.event], weight[self.event])
            / at_risk(times, self.start, self.stop, weight * risk)
        )


def _fit(estimator: Any, task: Task) -> FittedSingleEvent:
    spec, cohort = task.spec, local(task.cohorts, "SingleEvent")
    position, spell = np.nonzero(spec.sources[list(task.transitions), None] == cohort.state)
    segments, transition = cohort.segments, np.array(task.transitions)[position]
    start, stop, cuts = snap(segments.start[spell], segments.stop[spell], spec.cuts)
    inputs = _Inputs(
        spec, task.transitions, task.features, set.union(*columns_handled(estimator, [*task.features, "transition"]))
    )
    X = inputs(cohort.covariates.iloc[spell], transition)
    X = X if inputs.kept else X.loc[:, X.nunique() > 1]
    weight = None if cohort.weight is None else cohort.weight[spell]
    origin = min(spec.cuts[0], 0)
    data = _Data(
        X, start - origin, stop - origin, cohort.outcome[spell] == transition, weight, cohort.ids[cohort.subject[spell]]
    )

    times = np.unique(stop[data.event])
    kinds = {each.__name__ for each in type(estimator).__mro__}
    is_continuous = (
        bool(kinds & {"ParametricRegressionFitter", "ParametricUnivariateFitter"})
        or getattr(estimator, "baseline_estimation_method", "breslow") != "breslow"
    )
    if is_continuous:
        times = cuts
    if X.columns.empty and not is_continuous:  # without covariates, all these models are Nelson-Aalen
        hazard: CumulativeHazard = partial(_proportional, None, data.breslow(np.ones(len(X))))
    else:
        hazard = (_fit_lifelines if "BaseFitter" in kinds else _fit_scikit_survival)(estimator, data, times - origin)
    if is_continuous:
        hazard, times = partial(_from_first, hazard), times[1:]
    return FittedSingleEvent(estimator, inputs, list(X), hazard, times, is_continuous)


def _fit_scikit_survival(estimator: Any, data: _Data, times: FloatArray) -> CumulativeHazard:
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


def _fit_lifelines(estimator: Any, data: _Data, times: FloatArray) -> CumulativeHazard:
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
    if (
        hasattr(estimator, "predict_log_partial_hazard")
        and getattr(estimator, "baseline_estimation_method", "breslow") == "breslow"
    ):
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
