"""The columns of ``lagged(x)``: a weighted cumulative exposure, or mgcv's linear functional term.

With W_j the sum of the exposure in a window of lag whose midpoint is l_j, the term is

    sum_j w(l_j) W_j,    w(l) = beta_0 + a penalised cubic spline of l.

So w is the log hazard ratio of one unit of exposure at a lag, and is shrunk towards a straight line.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce.core.lags import lag_windows
from pexreduce.core.types import FloatArray
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.formula import Factor
from pexreduce.regression.splines import Spline


@dataclass(frozen=True, eq=False)
class Lagged(Encoder):
    """The windows' sums, times a basis for their weights."""

    factor: Factor
    lags: FloatArray
    basis: FloatArray  # (windows, columns)
    n_unpenalised = 2

    @classmethod
    def of(cls, factor: Factor) -> "Lagged":
        """Place the knots among the windows' midpoints."""
        (windows,) = lag_windows(factor.variables).values()
        lags = np.array([each.lag for each in windows])
        basis = np.column_stack([np.ones(len(lags)), Spline.of(lags, factor.size)(lags)])
        return cls(factor, lags, basis[:, : len(lags)])

    def names(self, reduced: bool) -> list[str]:
        """Number the basis functions."""
        return [f"{self.factor.name}[{number}]" for number in range(self.basis.shape[1])]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Weigh the windows by each basis function."""
        return np.asarray(frame[list(self.factor.variables)].to_numpy(dtype=float) @ self.basis)
