"""Any quantity at a time of each subject's own, such as the end of a loan."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pexreduce._runtime.arrays import rows_by_group
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.prediction.long_frames import Columns
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantities import Quantity
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.schedule import Schedule

_TOGETHER = 32  # distinct times. Subjects who are solved together are solved at all of theirs.


@dataclass(frozen=True, eq=False)
class AtOwnTime(Quantity):
    """The `latest` quantity, read for each subject when the time elapsed is their `column` less `origin`."""

    latest: Quantity = field(kw_only=True)
    column: str = field(kw_only=True)
    origin: float = field(kw_only=True)
    whose: tuple[Profiles, IntArray] | None = field(default=None, kw_only=True)

    @classmethod
    def like(cls, latest: Quantity, column: str, origin: float) -> Self:
        """Wrap a quantity whose one time is the latest of any subject."""
        own = latest.spec, latest.condition, latest.elapsed, latest.tolerance
        return cls(*own, latest=latest, column=column, origin=origin)

    @property
    def graph(self) -> Graph:
        return self.latest.graph

    @property
    def keys(self) -> Columns:
        return self.latest.keys

    @property
    def times(self) -> FloatArray:
        return self.latest.times[-1:]

    @property
    def step(self) -> float:
        return self.latest.step

    @property
    def columns(self) -> list[str]:
        return [self.column, *self.latest.columns]

    @property
    def n_working_values(self) -> int:
        return self.latest.n_working_values + _TOGETHER * self.shape[0]

    @property
    def bound(self) -> FloatArray | None:
        """That of a probability. One that grows with time would be another subject's."""
        at_start = replace(self.latest, elapsed=np.zeros(1)).bound
        return at_start if at_start is not None and at_start.all() else None

    @property
    def is_signed(self) -> bool:
        return self.latest.is_signed

    @property
    def is_exact(self) -> bool:
        return self.latest.is_exact

    def for_subjects(self, profiles: Profiles, subjects: IntArray) -> Self:
        return replace(self, whose=(profiles, subjects))

    def for_groups(self, means_of: Callable[[Quantity], FloatArray], jumps: FloatArray | None) -> Quantity:
        if not self.latest.pools_by_mean:
            raise DataError(f"A group's hazard needs times that its members share, not the column {self.column!r}.")
        return self

    def solve(self, schedule: Schedule) -> FloatArray:
        assert self.whose is not None
        profiles, subjects = self.whose
        ends = (profiles.numbers(self.column, subjects) - self.origin).clip(0, self.elapsed[-1])
        distinct, rank = np.unique(ends, return_inverse=True)
        values = np.empty((*self.shape, len(subjects)))
        for number, rows in enumerate(map(np.sort, rows_by_group(rank // _TOGETHER))):
            quantity = replace(self.latest, elapsed=distinct[_TOGETHER * number :][:_TOGETHER])
            solved = quantity.for_subjects(profiles, subjects[rows]).solve(schedule.take(rows))
            values[:, 0, rows] = solved[:, rank[rows] % _TOGETHER, np.arange(len(rows))]
        return values
