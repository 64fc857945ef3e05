"""The rates with which a fit to times in steps begins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce.core.types import FloatArray
from pexreduce.learners.base import Task
from pexreduce.prediction.source import RateSource


@dataclass(frozen=True, eq=False)
class CrudeRates(RateSource):
    """The same rates for everybody."""

    values: FloatArray  # (transitions, cells)

    @classmethod
    def of(cls, task: Task) -> "CrudeRates":
        """Turn the share p who leave a state in a window into the total rate ``-log(1 - p) / width``."""
        spec, (events, exposure) = task.spec, task.totals
        widths = np.minimum.reduce(np.meshgrid(*(np.diff(axis.cuts) for axis in spec.axes), indexing="ij")).ravel()
        width = spec.steps.size if spec.steps else widths
        exits, at_risk = np.equal.outer(spec.sources, spec.sources) @ events, exposure / width
        # Half a subject more, who fares as the average one, keeps p below 1, and serves the cells without anybody.
        prior = task.mean_weight / 2 if task.mean_weight < 1 else 0.5
        average = events.sum(axis=1, keepdims=True) / (at_risk.sum(axis=1, keepdims=True) + prior)
        average /= np.maximum(2 * np.equal.outer(spec.sources, spec.sources) @ average, 1)
        chance = (events + prior * average) / (np.maximum(at_risk, exits) + prior)
        total = (np.equal.outer(spec.sources, spec.sources) @ chance).clip(1e-300, 1 - 1e-12)
        return cls(chance / total * -np.log1p(-total) / width)

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        return np.broadcast_to(
            self.values[list(transitions), :, None], (len(transitions), self.values.shape[1], len(profiles))
        )
