"""A GLM's coefficients as statsmodels results. Importing this module imports statsmodels."""

from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults, LikelihoodResultsWrapper, Model
from statsmodels.iolib import summary2

from pexreduce.core.types import FloatArray


class Results(LikelihoodModelResults):  # type: ignore[misc]
    """Offers `params`, `bse`, `conf_int`, `t_test`, `wald_test` and the like."""

    def __init__(self, params: pd.Series, covariance: FloatArray, log_likelihood: float, edf: float) -> None:
        names = list(params.index)
        # This stand-in holds the names.
        model = Model(pd.Series([0.0]), pd.DataFrame(np.zeros((1, len(names))), columns=names), hasconst=False)
        super().__init__(model, params.to_numpy(), covariance, cov_type="nonrobust", use_t=False)
        self.log_likelihood = log_likelihood
        self.df_resid, self.df_model, self.aic = float("inf"), edf - 1, 2 * (edf - log_likelihood)

    @property
    def llf(self) -> float:
        return self.log_likelihood

    def summary(self) -> Any:
        """Return statsmodels' table of the coefficients."""
        table = summary2.Summary()
        table.add_df(summary2.summary_params(self))
        table.add_title("Piecewise exponential model")
        return table

    def labelled(self) -> Any:
        """Return these results with their arrays labelled by coefficient."""
        return LikelihoodResultsWrapper(self)
