"""The Brier score, for causes and for state occupation.

With v_i(t) the share of the subjects that row i stands for (see `outcomes`), and p_ik(t) the predicted probability,

    BS_k(t) = sum over i of v_i(t) * ([i is in state k at t] - p_ik(t))^2.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.boundary import any_frame
from pexreduce.core.types import ColumnNames, FloatArray
from pexreduce.errors import DataError
from pexreduce.metrics.held_out import HeldOut
from pexreduce.metrics.outcomes import Stratum, sample_at


@any_frame
def brier_score(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    start: float | None = None,
    strata: ColumnNames = None,
    censoring: ColumnNames = None,
    ci: float | None = None,
) -> pd.DataFrame:
    """Return the mean squared error of each state's probability. Lower is better.

    Weights estimated from `spells` make up for censoring and late entry, which must not depend on the state. They are
    estimated within strata, and each time is judged on the strata that are still followed then.

    Parameters
    ----------
    predicted : HazardModel or DataFrame
        A fitted model, which predicts from each subject's first state and covariates. Or a frame from any source, with
        `id`, `time`, `estimate`, and `state` for occupation or `cause` for the first exit. Or the `forecast` of
        records that all end at `start`.
    spells : DataFrame
        Held-out spells.
    times : array-like, optional
        By default, those of the frame.
    start : float, optional
        A landmark: judge only the subjects under observation then, predicted from their record up to it. By
        default everybody is judged, from the earliest entry.
    strata : str or list of str, optional
        Covariates whose groups are the strata; ``[]`` pools everybody. By default a tree finds the strata.
    censoring : str or list of str, optional
        The covariates that the tree may use: those on which censoring or entry may depend. By default the model's
        features or, for a frame, its predictions. Name the same ones to give several models the same weights.
    ci : float, optional
        Add `se`, `lower` and `upper`, for the sampling of the held-out subjects and of their weights.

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
    return brier_of(HeldOut.of(predicted, spells, times, start, strata, censoring), ci)


def brier_of(held_out: HeldOut, ci: float | None) -> pd.DataFrame:
    return held_out.report(partial(_squared_errors, held_out), ci)


@any_frame
def integrated_brier_score(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    start: float | None = None,
    strata: ColumnNames = None,
    censoring: ColumnNames = None,
    ci: float | None = None,
) -> pd.DataFrame:
    """Average `brier_score` from the first to the last of the times, by the trapezoid rule.

    Parameters
    ----------
    predicted, spells, times, start, strata, censoring, ci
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
    held_out = HeldOut.of(predicted, spells, times, start, strata, censoring)
    at = held_out.times
    if len(at) < 2:
        raise DataError("An integrated score needs two or more times. Use brier_score for one.")

    def mean_over_time(strata: list[Stratum]) -> FloatArray:
        return np.asarray(np.trapezoid(_squared_errors(held_out, strata), at) / np.ptp(at))[:, None]

    return replace(held_out, times=at[-1:]).report(mean_over_time, ci).drop(columns="time")


def brier_scorer(
    times: ArrayLike, *, start: float | None = None, strata: ColumnNames = None, censoring: ColumnNames = None
) -> Callable[..., float]:
    """Make a scikit-learn scorer: minus the integrated Brier score, averaged over the states.

    Parameters
    ----------
    times, start, strata, censoring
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
    return partial(_negative_brier, times=times, start=start, strata=strata, censoring=censoring)


def _negative_brier(model: Any, spells: pd.DataFrame, y: None = None, *, times: ArrayLike, **options: Any) -> float:
    score = brier_score if np.size(times) == 1 else integrated_brier_score
    return -float(score(model, spells, times, **options)["estimate"].mean())


def _squared_errors(held_out: HeldOut, strata: list[Stratum]) -> FloatArray:
    scores = np.zeros(held_out.predicted.shape[1:])
    for position, time in enumerate(held_out.times):
        subject, shares, outcome = sample_at(strata, time)
        scores[:, position] = (
            shares @ ((outcome[:, None] == held_out.codes) - held_out.predicted[subject, :, position]) ** 2
        )
    return scores
