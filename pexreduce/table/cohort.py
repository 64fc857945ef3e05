"""Spells encoded against a spec: what tables and learners are made from."""

from collections.abc import Iterator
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
    entered: FloatArray  # when the stay began; NaN if unknown, which only a forward clock allows
    weight: FloatArray | None
    covariates: pd.DataFrame  # the columns of `spec.covariates`, on a RangeIndex

    def __len__(self) -> int:
        return len(self.subject)

    def take(self, rows: IntArray | BoolArray | slice) -> "Cohort":
        """Select spells."""
        return replace(
            self,
            weight=None if self.weight is None else self.weight[rows],
            covariates=self.covariates.iloc[rows].reset_index(drop=True),
            **{name: getattr(self, name)[rows] for name in ("subject", "state", "outcome", "start", "stop", "entered")},
        )

    def batches(self, size: int) -> Iterator["Cohort"]:
        """Yield runs of whole subjects, of about `size` spells each."""
        firsts = np.unique(np.searchsorted(self.subject, self.subject[::size]))
        for first, last in pairwise([0, *firsts[1:], len(self)]):
            yield self.take(slice(first, last))
