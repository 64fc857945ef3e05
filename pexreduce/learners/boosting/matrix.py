"""Training rows as the numbers that a booster reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import as_floats
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.learners.base import Task
from pexreduce.learners.boosting.start import Start, at_rows
from pexreduce.learners.thinning import Rows, training_rows
from pexreduce.table.cohort import Cohort


@dataclass(frozen=True, eq=False)
class Columns:
    """The booster's columns: the transition if there are several, the interval numbers, then the features."""

    transitions: tuple[int, ...]
    features: tuple[str, ...]
    names: list[str]
    is_category: list[bool]
    cells: np.ndarray  # the first columns' values: (those columns, transitions x cells)
    shifts: dict[str, float]  # what is taken off each numeric feature

    @classmethod
    def of(cls, task: Task, sample: pd.DataFrame) -> "Columns":
        spec = task.spec
        position, cell = np.divmod(np.arange(len(task.transitions) * spec.n_cells), spec.n_cells)
        by_cell = dict(zip((axis.name for axis in spec.axes), np.divmod(cell, spec.n_duration_intervals), strict=False))
        if len(task.transitions) > 1:  # numbered by size, so that the states' labels cannot break ties between splits
            events, exposure = task.totals[:, list(task.transitions)].sum(axis=2)
            by_cell = {"transition": np.argsort(np.lexsort((exposure, events)))[position]} | by_cell
        shifts = {}
        for name in task.features:
            if spec.covariates[name].levels is None:
                values = as_floats(sample[name].dropna())
                # Single precision would merge values such as timestamps, which lie close together far from zero.
                is_far = len(values) and np.abs(values).max() > 1e3 * np.ptp(values)
                shifts[name] = float(values.min()) if is_far else 0.0
        is_category = [name == "transition" for name in by_cell] + [name not in shifts for name in task.features]
        cells = np.array(list(by_cell.values()), dtype=np.float32)
        return cls(task.transitions, task.features, [*by_cell, *task.features], is_category, cells, shifts)

    @property
    def n_bins(self) -> int:
        """The number of bins in which each interval has its own."""
        return int(self.cells.max()) + 2

    def of_subjects(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the covariates: (features, rows)."""
        columns = np.empty((len(self.features), len(frame)), dtype=np.float32)
        for out, name in zip(columns, self.features, strict=True):
            if name in self.shifts:
                out[:] = as_floats(frame[name]) - self.shifts[name]
            else:
                out[:] = np.where((codes := frame[name].array.codes) < 0, np.nan, codes)
        return columns


@dataclass(frozen=True, eq=False)
class Matrix:
    """What a booster trains on."""

    X: np.ndarray
    y: FloatArray
    offset: FloatArray
    weight: FloatArray | None
    place: FloatArray  # a random number in [0, 1) that a subject's rows share, for splitting

    def incomplete_columns(self) -> BoolArray:
        """Mark the columns with missing values."""
        incomplete: BoolArray = np.isnan(self.X.sum(axis=0))
        return incomplete

    def take(self, rows: BoolArray) -> "Matrix":
        """Select rows."""
        weight = None if self.weight is None else self.weight[rows]
        return Matrix(self.X[rows], self.y[rows], self.offset[rows], weight, self.place[rows])


def build_matrix(
    cohort: Cohort, columns: Columns, start: Start, totals: FloatArray, per_event: Sequence[float], seed: int
) -> tuple[Matrix, Callable[..., FloatArray]]:
    """Build one part's rows, with the starting model in their offset. Return its `held_out_shifts` for them too."""
    spec, rng = cohort.spec, np.random.default_rng(seed)
    rows: Rows = training_rows(cohort, totals, dict(zip(columns.transitions, per_event, strict=True)), rng)
    offset, n_own = np.log(rows.exposure), len(columns.cells)
    X = np.empty((len(rows), len(columns.names)), dtype=np.float32)
    X[:, n_own:] = np.ascontiguousarray(columns.of_subjects(cohort.covariates).T).take(rows.spell, axis=0)
    encoded = start.features(cohort.covariates)
    for position, transition in enumerate(columns.transitions):
        own = np.flatnonzero(rows.transition == transition)
        offset[own] += at_rows(start.log_rates(encoded, transition), rows.cell[own], rows.spell[own])
        X[own, :n_own] = columns.cells.T[position * spec.n_cells + rows.cell[own]]

    # Subjects with events are spread evenly over the folds, and so are the others.
    has_event = np.bincount(cohort.subject[rows.spell], rows.event, len(cohort.ids)) > 0
    order = np.lexsort((rng.random(len(has_event)), has_event))
    place = np.empty(len(order))
    place[order] = np.arange(len(order)) * 0.6180339887498949 % 1
    weight = None if cohort.weight is None else cohort.weight[rows.spell]
    matrix = Matrix(X, rows.event, offset, weight, place[cohort.subject[rows.spell]])
    return matrix, partial(start.held_out_shifts, encoded, rows)
