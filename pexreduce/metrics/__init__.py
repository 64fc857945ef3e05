"""Measures of a model on held-out spells."""

from pexreduce.metrics.brier import brier_score, brier_scorer, integrated_brier_score
from pexreduce.metrics.calibration import calibration
from pexreduce.metrics.concordance import auc, concordance, concordance_scorer
from pexreduce.metrics.goodness_of_fit import log_likelihood, observed_expected
from pexreduce.metrics.prevalence import prevalence

__all__ = [
    "auc",
    "brier_score",
    "brier_scorer",
    "calibration",
    "concordance",
    "concordance_scorer",
    "integrated_brier_score",
    "log_likelihood",
    "observed_expected",
    "prevalence",
]
