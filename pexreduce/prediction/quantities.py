"""What each query computes from a schedule, as values of shape (keys, times, subjects)."""

from functools import partial

import numpy as np

from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.prediction.evaluation import Evaluation
from pexreduce.prediction.predictor import Predictor
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.markov import Quantity, solve_markov
from pexreduce.solvers.renewal import solve_renewal
from pexreduce.solvers.schedule import Schedule

TOLERANCE = 1e-4


def staying_put(query: str, elapsed: FloatArray, schedule: Schedule) -> FloatArray:
    """Follow subjects who have not left their state. Keys are the graph's edges, or one for survival."""
    stay, at = schedule.sojourn(slice(None), elapsed[-1]), elapsed[:, None]
    if query == "survival":
        return stay.survival(at)[None]
    if query == "cif":
        return np.maximum.accumulate(stay.incidence(at)[0], axis=1)
    return stay.rates(at) if query == "hazard" else stay.cumulative_hazard(at)


def moving_on(quantity: Quantity, predictor: Predictor, ci: float | None, tolerance: float) -> Evaluation:
    """Follow subjects through all states, and sum the memories out. Keys are roots by states, or transitions."""
    if not tolerance > 0:
        raise DataError(f"tolerance={tolerance!r} must be above 0.")
    spec, graph, elapsed = predictor.spec, predictor.graph, predictor.elapsed
    n_keys = len(graph.roots) * len(spec.transitions if quantity == "flow" else spec.states)
    most = {"probability": np.ones((1, 1)), "time": elapsed[:, None]}.get(quantity)
    return Evaluation(
        predictor, partial(_solve, quantity, spec, graph, elapsed, tolerance), n_keys, ci, most, steps_through_time=True
    )


def _solve(
    quantity: Quantity, spec: Spec, graph: Graph, elapsed: FloatArray, tolerance: float, schedule: Schedule
) -> FloatArray:
    if not len(schedule.duration_cuts) or not graph.slots:
        values = solve_markov(graph, schedule, elapsed, quantity)
    else:
        values = solve_renewal(graph, schedule, elapsed, quantity, tolerance)
    key = [slot.transition for slot in graph.slots] if quantity == "flow" else [node.state for node in graph.nodes]
    n_keys = len(spec.transitions if quantity == "flow" else spec.states)
    if key != list(range(n_keys)):
        values = np.eye(n_keys)[:, key] @ values.reshape(*values.shape[:2], -1)
    return values.reshape(-1, len(elapsed), schedule.n_subjects)
