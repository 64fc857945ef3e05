"""Sums of expected events over subjects and cells, without a row for each pair.

`Exposure` stands for the (rows, cells) matrix of time at risk. Multiplied by rates it gives `Expected`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from pexreduce.core.types import FloatArray, IntArray

_LARGEST_EXPONENT = 600


@dataclass(frozen=True, eq=False)
class Spans:
    """Stretches of one row each: `head` in interval `first`, `tail` in `last`, and `weight` times all between."""

    widths: FloatArray
    n_durations: int
    row: IntArray
    duration_interval: IntArray
    first: IntArray
    last: IntArray
    head: FloatArray
    tail: FloatArray
    weight: FloatArray


class Expected(ABC):
    """A (rows, cells) matrix of expected events."""

    totals: FloatArray  # by row

    @abstractmethod
    def by_cell(self, features: FloatArray) -> FloatArray:
        """Sum each linked feature times each feature over the rows: (linked, cells, features)."""

    @abstractmethod
    def by_row(self, by_cell: FloatArray) -> FloatArray:
        """Sum columns of shape (cells, columns) over the cells: (rows, columns)."""


class Exposure(ABC):
    """Time at risk, and the linked features, whose effects vary by cell."""

    @abstractmethod
    def expected(self, fixed: FloatArray, varying: FloatArray) -> Expected:
        """Apply the log-rates ``fixed[row] + linked[row] @ varying[:, cell]``."""


class StratifiedExposure(Exposure):
    """For rows in a few strata with equal linked features. The cost does not grow with the number of intervals.

    A span's expected count is a difference of two cumulative hazards plus its ends, as in a Cox model.
    """

    def __init__(self, spans: Spans, stratum: IntArray, linked: FloatArray) -> None:
        self.stratum, self.linked, self.widths = stratum, linked, spans.widths[:, None, None]
        self.shape = (len(linked), len(spans.widths), spans.n_durations)
        size, step = int(np.prod(self.shape)), spans.n_durations
        first, last = (
            stratum[spans.row] * (size // len(linked)) + each * step + spans.duration_interval
            for each in (spans.first, spans.last)
        )
        # A span that fills its first interval needs no entry for it, nor one to mark a start in interval 0.
        is_partial = spans.head != spans.weight * spans.widths[spans.first]
        is_partial |= spans.last == spans.first
        is_long = spans.last > spans.first + is_partial
        after_first, whole = np.where(is_long, first + step * is_partial, last), spans.weight * is_long
        columns = np.column_stack([first, last, size + after_first, size + last]).astype(np.int32).ravel()
        values = np.column_stack(
            [spans.head * is_partial, spans.tail, -whole * (spans.first + is_partial > 0), whole]
        ).ravel()
        if len(spans.row) == len(stratum) and (spans.row == np.arange(len(stratum))).all():
            self.matrix = sparse.csr_array(
                (values, columns, np.arange(0, len(values) + 1, 4, dtype=np.int32)), (len(stratum), 2 * size)
            )
        else:
            self.matrix = sparse.csr_array((values, (spans.row.repeat(4), columns)), (len(stratum), 2 * size))
        self.matrix.eliminate_zeros()
        self.row = np.arange(len(stratum), dtype=np.int32).repeat(np.diff(self.matrix.indptr))  # of each entry
        changes = np.bincount(after_first, whole > 0, size) - np.bincount(last, whole > 0, size)
        # Zero where nobody spans a cell, which keeps its rate and rounding error out of the running sums.
        self.widths = self.widths * (changes.reshape(self.shape).cumsum(axis=1) > 0)[..., None]

    def expected(self, fixed: FloatArray, varying: FloatArray) -> Expected:
        """Split each rate into a factor for the row and one for its stratum and cell."""
        log_rates, shift = self.linked @ varying, fixed.max()
        of_stratum = of_row = shift
        if log_rates.max() + shift > _LARGEST_EXPONENT:  # huge effects of a stratum's rows and cells may cancel
            of_stratum = np.full((len(log_rates), 1), -np.inf)
            np.maximum.at(of_stratum[:, 0], self.stratum, fixed)
            of_row = of_stratum[self.stratum, 0]
        by_cell = np.exp(np.minimum(log_rates + of_stratum, _LARGEST_EXPONENT))
        return _FactoredExpected(self, np.exp(fixed - of_row), by_cell.reshape(*self.shape, 1))


class _FactoredExpected(Expected):
    def __init__(self, exposure: StratifiedExposure, of_row: FloatArray, of_cell: FloatArray) -> None:
        self.exposure, self.of_row, self.of_cell = exposure, of_row, of_cell
        self.totals = self.by_row(np.ones((of_cell[0].size, 1)))[:, 0]

    def by_cell(self, features: FloatArray) -> FloatArray:
        exposure = self.exposure
        matrix = exposure.matrix
        scaled = sparse.csc_array(
            (matrix.data * self.of_row.take(exposure.row, mode="clip"), matrix.indices, matrix.indptr),
            matrix.shape[::-1],
        )
        ends, changes = (scaled @ features).reshape(2, *exposure.shape, -1)
        ends[:, :-1] += exposure.widths[:, :-1] * changes[:, :0:-1].cumsum(axis=1)[:, ::-1]
        ends *= self.of_cell
        return np.asarray(exposure.linked.T @ ends.reshape(len(ends), -1)).reshape(
            exposure.linked.shape[1], -1, features.shape[1]
        )

    def by_row(self, by_cell: FloatArray) -> FloatArray:
        stacked = np.zeros((2, *self.exposure.shape, by_cell.shape[1]))
        stacked[0] = self.of_cell * by_cell.reshape(stacked.shape[2:])
        stacked[1, :, 1:] = (stacked[0] * self.exposure.widths)[:, :-1].cumsum(axis=1)
        sums: FloatArray = self.exposure.matrix @ stacked.reshape(-1, by_cell.shape[1])
        sums *= self.of_row[:, None]
        return sums


class DenseExposure(Exposure):
    """For rows whose linked features all differ. The matrix exists only while one block is summed."""

    def __init__(self, spans: Spans, linked: FloatArray) -> None:
        self.spans, self.linked = spans, linked

    def expected(self, fixed: FloatArray, varying: FloatArray) -> Expected:
        """Write out each row's expected events by cell."""
        spans, n_intervals, each = self.spans, len(self.spans.widths), np.arange(len(self.spans.row))
        # A window on a step function is a row of ones up to any interval, and gathering rows is fast.
        before = sliding_window_view(np.arange(2 * n_intervals) < n_intervals, n_intervals)[::-1]
        is_between = before[spans.last] > before[spans.first]
        counts = np.einsum("i,j->ij", spans.weight, spans.widths)
        counts *= is_between
        counts[each, spans.first] = spans.head
        counts[each, spans.last] += spans.tail
        if spans.n_durations > 1 or len(each) < len(fixed):
            by_span, counts = counts, np.zeros((len(fixed), n_intervals, spans.n_durations))
            counts[spans.row, :, spans.duration_interval] = by_span
        rates = np.column_stack([self.linked, fixed]) @ np.vstack([varying, np.ones(varying.shape[1])])
        counts = counts.reshape(rates.shape)
        np.exp(rates, out=rates, where=counts > 0)
        rates *= counts
        return _DenseExpected(rates, self.linked)


class _DenseExpected(Expected):
    def __init__(self, counts: FloatArray, linked: FloatArray) -> None:
        self.counts, self.linked, self.totals = counts, linked, counts @ np.ones(counts.shape[1])

    def by_cell(self, features: FloatArray) -> FloatArray:
        return np.stack([self.counts.T @ (np.einsum("ij,i->ij", features, each)) for each in self.linked.T])

    def by_row(self, by_cell: FloatArray) -> FloatArray:
        return self.counts @ by_cell
