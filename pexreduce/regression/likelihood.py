"""The Poisson log-likelihood with its score and information, summed over blocks and parts.

A row i, cell c and transition have the columns x, the events d, the exposure e and the expected events
mu = e exp(x' beta + w), where w is the frailty of the row's level. Up to a constant,

    log-likelihood = sum(d (x' beta + w)) - sum(mu),   score = sum(d x) - sum(mu x),   information = sum(mu x x').

The sums over events are taken once. Each column is a function of the cell times a feature of the row, so the sums over
mu need only the products of features, in all and by cell, and never a row for each pair of i and c.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pexreduce._runtime.arrays import membership
from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import in_threads_lazily
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.regression.blocks import Block, Blocks
from pexreduce.regression.design import Design, Slice
from pexreduce.regression.estimability import is_binary
from pexreduce.regression.exposure import Expected
from pexreduce.regression.objective import Derivatives
from pexreduce.table.cohort import Cohort


@dataclass(frozen=True, eq=False)
class Moments:
    """The expected events, and their first and second moments in the columns. The frailty's parts stand apart."""

    total: float
    first: FloatArray
    second: FloatArray
    by_level: FloatArray
    cross: FloatArray  # (levels, columns)
    cell_totals: FloatArray  # (transitions, cells)
    by_cell: list[FloatArray]  # for each transition, the first moments of its own columns: (cells, columns)


@dataclass(frozen=True, eq=False)
class Point:
    """Coefficients as the blocks need them. `effects` and `slices` are by transition."""

    effects: dict[int, tuple[FloatArray, FloatArray]]
    frailties: FloatArray
    slices: dict[int, Slice]  # only where rows are summed one by one

    @classmethod
    def of(cls, design: Design, transitions: list[int], coefficients: FloatArray, frailties: FloatArray) -> "Point":
        """Sum the coefficients into effects."""
        effects = {each: design.effects(each, coefficients[None]) for each in transitions}
        return cls(
            {each: (fixed[0], varying[0]) for each, (fixed, varying) in effects.items()}, frailties, design.slices
        )

    def expected(self, block: Block, transition: int) -> Expected:
        """Return a block's expected events."""
        fixed, varying = self.effects[transition]
        by_row = block.features @ fixed
        return block.exposure.expected(by_row if block.level is None else by_row + self.frailties[block.level], varying)

    def row_sums(self, block: Block, transition: int, expected: Expected) -> FloatArray:
        """Sum the columns, weighted by the expected events, over each row's cells."""
        own = self.slices[transition]
        sums = np.outer(expected.totals, own.by_cell[0])
        if own.varies.any():
            sums[:, own.varies] = expected.by_row(own.by_cell[:, own.varies])
        sums *= block.features[:, own.feature]
        return sums


class Likelihood:
    """The survival log-likelihood of some transitions, ``sum(log rate at events) - sum(expected events)``."""

    def __init__(
        self, design: Design, blocks: Parts[Blocks], transitions: list[int], copies: FloatArray | None = None
    ) -> None:
        self.design, self.blocks, self.transitions = design, blocks, transitions
        self.n_levels = 0 if design.frailty is None else len(design.frailty.levels)
        self.copies = np.ones(self.n_levels) if copies is None else copies  # how many levels each stands for
        self.observed, self.observed_by_level = np.zeros(len(design)), np.zeros(self.n_levels)
        binary_features = np.ones(design.n_features, dtype=bool)
        for by_transition, by_level, binary in blocks.gather(
            partial(
                _observed,
                slices={each: design.slices[each] for each in transitions},
                n_levels=self.n_levels,
                n_features=design.n_features,
            )
        ):
            for transition, sums in by_transition.items():
                self.observed[design.slices[transition].columns] += sums
            self.observed_by_level += by_level
            binary_features &= binary
        self.is_indicator = binary_features[design.feature] & ~design.is_offset
        for own in map(design.slices.__getitem__, transitions):
            self.is_indicator[own.columns] &= is_binary(own.by_cell)

    def point(
        self,
        coefficients: FloatArray,
        frailties: FloatArray,
        offsets: FloatArray | None = None,
        with_slices: bool = False,
    ) -> Point:
        """Prepare coefficients, and perhaps log-rates to add by transition and cell, for the blocks."""
        point = Point.of(self.design, self.transitions, coefficients, frailties)
        if offsets is not None:
            for (_, varying), offset in zip(point.effects.values(), offsets, strict=True):
                varying[0] += offset
        return point if with_slices or self.n_levels else replace(point, slices={})

    def derivatives(self, coefficients: FloatArray, frailties: FloatArray) -> Derivatives:
        """Return the log-likelihood, score and information. Those of an offset are 0, since it cannot move."""
        moments, moves = self.moments(coefficients, frailties), ~self.design.is_offset
        return Derivatives(
            np.array([self.observed @ coefficients + self.observed_by_level @ frailties - moments.total]),
            (self.observed - moments.first) * moves,
            moments.second * np.outer(moves, moves),
            self.observed_by_level - moments.by_level,
            moments.by_level,
            moments.cross * moves,
            moments.first,
            moments.total,
        )

    def moments(self, coefficients: FloatArray, frailties: FloatArray, offsets: FloatArray | None = None) -> Moments:
        """Pass over the data once."""
        design, size = self.design, len(self.design)
        parts = self.blocks.gather(partial(_sums, point=self.point(coefficients, frailties, offsets)))
        total, first, second, cell_moments = 0.0, np.zeros(size), np.zeros((size, size)), []
        by_level, cell_totals = np.zeros((self.n_levels, 1 + size)), []
        for transition in self.transitions:
            own = design.slices[transition]
            products, by_cell, levels = (
                np.sum(each, axis=0)
                for each in zip(*(part[transition] for part in parts if transition in part), strict=True)
            )
            with np.errstate(over="ignore", invalid="ignore"):
                means = own.by_cell * by_cell[0][:, own.feature]
                block = np.outer(own.by_cell[0], own.by_cell[0]) * products[np.ix_(own.feature, own.feature)]
                for feature, sums in zip(design.linked, by_cell, strict=True):
                    rows = own.varies & (own.feature == feature)
                    block[rows] = own.by_cell[:, rows].T @ (own.by_cell * sums[:, own.feature])
                    block[:, rows] = block[rows].T
                total += products[0, 0]
                first[own.columns] += means.sum(axis=0)
                second[np.ix_(own.columns, own.columns)] += block
            cell_moments.append(means)
            cell_totals.append(by_cell[0, :, 0])
            if self.n_levels:
                by_level[:, np.append(0, 1 + own.columns)] += levels
        return Moments(total, first, second, by_level[:, 0], by_level[:, 1:], np.array(cell_totals), cell_moments)


