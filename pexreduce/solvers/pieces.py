"""The pieces into which the forward cuts, and the times asked for, split time.

Over a piece of width w the rates are constant. Its *load* is w times the largest total rate out of any node.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import aligned_zeros, count_reached, join, pick
from pexreduce.solvers.schedule import Schedule

STIFF = 8.0  # subjects with a larger load are solved apart, so that they do not slow the others
_MOST_MATRIX_VALUES = 200_000


@dataclass(frozen=True, eq=False)
class Pieces:
    """Spans of time with constant rates. In piece k, these are ``values[:, row[k]] * risk``."""

    interval: IntArray  # (pieces, subjects or 1): of the schedule
    widths: FloatArray  # (pieces, subjects or 1)
    values: FloatArray  # (edges, rows, subjects or 1)
    row: IntArray  # (pieces,)
    risk: FloatArray  # (edges, subjects)
    loads: FloatArray  # (pieces,): a bound for all subjects
    passed: IntArray  # (times, subjects or 1): how many pieces lie before each time

    @classmethod
    def of(cls, graph: Graph, schedule: Schedule, times: FloatArray) -> "Pieces":
        """Split time up to the last of the sorted times."""
        at, cuts, values = times[:, None], schedule.cuts, schedule.values[:, :, 0]
        ahead = cuts[(cuts <= 0).all(axis=1).sum() : (cuts < times[-1]).any(axis=1).sum()]
        knots = join(np.zeros((1, 1)), ahead.clip(0, times[-1]), at)
        knots = np.unique(knots)[:, None] if knots.shape[1] == 1 else np.sort(knots, axis=0)
        interval = count_reached(cuts, knots)[:-1]
        row = interval[:, 0]
        if knots.shape[1] > 1:
            values, row = pick(values, interval), np.arange(len(interval))
        risk = aligned_zeros(len(values), schedule.n_subjects)
        risk += 1 if schedule.risk is None else schedule.risk
        widths, largest = np.diff(knots, axis=0), values.max(axis=2)[:, row] * risk.max(axis=1, keepdims=True)
        loads = (graph.outflow @ largest).max(axis=0) * widths.max(axis=1)
        return cls(interval, widths, values, row, risk, loads, count_reached(knots, at) - 1)

    def subject_loads(self, graph: Graph) -> FloatArray:
        """Bound the load of each subject, over all pieces."""
        largest = (self.values[:, self.row] * self.widths).max(axis=1) * self.risk
        loads: FloatArray = (graph.outflow @ largest).max(axis=0)
        return loads


def stiff_apart(graph: Graph, schedule: Schedule, times: FloatArray) -> Iterator[tuple[IntArray | slice, Pieces]]:
    """Yield groups of subjects with their pieces: all together, unless some are stiff."""
    pieces = Pieces.of(graph, schedule, times)
    if pieces.loads.max(initial=0) <= STIFF:
        yield slice(None), pieces
        return
    is_stiff = pieces.subject_loads(graph) > STIFF
    stiff, size = np.flatnonzero(is_stiff), max(_MOST_MATRIX_VALUES // len(graph.nodes) ** 2, 1)
    for subjects in [np.flatnonzero(~is_stiff), *np.split(stiff, range(size, len(stiff), size))]:
        if len(subjects):
            yield subjects, Pieces.of(graph, schedule.take(subjects), times)
