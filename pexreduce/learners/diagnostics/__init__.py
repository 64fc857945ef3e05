"""Questions put to a fit: hazard ratios, tests of hypotheses and residuals."""
