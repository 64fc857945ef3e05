"""Hazard ratios between subjects that the user describes in part, or by whole rows of the data."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, column_hint, listing
from pexreduce.learners.fitted_model import FittedModel
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.regression.formula import variables_of


def hazard_ratios(
    fitted: FittedModel, profile: Any, reference: Any, times: ArrayLike | None, keywords: Mapping[str, Any]
) -> pd.DataFrame:
    """Divide the hazards of each profile by those of the one reference."""
    profiles, base = _as_frame(profile), _as_frame(reference)
    if len(base) != 1 or not len(profiles):
        raise DataError("reference must be one subject, and profile one or more.")
    fitted = _as_described(fitted, {*profiles, *base})
    _refuse_unknown_names(fitted, profile, profiles.columns, base.columns)
    _refuse_unknown_names(fitted, reference, base.columns, profiles.columns)
    names = [name for name in fitted.inputs if name in profiles or name in base]
    times = usual_times(fitted) if times is None else times
    options = {"ci": 0.95 if fitted.has_intervals else None, **keywords}

    second = {name: base[name].iloc[0] for name in names if name in base}
    pairs = (
        _pair(fitted, second | {name: profiles[name].iloc[row] for name in names if name in profiles}, second)
        for row in range(len(profiles))
    )
    ratios = [fitted.hazard_ratio(pair, times, **options) for pair in pairs]
    grid = profiles[[name for name in names if name in profiles and _is_grid(profile, profiles, name)]]
    if clashes := [name for name in grid if name in ratios[0]]:
        raise DataError(f"The covariate {listing(clashes)} is named like a column of the result. Rename it.")
    keys = grid.loc[grid.index.repeat(len(ratios[0]))].reset_index(drop=True)
    return pd.concat([keys, pd.concat(ratios, ignore_index=True)], axis=1)


def usual_times(fitted: FittedModel) -> FloatArray:
    """Return the midpoints of the intervals that have data behind them."""
    axis = fitted.spec.axes[0]
    first, last = axis.support
    return axis.midpoints[(first < axis.midpoints) & (axis.midpoints < last)]


def _as_described(fitted: FittedModel, names: set[str]) -> FittedModel:
    """Leave out any background. Hold scales and looked-up values fixed, unless subjects come with their inputs."""
    fitted = fitted.under(None, "net") if fitted.spec.background else fitted
    if (lexis := fitted.spec.lexis) is None:
        return fitted
    is_moving = names.isdisjoint(lexis.columns) and (
        names.issuperset(lexis.inputs) or names & set(lexis.inputs) - set(fitted.plan.features)
    )
    return fitted if is_moving else replace(fitted, spec=replace(fitted.spec, lexis=None))


def _as_frame(subjects: Any) -> pd.DataFrame:
    """Return one row for each subject. Lists in a mapping are crossed."""
    if isinstance(subjects, pd.DataFrame):
        return subjects.reset_index(drop=True)
    if isinstance(subjects, pd.Series):
        return pd.DataFrame([subjects.to_dict()])
    if not isinstance(subjects, Mapping):
        raise DataError(f"Describe a subject by a dict, a Series or a DataFrame, not {type(subjects).__name__}.")
    values = [each if is_list_like(each) else [each] for each in subjects.values()]
    return pd.DataFrame(list(product(*values)), columns=list(subjects))


def _is_grid(profile: Any, profiles: pd.DataFrame, name: str) -> bool:
    return bool(is_list_like(profile[name]) if isinstance(profile, Mapping) else len(profiles) > 1)


def _required(fitted: FittedModel) -> list[str]:
    """List the covariates without which there is no rate. A random effect is 0 without its column."""
    known = fitted.spec.covariates
    return [name for name in fitted.inputs if name not in known or not known[name].is_grouping]


def _refuse_unknown_names(fitted: FittedModel, subject: Any, names: Collection[str], others: Collection[str]) -> None:
    """Refuse names that the model does not use, unless they come with a whole row of the data."""
    covariates = fitted.inputs
    if summaries := [name for name in names if name in fitted.spec.history]:
        raise DataError(f"{listing(summaries)} follows from the path, so it is no covariate to set. Pass path=.")
    unknown = [name for name in names if name not in covariates]
    if (not isinstance(subject, Mapping) or "id" in names) and set(_required(fitted)) <= set(names):
        spellings = {name.casefold() for name in covariates}
        unknown = [name for name in unknown if str(name).strip().casefold() in spellings and name not in others]
    if unknown:
        raise DataError(
            f"The model does not use {listing(unknown)}, so the ratio cannot depend on it. Leave it out, or pass a "
            f"whole row of the data. {column_hint(unknown, covariates, 'covariates')}"
        )


def _pair(fitted: FittedModel, first: dict[str, Any], second: dict[str, Any]) -> pd.DataFrame:
    """Return the two subjects as `newdata`, with a common value for each covariate that is left out and cancels."""
    pair = pd.DataFrame([first, second])
    if "id" in pair and pair["id"].nunique() < 2:  # at equal frailty
        pair = pair.drop(columns="id")
    required = _required(fitted)
    if lacking := [name for name in required if name in first and name not in second]:
        raise DataError(f"reference lacks {listing(lacking)}. Give the value to compare with.")

    glms = [fit for fit in fitted.source.distinct if isinstance(fit, FittedGLM)]
    if len(glms) < len(fitted.source.distinct):  # in other learners anything may interact
        return pair
    differing = {name for name in pair if pair[name].nunique(dropna=False) > 1}
    terms = [variables_of([term]) for fit in glms for estimate in fit.estimates for term in estimate.design.terms]
    inputs, moving = (fitted.spec.lexis.inputs, fitted.spec.lexis.columns) if fitted.spec.lexis else ([], ())
    differing.update(() if differing.isdisjoint(inputs) else moving)
    involved = {name for term in terms if differing & set(term) for name in term}.union(inputs)
    if lacking := [name for name in required if name in involved and name not in pair]:
        raise DataError(
            f"The ratio depends on {listing(lacking)}, which counts a term with a covariate that differs. Give its "
            "value in reference."
        )
    blank = [name for name in required if name not in pair or pair[name].isna().any()]
    cancelling = [name for name in blank if name not in involved]
    usual = {**fitted.plan.typical, **_usual_spell(glms)} if cancelling else {}  # a loaded model has no spells
    return pair.assign(**{name: usual[name] for name in cancelling})


def _usual_spell(glms: list[FittedGLM]) -> dict[str, Any]:
    """Return the covariates of the sampled spell with the most common values, whose rates are surely estimable."""
    usual: dict[str, Any] = {}
    for frame in (each for fit in glms for each in fit.sample.values() if each.size):
        counts = frame.apply(lambda column: column.groupby(column, observed=True).transform("size"))
        usual |= frame.loc[[np.log(counts).sum(axis=1).idxmax()]].to_dict("records")[0]
    return usual
