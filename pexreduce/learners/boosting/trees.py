"""Predicting with trees for every subject in every cell, at little more than the cost of one cell.

A leaf is a condition on the subject and a condition on the cell. Both are evaluated once, and a matrix product
joins them.
"""

from collections.abc import Iterable, Iterator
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

    def passes(self, columns: np.ndarray) -> BoolArray:
        """Test the rows of an array of shape (features, rows)."""
        values = columns[self.feature]
        passed = (
            np.isin(values, list(self.test)) if isinstance(self.test, frozenset) else values <= np.float64(self.test)
        )
        return passed | np.isnan(values) if self.missing_passes else passed


class Branch(NamedTuple):
    """A node of a tree; a leaf is its value alone."""

    split: Split
    gain: float
    passed: "Branch | float"
    failed: "Branch | float"


class Trees:
    """A sum of trees, whose first features are those of the cell. `cells` has shape (those features, cells)."""

    def __init__(self, trees: Iterable[Branch | float], cells: np.ndarray) -> None:
        self.n_cell_features, self.gains = len(cells), dict[int, float]()
        self._cells, self._passes, self._splits = cells, dict[Split, BoolArray](), dict[Split, int]()
        leaves = [leaf for tree in trees for leaf in self._leaves(tree, np.ones(cells.shape[1], dtype=bool), ())]
        masks, paths = dict[bytes, int](), dict[tuple[int, ...], int]()
        mask = [masks.setdefault(where.tobytes(), len(masks)) for where, _, _ in leaves]
        path = [paths.setdefault(tests, len(paths)) for _, tests, _ in leaves]
        self._masks = np.frombuffer(b"".join(masks), dtype=bool).reshape(len(masks), -1).T.astype(float)
        self._values = sparse.csr_array(([value for _, _, value in leaves], (mask, path)), (len(masks), len(paths)))
        depth = max(map(len, paths)) + 1
        self._paths: IntArray = np.array([tests + (-1,) * (depth - len(tests)) for tests in paths]).T

    def __call__(self, columns: np.ndarray) -> FloatArray:
        """Return the scores (cells, subjects), for subjects' features of shape (those features, subjects)."""
        n = columns.shape[1]
        # A bit for each subject says who passes each split and who fails it. The last row holds for everybody.
        tests = np.full((2 * len(self._splits) + 1, -(-n // 8)), 255, dtype=np.uint8)
        for split, number in self._splits.items():
            tests[2 * number] = np.packbits(
                split._replace(feature=split.feature - self.n_cell_features).passes(columns)
            )
        tests[1::2] = ~tests[:-1:2]
        reached = tests[self._paths[0]]
        for level in self._paths[1:-1]:
            reached &= tests[level]
        scores, step = np.empty((len(self._masks), n)), max(_CHUNK_VALUES // (8 * len(reached)), 4)
        for first in range(0, reached.shape[1], step):
            own = scores[:, 8 * first : 8 * (first + step)]
            own[:] = self._masks @ (
                self._values @ np.unpackbits(reached[:, first : first + step], axis=1, count=own.shape[1]).astype(float)
            )
        return scores

    def _leaves(
        self, node: Branch | float, where: BoolArray, tests: tuple[int, ...]
    ) -> Iterator[tuple[BoolArray, tuple[int, ...], float]]:
        if not isinstance(node, Branch):
            yield where, tuple(sorted(tests)), node
            return
        split = node.split
        self.gains[split.feature] = self.gains.get(split.feature, 0.0) + node.gain
        if split.feature < self.n_cell_features:
            if split not in self._passes:
                self._passes[split] = split.passes(self._cells)
            yield from self._leaves(node.passed, where & self._passes[split], tests)
            yield from self._leaves(node.failed, where & ~self._passes[split], tests)
        else:
            number = self._splits.setdefault(split, len(self._splits))
            yield from self._leaves(node.passed, where, (*tests, 2 * number))
            yield from self._leaves(node.failed, where, (*tests, 2 * number + 1))
