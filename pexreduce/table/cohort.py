"""The risk set: what the table and every learner are made from.

For rates h that are constant within cells, the log-likelihood of any event history has the Poisson form

    sum over spells of  weight * (sum_k events_k log h_k(cell of stop) - share * integral of sum_k h_k over the spell).

Exact data have whole `events` and a `share` of 1. Where times are not exact, the same form holds with their expected
values, so learners need not know how the data were recorded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following, is_everything, previous, sum_by
from pexreduce._runtime.caching import cached
from pexreduce._runtime.frames import differs
from pexreduce.core.axes import Axis
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap_to
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.table.segments import Segments, take_rows


@dataclass(frozen=True, eq=False)
class Cohort:
    """Spells of positive length inside the cuts, sorted by id and then by time."""

    spec: Spec
    ids: pd.Index  # may name subjects who have no spell here
    subject: IntArray  # position in `ids`
    state: IntArray  # position in `spec.states`
    events: FloatArray  # at `stop`, by exit of the state: (spells, most exits); integers for exact data
    start: FloatArray  # forward clock
    stop: FloatArray
    entered: FloatArray  # when the stay began; 0 on the forward clock, which does not ask
    weight: FloatArray | None
    covariates: pd.DataFrame  # the columns of `spec.covariates`, on a RangeIndex
    share: FloatArray | None = None  # the fraction of each spell that is spent at risk, if not all
    window: FloatArray | None = None  # the width of the last stretch, somewhere in which a spell ended; 0 if exact
    spent: FloatArray | None = None  # the fraction of its window that lies before a spell's `stop`
    follows: BoolArray | None = None  # whether a spell shares its one step with the move before it
    # Where each spell is a pair of visits, three sets of states as (spells, 3, states): those that the first visit and
    # the second allow, and those whose entry would have been dated. `follows` then marks a first visit that is the
    # second of the spell before.
    seen: BoolArray | None = None

    def __len__(self) -> int:
        return len(self.subject)

    @property
    def weights(self) -> FloatArray:
        """The case weights, or ones."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def exposure_weights(self) -> FloatArray | None:
        """What multiplies each spell's time at risk, if anything."""
        return self.weight if self.share is None else self.weights * self.share

    @property
    def moved(self) -> BoolArray:
        """Whether each spell ends in an event."""
        return np.asarray(np.logical_or.reduce([*self.events.T], dtype=bool))

    @property
    def outcome(self) -> IntArray:
        """The transition that ends each spell, or -1, where events are whole."""
        return np.where(self.moved, self.spec.exit_table[self.state, self.events.argmax(axis=1)], -1)

    def event_totals(self, weighted: bool = True) -> FloatArray:
        """Sum the events by transition."""
        spell, exit = np.nonzero(self.events)
        counts = self.events[spell, exit] * (self.weights[spell] if weighted else 1.0)
        return sum_by(self.spec.exit_table[self.state[spell], exit], counts, len(self.spec.transitions))

    def row_ids(self, rows: BoolArray) -> pd.Index:
        """Return the id of each of these spells."""
        return self.ids.take(self.subject[rows])

    def take(self, rows: IntArray | BoolArray | slice) -> "Cohort":
        """Select spells."""
        if is_everything(rows):
            return self
        arrays: dict[str, Any] = {name: values for name, values in vars(self).items() if isinstance(values, np.ndarray)}
        covariates = self.covariates.iloc[rows].reset_index(drop=True)
        taken = replace(self, covariates=covariates, **{name: take_rows(each, rows) for name, each in arrays.items()})
        if "segments" in vars(self) and len(self.spec.axes) == 1:  # one for each spell, and costly to find again
            vars(taken)["segments"] = replace(self.segments.take(rows), spell=np.arange(len(taken)))
        return taken

    @classmethod
    def joined(cls, parts: Sequence["Cohort"]) -> "Cohort":
        """Join runs of spells that were taken from one cohort."""
        if len(parts) == 1:
            return parts[0]
        names = [name for name, values in vars(parts[0]).items() if isinstance(values, np.ndarray)]
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], covariates=pd.concat([part.covariates for part in parts], ignore_index=True), **arrays)

    def merged(self) -> "Cohort":
        """Join the adjoining spells between which nothing changes, as in a tape with a row for every month."""
        if self.share is not None or self.seen is not None:
            return self
        is_cut_short = ~self.moved if self.window is None else ~self.moved & (self.window == 0)
        goes_on = previous(is_cut_short, False) & as_before(self.subject)
        if not goes_on.any():
            return self
        goes_on &= (self.start == previous(self.stop, np.nan)) & as_before(self.state)
        rows = np.flatnonzero(goes_on & as_before(self.entered) & as_before(self.weights))
        for _, column in self.covariates.items():
            rows = rows[~differs(column, rows, rows - 1)]
        opens = np.ones(len(self), dtype=bool)
        opens[rows] = False
        return replace(self.take(following(opens, True)), start=self.start[opens]) if len(rows) else self

    def with_spent(self, spent: FloatArray) -> "Cohort":
        """Move each stop within its window."""
        assert self.window is not None and self.spent is not None
        shift = (spent - self.spent) * self.window
        moved = replace(self, stop=self.stop + shift, spent=spent)
        if len(self.spec.axes) == 1:  # no spell changes its intervals
            vars(moved)["segments"] = replace(self.segments, stop=self.segments.stop + shift)
        return moved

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
        by_duration = Segments.among(inner.cuts, spell, np.zeros_like(spell), self.events, *self.on(inner))
        if len(spec.axes) == 1:
            return by_duration
        spell, interval, left, right = by_duration.pieces()
        is_first, is_last = interval == by_duration.first[spell], interval == by_duration.last[spell]
        start = np.where(is_first, self.start[spell], snap_to(self.entered[spell] + left, spec.cuts))
        stop = np.where(is_last, self.stop[spell], snap_to(self.entered[spell] + right, spec.cuts))
        return Segments.among(spec.cuts, spell, interval, self.events[spell] * is_last[:, None], start, stop)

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
