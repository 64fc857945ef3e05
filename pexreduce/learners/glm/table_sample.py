"""What a formula needs to know of the table's rows, found without building the table."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import distinct_rows, sorted_rows
from pexreduce.core.types import IntArray
from pexreduce.learners.base import Task
from pexreduce.regression.blocks import table_rows, with_transition
from pexreduce.regression.design import cell_table
from pexreduce.regression.formula import Factor, Term
from pexreduce.table.cohort import Cohort

_EXACT_ROWS = 250_000  # up to here, knots and centres come from the very rows of the table
_SAMPLE_ROWS = 5_000
_MIXED_SAMPLE = 300_000
_SPELLS = 1_000  # of each part
_SPELLS_A_LEVEL = 20


@dataclass(frozen=True, eq=False)
class TableSample:
    """The rows of some transitions."""

    task: Task
    transitions: list[int]
    _distinct: dict[tuple[str, ...], tuple[pd.DataFrame, IntArray]] = field(default_factory=dict)

    def distinct(self, factor: Factor) -> tuple[pd.DataFrame, IntArray]:
        """Return the sorted distinct values of a factor's columns, and how many rows have each."""
        if factor.variables not in self._distinct:
            parts = self.task.cohorts.gather(partial(_inputs, factor=factor, transitions=self.transitions))
            frames, by_part = zip(*parts, strict=True)
            frame, counts = _count_distinct(pd.concat(frames, ignore_index=True), np.concatenate(by_part))
            order = sorted_rows(frame)
            self._distinct[factor.variables] = frame.iloc[order], counts[order]
        return self._distinct[factor.variables]

    def repeated(self, factor: Factor) -> pd.DataFrame:
        """Repeat values as the table does or, if it is large, take an even sample of it with its extremes."""
        distinct, counts = self.distinct(factor)
        if counts.sum() > _EXACT_ROWS:
            counts = np.diff(np.round(np.cumsum(counts) * (_SAMPLE_ROWS / counts.sum())), prepend=0).astype(int)
            always = slice(None) if len(counts) <= _SAMPLE_ROWS else [0, -1]
            counts[always] = counts[always].clip(min=1)
        return distinct.iloc[np.repeat(np.arange(len(counts)), counts)]

    def rows(self, terms: list[Term], with_clocks: bool) -> pd.DataFrame:
        """Return the covariates of evenly spaced spells, and of some of each level that is part of an interaction."""
        covariates = self.task.spec.covariates
        factors = (factor for term in terms if len(term) > 1 for factor in term if not factor.is_penalised)
        names = dict.fromkeys(name for factor in factors for name in factor.variables if name in covariates)
        categories = [name for name in names if covariates[name].levels is not None]
        take = partial(_spaced_rows, categories=categories, transitions=self.transitions, with_clocks=with_clocks)
        return pd.concat(self.task.cohorts.gather(take), ignore_index=True)


def _spaced_rows(cohort: Cohort, categories: list[str], transitions: list[int], with_clocks: bool) -> pd.DataFrame:
    at_risk = np.flatnonzero(np.isin(cohort.state, cohort.spec.sources[transitions]))
    chosen = at_risk[:: 1 + len(at_risk) // _SPELLS]
    for name in categories if len(chosen) < len(at_risk) else ():
        codes = cohort.covariates[name].array.codes
        is_rare = np.bincount(codes[chosen], minlength=codes.max() + 1) < _SPELLS_A_LEVEL
        rare = pd.Series(at_risk[is_rare[codes[at_risk]]])
        chosen = np.union1d(chosen, rare.groupby(codes[rare]).head(_SPELLS_A_LEVEL))
    if not with_clocks:
        return cohort.covariates.iloc[chosen]
    frame = _table(cohort.take(chosen), transitions)
    return frame.iloc[:: 1 + len(frame) // _SAMPLE_ROWS]


def _inputs(cohort: Cohort, factor: Factor, transitions: list[int]) -> tuple[pd.DataFrame, IntArray]:
    spec, names, segments = cohort.spec, list(factor.variables), cohort.segments
    n_exits = np.bincount(spec.sources[transitions], minlength=len(spec.states))[cohort.state]
    if factor.is_by_cell:
        group = cohort.state[segments.spell] * spec.n_duration_intervals + segments.duration_interval
        rows = segments.rows(group, len(spec.states) * spec.n_duration_intervals)
        by_state = rows.reshape(len(spec.states), -1, spec.n_intervals).swapaxes(1, 2)
        counts = by_state[spec.sources[transitions]].ravel().astype(int)
        return _count_distinct(cell_table(spec, transitions)[names], counts)
    pieces = cohort.count_pieces()
    if not factor.is_mixed:
        return _count_distinct(cohort.covariates[names], pieces * n_exits)
    chosen = np.arange(len(cohort)) % (1 + pieces @ n_exits // _MIXED_SAMPLE) == 0
    frame = _table(cohort.take(chosen), transitions)[names]
    return _count_distinct(frame, np.ones(len(frame), dtype=int))


def _table(cohort: Cohort, transitions: list[int]) -> pd.DataFrame:
    spec = cohort.spec
    return pd.concat(
        with_transition(table_rows(cohort.take(cohort.state == spec.sources[each]))[2], spec, each)
        for each in transitions
    )


def _count_distinct(frame: pd.DataFrame, counts: IntArray) -> tuple[pd.DataFrame, IntArray]:
    number, first = distinct_rows(frame)
    counts = np.bincount(number, counts, len(first)).astype(int)
    return frame.iloc[first[counts > 0]].reset_index(drop=True), counts[counts > 0]
