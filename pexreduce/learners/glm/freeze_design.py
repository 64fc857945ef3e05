"""A formula's design, with its knots and levels taken from the rows that the table would have."""

from functools import cache, partial

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import distinct_rows, sorted_rows
from pexreduce.core.types import IntArray
from pexreduce.learners.base import Task
from pexreduce.regression.blocks import table_rows, with_transition
from pexreduce.regression.design import Design, cell_table
from pexreduce.regression.encoders import make_encoder
from pexreduce.regression.formula import Factor, Term
from pexreduce.table.cohort import Cohort

_MIXED_SAMPLE = 300_000


def freeze_design(task: Task, transitions: list[int], terms: list[Term], sampled: list[int]) -> Design:
    """Make the design of some transitions from the rows of the `sampled` ones."""
    cells = cell_table(task.spec, transitions)
    dtypes = pd.Series(
        dict(cells.dtypes) | {name: each.dtype for name, each in task.spec.covariates.items()}, dtype=object
    )

    def sample(factor: Factor) -> tuple[pd.DataFrame, IntArray]:
        frames, counts = zip(*task.cohorts.gather(partial(_inputs, factor=factor, transitions=sampled)), strict=True)
        frame, counts = _count_distinct(pd.concat(frames, ignore_index=True), np.concatenate(counts))
        order = sorted_rows(frame)
        return frame.iloc[order], counts[order]

    factors = dict.fromkeys(factor for term in terms for factor in term)
    return Design(
        task.spec,
        transitions,
        terms,
        {each: make_encoder(each, dtypes, cells, cache(partial(sample, each))) for each in factors},
    )


def _inputs(cohort: Cohort, factor: Factor, transitions: list[int]) -> tuple[pd.DataFrame, IntArray]:
    """Return the distinct values of a factor's columns, and how many rows of the table have each."""
    spec, names, segments = cohort.spec, list(factor.variables), cohort.segments
    n_exits = np.bincount(spec.sources[transitions], minlength=len(spec.states))[cohort.state]
    if factor.is_by_cell:
        group = cohort.state[segments.spell] * spec.n_duration_intervals + segments.duration_interval
        rows = segments.rows(group, len(spec.states) * spec.n_duration_intervals).reshape(
            len(spec.states), -1, spec.n_intervals
        )
        return _count_distinct(
            cell_table(spec, transitions)[names], rows.swapaxes(1, 2)[spec.sources[transitions]].ravel().astype(int)
        )
    pieces = cohort.count_pieces()
    if not factor.is_mixed:
        return _count_distinct(cohort.covariates[names], pieces * n_exits)
    chosen = np.arange(len(cohort)) % (1 + pieces @ n_exits // _MIXED_SAMPLE) == 0
    parts = [cohort.take(chosen & (cohort.state == spec.sources[each])) for each in transitions]
    frame = pd.concat(
        [with_transition(table_rows(part)[2], spec, each)[names] for part, each in zip(parts, transitions, strict=True)]
    )
    return _count_distinct(frame, np.ones(len(frame), dtype=int))


def _count_distinct(frame: pd.DataFrame, counts: IntArray) -> tuple[pd.DataFrame, IntArray]:
    number, first = distinct_rows(frame)
    counts = np.bincount(number, counts, len(first)).astype(int)
    return frame.iloc[first[counts > 0]].reset_index(drop=True), counts[counts > 0]
