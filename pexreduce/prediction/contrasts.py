"""Differences and ratios between groups, with Wald's limits and test.

A contrast is taken in each replicate, so that its standard error allows for the coefficients that two groups share.
With z the normal quantile, the limits are ``d +- z se(d)`` for a difference and ``r exp(+-z se(log r))`` for a ratio.
The p-value is two-sided, on the same scale. Where `UnseenEvents` widens the limits, it uses the standard error that
would give the limit on the side of no effect, so that test and interval always agree.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pexreduce._runtime.frames import distinct_rows, sorted_rows
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, listing
from pexreduce.prediction.uncertainty import Uncertainty, normal_quantile

_ROUNDING = 1e-12


class Pairs(NamedTuple):
    """The groups that get a row, and the reference of each."""

    own: IntArray
    reference: IntArray

    @classmethod
    def of(cls, labels: pd.DataFrame) -> "Pairs":
        """Pair each value of the last column with the first in order, within the values of the other columns."""
        name, last = labels.columns[-1], labels.iloc[:, -1:]
        level, stratum = distinct_rows(last)[0], distinct_rows(labels.iloc[:, :-1])[0]
        first = sorted_rows(last)[:1]
        is_reference, shown = level == level[first], listing(last.iloc[first, 0])
        if is_reference.all():
            raise DataError(f"contrast= needs two values or more of {name!r}, which has only {shown}.")
        reference = np.full(stratum.max() + 1, -1)
        reference[stratum[is_reference]] = np.flatnonzero(is_reference)
        if (lacks := reference[stratum] < 0).any():
            others = labels.iloc[lacks, :-1].iloc[:1].to_dict("records")[0]
            raise DataError(
                f"Nobody with {others} has the reference value {shown} of {name!r}. Leave such subjects out, or use "
                "model.standardize to give everybody each value."
            )
        return cls(np.flatnonzero(~is_reference), reference[stratum[~is_reference]])


class Contrast(ABC):
    """A comparison of one group's results with another's."""

    @staticmethod
    def named(name: str | None, columns: Sequence[str]) -> "Contrast | None":
        """Read `contrast=`, for results that are grouped by these columns."""
        if name is None:
            return None
        if name not in ("difference", "ratio"):
            raise DataError(f"contrast={name!r} is unknown. Use 'difference' or 'ratio'.")
        if not len(columns):
            raise DataError("contrast= compares groups. Name their column in by=, or use model.standardize.")
        return Difference() if name == "difference" else Ratio()

    def between(self, values: FloatArray, pairs: Pairs) -> FloatArray:
        """Compare groups along the last axis. What is unknown or infinite in either has no contrast."""
        own, reference = values[..., pairs.own], values[..., pairs.reference]
        with np.errstate(all="ignore"):
            own = np.where(np.abs(own - reference) < _ROUNDING * np.abs(own), reference, own)
            return np.where(np.isfinite(own + reference), self._compare(own, reference), np.nan)

    def test(
        self, values: FloatArray, uncertainty: Uncertainty, ci: float, sampling: FloatArray | float
    ) -> dict[str, FloatArray]:
        """Return `se`, `lower`, `upper` and `p_value`, from the contrast and then its replicates."""
        with np.errstate(all="ignore"):
            se, limits = self._wald(values, uncertainty, normal_quantile(ci), sampling)
            lower, upper = uncertainty.widen(values, limits, ci)
            return {"se": se, "lower": lower, "upper": upper, "p_value": self._p_value(values[0], lower, upper, ci)}

    @abstractmethod
    def _compare(self, own: FloatArray, reference: FloatArray) -> FloatArray: ...

    @abstractmethod
    def _wald(
        self, values: FloatArray, uncertainty: Uncertainty, z: float, sampling: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the standard error, and the two limits."""

    @abstractmethod
    def _p_value(self, estimate: FloatArray, lower: FloatArray, upper: FloatArray, ci: float) -> FloatArray: ...


class Difference(Contrast):
    """A group's result less the reference's."""

    def _compare(self, own: FloatArray, reference: FloatArray) -> FloatArray:
        return own - reference

    def _wald(
        self, values: FloatArray, uncertainty: Uncertainty, z: float, sampling: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        se = np.hypot(uncertainty.standard_error(values), sampling)
        return se, np.stack([values[0] - z * se, values[0] + z * se])

    def _p_value(self, estimate: FloatArray, lower: FloatArray, upper: FloatArray, ci: float) -> FloatArray:
        return _two_sided(estimate, lower, upper, ci)


class Ratio(Contrast):
    """A group's result over the reference's."""

    def _compare(self, own: FloatArray, reference: FloatArray) -> FloatArray:
        return own / reference

    def _wald(
        self, values: FloatArray, uncertainty: Uncertainty, z: float, sampling: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        if (values[0] < 0).any():
            raise DataError("Values of opposite signs have a ratio with no interval. Use contrast='difference'.")
        of_log = np.hypot(uncertainty.standard_error(np.log(values.clip(min=0))), sampling / values[0])
        return values[0] * of_log, values[0] * np.exp(np.stack([-z * of_log, z * of_log]))

    def _p_value(self, estimate: FloatArray, lower: FloatArray, upper: FloatArray, ci: float) -> FloatArray:
        # One group has no events: twice Poisson's chance of none, among as many as a ratio of 1 implies.
        of_none = (2 * ((1 - ci) / 2) ** np.where(estimate == 0, 1 / upper, lower)).clip(max=1)
        wald = _two_sided(np.log(estimate), np.log(lower.clip(min=0)), np.log(upper), ci)
        return np.where((estimate == 0) | np.isinf(estimate), of_none, wald)


def _two_sided(estimate: FloatArray, lower: FloatArray, upper: FloatArray, ci: float) -> FloatArray:
    """Test for 0, with the standard error that the limit on that side implies."""
    se = np.where(estimate > 0, estimate - lower, upper - estimate) / normal_quantile(ci)
    return np.where(estimate == 0, 1.0, 2 * ndtr(-np.abs(estimate) / se))
