"""Small graphs and random schedules for the solvers."""

import numpy as np

from pexreduce.solvers.graph import Graph, Node, Slot
from pexreduce.solvers.schedule import Schedule

EDGES = [(0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]


def graph_of(edges=EDGES, roots=(0,)):
    source, target = np.array(edges).T
    nodes = [Node(state, ()) for state in range(np.max(edges) + 1)]
    return Graph(nodes, list(roots), source, target, [Slot(edge, ()) for edge in range(len(edges))])


def random_schedule(clock, n=3, own_cuts=False, scale=1.0, seed=0, **options):
    """Cuts, and the time in state at the start, are multiples of 0.25 unless they are each subject's own."""
    rng = np.random.default_rng(seed)
    cuts = np.array([[-0.25], [0.5], [1.25], [2.5]]) - (rng.uniform(0, 0.8, n) if own_cuts else 0)
    cuts = cuts if clock != "reset" else np.empty((0, 1))
    duration_cuts = np.array([0.25, 0.75, 1.5] if clock != "forward" else [])
    values = scale * rng.uniform(0.1, 0.9, (len(EDGES), len(cuts) + 1, len(duration_cuts) + 1, n))
    duration = rng.uniform(0, 1, (1, n)) if own_cuts else np.full((1, 1), 0.5)
    return Schedule(cuts, duration_cuts, values, duration, **options)
