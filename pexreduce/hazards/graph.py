"""The reachable (state, memory) pairs. On them the process is Markov or semi-Markov again."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pexreduce.caching import cached
from pexreduce.errors import DataError, listing
from pexreduce.spec import Spec
from pexreduce.types import FloatArray, IntArray, State

MOST_NODES = 2000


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

    def exits(self, node: int) -> slice:
        """Return the edges that leave a node."""
        return slice(*np.searchsorted(self.source, [node, node + 1]))


def enter(spec: Spec, memories: tuple[Hashable, ...] | None, state: int) -> Node:
    """Enter a state, with no memories at the beginning of a path. An absorbing state forgets them."""
    summaries = spec.history.values()
    before = [summary.initial for summary in summaries] if memories is None else memories
    after = (summary.update(memory, spec.states[state]) for summary, memory in zip(summaries, before, strict=True))
    return Node(state, tuple(after) if state in spec.sources else ())


def build_graph(spec: Spec, roots: Sequence[Node], first_exits_only: bool = False) -> Graph:
    """Find all that the roots lead to, or only their own exits."""
    found, edges = dict.fromkeys(roots), []
    for node in (queue := list(found)):
        if not len(exits := spec.exits(node.state)):
            continue
        values = tuple(
            summary.value(memory) for summary, memory in zip(spec.history.values(), node.memories, strict=True)
        )
        for transition in exits.tolist():
            reached = enter(spec, node.memories, int(spec.targets[transition]))
            edges.append((node, reached, Slot(transition, values)))
            if reached not in found:
                found[reached] = None
                queue.extend([] if first_exits_only else [reached])
        if len(found) > MOST_NODES:
            raise DataError(
                f"The order summaries {listing(spec.history)} can take endless or over {MOST_NODES:,} combinations, "
                "as Path() does with cycles, so they cannot be predicted with. Use a bounded summary: Previous(k), "
                "Order(...), PathIs(...) or Visits(state, cap)."
            )
    nodes = list(dict.fromkeys([*(edge[0] for edge in edges), *found]))
    position = {node: number for number, node in enumerate(nodes)}
    source, target = np.array([(position[a], position[b]) for a, b, _ in edges], dtype=int).reshape(-1, 2).T
    return Graph(nodes, [position[root] for root in roots], source, target, [edge[2] for edge in edges])


def whole_graph(spec: Spec) -> Graph:
    """Find all that can follow from an initial state; without order summaries, from any state."""
    states = (
        [spec.states.index(state) for state in spec.initial_states]
        if spec.history
        else np.unique(spec.sources).tolist()
    )
    return build_graph(spec, [enter(spec, None, state) for state in states])


def node_after(spec: Spec, path: Sequence[State] | str) -> Node:
    """Follow a path that the user gave, from the first state to the current one."""
    states = [spec.state_position(state) for state in (path.split(">") if isinstance(path, str) else path)]
    if not states:
        raise DataError("path is empty. List the states from the first to the current one.")
    node = enter(spec, None, states[0])
    for source, target in pairwise(states):
        spec.transition_position((spec.states[source], spec.states[target]))
        node = enter(spec, node.memories, target)
    return node
