"""Training rows for learners that need them: the table's, or a systematic sample of them.

The sample keeps every event's row. The rest of each subject's time is stood for by points that are evenly spaced in
cumulative crude hazard, from a random start, each with an equal share of it. That is unbiased for any likelihood. The
points' exposure is then scaled so that every cell has exactly its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pexreduce._runtime.arrays import as_before, runs, sum_by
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
        events = segments.events[:, spec.exit_numbers[transition]]
        if per_event == np.inf:
            segment, interval, exposure = _whole(segments, np.arange(len(events)))
            event = (interval == segments.last[segment]) * events[segment]
        else:
            density = per_event * _guide_rates(totals[:, transition]).reshape(spec.n_intervals, -1).T
            segment, interval, exposure, event = _thinned(cohort, segments, events, density, phase[at_risk])
        spell, cell = segments.spell[segment], spec.cell(interval, segments.duration_interval[segment])
        exposure = exposure if cohort.share is None else exposure * cohort.share[spell]
        parts.append(
            (spell, np.full(len(cell), transition, dtype=np.int16), cell.astype(np.int32), exposure, event * 1.0)
        )
    return Rows(*(np.concatenate(each) for each in zip(*parts, strict=True)))


def _guide_rates(totals: FloatArray) -> FloatArray:
    """Return the crude rate of each cell, raised so that it expects some events however little exposure it has."""
    events, exposure = totals
    overall = events.sum() / exposure.sum()
    at_least_one = np.divide(events + 1, exposure, out=np.zeros_like(events), where=exposure > 0)
    return np.asarray(np.maximum((events + 5) / (exposure + 5 / overall), at_least_one))


def _whole(segments: Segments, chosen: IntArray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the segment, interval and exposure of every row of the table that the chosen segments make."""
    segment, interval, start, stop = segments.take(chosen).pieces()
    return chosen[segment], interval, stop - start


def _thinned(
    cohort: Cohort, segments: Segments, events: FloatArray, density: FloatArray, phase: FloatArray
) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
    """Keep each event's row, and sample the rest. `density` is rows per unit of time, by duration and interval."""
    happened = np.flatnonzero(events)
    stop, last = segments.stop.copy(), segments.last.copy()
    stop[happened] = np.maximum(segments.cuts[last], segments.start)[happened]
    last[happened] -= 1
    rest = np.flatnonzero(last >= segments.first)
    others = replace(segments, stop=stop, last=last).take(rest)
    sample = _systematic_sample(others, cohort.subject[others.spell], density, phase[rest])
    weight = cohort.exposure_weights
    segment, interval, exposure = _calibrated(
        others, None if weight is None else weight[others.spell], density.shape, *sample
    )
    return (
        np.append(rest[segment], happened),
        np.append(interval, segments.last[happened]),
        np.append(exposure, (segments.stop - stop)[happened]),
        np.append(np.zeros(len(segment)), events[happened]),
    )


def _systematic_sample(
    segments: Segments, subject: IntArray, density: FloatArray, phase: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Stand for each subject's time by points that are evenly spaced in the integral of the density."""
    cuts, n_intervals = segments.cuts, density.shape[1]
    edges = np.append(0, np.cumsum(density * np.diff(cuts)))  # the cells laid end to end
    shift, flat = segments.duration_interval * n_intervals, density.ravel()
    begin, end = (
        edges[shift + interval] + (time - cuts[interval]) * flat[shift + interval]
        for time, interval in ((segments.start, segments.first), (segments.stop, segments.last))
    )
    is_first = ~as_before(subject)
    owner, reached = np.cumsum(is_first) - 1, np.append(0, np.cumsum(end - begin))
    totals = sum_by(owner, end - begin, is_first.sum())
    counts = np.ceil(totals * (1 - 1e-9)).astype(np.int64)
    is_whole = counts >= np.bincount(owner, segments.lengths)  # the sample would be no smaller
    counts[is_whole] = 0

    point_owner = np.repeat(np.arange(len(counts)), counts)
    spacing = (totals / counts.clip(min=1))[point_owner]
    points = reached[:-1][is_first][point_owner]
    points += spacing * (runs(np.zeros_like(counts), counts) + phase[is_first][point_owner])
    segment = (np.searchsorted(reached, points, side="right") - 1).clip(max=len(subject) - 1)
    interval = np.searchsorted(edges, begin[segment] + points - reached[segment], side="right") - 1 - shift[segment]
    interval = interval.clip(segments.first[segment], segments.last[segment])
    exposure = spacing / flat[shift[segment] + interval]
    rest, rest_interval, rest_exposure = _whole(segments, np.flatnonzero(is_whole[owner]))
    return np.append(segment, rest), np.append(interval, rest_interval), np.append(exposure, rest_exposure)


def _calibrated(
    segments: Segments,
    weight: FloatArray | None,
    shape: tuple[int, ...],
    segment: IntArray,
    interval: IntArray,
    exposure: FloatArray,
) -> tuple[IntArray, IntArray, FloatArray]:
    """Scale a sample so that each cell has all of its exposure. A cell that it missed gets all of its rows."""
    full = segments.exposure(segments.duration_interval, shape[0], weight).ravel()
    cell = segments.duration_interval[segment] * shape[1] + interval
    sampled = sum_by(cell, exposure if weight is None else exposure * weight[segment], len(full))
    rows = [(segment, interval, exposure * full[cell] / sampled[cell])]
    for duration_interval, missed in zip(
        *np.divmod(np.flatnonzero((full > 0) & (sampled == 0)), shape[1]), strict=True
    ):
        own = np.flatnonzero(
            (segments.duration_interval == duration_interval) & (segments.first <= missed) & (missed <= segments.last)
        )
        left, right = segments.cuts[missed : missed + 2]
        rows.append(
            (own, np.full(len(own), missed), segments.stop[own].clip(max=right) - segments.start[own].clip(min=left))
        )
    segment, interval, exposure = map(np.concatenate, zip(*rows, strict=True))
    return segment, interval, exposure
