"""Penalised Poisson regression, for the GLM and the boosters' start alike."""
