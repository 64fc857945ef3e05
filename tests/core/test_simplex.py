"""Shares of a step, against the matrix exponential."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from pexreduce.core.simplex import share_step


def log_integral(z):
    return np.log(expm(np.eye(len(z), k=1) - np.diag(z))[0, -1])


@pytest.mark.parametrize(
    "z", [[0.3, 0], [1e-3, 2e-3], [0.5, 9], [1, 1], [1, 2, 0], [2, 2, 2, 0.1], [80, 0.5, 3, 0], [11, 0, 11, 0, 25, 9.9]]
)
def test_moments_are_the_derivatives_of_the_log_integral(z):
    z, unit = np.array(z, dtype=float), 1e-3 * np.eye(len(z))
    found = share_step(z[:, None])
    assert_allclose(found.log_integral, log_integral(z), atol=1e-12)
    slopes = [(log_integral(z - a) - log_integral(z + a)) / 2e-3 for a in unit]
    assert_allclose(found.mean[:, 0], slopes, atol=1e-7)
    curvature = [
        [
            (log_integral(z + a + b) - log_integral(z + a - b) - log_integral(z - a + b) + log_integral(z - a - b))
            / 4e-6
            for a in unit
        ]
        for b in unit
    ]
    assert_allclose(found.covariance[..., 0], curvature, atol=1e-6)
