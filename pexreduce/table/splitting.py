"""Freezing the scales and lookups, and splitting a risk set where their columns change."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following
from pexreduce._runtime.frames import values_of
from pexreduce._runtime.parts import Parts
from pexreduce.core.lexis import Lexis
from pexreduce.core.lookups import Lookup, lookup_frames
from pexreduce.core.scales import Scale, dates_of
from pexreduce.core.spec import TABLE_COLUMNS, Spec
from pexreduce.core.stays import Stays
from pexreduce.errors import DataError, column_hint, listing
from pexreduce.table.cohort import Cohort
from pexreduce.table.layout import Thresholds

_RESOLUTION = 50  # ticks over the range of a scale: a log-rate that changes by 5 along it then errs by under 0.0005
_MANY_PIECES = 200_000
_MOST_TICKS = 400  # evenly spaced, within the cuts and again on each side of them
_DAYS_IN_PERIODS = 7, 30.4, 91.3  # no unit of time fits so often into a year
_LAST_YEAR = 2200


def read_lexis(scales: Any, lookups: Any, covariates: Collection[str], summaries: Collection[str]) -> Lexis | None:
    """Read the arguments of `Expander`, given the columns of the spells. The ticks are still to be placed."""
    scales, frames = {} if scales is None else scales, lookup_frames(lookups)
    if not isinstance(scales, Mapping) or not all(isinstance(each, Scale) for each in scales.values()):
        raise DataError("scales must map column names to scales, as in {'attained': px.Scale('age', per=365.25)}.")
    if not scales and not frames:
        return None
    if absent := [scale.column for scale in scales.values() if scale.column not in covariates]:
        hint = column_hint(absent, covariates, "covariates")
        raise DataError(
            f"A scale needs the covariate {listing(absent)}, with its value at time 0. If that was the reader's "
            f"origin=, copy it to another column before reading. {hint}"
        )
    tables = [Lookup.of(frame, scales, set(covariates) - set(scales)) for frame in frames]
    columns = [*scales, *(name for each in tables for name in each.values)]
    taken = (*TABLE_COLUMNS, *covariates, *summaries)
    if clashes := [name for name in columns if name in taken or columns.count(name) > 1]:
        raise DataError(
            f"Scales or looked-up values are named like other columns of the table ({listing(clashes)}). Rename them. "
            "To key a lookup by the time itself, use a scale on a column of zeros."
        )
    lexis = Lexis(dict(scales), tables, tuple(columns), np.empty(0))
    return lexis.with_types(lexis.covariates)


def with_lexis(spec: Spec, lexis: Lexis, stays: Parts[Stays] | None = None, learner: Thresholds | None = None) -> Spec:
    """Place the ticks, and add the columns to the spec. For a model, also cut the scales where its `learner` asks.

    The ticks are the cuts of the forward clock. Without that clock they are evenly spaced, and so they are for a model
    with one interval. A model of many spells skips the cuts between which no scale moves by much.
    """
    cuts, n_spells, ranges = spec.cuts, 0, dict[str, tuple[float, float]]()
    first, last = cuts[0], cuts[-1]
    if stays is not None:
        sizes, lows, highs = zip(*stays.gather(lambda part: _survey(part, lexis)), strict=True)
        (begin, *low), (end, *high), n_spells = np.min(lows, axis=0), np.max(highs, axis=0), sum(sizes)
        ranges = dict(zip(lexis.moving, zip(low, high, strict=True), strict=True))
        first, last = (first, last) if spec.forward else (min(begin, 0), end)
    shortest = min(
        ((high - low) * lexis.scales[name].per for name, (low, high) in ranges.items()), default=last - first
    )
    width = max(shortest / _RESOLUTION, (last - first) / _MOST_TICKS)
    even = np.linspace(first, last, int(np.ceil((last - first) / width - 1e-6)) + 1)
    if not spec.forward or (learner and spec.n_intervals == 1):
        cuts = even
    elif learner and n_spells * spec.n_intervals > _MANY_PIECES:
        cuts = cuts[np.unique(np.searchsorted(cuts, even - 1e-6 * width))]
    beyond = width * np.append(np.arange(1, _MOST_TICKS), _MOST_TICKS * 1.1 ** np.arange(300))
    ticks = np.concatenate([first - beyond[::-1], cuts, last + beyond])

    scales = dict(lexis.scales)
    for name, jumps in (learner(ranges) if learner and ranges else {}).items():
        scales[name] = replace(scales[name], cuts=np.union1d(scales[name].cuts or (), jumps))
    frozen = replace(lexis, scales=scales, ticks=ticks, span=(float(first), float(last)))
    return replace(spec, lexis=frozen, covariates={**spec.covariates, **frozen.covariates})


def _survey(stays: Stays, lexis: Lexis) -> tuple[int, list[float], list[float]]:
    """Count the spells, and find the range of the time and then of each scale that is a column."""
    ends = {"time": (stays.start, stays.stop)}
    for name, origin in lexis.origins(stays.covariates, stays.row_ids).items():
        scale = lexis.scales[name]
        ends[name] = origin + stays.start / scale.per, origin + stays.stop / scale.per
        year, is_in_days = ends[name][1].max(initial=0), np.isclose(scale.per, _DAYS_IN_PERIODS, rtol=0.04).any()
        if (year > _LAST_YEAR or is_in_days) and dates_of(stays.covariates[scale.column].dropna().head(1)) is not None:
            raise DataError(
                f"The scale {name!r} reaches the year {year:.0f}. Dates are read as years, so per= must be the units "
                "of time in a year: 365.25 for days, or 12 for months."
            )
    starts, stops = zip(*(ends[name] for name in ("time", *lexis.moving)), strict=True)
    return len(stays), [each.min(initial=np.inf) for each in starts], [each.max(initial=-np.inf) for each in stops]


def split_cohort(cohort: Cohort, for_table: bool) -> Cohort:
    """Split spells that carry the inputs of the spec's scales and lookups, and give them the columns in their place.

    A table is split exactly also where times are in steps. A fit needs its steps whole.
    """
    spec, frame = cohort.spec, cohort.covariates
    if spec.lexis is None:
        return cohort
    spec.lexis.check_reach(frame, cohort.stop, cohort.row_ids)
    row, start, stop, columns = spec.lexis.split(
        frame, cohort.start, cohort.stop, cohort.row_ids, None if for_table else spec.steps
    )
    covariates = {
        name: columns[name] if name in columns else values_of(frame[name]).take(row) for name in spec.covariates
    }
    events = np.zeros((len(row), cohort.events.shape[1]), cohort.events.dtype)
    events[~following(as_before(row), False)] = cohort.events
    carried = {name: getattr(cohort, name) for name in ("subject", "state", "entered", "weight", "follows")}
    return replace(
        cohort,
        **{name: values[row] for name, values in carried.items() if values is not None},
        events=events,
        start=start,
        stop=stop,
        covariates=pd.DataFrame(covariates, pd.RangeIndex(len(row)), copy=False),
    )
