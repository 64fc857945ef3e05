"""Rates that depend on the time in state, against integrals and simulation."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import pexreduce as px
from pexreduce.history import Visits
from tests.support import RECOVERY, stated, values, walk

UNEVEN = np.array([0, 0.013, 0.2, 0.9, 1.1, 3.7, 10])


def expander_for(clock, transitions, cuts=UNEVEN, history=None):
    return px.Expander(cuts, clock, cuts if clock == "both" else None, transitions, history)


@pytest.mark.parametrize("clock", ["reset", "both"])
@pytest.mark.parametrize(
    "rates",
    [
        [0.3, 0.05, 0.8, 0.2],
        [0.3, 0.05, 3e3, 50],
        [1e4, 0.1, 2e4, 0.3],
        [40, 0.01, 0.05, 0.1],
        [1e-9, 1e-12, 1e6, 1e-3],
    ],
    ids=str,
)
def test_rates_that_ignore_duration_give_the_markov_result(clock, rates):
    def rate(grid):
        by_time = 1 + grid["interval"].astype(int) % 2 * (grid["cause"] == 2) if clock == "both" else 1
        return np.array(rates)[grid["transition"].cat.codes] * by_time

    found, exact = stated(expander_for(clock, RECOVERY), rate), stated(expander_for("forward", RECOVERY), rate)
    times = [0, 1e-4, 0.03, 0.9, 2.2, 10] if clock == "reset" else [0, 0.9, 10]
    assert_allclose(
        values(found.transition_probabilities(times)), values(exact.transition_probabilities(times)), atol=1e-4
    )
    assert_allclose(values(found.time_in_state(times)), values(exact.time_in_state(times)), atol=1e-3)
    assert_allclose(
        *(values(each.expected_transitions(times, from_state=0)) for each in (found, exact)), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("clock", ["reset", "both"])
@pytest.mark.parametrize("seed", range(6))
def test_illness_death_equals_its_integral(clock, seed):
    rng = np.random.default_rng(seed)
    rates = 10 ** rng.uniform(-1.5, 0.3, (3, 6))
    rates[[0, 2], 0] *= 100 * (seed % 2) + 1  # a spike of very short stays
    if seed == 4:
        rates[2] *= 1000
    by_time = rng.uniform(0.5, 2, 6) if clock == "both" else np.ones(6)
    start, duration = (0, 0) if seed < 3 else (0.5, 0.1)

    def rate(grid):
        own = rates[
            grid["transition"].cat.codes, grid["duration_interval" if clock == "both" else "interval"].astype(int)
        ]
        return own * by_time[grid["interval"].astype(int)]

    def rate_at(k, time, entered):
        return rates[k][..., np.searchsorted(UNEVEN, time - entered) - 1] * by_time[np.searchsorted(UNEVEN, time) - 1]

    def stays(exits, begin, end, entered):
        knots = np.unique(np.clip([*UNEVEN, *(UNEVEN + entered)], begin, end))
        return np.exp(-(rate_at(exits, (knots[1:] + knots[:-1]) / 2, entered) @ np.diff(knots)).sum())

    def ill(time):
        def density(s):
            return stays([0, 1], start, s, start - duration) * rate_at(0, s, start - duration) * stays([2], s, time, s)

        kinks = np.unique(np.clip([*UNEVEN, *(UNEVEN + start - duration), *(time - UNEVEN)], start, time))
        return sum(quad(density, a, b, epsabs=1e-8, limit=200)[0] for a, b in pairwise(kinks) if b - a > 1e-12)

    times = start + np.array([0.02, 0.25, 1.0, 3.0, 9.0])
    hazards = stated(expander_for(clock, [(0, 1), (0, 2), (1, 2)]), rate)
    expected = [[stays([0, 1], start, time, start - duration) for time in times], [ill(time) for time in times]]
    for tolerance in (1e-4, 1e-6) if clock == "reset" else (1e-4,):
        found = values(
            hazards.transition_probabilities(times, from_state=0, start=start, duration=duration, tolerance=tolerance)
        ).reshape(3, -1)
        assert_allclose(found[:2], expected, atol=tolerance)
        assert_allclose(found.sum(axis=0), 1)


def cyclic_rate(state, target, time, duration, visits):
    base = {(0, 1): 0.6, (0, 2): 0.05, (1, 0): 1.0, (1, 2): 0.1}[state, target]
    return (
        base
        * (2 if duration <= 0.9 else 0.5)
        * (1.5 if time > 1.1 and target == 1 else 1)
        * (1 + visits * (target == 2))
    )


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_a_graph_with_cycles_and_memory_equals_an_independent_simulation(clock):
    def rate(state, target, time, duration, visits):
        return cyclic_rate(state, target, time * (clock != "reset"), duration * (clock != "forward"), visits)

    def exits(state, time, duration, path):
        return {b: rate(a, b, time, duration, min(path.count(1), 2)) for a, b in RECOVERY if a == state}

    def grid_rate(grid):
        return [
            rate(row["from_state"], row["cause"], row.get("time", 0), row.get("duration", 0), row["n"])
            for row in grid.to_dict("records")
        ]

    rng, n, condition = np.random.default_rng(0), 12_000, {"duration": 0.5, "path": [0, 1, 0]}
    last = [walk(rng, exits, 4, **condition)[-1] for _ in range(n)]
    shares = np.bincount([state if target is None else target for state, target, _, _ in last]) / n
    expander = expander_for(clock, RECOVERY, history={"n": Visits(1, 2)})
    solved = values(stated(expander, grid_rate).transition_probabilities([4], **condition))
    assert_allclose(solved, shares, atol=3.5 * 0.5 / np.sqrt(n))

    one = expander.grid().assign(rate=grid_rate)
    many = expander.to_hazards(expander.grid(pd.DataFrame(index=range(n))).assign(rate=np.tile(one["rate"], n)))
    drawn = many.sample(4, random_state=1, **condition)
    assert_allclose(
        values(px.aalen_johansen(drawn, [4], from_state=0, landmark=True)), solved, atol=3.5 * 0.5 / np.sqrt(n)
    )
    assert_allclose(
        px.transition_summary(drawn)["events"] / n,
        values(expander.to_hazards(one).expected_transitions([4], **condition)),
        rtol=0.08,
    )
