"""State probabilities when rates depend on the forward clock alone: exact, or by the product integral."""

from math import factorial
from typing import Literal

import numpy as np

from pexreduce.core.types import FloatArray
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lookup import count_reached, join, pick
from pexreduce.solvers.schedule import Schedule

Quantity = Literal["probability", "time", "flow"]

_STIFF = 1.0  # a total rate times width above this takes scaling and squaring
# The largest total rate times width for which so many terms of the series reach rounding error.
_REACH = np.array([(factorial(terms + 2) * 1e-14) ** (1 / (terms + 1)) / 2 for terms in range(30)])


def solve_markov(graph: Graph, schedule: Schedule, times: FloatArray, quantity: Quantity) -> FloatArray:
    """Return the probability of or time in each node, or the flow along each edge: (roots, those, times, subjects)."""
    at, cuts = times[:, None], schedule.cuts
    passed = int((cuts <= 0).all(axis=1).sum())
    cuts = cuts[passed : (cuts <= times[-1]).any(axis=1).sum()]
    knots = join(np.zeros((1, 1)), cuts.clip(0, times[-1]), at)
    knots = np.unique(knots)[:, None] if knots.shape[1] == 1 else np.sort(knots, axis=0)
    reached, widths = count_reached(cuts, knots), np.diff(knots, axis=0)
    values = pick(schedule.values[:, :, 0], passed + reached[:-1])
    spans = np.diff(reached, axis=0) > 0 if schedule.jumps else widths

    wanted = count_reached(knots, at) - 1
    kept, place = np.unique(wanted, return_inverse=True)
    places = {step: position for position, step in enumerate(kept.tolist())}
    shape = (len(graph.roots), schedule.n_subjects)
    probability: FloatArray = np.zeros((len(graph.nodes), *shape))
    probability[graph.roots, range(len(graph.roots))] = 1
    tracked = (
        probability
        if quantity == "probability"
        else np.zeros((len(graph.nodes if quantity == "time" else graph.source), *shape))
    )
    history = np.empty((shape[0], len(tracked), len(kept), shape[1]))
    stepper = _Stepper(graph, n_rows=len(graph.nodes) if quantity == "time" else graph.n_transient)

    for step in range(len(knots)):
        if step:
            amount = values[:, step - 1, None] * spans[step - 1]
            mean, probability = (stepper.jump if schedule.jumps else stepper.advance)(probability, amount)
            if quantity == "probability":
                tracked = probability
            else:
                tracked += mean * widths[step - 1] if quantity == "time" else mean[graph.source] * amount
        if step in places:
            history[:, :, places[step]] = tracked.swapaxes(0, 1)
    return history if wanted.shape[1] == 1 and len(kept) == len(times) else pick(history, place.reshape(wanted.shape))


class _Stepper:
    """Moves probabilities of shape (nodes, roots, subjects) over one step.

    Each method also returns their mean over the step, for the first `n_rows` nodes. `amount` is the growth of each
    edge's cumulative hazard, of shape (edges, 1, subjects).
    """

    def __init__(self, graph: Graph, n_rows: int) -> None:
        self.graph, self.n_rows, self.change = graph, n_rows, graph.inflow - graph.outflow

    def jump(self, probability: FloatArray, amount: FloatArray) -> tuple[FloatArray, FloatArray]:
        return probability[: self.n_rows], probability + self._apply(self.change, probability, amount)

    def advance(self, probability: FloatArray, amount: FloatArray) -> tuple[FloatArray, FloatArray]:
        load = (self.graph.outflow[: self.graph.n_transient] @ amount[:, 0]).max(axis=0, initial=0)
        if (largest := load.max()) <= _STIFF:
            return self._by_series(probability, amount, largest, self.n_rows)
        stiff = load > _STIFF
        mean, after = self._by_series(probability, amount * ~stiff, load.max(initial=0, where=~stiff), self.n_rows)
        before = probability[..., stiff].T
        mean_matrix, matrix = self._by_squaring(amount[..., stiff], load[stiff])
        mean[..., stiff] = (before @ mean_matrix).T[: self.n_rows]
        after[..., stiff] = (before @ matrix).T
        return mean, after

    def _apply(self, change: FloatArray, probability: FloatArray, amount: FloatArray) -> FloatArray:
        flow = probability[self.graph.source]
        flow *= amount
        return (change @ flow.reshape(len(flow), flow.shape[1] * flow.shape[2])).reshape(
            change.shape[0], *flow.shape[1:]
        )

    def _by_series(
        self, probability: FloatArray, amount: FloatArray, load: float, n_rows: int
    ) -> tuple[FloatArray, FloatArray]:
        """Sum the series of the mean, ``p (I + Q / 2! + Q Q / 3! + ...)``, by Horner's rule. Then add ``mean Q``."""
        mean = before = probability[:n_rows]
        for term in range(max(int(np.searchsorted(_REACH, load)), 1) + 1, 1, -1):
            mean = self._apply(self.change[:n_rows] / term, mean, amount)
            mean += before
        np.maximum(mean, 0, out=mean)
        after = self._apply(self.change, mean, amount)
        after += probability
        return mean, after

    def _by_squaring(self, amount: FloatArray, load: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the final transition matrix of each subject, as (subjects, from, to)."""
        size = len(self.graph.nodes)
        halvings = np.ceil(np.log2(4 * load)).astype(int)
        identity = np.broadcast_to(np.eye(size)[..., None], (size, size, len(load)))
        mean, matrix = (
            each.T.clip(min=0).copy() for each in self._by_series(identity, amount * 0.5**halvings, 0.25, size)
        )
        for done in range(halvings.max()):
            going = slice(None) if done < halvings.min() else halvings > done
            mean[going] = (mean[going] + mean[going] @ matrix[going]) / 2
            squared = matrix[going] @ matrix[going]
            matrix[going] = squared / squared.sum(axis=2, keepdims=True)  # or rounding error would double each time
        return mean, matrix
