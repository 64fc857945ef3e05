"""Queries of times in steps, against sums over every recorded path."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import pexreduce as px
from pexreduce.history import Visits
from tests.support import RECOVERY, stated, values

STEP = 0.5
CUTS = [0, 1, 2.5, 4]
CLOCKS = ["forward", "reset", "both"]


def chance(clock, source, target, time, duration, x=1.0):
    """The chance of a move in the step that ends at this time and duration."""
    late, long = (clock != "reset") & (time > 1), (clock != "forward") & (duration > 1)
    return x * (0.1 + 0.05 * source + 0.03 * target) * (1 + 0.5 * late) * (1 - 0.6 * long)


def hazards_of(clock, newdata=None, moves="one", **options):
    def rate(grid):
        states = (grid[name].astype(int) for name in ("from_state", "cause"))
        return chance(clock, *states, grid.get("time", 0), grid.get("duration", 0), grid.get("x", 1.0)) / STEP

    cuts = CUTS if clock == "both" else None
    return stated(px.Expander(CUTS, clock, cuts, RECOVERY, step=STEP, moves=moves, **options), rate, newdata)


def by_enumeration(clock, first, last, age=0, x=lambda time: 1.0):
    """Return the probabilities at each lattice point, and the expected moves, from state 0 at point `first`."""
    mass, history, moves = {(0, age): 1.0}, [[1.0, 0, 0]], Counter()
    for time in STEP * np.arange(first + 1, last + 1):
        after = Counter()
        for (state, age), p in mass.items():
            exits = {b: chance(clock, a, b, time, (age + 1) * STEP, x(time)) for a, b in RECOVERY if a == state}
            after[state, age + 1] += p * (1 - sum(exits.values()))
            for target, q in exits.items():
                after[target, 0] += p * q
                moves[state, target] += p * q
        mass = after
        history.append([sum(p for (state, _), p in mass.items() if state == each) for each in range(3)])
    return np.array(history), [moves[each] for each in RECOVERY]


@pytest.mark.parametrize("history", [None, {"n": Visits(1, 2)}])
@pytest.mark.parametrize("clock", CLOCKS)
def test_one_move_in_a_step(clock, history):
    hazards, (expected, moves) = hazards_of(clock, history=history), by_enumeration(clock, 1, 6, age=1)
    given = {"start": 0.7, "duration": 0.7, "path": [0]}
    found = hazards.transition_probabilities([0.9, 1, 1.2, 3.3], **given)
    assert_allclose(values(found), expected[[0, 1, 1, 5]].T.ravel(), atol=1e-12)
    assert_allclose(values(hazards.expected_transitions([3.3], **given)), moves)
    assert_allclose(values(hazards.time_in_state([3.3], **given)), [0.3, 0.5, 0.5, 0.5, 0.5, 0.3] @ expected)


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_change_of_covariates_waits_for_the_next_step(clock):
    path = pd.DataFrame({"id": 1, "start": [0, 1.2], "stop": [1.2, 4], "x": [1.0, 1.5]})
    found = hazards_of(clock, path).transition_probabilities([4], from_state=0)
    assert_allclose(values(found), by_enumeration(clock, 0, 8, x=lambda time: 1 + 0.5 * (time > 1.5))[0][-1])


def test_the_first_exit_and_the_product_integral():
    hazards, stay = hazards_of("forward"), 1 - 0.13 - 0.16
    assert_allclose(values(hazards.survival([0.4, 0.5, 1.4], from_state=0)), [1, stay, stay**2])
    assert_allclose(values(hazards.cif([1.4], from_state=0)), np.array([0.13, 0.16]) * (1 + stay))
    rates = -np.log(stay) / STEP * np.array([0.13, 0.16]) / 0.29
    assert_allclose(values(hazards.hazard([0.2, 1], from_state=0)), rates.repeat(2))
    assert_allclose(values(hazards.cumulative_hazard([1.4], from_state=0)), rates)
    assert_allclose(values(hazards.cif([1], from_state=0, method="product")), [0.26, 0.32])


def test_a_group_s_rates_give_back_its_chances():
    hazards = hazards_of("forward", pd.DataFrame({"x": [0.2, 2.0]}))
    survival, incidence = (values(ask([1.5, 2], from_state=0, by=[])) for ask in (hazards.survival, hazards.cif))
    total, exits = np.log(survival[0] / survival[1]), np.diff(incidence.reshape(2, 2)).ravel()
    assert_allclose(values(hazards.hazard([1.7], from_state=0, by=[])), total / STEP * exits / exits.sum())
    cumulative = values(hazards.cumulative_hazard([1.5, 2.2], from_state=0, by=[])).reshape(2, 2)
    assert_allclose(cumulative.sum(axis=0), -np.log(survival))


def test_with_any_moves_the_process_runs_on_within_a_step():
    hazards = hazards_of("forward", moves="any")
    generator = np.zeros((3, 3))
    generator[tuple(np.transpose(RECOVERY))] = values(hazards.hazard([0.5]))
    one_step = expm(STEP * (generator - np.diag(generator.sum(axis=1))))
    assert_allclose(values(hazards.transition_probabilities([1.3], from_state=0)), (one_step @ one_step)[0])
    recorded = 0.5 * np.eye(3) + 0.5 * one_step + 0.3 * one_step @ one_step
    assert_allclose(values(hazards.time_in_state([1.3], from_state=0)), recorded[0])


@pytest.mark.parametrize("moves", ["one", "any"])
@pytest.mark.parametrize("clock", CLOCKS)
def test_chances_over_one_mean_that_everybody_leaves(clock, moves):
    hazards = hazards_of(clock, pd.DataFrame({"x": [1e9]}), moves)
    assert_allclose(values(hazards.cif([0.5], from_state=0)), np.array([0.13, 0.16]) / 0.29)
    found = values(hazards.transition_probabilities([0.5, 4], from_state=0)).reshape(3, 2)
    assert_allclose(found.sum(axis=0), 1)


@pytest.mark.parametrize("moves", ["one", "any"])
@pytest.mark.parametrize("clock", CLOCKS)
def test_samples_are_recorded_in_steps(clock, moves):
    spells = hazards_of(clock, pd.DataFrame(index=range(8000)), moves).sample(3.2, 0, from_state=0)
    events = spells.dropna(subset="to_state").assign(time=lambda frame: np.ceil(frame["stop"] / STEP) * STEP)
    on_lattice = events if moves == "one" else events.drop_duplicates(["id", "time"], keep="last")
    assert (on_lattice["stop"] == on_lattice["time"]).all()
    expected = values(hazards_of(clock, moves=moves).expected_transitions([3.2], from_state=0))
    assert_allclose(px.transition_summary(spells)["events"] / 8000, expected, atol=0.025)


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_forecast_counts_whole_steps_from_the_end_of_each_record(clock):
    spells = hazards_of(clock, pd.DataFrame(index=range(400))).sample(4, 0, from_state=0)
    terms = {"forward": "time", "reset": "duration", "both": "time + duration"}[clock]
    model = px.HazardModel(px.GLM(terms), px.Expander(clock=clock, step=STEP, moves="one")).fit(spells)
    stops = [1, 1.2, 1.4]
    records = pd.DataFrame({"id": range(3), "from_state": 0, "to_state": None, "start": 0, "stop": stops})
    found = model.forecast(records, [0.2, 1.3], ci=0.9)
    for subject, stop in enumerate(stops):
        times = stop + np.array([0.2, 1.3])
        expected = model.predict().transition_probabilities(times, start=stop, duration=stop, from_state=0, ci=0.9)
        columns = ["estimate", "lower", "upper"]
        assert_allclose(found[found["id"] == subject][columns], expected[columns], atol=1e-7)


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_events_at_time_zero_have_a_step_of_their_own(clock):
    data = pd.DataFrame({"t": np.repeat([0, 1, 2, 3], [400, 300, 200, 100]), "e": np.repeat([1, 0], [900, 100])})
    with pytest.warns(px.DataWarning):
        spells = px.from_competing_risks(data, time="t", event="e")
    hazards = px.HazardModel(px.GLM("interval"), px.Expander(clock=clock)).fit(spells).predict(data[[]])
    assert_allclose(values(hazards.survival([0, 1, 2.5], by=[])), [0.6, 0.3, 0.1], atol=1e-4)
    assert_allclose(values(hazards.survival([0, 1], start=0, by=[])), [1, 0.5], atol=1e-4)
    assert_allclose(values(hazards.time_in_state([0, 2], by=[])), [0, 0.9, 0, 1.1], atol=1e-4)
    drawn = hazards.sample(3, 0)
    assert drawn["start"].min() == 0
    assert_allclose((drawn["stop"] < 1).mean(), 0.4, atol=0.05)
