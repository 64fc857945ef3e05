"""The log-rank test and Gray's test.

At each event time, group g has Y_g at risk and d_g events of one transition; Y and d are their sums. Both tests refer
``U' V^- U`` to a chi-squared distribution whose degrees of freedom are the rank of V.

Log-rank, for equal hazards, with shares p_g = Y_g / Y:

    U_g = sum of (d_g - d p_g),        V = sum of d (Y - d) / (Y - 1) * (diag(p) - p p').

With case weights or recurrent events, V is instead the sum over subjects of the squares of their score residuals.

Gray (1988), for equal cumulative incidences. With S_g the survival and F_g the incidence, h_g = Y_g / S_g(t-) is the
number who would be uncensored had nobody failed, and R_g = h_g (1 - F_g(t-)) the risk set of the subdistribution:

    U_g = sum of (d_g - d R_g / R).

Under the null hypothesis the common incidence has steps dF = d / h. With A = diag(h_g) - h_g h_k / h, and C the sum of
A dF / (1 - F(t-)) over all later times, a step of F_k by the cause moves U by ``A_k + (1 - (1 - F) / S_k) C_k``, and a
step by another cause by ``-(1 - F) / S_k C_k``. V sums their squares, times the variances of those steps.

That is Gray's V, derived for continuous times. Where causes tie, their steps are multinomial, with the covariance
``-dF dF_other / (Y - 1)``, and the two moves have opposite signs, so his V is too small. The covariance is added where
it raises a variance by over 5%. Less than that moves the size by under a point, and V stays the published one.
"""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pexreduce._runtime.arrays import membership
from pexreduce._runtime.boundary import any_frame
from pexreduce.core.counting import RiskSets, is_recurrent, ratio, running_sum
from pexreduce.core.states import transition_column, transition_label
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, ColumnNames, FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, ensure_fits, warn
from pexreduce.inference.cohorts import counted_stays, groups_of

_TIES_MATTER = 0.05
_FEW_GROUPS, _SMALL_GROUP = 10, 10  # more groups than this must have that many subjects on average


@any_frame
def compare_groups(
    spells: pd.DataFrame,
    by: ColumnNames,
    *,
    strata: ColumnNames = None,
    test: Literal["log-rank", "gray"] | None = None,
) -> pd.DataFrame:
    """Test whether groups differ in each transition's hazard (log-rank) and each cause's incidence (Gray).

    Parameters
    ----------
    spells : DataFrame
        From any reader. The log-rank test takes late entry and groups that change over time. With case weights, and
        for a transition that can recur, its variance is robust, clustered by subject.
    by : str or list of str
        The covariates whose values form the groups.
    strata : str or list of str, optional
        Compare groups only within these.
    test : {"log-rank", "gray"}, optional
        By default the log-rank test, and Gray's too for competing risks. Gray's needs a common time of entry, fixed
        groups and no case weights.

    Returns
    -------
    DataFrame
        ``test, transition, statistic, df, p_value``. `df` is 0 and the test missing if no two groups are at risk
        together at an event.

    Examples
    --------
    >>> data = px.datasets.load_mgus2()
    >>> data["cause"] = np.where(data["pstat"], 1, 2 * data["death"])
    >>> px.compare_groups(px.from_competing_risks(data, time="ptime", event="cause"), by="sex").round(3)
           test transition  statistic  df  p_value
    0  log-rank       0->1      0.101   1    0.751
    1  log-rank       0->2     10.986   1    0.001
    2      gray       0->1      1.195   1    0.274
    3      gray       0->2     11.651   1    0.001
    """
    if test not in (None, "log-rank", "gray"):
        raise DataError(f"test={test!r} is unknown. Use 'log-rank' or 'gray', or leave it out for both.")
    stays = counted_stays(spells, "compare_groups")
    (labels, groups), layers = groups_of(stays.covariates, by), groups_of(stays.covariates, strata, "strata")[1]
    if len(groups) < 2:
        raise DataError(f"by={by!r} forms one group, so there is nothing to compare. Name a column that varies.")
    if (is_missing := stays.covariates[labels.columns].isna().any(axis=1).to_numpy()).any():
        raise broken_rule(
            f"by={by!r} is missing", stays.row_ids(is_missing), "Drop these subjects, or name their group."
        )
    if len(groups) > max(_FEW_GROUPS, len(stays.ids) / _SMALL_GROUP):
        raise DataError(
            f"by={by!r} forms {len(groups):,} groups of {len(stays.ids):,} subjects, too small for a chi-square test. "
            "Merge them, band a number with pd.qcut, or test re() in a GLM."
        )
    ensure_fits(
        (stays.target >= 0).sum() * len(groups) ** 2 * 8 * 5,
        f"A comparison of {len(groups):,} groups",
        "Merge them, or band a number with pd.qcut.",
    )
    group = np.empty(len(stays), dtype=np.int64)
    for number, rows in enumerate(groups):
        group[rows] = number

    tests = {"log-rank": _log_rank} if test != "gray" else {}
    if test == "gray" or (test is None and len(stays.transitions) > 1 and _has_one_stay(stays)):
        if not (obstacle := _obstacle_to_gray(stays, [*groups, *layers])):
            tests["gray"] = _gray
        elif test == "gray":
            raise DataError(f"Gray's test does not allow for {obstacle}. Use test='log-rank'.")
        else:
            warn(f"Gray's test is left out, since it does not allow for {obstacle}. Pass test='log-rank' to say so.")
    results = [
        (name, transition_label(pair), *_chi_squared(*score(stays, group, layers, *map(stays.states.index, pair))))
        for name, score in tests.items()
        for pair in stays.transitions
    ]
    frame = pd.DataFrame(results, columns=["test", "transition", "statistic", "df", "p_value"])
    return frame.assign(transition=transition_column(frame["transition"], stays.transitions))


