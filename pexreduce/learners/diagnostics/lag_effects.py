"""The effect of exposure by lag under any learner, as partial dependence.

An amount is added to one window of every spell. The effect is the log of the events that the spells then expect, over
those that they expect as they are.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pexreduce.core.lags import closed_windows
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.learners.fitted_model import FittedModel
from pexreduce.prediction.scoring import measure_fit
from pexreduce.table.cohort import Cohort

_MOST_SPELLS = 20_000  # beyond these, evenly spaced subjects stand for all


def lag_effects(fitted: FittedModel, spells: pd.DataFrame, exposure: str, amount: float) -> pd.DataFrame:
    """Tabulate the effect in each window that the model uses."""
    if not isinstance(amount, int | float | np.number) or not 0 < abs(amount) < np.inf:
        raise DataError(f"amount={amount!r} must be a finite number other than 0, such as a usual dose.")
    windows = closed_windows(exposure, fitted.plan.features)
    cohorts = fitted.expected_cohorts(spells)
    spacing = 1 + sum(cohorts.gather(len)) // _MOST_SPELLS

    def expected(cohort: Cohort) -> FloatArray:
        cohort = cohort.take(cohort.subject % spacing == 0)
        given = cohort.covariates
        versions = [given, *(given.assign(**{each.name: given[each.name] + amount}) for each in windows)]
        return np.array([measure_fit(replace(cohort, covariates=each), fitted.source).expected for each in versions])

    events = np.sum(cohorts.gather(expected), axis=0).T
    frames = (
        pd.DataFrame({"transition": label, "lag": [each.lag for each in windows], "estimate": np.log(own[1:] / own[0])})
        for label, own in zip(fitted.spec.labels, events, strict=True)
        if own[0] > 0
    )
    return pd.concat(frames, ignore_index=True)
