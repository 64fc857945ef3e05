"""Times within their windows, for estimators that read more of a time than its exposure.

The expected share of a window is enough for rates that are constant there. A Cox model would be misled by it, since
those at higher risk would always leave first. So each share u is drawn instead, from the density proportional to
``exp(-z u)`` on (0, 1) that has the expected share as its mean, ``1 / z - 1 / (exp(z) - 1)``. For a window with one
move this is the true distribution. Taking turns of this and a fit is the stochastic EM algorithm.
"""

import numpy as np
import pandas as pd

from pexreduce.table.cohort import Cohort

_Z = np.geomspace(1e-4, 1e6, 2000)
_MEANS = 1 / _Z + np.exp(-_Z) / np.expm1(-_Z)
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def with_drawn_shares(cohort: Cohort) -> Cohort:
    """Replace the expected shares. The draws are evenly spread, and do not depend on ids or on the order of rows."""
    assert cohort.window is not None and cohort.spent is not None
    mean = np.minimum(cohort.spent, 1 - cohort.spent)  # a mean over a half mirrors one under it
    z = np.exp(np.interp(mean, _MEANS[::-1], np.log(_Z[::-1])))
    uniform, is_early = _spread_evenly(cohort), cohort.spent <= 0.5
    share = -np.log1p(np.where(is_early, uniform, 1 - uniform) * np.expm1(-z)) / z
    return cohort.with_spent(np.where(is_early, share, 1 - share).clip(1e-5, 1 - 1e-5))


def _spread_evenly(cohort: Cohort) -> np.ndarray:
    """Give multiples of the golden ratio, modulo 1, to the spells that end alike, in an order that their values fix.

    The cohort has one clock.
    """
    values = pd.util.hash_pandas_object(cohort.covariates.assign(**{"weight ": cohort.weights}), index=False)
    alike = [cohort.segments.last, cohort.state, cohort.outcome]
    return np.asarray(values.groupby(alike).rank(method="first") * _GOLDEN_RATIO % 1)
