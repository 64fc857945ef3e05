"""The range of each numeric feature in training, and what becomes of values beyond it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import as_floats
from pexreduce.core.types import FloatArray
from pexreduce.errors import counted, warn
from pexreduce.learners.base import Task
from pexreduce.table.cohort import Cohort

_TAIL = 0.002
_FENCE = 0.25  # an extreme is an outlier if it is this share of the width beyond the tail's quantile
_MARGIN = 0.05  # new subjects from the same population often lie this share of the width outside


@dataclass(frozen=True)
class Range:
    """The extremes of a feature, and the bounds `low` and `high` to which its outliers are winsorised."""

    least: float
    low: float
    high: float
    most: float

    @classmethod
    def of(cls, sample: FloatArray, least: float, most: float) -> "Range":
        low, high = np.quantile(sample, [_TAIL, 1 - _TAIL]).tolist()
        if low == high:  # nearly all values are the same
            return cls(least, least, most, most)
        fence = _FENCE * (high - low)
        return cls(least, least if least >= low - fence else low, most if most <= high + fence else high, most)

    @property
    def width(self) -> float:
        return self.high - self.low

    def excess(self, values: FloatArray) -> FloatArray:
        """Return how far values lie beyond the extremes, with a sign."""
        return np.asarray(values - values.clip(self.least, self.most))

    def bounded(self, values: FloatArray) -> FloatArray:
        """Winsorise values, but let those beyond the extremes go on for one more width."""
        return np.asarray(values.clip(self.low, self.high) + self.excess(values).clip(-self.width, self.width))


def training_ranges(task: Task, sample: pd.DataFrame) -> dict[str, Range]:
    """Take the extremes from all spells, and the quantiles from a sample of them."""
    names = [name for name in task.features if task.spec.covariates[name].levels is None]
    extremes = np.array(task.cohorts.gather(partial(_extremes, names=names)))
    ranges = {}
    for name, least, most in zip(names, extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0), strict=True):
        if least <= most:  # not if every value is missing
            values = as_floats(sample[name].dropna())
            ranges[name] = Range.of(values if len(values) else np.array([least]), float(least), float(most))
    return ranges


def _extremes(cohort: Cohort, names: list[str]) -> FloatArray:
    extremes = np.empty((2, len(names)))
    for out, name in zip(extremes.T, names, strict=True):
        values = as_floats(cohort.covariates[name])
        out[:] = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    return extremes


def warn_of_extrapolation(ranges: Mapping[str, Range], profiles: pd.DataFrame) -> None:
    """Name the features that have values clearly outside their range."""
    found = []
    for name, known in ranges.items():
        if name in profiles:
            values = as_floats(profiles[name])
            excess = np.nan_to_num(np.abs(known.excess(values)))
            if n_outside := int((excess > _MARGIN * known.width).sum()):
                found.append(
                    f"{name!r} in {counted(n_outside, 'row')}, as far as {values[excess.argmax()]:.7g} "
                    f"(trained on {known.least:.7g} to {known.most:.7g})"
                )
    if found:
        warn(
            f"Covariates lie outside the training range: {'; '.join(found)}. Their trends are extrapolated for at most "
            "one more width of the range, and then held. Check the values and their units."
        )
