from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import reference, values

MGCV = reference("tensors")


def fit(formula, spells, cuts=12, **options):
    return px.HazardModel(px.GLM(formula), px.Expander(cuts, step=0, **options)).fit(spells)


@cache
def mgus():
    return px.from_competing_risks(px.datasets.load_mgus2().dropna(subset="hgb"), time="futime", event="death")


@pytest.mark.parametrize("formula", MGCV["formula"].unique())
def test_tensors_agree_with_mgcv(formula):
    expected, model = MGCV[MGCV["formula"] == formula], fit(formula, mgus(), np.arange(0, 433, 12))
    profiles = expected[["age", "hgb", "sex"]].drop_duplicates()
    found = model.predict(profiles).hazard(expected["time"].unique(), ci=0.95)
    assert (np.abs(np.log(values(found)) - expected["log_hazard"]) < 0.5 * expected["se"]).all()
    assert_allclose(np.log(found["upper"] / found["lower"]), 2 * 1.96 * expected["se"], rtol=0.25)
    assert_allclose(model.edf_, len(model.summary()) + model.smooth_summary()["edf"].sum())
    assert not any(each.design.is_mixed for each in model.fitted_.source.distinct[0].estimates)


def log_rate(time, x):
    return -0.7 + np.sin(2 * x) * np.exp(-time)


@cache
def fading(n=6000):
    rng, grid = np.random.default_rng(0), np.linspace(0, 2, 201)
    x = rng.uniform(-1.5, 1.5, n)
    hazards = np.exp(log_rate(grid[1:] - 0.005, x[:, None])).cumsum(axis=1) * 0.01
    times = 0.01 * ((hazards < rng.exponential(size=(n, 1))).sum(axis=1) + rng.random(n))
    frame = pd.DataFrame({"t": times.clip(max=2), "e": times < 2, "x": x, "z": rng.normal(size=n)})
    return px.from_competing_risks(frame, time="t", event="e")


@pytest.mark.parametrize(("name", "clock"), [("time", "forward"), ("duration", "reset")])
def test_a_surface_in_time_is_recovered(name, clock):
    model = fit(f"te({name}, x, k=[5, 7])", fading(), clock=clock)
    surface = model.term_effects(f"te({name}, x, k=[5, 7])")
    errors = surface["estimate"] + model.summary()["estimate"][0] - log_rate(surface[name], surface["x"])
    assert np.sqrt(np.mean(errors**2)) < 0.1
    assert model.smooth_summary()["term"].tolist() == [f"te({name}, x)"]


def test_beside_its_main_effects_a_tensor_tests_the_interaction():
    small, large = fit("s(time) + s(x) + z", fading()), fit("s(time) + s(x) + z + te(time, x) + te(x, z)", fading())
    p_values = large.test_terms().set_index("term")["p_value"]
    assert p_values["te(time, x)"] < 1e-6 and p_values["te(x, z)"] > 0.01
    assert px.likelihood_ratio_test(small, large)["p_value"] < 1e-6
    assert "te(x, z)" in large.test_proportionality(fading())["term"].tolist()


def test_origins_units_and_the_order_of_margins_do_not_matter():
    spells = mgus().head(400)
    moved = spells.assign(stop=spells["stop"] * 30, age=spells["age"] * 1e6 + 1e9)
    first, second = fit("te(time, age)", spells), fit("te(age, time)", moved)
    assert_allclose(
        values(first.predict(spells.head()).survival([50])), values(second.predict(moved.head()).survival([1500])), 1e-5
    )


@pytest.mark.parametrize(
    "formula", ["te(age)", "te(age, age)", "te(age, hgb, k=[4])", "te(age, hgb, bs='cr')", "te(age, sex)", "ti(a, b)"]
)
def test_bad_tensors_are_refused(formula):
    with pytest.raises(px.DataError, match=r"te\("):
        fit(formula, mgus())
