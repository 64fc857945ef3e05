"""Intervals for any learner, by refitting it to resampled subjects."""

import warnings
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs, parallel_config

from pexreduce._runtime.arrays import runs
from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.parts import LocalParts, local
from pexreduce._runtime.threads import n_cores, progress, with_config
from pexreduce.errors import DataError, DataWarning
from pexreduce.learners.plan import Plan
from pexreduce.model import HazardModel
from pexreduce.prediction.source import RateSource
from pexreduce.table.cohort import Cohort


@any_frame
def bootstrap(
    model: HazardModel, spells: pd.DataFrame, n: int = 200, *, random_state: Any = 0, n_jobs: int = -1
) -> HazardModel:
    """Return a copy of a model whose queries take `ci=` from refits to resampled subjects.

    Parameters
    ----------
    model : HazardModel
        Fitted to `spells`; if it is not fitted yet, the copy is. Estimates stay those of this fit, and the refits
        keep its cuts, the knots of ``bs()``, and a booster's numbers of rounds.
    spells : DataFrame
        The training data.
    n : int, default 200
        The number of refits.
    random_state : int, default 0
        The seed.
    n_jobs : int, default -1
        The number of processes; -1 for one a core, up to OMP_NUM_THREADS.

    Returns
    -------
    HazardModel

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start")
    >>> model = px.bootstrap(px.HazardModel(features=["age"]), spells, n=20, n_jobs=1)
    >>> list(model.predict(pd.DataFrame({"age": [0]})).survival([365], ci=0.9))
    ['id', 'time', 'estimate', 'lower', 'upper']
    """
    if not isinstance(n, int | np.integer) or n < 2:
        raise DataError(f"n={n!r} must be a whole number of refits, 2 or more.")
    model = copy(model) if hasattr(model, "expander_") else copy(model).fit(spells)
    fitted = model.fitted_
    cohort = local(fitted.cohorts(spells), "bootstrap")
    seeds = np.random.default_rng(random_state).integers(2**63, size=n)
    jobs = n_cores() if n_jobs == -1 else effective_n_jobs(n_jobs)
    refit = delayed(with_config(partial(_refit, fitted.refit_plan, cohort)))
    with parallel_config(backend="loky", inner_max_num_threads=max(n_cores() // jobs, 1)):
        refits = Parallel(jobs, return_as="generator")(map(refit, seeds))
        model.fitted_ = replace(fitted, refits=list(progress(refits, "Bootstrap", n)))
    return model


def _refit(plan: Plan, cohort: Cohort, seed: int) -> RateSource:
    n = len(cohort.ids)
    drawn = np.sort(np.random.default_rng(seed).integers(n, size=n))
    sizes = np.bincount(cohort.subject, minlength=n)
    # Copies keep their subject, so that a booster never holds one out against another. Each has its own frailty.
    sample = cohort.take(runs((np.cumsum(sizes) - sizes)[drawn], sizes[drawn]))
    if "id" in sample.covariates:
        sample = replace(sample, covariates=sample.covariates.assign(id=np.repeat(np.arange(n), sizes[drawn]) + 0.5))
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return plan.fit(cohort.spec, LocalParts([sample]))
