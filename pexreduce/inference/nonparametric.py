"""Estimates without a model: Aalen-Johansen, times in state, Nelson-Aalen and numbers at risk."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import shortest_path

from pexreduce._runtime.boundary import any_frame
from pexreduce.core.counting import at_risk, is_recurrent, ratio, running_sum
from pexreduce.core.states import find_state, transition_column, transition_label
from pexreduce.core.stays import Stays
from pexreduce.core.types import STEPPED, BoolArray, ColumnNames, IntArray, State
from pexreduce.errors import DataError
from pexreduce.inference.cohorts import Cohorts
from pexreduce.inference.limits import probability_limits, rate_limits
from pexreduce.inference.product_limit import Probabilities, TimesInState, effective_subjects
from pexreduce.prediction.long_frames import long_frame, state_keys


@any_frame
def aalen_johansen(
    spells: pd.DataFrame,
    times: ArrayLike,
    start: float | None = None,
    by: ColumnNames = None,
    ci: float | None = None,
    landmark: bool = False,
    *,
    from_state: State | None = None,
) -> pd.DataFrame:
    """Estimate transition probabilities without a model, with late entry and exact ties.

    Parameters
    ----------
    spells : DataFrame
        From any reader.
    times : array-like
        On the forward clock.
    start : float, optional
        When subjects are known to be in `from_state`. By default the earliest entry. If a handful of early entrants
        would decide the curve, the error names a later start.
    by : str or list of str, optional
        Covariates whose groups are estimated apart.
    ci : float, optional
        Add `se`, and `lower` and `upper` at this level on the log-log scale. The error is of Greenwood's type; with
        case weights or a landmark it is robust, clustered by subject. An estimate of 0 or 1 gets exact binomial limits.
    landmark : bool, default False
        Use only the subjects seen in `from_state` at `start`, which needs no Markov assumption. A state that nobody
        is in then has no rows.
    from_state : label, optional
        By default, every state that anybody of the group is at risk in.

    Returns
    -------
    DataFrame
        The `by` columns and ``from_state, state, time, estimate``.

    Examples
    --------
    >>> data = pd.DataFrame({"t": [1, 2, 2, 4], "cause": [1, 2, 0, 1]})
    >>> spells = px.from_competing_risks(data, time="t", event="cause")
    >>> px.aalen_johansen(spells, [3])
      from_state state  time  estimate
    0          0     0   3.0      0.50
    1          0     1   3.0      0.25
    2          0     2   3.0      0.25
    """
    cohorts = Cohorts.of(spells, times, start, by, "aalen_johansen")
    return _stepped(_by_state(Probabilities, cohorts, from_state, ci, landmark, robust=False))


@any_frame
def time_in_state(
    spells: pd.DataFrame,
    times: ArrayLike,
    start: float | None = None,
    by: ColumnNames = None,
    ci: float | None = None,
    landmark: bool = False,
    *,
    from_state: State | None = None,
) -> pd.DataFrame:
    """Estimate the mean time in each state from `start` to each time: the area under `aalen_johansen`'s curves.

    The time in the initial state of survival data is the restricted mean survival time.

    Parameters
    ----------
    spells, times, start, by, landmark, from_state
        As in `aalen_johansen`.
    ci : float, optional
        Add `se`, `lower` and `upper`, as in `aalen_johansen`. The error is also robust if a subject can move twice.

    Returns
    -------
    DataFrame
        The `by` columns and ``from_state, state, time, estimate``.

    Examples
    --------
    >>> data = pd.DataFrame({"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]})
    >>> px.time_in_state(px.from_competing_risks(data, time="t", event="dead"), [4])
       from_state  state  time  estimate
    0           0      0   4.0     2.875
    1           0      1   4.0     1.125
    """
    cohorts = Cohorts.of(spells, times, start, by, "time_in_state")
    moves_on = bool(np.isin(cohorts.stays.target, cohorts.stays.source).any())
    return _by_state(TimesInState, cohorts, from_state, ci, landmark, robust=moves_on)


@any_frame
def nelson_aalen(
    spells: pd.DataFrame, times: ArrayLike, start: float | None = None, by: ColumnNames = None, ci: float | None = None
) -> pd.DataFrame:
    """Estimate the cumulative hazard of each transition without a model, with late entry and exact ties.

    Parameters
    ----------
    spells, times, start, by
        As in `aalen_johansen`.
    ci : float, optional
        Add `se`, and `lower` and `upper` at this level on the log scale. With case weights, and for a
        transition that can recur, the error is robust, clustered by subject. An estimate of 0 gets Poisson's limit.

    Returns
    -------
    DataFrame
        The `by` columns and ``transition, time, estimate``.

    Examples
    --------
    >>> data = pd.DataFrame({"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]})
    >>> spells = px.from_competing_risks(data, time="t", event="dead")
    >>> px.nelson_aalen(spells, [3])
      transition  time  estimate
    0       0->1   3.0      0.75
    """
    cohorts = Cohorts.of(spells, times, start, by, "nelson_aalen")
    stays, at = cohorts.stays, cohorts.at
    cohorts.refuse_early_entrants(np.setdiff1d(stays.source, stays.target))
    cohorts.warn_of_ends(list(enumerate(cohorts.groups)))
    source, target = _ends_of_transitions(stays)
    robust = np.flatnonzero(is_recurrent(stays)[source, target] | (stays.weight is not None))
    effects = np.zeros((len(stays.states), len(stays.states), len(robust)))
    effects[source[robust], target[robust], range(len(robust))] = 1

    estimate, variance, subjects = np.zeros((3, len(cohorts.groups), len(source), len(at)))
    for number, rows in enumerate(cohorts.groups):
        counts = cohorts.counts(rows)
        jumps, passed = counts.jumps[:, source, target], np.searchsorted(counts.times, at, side="right")
        estimate[number] = running_sum(jumps)[passed].T
        if ci is None:
            continue
        variance[number] = running_sum(jumps * counts.per_subject_at_risk[:, source])[passed].T
        for n in np.unique(passed) if len(robust) else ():
            clustered = counts.robust_variance(np.ones((n, 1)), np.broadcast_to(effects, (n, *effects.shape)))
            variance[number][np.ix_(robust, passed == n)] = clustered[:, None]
        for state in np.unique(source):
            own = rows[stays.source[rows] == state]
            subjects[number, source == state] = effective_subjects(counts, own, at, np.ones(1), at - cohorts.begin)

    columns = {"estimate": estimate}
    if ci is not None:
        lower, upper = rate_limits(estimate, np.sqrt(variance), subjects, ci)
        columns |= {"se": np.sqrt(variance), "lower": lower, "upper": np.where(at > cohorts.begin, upper, 0)}
    labels = transition_column(map(transition_label, stays.transitions), stays.transitions)
    return _stepped(long_frame(cohorts.labels, pd.DataFrame({"transition": labels}), cohorts.asked, columns))


@any_frame
def numbers_at_risk(spells: pd.DataFrame, times: ArrayLike, by: ColumnNames = None) -> pd.DataFrame:
    """Count the subjects at risk in each state: those with ``start < time <= stop``.

    At the earliest entry, those who enter then count, so that a table under a curve begins with the size of the cohort.

    Parameters
    ----------
    spells, times, by
        As in `aalen_johansen`. `by` may change within subjects.

    Returns
    -------
    DataFrame
        The `by` columns and ``state, time, at_risk``. With case weights, `weight` is their sum.

    Examples
    --------
    >>> data = pd.DataFrame({"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]})
    >>> px.numbers_at_risk(px.from_competing_risks(data, time="t", event="dead"), [0, 2, 5])
       state  time  at_risk
    0      0   0.0        4
    1      0   2.0        3
    2      0   5.0        0
    """
    cohorts = Cohorts.of(spells, times, None, by, "numbers_at_risk")
    stays, states = cohorts.stays, np.unique(cohorts.stays.source)
    at, place = np.unique(cohorts.at.clip(min=np.nextafter(cohorts.begin, np.inf)), return_inverse=True)
    has_begun = (cohorts.at > cohorts.begin) | np.isclose(cohorts.asked, cohorts.begin, rtol=1e-12, atol=0)
    sizes = np.zeros((2, len(cohorts.groups), len(states), len(place)))
    for number, rows in enumerate(cohorts.groups):
        for position, state in enumerate(states):
            own = rows[stays.source[rows] == state]
            for out, weight in zip(sizes, (None, stays.weights[own]), strict=True):
                out[number, position] = at_risk(at, stays.start[own], stays.stop[own], weight)[place] * has_begun
    columns = {"at_risk": sizes[0].astype(int)} | (
        {} if stays.weight is None else {"weight": sizes[1] * (sizes[0] > 0)}
    )
    return long_frame(cohorts.labels, state_keys(stays.states).iloc[states], cohorts.asked, columns)


def _stepped(frame: pd.DataFrame) -> pd.DataFrame:
    frame.attrs[STEPPED] = True
    return frame


def _by_state(
    quantity: type[Probabilities],
    cohorts: Cohorts,
    from_state: State | None,
    ci: float | None,
    landmark: bool,
    robust: bool,
) -> pd.DataFrame:
    stays = cohorts.stays
    origins = np.unique(stays.source) if from_state is None else np.array([find_state(from_state, stays.states)])
    samples = _landmark_samples(cohorts, origins) if landmark else _whole_groups(cohorts, origins)
    if not samples:
        raise DataError(
            f"Nobody is under observation in that state at or after time {cohorts.begin:g}. Choose another from_state "
            "or start."
        )
    # A state that others lead to fills up as they move, so its first few subjects are no early entrants.
    cohorts.refuse_early_entrants(np.setdiff1d(origins, stays.target) if from_state is None else origins, landmark)
    cohorts.warn_of_ends([(number, rows) for number, rows, _ in samples])

    shape = (len(cohorts.groups), len(origins), len(stays.states), len(cohorts.at))
    columns = {name: np.full(shape, np.nan) for name in ["estimate", *(["se", "lower", "upper"] * (ci is not None))]}
    for number, rows, own in samples:
        curves = quantity(cohorts.counts(rows), origins[own], cohorts.at)
        most = curves.most()
        estimate = columns["estimate"][number, own] = curves.estimate().clip(0, most)
        if ci is not None:
            se = columns["se"][number, own] = np.sqrt(curves.variance(robust or landmark or stays.weight is not None))
            limits = probability_limits(ratio(estimate, most), ratio(se, most), curves.subjects(), ci)
            is_known = _is_certain(stays)[origins[own], :, None] | (cohorts.at == cohorts.begin)
            columns["lower"][number, own] = np.where(is_known, estimate, np.minimum(limits[0] * most, estimate))
            columns["upper"][number, own] = np.where(is_known, estimate, np.maximum(limits[1] * most, estimate))
    frame = long_frame(cohorts.labels, state_keys(stays.states, origins), cohorts.asked, columns)
    return frame[frame["estimate"].notna()].reset_index(drop=True)


def _whole_groups(cohorts: Cohorts, origins: IntArray) -> list[tuple[int, IntArray, IntArray]]:
    """List each group's number and rows, and the positions of the origins in which any of it is at risk."""
    stays = cohorts.stays
    if sum(len(np.unique(stays.subject[rows])) for rows in cohorts.groups) > len(stays.ids):
        raise DataError(
            f"by={list(cohorts.labels)} changes within subjects, so its groups are no cohorts. Group by a fixed "
            "column, or pass landmark=True to group by the value at the start."
        )
    seen = [np.flatnonzero(np.isin(origins, stays.source[rows])) for rows in cohorts.groups]
    return [(number, rows, seen[number]) for number, rows in enumerate(cohorts.groups) if len(seen[number])]


def _landmark_samples(cohorts: Cohorts, origins: IntArray) -> list[tuple[int, IntArray, IntArray]]:
    """List the same for the subjects of each group who are in each origin at the start."""
    stays = cohorts.stays
    samples: list[tuple[int, IntArray, IntArray]] = []
    present = (stays.start <= cohorts.begin) & (cohorts.begin < stays.stop)
    for number, rows in enumerate(cohorts.groups):
        for position, origin in enumerate(origins):
            if len(subjects := stays.subject[rows[present[rows] & (stays.source[rows] == origin)]]):
                samples.append((number, np.flatnonzero(np.isin(stays.subject, subjects)), np.array([position])))
    return samples


def _ends_of_transitions(stays: Stays) -> tuple[IntArray, IntArray]:
    positions = np.array([[stays.states.index(state) for state in pair] for pair in stays.transitions], dtype=int)
    source, target = positions.reshape(-1, 2).T
    return source, target


def _is_certain(stays: Stays) -> BoolArray:
    """Mark the (from, to) whose probability follows from the diagram: no path joins them, or none leads elsewhere."""
    moves = np.zeros((len(stays.states),) * 2)
    moves[_ends_of_transitions(stays)] = 1
    is_reachable = np.isfinite(shortest_path(moves))
    is_unseen = ~np.isin(np.arange(len(moves)), [stays.source, stays.target])  # a declared state without events
    is_reachable[:, is_unseen] = True
    is_trapped = (is_reachable.sum(axis=1) == 1) & moves.any(axis=1)  # recurrent events and nothing else
    certain: BoolArray = ~is_reachable | is_trapped[:, None]
    return certain
