"""The stacked table. Each column is written once, by a gather for each state and a copy for each further exit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.resources import ensure_fits, in_threads
from pexreduce.spec import Spec
from pexreduce.table.cohort import Cohort
from pexreduce.table.segments import Segments, runs
from pexreduce.types import FloatArray, IntArray

_SHRINK = (
    "Use fewer cuts or covariates, Expander.batches for the table in parts, Expander.person_time for its sums, "
    "or HazardModel, which needs no table."
)
_THREADED_ROWS = 200_000


def count_rows(cohort: Cohort, segments: Segments) -> IntArray:
    """Count the table's rows for each spell."""
    pieces = np.bincount(segments.spell, segments.last - segments.first + 1, len(cohort)).astype(np.int64)
    rows: IntArray = pieces * np.bincount(cohort.spec.sources, minlength=len(cohort.spec.states))[cohort.state]
    return rows


def spell_columns(cohort: Cohort) -> tuple[pd.Index, dict[str, Any]]:
    """Return each spell's id, and the columns that follow `event`."""
    weight = {} if cohort.weight is None else {"case_weight": cohort.weight}
    return cohort.ids.take(cohort.subject), weight | dict(cohort.covariates.items())


def values_of(column: Any) -> Any:
    """Return a column's array, without an index to carry along."""
    return np.asarray(column) if isinstance(column.dtype, np.dtype) else column.array


def build_table(cohort: Cohort) -> pd.DataFrame:
    """Expand a cohort, transition by transition."""
    spec, segments = cohort.spec, cohort.segments
    if len(np.unique(spec.sources)) > 1:
        segments = segments.take(np.argsort(cohort.state[segments.spell].astype(np.int16), kind="stable"))
    state, length = cohort.state[segments.spell], segments.last - segments.first + 1
    stacking = _Stacking(spec, np.bincount(state, length, len(spec.states)).astype(np.int64))
    ids, carried = spell_columns(cohort)
    row_bytes = 64 + sum(column.nbytes for column in (ids, *carried.values())) / max(len(cohort), 1)
    ensure_fits(stacking.n_rows * row_bytes, f"A table of {stacking.n_rows:,} rows", _SHRINK)

    last = np.cumsum(length) - 1
    first = last - length + 1
    spell, interval = segments.spell.repeat(length), runs(segments.first, length)
    cell = (
        interval * spec.n_duration_intervals + segments.duration_interval.repeat(length)
        if spec.clock == "both"
        else interval
    )

    def by_interval(values: FloatArray, *ends: tuple[IntArray, FloatArray], forward: bool = False) -> FloatArray:
        column = values.take(interval, mode="clip")
        if forward and spec.clock == "reset":
            column += cohort.entered[spell]
        for pieces, own in ends:
            column[pieces] = own
        return stacking.spread(column)

    def event() -> IntArray:
        column, ended = np.zeros(stacking.n_rows, dtype=np.int8), segments.outcome >= 0
        column[stacking.row(last[ended], segments.outcome[ended])] = 1
        return column

    head, tail = segments.end_exposures
    tail, widths = np.where(tail > 0, tail, head), np.diff(spec.cuts)
    start, stop = (
        (cohort.start[segments.spell], cohort.stop[segments.spell])
        if spec.clock == "reset"
        else (segments.start, segments.stop)
    )
    makers: dict[str, Callable[[], Any]] = {
        "id": partial(stacking.gather, ids, spell),
        **{name: partial(column.array.repeat, stacking.sizes) for name, column in spec.transition_frame.items()},
        **{name: partial(stacking.gather, column, cell) for name, column in spec.cell_frame.items()},
        "start": partial(by_interval, spec.cuts[:-1], (first, start), forward=True),
        "stop": partial(by_interval, spec.cuts[1:], (last, stop), forward=True),
        "exposure": partial(by_interval, widths, (first, head), (last, tail)),
        "offset": lambda: by_interval(np.log(widths), (first, np.log(head)), (last, np.log(tail))),
        "event": event,
        **{name: partial(stacking.gather, column, spell) for name, column in carried.items()},
    }
    columns = (
        in_threads(call, list(makers.values())) if stacking.n_rows > _THREADED_ROWS else map(call, makers.values())
    )
    return pd.DataFrame(dict(zip(makers, columns, strict=True)), copy=False)


def build_stack(cohort: Cohort) -> pd.DataFrame:
    """Repeat each spell for every exit from its state. The spec has a single interval."""
    if cohort.spec.clock == "reset":
        start, stop = cohort.durations(cohort.spec.cuts)
        cohort = replace(cohort, start=start, stop=stop, entered=np.zeros(len(cohort)))
    return build_table(cohort).drop(columns=list(cohort.spec.cell_frame))


class _Stacking:
    """Copies pieces, which are sorted by state, to the rows of each exit from their state."""

    def __init__(self, spec: Spec, pieces_by_state: IntArray) -> None:
        self.sizes, self.n_rows = pieces_by_state[spec.sources], int(pieces_by_state[spec.sources].sum())
        self.first_piece = (np.cumsum(pieces_by_state) - pieces_by_state)[spec.sources]
        self.first_row = np.cumsum(self.sizes) - self.sizes

    def row(self, piece: IntArray, transition: IntArray) -> IntArray:
        return piece + (self.first_row - self.first_piece)[transition]

    def spread(self, by_piece: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [by_piece[first : first + size] for first, size in zip(self.first_piece, self.sizes, strict=True)]
        )

    def gather(self, column: Any, index: IntArray) -> Any:
        values = values_of(column)
        if isinstance(values, pd.Categorical):
            return pd.Categorical.from_codes(self.gather(values.codes, index), dtype=values.dtype, validate=False)
        if not isinstance(values, np.ndarray):
            return values.take(self.spread(index))
        out, written = np.empty(self.n_rows, values.dtype), dict[tuple[int, int], np.ndarray]()
        for first, size, row in zip(self.first_piece, self.sizes, self.first_row, strict=True):
            if (first, size) in written:
                out[row : row + size] = written[first, size]
            else:
                written[first, size] = values.take(index[first : first + size], out=out[row : row + size], mode="clip")
        return out
