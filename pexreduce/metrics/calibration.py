"""Predicted against observed probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce.core.types import ColumnNames, FloatArray
from pexreduce.metrics.evidence import gather_evidence
from pexreduce.metrics.outcomes import Outcomes, followed


def calibration(
    predicted: Any,
    spells: pd.DataFrame,
    times: ArrayLike | None = None,
    *,
    bins: int = 10,
    start: float | None = None,
    strata: ColumnNames = None,
) -> pd.DataFrame:
    """Compare predicted with observed probabilities, in groups of subjects with similar predictions.

    Parameters
    ----------
    predicted, spells, times, start, strata
        As in `brier_score`.
    bins : int, default 10
        The number of groups, of equal size where ties allow.

    Returns
    -------
    DataFrame
        `state` or `cause`, and ``time, predicted, observed, subjects``. `observed` is estimated within the group, and
        is missing if its follow-up has ended.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.GLM("s(time) + s(age)")).fit(spells)
    >>> px.metrics.calibration(model, spells, [120], bins=2).query("state == 1").round(1)
       state   time  predicted  observed  subjects
    2      1  120.0        0.4       0.4       ...
    3      1  120.0        0.8       0.8       ...
    """
    evidence, rows = gather_evidence(predicted, spells, times, start, strata), []
    for number, (state, code) in enumerate(zip(evidence.states, evidence.codes, strict=True)):
        for time, values in zip(evidence.times, evidence.predicted[:, number].T, strict=True):
            group = np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
            for each in np.unique(group):
                own = [outcomes.take(group[outcomes.subject] == each) for outcomes in evidence.strata]
                rows.append((state, time, *_compare(own, values, code, time)))
    return pd.DataFrame(rows, columns=[evidence.key, "time", "predicted", "observed", "subjects"])


def _compare(strata: list[Outcomes], predicted: FloatArray, code: int, time: float) -> tuple[float, float, int]:
    """Return the mean prediction, the observed share and the number of the subjects who are followed."""
    known = followed(strata, time)
    observed = 0.0 if known else np.nan
    for share, outcomes in known:
        weight, shown = outcomes.at(time)
        observed += share * weight @ (shown == code)
    members = [outcomes.members for outcomes in [outcomes for _, outcomes in known] or strata]
    subjects, weights = map(np.concatenate, zip(*members, strict=True))
    return np.average(predicted[subjects], weights=weights), observed, len(subjects)
