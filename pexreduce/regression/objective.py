"""What Newton's method asks of a likelihood: its value, score and information at a point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from pexreduce.core.types import FloatArray

Parameters = tuple[FloatArray, FloatArray]  # one model's coefficients and frailties


@dataclass(frozen=True, eq=False)
class Derivatives:
    """The log-likelihood of one or more models, whose columns and levels follow each other.

    The information is minus the Hessian, and must be positive semi-definite. Its block for the frailties is diagonal.
    """

    log_likelihoods: FloatArray  # a share for each model
    score: FloatArray
    information: FloatArray
    level_score: FloatArray
    level_information: FloatArray
    cross: FloatArray  # the information between levels and columns
    expected: FloatArray  # each column summed over the expected events
    total: float  # the expected events
    complete: Callable[[], FloatArray] | None = None  # the information that exact times would have, if these are not
    observed: Callable[[], FloatArray] | None = None  # the information, if `information` only stands in for it

    @classmethod
    def joined(cls, parts: Sequence["Derivatives"]) -> "Derivatives":
        """Join those of models that share no parameter."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([each.log_likelihoods for each in parts]),
            np.concatenate([each.score for each in parts]),
            block_diag(*(each.information for each in parts)),
            np.concatenate([each.level_score for each in parts]),
            np.concatenate([each.level_information for each in parts]),
            block_diag(*(each.cross for each in parts)),
            np.concatenate([each.expected for each in parts]),
            sum(each.total for each in parts),
        )


# At the first point it may also get the derivatives of the Poisson likelihoods, which are known there.
Objective = Callable[[Sequence[Parameters], Derivatives | None], Derivatives]
