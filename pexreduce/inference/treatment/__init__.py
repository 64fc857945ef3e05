"""The effect of a baseline treatment, by cross-fitted and doubly robust estimation."""
