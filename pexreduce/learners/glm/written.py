"""A fitted GLM in the formula's own columns, for reports of its coefficients."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from pexreduce.learners.glm.fitted_glm import FittedGLM


def as_written(fit: FittedGLM) -> FittedGLM:
    """Convert the coefficients and their covariances from the working columns."""
    designs = [each.design for each in fit.estimates]
    estimates = [each.as_written() for each in fit.estimates]
    if not any(each.written for each in designs):
        return replace(fit, estimates=estimates)
    matrix = block_diag(*(each.written[1] if each.written else np.eye(len(each)) for each in designs))
    robust, joint = (None if each is None else matrix @ each @ matrix.T for each in (fit.robust, fit.joint))
    return replace(fit, estimates=estimates, robust=robust, joint=joint)
