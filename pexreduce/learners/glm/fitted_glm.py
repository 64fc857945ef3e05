"""A fitted GLM as a source of rates."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray
from pexreduce.errors import listing, warn
from pexreduce.learners.glm.linearisation import GLMLinearisation
from pexreduce.learners.glm.rows import Rows, is_proportional
from pexreduce.prediction.source import RateSource
from pexreduce.regression.encoders import Levels
from pexreduce.regression.estimate import Estimate


@dataclass(frozen=True, eq=False)
class FittedGLM(RateSource):
    """One stacked estimate, or one for each transition."""

    estimates: Sequence[Estimate]
    robust: FloatArray | None  # the cluster-robust covariance of all their coefficients together
    ranges: dict[str, tuple[float, float]]  # of the numeric covariates
    mean_weight: float
    joint: FloatArray | None = None  # the model's covariance of all coefficients, if the estimates are not independent
    sample: dict[int, pd.DataFrame] = field(default_factory=dict)  # by state, covariates on which to compare designs
    subjects: FloatArray | None = None  # behind `robust`: for each estimate, their number and their effective number

    @cached
    def spans(self) -> list[slice]:
        """Where each estimate's coefficients lie among all."""
        ends = np.cumsum([len(each.design) for each in self.estimates])
        return [slice(end - len(each.design), end) for each, end in zip(self.estimates, ends, strict=True)]

    def covariance(self, number: int) -> FloatArray:
        """Return the covariance of one estimate's coefficients."""
        return self.full_covariance[self.spans[number], self.spans[number]]

    @cached
    def full_covariance(self) -> FloatArray:
        """The covariance of all coefficients, robust if that was asked for."""
        if self.robust is not None:
            return self.robust
        return block_diag(*(each.covariance for each in self.estimates)) if self.joint is None else self.joint

    @cached
    def linearisation(self) -> GLMLinearisation:
        are_independent = self.robust is None and self.joint is None
        covariances = [each.covariance for each in self.estimates] if are_independent else [self.full_covariance]
        return GLMLinearisation(self.estimates, self.spans, covariances, self.mean_weight)

    @cached
    def is_factored(self) -> bool:
        return all(
            is_proportional(each.design) and not each.aliased.any() and not each.vanished.any()
            for each in self.estimates
        )

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        rates = np.empty((len(transitions), self.estimates[0].design.spec.n_cells, 1, len(profiles)))
        for out, rows in zip(rates, Rows.of(self.estimates, profiles, transitions), strict=True):
            rows.rates(out)
            rows.mark_boundaries(out)
        return rates[:, :, 0]

    def factors(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> tuple[FloatArray, FloatArray]:
        baselines, risks = zip(
            *(rows.factors() for rows in Rows.of(self.estimates, profiles, transitions)), strict=True
        )
        return np.array(baselines), np.array(risks)

    def check_profiles(self, profiles: pd.DataFrame) -> None:
        """Say which levels of a random effect are new. New subjects are what users expect."""
        encoders = [
            each
            for estimate in self.estimates
            for each in estimate.design.encoders.values()
            if isinstance(each, Levels) and each.factor.is_penalised
        ]
        for name in {each.factor.variables[0] for each in encoders} & set(profiles) - {"id"}:
            is_new = np.all([each.codes(profiles) < 0 for each in encoders if each.factor.variables[0] == name], axis=0)
            if is_new.any():
                warn(
                    f"Column {name!r} has levels that the fit never saw ({listing(profiles[name][is_new])}). Their "
                    "random effect is 0."
                )
