"""Gradients, against finite differences and the derivative of the matrix exponential."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm_frechet

from pexreduce.solvers.adjoint import Functional, gradient, gradient_sums
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn
from pexreduce.solvers.solve import solve
from tests.solvers.problems import EDGES, graph_of, random_schedule

GRAPH, TIMES = graph_of(roots=(1, 0)), np.array([0, 0.3, 1.25, 3])


def random_functional(n_outputs):
    rng = np.random.default_rng(1)
    return Functional(np.resize(TIMES[[3, 1, 0, 2]], n_outputs), *(rng.normal(size=(n_outputs, k)) for k in (3, 3, 5)))


def evaluate(schedule, functional, tolerance):
    weights = {"probability": functional.terminal, "time": functional.running, "flow": functional.payment}
    place = np.searchsorted(TIMES, functional.time)
    return sum(
        np.einsum("fk,kfs->fs", weight, solve(GRAPH, schedule, TIMES, quantity, tolerance)[1][:, place])
        for quantity, weight in weights.items()
    )


def check_against_differences(schedule, functional, tolerance, atol, size=1e-4):
    found = gradient(GRAPH, schedule, functional, tolerance, root=1)
    direction = np.random.default_rng(2).normal(size=schedule.values.shape)
    up, down = (
        evaluate(replace(schedule, values=schedule.values * np.exp(sign * size * direction)), functional, tolerance)
        for sign in (1, -1)
    )
    expected = (up - down) / (2 * size)
    assert np.abs(expected).max() > 20 * atol
    assert_allclose((found * direction).sum(axis=(1, 2, 3)), expected, atol=atol, rtol=1e-6)


@pytest.mark.parametrize("own_cuts", [False, True])
@pytest.mark.parametrize("scale", [1, [1, 30, 3000]], ids=["mild", "stiff"])
def test_markov_gradients_equal_differences(own_cuts, scale):
    schedule = random_schedule("forward", own_cuts=own_cuts, scale=np.array(scale))
    check_against_differences(schedule, random_functional(4), 1e-4, atol=1e-6)


@pytest.mark.parametrize("own_cuts", [False, True])
def test_many_outputs_give_what_each_gives_alone(own_cuts):
    schedule, times = random_schedule("forward", own_cuts=own_cuts), np.linspace(0.1, 3, 12)
    for quantity, size in [("probability", 3), ("time", 3), ("flow", 5)]:
        functional = Functional.of(GRAPH, quantity, np.eye(size), times)
        together = gradient(GRAPH, schedule, functional, 1e-4)
        for output in (0, 17, 35):
            alone = gradient(GRAPH, schedule, functional.take([output]), 1e-4)
            assert_allclose(together[output], alone[0], atol=1e-12)


@pytest.mark.parametrize("own_cuts", [False, True])
@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_gradients_in_steps_equal_differences(clock, own_cuts):
    schedule = random_schedule(clock, own_cuts=own_cuts, scale=np.array([1e-5, 1, 20]), step=0.25)
    check_against_differences(schedule, random_functional(4), 1e-4, atol=1e-6)


@pytest.mark.parametrize("own_cuts", [False, True])
def test_gradients_by_jumps_equal_differences(own_cuts):
    schedule = random_schedule("forward", own_cuts=own_cuts, scale=0.3, jumps=True)
    check_against_differences(schedule, random_functional(4), 1e-4, atol=1e-6)


@pytest.mark.parametrize(("own_cuts", "scale"), [(False, 1), (True, 1), (False, 10)])
@pytest.mark.parametrize("clock", ["reset", "both"])
def test_renewal_gradients_equal_differences(clock, own_cuts, scale):
    schedule = random_schedule(clock, 2, own_cuts, scale)
    check_against_differences(schedule, random_functional(4), 1e-4, atol=2e-3 * scale, size=1e-2)


@pytest.mark.parametrize("clock", ["reset", "both"])
def test_renewal_gradients_at_times_far_apart_and_off_the_mesh(clock):
    rates, times = np.array([3, 0.2, 40, 0.1, 2]), np.array([0.004, 0.037, 0.31, 2.9])
    shape = (5, 2 if clock == "both" else 1, 2, 3)  # the rates ignore both clocks, so the Markov result is exact
    values = np.broadcast_to(rates[:, None, None, None] * [0.05, 0.3, 1], shape)
    schedule = Schedule(np.array([[0.2]])[: shape[1] - 1], np.array([0.1]), values, np.zeros((1, 1)))
    functional = Functional.of(GRAPH, "probability", np.eye(3), times)
    exact = gradient(GRAPH, replace(schedule, duration_cuts=np.empty(0), values=values[:, :, :1]), functional, 1e-4)
    assert_allclose(gradient(GRAPH, schedule, functional, 1e-5).sum(axis=3), exact[:, :, :, 0], atol=1e-4)


@pytest.mark.parametrize("scale", [1, 50, 5000])
@pytest.mark.parametrize("duration_cuts", [[], [0.4]], ids=["markov", "renewal"])
def test_gradients_equal_the_derivative_of_expm(scale, duration_cuts):
    rates = np.array([0.3, 0, 0.8 * scale, 0.1, 0.2])
    values = np.tile(rates[:, None, None, None], (1, 1, len(duration_cuts) + 1, 1))
    schedule = Schedule(np.empty((0, 1)), np.array(duration_cuts), values, np.zeros((1, 1)))
    functional = Functional.of(GRAPH, "probability", np.eye(3), np.array([2.0]))
    units = [np.outer(np.eye(3)[i], np.eye(3)[j] - np.eye(3)[i]) for i, j in EDGES]
    expected = [expm_frechet(2 * np.tensordot(rates, units, 1), 2 * unit)[1][0] for unit in units]
    found = gradient(GRAPH, schedule, functional, 1e-6, root=1, log=False).sum(axis=(2, 3, 4))
    assert_allclose(found.T, expected, atol=1e-5 if duration_cuts else 1e-11)


@pytest.mark.parametrize("clock", ["forward", "both"])
def test_sums_of_factored_rates_equal_those_of_the_whole_gradient(clock):
    rng, functional = np.random.default_rng(3), random_functional(5)
    risk, weights = rng.lognormal(size=(5, 4)) * [0.3, 0.3, 5, 0.3], rng.random((2, 4))
    factored = random_schedule(clock, 1, risk=risk)
    whole = gradient(GRAPH, replace(factored, values=factored.dense(), risk=None), functional, 1e-3)
    by_cell, by_subject = gradient_sums(GRAPH, factored, functional, 1e-3, weights)
    assert_allclose(by_cell, whole @ weights.T, atol=1e-11)
    assert_allclose(by_subject, whole.sum(axis=(2, 3)), atol=1e-11)


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_gradients_of_one_stay_equal_differences(clock):
    graph, whole = graph_of(EDGES[:2]), random_schedule(clock, own_cuts=True, scale=np.array([0.1, 1, 50]))
    schedule = replace(whole, values=whole.values[:2])
    found = gradient(graph, schedule, Functional.of(graph, "flow", np.eye(2), TIMES), 1e-4)
    direction = np.random.default_rng(2).normal(size=schedule.values.shape)
    up, down = (
        Sojourn(replace(schedule, values=schedule.values * np.exp(size * direction))).incidence(TIMES[:, None])[0]
        for size in (1e-5, -1e-5)
    )
    assert_allclose((found * direction).sum(axis=(1, 2, 3)), (up - down).reshape(8, 3) / 2e-5, atol=1e-8)


@pytest.mark.parametrize("step", [0, 0.25])
def test_gradients_reach_their_limit_as_a_stay_becomes_instant(step):
    schedule, found = random_schedule("forward", 1, step=step), []
    functional = Functional.of(GRAPH, "probability", np.eye(3), np.array([3.0]))
    for factor in (1e7, 1e20, 1e200):
        values = schedule.values * np.array([1, 1, factor, factor, factor])[:, None, None, None]
        found.append(gradient(GRAPH, replace(schedule, values=values), functional, 1e-4, root=1))
    assert_allclose(found[1:], found[:1] * 2, atol=1e-6)
