"""The product integral of proportional hazards, on times of jumps that all subjects share.

At time u[j] the cumulative hazard of edge e jumps by ``b[e, j] r[e]``, a baseline times the subject's risk. The flow
along the edge is that times the probability of its source. Each event in the data makes a jump, mostly of one edge
alone, so only the b that are not 0 are visited, and no array holds every subject's jumps. The time in a node up to t
is t times its probability, less the sum of u[j] times each change in that probability.
"""

from typing import NamedTuple

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import aligned_zeros
from pexreduce.solvers.measures import Measure
from pexreduce.solvers.schedule import Schedule

_TOGETHER = 352  # subjects whose vectors stay in the processor's cache


class Followed(NamedTuple):
    """Each is (nodes or edges, times, subjects)."""

    probability: FloatArray
    flow: FloatArray
    timed_flow: FloatArray  # the sum of each flow times its u


def are_proportional_jumps(schedule: Schedule) -> bool:
    """Whether the schedule has factored jumps, at the same times after the start for all subjects."""
    is_shared = schedule.cuts.shape[1] == schedule.duration.shape[1] == 1
    return schedule.jumps and schedule.risk is not None and is_shared


def solve_proportional_jumps(graph: Graph, schedule: Schedule, times: FloatArray, measure: Measure) -> FloatArray:
    """Return the measure on the forward clock, as (roots, nodes or edges, times, subjects)."""
    found, balance = [], graph.inflow - graph.outflow
    for root in graph.roots:
        start = np.eye(len(graph.nodes))[root]
        probability, flow, timed_flow = follow(graph.source, graph.target, start, schedule, times, measure == "time")
        if measure == "time":
            found.append((probability * times[:, None] - np.tensordot(balance, timed_flow, 1)).clip(min=0))
        else:
            found.append(flow if measure == "flow" else probability)
    return np.stack(found)


def follow(
    source: IntArray, target: IntArray, start: FloatArray, schedule: Schedule, times: FloatArray, is_timed: bool
) -> Followed:
    """From probabilities at the start, go through the jumps. On the reset clock, nobody may move twice."""
    assert schedule.risk is not None
    at = schedule.cuts[:, 0] if len(schedule.cuts) else schedule.duration_cuts - schedule.duration[0, 0]
    first, last = np.searchsorted(at, [0, times[-1]], side="right")
    at, baseline = at[first:last], schedule.values.reshape(len(source), -1)[:, first:last]
    jump, edge = np.nonzero(baseline.T)
    sizes, first_entry = baseline[edge, jump], np.searchsorted(jump, np.arange(len(at) + 1))
    passed, n_nodes = np.searchsorted(at, times, side="right"), len(start)

    result = np.empty((n_nodes + 2 * len(source), len(times), schedule.n_subjects))
    for begin in range(0, schedule.n_subjects, _TOGETHER):
        block = slice(begin, begin + _TOGETHER)
        n = len(schedule.risk[0, block])
        risk, state = aligned_zeros(len(source), n), aligned_zeros(len(result), n)
        risk[:], state[:n_nodes] = schedule.risk[:, block], start[:, None]
        may_exceed_1 = np.bincount(jump, sizes * risk.max(axis=1)[edge], len(at)) > 1
        work, own = aligned_zeros(len(source) + 1, n), np.empty((*result.shape[:2], n))
        _follow(source, target, at, first_entry, edge, sizes, may_exceed_1, risk, passed, is_timed, state, work, own)
        result[..., block] = own
    return Followed(result[:n_nodes].clip(min=0), *np.split(result[n_nodes:], 2))


@compiled
def _follow(
    source: IntArray,
    target: IntArray,
    at: FloatArray,
    first_entry: IntArray,  # of each jump, in `edge` and `sizes`
    edge: IntArray,
    sizes: FloatArray,
    may_exceed_1: BoolArray,
    risk: FloatArray,
    passed: IntArray,  # how many jumps come by each time
    is_timed: bool,
    state: FloatArray,  # the rows of `Followed`
    moving: FloatArray,
    result: FloatArray,
) -> None:
    (n_edges, n), total = risk.shape, moving[len(risk)]
    flow, timed_flow = state[len(state) - 2 * n_edges :], state[len(state) - n_edges :]
    for time in range(len(passed)):
        for jump in range(passed[time - 1] if time else 0, passed[time]):
            low, high, u = first_entry[jump], first_entry[jump + 1], at[jump]
            for entry in range(low, high):
                e, i, size = edge[entry], source[edge[entry]], sizes[entry]
                for s in range(n):
                    moving[e, s] = state[i, s] * size * risk[e, s]
                if may_exceed_1[jump]:  # no more can leave than are there
                    for s in range(n):
                        total[s] = 0.0
                    for other in range(low, high):
                        for s in range(n if source[edge[other]] == i else 0):
                            total[s] += sizes[other] * risk[edge[other], s]
                    for s in range(n):
                        moving[e, s] /= total[s] if total[s] > 1 else 1.0
            for entry in range(low, high):
                e = edge[entry]
                i, j = source[e], target[e]
                for s in range(n):
                    moved = moving[e, s]
                    state[i, s] -= moved
                    state[j, s] += moved
                    flow[e, s] += moved
                for s in range(n if is_timed else 0):
                    timed_flow[e, s] += u * moving[e, s]
        for row in range(len(state)):
            for s in range(n):
                result[row, time, s] = state[row, s]
