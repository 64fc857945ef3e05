"""Telling frequency weights from sampling weights.

Shrinkage reads a weight as a number of subjects. Survey weights in the hundreds would turn it off, and rates would run
to 0 and infinity.
"""

from functools import partial

import numpy as np

from pexreduce._runtime.frames import distinct_rows
from pexreduce.learners.base import Task
from pexreduce.table.cohort import Cohort


def weights_are_counts(task: Task) -> bool:
    """Counts are whole, and come from tabulated data, in which the same features recur in many records."""
    fractions, patterns, records = np.sum(task.cohorts.gather(partial(_tally, features=list(task.features))), axis=0)
    return bool(not fractions and 2 * patterns <= records)


def _tally(cohort: Cohort, features: list[str]) -> tuple[int, int, int]:
    if cohort.weight is None or not len(cohort):
        return 0, 0, 0
    patterns = len(distinct_rows(cohort.covariates[features])[1])
    return int(np.count_nonzero(cohort.weight % 1)), patterns, len(np.unique(cohort.subject))
