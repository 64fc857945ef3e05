"""Whether censoring depends on a feature, which pooled weights cannot make up for."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pexreduce._runtime.arrays import as_before, following
from pexreduce._runtime.frames import as_floats
from pexreduce.core.counting import at_risk
from pexreduce.errors import listing, warn
from pexreduce.metrics.outcomes import Outcomes

_BANDS = 4
_LEVEL = 1e-6
_SPREAD = 0.1  # about the variance of the log of the censoring rate between groups


def warn_of_dependent_censoring(outcomes: Outcomes, features: pd.DataFrame) -> None:
    """Name the features on which censoring clearly and strongly depends, by a log-rank test."""
    is_lost = ~following(as_before(outcomes.subject), False) & ~outcomes.ends
    times, lost = np.unique(outcomes.stop[is_lost], return_counts=True)
    hazard = np.append(0, np.cumsum(lost / at_risk(times, outcomes.start, outcomes.stop, np.ones(len(is_lost)))))
    before, after = (hazard[np.searchsorted(times, each, side="right")] for each in (outcomes.start, outcomes.stop))

    def matters(column: pd.Series) -> bool:
        if column.dtype.kind in "iuf" and column.nunique() > _BANDS:
            column = pd.qcut(as_floats(column), _BANDS, duplicates="drop")
        group = pd.factorize(column, use_na_sentinel=False)[0][outcomes.subject]
        observed, expected = np.bincount(group, is_lost), np.bincount(group, after - before)
        statistic = ((observed - expected) ** 2 / np.maximum(expected, 1)).sum()
        return bool(chdtrc(len(observed), statistic) < _LEVEL and statistic - len(observed) > _SPREAD * lost.sum())

    if names := [name for name, column in features.items() if matters(column)]:
        warn(
            f"Censoring depends on {listing(names)}, so this measure can favour a wrong model. Pass strata= with "
            "that column (a number in bands), or strata=[] to keep one set of weights for everybody."
        )
