"""Rates at single cells."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import rows_by_group
from pexreduce._runtime.frames import distinct_rows
from pexreduce.core.types import FloatArray, IntArray

Rates = Callable[[pd.DataFrame, Sequence[int]], FloatArray]  # as `RateSource.rates`

_BATCH_VALUES = 2_000_000


def total_rates(
    rates: Rates, transitions: Sequence[int], covariates: pd.DataFrame, cell: IntArray, n_cells: int
) -> FloatArray:
    """Sum the rates of some transitions, for each row of covariates in its own cell."""
    total, (profile, first) = np.zeros(len(cell)), distinct_rows(covariates)
    size = max(_BATCH_VALUES // (len(transitions) * n_cells), 1)
    for batch, own in enumerate(rows_by_group(profile // size) if len(cell) else ()):
        values = rates(covariates.iloc[first[batch * size : (batch + 1) * size]].reset_index(drop=True), transitions)
        total[own] = values[:, cell[own], profile[own] % size].sum(axis=0)
    return total
