"""The data of a fit, as blocks of subjects that threads share out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import distinct_rows, side_by_side
from pexreduce._runtime.threads import in_threads
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.regression.design import Design
from pexreduce.regression.exposure import DenseExposure, Exposure, Spans, StratifiedExposure
from pexreduce.table.cohort import Cohort
from pexreduce.table.segments import Segments

_BLOCK_VALUES = 1_000_000
_FEWEST_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class Block:
    """Rows at risk of the same transitions. A row is a spell, or all spells with the same covariates."""

    transitions: Sequence[int]
    features: FloatArray
    level: IntArray | None  # of the frailty
    exposure: Exposure
    subject: IntArray  # of each row; meaningless if rows were merged
    events: dict[int, tuple[IntArray, IntArray, FloatArray]]  # by transition: the row, cell and weight of each


class Blocks:
    """One part of the data. A formula that mixes time into a covariate needs table rows, which are never kept."""

    def __init__(self, cohort: Cohort, design: Design, merge: bool = True) -> None:
        self.design, self.merge = design, merge
        self.batches: Sequence[Cohort | Block] = list(_batches(cohort, design))
        if not design.is_mixed:
            self.batches = [block for blocks in in_threads(self.open, self.batches) for block in blocks]

    def __iter__(self) -> Iterator[Block]:
        return (block for batch in self.batches for block in self.open(batch))

    def open(self, batch: Cohort | Block) -> list[Block]:
        """Return the blocks of one of the `batches`."""
        if isinstance(batch, Block):
            return [batch]
        design, segments = self.design, batch.segments
        exits = [each for each in design.slices if design.spec.sources[each] == batch.state[0]]
        if not design.is_mixed:
            return _blocks(design, exits, batch.covariates, batch, segments, self.merge)
        spell, segments, frame = table_rows(batch)
        pieces = batch.take(spell)
        return [
            block
            for each in exits
            for block in _blocks(
                design, [each], with_transition(frame, design.spec, each), pieces, segments, self.merge
            )
        ]


def table_rows(cohort: Cohort) -> tuple[IntArray, Segments, pd.DataFrame]:
    """Split spells at every cut. Return each piece's spell, the pieces, and their clock columns and covariates."""
    spec, segments = cohort.spec, cohort.segments
    segment, interval, start, stop = segments.pieces()
    spell, duration = segments.spell[segment], segments.duration_interval[segment]
    events = segments.events[segment] * (interval == segments.last[segment])[:, None]
    pieces = Segments(segments.cuts, np.arange(len(spell)), duration, events, start, stop, interval, interval)
    return spell, pieces, side_by_side((spec.cell_frame, spec.cell(interval, duration)), (cohort.covariates, spell))


def with_transition(frame: pd.DataFrame, spec: Spec, transition: int) -> pd.DataFrame:
    """Add the columns of one transition."""
    return side_by_side((frame, np.arange(len(frame))), (spec.transition_frame, np.full(len(frame), transition)))


def _batches(cohort: Cohort, design: Design) -> Iterator[Cohort]:
    for state in np.unique(design.spec.sources[list(design.slices)]):
        own = cohort.take(cohort.state == state)
        if len(own):
            costs = own.count_rows() if design.is_mixed else None
            size = max(_BLOCK_VALUES // (design.n_features + 8), _FEWEST_ROWS) * (2 if design.is_mixed else 1)
            batches = own.batches(size, costs)
            yield from [own] if len(batches) == 1 else map(own.take, batches)


def _blocks(
    design: Design, transitions: Sequence[int], frame: pd.DataFrame, cohort: Cohort, segments: Segments, merge: bool
) -> list[Block]:
    spec, every = design.spec, np.arange(len(frame))
    row, first = distinct_rows(frame) if merge else (every, every)
    merged = frame if len(first) == len(frame) else frame.iloc[first]
    features = np.ascontiguousarray(design.features(merged))
    level = None if design.frailty is None else design.frailty.codes(merged)
    stratum, stratum_row = distinct_rows(pd.DataFrame(features[:, design.linked[1:]]))

    def block(row: IntArray, rows: IntArray | slice, own: Segments, stratified: bool) -> Block:
        case_weight, (head, tail) = cohort.weights[own.spell], own.end_exposures
        weight = case_weight if cohort.share is None else case_weight * cohort.share[own.spell]
        spans = Spans(
            np.diff(spec.cuts),
            spec.n_duration_intervals,
            row,
            own.duration_interval,
            own.first,
            own.last,
            head * weight,
            tail * weight,
            weight,
        )
        own_features = features[rows]
        exposure = (
            StratifiedExposure(spans, stratum, features[stratum_row][:, design.linked])
            if stratified
            else DenseExposure(spans, own_features[:, design.linked])
        )
        cell = spec.cell(own.last, own.duration_interval)
        events: dict[int, tuple[IntArray, IntArray, FloatArray]] = {}
        for transition in transitions:
            counts = own.events[:, spec.exit_numbers[transition]]
            at = np.flatnonzero(counts)
            events[transition] = row[at], cell[at], case_weight[at] * counts[at]
        return Block(
            transitions,
            own_features,
            None if level is None else level[rows],
            exposure,
            cohort.subject[first][rows],
            events,
        )

    if (
        len(stratum_row) * design.n_features <= 4 * len(frame)
        and len(stratum_row) * spec.n_cells * design.n_features <= 5 * _BLOCK_VALUES
    ) or len(stratum_row) == 1:
        return [block(row[segments.spell], slice(None), segments, stratified=True)]
    blocks = []
    for rows in cohort.batches(max(_BLOCK_VALUES // (6 * spec.n_cells), 1)):
        own = segments.take(slice(*np.searchsorted(segments.spell, [rows.start, rows.stop])))
        blocks.append(block(own.spell - rows.start, row[rows], own, stratified=False))
    return blocks
