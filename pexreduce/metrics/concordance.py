"""Discrimination: the time-dependent concordance (Uno's, and Wolbers' for competing risks) and AUC.

Both are weighted shares of pairs of a case i and a control j in which the case had the higher prediction,

    sum of v_i v_j ([p_i > p_j] + [p_i = p_j] / 2)  /  sum of v_i v_j,

with the shares v of `outcomes`. For the AUC at t, the cases are in the state at t, the controls are not, and both
count by v(t). For the concordance, the cases entered the state at some u <= t, the controls are not in it at u, and
both count by v(u). One sweep through time keeps the controls' weights in a Fenwick tree over the ranks of p.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.arrays import sum_by
from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.compiling import compiled
from pexreduce.core.counting import ratio
from pexreduce.core.types import ColumnNames, FloatArray, IntArray
from pexreduce.metrics.held_out import HeldOut
from pexreduce.metrics.outcomes import Stratum, followed, sample_at


@any_frame
def concordance(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    start: float | None = None,
    strata: ColumnNames = None,
    censoring: ColumnNames = None,
    ci: float | None = None,
) -> pd.DataFrame:
    """Return how often a subject who met a cause by a time was given a higher probability of it than another.

    The other is anybody who outlasted them, or had met another cause before. Ties in the prediction count a half.
    Pairs are weighted for censoring and late entry; with one cause this is Uno's concordance.

    Parameters
    ----------
    predicted, spells, times, start, strata, censoring, ci
        As in `brier_score`.

    Returns
    -------
    DataFrame
        `state` (the absorbing ones) or `cause`, `time` and `estimate`, which is missing where there are no pairs.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> px.metrics.concordance(px.HazardModel(px.GLM("age")).fit(spells), spells, [120]).round(1)
       state   time  estimate
    0      1  120.0       0.7
    """
    held_out = HeldOut.of(predicted, spells, times, start, strata, censoring)
    absorbing = np.concatenate([each.rows.after[each.rows.ends] for each in held_out.strata])
    return _by_rank(_concordance, held_out.with_states(np.flatnonzero(np.isin(held_out.codes, absorbing))), ci)


@any_frame
def auc(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    start: float | None = None,
    strata: ColumnNames = None,
    censoring: ColumnNames = None,
    ci: float | None = None,
) -> pd.DataFrame:
    """Return how often a subject who is in a state at a time was given a higher probability of it than one who is not.

    This is the area under the cumulative/dynamic ROC curve. Those who met another cause are controls. Ties in the
    prediction count a half, and pairs are weighted for censoring and late entry.

    Parameters
    ----------
    predicted, spells, times, start, strata, censoring, ci
        As in `brier_score`.

    Returns
    -------
    DataFrame
        `state` or `cause`, `time` and `estimate`, which is missing where there are no pairs.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> px.metrics.auc(px.HazardModel(px.GLM("age")).fit(spells), spells, [120]).round(1)
       state   time  estimate
    0      0  120.0       0.8
    1      1  120.0       0.8
    """
    return auc_of(HeldOut.of(predicted, spells, times, start, strata, censoring), ci)


def auc_of(held_out: HeldOut, ci: float | None) -> pd.DataFrame:
    return _by_rank(_auc, held_out, ci)


def concordance_scorer(
    time: float, *, start: float | None = None, strata: ColumnNames = None, censoring: ColumnNames = None
) -> Callable[..., float]:
    """Make a scikit-learn scorer: the concordance at a time, averaged over the absorbing states.

    Parameters
    ----------
    time, start, strata, censoring
        As in `concordance`.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> round(px.metrics.concordance_scorer(120)(px.HazardModel(px.GLM("age")).fit(spells), spells), 1)
    0.7
    """
    return partial(_mean_concordance, time=time, start=start, strata=strata, censoring=censoring)


def _mean_concordance(model: Any, spells: pd.DataFrame, y: None = None, *, time: float, **options: Any) -> float:
    return float(concordance(model, spells, [time], **options)["estimate"].mean())


def _by_rank(
    statistic: Callable[[list[Stratum], int, float, IntArray], float], held_out: HeldOut, ci: float | None
) -> pd.DataFrame:
    """Report a statistic of the predictions' ranks for each state and time."""
    shape = held_out.predicted.shape[1:]
    ranks = {cell: np.unique(held_out.predicted[:, *cell], return_inverse=True)[1] for cell in np.ndindex(shape)}

    def measure(strata: list[Stratum]) -> FloatArray:
        values = [
            statistic(strata, held_out.codes.item(state), held_out.times.item(time), rank)
            for (state, time), rank in ranks.items()
        ]
        return np.reshape(values, shape)

    return held_out.report(measure, ci)


