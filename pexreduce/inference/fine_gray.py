"""Fine and Gray's model of one cause's cumulative incidence, as weighted spells with a single event.

The subdistribution hazard of a cause is ``dF(t) / (1 - F(t))``: the rate among all who have not had that cause, those
with a competing event included. A subject with a competing event at T therefore stays at risk, with the weight

    w(t) = K(t) / K(T),        K(t) = Y(t) / S(t-),

where Y is the number at risk and S the Kaplan-Meier estimate for all causes. K is proportional to the chance of being
under observation, so these are Fine and Gray's weights and, with late entry, Geskus's.

K changes at every censoring, which would make the rows grow with the square of the subjects. Here time is divided
into a few periods, and each row has the mean of w over the events of the cause that it spans.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import following, latest, runs
from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import differs
from pexreduce.core.counting import RiskSets, ratio, running_sum
from pexreduce.core.states import find_state
from pexreduce.core.stays import Stays
from pexreduce.core.types import ColumnNames, FloatArray, IntArray, State
from pexreduce.errors import DataError, broken_rule, listing
from pexreduce.inference.cohorts import counted_stays, groups_of
from pexreduce.inference.early_entrants import FollowUp


@any_frame
def fine_gray(spells: pd.DataFrame, cause: State, *, strata: ColumnNames = None, periods: int = 12) -> pd.DataFrame:
    """Turn competing risks into weighted spells whose one rate is the subdistribution hazard of a cause.

    Fit them with any learner. A GLM's ratios are then Fine and Gray's, with errors that are robust and clustered by
    subject, and `cif` is the cumulative incidence of the cause.

    Parameters
    ----------
    spells : DataFrame
        Competing risks from one state, with fixed covariates. They may have late entry and case weights.
    cause : label
        The state whose incidence to model.
    strata : str or list of str, optional
        Columns on which censoring or entry depend. By default they depend on nothing.
    periods : int, default 12
        The most rows to add for a subject with a competing event. With as many as the cause has event times, the
        weights are exact at each.

    Returns
    -------
    DataFrame
        Spells with a `case_weight`.

    Examples
    --------
    >>> data = px.datasets.load_mgus2().assign(cause=lambda d: d["pstat"].where(d["pstat"] == 1, 2 * d["death"]))
    >>> spells = px.from_competing_risks(data, time="ptime", event="cause")
    >>> model = px.HazardModel(px.GLM("s(time) + age")).fit(px.fine_gray(spells, cause=1))
    >>> model.summary()[["term", "hazard_ratio"]].tail(1).round(2)
      term  hazard_ratio
    1  age          0.98
    """
    if not isinstance(periods, int | np.integer) or periods < 1:
        raise DataError(f"periods={periods!r} must be a whole number, 1 or more.")
    stays = counted_stays(spells, "fine_gray")
    _check_competing_risks(stays)
    target = find_state(cause, stays.states)
    if not (is_cause := stays.target == target).any():
        raise DataError(f"Nobody has cause {cause!r}. Use one of {listing([each for _, each in stays.transitions])}.")
    own = (np.arange(len(stays)), stays.start, stays.stop, stays.weights)
    added = [_extensions(stays, rows, target, periods) for rows in groups_of(stays.covariates, strata, "strata")[1]]
    row, start, stop, weight = map(np.concatenate, zip(own, *added, strict=True))
    order = np.argsort(row, kind="stable")
    row = row[order]
    return replace(
        stays,
        subject=stays.subject[row],
        states=(stays.states[stays.source[0]], stays.states[target]),
        source=np.zeros_like(row),
        target=np.where(is_cause[row], 1, -1),
        start=start[order],
        stop=stop[order],
        entered=None if stays.entered is None else stays.entered[row],
        weight=weight[order],
        covariates=stays.covariates.take(row).reset_index(drop=True),
    ).to_frame()


def _check_competing_risks(stays: Stays) -> None:
    goes_on = (stays.target >= 0) & ~following(stays.is_first, True)
    if (odd := (stays.source != stays.source[0]) | (stays.target == stays.source) | goes_on).any():
        rule = "fine_gray needs competing risks: a single state, which each subject leaves at most once"
        raise broken_rule(rule, stays.row_ids(odd), "Keep each subject's rows up to their first event.")
    later = np.flatnonzero(~stays.is_first)
    for name, column in stays.covariates.items() if len(later) else ():
        if (changes := differs(column, later, latest(stays.is_first)[later])).any():
            rule = f"Covariates are unknown after a competing event, so they must be fixed, but {name!r} changes"
            repair = "Drop it, keep its baseline value, or model the cause-specific rates."
            raise broken_rule(rule, stays.row_ids(later[changes]), repair)


def _extensions(
    stays: Stays, rows: IntArray, target: int, periods: int
) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
    """Return the rows that follow the competing events of one stratum: their source row, start, stop and weight."""
    stop, weight, moved = stays.stop[rows], stays.weights[rows], stays.target[rows] >= 0
    times = np.unique(np.append(stays.stop[stays.target >= 0], stop.max()))
    times = times[times <= stop.max()]
    risk_sets = RiskSets.of(times, stays.start[rows], stop)
    at_risk = risk_sets.sizes(weight) * (risk_sets.sizes() > 0)
    staying = 1 - ratio(risk_sets.events(weight * moved), at_risk)
    if (staying[:-1] < 1e-9).any() or FollowUp.of(stays, rows).decided_at(-np.inf, np.inf) is not None:
        raise DataError(
            "So few have entered at the time of the first events that these would decide all the weights. Begin later: "
            "keep the rows with stop > t, and raise their start to t."
        )
    observed = at_risk / np.append(1, staying[:-1].cumprod())  # K

    # A row spans times[first:last + 1]. If the cause happens at none of them, all count alike.
    events = np.bincount(np.searchsorted(times, stays.stop[stays.target == target]), minlength=len(times) + 1)[:-1]
    ends, counts = _period_ends(observed, events, periods), events + 1e-6
    competing = np.flatnonzero(moved & (stays.target[rows] != target) & (stop < times[-1]))
    after = risk_sets.left[competing]
    sizes = len(ends) - np.searchsorted(ends, after)
    own, period = np.repeat(np.arange(len(competing)), sizes), runs(len(ends) - sizes, sizes)
    first, last = np.maximum(np.append(0, ends + 1)[period], after[own]), ends[period]
    summed, total = running_sum(counts * observed), running_sum(counts)
    mean = (summed[last + 1] - summed[first]) / (total[last + 1] - total[first])
    source = competing[own]
    return rows[source], times[first - 1], times[last], weight[source] * mean / observed[after[own] - 1]


def _period_ends(observed: FloatArray, events: IntArray, periods: int) -> IntArray:
    """Choose the last time of each period, as a position. Periods are short where K changes and events are many."""
    at = np.flatnonzero(events * (observed > 0))
    change = np.abs(np.diff(np.log(observed[at])))
    ends = at[:-1][change > 1e-9]
    if len(ends) >= periods:  # the error of a period grows with its events times the square of its change
        reached = np.cumsum(np.cbrt(events[at[1:]] * change**2))
        ends = at[np.searchsorted(reached, np.arange(1, periods) / periods * reached[-1])]
    return np.union1d(ends, len(observed) - 1)
