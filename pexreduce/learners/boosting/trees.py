"""A sum of trees, evaluated for every subject in every cell at little more than the cost of one cell.

The way to a leaf l is a condition A_l on the cell c and a condition B_l on the subject's features x, so

    f(c, x) = sum over leaves l of  A_l(c) v_l B_l(x),

with v_l the leaf's value. Each distinct condition is evaluated once, and the sum is the matrix product A V B.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pexreduce.core.types import BoolArray, FloatArray, IntArray

_CHUNK_VALUES = 250_000


class Split(NamedTuple):
    """A row passes if its feature is at most a threshold, or in a set of levels."""

    feature: int
    test: float | frozenset[int]
    missing_passes: bool


class Branch(NamedTuple):
    """A node of a tree, as a library's model is read; a leaf is its value alone."""

    split: Split
    gain: float
    passed: "Branch | float"
    failed: "Branch | float"


@dataclass(frozen=True, eq=False)
class Splits:
    """Many splits, as arrays."""

    feature: IntArray
    threshold: FloatArray  # NaN for a split on levels
    levels: BoolArray  # (splits, codes): the levels that pass. The last column stands for all higher codes.
    missing_passes: BoolArray

    @classmethod
    def of(cls, splits: Sequence[Split]) -> "Splits":
        sets = {row: list(each.test) for row, each in enumerate(splits) if isinstance(each.test, frozenset)}
        levels = np.zeros((len(splits), 2 + max((max(codes, default=0) for codes in sets.values()), default=0)), bool)
        for row, codes in sets.items():
            levels[row, codes] = True
        return cls(
            np.array([each.feature for each in splits], dtype=np.int64),
            np.array([np.nan if row in sets else each.test for row, each in enumerate(splits)], dtype=float),
            levels,
            np.array([each.missing_passes for each in splits], dtype=bool),
        )

    def passed(self, columns: np.ndarray) -> np.ndarray:
        """Test an array of shape (features, rows). Return a bit for each row: (splits, rows / 8)."""
        bits = np.empty((len(self.feature), -(-columns.shape[1] // 8)), dtype=np.uint8)
        for feature in np.unique(self.feature):
            own, values = np.flatnonzero(self.feature == feature), columns[feature].astype(float)
            missing = np.isnan(values)
            if np.isnan(self.threshold[own[0]]):
                codes = np.where(missing, -1, values.clip(max=self.levels.shape[1] - 1)).astype(int)
                passes = self.levels[own].take(codes, axis=1)
            else:
                passes = values <= self.threshold[own, None]
            passes[:, missing] = self.missing_passes[own, None]
            bits[own] = np.packbits(passes, axis=1)
        return bits


@dataclass(frozen=True, eq=False)
class Trees:
    """The factors of f = A V B."""

    cell_conditions: FloatArray  # A: (cells, conditions on the cell)
    values: sparse.csr_array  # V: (conditions on the cell, conditions on the subject)
    splits: Splits  # of the subject's features
    paths: IntArray  # B: (depth, conditions on the subject), with 2 s for passing split s, 2 s + 1 for failing, or -1
    gains: FloatArray  # the deviance that each of the booster's columns explains

    @classmethod
    def of(cls, trees: Sequence[Branch | float], cells: np.ndarray, n_columns: int) -> "Trees":
        """Factor trees whose first columns describe the cell. `cells` has shape (those columns, cells)."""
        branches = list(_branches(trees))
        distinct = dict.fromkeys(each.split for each in branches)
        of_cell = [split for split in distinct if split.feature < len(cells)]
        passes = np.unpackbits(Splits.of(of_cell).passed(cells), axis=1, count=cells.shape[1]).astype(bool)
        cells_passing = dict(zip(of_cell, passes, strict=True))
        numbers = {split: number for number, split in enumerate(each for each in distinct if each not in cells_passing)}
        masks, paths = dict[bytes, int](), dict[tuple[int, ...], int]()
        leaves = list[tuple[float, int, int]]()

        def descend(node: Branch | float, where: BoolArray, path: tuple[int, ...]) -> None:
            if not isinstance(node, Branch):
                row = masks.setdefault(where.tobytes(), len(masks))
                leaves.append((node, row, paths.setdefault(tuple(sorted(path)), len(paths))))
            elif node.split in cells_passing:
                descend(node.passed, where & cells_passing[node.split], path)
                descend(node.failed, where & ~cells_passing[node.split], path)
            else:
                descend(node.passed, where, (*path, 2 * numbers[node.split]))
                descend(node.failed, where, (*path, 2 * numbers[node.split] + 1))

        for tree in trees:
            descend(tree, np.ones(cells.shape[1], dtype=bool), ())
        value, row, column = zip(*leaves, strict=True)
        depth = max(1, *map(len, paths))
        gains = np.zeros(n_columns)
        for each in branches:
            gains[each.split.feature] += each.gain
        return cls(
            np.frombuffer(b"".join(masks), dtype=bool).reshape(len(masks), -1).T.astype(float),
            sparse.csr_array((value, (row, column)), (len(masks), len(paths))),
            Splits.of([split._replace(feature=split.feature - len(cells)) for split in numbers]),
            np.array([path + (-1,) * (depth - len(path)) for path in paths]).T,
            gains,
        )

    def by_subject(self, columns: np.ndarray) -> FloatArray:
        """Return V B, (conditions on the cell, subjects), for features of shape (those features, subjects)."""
        passed = self.splits.passed(columns)
        outcomes = np.full((2 * len(passed) + 1, passed.shape[1]), 255, dtype=np.uint8)  # the last holds for everybody
        outcomes[:-1:2], outcomes[1::2] = passed, ~passed
        reached = outcomes[self.paths[0]]
        for level in self.paths[1:]:
            reached &= outcomes[level]
        scores = np.empty((self.values.shape[0], columns.shape[1]))
        step = max(_CHUNK_VALUES // (8 * len(reached)), 4)  # in bytes, of eight subjects each
        for first in range(0, reached.shape[1], step):
            own = scores[:, 8 * first : 8 * (first + step)]
            conditions = np.unpackbits(reached[:, first : first + step], axis=1, count=own.shape[1])
            own[:] = self.values @ conditions.astype(float)
        return scores


def _branches(nodes: Iterable[Branch | float]) -> Iterator[Branch]:
    for node in nodes:
        if isinstance(node, Branch):
            yield node
            yield from _branches((node.passed, node.failed))
