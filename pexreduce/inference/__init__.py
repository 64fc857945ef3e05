"""Estimates without a model, tests, and resampling."""
