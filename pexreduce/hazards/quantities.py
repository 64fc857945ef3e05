"""What each query computes from a schedule, as values of shape (keys, times, subjects)."""

import numpy as np

from pexreduce.hazards.graph import Graph
from pexreduce.hazards.markov import Quantity, solve_markov
from pexreduce.hazards.renewal import solve_renewal
from pexreduce.hazards.schedule import Schedule
from pexreduce.spec import Spec
from pexreduce.types import FloatArray


def staying_put(query: str, elapsed: FloatArray, schedule: Schedule) -> FloatArray:
    """Follow subjects who have not left their state. Keys are the graph's edges, or one for survival."""
    stay, at = schedule.sojourn(slice(None), elapsed[-1]), elapsed[:, None]
    if query == "survival":
        return stay.survival(at)[None]
    if query == "cif":
        return np.maximum.accumulate(stay.incidence(at)[0], axis=1)
    return stay.rates(at) if query == "hazard" else stay.cumulative_hazard(at)


def moving_on(
    quantity: Quantity, spec: Spec, graph: Graph, elapsed: FloatArray, tolerance: float, schedule: Schedule
) -> FloatArray:
    """Follow subjects through all states, and sum the memories out. Keys are roots by states, or by transitions."""
    if not len(schedule.duration_cuts) or not graph.slots:
        values = solve_markov(graph, schedule, elapsed, quantity)
    else:
        values = solve_renewal(graph, schedule, elapsed, quantity, tolerance)
    key = [slot.transition for slot in graph.slots] if quantity == "flow" else [node.state for node in graph.nodes]
    n_keys = len(spec.transitions if quantity == "flow" else spec.states)
    if key != list(range(n_keys)):
        values = np.eye(n_keys)[:, key] @ values.reshape(*values.shape[:2], -1)
    return values.reshape(-1, len(elapsed), schedule.n_subjects)