def _sums(blocks: Blocks, point: Point) -> dict[int, list[FloatArray]]:
    """Return, by transition, the sums of products of features in all and by cell, and of the columns by level."""

    def of_batch(batch: Cohort | Block) -> list[tuple[int, FloatArray, FloatArray, IntArray, FloatArray]]:
        found: list[tuple[int, FloatArray, FloatArray, IntArray, FloatArray]] = []
        for block in blocks.open(batch):
            for transition in (each for each in block.transitions if each in point.effects):
                with np.errstate(over="ignore", invalid="ignore"):  # a step too far gives infinities, and is halved
                    expected = point.expected(block, transition)
                    scaled = np.einsum("ij,i->ij", block.features, np.sqrt(expected.totals.clip(min=0)))
                    levels, by_level = np.empty(0, dtype=int), np.empty((0, 1))
                    if block.level is not None:
                        levels, member = np.unique(block.level, return_inverse=True)
                        by_level = membership(member, len(levels)) @ np.column_stack(
                            [expected.totals, point.row_sums(block, transition, expected)]
                        )
                    found.append((transition, scaled.T @ scaled, expected.by_cell(block.features), levels, by_level))
        return found

    sums: dict[int, list[FloatArray]] = {}
    for found in in_threads_lazily(of_batch, blocks.batches):
        for transition, products, by_cell, levels, by_level in found:
            if transition not in sums:
                sums[transition] = [
                    np.zeros_like(products),
                    np.zeros_like(by_cell),
                    np.zeros((len(point.frailties), by_level.shape[1])),
                ]
            with np.errstate(over="ignore", invalid="ignore"):
                sums[transition][0] += products
                sums[transition][1] += by_cell
                sums[transition][2][levels] += by_level
    return sums


def _observed(
    blocks: Blocks, slices: dict[int, Slice], n_levels: int, n_features: int
) -> tuple[dict[int, FloatArray], FloatArray, BoolArray]:
    """Sum the columns and the levels over the events, and find the features that are 0 or 1."""
    sums: dict[int, FloatArray] = {transition: np.zeros(len(own.columns)) for transition, own in slices.items()}
    by_level, binary_features = np.zeros(n_levels), np.ones(n_features, dtype=bool)
    for block in blocks:
        binary_features &= is_binary(block.features[:100])
        binary_features[binary_features] = is_binary(block.features[:, binary_features])
        for transition in (each for each in block.transitions if each in slices):
            own, (row, cell, weight) = slices[transition], block.events[transition]
            by_cell = membership(cell, len(own.by_cell), weight) @ block.features[row]
            sums[transition] += (own.by_cell * by_cell[:, own.feature]).sum(axis=0)
            by_level += 0 if block.level is None else np.bincount(block.level[row], weight, n_levels)
    return sums, by_level, binary_features
