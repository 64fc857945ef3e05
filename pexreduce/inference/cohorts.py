"""Spells divided into groups and read from a start, for estimates without a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.arrays import rows_by_group
from pexreduce._runtime.frames import distinct_rows, grouping_columns, sorted_rows
from pexreduce._runtime.parts import local
from pexreduce.core.counting import Counts
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap_to
from pexreduce.core.types import ColumnNames, FloatArray, IntArray
from pexreduce.errors import DataError, warn
from pexreduce.inference.early_entrants import FollowUp, too_few_early
from pexreduce.prediction.condition import read_times
from pexreduce.readers.check_spells import check_spells


def counted_stays(spells: pd.DataFrame, user: str, transitions: object = None) -> Stays:
    """Check spells, and drop the rows without weight."""
    stays = local(check_spells(spells, transitions), user)
    return stays if stays.weight is None else stays.take(stays.weight > 0)


def groups_of(covariates: pd.DataFrame, by: ColumnNames, argument: str = "by") -> tuple[pd.DataFrame, list[IntArray]]:
    """Return the sorted distinct values of some columns, and the rows of each."""
    columns = grouping_columns(covariates, by, argument)
    group, first = distinct_rows(columns)
    rows, order = rows_by_group(group), sorted_rows(columns.iloc[first])
    return columns.iloc[first[order]], [rows[number] for number in order]


@dataclass(frozen=True, eq=False)
class Cohorts:
    """The rows of each group, and the span over which to estimate."""

    stays: Stays
    labels: pd.DataFrame  # the `by` columns, one row a group
    groups: list[IntArray]
    asked: FloatArray  # the times as the user gave them
    begin: float
    at: FloatArray  # the times without rounding error, and none before `begin`

    @classmethod
    def of(cls, spells: pd.DataFrame, times: ArrayLike, start: float | None, by: ColumnNames, user: str) -> "Cohorts":
        stays, asked = counted_stays(spells, user), read_times(times)
        recorded = np.unique([stays.start, stays.stop])
        begin = recorded[0] if start is None else snap_to(read_times(start, "start"), recorded)[0]
        at = snap_to(asked, np.union1d(recorded, begin))
        if start is not None and at.min() < begin:
            raise DataError(
                f"Time {asked.min():g} lies before the start, {start:g}. Ask for later times, or set start=."
            )
        return cls(stays, *groups_of(stays.covariates, by), asked, float(begin), at.clip(min=begin))

    def counts(self, rows: IntArray) -> Counts:
        return Counts(self.stays, rows, self.begin, self.at.max())

    def refuse_early_entrants(self, states: IntArray, landmark: bool = False) -> None:
        """Raise if a handful decide the curves of a group, in all its states together or in one of `states`."""
        stays, starts, curves = self.stays, {}, []
        for number, rows in enumerate(self.groups):
            in_state = [rows[stays.source[rows] == state] for state in states]
            for own in [rows, *(each for each in in_state if 0 < len(each) < len(rows))]:
                curves.append(curve := FollowUp.of(stays, own))
                if landmark:
                    after = self.begin if curve.is_sparse_after(self.begin) else None
                else:
                    after = curve.decided_at(self.begin, self.at.max())
                if after is not None:
                    starts[curve.better_start(after, self.at, landmark)] = number
        if starts:
            raise too_few_early(f"the estimate{self._name(starts[max(starts)])}", max(starts), curves)
        emptied = [time for curve in curves if (time := curve.emptied_at(self.begin, self.at.max())) is not None]
        if emptied and not landmark:
            warn(
                f"All who are at risk at time {max(emptied):g} have an event, which decides the estimate for the "
                "larger number who enter later. Pass a later start=."
            )

    def warn_of_ends(self, samples: Sequence[tuple[int, IntArray]]) -> None:
        """Name the groups whose rows end before the last time, with somebody who can still move."""
        stays, ends = self.stays, []
        can_move = np.append(np.isin(np.arange(len(stays.states)), stays.source), True)[stays.target]
        for number, rows in samples:
            end = stays.stop[rows].max()
            if end < self.at.max() and can_move[rows[stays.stop[rows] == end]].any():
                ends.append(f"at {end:g}{self._name(number)}")
        if ends := list(dict.fromkeys(ends)):
            more = f", and early in {len(ends) - 5:,} more groups" if len(ends) > 5 else ""
            warn(f"Follow-up ends {', '.join(ends[:5])}{more}. Beyond that, the last estimate of risk is held.")

    def _name(self, number: int) -> str:
        values = [f"{name} {column.iloc[number]}" for name, column in self.labels.items()]
        return f" for {' and '.join(values)}" if values else ""
