"""The stacked table. Threads write it in blocks, each by a gather for a state's first exit and copies for the rest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import runs
from pexreduce._runtime.frames import values_of
from pexreduce._runtime.threads import in_threads, n_cores
from pexreduce.core.spec import CLOCK_COLUMNS, OUTCOME_COLUMNS, TRANSITION_COLUMNS
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import ensure_fits
from pexreduce.table.cohort import Cohort
from pexreduce.table.segments import Segments

_SHRINK = (
    "Use fewer cuts or covariates, Expander.batches for the table in parts, Expander.person_time for its sums, "
    "or HazardModel, which needs no table."
)
_BLOCK_PIECES = 50_000, 600_000  # enough to be worth a thread, and few enough for the copies to come from the cache
_SPELL = object()  # the key of a column of positions, from which arrays that NumPy cannot hold are gathered


def build_table(cohort: Cohort) -> pd.DataFrame:
    """Expand a cohort, transition by transition."""
    spec, (blocks, n_rows) = cohort.spec, _blocks(cohort)
    weight = {} if cohort.weight is None else {"case_weight": cohort.weight}
    carried = weight | dict(cohort.covariates.items())
    sources = {
        name: values_of(column)
        for name, column in {
            "id": cohort.ids.take(cohort.subject),
            **dict(spec.transition_frame.items()),
            **dict(spec.cell_frame.items()),
            **dict.fromkeys(("start", "stop", "exposure", "offset"), np.empty(0)),
            "event": np.empty(0, cohort.events.dtype),
            **carried,
        }.items()
    }
    row_bytes = 64 + sum(sources[name].nbytes for name in ("id", *carried)) / max(len(cohort), 1)
    ensure_fits(n_rows * row_bytes, f"A table of {n_rows:,} rows", _SHRINK)

    codes = {name: each.codes if isinstance(each, pd.Categorical) else each for name, each in sources.items()}
    arrays: dict[Any, np.ndarray] = {name: each for name, each in codes.items() if isinstance(each, np.ndarray)}
    if len(arrays) < len(sources):
        arrays[_SPELL] = np.arange(len(cohort))
    columns = _allocate({name: each.dtype for name, each in arrays.items()}, n_rows)
    in_threads(lambda block: block.write(arrays, columns), blocks)

    def finished(name: str, source: Any) -> Any:
        if isinstance(source, pd.Categorical):
            return pd.Categorical.from_codes(columns[name], dtype=source.dtype, validate=False)
        return columns[name] if name in columns else source.take(columns[_SPELL])

    return pd.DataFrame({name: finished(name, source) for name, source in sources.items()}, copy=False)


def build_stack(cohort: Cohort) -> pd.DataFrame:
    """Repeat each spell for every exit from its state. The spec has a single interval."""
    if cohort.spec.reset:
        start, stop = cohort.on(cohort.spec.reset)
        cohort = replace(cohort, start=start, stop=stop, entered=np.zeros(len(cohort)))
    return build_table(cohort).drop(columns=list(cohort.spec.cell_frame))


@dataclass(frozen=True, eq=False)
class _Block:
    """Segments in one state, and the rows of the table that they make for each of its exits."""

    cohort: Cohort
    segments: Segments
    rows: dict[int, slice]

    def write(self, sources: dict[Any, np.ndarray], columns: dict[Any, np.ndarray]) -> None:
        cohort, segments = self.cohort, self.segments
        spec, lengths = cohort.spec, segments.lengths
        spell, interval = segments.spell.repeat(lengths), runs(segments.first, lengths)
        cell = spec.cell(interval, segments.duration_interval.repeat(lengths)) if len(spec.axes) > 1 else interval
        last = np.cumsum(lengths) - 1
        first, (own, *copies) = last - lengths + 1, self.rows.values()

        def put(name: Any, values: np.ndarray, index: IntArray, ends: Sequence[FloatArray | None] = ()) -> None:
            column = values.take(index, out=columns[name][own], mode="clip")
            if spec.axes[0].restarts and name in ("start", "stop"):
                column += cohort.entered[spell]
            for pieces, values_there in zip((first, last), ends, strict=False):
                if values_there is not None:
                    column[pieces] = values_there
            for rows in copies:
                columns[name][rows] = column

        for name in (name for name in sources if name not in (*TRANSITION_COLUMNS, *OUTCOME_COLUMNS)):
            put(name, sources[name], cell if name in CLOCK_COLUMNS else spell)

        start, stop = segments.start, segments.stop
        if spec.axes[0].restarts:
            start, stop = cohort.start[segments.spell], cohort.stop[segments.spell]
        head, tail = segments.end_exposures
        tail, widths = np.where(tail > 0, tail, head), np.diff(spec.cuts)
        put("start", spec.cuts[:-1], interval, (start, None))
        put("stop", spec.cuts[1:], interval, (None, stop))
        put("exposure", widths, interval, (head, tail))
        put("offset", np.log(widths), interval, (np.log(head), np.log(tail)))

        for transition, rows in self.rows.items():
            if cohort.share is not None:
                columns["exposure"][rows] *= cohort.share[spell]
                columns["offset"][rows] += np.log(cohort.share[spell])
            for name in TRANSITION_COLUMNS:
                columns[name][rows] = sources[name][transition]
            columns["event"][rows] = 0
            columns["event"][rows][last] = segments.events[:, spec.exit_numbers[transition]]


def _blocks(cohort: Cohort) -> tuple[list[_Block], int]:
    """Divide each state's segments evenly among the cores. Also return the number of rows."""
    spec, segments = cohort.spec, cohort.segments
    state = cohort.state[segments.spell]
    by_state = {each: segments.take(state == each) for each in np.unique(spec.sources).tolist()}
    before = {each: np.append(0, np.cumsum(own.lengths)) for each, own in by_state.items()}  # pieces, by segment
    first_row = np.cumsum([0, *(before[each][-1] for each in spec.sources)])
    blocks, (fewest, most) = [], _BLOCK_PIECES
    for each, own in by_state.items():
        n_pieces = before[each][-1]
        n_blocks = min(-(-n_pieces // (most * n_cores())) * n_cores(), 1 + n_pieces // fewest)
        for first, end in pairwise(np.searchsorted(before[each], np.linspace(0, n_pieces, n_blocks + 1))):
            rows = {exit: slice(*first_row[exit] + before[each][[first, end]]) for exit in spec.exits(each).tolist()}
            blocks.append(_Block(cohort, own.take(slice(first, end)), rows))
    return blocks, int(first_row[-1])


def _allocate(dtypes: dict[Any, np.dtype[Any]], n_rows: int) -> dict[Any, np.ndarray]:
    """Give the columns of one type one allocation, as pandas does. The system provides that in fewer, larger pages."""
    shared = {dtype: iter(np.empty((count, n_rows), dtype)) for dtype, count in Counter(dtypes.values()).items()}
    return {name: next(shared[dtype]) for name, dtype in dtypes.items()}
