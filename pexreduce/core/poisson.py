"""Garwood's limits for a count."""

from scipy.special import gammaincinv

from pexreduce.core.types import FloatArray


def poisson_limits(count: FloatArray, ci: float) -> tuple[FloatArray, FloatArray]:
    """Return the exact limits for the mean of a Poisson count."""
    lower = gammaincinv(count.clip(min=1e-12), (1 - ci) / 2)
    return lower, gammaincinv(count + 1, (1 + ci) / 2)
