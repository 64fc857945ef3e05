"""Fits to times in steps, against statsmodels, direct maxima of the likelihood, and the truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.optimize import minimize
from sklearn.linear_model import PoissonRegressor
from statsmodels.tools.numdiff import approx_hess

import pexreduce as px
from tests.support import quietly, values

BOTH = pd.DataFrame({"x": [0, 1]})


def yearly(n, rate, other=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 2, n)
    first = rate * 2.0**x
    time, end = np.ceil(rng.exponential(1 / (first + other))), rng.integers(2, 7, n)
    cause = np.where(rng.random(n) < first / (first + other), 1, 2) * (time <= end)
    return px.from_competing_risks(pd.DataFrame({"t": np.minimum(time, end), "e": cause, "x": x}), time="t", event="e")


def chain(n, second, end=4):
    rng = np.random.default_rng(0)
    x, first = np.arange(n) % 2, rng.exponential(1, n)
    times = [0, np.ceil(first), second(first, rng.exponential(1 / (2 * 1.5**x)))]
    log = pd.concat(pd.DataFrame({"id": range(n), "time": t, "state": k, "x": x}) for k, t in enumerate(times))
    return quietly(px.from_event_log, log[log["time"] <= end], end=end, transitions=[(0, 1), (1, 2)])


@pytest.mark.parametrize("cluster", [False, True])
def test_one_cause_is_the_complementary_log_log_model(cluster):
    spells = yearly(800, 0.7)
    table = px.expand(spells, cuts=range(7))
    family = sm.families.Binomial(sm.families.links.CLogLog())
    options = {"cov_type": "cluster", "cov_kwds": {"groups": table["id"], "use_correction": False}} if cluster else {}
    expected = sm.GLM(table["event"], sm.add_constant(table[["time", "x"]]), family).fit(method="newton", **options)
    model = px.HazardModel(px.GLM("time + x", cluster=cluster), px.Expander(range(7))).fit(spells)
    assert_allclose(model.summary()[["estimate", "se"]].T, [expected.params, expected.bse], rtol=1e-5)
    assert_allclose([model.log_likelihood_, model.score(spells) * 800], expected.llf, rtol=1e-8)


def directly(log_likelihood, first):
    found = minimize(lambda b: -log_likelihood(b), first, method="BFGS", jac="3-point")
    return found.x, np.sqrt(np.diag(np.linalg.inv(-approx_hess(found.x, log_likelihood)))), -found.fun


def test_competing_causes_are_fitted_jointly():
    spells = yearly(1500, 0.8, 0.5)
    x, stop, cause = spells["x"].to_numpy(), spells["stop"].to_numpy(), spells["to_state"].astype(float).to_numpy()

    def log_likelihood(b):
        one, two = np.exp(b[0] + b[1] * x), np.exp(b[2] + b[3] * x)
        leaves = np.log(np.where(cause == 1, one, two) / (one + two) * np.expm1(one + two))
        return (np.where(cause > 0, leaves, 0) - (one + two) * stop).sum()

    estimate, se, largest = directly(log_likelihood, np.zeros(4))
    model = px.HazardModel(px.GLM("x")).fit(spells)
    assert_allclose(model.summary()[["estimate", "se"]].T, [estimate, se], atol=1e-5)
    assert_allclose(model.log_likelihood_, largest, rtol=1e-8)
    separate = px.HazardModel({(0, 1): px.GLM("x"), (0, 2): px.GLM("x")}).fit(spells)
    assert_allclose(separate.summary()[["estimate", "se"]].T, [estimate, se], atol=1e-3)


def test_a_rounded_log_has_the_likelihood_of_its_yearly_states():
    spells = chain(1000, lambda a, b: np.ceil(a + b))
    moves = spells.dropna(subset="to_state").assign(stop=lambda d: np.ceil(d["stop"]))
    state = np.array([np.bincount(moves["id"][moves["stop"] <= year], minlength=1000) for year in range(5)])
    counts = np.zeros((2, 3, 3))
    np.add.at(counts, (np.arange(1000) % 2, state[:-1], state[1:]), 1)

    def log_likelihood(b):
        rates = [np.exp([b[0] + b[1] * x, b[2] + b[3] * x, -np.inf]) for x in (0, 1)]
        chances = np.array([expm(np.diag(each[:2], 1) - np.diag(each)) for each in rates])
        return counts[counts > 0] @ np.log(chances[counts > 0])

    estimate, se, largest = directly(log_likelihood, np.zeros(4))
    model = px.HazardModel(px.GLM("x")).fit(spells)
    assert_allclose(model.summary()[["estimate", "se"]].T, [estimate, se], atol=1e-5)
    assert_allclose(model.log_likelihood_, largest, rtol=1e-8)


@pytest.mark.parametrize("learner", [px.LightGBM(), px.XGBoost(), PoissonRegressor(alpha=0, solver="newton-cholesky")])
def test_other_learners_find_the_rates(learner):
    model = px.HazardModel(learner, features=["x"]).fit(chain(8000, lambda a, b: np.ceil(a + b)))
    assert_allclose(values(model.predict(BOTH).hazard([2])), [1, 2, 1, 3], rtol=0.07)


def test_a_state_that_everybody_leaves_has_no_hazard_ratio():
    model = px.HazardModel(px.GLM("x")).fit(chain(1000, lambda a, _: np.ceil(a) + 1))
    assert list(model.summary()["note"])[:3] == ["", "", "not estimable"]
    assert values(model.predict(BOTH).survival([2], start=1, from_state=1)).max() < 1e-8


def test_random_effects_where_everybody_leaves_by_competing_exits():
    cause = np.random.default_rng(0).choice([1, 2], 400, p=[0.3, 0.7])
    data = pd.DataFrame({"t": 1, "e": cause, "g": np.arange(400) % 7})
    spells = px.from_competing_risks(data, time="t", event="e", censored=[])
    model = px.HazardModel(px.GLM("re(g)"), px.Expander(step=1)).fit(spells)
    found = values(model.predict(pd.DataFrame({"g": [0]})).cif([1]))
    assert_allclose(found, [np.mean(cause == 1), np.mean(cause == 2)], atol=0.03)


def test_the_chance_of_staying_where_nobody_did_has_the_limit_of_no_events():
    spells = chain(1000, lambda a, _: np.ceil(a) + 1)
    n = (spells["to_state"] == 2).sum()
    found = px.HazardModel(px.GLM("1")).fit(spells).predict().survival([2], start=1, from_state=1, ci=0.95)
    assert 1 / n < found["upper"].item() < 6 / n


@pytest.mark.parametrize("learner", [px.LightGBM(), px.GLM()])
def test_a_large_heap_among_exact_times(learner):
    times = np.where(np.arange(4000) % 10 < 4, 0, np.random.default_rng(0).exponential(5, 4000))
    spells = quietly(px.from_competing_risks, pd.DataFrame({"t": times, "e": 1}), time="t", event="e", censored=[])
    at = np.array([0.1, 1, 5])
    assert_allclose(
        values(px.HazardModel(learner).fit(spells).predict().survival(at)), 0.6 * np.exp(-at / 5), atol=0.012
    )
