"""The stacked table. Each column is written once, by one repeat or one gather."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.resources import ensure_fits, in_threads
from pexreduce.spec import Spec
from pexreduce.table.cohort import Cohort
from pexreduce.table.segments import Segments, locate, runs
from pexreduce.types import FloatArray, IntArray

_SHRINK = (
    "Use fewer cuts or covariates, Expander.batches for the table in parts, Expander.person_time for its sums, "
    "or HazardModel, which needs no table."
)
_THREADED_ROWS = 200_000


def stack_exits(spec: Spec, state: IntArray) -> tuple[IntArray, IntArray]:
    """Repeat each row for every exit from its state. Return the row and the transition of each copy."""
    n_exits = np.bincount(spec.sources, minlength=len(spec.states))
    first, counts = (np.cumsum(n_exits) - n_exits)[state], n_exits[state]
    return np.repeat(np.arange(len(state)), counts), np.argsort(spec.sources, kind="stable")[runs(first, counts)]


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
    """Expand a cohort, subject by subject."""
    spec, segments = cohort.spec, locate(cohort)
    ids, carried = spell_columns(cohort)
    per_spell = count_rows(cohort, segments)
    n_rows = int(per_spell.sum())
    row_bytes = 64 + sum(column.nbytes for column in (ids, *carried.values())) / max(len(cohort), 1)
    ensure_fits(n_rows * row_bytes, f"A table of {n_rows:,} rows", _SHRINK)

    # A run is one segment at risk of one transition: consecutive rows that differ only in their interval.
    segment, transition = stack_exits(spec, cohort.state[segments.spell])
    length = (segments.last - segments.first + 1)[segment]
    last_row = np.cumsum(length) - 1
    first_row = last_row - length + 1
    interval = runs(segments.first[segment], length)
    cell = interval
    if spec.clock == "both":
        cell = interval * spec.n_duration_intervals + np.repeat(segments.duration_interval[segment], length)

    def patched(by_interval: FloatArray, first: FloatArray, last: FloatArray) -> FloatArray:
        column = by_interval.take(interval, mode="clip")
        column[first_row], column[last_row] = first[segment], last[segment]
        return column

    def forward(by_interval: FloatArray, rows: IntArray, on_clock: FloatArray, of_spell: FloatArray) -> FloatArray:
        column = by_interval.take(interval, mode="clip")
        if spec.clock == "reset":
            column += np.repeat(cohort.entered, per_spell)
        column[rows] = (of_spell if spec.clock == "reset" else on_clock)[segment]
        return column

    def event() -> IntArray:
        column = np.zeros(n_rows, dtype=np.int8)
        column[last_row] = segments.outcome[segment] == transition
        return column

    head, tail = segments.end_exposures
    tail, widths = np.where(tail > 0, tail, head), np.diff(spec.cuts)
    makers: dict[str, Callable[[], Any]] = {
        "id": partial(values_of(ids).repeat, per_spell),
        **{name: partial(column.array.take(transition).repeat, length) for name, column in spec.transition_frame.items()},
        **{name: partial(_gather, column, cell) for name, column in spec.cell_frame.items()},
        "start": partial(forward, spec.cuts[:-1], first_row, segments.start, cohort.start),
        "stop": partial(forward, spec.cuts[1:], last_row, segments.stop, cohort.stop),
        "exposure": partial(patched, widths, head, tail),
        "offset": partial(patched, np.log(widths), np.log(head), np.log(tail)),
        "event": event,
        **{name: partial(values_of(column).repeat, per_spell) for name, column in carried.items()},
    }
    columns = in_threads(_call, list(makers.values())) if n_rows > _THREADED_ROWS else map(_call, makers.values())
    return pd.DataFrame(dict(zip(makers, columns, strict=True)), copy=False)


def _call(maker: Callable[[], Any]) -> Any:
    return maker()


def _gather(column: pd.Series, rows: IntArray) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Categorical.from_codes(column.array.codes.take(rows, mode="clip"), dtype=column.dtype, validate=False)
    return column.to_numpy().take(rows, mode="clip")


def build_stack(cohort: Cohort) -> pd.DataFrame:
    """Repeat each spell for every exit from its state, without cutting time."""
    spell, transition = stack_exits(cohort.spec, cohort.state)
    ids, carried = spell_columns(cohort)
    segments = locate(cohort)
    exposure = (segments.stop - segments.start)[spell]
    return pd.DataFrame({
        "id": values_of(ids).take(spell),
        **{name: _gather(column, transition) for name, column in cohort.spec.transition_frame.items()},
        "start": segments.start[spell],
        "stop": segments.stop[spell],
        "exposure": exposure,
        "offset": np.log(exposure),
        "event": (cohort.outcome[spell] == transition).astype(np.int8),
        **{name: values_of(column).take(spell) for name, column in carried.items()},
    }, copy=False)
