"""The Aalen-Johansen and Nelson-Aalen estimators."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.arrays import rows_by_group
from pexreduce._runtime.frames import distinct_rows, grouping_columns, sorted_rows
from pexreduce._runtime.parts import local
from pexreduce.core.counting import Counts, running_product
from pexreduce.core.states import find_state, transition_label
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap_to
from pexreduce.core.types import ColumnNames, FloatArray, IntArray, State
from pexreduce.errors import DataError, ensure_fits, warn
from pexreduce.prediction.condition import read_times
from pexreduce.prediction.long_frames import long_frame, state_keys
from pexreduce.prediction.uncertainty import normal_quantile
from pexreduce.readers.check_spells import check_spells


def aalen_johansen(
    spells: pd.DataFrame,
    times: ArrayLike,
    start: float = 0,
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
    start : float, default 0
        When subjects are known to be in `from_state`.
    by : str or list of str, optional
        Covariates whose groups are estimated apart.
    ci : float, optional
        Add `se`, and `lower` and `upper` at this level on the log-log scale. The error is of Greenwood's type; with
        case weights or a landmark it is robust, clustered by subject.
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
    stays, asked, begin, at = _read(spells, times, start, "aalen_johansen")
    origins = np.unique(stays.source) if from_state is None else np.array([find_state(from_state, stays.states)])
    present = (stays.start <= begin) & (begin < stays.stop)
    labels, groups = _groups(stays, by)
    if not landmark and sum(len(np.unique(stays.subject[rows])) for rows in groups) > len(stays.ids):
        raise DataError(
            f"by={by!r} changes within subjects, so its groups are no cohorts. Group by a fixed column, or pass "
            "landmark=True to group by the value at the start."
        )
    values = np.full((2, len(groups), len(origins), len(stays.states), len(at)), np.nan)
    for number, rows in enumerate(groups):
        if not landmark:
            values[:, number] = _probabilities(
                Counts(stays, rows, begin, at.max()), origins, at, ci is not None, stays.weight is not None
            )
            values[:, number, ~np.isin(origins, stays.source[rows])] = np.nan
            continue
        for position, origin in enumerate(origins):
            if len(subjects := stays.subject[rows[present[rows] & (stays.source[rows] == origin)]]):
                counts = Counts(stays, np.flatnonzero(np.isin(stays.subject, subjects)), begin, at.max())
                values[:, number, [position]] = _probabilities(counts, origins[[position]], at, ci is not None, True)
    if np.isnan(values[0]).all():
        raise DataError(
            f"Nobody is under observation in that state at or after time {start:g}. Choose another from_state or start."
        )

    estimate, se = values[0].clip(0, 1), np.sqrt(values[1].clip(min=0))
    columns = {"estimate": estimate}
    if ci is not None:
        inside = np.where((estimate > 0) & (estimate < 1 - 1e-12), estimate, 0.5)
        power = np.exp((normal_quantile(ci) * se / (inside * -np.log(inside))).clip(max=50))
        columns |= {"se": se, "lower": estimate**power, "upper": estimate ** (1 / power)}
    frame = long_frame(labels, state_keys(stays.states, origins), asked, columns)
    return frame[frame["estimate"].notna()].reset_index(drop=True)


def nelson_aalen(
    spells: pd.DataFrame, times: ArrayLike, start: float = 0, by: ColumnNames = None, ci: float | None = None
) -> pd.DataFrame:
    """Estimate the cumulative hazard of each transition without a model, with late entry and exact ties.

    Parameters
    ----------
    spells, times, start, by
        As in `aalen_johansen`.
    ci : float, optional
        Add `se`, and `lower` and `upper` at this level on the log scale. With case weights the error is robust.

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
    stays, asked, begin, at = _read(spells, times, start, "nelson_aalen")
    source, target = (
        np.array([stays.states.index(pair[end]) for pair in stays.transitions], dtype=int) for end in (0, 1)
    )
    chosen = np.zeros((len(stays.states), len(stays.states), len(source)))
    chosen[source, target, range(len(source))] = 1
    labels, groups = _groups(stays, by)
    estimate, variance = np.zeros((2, len(groups), len(source), len(at)))
    for number, rows in enumerate(groups):
        counts = Counts(stays, rows, begin, at.max())
        jumps, passed = counts.jumps[:, source, target], np.searchsorted(counts.times, at, side="right")
        for out, steps in ((estimate, jumps), (variance, jumps * counts.per_subject_at_risk[:, source])):
            out[number] = np.vstack([np.zeros(len(source)), steps.cumsum(axis=0)])[passed].T
        if ci is not None and stays.weight is not None:
            for position, n in enumerate(passed):
                variance[number, :, position] = counts.robust_variance(
                    np.ones((n, 1)), np.broadcast_to(chosen, (n, *chosen.shape))
                )

    columns = {"estimate": estimate}
    if ci is not None:
        factor = np.exp(normal_quantile(ci) * np.sqrt(variance) / np.where(estimate > 0, estimate, 1))
        columns |= {"se": np.sqrt(variance), "lower": estimate / factor, "upper": estimate * factor}
    names = [transition_label(pair) for pair in stays.transitions]
    return long_frame(labels, pd.DataFrame({"transition": pd.Categorical(names, names)}), asked, columns)


