"""Time-dependent concordance for causes and absorbing states."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce.core.types import ColumnNames, FloatArray, IntArray
from pexreduce.metrics.evidence import gather_evidence
from pexreduce.metrics.outcomes import Outcomes, followed


def concordance(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    start: float | None = None,
    strata: ColumnNames = None,
) -> pd.DataFrame:
    """Return how often a subject who met a cause by a time was given a higher probability of it than another.

    The other is anybody who outlasted them, or had met another cause before. Ties in the prediction count a half.
    Pairs are weighted for censoring and late entry; with one cause this is Uno's concordance.

    Parameters
    ----------
    predicted, spells, times, start, strata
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
    evidence = gather_evidence(predicted, spells, times, start, strata)
    absorbing = np.concatenate([outcomes.after[outcomes.ends] for outcomes in evidence.strata])
    rows = [
        (state, time, _concordance(followed(evidence.strata, time), code, time, evidence.predicted[:, number, place]))
        for number, (state, code) in enumerate(zip(evidence.states, evidence.codes, strict=True))
        if code in absorbing
        for place, time in enumerate(evidence.times)
    ]
    return pd.DataFrame(rows, columns=[evidence.key, "time", "estimate"])


def concordance_scorer(time: float, *, start: float | None = None, strata: ColumnNames = None) -> Callable[..., float]:
    """Make a scikit-learn scorer: the concordance at a time, averaged over the absorbing states.

    Parameters
    ----------
    time, start, strata
        As in `concordance`.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> round(px.metrics.concordance_scorer(120)(px.HazardModel(px.GLM("age")).fit(spells), spells), 1)
    0.7
    """
    return partial(_mean_concordance, time=time, start=start, strata=strata)


def _mean_concordance(model: Any, spells: pd.DataFrame, y: None = None, *, time: float, **options: Any) -> float:
    return float(concordance(model, spells, [time], **options)["estimate"].mean())


def _concordance(strata: list[tuple[float, Outcomes]], cause: int, horizon: float, predicted: FloatArray) -> float:
    if not strata:
        return np.nan
    rank, cases = np.unique(predicted, return_inverse=True)[1], []
    for share, each in strata:
        rows = each.ends & (each.after == cause) & (each.stop <= horizon)
        cases.append((each.stop[rows], rank[each.subject[rows]], share * each.mass[rows]))
    when, own, mass = map(np.concatenate, zip(*cases, strict=True))
    below, pairs = sum(share * _controls(each, rank[each.subject], cause, when, own) for share, each in strata) @ mass
    return float(below / pairs) if pairs > 0 else np.nan


def _controls(outcomes: Outcomes, rank: IntArray, cause: int, when: FloatArray, own: IntArray) -> FloatArray:
    """Return for each case the share of a stratum that are controls ranked below it, and that are controls."""
    weight, rivals = outcomes.weight, outcomes.ends & (outcomes.after != cause)
    # A row outlasts a time from just after its start until its stop, which counts unless it is absorbed then.
    leaving = np.where(outcomes.ends, outcomes.stop, np.nextafter(outcomes.stop, np.inf))
    changes = np.concatenate([np.nextafter(outcomes.start, np.inf), leaving])
    later = _below(changes, np.tile(rank, 2), np.concatenate([weight, -weight]), when, own)
    earlier = _below(outcomes.stop[rivals], rank[rivals], outcomes.mass[rivals], when, own)
    scale = np.divide(outcomes.survival(when), later[1], out=np.zeros(len(when)), where=later[1] > 1e-9 * weight.mean())
    return np.asarray(scale * later + earlier)


def _below(time: FloatArray, rank: IntArray, weight: FloatArray, at: FloatArray, own: IntArray) -> FloatArray:
    """Sum, up to each time in `at`, the weights with a rank below its own (half if equal), and all the weights."""
    order = np.argsort(time)
    rank = rank[order]
    weight = weight[order]
    passed = np.searchsorted(time[order], at, side="right")
    size = len(order) + 1

    def in_block(shift: int, block: IntArray) -> FloatArray:
        by_block = np.argsort(rank >> shift, kind="stable")
        keys = (rank[by_block] >> shift) * size + by_block
        sums = np.append(0, weight[by_block].cumsum())
        within: FloatArray = (
            sums[np.searchsorted(keys, block * size + passed)] - sums[np.searchsorted(keys, block * size)]
        )
        return within

    # The ranks below a number are one aligned block for each 1 in its binary form.
    below = in_block(0, own) / 2
    for shift in range(int(own.max(initial=0)).bit_length()):
        below += in_block(shift, (own >> shift) - 1) * ((own >> shift) & 1)
    return np.array([below, np.append(0, weight.cumsum())[passed]])
