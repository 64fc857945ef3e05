"""Estimates that need no model."""

from pexreduce.nonparametric.estimators import aalen_johansen, nelson_aalen

__all__ = ["aalen_johansen", "nelson_aalen"]
