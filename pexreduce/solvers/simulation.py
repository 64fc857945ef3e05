"""Drawing stays, by inversion.

A stay ends when its survival first falls below a uniform number u: in a piece with total rate a, that is
``log(S / u) / a`` after its start, where S is the survival there. A second uniform number picks the exit, in proportion
to the rates at that moment. Where cumulative hazards jump, or times are in steps, a stay ends at the end of a piece.
"""

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.exits import DURATION_INTERVAL, ENDS_AT_CUT, INTERVAL, room_for_pieces, split_stay
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lattice import ROUNDING
from pexreduce.solvers.schedule import Schedule

STAYS, UNKNOWN = -1, -2


def draw_stays(
    graph: Graph,
    schedule: Schedule,
    horizon: float,
    subjects: IntArray,
    node: IntArray,
    now: FloatArray,
    uniform: FloatArray,
    is_first: bool,
) -> tuple[FloatArray, IntArray]:
    """Draw one stay for each of the subjects, who are in `node` at `now`, from two numbers in (0, 1] each.

    Returns when it stops, and its edge: `STAYS` if it lasts to the horizon, and `UNKNOWN` if it meets a rate of NaN.
    """
    n, m = schedule.n_subjects, len(subjects)
    duration = (schedule.duration[0] + np.zeros(n))[subjects] if is_first else np.zeros(m)
    stop, edge = np.empty(m), np.empty(m, dtype=np.int64)
    _draw(
        graph.first_exit,
        schedule.values,
        np.ones((len(graph.source), n)) if schedule.risk is None else schedule.risk,
        schedule.jumps,
        float(schedule.step),
        schedule.cuts.T.astype(float),
        schedule.duration_cuts.astype(float),
        np.stack([subjects, node]).astype(np.int64),
        np.stack([now, duration, *uniform]),
        np.array([horizon], dtype=float),
        *room_for_pieces(schedule.values, 1),
        stop,
        edge,
    )
    return np.where(edge < 0, horizon, np.minimum(stop, horizon)), edge


@compiled
def _draw(
    first_exit: IntArray,
    values: FloatArray,
    risk: FloatArray,
    jumps: bool,
    step: float,
    cuts: FloatArray,
    duration_cuts: FloatArray,
    who: IntArray,
    given: FloatArray,
    horizon: FloatArray,
    pieces: IntArray,
    knots: FloatArray,
    stop: FloatArray,
    chosen: IntArray,
) -> None:
    for k in range(len(stop)):
        subject, low, high = who[0, k], first_exit[who[1, k]], first_exit[who[1, k] + 1]
        begin, duration, for_time, for_exit = given[0, k], given[1, k], given[2, k], given[3, k]
        own = subject if values.shape[3] > 1 else 0
        count = split_stay(
            cuts[subject if len(cuts) > 1 else 0], duration_cuts, begin, duration, horizon, pieces, knots
        )
        for knot in range(count + 1 if step else 0):  # a step has the rates at its end, so cuts move back to steps
            knots[knot] = begin + step * np.floor((knots[knot] - begin) / step + ROUNDING)

        remaining, chosen[k] = -np.log(for_time), STAYS  # the cumulative hazard that the stay survives
        for piece in range(count):
            i, d, width = pieces[piece, INTERVAL], pieces[piece, DURATION_INTERVAL], knots[piece + 1] - knots[piece]
            if width <= 0 or (jumps and not pieces[piece, ENDS_AT_CUT]):
                continue
            total = 0.0
            for edge in range(low, high):
                total += values[edge, i, d, own] * risk[edge, subject]
            if total != total:
                chosen[k] = UNKNOWN
                break
            hazard = total * width
            if jumps:
                hazard = -np.log1p(-total) if total < 1 else np.inf
            if hazard <= remaining:
                remaining -= hazard
                continue

            stop[k] = knots[piece + 1] if jumps else knots[piece] + remaining / total
            if step:
                stop[k] = knots[piece] + step * (np.floor(remaining / total / step) + 1)
            share = 0.0
            for edge in range(low, high):
                if share < for_exit * total:
                    chosen[k] = edge
                share += values[edge, i, d, own] * risk[edge, subject]
            break
