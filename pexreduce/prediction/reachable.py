"""The reachable (state, memory) pairs. On them the process is Markov or semi-Markov again."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np

from pexreduce.core.spec import Spec
from pexreduce.core.types import State
from pexreduce.errors import DataError, listing
from pexreduce.solvers.graph import Graph, Node, Slot

MOST_NODES = 2000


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
