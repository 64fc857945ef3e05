"""The check that a fit has found the level of the rates.

For each transition, the events E that the fitted rates expect over all follow-up should equal the observed events O.
Maximum likelihood with an intercept makes them equal, so a gap is bias and not chance. Shrinkage explains one of about
1 / sqrt(n) in log(E / O), with n the effective number of events, (sum of weights)^2 / (sum of squared weights).
"""

from dataclasses import replace
from functools import partial

import numpy as np

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, warn
from pexreduce.learners.base import Task
from pexreduce.learners.separate import Constant, Separate
from pexreduce.prediction.scoring import measure_fit
from pexreduce.prediction.source import RateSource
from pexreduce.table.cohort import Cohort

_TOLERANCE = 0.1  # in log(E / O), beyond what shrinkage explains. Half of the limit gives a warning.
_SCREENED_SPELLS = 50_000


def check_level(task: Task, fitted: RateSource, advice: str) -> None:
    """Compare a fit with the events of all the spells, whatever rows it was trained on.

    On large data, E comes first from a fresh random sample of whole spells, and from all of them if that looks wrong.
    """
    spec, own = task.spec, list(task.transitions)
    nothing = Constant(0.0, spec.n_cells)
    source = Separate({k: fitted if k in own else nothing for k in range(len(spec.transitions))})
    observed = task.totals[0].sum(axis=1)
    squares = np.sum(task.cohorts.gather(_squared_weights), axis=0)
    limit = np.minimum(_TOLERANCE + np.sqrt(squares[own]) / observed[own], np.log(2))

    share = _SCREENED_SPELLS / sum(task.cohorts.gather(len))
    for each in [share, 1.0] if share < 0.5 else [1.0]:
        expected = np.sum(task.cohorts.gather(partial(_expected, source=source, share=each)), axis=0)
        ratio = expected[own] / observed[own]
        gap = np.nan_to_num(np.abs(np.log(ratio.clip(min=1e-300))), nan=np.inf) / limit
        if gap.max() < 0.5:
            return
    worst = gap.argmax()
    message = f"The fit expects {ratio[worst]:.3g} times the observed events of {spec.labels[own[worst]]}. {advice}"
    if gap[worst] > 1:
        raise DataError(message)
    warn(message)


def _squared_weights(cohort: Cohort) -> FloatArray:
    return replace(cohort, weight=cohort.weights**2).event_totals()


def _expected(cohort: Cohort, source: RateSource, share: float) -> FloatArray:
    """Estimate E from about this share of the spells, each drawn in proportion to its weight (Horvitz-Thompson)."""
    if share < 1 and len(cohort):
        chance = np.minimum(share * cohort.weights / cohort.weights.mean(), 1)
        drawn = np.random.default_rng(len(cohort)).random(len(cohort)) < chance
        cohort = replace(cohort.take(drawn), weight=(cohort.weights / chance)[drawn])
    return measure_fit(cohort, source).expected
