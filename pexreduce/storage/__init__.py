"""Fitted models and expanders in files, without pickle."""