def _auc(strata: list[Stratum], state: int, time: float, rank: IntArray) -> float:
    subject, shares, outcome = sample_at(strata, time)
    cases, controls = (sum_by(rank[subject], shares * own, len(rank)) for own in (outcome == state, outcome != state))
    pairs = cases.sum() * controls.sum()
    return float(cases @ (controls.cumsum() - controls / 2) / pairs) if pairs > 0 else np.nan


def _concordance(strata: list[Stratum], cause: int, horizon: float, rank: IntArray) -> float:
    if not (known := followed(strata, horizon)):
        return np.nan
    cases = []
    for share, each in known:
        own = np.flatnonzero(each.rows.ends & (each.rows.after == cause) & (each.rows.stop <= horizon))
        cases.append((each.rows.stop[own], rank[each.rows.subject[own]], share * each.mass[own]))
    when, case_rank, mass = map(np.concatenate, zip(*cases, strict=True))
    order = np.argsort(when)
    when, case_rank, mass = when[order], case_rank[order], mass[order]
    below, pairs = sum(share * _controls(each, rank, cause, when, case_rank) @ mass for share, each in known)  # type: ignore[misc]
    return float(below / pairs) if pairs > 0 else np.nan


def _controls(stratum: Stratum, rank: IntArray, cause: int, when: FloatArray, case_rank: IntArray) -> FloatArray:
    """Return for each case the share of a stratum that are controls ranked below it, and that are controls."""
    rows = stratum.rows
    own_rank = rank[rows.subject]
    # Ranks within the stratum keep its tree small. Odd places hold its own values, and even ones lie between them.
    is_own = np.bincount(own_rank, minlength=len(rank)) > 0
    place = 2 * is_own.cumsum() - is_own
    # A row outlasts the times after its start and before its stop, and the stop too unless it is absorbed then.
    entering, leaving = rows.start, np.where(rows.ends, np.nextafter(rows.stop, -np.inf), rows.stop)
    rival_mass = stratum.mass * (rows.after != cause)
    sums = np.zeros((4, len(when)))
    _sweep(
        when, place[case_rank], entering, np.argsort(entering), leaving, np.argsort(leaving), place[own_rank],
        stratum.weight, rival_mass, np.zeros((2, place.max() + 2)), sums,
    )  # fmt: skip
    outlasting, rivals = sums[:2], sums[2:]
    present = np.where(outlasting[1] > 1e-9 * stratum.weight.mean(), outlasting[1], 0)
    controls: FloatArray = ratio(stratum.survival(when), present) * outlasting + rivals
    return controls


@compiled
def _sweep(
    when: FloatArray,
    case_place: IntArray,
    entering: FloatArray,
    by_entering: IntArray,
    leaving: FloatArray,
    by_leaving: IntArray,
    place: IntArray,
    weight: FloatArray,
    rival_mass: FloatArray,
    trees: FloatArray,
    sums: FloatArray,
) -> None:
    """Fill `sums`, for cases in order of time: the weight that outlasts each, below it and in all; then the rivals'."""
    entered = left = 0
    outlasting = rivals = 0.0
    for case in range(len(when)):
        while entered < len(place) and entering[by_entering[entered]] < when[case]:
            row = by_entering[entered]
            _add(trees, place[row], weight[row], 0.0)
            outlasting += weight[row]
            entered += 1
        while left < len(place) and leaving[by_leaving[left]] < when[case]:
            row = by_leaving[left]
            _add(trees, place[row], -weight[row], rival_mass[row])
            outlasting -= weight[row]
            rivals += rival_mass[row]
            left += 1
        for last in (case_place[case] - 1, case_place[case]):  # the mean of the two sums counts ties as a half
            while last > 0:
                sums[0, case] += trees[0, last] / 2
                sums[2, case] += trees[1, last] / 2
                last -= last & -last
        sums[1, case], sums[3, case] = outlasting, rivals


@compiled
def _add(trees: FloatArray, place: int, first: float, second: float) -> None:
    while place < trees.shape[1]:
        trees[0, place] += first
        trees[1, place] += second
        place += place & -place
