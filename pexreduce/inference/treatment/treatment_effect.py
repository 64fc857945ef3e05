"""`treatment_effect`: from a model and spells to a contrast between two arms."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import grouping_columns
from pexreduce.core.covariates import Covariate
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap_to
from pexreduce.core.types import ColumnNames, FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, listing
from pexreduce.inference.cohorts import counted_stays
from pexreduce.inference.treatment.cross_fitting import assign_folds, cross_fit
from pexreduce.inference.treatment.dropout import CensoringWeights, Periods, read_censoring_model, relative_risks
from pexreduce.inference.treatment.one_step import OUTCOMES, OneStep
from pexreduce.inference.treatment.overlap import LARGEST_WEIGHT, treatment_weights, warn_of_dropout
from pexreduce.inference.treatment.propensity import propensities
from pexreduce.inference.treatment.trajectories import Trajectories, at_baseline
from pexreduce.model import HazardModel
from pexreduce.prediction.condition import read_times
from pexreduce.prediction.long_frames import long_frame, state_keys
from pexreduce.prediction.uncertainty import check_level, normal_quantile


@any_frame
def treatment_effect(
    model: HazardModel,
    spells: pd.DataFrame,
    treatment: str,
    times: ArrayLike,
    ci: float = 0.95,
    *,
    contrast: Literal["difference", "ratio"] | None = "difference",
    outcome: Literal["probability", "time_in_state"] = "probability",
    covariates: ColumnNames = None,
    treatment_model: Any = None,
    censoring_model: Any = None,
    folds: int = 3,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Compare what would happen if everybody had the second value of a baseline treatment, and the first.

    The estimate is cross-fitted and doubly robust: it is right if the rates are, or if the models of treatment and
    censoring both are. So it does not inherit a learner's shrinkage, and its intervals need no bootstrap. It is causal
    only if the covariates hold all that drives both the outcome and the treatment or censoring.

    Parameters
    ----------
    model : HazardModel
        With any learner. Only its settings are used: it is fitted afresh to each fold.
    spells : DataFrame
        With everybody followed from the same time. Covariates are read from each subject's first row, and case
        weights are sampling weights.
    treatment : str
        A column with two values. The first, in sorted order or that of its categories, is the reference.
    times : array-like
        When to compare.
    ci : float, default 0.95
        The level of the limits.
    contrast : {"difference", "ratio", None}, default "difference"
        None gives each arm's own value.
    outcome : {"probability", "time_in_state"}, default "probability"
        The probability of each state, or the expected time in it since baseline.
    covariates : list of str, optional
        What treatment and censoring may depend on. By default, the model's features.
    treatment_model : classifier, float or str, optional
        A scikit-learn classifier; or the known chance of the second value, as a number or a column. By default a
        mixture of logistic regressions and boosted trees.
    censoring_model : learner or HazardModel, optional
        For the rate of censoring in each state. By default `LightGBM`.
    folds : int, default 3
        1 does without cross-fitting, which is safe only for small parametric models.
    random_state : int, default 0
        The seed of the folds.

    Returns
    -------
    DataFrame
        ``state, time, estimate, se, lower, upper, p_value``. Without a contrast, the treatment's column comes first
        and there is no p-value.

    Warns
    -----
    DataWarning
        If many subjects have little chance of one of the arms, or of staying under observation.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.GLM("s(time) + sex + age"))
    >>> px.treatment_effect(model, spells, "sex", [120]).query("state == 1").round(1)
       state   time  estimate   se  lower  upper  p_value
    1      1  120.0       0.1  0.0    0.1    0.2      0.0
    """
    check_level(ci)
    if outcome not in OUTCOMES or contrast not in ("difference", "ratio", None):
        raise DataError(
            f"Use outcome='probability' or 'time_in_state', and contrast='difference', 'ratio' or None, not "
            f"{outcome!r} and {contrast!r}."
        )
    if not isinstance(model, HazardModel):
        raise DataError(f"model must be a px.HazardModel, not {model!r}. Wrap a learner: px.HazardModel(learner).")
    asked = read_times(times)
    stays = counted_stays(spells, "treatment_effect", getattr(model.expander, "transitions", None))
    levels, arm = _arms(stays, treatment)
    stays = at_baseline(stays, treatment)
    subjects, weight = stays.covariates[stays.is_first].reset_index(drop=True), stays.weights[stays.is_first]
    fold = assign_folds(stays, arm, folds, random_state)

    fits = cross_fit(model, stays.to_frame(), pd.Series(fold, stays.ids))
    spec = fits[0].spec
    paths = Trajectories.of(stays, spec)
    at, place = np.unique(snap_to(asked, np.union1d(paths.start, paths.stop)), return_inverse=True)
    horizon = _horizon(paths, at, stays.start.min(), arm, levels)

    names = fits[0].inputs if covariates is None else grouping_columns(subjects, covariates, "covariates")
    confounders = [name for name in names if name in subjects and name != treatment]
    baseline = subjects.assign(from_state=pd.Categorical(paths.state[paths.is_first])).set_axis(stays.ids)
    first_state = ["from_state"] if len(paths.graph.roots) > 1 else []
    chance = propensities(treatment_model, baseline, [*confounders, *first_state], arm, weight, fold)
    by_treatment = treatment_weights(chance, arm, weight, levels)

    periods = Periods.of(paths, horizon)
    dropout = read_censoring_model(censoring_model, [treatment, *confounders])
    weighted = subjects if stays.weight is None else subjects.assign(case_weight=weight / weight.mean())
    risk = relative_risks(dropout, paths, periods, weighted, fold, horizon)
    by_censoring = CensoringWeights.of(paths, periods, risk, arm, weight, LARGEST_WEIGHT)
    warn_of_dropout(by_censoring.at_stops(paths)[np.append(paths.is_first[1:], True)], weight, horizon)

    estimator = OneStep(OUTCOMES[outcome], paths, stays.start.min(), at, by_treatment, by_censoring)
    arms = [subjects.assign(**{treatment: levels.array.take(np.full(len(arm), own))}) for own in (0, 1)]
    scores = estimator.scores(fits, fold, arms)

    columns = _summarise(scores[:, :, place], weight / weight.sum(), contrast, ci)
    if contrast:
        return long_frame({}, state_keys(spec.states), asked, columns)
    bound = OUTCOMES[outcome].worth(asked - stays.start.min())
    columns |= {name: columns[name].clip(0, bound) for name in ("estimate", "lower", "upper")}
    return long_frame({treatment: levels}, state_keys(spec.states), asked, columns)


