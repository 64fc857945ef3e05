"""The Brier score, for causes and for state occupation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce.core.types import ColumnNames
from pexreduce.errors import DataError
from pexreduce.metrics.evidence import gather_evidence
from pexreduce.metrics.outcomes import followed


def brier_score(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    start: float | None = None,
    strata: ColumnNames = None,
) -> pd.DataFrame:
    """Return the mean squared error of each state's probability. Lower is better.

    Weights estimated from `spells` make up for censoring and late entry, which must not depend on the state, nor on
    any covariate but the `strata`.

    Parameters
    ----------
    predicted : HazardModel or DataFrame
        A fitted model, which predicts from each subject's first state and covariates. Or a frame from any source, with
        `id`, `time`, `estimate`, and `state` for occupation or `cause` for the first exit.
    spells : DataFrame
        Held-out spells.
    times : array-like, optional
        By default, those of the frame.
    start : float, optional
        A landmark: judge only the subjects under observation then, predicted from their record up to it.
    strata : str or list of str, optional
        Covariates on which censoring depends, such as the period of entry. Weights are estimated within their groups,
        and each time is judged on the groups that are still followed then.

    Returns
    -------
    DataFrame
        `state` or `cause`, `time` and `estimate`.

    Examples
    --------
    >>> spells = px.from_competing_risks(pd.DataFrame({"t": [1, 4], "dead": [1, 0]}), time="t", event="dead")
    >>> px.metrics.brier_score(pd.DataFrame({"id": [0, 1], "cause": 1, "time": 2, "estimate": [0.8, 0.4]}), spells)
       cause  time  estimate
    0      1   2.0       0.1
    """
    evidence = gather_evidence(predicted, spells, times, start, strata)
    scores = np.zeros((len(evidence.states), len(evidence.times)))
    for position, time in enumerate(evidence.times):
        for share, outcomes in followed(evidence.strata, time):
            weight, shown = outcomes.at(time)
            errors = (shown[:, None] == evidence.codes) - evidence.predicted[outcomes.subject, :, position]
            scores[:, position] += share * weight @ errors**2
    index = pd.MultiIndex.from_product([evidence.states, evidence.times], names=[evidence.key, "time"])
    return pd.DataFrame({"estimate": scores.ravel()}, index).reset_index()


def integrated_brier_score(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    start: float | None = None,
    strata: ColumnNames = None,
) -> pd.DataFrame:
    """Average `brier_score` from the first to the last of the times, by the trapezoid rule.

    Parameters
    ----------
    predicted, spells, times, start, strata
        As in `brier_score`.

    Returns
    -------
    DataFrame
        `state` or `cause`, and `estimate`.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.GLM("s(time) + age")).fit(spells)
    >>> px.metrics.integrated_brier_score(model, spells, range(12, 241, 12)).round(2)
       state  estimate
    0      0      0.17
    1      1      0.17
    """
    scores = brier_score(predicted, spells, times, start=start, strata=strata)
    at = scores["time"].unique()
    if len(at) < 2:
        raise DataError("An integrated score needs two or more times. Use brier_score for one.")
    means = np.trapezoid(scores["estimate"].to_numpy().reshape(-1, len(at)), at) / np.ptp(at)
    return scores.iloc[:: len(at), :1].assign(estimate=means).reset_index(drop=True)


def brier_scorer(times: ArrayLike, *, start: float | None = None, strata: ColumnNames = None) -> Callable[..., float]:
    """Make a scikit-learn scorer: minus the integrated Brier score, averaged over the states.

    Parameters
    ----------
    times, start, strata
        As in `brier_score`.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> scorer = px.metrics.brier_scorer([60, 120])
    >>> scores = cross_val_score(px.HazardModel(px.GLM("age")), spells, cv=px.SubjectKFold(), scoring=scorer)
    >>> float(scores.mean().round(1))
    -0.2
    """
    return partial(_negative_brier, times=times, start=start, strata=strata)


def _negative_brier(model: Any, spells: pd.DataFrame, y: None = None, *, times: ArrayLike, **options: Any) -> float:
    score = brier_score if np.size(times) == 1 else integrated_brier_score
    return -float(score(model, spells, times, **options)["estimate"].mean())