def _read(
    spells: pd.DataFrame, times: ArrayLike, start: float, user: str
) -> tuple[Stays, FloatArray, float, FloatArray]:
    """Return the stays and the times as asked, then the start and the times without rounding error."""
    stays, asked = local(check_spells(spells), user), read_times(times)
    if stays.weight is not None:
        stays = stays.take(stays.weight > 0)
    snapped = snap_to(np.append(read_times(start, "start"), asked), np.unique([stays.start, stays.stop]))
    if snapped[1:].min() < snapped[0]:
        raise DataError(f"Time {asked.min():g} lies before the start, {start:g}. Ask for later times, or set start=.")
    if snapped.max() > (end := stays.stop.max()) and (stays.target[stays.stop == end] < 0).any():
        warn(f"Follow-up ends at {end:g}. Estimates at later times only repeat the last one.")
    return stays, asked, snapped[0], snapped[1:]


def _groups(stays: Stays, by: ColumnNames) -> tuple[pd.DataFrame, list[IntArray]]:
    columns = grouping_columns(stays.covariates, by)
    group, first = distinct_rows(columns)
    rows, order = rows_by_group(group), sorted_rows(columns.iloc[first])
    return columns.iloc[first[order]], [rows[number] for number in order]


def _probabilities(counts: Counts, origins: IntArray, at: FloatArray, with_variance: bool, robust: bool) -> FloatArray:
    """Return the estimates and their variances: (2, origins, states, times)."""
    size = len(counts.stays.states)
    ensure_fits(
        len(counts.times) * size**2 * 8 * (6 + 3 * size * with_variance),
        f"Aalen-Johansen on {len(counts.times):,} event times",
        "Round the times.",
    )
    identity, jumps = np.eye(size)[None], counts.jumps
    steps = jumps + identity * (1 - jumps.sum(axis=2, keepdims=True)).clip(min=0)
    products = np.concatenate([identity, running_product(steps)])
    passed = np.searchsorted(counts.times, at, side="right")
    result = np.zeros((2, len(origins), size, len(at)))
    result[0] = products[passed][:, origins].transpose(1, 2, 0)
    for n in np.unique(passed[passed > 0]) if with_variance else ():
        onward = np.concatenate([running_product(steps[n - 1 : 0 : -1].swapaxes(1, 2))[::-1].swapaxes(1, 2), identity])
        before = products[:n, origins]
        if robust:
            effects = onward[:, None] - onward[:, :, None]  # of moving from j to k, on where one is in the end
            variance = np.array([counts.robust_variance(each, effects) for each in before.swapaxes(0, 1)])
        else:
            spread = steps[:n] @ onward**2 - (steps[:n] @ onward) ** 2
            variance = np.tensordot(before**2 * counts.per_subject_at_risk[:n, None], spread, ([0, 2], [0, 1]))
        result[1][..., passed == n] = variance[..., None]
    return result
