"""The propensity score: each subject's chance of the second arm, given the baseline covariates.

The default is a small super learner of four candidates: a logistic regression, the same with a spline of each number,
the same with smooth interactions too, and boosted trees that start from the last. Each is cross-fitted, and they are
mixed with the weights that maximise the held-out likelihood.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import SplineTransformer, scale
from sklearn.utils.validation import has_fit_parameter

from pexreduce._runtime.frames import as_floats, grouping_columns
from pexreduce.core.covariates import Covariate, cast_covariates
from pexreduce.core.features import check_values
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, require
from pexreduce.inference.treatment.cross_fitting import training_sets
from pexreduce.learners.wrappers.inputs import as_numbers, columns_handled, last_step

_TREES = {"objective": "binary", "num_leaves": 6, "learning_rate": 0.15, "min_data_in_leaf": 30, "lambda_l2": 5}
_ROUNDS = 60
_BUMPS = 40  # Gaussian kernels, which make the smooth interactions
_MOST_LEVELS = 200  # of a category; the rarer ones are pooled


def propensities(
    model: Any, subjects: pd.DataFrame, covariates: list[str], arm: IntArray, weight: FloatArray, fold: IntArray
) -> FloatArray:
    """Read known chances, or cross-fit the user's classifier or the default. `subjects` is indexed by id."""
    if isinstance(model, str | Real):
        return _known(model, subjects)
    if model is not None and not hasattr(model, "predict_proba"):
        raise DataError(
            f"treatment_model={model!r} must be a classifier with predict_proba, a known chance, or a column of them."
        )
    types = {name: Covariate.of(subjects[name]) for name in covariates}
    frame = cast_covariates(subjects, types, subjects.index.__getitem__)
    check_values(frame, types, subjects.index.__getitem__, accepts_missing=True)
    if not (frame.nunique(dropna=False) > 1).any():
        return np.full(len(arm), np.average(arm, weights=weight))
    weight = weight / weight.mean()
    if model is not None:
        inputs = as_numbers(frame, set().union(*columns_handled(model, covariates)))
        return _held_out(partial(_classify, model, inputs, arm, weight), fold)
    for name, column in frame.select_dtypes("category").items():
        frame[name] = column.cat.set_categories(column.value_counts().index[:_MOST_LEVELS])
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    numbers = imputer.fit_transform(as_numbers(frame).to_numpy())
    return _mixture(_held_out(partial(_candidates, _designs(numbers), arm, weight), fold), arm, weight)


def _known(chance: Any, subjects: pd.DataFrame) -> FloatArray:
    column = grouping_columns(subjects, chance, "treatment_model")[chance] if isinstance(chance, str) else chance
    values = as_floats(pd.to_numeric(pd.Series(column, subjects.index), errors="coerce"))
    if not ((values > 0) & (values < 1)).all():
        raise DataError(f"treatment_model={chance!r} must hold chances of the second arm, above 0 and below 1.")
    return values


def _held_out(predict: Callable[[BoolArray], FloatArray], fold: IntArray) -> FloatArray:
    """Take each subject's predictions from the fit that left out their fold."""
    return np.array([predict(is_used) for is_used in training_sets(fold)])[fold, np.arange(len(fold))]


def _classify(model: Any, inputs: pd.DataFrame, arm: IntArray, weight: FloatArray, is_used: BoolArray) -> FloatArray:
    final, prefix = last_step(model)
    options = {f"{prefix}sample_weight": weight[is_used]} if np.ptp(weight) else {}
    if options and not has_fit_parameter(final, "sample_weight"):
        raise DataError(f"{type(final).__name__} takes no sample_weight, which case weights need. Use another model.")
    inputs = inputs.rename(columns=lambda name: name.replace("[", "=").replace("]", ""))  # boosters refuse brackets
    return np.asarray(clone(model).fit(inputs[is_used], arm[is_used], **options).predict_proba(inputs)[:, 1])


def _designs(numbers: FloatArray) -> list[FloatArray]:
    """Return standardised columns; the same with splines of those that have many values; and those with kernels."""
    numbers = numbers[:, np.ptp(numbers, axis=0) > 0]
    has_many = np.array([len(np.unique(column)) > 5 for column in numbers.T])
    linear = np.where(has_many, scale(numbers), numbers / np.ptp(numbers, axis=0))
    linear -= linear.mean(axis=0)
    curved = linear
    if has_many.any():
        curved = np.hstack([linear, SplineTransformer(knots="quantile").fit_transform(linear[:, has_many])])
    kernels = Nystroem(gamma=0.5 / linear.var(axis=0).sum(), n_components=min(_BUMPS, len(linear)), random_state=0)
    return [linear, curved, np.hstack([curved, 2 * kernels.fit_transform(linear)])]


def _candidates(designs: list[FloatArray], arm: IntArray, weight: FloatArray, is_used: BoolArray) -> FloatArray:
    arm, weight, linear = arm[is_used], weight[is_used], designs[0]
    logits = [
        LogisticRegression(solver="newton-cholesky").fit(design[is_used], arm, weight).decision_function(design)
        for design in (designs[:2] if is_used.all() else designs)
    ]
    if not is_used.all():  # without held-out subjects, nothing would tell when the last two overfit
        lightgbm = require("lightgbm", "all")
        rows = lightgbm.Dataset(linear[is_used], arm, weight=weight, init_score=logits[-1][is_used])
        trees = lightgbm.train(_TREES | {"verbose": -1, "num_threads": 1}, rows, _ROUNDS)
        logits.append(logits[-1] + trees.predict(linear, raw_score=True))
    return np.asarray(expit(np.column_stack(logits)))


def _mixture(chances: FloatArray, arm: IntArray, weight: FloatArray) -> FloatArray:
    """Find the weights of the candidates by the EM algorithm, and mix them."""
    likelihood = np.where(arm[:, None], chances, 1 - chances).clip(min=1e-12)
    shares = np.full(chances.shape[1], 1 / chances.shape[1])
    for _ in range(300):
        shares *= weight / (likelihood @ shares) @ likelihood / len(weight)
    return np.asarray(chances @ shares)
