"""Any scikit-learn regressor or Pipeline as a learner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from pexreduce._runtime.frames import side_by_side
from pexreduce._runtime.parts import local
from pexreduce.core.spec import TRANSITION_COLUMNS, Spec
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.boosting import LightGBM
from pexreduce.learners.level_check import check_level
from pexreduce.learners.thinning import training_rows
from pexreduce.learners.wrappers.bagging import SubjectBagging
from pexreduce.learners.wrappers.inputs import as_numbers, columns_handled, declared_categories, is_from, last_step
from pexreduce.learners.wrappers.vetting import booster_library, vetted
from pexreduce.prediction.source import RateSource
from pexreduce.table.training_data import centring_rates, feature_names

_ADVICE = "Use a Poisson loss, larger leaves or less shrinkage."


class Regressor(Learner):
    """Fits rates relative to each transition's crude rate, with the expected events at that rate as weights.

    This is the Poisson likelihood, in a form that does not depend on the unit of time.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def accepts_missing(self) -> bool:
        """A pipeline may impute; a bare estimator says whether it can cope."""
        return isinstance(self.estimator, Pipeline) or bool(get_tags(self.estimator).input_tags.allow_nan)

    def fit_observed(self, task: Task) -> RateSource:
        """Begin an excess rate from an additive model, since turns alone settle slowly where the excess is small."""
        return super().fit_observed(LightGBM().with_first_shares(task))

    def fit_rates(self, task: Task) -> RateSource:
        """Fit one model for each transition, unless told otherwise or the pipeline names the transition."""
        estimator = vetted(self.estimator, task.spec)
        named, _ = columns_handled(estimator, TRANSITION_COLUMNS)
        stacked = bool(named) if task.stacked == "auto" else task.stacked
        return task.fit_each(lambda own: _fit(clone(estimator), own), stacked)


@dataclass(frozen=True, eq=False)
class FittedRegressor(RateSource):
    """An estimator with the layout of its input."""

    estimator: Any
    spec: Spec
    features: tuple[str, ...]
    is_stacked: bool
    crude: FloatArray  # (transitions, cells)

    def inputs(self, covariates: pd.DataFrame, row: IntArray, transition: IntArray, cell: IntArray) -> pd.DataFrame:
        """Return the estimator's frame. Columns that its pipeline names are as in the table; the rest are numbers."""
        spec = self.spec
        named, by_type = columns_handled(self.estimator, [*spec.transition_frame, *spec.cell_frame, *self.features])
        of_transition = [
            name for name in spec.transition_frame if name in named or (name == "transition" and self.is_stacked)
        ]
        cuts_of = {axis.name: axis.cuts for axis in spec.axes}
        clocks = spec.cell_frame[[name for name in spec.cell_frame if name in named or name in cuts_of]]
        clocks = clocks.assign(
            **{
                name: _rounded((clocks[name] - cuts[0]) / np.ptp(cuts))
                for name, cuts in cuts_of.items()
                if name not in named
            }
        )
        parts = (
            (spec.transition_frame[of_transition], transition),
            (clocks, cell),
            (covariates[list(self.features)], row),
        )
        frame = side_by_side(*((as_numbers(part, named | by_type), rows) for part, rows in parts))
        if is_from(self.estimator, "catboost"):  # its categories must be text, and none may be missing
            declared = declared_categories(self.estimator) & set(frame)
            frame = frame.assign(**{name: frame[name].astype("string").fillna("").astype(object) for name in declared})
        return (
            frame.set_axis(feature_names(list(frame)), axis=1)
            if booster_library(self.estimator) and not named
            else frame
        )

    def relative_rates(self, inputs: pd.DataFrame) -> FloatArray:
        """Predict the rates as multiples of the crude ones."""
        library = booster_library(self.estimator)
        raw: dict[str, dict[str, Any]] = {
            "lightgbm": {"raw_score": True},
            "xgboost": {"output_margin": True, "base_margin": np.zeros(len(inputs))},
        }
        with config_context(enable_metadata_routing=False):
            predicted = np.asarray(self.estimator.predict(inputs, **raw.get(library, {})), dtype=float).ravel()
        predicted = np.exp(predicted) if library else np.where(np.abs(predicted) < 1e-12, 0, predicted)
        if not ((predicted >= 0) & (predicted < np.inf)).all():
            name = type(last_step(self.estimator)[0]).__name__
            raise DataError(
                f"{name} predicts negative or non-finite rates, such as {predicted.min():.3g}. Use a model with a "
                "Poisson loss or a log link."
            )
        return predicted

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Predict a row for each transition, cell and profile."""
        cell, row = np.divmod(np.arange(self.spec.n_cells * len(profiles)), len(profiles))
        rates = [
            self.crude[each, cell] * self.relative_rates(self.inputs(profiles, row, np.full(len(row), each), cell))
            for each in transitions
        ]
        return np.reshape(rates, (len(transitions), self.spec.n_cells, len(profiles)))


def _fit(estimator: Any, task: Task) -> FittedRegressor:
    cohort = local(task.cohorts, "A scikit-learn regressor")
    rows = training_rows(cohort, task.totals, dict.fromkeys(task.transitions, np.inf), np.random.default_rng(0))
    names_clocks = any(columns_handled(estimator, [*task.spec.cell_frame])[0])
    events, exposure = task.totals / task.mean_weight
    crude = centring_rates(events, exposure, with_bursts=not names_clocks)
    fitted = FittedRegressor(estimator, task.spec, task.features, len(task.transitions) > 1, crude)
    inputs = fitted.inputs(cohort.covariates, rows.spell, rows.transition, rows.cell)
    expected = _rounded(rows.exposure * crude[rows.transition, rows.cell])
    weight = cohort.weights[rows.spell]
    (final, prefix), library = last_step(estimator), booster_library(estimator)
    y: FloatArray = rows.event / expected
    arguments: dict[str, np.ndarray] = {"sample_weight": expected * weight}
    if isinstance(final, SubjectBagging):
        arguments["subject"] = cohort.subject[rows.spell]
    if library:
        y = rows.event
        arguments = {
            "sample_weight": weight,
            "init_score" if library == "lightgbm" else "base_margin": np.log(expected),
        }
    with config_context(enable_metadata_routing=False):
        if getattr(final, "early_stopping", None) is True and has_fit_parameter(final, "X_val") and not prefix:
            held = np.random.default_rng(len(cohort)).random(len(cohort.ids))[cohort.subject[rows.spell]] < (
                final.validation_fraction or 0.1
            )
            kept = arguments["sample_weight"]
            estimator.fit(
                inputs[~held], y[~held], kept[~held], X_val=inputs[held], y_val=y[held], sample_weight_val=kept[held]
            )
        elif getattr(final, "early_stopping", None) is True:
            raise DataError(
                f"{type(final).__name__} would split a subject's rows to stop early. Set early_stopping=False, or use "
                "px.LightGBM."
            )
        else:
            estimator.fit(inputs, y, **{prefix + name: values for name, values in arguments.items()})
    check_level(task, fitted, _ADVICE)
    return fitted


def _rounded(values: Any) -> FloatArray:
    """Drop the last bits, in which a change of unit shows, so that it cannot break a tree's ties."""
    fraction, exponent = np.frexp(np.asarray(values))
    rounded: FloatArray = np.ldexp(np.round(fraction * 2**34) / 2**34, exponent)
    return rounded
