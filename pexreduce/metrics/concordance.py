"""Time-dependent concordance for causes and absorbing states."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce.metrics.outcomes import Outcomes, gather_evidence
from pexreduce.types import FloatArray, IntArray


def concordance(
    predicted: Any, spells: pd.DataFrame, times: ArrayLike | None = None, *, start: float | None = None
) -> pd.DataFrame:
    """Return how often a subject who met a cause by a time was given a higher probability of it than another.

    The other is anybody who outlasted them, or had met another cause before. Ties in the prediction count a half.
    Pairs are weighted for censoring and late entry; with one cause this is Uno's concordance.

    Parameters
    ----------
    predicted, spells, times, start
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
    evidence = gather_evidence(predicted, spells, times, start)
    outcomes = evidence.outcomes
    rows = [
        (state, time, _concordance(outcomes, code, time, values))
        for state, code, by_time in zip(
            evidence.states, evidence.codes(), evidence.predicted.transpose(1, 2, 0), strict=True
        )
        if code in outcomes.stays.target[outcomes.ends]
        for time, values in zip(evidence.times, by_time, strict=True)
    ]
    return pd.DataFrame(rows, columns=[evidence.key, "time", "estimate"])


def concordance_scorer(time: float, *, start: float | None = None) -> Callable[..., float]:
    """Make a scikit-learn scorer: the concordance at a time, averaged over the absorbing states.

    Parameters
    ----------
    time, start
        As in `concordance`.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> round(px.metrics.concordance_scorer(120)(px.HazardModel(px.GLM("age")).fit(spells), spells), 1)
    0.7
    """
    return partial(_mean_concordance, time=time, start=start)


def _mean_concordance(model: Any, spells: pd.DataFrame, y: None = None, *, time: float, start: float | None) -> float:
    return float(concordance(model, spells, [time], start=start)["estimate"].mean())


def _concordance(outcomes: Outcomes, cause: int, horizon: float, predicted: FloatArray) -> float:
    stays, weight = outcomes.stays, outcomes.weight
    rank = np.unique(predicted, return_inverse=True)[1][stays.subject]
    cases = outcomes.ends & (stays.target == cause) & (stays.stop <= horizon)
    when, rivals = stays.stop[cases], outcomes.ends & (stays.target != cause)
    # A row outlasts a time from just after its start until its stop, which counts unless it is absorbed then.
    changes = np.concatenate(
        [np.nextafter(stays.start, np.inf), np.where(outcomes.ends, stays.stop, np.nextafter(stays.stop, np.inf))]
    )
    later, n_later = _below(changes, np.tile(rank, 2), np.concatenate([weight, -weight]), when, rank[cases])
    earlier, n_earlier = _below(stays.stop[rivals], rank[rivals], outcomes.mass[rivals], when, rank[cases])
    share = np.divide(outcomes.survival(when), n_later, out=np.zeros(len(when)), where=n_later > 1e-9 * weight.mean())
    pairs = outcomes.mass[cases] @ (share * n_later + n_earlier)
    return float(outcomes.mass[cases] @ (share * later + earlier) / pairs) if pairs > 0 else np.nan


def _below(
    time: FloatArray, rank: IntArray, weight: FloatArray, at: FloatArray, own: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Sum, up to each time in `at`, the weights with a rank below its own (half if equal), and all the weights."""
    order = np.argsort(time)
    rank, weight, passed, size = (
        rank[order],
        weight[order],
        np.searchsorted(time[order], at, side="right"),
        len(order) + 1,
    )

    def in_block(shift: int, block: IntArray) -> FloatArray:
        by_block = np.argsort(rank >> shift, kind="stable")
        keys, sums = (rank[by_block] >> shift) * size + by_block, np.append(0, weight[by_block].cumsum())
        within: FloatArray = (
            sums[np.searchsorted(keys, block * size + passed)] - sums[np.searchsorted(keys, block * size)]
        )
        return within

    # The ranks below a number are one aligned block for each 1 in its binary form.
    below = in_block(0, own) / 2
    for shift in range(int(own.max(initial=0)).bit_length()):
        below += in_block(shift, (own >> shift) - 1) * ((own >> shift) & 1)
    return below, np.append(0, weight.cumsum())[passed]
