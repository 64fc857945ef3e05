"""Competing-risks and multi-state models through stacked Poisson tables."""

from pexreduce import datasets, history, metrics
from pexreduce.competing_risks import CompetingRisks
from pexreduce.core.scales import Scale
from pexreduce.errors import DataError, DataWarning, TooLargeError
from pexreduce.expander import Expander, expand, stack
from pexreduce.inference.bootstrap import bootstrap
from pexreduce.inference.crude_rates import transition_summary
from pexreduce.inference.fine_gray import fine_gray
from pexreduce.inference.folds import SubjectKFold
from pexreduce.inference.group_tests import compare_groups
from pexreduce.inference.nonparametric import aalen_johansen, nelson_aalen, numbers_at_risk, time_in_state
from pexreduce.inference.order_effect import OrderEffect, order_effect
from pexreduce.inference.specifications import compare_specifications
from pexreduce.inference.treatment.treatment_effect import treatment_effect
from pexreduce.inspection import likelihood_ratio_test
from pexreduce.io.parquet import read_parquet, to_parquet
from pexreduce.learners.boosting import LightGBM, XGBoost
from pexreduce.learners.glm import GLM
from pexreduce.learners.wrappers.single_event import SingleEvent
from pexreduce.metrics.backtesting import backtest
from pexreduce.model import HazardModel
from pexreduce.panel.reading import from_intervals, from_visits
from pexreduce.plots import (
    plot,
    plot_calibration,
    plot_effect,
    plot_forest,
    plot_occupation,
    plot_overlap,
    plot_transitions,
)
from pexreduce.plots.contributions import plot_explanation, plot_partial_dependence
from pexreduce.plots.prevalence_plot import plot_prevalence
from pexreduce.prediction.hazards import Hazards
from pexreduce.readers.add_covariates import add_covariates
from pexreduce.readers.find_problems import find_problems
from pexreduce.readers.from_competing_risks import from_competing_risks
from pexreduce.readers.from_event_log import from_event_log
from pexreduce.readers.from_mstate import from_mstate
from pexreduce.readers.from_recurrent import from_recurrent
from pexreduce.readers.from_spells import from_spells
from pexreduce.readers.from_wide import from_wide
from pexreduce.storage.archive import load
from pexreduce.table.training_data import TrainingData

__version__ = "0.3.0"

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
    "Scale",
    "SingleEvent",
    "SubjectKFold",
    "TooLargeError",
    "TrainingData",
    "XGBoost",
    "aalen_johansen",
    "add_covariates",
    "backtest",
    "bootstrap",
    "compare_groups",
    "compare_specifications",
    "datasets",
    "expand",
    "find_problems",
    "fine_gray",
    "from_competing_risks",
    "from_event_log",
    "from_intervals",
    "from_mstate",
    "from_recurrent",
    "from_spells",
    "from_visits",
    "from_wide",
    "history",
    "likelihood_ratio_test",
    "load",
    "metrics",
    "nelson_aalen",
    "numbers_at_risk",
    "order_effect",
    "plot",
    "plot_calibration",
    "plot_effect",
    "plot_explanation",
    "plot_forest",
    "plot_occupation",
    "plot_overlap",
    "plot_partial_dependence",
    "plot_prevalence",
    "plot_transitions",
    "read_parquet",
    "stack",
    "time_in_state",
    "to_parquet",
    "transition_summary",
    "treatment_effect",
]
