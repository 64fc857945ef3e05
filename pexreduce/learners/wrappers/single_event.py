"""Survival models for one event, from scikit-survival or lifelines, as learners."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from pexreduce._runtime.parts import local
from pexreduce.core.observation import Steps
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.wrappers.inputs import as_numbers, columns_handled
from pexreduce.learners.wrappers.survival_libraries import (
    Increments,
    Proportional,
    UncutData,
    fit_increments,
    is_continuous,
    is_proportional,
)
from pexreduce.prediction.source import RateSource
from pexreduce.table.imputation import with_drawn_shares

_SMALL_CHANCE = 0.05  # of leaving in a step, on average over the events of each transition


class SingleEvent(Learner):
    """A scikit-survival or lifelines model for each transition, with the other exits as censoring.

    Step functions are brought onto one grid and combined by the product integral. lifelines' parametric models are
    read at the cuts instead, and so are Cox models where many leave in one step, after each move is given a time within
    it. On the forward clock, every stay after the first is a late entry, which scikit-survival's models cannot take.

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

    def fit_observed(self, task: Task) -> RateSource:
        """Fit a step function to the recorded times if its jumps are then chances of moving, and otherwise rates."""
        if task.spec.at_visits:
            raise DataError("SingleEvent needs dated moves, which visits lack. Use px.GLM or px.LightGBM.")
        if task.spec.background:
            raise DataError(
                "SingleEvent takes only whole events, which background= divides. Use px.GLM, px.LightGBM or a "
                "scikit-learn regressor."
            )
        if task.spec.steps and not self._gives_chances(task, task.spec.steps):
            return task.alternate(lambda expected, _: self._fit_each(_drawn(expected), as_rates=True))[1]
        if is_continuous(self.estimator):
            return super().fit_observed(task)
        recorded = task.cohorts.map(lambda each: each if each.window is None else each.with_spent(np.ones(len(each))))
        return self.fit_rates(replace(task, cohorts=recorded))

    def fit_rates(self, task: Task) -> RateSource:
        """Fit on the uncut data."""
        return self._fit_each(task, as_rates=is_continuous(self.estimator))

    def _gives_chances(self, task: Task, steps: Steps) -> bool:
        """Tell whether the product integral of the estimator's jumps is right, as it nearly is where they are small.

        Large chances are not proportional where rates are. Nor do jumps say what happens within a step, or on what
        lattice later stays end.
        """
        if is_continuous(self.estimator):
            return False
        spec, (events, exposure) = task.spec, task.totals
        z = np.equal.outer(spec.sources, spec.sources) @ events * steps.size / exposure.clip(min=1e-300)
        if ((events * z).sum(axis=1) <= _SMALL_CHANCE * events.sum(axis=1)).all():
            return True
        is_markov = not np.isin(spec.targets, spec.sources).any() or (spec.reset is None and steps.moves == "one")
        return is_markov and not (is_proportional(self.estimator) and task.features) and task.rivals is None

    def _fit_each(self, task: Task, as_rates: bool) -> RateSource:
        if len(task.spec.axes) > 1:
            raise DataError("SingleEvent has one clock. Use clock='forward' or 'reset', or px.GLM or px.LightGBM.")
        return task.fit_each(lambda own: _fit(deepcopy(self.estimator), own, as_rates), task.stacked is True)


def _drawn(task: Task) -> Task:
    return replace(task, cohorts=task.cohorts.map(with_drawn_shares))


@dataclass(frozen=True, eq=False)
class _Inputs:
    """The layout of the estimator's frame."""

    spec: Spec
    transitions: tuple[int, ...]
    features: tuple[str, ...]
    kept: set[str]

    def frame(self, covariates: pd.DataFrame, transition: IntArray) -> pd.DataFrame:
        labels = [self.spec.labels[each] for each in self.transitions]
        stacked = (
            {"transition": pd.Categorical(np.array(self.spec.labels)[transition], labels)} if len(labels) > 1 else {}
        )
        return as_numbers(covariates[list(self.features)].assign(**stacked), self.kept, drop_first=True)


@dataclass(frozen=True, eq=False)
class FittedSingleEvent(RateSource):
    """Cumulative hazards at `times`: the event times, or the cuts for a continuous model or one of rates in steps."""

    estimator: Any
    inputs: _Inputs
    columns: list[str]
    increments: Increments
    times: FloatArray
    is_continuous: bool

    @property
    def jump_times(self) -> FloatArray | None:
        """The event times of a step-function model."""
        return None if self.is_continuous else self.times

    @property
    def is_factored(self) -> bool:
        return isinstance(self.increments, Proportional) and not self.is_continuous

    def factors(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> tuple[FloatArray, FloatArray]:
        assert isinstance(self.increments, Proportional)
        risks = np.array([self.increments.risk(frame) for frame in self._frames(profiles, transitions)])
        return np.tile(self.increments.baseline, (len(transitions), 1)), risks

    def _frames(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> list[pd.DataFrame]:
        return [self.inputs.frame(profiles, np.full(len(profiles), each))[self.columns] for each in transitions]

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Return the jumps or, for a continuous model, the mean rate between each two cuts."""
        growth = [self.increments.of(frame) for frame in self._frames(profiles, transitions)]
        steps = growth[0][None] if len(growth) == 1 else np.stack(growth)
        return steps[:, 1:] / np.diff(self.inputs.spec.cuts)[:, None] if self.is_continuous else steps


def _fit(estimator: Any, task: Task, as_rates: bool) -> FittedSingleEvent:
    spec, cohort = task.spec, local(task.cohorts, "SingleEvent")
    position, spell = np.nonzero(spec.sources[list(task.transitions), None] == cohort.state)
    segments, transition = cohort.segments, np.array(task.transitions)[position]
    start, stop, cuts = snap(segments.start[spell], segments.stop[spell], spec.cuts)
    inputs = _Inputs(
        spec, task.transitions, task.features, set.union(*columns_handled(estimator, [*task.features, "transition"]))
    )
    X = inputs.frame(cohort.covariates.iloc[spell], transition)
    X = X if inputs.kept else X.loc[:, X.nunique() > 1]
    weight = None if cohort.weight is None else cohort.weight[spell]
    origin = min(spec.cuts[0], 0)
    data = UncutData(
        X,
        start - origin,
        stop - origin,
        cohort.outcome[spell] == transition,
        weight,
        cohort.ids[cohort.subject[spell]],
        as_rates,
    )

    times = cuts if as_rates else np.unique(stop[data.event])
    increments = fit_increments(estimator, data, times - origin)
    return FittedSingleEvent(estimator, inputs, list(X), increments, times[int(as_rates) :], as_rates)
