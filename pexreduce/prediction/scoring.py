"""How likely some spells are under fitted rates."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import sum_by
from pexreduce._runtime.frames import distinct_rows
from pexreduce._runtime.threads import in_threads_lazily, progress
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule
from pexreduce.panel.following_up import subject_totals
from pexreduce.prediction.evaluation import BATCH_VALUES
from pexreduce.prediction.source import RateSource, hold_known
from pexreduce.table.cohort import Cohort
from pexreduce.table.windows import Windows, with_windows


@dataclass(frozen=True, eq=False)
class Fit:
    """Weighted sums over all follow-up."""

    ids: pd.Index
    log_likelihood: FloatArray  # by subject; meaningless for step functions
    weight: FloatArray  # by subject
    observed: FloatArray  # by transition
    expected: FloatArray


def measure_fit(cohort: Cohort, source: RateSource) -> Fit:
    """Compare spells with the rates, holding the edge rates outside the cuts."""
    spec, n_subjects = cohort.spec, len(cohort.ids)
    sizes = np.bincount(cohort.subject, minlength=n_subjects).clip(min=1)
    weight = sum_by(cohort.subject, cohort.weights, n_subjects) / sizes
    if cohort.seen is not None:
        if source.jump_times is not None:
            raise DataError("Step-function hazards give visits no likelihood. Use a learner of rates.")
        by_subject, observed, expected = subject_totals(cohort, lambda *asked: hold_known(spec, source.rates(*asked)))
        return Fit(cohort.ids, by_subject, weight, observed, expected)
    is_recorded = not spec.is_exact and cohort.window is None and source.jump_times is None  # and not yet expected
    cohort = with_windows(cohort) if is_recorded else cohort
    reach = 2 * max(
        np.abs([cohort.start, cohort.stop, cohort.entered]).max(initial=1),
        *(np.abs(axis.cuts).max() for axis in spec.axes),
    )
    axes = (replace(axis, cuts=np.r_[0 if axis.restarts else -reach, axis.cuts[1:-1], reach]) for axis in spec.axes)
    wide = replace(cohort, spec=replace(spec, axes=tuple(axes)))
    from_windows: FloatArray = np.zeros(len(cohort))
    if is_recorded:
        windows = Windows.of(wide)
        z = windows.loads(lambda *asked: hold_known(spec, source.rates(*asked)), range(len(spec.transitions)))
        wide = windows.expected(z)[0]
        from_windows = replace(windows, cohort=wide).log_likelihood(z)
    n_cells = spec.n_cells if source.jump_times is None else len(source.jump_times)
    batches = []
    for state in np.unique(cohort.state):
        rows = np.flatnonzero(cohort.state == state)
        batches += np.array_split(
            rows, min(len(rows), 1 + len(rows) * n_cells * len(spec.exits(state)) // BATCH_VALUES)
        )

    def of_batch(rows: IntArray) -> tuple[IntArray, FloatArray, FloatArray]:
        own = wide.take(rows)
        exits = spec.exits(own.state[0])
        segments = own.segments
        twin, first = distinct_rows(own.covariates)
        values = source.rates(own.covariates.iloc[first].reset_index(drop=True), exits.tolist())
        if source.jump_times is not None:
            totals = np.pad(values.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
            start, stop = (
                totals[:, np.searchsorted(source.jump_times, each, side="right"), twin]
                for each in (segments.start, segments.stop)
            )
            return exits, stop - start, np.zeros(len(own))
        rates = hold_known(spec, values)
        if (unknown := np.isnan(rates.sum(axis=(0, 1)))[twin]).any():
            raise broken_rule(
                "The fit cannot estimate the rates of these spells",
                own.row_ids(unknown),
                "Use a simpler model.",
            )
        n_durations = spec.n_duration_intervals
        exposure = segments.exposure(
            segments.spell * n_durations + segments.duration_interval,
            len(own) * n_durations,
            None if own.share is None else own.share[segments.spell],
        )
        exposure = exposure.reshape(len(own), n_durations, -1).T.reshape(-1, len(own))
        segment, exit = np.nonzero(segments.events)
        ended, log_rate = segments.take(segment), np.zeros(len(own))
        cell = spec.cell(ended.last, ended.duration_interval)
        with np.errstate(divide="ignore"):
            log_rate[ended.spell] = np.log(rates[exit, cell, twin[ended.spell]])
        return exits, np.einsum("kcn,cn->kn", rates if len(first) == len(own) else rates[..., twin], exposure), log_rate

    by_spell, expected, weights = np.zeros(len(cohort)), np.zeros(len(spec.transitions)), cohort.weights
    for rows, (exits, counts, log_rate) in zip(
        batches, progress(in_threads_lazily(of_batch, batches), "Scoring", len(batches)), strict=True
    ):
        by_spell[rows] = from_windows[rows] + log_rate - counts.sum(axis=0)
        expected[exits] += counts @ weights[rows]
    observed = cohort.event_totals()
    return Fit(cohort.ids, sum_by(cohort.subject, by_spell * weights, n_subjects), weight, observed, expected)
