"""Measures of a model on held-out spells."""

from pexreduce.metrics.concordance import concordance, concordance_scorer
from pexreduce.metrics.likelihood import log_likelihood, observed_expected
from pexreduce.metrics.scores import brier_score, brier_scorer, calibration, integrated_brier_score

__all__ = [
    "brier_score",
    "brier_scorer",
    "calibration",
    "concordance",
    "concordance_scorer",
    "integrated_brier_score",
    "log_likelihood",
    "observed_expected",
]
