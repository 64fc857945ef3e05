"""Inverse probability weights are safe only where every kind of subject has a fair chance of being seen in each arm."""

import numpy as np
import pandas as pd

from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import warn

LARGEST_WEIGHT = 100.0  # for censoring; for treatment, in units of the weight under equal randomisation to that arm
_RARE = 0.05  # a chance, for treatment relative to the arm's share
_TOLERATED = 0.02  # the share of subjects who may have such a chance


def treatment_weights(chance: FloatArray, arm: IntArray, weight: FloatArray, levels: pd.Series) -> FloatArray:
    """Return ``1{arm = a} / p_a``, scaled to a mean of 1: (arms, subjects). Warn of poor overlap."""
    in_arm: BoolArray = arm == np.arange(2)[:, None]
    relative = np.array([1 - chance, chance]) / np.average(in_arm, axis=1, weights=weight)[:, None]
    shares = np.average(relative < _RARE, axis=1, weights=weight)
    if shares.sum() > _TOLERATED:
        warn(
            f"Poor overlap: {shares[0]:.0%} of the subjects have almost no chance of {levels.name} "
            f"{levels.tolist()[0]!r}, and {shares[1]:.0%} almost none of {levels.tolist()[1]!r}. For them the estimate "
            "rests on the rates alone, and the interval may be too narrow. Keep to subjects who could have had either."
        )
    inverse = in_arm / relative.clip(min=1 / LARGEST_WEIGHT)
    return np.asarray(inverse / np.average(inverse, axis=1, weights=weight)[:, None])


def warn_of_dropout(final: FloatArray, weight: FloatArray, horizon: float) -> None:
    """Weigh those with a large last w, since they stand for all who had as little chance of being seen."""
    if (share := np.average(final * (final > 1 / _RARE), weights=weight)) > _TOLERATED:
        warn(
            f"Poor overlap: about {min(share, 1):.0%} of the subjects have under a {_RARE:.0%} chance of being "
            f"observed until {horizon:g}, so a few stand for many and the interval may be too narrow. Ask for earlier "
            "times."
        )
