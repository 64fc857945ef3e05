"""The way in to the solvers: the schedule decides which one runs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from pexreduce.core.types import FloatArray
from pexreduce.solvers.discrete import solve_discrete
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.markov import solve_markov
from pexreduce.solvers.measures import Measure, size_of
from pexreduce.solvers.proportional_jumps import are_proportional_jumps, solve_proportional_jumps
from pexreduce.solvers.renewal import solve_renewal
from pexreduce.solvers.schedule import Schedule

_BLOCK_VALUES = 1_000_000  # rates and results of the subjects who are solved together
_MOST_SUBJECTS = 1120


def solve(graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure, tolerance: float) -> FloatArray:
    """Return the measure at the sorted times: (roots, nodes or edges, times, subjects). No rate may be NaN."""
    result = np.empty((len(graph.roots), size_of(graph, measure), len(times), schedule.n_subjects))
    for block, values in _solve_blocks(graph, schedule, times, measure, tolerance):
        result[..., block] = values
    return result


def solve_sums(
    graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure, tolerance: float, weights: Any
) -> FloatArray:
    """Sum the results of `solve` as they are found, by dense or sparse weights of shape (groups, subjects)."""
    weights = sparse.csc_array(weights) if weights.shape[0] > 16 else sparse.csc_array(weights).toarray()
    shape = (len(graph.roots), size_of(graph, measure), len(times))
    sums = np.zeros((weights.shape[0], np.prod(shape)))
    for block, values in _solve_blocks(graph, schedule, times, measure, tolerance):
        own = weights[:, block]
        present = np.flatnonzero(abs(own).sum(axis=1))
        sums[present] += own[present] @ values.reshape(-1, values.shape[-1]).T
    return sums.T.reshape(*shape, len(sums))


def is_discrete(schedule: Schedule) -> bool:
    """Whether moves happen only at times that are known in advance."""
    return bool(schedule.step) or (schedule.jumps and not len(schedule.duration_cuts))


def values_per_subject(graph: Graph, schedule: Schedule, horizon: float) -> int:
    """Count the rates of one subject and, in steps, the chances."""
    _, n_intervals, n_durations, _ = schedule.values.shape
    n_steps = int(horizon / schedule.step) if schedule.step else 0
    rows = n_intervals * n_durations + n_steps * (n_durations if schedule.cuts.shape[1] > 1 else 2)
    return int(max(len(graph.source), 1) * rows)


def block_size(values: int) -> int:
    """Choose how many subjects with so many values each to solve together.

    An odd multiple of 32 fills the processor's vector registers, with rows that do not collide in its cache.
    """
    n = min(_BLOCK_VALUES // values, _MOST_SUBJECTS)
    return n - (n - 32) % 64 if n >= 32 else min(32, 8 * _BLOCK_VALUES // values)


def _solve_blocks(
    graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure, tolerance: float
) -> Iterator[tuple[slice, FloatArray]]:
    is_markov = not len(graph.source) or not (is_discrete(schedule) or len(schedule.duration_cuts))
    size = len(graph.roots) * size_of(graph, measure) * len(times) + 1
    if is_markov:  # its work is on the vectors of one piece, which should stay in the processor's cache
        size += 15 * (len(graph.source) + 4 * len(graph.nodes))
    is_proportional = is_discrete(schedule) and are_proportional_jumps(schedule)
    if not (is_markov or is_proportional) or schedule.cuts.shape[1] > 1:
        size += values_per_subject(graph, schedule, times[-1])
    for block, own in schedule.blocks(block_size(size)):
        if is_markov:
            yield block, solve_markov(graph, own, times, measure)
        elif is_proportional:
            yield block, solve_proportional_jumps(graph, own, times, measure)
        elif is_discrete(schedule):
            yield block, solve_discrete(graph, own, times, measure)
        else:
            yield block, solve_renewal(graph, own, times, measure, tolerance)
