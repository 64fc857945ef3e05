"""Competing-risks and multi-state models through stacked Poisson tables."""

from pexreduce import datasets, history, metrics
from pexreduce.competing_risks import CompetingRisks
from pexreduce.diagnostics import OrderEffect, compare_specifications, order_effect
from pexreduce.errors import DataError, DataWarning, TooLargeError
from pexreduce.expander import Expander, expand, stack
from pexreduce.hazards.queries import Hazards
from pexreduce.inspection import likelihood_ratio_test
from pexreduce.learners.boosting import LightGBM, XGBoost
from pexreduce.learners.glm import GLM
from pexreduce.learners.single_event import SingleEvent
from pexreduce.model import HazardModel
from pexreduce.model_selection import SubjectKFold
from pexreduce.nonparametric import aalen_johansen, nelson_aalen
from pexreduce.parquet import read_parquet, to_parquet
from pexreduce.plots import plot, plot_calibration, plot_effect, plot_occupation, plot_overlap, plot_transitions
from pexreduce.resampling import bootstrap
from pexreduce.spells import (
    add_covariates,
    find_problems,
    from_competing_risks,
    from_event_log,
    from_mstate,
    from_recurrent,
    from_spells,
    from_wide,
    transition_summary,
)
from pexreduce.table.training import TrainingData

__version__ = "0.2.0"

__all__ = [
    "GLM",
    "CompetingRisks",
    "DataError",
    "DataWarning",
    "Expander",
    "HazardModel",
    "Hazards",
    "LightGBM",
    "OrderEffect",
    "SingleEvent",
    "SubjectKFold",
    "TooLargeError",
    "TrainingData",
    "XGBoost",
    "aalen_johansen",
    "add_covariates",
    "bootstrap",
    "compare_specifications",
    "datasets",
    "expand",
    "find_problems",
    "from_competing_risks",
    "from_event_log",
    "from_mstate",
    "from_recurrent",
    "from_spells",
    "from_wide",
    "history",
    "likelihood_ratio_test",
    "metrics",
    "nelson_aalen",
    "order_effect",
    "plot",
    "plot_calibration",
    "plot_effect",
    "plot_occupation",
    "plot_overlap",
    "plot_transitions",
    "read_parquet",
    "stack",
    "to_parquet",
    "transition_summary",
]
