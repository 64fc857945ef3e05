"""Spells encoded against a spec: what tables and learners are made from."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from pexreduce.spec import Spec
from pexreduce.types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Cohort:
    """Spells of positive length inside the cuts, sorted by id and then by time."""

    spec: Spec
    ids: pd.Index  # may name subjects who have no spell here
    subject: IntArray  # position in `ids`
    state: IntArray  # position in `spec.states`
    outcome: IntArray  # position in `spec.transitions` of what happened at `stop`, or -1
    start: FloatArray  # forward clock
    stop: FloatArray
    entered: FloatArray  # when the stay began; 0 on the forward clock, which does not ask
    weight: FloatArray | None
    covariates: pd.DataFrame  # the columns of `spec.covariates`, on a RangeIndex

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def weights(self) -> FloatArray:
        """The case weights, or ones."""
        return np.ones(len(self)) if self.weight is None else self.weight

    def take(self, rows: IntArray | BoolArray | slice) -> "Cohort":
        """Select spells."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        return replace(
            self,
            weight=None if self.weight is None else self.weight[rows],
            covariates=self.covariates.iloc[rows].reset_index(drop=True),
            **{name: getattr(self, name)[rows] for name in ("subject", "state", "outcome", "start", "stop", "entered")},
        )

    def batches(self, size: float, costs: IntArray | None = None) -> list[slice]:
        """Divide the spells into runs of whole subjects, each with about `size` spells or, if given, costs."""
        spent = np.arange(len(self)) if costs is None else np.cumsum(costs) - costs
        boundaries = np.flatnonzero(np.diff(spent // size)) + 1
        firsts = np.unique([0, *np.searchsorted(self.subject, self.subject[boundaries])])
        return [slice(first, last) for first, last in pairwise([*firsts, len(self)])]
