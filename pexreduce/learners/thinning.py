"""Training rows for learners that need them: the table's, or an unbiased sample along each spell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pexreduce._runtime.arrays import runs
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import ensure_fits
from pexreduce.table.cohort import Cohort
from pexreduce.table.segments import Segments


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of the table, as positions in a cohort and a spec."""

    spell: IntArray
    transition: IntArray
    cell: IntArray
    exposure: FloatArray
    event: FloatArray

    def __len__(self) -> int:
        return len(self.spell)


def count_events_and_rows(cohort: Cohort, transitions: Sequence[int]) -> IntArray:
    """Count the events and the table's rows of each of these transitions: (2, transitions)."""
    spec, segments = cohort.spec, cohort.segments
    events = np.ceil(cohort.event_totals(weighted=False))
    rows = np.bincount(cohort.state[segments.spell], segments.lengths, len(spec.states))
    return np.array([events, rows[spec.sources]], dtype=np.int64)[:, list(transitions)]


def training_rows(cohort: Cohort, totals: FloatArray, wanted: dict[int, float], rng: np.random.Generator) -> Rows:
    """Return about `wanted` rows for each event in `totals`, by transition. Infinity asks for the whole table."""
    spec, everything = cohort.spec, cohort.segments
    size = count_events_and_rows(cohort, list(wanted))[1] @ np.isinf(list(wanted.values()))
    repair = "Use fewer cuts, px.GLM, or px.LightGBM with its default thinning."
    ensure_fits(size * (80 + 8 * cohort.covariates.shape[1]), f"A table of {size:,} rows", repair)
    phase, parts = rng.random(len(everything.spell)), []
    for transition, per_event in wanted.items():
        at_risk = cohort.state[everything.spell] == spec.sources[transition]
        segments = everything.take(at_risk)
        if per_event == np.inf:
            segment, interval, start, stop = segments.pieces()
            exposure = stop - start
            event = (interval == segments.last[segment]) * segments.events[segment, spec.exit_numbers[transition]]
        else:
            events, time = totals[:, transition].reshape(2, spec.n_intervals, -1).sum(axis=2)
            crude = events.sum() / time.sum()
            segment, interval, exposure, event = _thinned(
                segments, spec.exit_numbers[transition], (events + 5) / (time + 5 / crude), per_event, phase[at_risk]
            )
        cell = spec.cell(interval, segments.duration_interval[segment])
        parts.append(
            (
                segments.spell[segment],
                np.full(len(cell), transition, dtype=np.int16),
                cell.astype(np.int32),
                exposure,
                event * 1.0,
            )
        )
    return Rows(*(np.concatenate(each) for each in zip(*parts, strict=True)))


def _thinned(segments: Segments, exit: int, rate: FloatArray, per_event: float, phase: FloatArray) -> tuple[Any, ...]:
    """Keep each event's row. Stand for the rest of each segment by points evenly spaced in cumulative crude hazard.

    The points share the segment's expected events equally, so its likelihood is unbiased and its total is exact.
    """
    cuts, happened = segments.cuts, np.flatnonzero(segments.events[:, exit])
    stop = segments.stop.copy()
    stop[happened] = np.maximum(cuts[segments.last], segments.start)[happened]
    hazard = np.append(0, np.cumsum(rate * np.diff(cuts)))
    begin = np.interp(segments.start, cuts, hazard)
    expected = np.interp(stop, cuts, hazard) - begin
    counts = np.minimum(np.ceil(expected * per_event), segments.lengths).astype(np.int64)
    segment = np.repeat(np.arange(len(counts)), counts)
    share = (expected / counts.clip(min=1))[segment]
    points = begin[segment] + share * (runs(np.zeros_like(counts), counts) + phase[segment])
    interval = (np.searchsorted(hazard, points, side="right") - 1).clip(segments.first[segment], segments.last[segment])
    return (
        np.append(segment, happened),
        np.append(interval, segments.last[happened]),
        np.append(share / rate[interval], (segments.stop - stop)[happened]),
        np.arange(len(segment) + len(happened)) >= len(segment),
    )
