"""Times in steps, against a sum over all paths; and what all solvers share."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pexreduce.solvers.simulation import STAYS, UNKNOWN, draw_stays
from pexreduce.solvers.sojourn import Sojourn
from pexreduce.solvers.solve import solve, solve_sums
from tests.solvers.problems import EDGES, graph_of, random_schedule

GRAPH, CLOCKS = graph_of(), ["forward", "reset", "both"]


def by_enumeration(schedule, subject, n_steps, edges=EDGES):
    """Follow each pair of a state and a duration. Returns the probabilities and flows after 0, 1, ... steps."""
    step, cuts = schedule.step, schedule.cuts[:, subject % schedule.cuts.shape[1]]
    now = {(0, schedule.duration[0, subject % schedule.duration.shape[1]]): 1.0}
    probability, flows = np.zeros((3, n_steps + 1)), np.zeros((len(edges), n_steps + 1))
    probability[0, 0] = 1
    for k in range(1, n_steps + 1):
        after = defaultdict(float)
        for (state, duration), chance in now.items():
            cell = (cuts < k * step).sum(), (schedule.duration_cuts < duration + step).sum()
            rates = {e: schedule.values[e, *cell, subject] for e, (i, _) in enumerate(edges) if i == state}
            stays = np.exp(-step * sum(rates.values()))
            after[state, duration + step] += chance * stays
            for e, rate in rates.items():
                moves = chance * (1 - stays) * rate / sum(rates.values())
                after[edges[e][1], 0.0] += moves
                flows[e, k] += moves
        now = after
        for (state, _), chance in now.items():
            probability[state, k] += chance
    return probability, flows.cumsum(axis=1)


@pytest.mark.parametrize("own_cuts", [False, True])
@pytest.mark.parametrize("clock", CLOCKS)
def test_steps_equal_the_sum_over_paths(clock, own_cuts):
    schedule = random_schedule(clock, own_cuts=own_cuts, scale=np.array([0.1, 2, 1e4]), step=0.25)
    times, passed = np.array([0, 0.1, 0.25, 0.75 - 1e-13, 1.1, 3]), [0, 0, 1, 3, 4, 12]
    stay = Sojourn.of(schedule, GRAPH.exits(0))
    for subject in range(3):
        probability, flows = by_enumeration(schedule, subject, 12)
        time = probability @ (times - 0.25 * np.arange(13)[:, None]).clip(0, 0.25)
        for quantity, expected in [("probability", probability[:, passed]), ("flow", flows[:, passed]), ("time", time)]:
            assert_allclose(solve(GRAPH, schedule, times, quantity, 1e-4)[0, ..., subject], expected, atol=1e-11)
        probability, flows = by_enumeration(schedule, subject, 12, EDGES[:2])
        assert_allclose(stay.survival(times[:, None])[:, subject], probability[0, passed], atol=1e-13)
        assert_allclose(stay.incidence(times[:, None])[0][..., subject], flows[:, passed], atol=1e-13)


@pytest.mark.parametrize("clock", CLOCKS)
def test_short_steps_tend_to_exact_times(clock):
    schedule, times = random_schedule(clock), np.array([1.0, 3])
    exact, *in_steps = (solve(GRAPH, replace(schedule, step=s), times, "probability", 1e-6) for s in (0, 0.01, 0.005))
    assert_allclose(in_steps[1], exact, atol=2e-3)
    assert_allclose(2 * in_steps[1] - in_steps[0], exact, atol=1e-5)


def test_steps_do_not_depend_on_the_unit_of_time():
    schedule, times, unit = random_schedule("both", step=0.25), np.arange(13) * 0.25, 1 / 30.4375
    scaled = replace(
        schedule,
        values=schedule.values / unit,
        **{name: getattr(schedule, name) * unit for name in ("cuts", "duration_cuts", "duration", "step")},
    )
    assert_allclose(solve(GRAPH, scaled, times * unit, "flow", 1e-4), solve(GRAPH, schedule, times, "flow", 1e-4))


@pytest.mark.parametrize("step", [0, 0.25])
@pytest.mark.parametrize("clock", CLOCKS)
def test_sums_of_factored_rates_equal_those_of_single_subjects(clock, step):
    rng, times = np.random.default_rng(0), np.array([0.4, 2])
    risk = rng.lognormal(-0.5, 0.5, (5, 40))
    risk[:, 7] *= 30
    factored, weights = random_schedule(clock, 1, risk=risk, step=step), rng.random((20, 40))
    dense = replace(factored, values=factored.dense(), risk=None)
    alone = np.concatenate([solve(GRAPH, own, times, "time", 1e-3) for _, own in dense.blocks(1)], axis=-1)
    for own in (weights[:2], sparse.csr_array(weights)):
        found = solve_sums(GRAPH, factored, times, "time", 1e-3, own)
        assert_allclose(found, alone @ weights[: own.shape[0]].T, rtol=1e-10)


@pytest.mark.parametrize("step", [0, 0.25])
@pytest.mark.parametrize("clock", CLOCKS)
def test_drawn_paths_have_the_solved_flows(clock, step):
    rng, n = np.random.default_rng(0), 40_000
    schedule = random_schedule(clock, 1, risk=np.ones((5, n)), step=step)
    active, node, now, counts = np.arange(n), np.zeros(n, dtype=int), np.zeros(n), np.zeros(5)
    while len(active):
        uniform = 1 - rng.random((2, len(active)))
        stop, edge = draw_stays(GRAPH, schedule, 2.1, active, node, now, uniform, not counts.any())
        counts += np.bincount(edge[edge != STAYS], minlength=5)
        going = (edge != STAYS) & (GRAPH.target[edge] < 2)
        assert (stop[edge != STAYS] > now[edge != STAYS]).all()
        assert not step or not (stop[edge != STAYS] % step).any()
        active, node, now = active[going], GRAPH.target[edge[going]], stop[going]
    expected = solve(GRAPH, schedule.take(slice(1)), np.array([2.1]), "flow", 1e-4).ravel()
    assert_allclose(counts / n, expected, atol=0.01)


def test_a_stay_is_unknown_only_if_it_meets_an_unknown_rate():
    schedule = random_schedule("forward", 2)
    schedule.values[0, 3] = np.nan
    uniform, zeros = np.array([[0.99, 1e-9], [0.5, 0.5]]), np.zeros(2)
    _, edge = draw_stays(GRAPH, schedule, 3.0, np.arange(2), zeros.astype(int), zeros, uniform, True)
    assert edge[0] >= 0
    assert edge[1] == UNKNOWN


def test_thousands_of_steps_keep_their_accuracy():
    schedule = random_schedule("forward", scale=np.array([0.01, 1, 300]), step=1 / 2000)
    with_duration = replace(schedule, duration_cuts=np.array([0.1, 0.7]), values=schedule.values.repeat(3, axis=2))
    found, expected = (solve(GRAPH, own, np.array([1.0, 3]), "probability", 1e-4) for own in (with_duration, schedule))
    assert_allclose(found, expected, atol=1e-12)
