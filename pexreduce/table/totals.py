"""Events and exposure summed straight from spells, without the table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import sum_by
from pexreduce._runtime.frames import distinct_rows, side_by_side
from pexreduce._runtime.parts import Parts
from pexreduce.core.poisson import poisson_limits
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, column_hint, ensure_fits, listing
from pexreduce.table.cohort import Cohort
from pexreduce.table.excess_events import known_rates

_SQUARED = "expected by squared weights"


def cell_totals(cohort: Cohort, group: IntArray | None = None, n_groups: int = 1) -> FloatArray:
    """Return the weighted events and exposure, of shape (2, transitions, groups, cells)."""
    spec, segments = cohort.spec, cohort.segments
    n_durations, n_transitions = spec.n_duration_intervals, len(spec.transitions)
    stratum = segments.duration_interval + (0 if group is None else group[segments.spell] * n_durations)
    n_strata = n_groups * n_durations
    state, weight = cohort.state[segments.spell], cohort.exposure_weights
    weight = None if weight is None else weight[segments.spell]
    exposure = segments.exposure(state * n_strata + stratum, len(spec.states) * n_strata, weight)
    ended, exit = np.nonzero(segments.events)
    place = (spec.exit_table[state[ended], exit] * n_strata + stratum[ended]) * spec.n_intervals + segments.last[ended]
    counts = segments.events[ended, exit] * cohort.weights[segments.spell[ended]]
    events = sum_by(place, counts, n_transitions * n_strata * spec.n_intervals)
    shape = (-1, n_groups, n_durations, spec.n_intervals)
    totals = np.stack([events.reshape(shape), exposure.reshape(shape)[spec.sources]])
    return totals.swapaxes(3, 4).reshape(2, n_transitions, n_groups, spec.n_cells)


def person_time(
    cohorts: Parts[Cohort], spec: Spec, by: Sequence[str], expected: str | None = None, ci: float = 0.95
) -> pd.DataFrame:
    """Sum the table by transition and these columns, with the events that a column of rates expects."""
    if expected is not None and expected not in spec.covariates:
        raise DataError(f"There is no column {expected!r} of rates. {column_hint([expected], spec.covariates)}")
    known = [*spec.transition_frame, *spec.cell_frame, *spec.covariates]
    if unknown := [name for name in by if name not in known]:
        raise DataError(f"Cannot sum by {listing(unknown)}. {column_hint(unknown, known)}")
    covariates = [name for name in by if name in spec.covariates]
    numbers_and_midpoints = zip(spec.cell_frame, (axis.name for axis in spec.axes), strict=False)
    clocks = [name for pair in numbers_and_midpoints if set(pair) & set(by) for name in pair]
    keys = [*spec.transition_frame, *clocks, *covariates]
    if expected is not None and (clashes := [name for name in keys if name in ("expected", "ratio", "lower", "upper")]):
        raise DataError(f"by= names {listing(clashes)}, which the result has a column for already. Rename it.")

    def summed(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.groupby(keys, observed=True, dropna=False, as_index=False).sum()

    def of_part(cohort: Cohort) -> pd.DataFrame:
        groups = cohort.covariates[covariates]
        groups = spec.lexis.in_bands(groups, covariates) if spec.lexis else groups
        group, first = distinct_rows(groups)
        size = len(first) * spec.n_cells * len(spec.transitions)
        ensure_fits(100 * size, f"Sums for {len(first):,} groups", "Group continuous columns with pd.cut first.")
        events, exposure = cell_totals(cohort, group, max(len(first), 1))
        transition, stratum, cell = at_risk = np.nonzero(exposure)
        frame = side_by_side(
            (spec.transition_frame, transition), (spec.cell_frame[clocks], cell), (groups, first[stratum])
        )
        counts = events[at_risk] if cohort.weight is not None else events[at_risk].astype(np.int64)
        sums = {"event": counts, "exposure": exposure[at_risk]}
        if expected is not None:
            rates = known_rates(cohort.covariates, expected) * cohort.weights
            for name, weight in (("expected", rates), (_SQUARED, rates * cohort.weights))[: 2 - are_counts]:
                sums[name] = cell_totals(replace(cohort, weight=weight), group, max(len(first), 1))[1][at_risk]
        return summed(frame.assign(**sums))

    are_counts = expected is None or not any(cohorts.gather(lambda cohort: (cohort.weights % 1).any()))
    table = summed(pd.concat(cohorts.gather(of_part)))
    table.insert(len(keys) + 2, "offset", np.log(table["exposure"]))
    return table if expected is None else _with_ratio(table, ci)


def _with_ratio(table: pd.DataFrame, ci: float) -> pd.DataFrame:
    """Add observed over expected. Weighted events are taken as a Poisson count times the typical weight."""
    unit = (table.pop(_SQUARED) / table["expected"]).fillna(1) if _SQUARED in table else 1
    lower, upper = poisson_limits((table["event"] / unit).to_numpy(dtype=float), ci)
    ratio, expected = table["event"] / table["expected"], table["expected"] / unit
    return table.assign(ratio=ratio, lower=lower / expected, upper=upper / expected)


def mean_weight(cohorts: Parts[Cohort]) -> float:
    """Return the mean case weight of the spells."""
    total, size = np.sum(cohorts.gather(lambda cohort: (cohort.weights.sum(), len(cohort))), axis=0)
    return float(total / size)
