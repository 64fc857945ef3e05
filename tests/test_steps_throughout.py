"""Times in steps from the readers to the results, against Aalen-Johansen, closed forms and a known truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.tree import SurvivalTree

import pexreduce as px
from benchmarks.sweep_steps import SHAPES, error, fit, probabilities, reset_error
from tests.support import quietly, values

BY_NAME = {shape.name: shape for shape in SHAPES}


def drawn(name, n=500):
    return quietly(replace(BY_NAME[name], n=n).draw, np.random.default_rng(0))


def yearly(first=1, last=np.inf, **options):
    rng = np.random.default_rng(0)
    time, end = np.minimum(first + np.floor(rng.exponential(2.5, 600)), last), rng.choice([2, 3, 4, 6], 600)
    data = pd.DataFrame({"t": np.minimum(time, end), "e": rng.integers(1, 3, 600) * (time <= end)})
    data = data.assign(entry=rng.integers(0, 3, 600), w=rng.uniform(0.2, 3, 600))
    data = data.query("entry < t") if "entry" in options else data
    return quietly(px.from_competing_risks, data, time="t", event="e", **options)


@pytest.mark.parametrize("cuts", [60, "events", range(6)])
@pytest.mark.parametrize(
    "spells",
    [yearly(entry="entry", case_weight="w"), yearly(first=0), yearly(last=5), drawn("a state left at once")],
    ids=["late entry and weights", "events at time 0", "everybody leaves at last", "snapshots"],
)
def test_free_rates_give_aalen_johansen_by_every_route(spells, cuts):
    times, expander = np.arange(1, 6), px.Expander(cuts)
    model = quietly(px.HazardModel(px.GLM("interval"), expander).fit, spells)
    sums = quietly(expander.fit(spells).person_time, spells).set_index(["transition", "interval"])
    grid = expander.grid().join((sums["event"] / sums["exposure"]).rename("rate"), on=["transition", "interval"])
    expected = px.aalen_johansen(spells, times, from_state=0).sort_values(["time", "state"])
    for hazards in (model.predict(), expander.to_hazards(grid.fillna({"rate": 0}))):
        for method in ("auto", "product"):
            found = hazards.transition_probabilities(times, from_state=0, method=method)
            assert_allclose(values(found.sort_values(["time", "state"])), values(expected), atol=1e-8)


def test_the_warning_on_events_at_time_zero_says_what_to_add():
    with pytest.warns(px.DataWarning, match="add 7 to .* rounded down, or 3.5 if to the nearest"):
        px.from_competing_risks(pd.DataFrame({"t": [0, 7, 14], "e": [1, 1, 0]}), time="t", event="e")


@pytest.mark.parametrize("shift", [0, 0.5])
def test_the_log_of_time_has_a_value_in_the_first_step(shift):
    spells = yearly(first=0)
    spells = spells.assign(stop=np.floor(spells["stop"]) + shift) if shift else spells
    survival = px.HazardModel(px.GLM("np.log(time)")).fit(spells).predict().survival(shift + np.arange(3))
    assert_allclose(values(survival), np.exp(-0.4 * np.arange(1, 4)), atol=0.04)


def test_a_fit_to_the_table_keeps_a_heap_among_exact_times():
    times = np.where(np.arange(4000) % 10 < 4, 0, np.random.default_rng(0).exponential(5, 4000))
    spells = quietly(px.from_competing_risks, pd.DataFrame({"t": times, "e": 1}), time="t", event="e", censored=[])
    expander = px.Expander().fit(spells)
    sums, at = expander.person_time(spells), expander.cuts_[[1, 10, 30]]
    hazards = expander.to_hazards(expander.grid().assign(rate=(sums["event"] / sums["exposure"]).to_numpy()))
    assert_allclose(values(hazards.survival(at)), (times > at[:, None]).mean(axis=1), atol=1e-3)


def test_a_mapping_of_formulas_has_the_likelihood_of_one_formula():
    spells = drawn("chance 0.6")
    whole, mapping = (
        px.HazardModel(each).fit(spells) for each in (px.GLM("x"), dict.fromkeys([(0, 2), (0, 1)], px.GLM("x")))
    )
    assert_allclose(mapping.log_likelihood_, whole.log_likelihood_, atol=1e-3)


def test_survey_weights_do_not_count_as_subjects_in_smoothing():
    spells = yearly(case_weight="w")
    small, large = (
        px.HazardModel(px.GLM("s(time)")).fit(spells.assign(case_weight=spells["case_weight"] * each)).edf_
        for each in (0.01, 1000)
    )
    assert_allclose(large, small, rtol=1e-4)


def test_a_cox_model_finds_the_hazard_ratio_where_most_leave_in_a_step():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    time = np.ceil(rng.exponential(np.exp(-0.7 * x)))
    spells = px.from_competing_risks(pd.DataFrame({"t": time.clip(max=3), "e": time <= 3, "x": x}), time="t", event="e")
    model = px.HazardModel(px.SingleEvent(CoxPHSurvivalAnalysis()), features=["x"])
    new = pd.DataFrame({"x": [-1.5, 0, 1.5]})
    found = values(model.fit(spells).predict(new).survival([1]))
    assert_allclose(found, np.exp(-np.exp(0.7 * new["x"])), atol=0.03)
    renamed = spells.assign(id=-spells["id"], start=0.0, stop=12 * spells["stop"])
    assert_allclose(values(model.fit(renamed).predict(new).survival([12])), found, rtol=1e-6)


@pytest.mark.parametrize("name", ["chain, snapshots", "chain, rounded log"])
def test_step_functions_follow_a_chain_on_the_reset_clock(name):
    assert error(replace(BY_NAME[name], n=4000), px.SingleEvent(SurvivalTree()), clock="reset") < 0.03


def test_later_stays_of_a_rounded_log_are_predicted_on_the_clock_of_the_fit():
    assert reset_error(median=5, power=1.5, n=20_000) < 0.015


def test_a_booster_finds_strong_effects_where_most_leave_in_a_step():
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    time = np.ceil(rng.exponential(np.exp(-0.7 * x)))
    spells = px.from_competing_risks(pd.DataFrame({"t": time.clip(max=3), "e": time <= 3, "x": x}), time="t", event="e")
    new = pd.DataFrame({"x": [-1.5, 0, 1.5]})
    found = values(px.HazardModel(features=["x"]).fit(spells).predict(new).survival([1]))
    assert_allclose(found, np.exp(-np.exp(0.7 * new["x"])), atol=0.02)


def test_a_booster_reads_a_tape_as_it_reads_the_spells():
    shape, times = replace(BY_NAME["recovery, snapshots"], n=500), [1, 6]
    spells = quietly(shape.draw, np.random.default_rng([0, *shape.name.encode()]))
    tape = px.expand(spells, cuts=range(13)).sort_values("event").drop_duplicates(["id", "stop"], keep="last")
    tape = tape.assign(to_state=tape["cause"].astype(int).where(tape["event"] == 1))[list(spells)]
    model = px.HazardModel(features=["x"]).fit(px.from_spells(tape))
    assert_allclose(probabilities(model, times), probabilities(fit(shape, None), times), rtol=1e-9)


@pytest.mark.parametrize(("moves", "none_in_a_step"), [("one", 0.6), ("any", np.exp(-0.4))])
def test_recurrent_events_on_the_forward_clock(moves, none_in_a_step):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.4, 4000) if moves == "any" else rng.binomial(1, 0.4, 4000)
    who, step = np.divmod(np.arange(4000).repeat(counts), 4)
    rows = [{"id": who, "stop": step + 1, "event": 1}, {"id": range(1000), "stop": 4, "event": 0}]
    spells = quietly(px.from_recurrent, pd.concat(map(pd.DataFrame, rows)), start=None)
    model = px.HazardModel(px.GLM("1")).fit(spells)
    assert (model.expander_.step_, model.expander_.moves_) == (1, moves)
    assert_allclose(values(model.predict().survival([1])), none_in_a_step, atol=0.02)
    assert_allclose(values(model.predict().expected_transitions([4])), counts.sum() / 1000, rtol=1e-6)


def test_a_query_in_single_precision_finds_its_step():
    frame = pd.DataFrame({"t": np.repeat([0.7, 1.4, 2.1], 40), "e": np.repeat([1, 1, 0], 40)})
    hazards = px.HazardModel(px.GLM("interval")).fit(px.from_competing_risks(frame, time="t", event="e")).predict()
    assert_allclose(hazards.survival(np.float32([0.7, 1.4]))["estimate"], [2 / 3, 1 / 3], rtol=1e-6)