def _arms(stays: Stays, treatment: str) -> tuple[pd.Series, IntArray]:
    """Return the treatment's two values, and each subject's position among them."""
    column = grouping_columns(stays.covariates, [treatment], "treatment")[treatment]
    if column.hasnans:
        raise broken_rule(f"{treatment!r} is missing", stays.row_ids(column.isna().to_numpy()), "Drop these subjects.")
    Covariate.of(column).check_text(treatment)
    arm, levels = pd.factorize(column, sort=True)
    if len(levels) != 2:
        raise DataError(f"The treatment must have two values, and {treatment!r} has {listing(levels)}. Select two.")
    return pd.Series(levels, name=treatment), arm[stays.is_first]


def _horizon(paths: Trajectories, times: FloatArray, origin: float, arm: IntArray, levels: pd.Series) -> float:
    """Return the time up to which subjects must be observed, and refuse times that the data do not reach."""
    if times[0] < origin:
        raise DataError(f"Time {times[0]:g} lies before the baseline, {origin:g}. Ask for later times.")
    horizon = float(times[-1] if paths.spec.steps is None else paths.spec.steps.floor(times[-1]))
    for number, level in enumerate(levels):
        rows = arm[paths.subject] == number
        end = paths.stop[rows].max()
        if end < horizon and (paths.target[rows & (paths.stop == end)] < 0).any():
            raise DataError(f"Nobody with {levels.name} {level!r} is followed beyond {end:g}. Ask for earlier times.")
    return horizon


def _summarise(scores: FloatArray, shares: FloatArray, contrast: str | None, ci: float) -> dict[str, FloatArray]:
    """Average scores of shape (arms, states, times, subjects), and compare the arms by the delta method."""
    means = scores @ shares
    means[np.abs(means) < 1e-12 * np.abs(means).sum(axis=1, keepdims=True)] = 0
    influence = (scores - means[..., None]) * shares
    if contrast == "ratio":  # on the log scale
        means = np.where(means > 0, means, np.nan)
        means, influence = np.log(means), influence / means[..., None]
    if contrast:
        means, influence = means[1] - means[0], influence[1] - influence[0]
    se = np.linalg.norm(influence, axis=-1)
    margin = normal_quantile(ci) * se
    columns = {"estimate": means, "se": se, "lower": means - margin, "upper": means + margin}
    if contrast == "ratio":
        columns = {name: np.exp(values) for name, values in columns.items()} | {"se": np.exp(means) * se}
    if contrast:
        columns["p_value"] = 2 * ndtr(-np.abs(means) / np.maximum(se, 1e-12))
    return columns
