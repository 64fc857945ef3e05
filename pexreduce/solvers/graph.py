"""The nodes and edges that the solvers move probability along."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray, IntArray


class Node(NamedTuple):
    """A state, as its position in the spec, with the memory of each order summary."""

    state: int
    memories: tuple[Hashable, ...]


class Slot(NamedTuple):
    """A transition with the value of each order summary: what a learner gives rates for."""

    transition: int
    values: tuple[Hashable, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes and edges. The nodes with exits come first, and the edges of one node are together."""

    nodes: list[Node]
    roots: list[int]
    source: IntArray  # of each edge, as a position in `nodes`
    target: IntArray
    slots: list[Slot]

    @cached
    def n_transient(self) -> int:
        """The number of nodes with exits."""
        return int(self.source.max(initial=-1)) + 1

    @cached
    def inflow(self) -> FloatArray:
        """The (nodes, edges) matrix that sums edges by their target."""
        return np.eye(len(self.nodes))[:, self.target]

    @cached
    def outflow(self) -> FloatArray:
        """The (nodes, edges) matrix that sums edges by their source."""
        return np.eye(len(self.nodes))[:, self.source]

    @cached
    def first_exit(self) -> IntArray:
        """The first edge of each node, followed by the number of edges."""
        return np.searchsorted(self.source, np.arange(len(self.nodes) + 1))

    @cached
    def exit_ranges(self) -> IntArray:
        """The first edge of each node with exits, and the one after its last: (nodes with exits, 2)."""
        return np.stack([self.first_exit[:-1], self.first_exit[1:]], axis=1)[: self.n_transient]

    def exits(self, node: int) -> slice:
        """Return the edges that leave a node."""
        return slice(self.first_exit[node], self.first_exit[node + 1])
