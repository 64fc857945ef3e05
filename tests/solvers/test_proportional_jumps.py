"""Factored jumps against the plain product of matrices."""

import numpy as np
import pytest

from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn
from pexreduce.solvers.solve import solve
from tests.solvers.problems import graph_of

AT, TIMES = np.linspace(-0.5, 4, 46), np.array([0, 0.95, 2.0, 5])


def factored(graph, n=400):
    """Most jumps are of one edge, some are tied, and some sum to more than 1 for high risks."""
    rng, n_edges = np.random.default_rng(0), len(graph.source)
    sizes = rng.exponential(0.1, (n_edges, len(AT) + 1, 1, 1)) * (rng.random((n_edges, len(AT) + 1, 1, 1)) < 0.4)
    risk = rng.lognormal(size=(n_edges, n))
    return Schedule(AT[:, None], np.empty(0), sizes, np.zeros((1, 1)), True, risk, source=graph.source)


def by_matrices(graph, schedule, subject, time):
    p = np.eye(len(graph.nodes))[0]
    spent, flow, last = 0 * p, np.zeros(len(graph.source)), 0.0
    for j in np.flatnonzero((AT > 0) & (time >= AT)):
        jumps = schedule.values[:, j, 0, 0] * schedule.risk[:, subject]
        jumps /= np.maximum(graph.outflow @ jumps, 1)[graph.source]
        spent, flow, last = spent + p * (AT[j] - last), flow + p[graph.source] * jumps, AT[j]
        p = p @ (np.eye(len(p)) + (graph.outflow * jumps) @ (graph.inflow - graph.outflow).T)
    return {"probability": p, "time": spent + p * (time - last), "flow": flow}


@pytest.mark.parametrize("quantity", ["probability", "time", "flow"])
def test_the_product_integral(quantity):
    graph = graph_of()
    schedule = factored(graph)
    found = solve(graph, schedule, TIMES, quantity, 1e-4)[0]
    for subject in (0, 399, *schedule.risk.argmax(axis=1)):
        expected = [by_matrices(graph, schedule, subject, time)[quantity] for time in TIMES]
        np.testing.assert_allclose(found[..., subject].T, expected, atol=1e-12)


def test_one_stay_is_the_same_with_the_jumps_multiplied_out():
    graph = graph_of()
    schedule = factored(graph).of_edges(graph.exits(0))
    quick = Sojourn(schedule)
    plain = Sojourn(Schedule(schedule.cuts, schedule.duration_cuts, schedule.dense(), schedule.duration, True))
    for method, arguments in (("survival", ()), ("cumulative_hazard", ()), ("incidence", (1,))):
        found, expected = (getattr(each, method)(TIMES[:, None], *arguments) for each in (quick, plain))
        np.testing.assert_allclose(found, expected, atol=1e-12)
