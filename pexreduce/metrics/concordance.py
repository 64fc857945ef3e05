"""Discrimination: the time-dependent concordance (Uno's, and Wolbers' for competing risks) and AUC.

Both are weighted shares of pairs of a case i and a control j in which the case had the higher prediction,

    sum of v_i v_j ([p_i > p_j] + [p_i = p_j] / 2)  /  sum of v_i v_j,

with the shares v of `outcomes`. For the AUC at t, the cases are in the state at t, the controls are not, and both
count by v(t). For the concordance, the cases entered the state at some u <= t, the controls are not in it at u, and
both count by v(u). One sweep through time keeps the controls' weights in a Fenwick tree over the ranks of p. It
serves several *samples* at once: weightings of the same strata, as the bootstrap makes them.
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
    statistic: Callable[[list[list[Stratum]], int, float, IntArray], FloatArray], held_out: HeldOut, ci: float | None
) -> pd.DataFrame:
    """Report a statistic of the predictions' ranks for each state and time."""
    shape = held_out.predicted.shape[1:]
    ranks = {cell: np.unique(held_out.predicted[:, *cell], return_inverse=True)[1] for cell in np.ndindex(shape)}

    def measure(samples: list[list[Stratum]]) -> FloatArray:
        values = [
            statistic(samples, held_out.codes.item(state), held_out.times.item(time), rank)
            for (state, time), rank in ranks.items()
        ]
        return np.transpose(values).reshape(len(samples), *shape)

    return held_out.report_together(measure, ci)


def _auc(samples: list[list[Stratum]], state: int, time: float, rank: IntArray) -> FloatArray:
    def of_sample(strata: list[Stratum]) -> float:
        subject, shares, outcome = sample_at(strata, time)
        is_case = outcome == state
        cases, controls = (sum_by(rank[subject], shares * own, len(rank)) for own in (is_case, ~is_case))
        pairs = cases.sum() * controls.sum()
        return float(cases @ (controls.cumsum() - controls / 2) / pairs) if pairs > 0 else np.nan

    return np.array([of_sample(strata) for strata in samples])


def _concordance(samples: list[list[Stratum]], cause: int, horizon: float, rank: IntArray) -> FloatArray:
    shares = np.zeros((len(samples[0]), len(samples)))
    for column, strata in zip(shares.T, samples, strict=True):
        for share, each in followed(strata, horizon):
            column[strata.index(each)] = share
    known = [(share, alike) for share, *alike in zip(shares, *samples, strict=True) if share.any()]
    if not known:
        return np.full(len(samples), np.nan)
    cases = []
    for share, alike in known:
        rows = alike[0].rows
        in_order = rows.leaving[1]
        own = in_order[(rows.ends & (rows.after == cause) & (rows.stop <= horizon))[in_order]]
        mass = share * np.transpose([each.mass[own] for each in alike])
        cases.append((rows.stop[own], rank[rows.subject[own]], mass))
    when, case_rank, mass = map(np.concatenate, zip(*cases, strict=True))
    order = np.argsort(when, kind="stable")  # which merges sorted runs
    when, case_rank, mass = when[order], case_rank[order], mass[order]
    below, pairs = np.zeros((2, len(samples)))
    for share, alike in known:
        sums = share * np.einsum("cks,cs->ks", _controls(alike, rank, cause, when, case_rank), mass)
        below, pairs = below + sums[0], pairs + sums[1]
    return below / np.where(pairs > 0, pairs, np.nan)


def _controls(alike: list[Stratum], rank: IntArray, cause: int, when: FloatArray, case_rank: IntArray) -> FloatArray:
    """Return the share of a stratum that are controls ranked below each case, and in all: (cases, 2, samples)."""
    rows, n = alike[0].rows, len(alike)
    own_rank = rank[rows.subject]
    # Ranks within the stratum keep its tree small. A case lies above some of them, and at or above one more or none.
    is_own = np.bincount(own_rank, minlength=len(rank)) > 0
    place = is_own.cumsum()
    bounds = np.column_stack([place[case_rank] - is_own[case_rank], place[case_rank]])
    is_rival = rows.after != cause
    weights = np.column_stack([each.weight for each in alike] + [each.mass * is_rival for each in alike])
    sums = np.zeros((len(when), 2, 2 * n))
    tree = np.zeros((place[-1] + 1, 2 * n))
    _sweep(when, bounds, *rows.entering, *rows.leaving, place[own_rank], weights, tree, sums)
    outlasting, rivals = sums[..., :n], sums[..., n:]
    present = np.where(outlasting[:, 1] > [1e-9 * each.weight.mean() for each in alike], outlasting[:, 1], 0)
    survival = np.transpose([each.survival(when) for each in alike])
    controls: FloatArray = ratio(survival, present)[:, None] * outlasting + rivals
    return controls


@compiled
def _sweep(
    when: FloatArray,
    bounds: IntArray,
    entering: FloatArray,
    by_entering: IntArray,
    leaving: FloatArray,
    by_leaving: IntArray,
    place: IntArray,
    weights: FloatArray,  # (rows, 2 x samples): while a row outlasts the cases, and as a rival once it has left
    tree: FloatArray,  # its row 0, which no place uses, has the sums over all
    sums: FloatArray,
) -> None:
    """Fill `sums`, for cases in order of time: the weights below each, and in all."""
    entered = left = 0
    for case in range(len(when)):
        while entered < len(entering) and entering[entered] < when[case]:
            _add(tree, place, weights, by_entering[entered], 1.0, 0.0)
            entered += 1
        while left < len(leaving) and leaving[left] < when[case]:
            _add(tree, place, weights, by_leaving[left], -1.0, 1.0)
            left += 1
        for last in (bounds[case, 0], bounds[case, 1]):  # the mean of the two sums counts ties as a half
            while last > 0:
                for k in range(tree.shape[1]):
                    sums[case, 0, k] += tree[last, k] / 2
                last -= last & -last
        for k in range(tree.shape[1]):
            sums[case, 1, k] = tree[0, k]


@compiled
def _add(tree: FloatArray, place: IntArray, weights: FloatArray, row: int, outlasting: float, rival: float) -> None:
    node, n = 0, tree.shape[1] // 2
    while node < len(tree):
        for k in range(2 * n):
            tree[node, k] += (outlasting if k < n else rival) * weights[row, k]
        node = node + (node & -node) if node else place[row]
