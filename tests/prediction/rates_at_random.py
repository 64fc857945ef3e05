"""Rates that differ by subject, transition and cell, on a graph with cycles."""

import numpy as np
import pandas as pd

import pexreduce as px
from tests.support import RECOVERY

CUTS = np.array([0, 0.1, 1, 1.5, 4, 6])
GRAPH = [*RECOVERY, (1, 1), (1, 3), (3, 0)]
QUERIES = [
    "hazard",
    "cumulative_hazard",
    "survival",
    "cif",
    "transition_probabilities",
    "time_in_state",
    "expected_transitions",
]


def random_hazards(n, seed=0, low=-2, high=1, clock="forward", transitions=GRAPH):
    expander = px.Expander(CUTS, clock, [0, 0.5, 2, 9] if clock == "both" else None, transitions)
    grid = expander.grid(pd.DataFrame({"arm": np.arange(n) % 2}))
    grid["rate"] = 10 ** np.random.default_rng(seed).uniform(low, high, len(grid))
    return expander, grid
