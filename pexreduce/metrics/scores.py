"""The Brier score and calibration, for causes and for state occupation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce.errors import DataError
from pexreduce.metrics.outcomes import Outcomes, gather_evidence


def brier_score(
    predicted: Any, spells: pd.DataFrame, times: ArrayLike | None = None, *, start: float | None = None
) -> pd.DataFrame:
    """Return the mean squared error of each state's probability. Lower is better.

    Weights estimated from `spells` make up for censoring and late entry, which must not depend on the covariates or
    the state.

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
    evidence = gather_evidence(predicted, spells, times, start)
    stays, codes, scores = evidence.outcomes.stays, np.array(evidence.codes()), []
    for position, time in enumerate(evidence.times):
        weight, state = evidence.outcomes.at(time)
        happened = state[:, None] == codes
        if evidence.key == "cause":
            happened &= (evidence.outcomes.ends & (stays.stop <= time))[:, None]
        scores.append(weight @ (happened - evidence.predicted[stays.subject, :, position]) ** 2)
    index = pd.MultiIndex.from_product([evidence.states, evidence.times], names=[evidence.key, "time"])
    return pd.DataFrame({"estimate": np.transpose(scores).ravel()}, index).reset_index()


def integrated_brier_score(
    predicted: Any, spells: pd.DataFrame, times: ArrayLike | None = None, *, start: float | None = None
) -> pd.DataFrame:
    """Average `brier_score` from the first to the last of the times, by the trapezoid rule.

    Parameters
    ----------
    predicted, spells, times, start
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
    scores = brier_score(predicted, spells, times, start=start)
    at = scores["time"].unique()
    if len(at) < 2:
        raise DataError("An integrated score needs two or more times. Use brier_score for one.")
    means = np.trapezoid(scores["estimate"].to_numpy().reshape(-1, len(at)), at) / np.ptp(at)
    return scores.iloc[:: len(at), :1].assign(estimate=means).reset_index(drop=True)


def brier_scorer(times: ArrayLike, *, start: float | None = None) -> Callable[..., float]:
    """Make a scikit-learn scorer: minus the integrated Brier score, averaged over the states.

    Parameters
    ----------
    times, start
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
    return partial(_negative_brier, times=times, start=start)


def _negative_brier(
    model: Any, spells: pd.DataFrame, y: None = None, *, times: ArrayLike, start: float | None
) -> float:
    score = brier_score if np.size(times) == 1 else integrated_brier_score
    return -float(score(model, spells, times, start=start)["estimate"].mean())


def calibration(
    predicted: Any, spells: pd.DataFrame, times: ArrayLike | None = None, *, bins: int = 10, start: float | None = None
) -> pd.DataFrame:
    """Compare predicted with observed probabilities, in groups of subjects with similar predictions.

    Parameters
    ----------
    predicted, spells, times, start
        As in `brier_score`.
    bins : int, default 10
        The number of groups, of equal size where ties allow.

    Returns
    -------
    DataFrame
        `state` or `cause`, and ``time, predicted, observed, subjects``. `observed` is estimated within the group, and
        is missing if its follow-up has ended.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.GLM("s(time) + s(age)")).fit(spells)
    >>> px.metrics.calibration(model, spells, [120], bins=2).query("state == 1").round(1)
       state   time  predicted  observed  subjects
    2      1  120.0        0.4       0.4       ...
    3      1  120.0        0.8       0.8       ...
    """
    evidence, rows = gather_evidence(predicted, spells, times, start), []
    stays, ends = evidence.outcomes.stays, evidence.outcomes.ends
    for number, (state, code) in enumerate(zip(evidence.states, evidence.codes(), strict=True)):
        for time, values in zip(evidence.times, evidence.predicted[:, number].T, strict=True):
            group = np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
            for each in np.unique(group):
                own = group[stays.subject] == each
                outcomes = Outcomes(stays.take(own), ends[own])
                weight, shown = outcomes.at(time)
                happened = (shown == code) & (evidence.key == "state" or outcomes.ends & (outcomes.stays.stop <= time))
                mean = np.average(values[group == each], weights=outcomes.weight[outcomes.stays.is_first])
                rows.append(
                    (state, time, mean, weight @ happened if weight.sum() > 1 - 1e-6 else np.nan, (group == each).sum())
                )
    return pd.DataFrame(rows, columns=[evidence.key, "time", "predicted", "observed", "subjects"])
