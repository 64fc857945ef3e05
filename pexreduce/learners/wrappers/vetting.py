"""Which regressors suit a Poisson table, and with which settings."""

import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from pandas.api.types import is_list_like
from sklearn.base import clone, is_classifier
from sklearn.ensemble import BaggingRegressor
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import has_fit_parameter

from pexreduce.core.spec import Spec
from pexreduce.errors import DataError, warn
from pexreduce.learners.boosting.lightgbm import checked_params
from pexreduce.learners.wrappers.bagging import SubjectBagging
from pexreduce.learners.wrappers.inputs import columns_handled, is_from, last_step

_COLUMN_SETTINGS = (
    *("monotone_constraints", "monotone_constraint", "mc", "monotonic_cst", "interaction_constraints"),
    *("interaction_cst", "categorical_features", "categorical_feature", "feature_weights", "feature_contri"),
    "cat_features",
)


def vetted(estimator: Any, spec: Spec) -> Any:
    """Return a copy whose settings suit a Poisson table, or refuse the estimator."""
    if is_from(estimator, "catboost"):
        estimator = _with_catboost_settings(deepcopy(estimator))
    final, _ = last_step(estimator := clone(estimator))
    name = type(final).__name__
    params = final.get_params(deep=False)
    library = booster_library(estimator)
    if "cv" in params:
        raise DataError(
            f"{name} would split a subject's rows. Tune the HazardModel instead, with cv=px.SubjectKFold()."
        )
    if is_classifier(final) or not has_fit_parameter(final, "sample_weight"):
        raise DataError(
            f"{name} is not a regressor that takes sample_weight, so it would ignore the exposure. Use another."
        )
    if isinstance(final, BaggingRegressor):
        return _with_last_step(estimator, _by_subject(params, spec))
    by_position = [key for key in _COLUMN_SETTINGS if _has_positions(params.get(key))]
    if by_position and not any(columns_handled(estimator, [*spec.cell_frame])[0]):  # else the user laid them out
        raise DataError(
            f"{name} also sees columns for the clocks and for the levels of categories, so {by_position[0]}= by "
            "position would miss your features. Use px.LightGBM or px.XGBoost, whose constraints count only these."
        )
    if library and any(value for key, value in params.items() if key.startswith("early_stopping")):
        raise DataError(f"{name} has no held-out subjects to stop early on. Use px.LightGBM or px.XGBoost, which do.")
    if library == "lightgbm":
        given = checked_params(params)
        final.set_params(
            objective="poisson", max_bin=max(given.get("max_bin", 255), spec.n_intervals + 2), min_data_in_bin=1
        )
        final.set_params(**({} if "verbosity" in given else {"verbosity": -1}))
    elif library == "xgboost":
        if params["objective"] not in ("count:poisson", "reg:squarederror"):
            raise DataError("XGBoost's objective must be 'count:poisson' here. Leave it out.")
        final.set_params(
            objective="count:poisson", base_score=1.0, max_bin=max(params["max_bin"] or 256, 2 * spec.n_intervals)
        )
    if params.get("loss") == "poisson" and params.get("l2_regularization") == 0:
        # A leaf moves by (observed - expected) / (expected + this), and without it runs off where few are expected.
        final.set_params(l2_regularization=1.0)
    if params.get("early_stopping") == "auto":
        final.set_params(early_stopping=False)
    if params.get("max_bins", np.inf) < spec.n_intervals:
        warn(
            f"{name} has {params['max_bins']} bins for {spec.n_intervals} intervals, so some will share a rate. Use "
            "fewer cuts.",
            UserWarning,
        )
    if params.get("bootstrap"):
        warn(
            f"{name} is fitted with bootstrap=False, because drawing weighted rows loses events. Vary its trees with "
            "max_features < 1.",
            UserWarning,
        )
        final.set_params(bootstrap=False, oob_score=False, max_samples=type(final)().max_samples)
    if name == "PoissonRegressor" and params["alpha"] == 1:
        warn(
            "PoissonRegressor's default alpha=1 halves typical effects. Use alpha=0, solver='newton-cholesky' for "
            "none.",
            UserWarning,
        )
    return estimator


def _with_catboost_settings(estimator: Any) -> Any:
    final, _ = last_step(estimator)
    given = final.get_params()
    defaults = {"loss_function": "Poisson", "allow_writing_files": False}
    if not {"verbose", "silent", "logging_level"} & set(given):
        defaults["verbose"] = False
    if "objective" in given:
        del defaults["loss_function"]
    # Its constructor fills in RMSE, which gives negative rates.
    final.set_params(**{name: value for name, value in defaults.items() if given.get(name, "RMSE") == "RMSE"})
    if "cat_features" in given:
        final.set_params(cat_features=tuple(given["cat_features"]))  # scikit-learn cannot clone it with a list
    return estimator


def _by_subject(params: dict[str, Any], spec: Spec) -> SubjectBagging:
    base = DecisionTreeRegressor() if params["estimator"] is None else params["estimator"]
    if params["oob_score"]:
        raise DataError("An out-of-bag score on the table's rows says nothing of the fit. Use px.SubjectKFold.")
    if isinstance(base, Pipeline | BaggingRegressor):
        raise DataError(
            f"BaggingRegressor cannot pass the exposure through a {type(base).__name__}. Give it a plain regressor, "
            "and put any transformers in a Pipeline before it."
        )
    return SubjectBagging(**params | {"estimator": vetted(base, spec)})


def _with_last_step(estimator: Any, final: Any) -> Any:
    _, prefix = last_step(estimator)
    return estimator.set_params(**{prefix.removesuffix("__"): final}) if prefix else final


def _has_positions(setting: Any) -> bool:
    """Tell whether a setting gives its columns by position, as (1, -1), [[0], [1]] and "(1,-1)" do."""
    if isinstance(setting, str):
        return bool(re.fullmatch(r"[-\s,()\[\]]*\d[-\s,()\[\]\d]*", setting))
    if isinstance(setting, Mapping) or not is_list_like(setting):
        return False
    return any(_has_positions(each) if is_list_like(each) else not isinstance(each, str) for each in setting)


def booster_library(estimator: Any) -> str:
    """Name the booster library that takes true offsets, if the estimator is from one."""
    return next((name for name in ("lightgbm", "xgboost") if is_from(estimator, name)), "")
