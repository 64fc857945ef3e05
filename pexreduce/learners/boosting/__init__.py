"""Poisson boosting from a fitted starting model."""

from pexreduce.learners.boosting.lightgbm import LightGBM
from pexreduce.learners.boosting.xgboost import XGBoost

__all__ = ["LightGBM", "XGBoost"]
