import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import pexreduce as px
from pexreduce.regression.splines import Spline
from tests.support import quietly, values

N = 6000


def fit(formula, times, end, clock="forward", **columns):
    frame = pd.DataFrame({"t": np.minimum(times, end), "e": times < end, **columns})
    spells = quietly(px.from_competing_risks, frame, time="t", event="e")
    return px.HazardModel(px.GLM(formula), px.Expander(clock=clock)).fit(spells)


def test_the_penalty_is_the_integrated_squared_second_derivative():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 20_001)
    spline, coefficients = Spline.of(np.r_[0, np.sort(rng.beta(2, 5, 50)), 1], 7), rng.normal(size=6)
    curvature = CubicSpline(grid, spline(grid) @ coefficients)(grid, 2)
    assert_allclose(np.mean(curvature**2), coefficients[1:] @ coefficients[1:], rtol=1e-3)


def mixed(rng, share, times):
    return np.where(rng.random(N) < share, times, rng.exponential(100, N))


SHAPES = {
    "orders of magnitude": lambda rng: rng.lognormal(0, 3, N),
    "events at 0": lambda rng: mixed(rng, 0.2, 0),
    "an early burst": lambda rng: mixed(rng, 0.2, rng.exponential(0.01, N)),
    "a burst": lambda rng: mixed(rng, 0.3, rng.uniform(30, 30.1, N)),
    "a tie": lambda rng: mixed(rng, 0.2, 30),
}


@pytest.mark.parametrize(("shape", "name"), [*((each, "time") for each in SHAPES), ("a burst", "duration")])
def test_a_baseline_follows_awkward_times(shape, name):
    times = SHAPES[shape](np.random.default_rng(0))
    model = fit(f"s({name})", times, np.quantile(times, 0.97), "forward" if name == "time" else "reset")
    at = np.quantile(times[times > 0], np.linspace(0.05, 0.95, 30)) + 1e-9
    assert_allclose(values(model.predict().survival(at)), (times[:, None] > at).mean(axis=0), atol=0.02)


@pytest.mark.parametrize("outliers", [[99999] * 3, [-9999, 1e12], [-999] * 200])
def test_outliers_leave_the_curve_alone(outliers):
    rng, at = np.random.default_rng(0), np.array([-1.0, 0, 1, 2])
    x = rng.normal(size=N)
    model = fit("s(x)", rng.exponential(2 / np.exp(np.sin(1.5 * x))), 4, x=np.r_[outliers, x[len(outliers) :]])
    found = model.predict(pd.DataFrame({"x": at})).hazard([1])
    assert_allclose(np.log(2 * values(found)), np.sin(1.5 * at), atol=0.15)


@pytest.mark.parametrize("levels", [(0, 1), (False, True), (1.0, 2.0)])
def test_a_baseline_by_two_numbers_is_that_by_a_category(levels):
    rng = np.random.default_rng(0)
    g = np.array(levels)[rng.integers(0, 2, 1000)]
    times = 3 * rng.weibull(np.where(g == levels[0], 3, 0.8))
    number, category = (fit("s(time, by=g)", times, 5, g=each) for each in (g, np.where(g == levels[0], "a", "b")))
    found, expected = number.predict(pd.DataFrame({"g": levels})), category.predict(pd.DataFrame({"g": ["a", "b"]}))
    assert_allclose(values(found.cif([1, 3])), values(expected.cif([1, 3])), rtol=1e-6)
    assert_allclose(*(values(each.term_effects("s(time, by=g)")) for each in (number, category)), atol=1e-5)


def test_a_cause_whose_only_event_comes_first():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"t": np.sort(rng.exponential(3, 80)), "e": 1, "g": np.resize(list("cba"), 80)})
    frame.loc[0, "e"] = 2
    spells = px.from_competing_risks(frame, time="t", event="e", censored=[])
    found = px.HazardModel(px.GLM("s(time, by=g)")).fit(spells).predict(frame.head(3)).cif([1]).query("cause == 2")
    assert_allclose(values(found), [1 / 27, 0, 0], atol=0.005)
