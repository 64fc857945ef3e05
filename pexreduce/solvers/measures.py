"""What a solver can be asked for. Each is a linear function of the path, and so is any `Functional`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.graph import Graph

# The probability of each node, the expected time in each node, or the expected number of moves along each edge.
Measure = Literal["probability", "time", "flow"]


def size_of(graph: Graph, measure: Measure) -> int:
    """Count the values that a measure has at one time."""
    return len(graph.source if measure == "flow" else graph.nodes)


@dataclass(frozen=True, eq=False)
class Functional:
    """Expected values of ``g(X(t)) + integral of r(X(u)) du over (0, t] + sum of c(e) over the moves e in (0, t]``."""

    time: FloatArray  # t: (outputs,)
    terminal: FloatArray  # g: (outputs, nodes)
    running: FloatArray  # r: (outputs, nodes)
    payment: FloatArray  # c: (outputs, edges)

    @classmethod
    def of(cls, graph: Graph, measure: Measure, keys: FloatArray, times: FloatArray) -> "Functional":
        """Weigh a measure by each row of `keys`, (keys, nodes or edges), at each time. Times vary fastest."""
        weights = np.repeat(np.asarray(keys, dtype=float), len(times), axis=0)
        on_nodes, on_edges = np.zeros((len(weights), len(graph.nodes))), np.zeros((len(weights), len(graph.source)))
        return cls(
            np.tile(times, len(keys)).astype(float),
            weights if measure == "probability" else on_nodes,
            weights if measure == "time" else on_nodes,
            weights if measure == "flow" else on_edges,
        )

    def __len__(self) -> int:
        return len(self.time)

    def take(self, outputs: IntArray) -> "Functional":
        return Functional(self.time[outputs], self.terminal[outputs], self.running[outputs], self.payment[outputs])

    def as_payments(self, graph: Graph) -> tuple[FloatArray, FloatArray]:
        """Restate it, but for a constant, as a payment of ``level + slope (t - u)`` for each move at a time u <= t."""
        change = graph.inflow - graph.outflow
        return self.payment + self.terminal @ change, self.running @ change
