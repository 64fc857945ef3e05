"""The ideas that every stage shares: states, times, covariates, stays and the spec."""
