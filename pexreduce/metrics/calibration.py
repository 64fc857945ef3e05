"""Predicted against observed probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.boundary import any_frame
from pexreduce.core.types import BoolArray, ColumnNames, FloatArray
from pexreduce.metrics.held_out import HeldOut
from pexreduce.metrics.outcomes import Leaf, Stratum, followed, sample_at
from pexreduce.prediction.long_frames import long_frame, state_keys


@any_frame
def calibration(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    bins: int = 10,
    start: float | None = None,
    strata: ColumnNames = None,
    censoring: ColumnNames = None,
) -> pd.DataFrame:
    """Compare predicted with observed probabilities, in groups of subjects with similar predictions.

    Parameters
    ----------
    predicted, spells, times, start, strata, censoring
        As in `brier_score`.
    bins : int, default 10
        The number of groups, of equal size where ties allow.

    Returns
    -------
    DataFrame
        `state` or `cause`, and ``time, predicted, observed, subjects``. `observed` is missing if the group's follow-up
        has ended.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.GLM("s(time) + s(age)")).fit(spells)
    >>> px.metrics.calibration(model, spells, [120], bins=2).query("state == 1").round(1)
       state   time  predicted  observed  subjects
    2      1  120.0        0.4       0.4       ...
    3      1  120.0        0.8       0.8       ...
    """
    held_out, rows = HeldOut.of(predicted, spells, times, start, strata, censoring), []
    for number, code in enumerate(held_out.codes):
        for time, values in zip(held_out.times, held_out.predicted[:, number].T, strict=True):
            group = np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
            for each in np.unique(group):
                rows.append((number, time, *_compare(held_out.strata, group == each, values, code, time)))
    frame = pd.DataFrame(rows, columns=[held_out.key, "time", "predicted", "observed", "subjects"])
    labels = long_frame(pd.DataFrame(index=[0]), state_keys(held_out.states), np.zeros(1), {})["state"]
    return frame.assign(**{held_out.key: labels.array[frame[held_out.key]]})


def _compare(
    strata: list[Stratum], in_group: BoolArray, predicted: FloatArray, code: int, time: float
) -> tuple[float, float, int]:
    """Return a group's mean prediction, its observed share and the number of its subjects who are followed.

    The weights are estimated anew within the group, which allows for censoring that depends on the prediction. Where
    that would leave too few, in a tree's leaves or among the early entrants, those of the whole strata serve.
    """
    own = [each.rows.take(rows) for each in strata if (rows := in_group[each.rows.subject]).any()]
    keeps_weights = isinstance(strata[0], Leaf) or any(
        each.follow_up.decided_at(each.start.min(), time) is not None for each in own
    )
    if not keeps_weights:
        strata = [Stratum.of(each) for each in own]
    subject, shares, outcome = sample_at(strata, time)
    shares = shares * in_group[subject]
    if keeps_weights and shares.any():
        mean, observed = (float(np.average(each, weights=shares)) for each in (predicted[subject], outcome == code))
        return mean, observed, len(np.unique(subject[in_group[subject]]))
    members = [each.rows for _, each in followed(strata, time)] if shares.any() else own
    subjects = np.concatenate([each.subject[each.is_first] for each in members])
    weights = np.concatenate([each.weight[each.is_first] for each in members])
    observed = shares @ (outcome == code) if shares.any() else np.nan
    return np.average(predicted[subjects], weights=weights), observed, len(subjects)
