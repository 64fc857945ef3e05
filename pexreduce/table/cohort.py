"""Spells encoded against a spec: what tables and learners are made from."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import is_everything
from pexreduce._runtime.caching import cached
from pexreduce.core.axes import Axis
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap_to
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.table.segments import Segments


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

    def row_ids(self, rows: BoolArray) -> pd.Index:
        """Return the id of each of these spells."""
        return self.ids.take(self.subject[rows])

    def take(self, rows: IntArray | BoolArray | slice) -> "Cohort":
        """Select spells."""
        if is_everything(rows):
            return self
        taken = replace(
            self,
            weight=None if self.weight is None else self.weight[rows],
            covariates=self.covariates.iloc[rows].reset_index(drop=True),
            **{name: getattr(self, name)[rows] for name in ("subject", "state", "outcome", "start", "stop", "entered")},
        )
        if "segments" in vars(self) and len(self.spec.axes) == 1:  # one for each spell, and costly to find again
            vars(taken)["segments"] = replace(self.segments.take(rows), spell=np.arange(len(taken)))
        return taken

    def batches(self, size: float, costs: IntArray | None = None) -> list[slice]:
        """Divide the spells into runs of whole subjects, each with about `size` spells or, if given, costs."""
        spent = np.arange(len(self)) if costs is None else np.cumsum(costs) - costs
        boundaries = np.flatnonzero(np.diff(spent // size)) + 1
        firsts = np.unique([0, *np.searchsorted(self.subject, self.subject[boundaries])])
        return [slice(first, last) for first, last in pairwise([*firsts, len(self)])]

    @cached
    def segments(self) -> Segments:
        """The spells on the clock of the cuts."""
        spec = self.spec
        spell: IntArray = np.arange(len(self))
        inner = spec.axes[-1]
        by_duration = Segments.among(inner.cuts, spell, np.zeros_like(spell), self.outcome, *self.on(inner))
        if len(spec.axes) == 1:
            return by_duration
        spell, interval, left, right = by_duration.pieces()
        is_first, is_last = interval == by_duration.first[spell], interval == by_duration.last[spell]
        start = np.where(is_first, self.start[spell], snap_to(self.entered[spell] + left, spec.cuts))
        stop = np.where(is_last, self.stop[spell], snap_to(self.entered[spell] + right, spec.cuts))
        outcome = np.where(is_last, self.outcome[spell], -1)
        return Segments.among(spec.cuts, spell, interval, outcome, start, stop)

    def count_pieces(self) -> IntArray:
        """Count the pieces into which the cuts divide each spell."""
        return np.bincount(self.segments.spell, self.segments.lengths, len(self)).astype(np.int64)

    def count_rows(self) -> IntArray:
        """Count the table's rows for each spell."""
        return self.count_pieces() * np.bincount(self.spec.sources, minlength=len(self.spec.states))[self.state]

    def on(self, axis: Axis) -> tuple[FloatArray, FloatArray]:
        """Return each spell's start and stop on an axis, on a cut where only rounding separates them."""
        if not axis.restarts:
            return self.start, self.stop
        cuts = axis.cuts
        scale = np.maximum(np.abs(self.stop), np.abs(self.entered))
        return snap_to(self.start - self.entered, cuts, scale), snap_to(self.stop - self.entered, cuts, scale)