def _has_one_stay(stays: Stays) -> bool:
    return bool((stays.source == stays.source[0]).all() and (stays.target != stays.source).all())


def _obstacle_to_gray(stays: Stays, groups: list[IntArray]) -> str | None:
    if not _has_one_stay(stays):
        return "more than one move a subject, or several initial states"
    if stays.weight is not None:
        return "case weights"
    first_event = stays.stop[stays.target >= 0].min(initial=np.inf)
    if (~stays.adjoins & (stays.start >= first_event)).any():
        return "late entry or gaps"
    if sum(len(np.unique(stays.subject[rows])) for rows in groups) > 2 * len(stays.ids):
        return "groups or strata that change within subjects"
    return None


def _log_rank(
    stays: Stays, group: IntArray, layers: list[IntArray], source: int, target: int
) -> tuple[FloatArray, FloatArray]:
    size, robust = group.max() + 1, stays.weight is not None or is_recurrent(stays)[source, target]
    score, variance, residuals = np.zeros(size), np.zeros((size, size)), np.zeros((len(stays), size * robust))
    for layer in layers:
        rows = layer[stays.source[layer] == source]
        event, weight = stays.target[rows] == target, stays.weights[rows]
        risk_sets = RiskSets.of(np.unique(stays.stop[rows[event]]), stays.start[rows], stays.stop[rows])
        member = group[rows, None] == np.arange(size)
        at_risk, events = _by_group(risk_sets, member, weight, event)
        total, failed = at_risk.sum(axis=1), events.sum(axis=1)
        share = at_risk / total[:, None]
        score += events.sum(axis=0) - failed @ share
        if robust:
            hazard = failed / total
            own = risk_sets.accumulated(hazard[:, None] * share) - member * risk_sets.accumulated(hazard)[:, None]
            own[event] += member[event] - share[risk_sets.left[event] - 1]
            residuals[rows] = own * weight[:, None]
        else:
            spread = failed * ratio(total - failed, total - 1)
            variance += np.diag(spread @ share) - (share.T * spread) @ share
    if robust:
        by_subject = membership(stays.subject, len(stays.ids)) @ residuals
        variance = by_subject.T @ by_subject
    return score, variance


def _gray(
    stays: Stays, group: IntArray, layers: list[IntArray], source: int, target: int
) -> tuple[FloatArray, FloatArray]:
    size = group.max() + 1
    score, variance, from_ties = np.zeros(size), np.zeros((size, size)), np.zeros((size, size))
    for rows in layers:
        moved, cause, ones = stays.target[rows] >= 0, stays.target[rows] == target, np.ones(len(rows))
        risk_sets = RiskSets.of(np.unique(stays.stop[rows[moved]]), stays.start[rows], stays.stop[rows])
        member = group[rows, None] == np.arange(size)
        at_risk, events = _by_group(risk_sets, member, ones, cause)
        others = _by_group(risk_sets, member, ones, moved & ~cause)[1]
        survival = np.cumprod(1 - ratio(events + others, at_risk), axis=0)
        survival_before = np.vstack([np.ones(size), survival])[:-1]
        h = ratio(at_risk, survival_before)
        h_total, failed = h.sum(axis=1, keepdims=True), events.sum(axis=1, keepdims=True)
        exposed = h * (1 - running_sum(ratio(events, h))[:-1])
        score += (events - failed * exposed / exposed.sum(axis=1, keepdims=True)).sum(axis=0)

        step = failed / h_total
        free = 1 - running_sum(step)  # 1 - F, before and after each time
        direct = h[:, :, None] * (np.eye(size) - (h / h_total)[:, None])
        later = running_sum((direct * ratio(step, free[:-1])[..., None])[::-1])[-2::-1]
        odds = ratio(free[1:], survival)
        # Tied events are drawn without replacement.
        own_variance = ratio(step, h) * (1 - ratio(failed - 1, h_total * survival_before - 1))
        other_variance = ratio(others, h**2) * (1 - ratio(others - 1, at_risk - 1))
        by_own, by_other = direct + (1 - odds)[:, None] * later, -odds[:, None] * later
        variance += _products(by_own, own_variance, by_own) + _products(by_other, other_variance, by_other)
        from_ties += _products(by_own, -step * ratio(ratio(others, h), at_risk - 1), by_other)
    from_ties += from_ties.T
    return score, variance + from_ties * (from_ties.diagonal() > _TIES_MATTER * variance.diagonal()).any()


def _products(first: FloatArray, covariance: FloatArray, second: FloatArray) -> FloatArray:
    """Sum over the steps of each time and group. Their effects on U are (times, groups of U, groups)."""
    return np.tensordot(first * covariance[:, None], second, ([0, 2], [0, 2]))


def _by_group(
    risk_sets: RiskSets, member: BoolArray, weight: FloatArray, event: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weights at risk and those of the events: each (times, groups)."""
    at_risk = [risk_sets.sizes(weight * own) for own in member.T]
    events = [risk_sets.events(weight * (own & event)) for own in member.T]
    return np.column_stack(at_risk), np.column_stack(events)


def _chi_squared(score: FloatArray, variance: FloatArray) -> tuple[float, int, float]:
    values, vectors = np.linalg.eigh(variance)
    kept = values > 1e-10 * values.max()
    kept[0] = False  # the scores sum to 0
    if not kept.any():
        return np.nan, 0, np.nan
    statistic = float(((score @ vectors[:, kept]) ** 2 / values[kept]).sum())
    return statistic, int(kept.sum()), float(chdtrc(kept.sum(), statistic))
