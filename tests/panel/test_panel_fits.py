"""Fits to panel and interval-censored data, against msm, the matrix exponential, Turnbull's estimate and the truth."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.optimize import isotonic_regression
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import cross_val_score

import pexreduce as px
from tests.support import RECOVERY, quietly, reference, simulated, values

CAV = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]
BOTH = pd.DataFrame({"x": [0, 1]})


def cav(state="state", **options):
    data = px.datasets.load_cav()
    is_open = (data["state"] == 2) & (data.index % 3 == 2) & (data["years"] > 0)
    data = data.assign(donor=(data["dage"] - 30) / 10, open=data["state"].mask(is_open, 99))
    return px.from_visits(data, id="PTNUM", time="years", state=state, transitions=CAV, **options)


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("undated", "1", {}),
        ("dated", "1", {"exact": 4}),
        ("covariate", "donor", {"exact": 4}),
        ("piecewise", "interval", {"exact": 4}),
        ("censored", "1", {"exact": 4, "state": "open", "censored": {99: [2, 3]}}),
    ],
)
def test_cav_equals_msm(name, formula, options):
    expected = reference("panel_cav").query("model == @name").sort_values(["transition", "term"])
    visits = cav(**options)
    model = px.HazardModel(px.GLM(formula), px.Expander([0, 5, 20])).fit(visits)
    assert_allclose([model.log_likelihood_, model.score(visits) * 622], expected["log_likelihood"].iloc[0], atol=1e-4)
    # msm stops on the likelihood, which leaves a coefficient with a large error less exact.
    assert (np.abs(values(model.summary()) - values(expected)) < 1e-4 * values(expected, "se").clip(min=1)).all()
    assert_allclose(model.summary()["se"], expected["se"], rtol=0.02)


def generator(x):
    rates = np.zeros((3, 3))
    rates[tuple(np.transpose(RECOVERY))] = [0.4 * 2.0**x, 0.1, 0.5, 0.3]
    return rates - np.diag(rates.sum(axis=1))


@cache
def panel(n=1500, gap=1.0):
    rng, x, state, rows = np.random.default_rng(0), np.arange(n) % 2, np.zeros(n, dtype=int), []
    moves = np.array([expm(gap * generator(each)) for each in (0, 1)])
    for visit in range(int(5 / gap) + 1):
        rows.append(pd.DataFrame({"id": range(n), "time": visit * gap, "state": state, "x": x}))
        state = (rng.random((n, 1)) > moves[x, state].cumsum(axis=1)[:, :-1]).sum(axis=1)
    return px.from_visits(pd.concat(rows), transitions=RECOVERY)


@pytest.mark.parametrize(
    "learner", [px.GLM("s(time) + x"), px.LightGBM(), px.XGBoost(), PoissonRegressor(alpha=0, solver="newton-cholesky")]
)
def test_each_learner_finds_the_true_probabilities(learner):
    model = px.HazardModel(learner, features=["x"]).fit(panel())
    found = model.predict(BOTH).transition_probabilities([3], from_state=0)
    assert_allclose(values(found), np.ravel([expm(3 * generator(x))[0] for x in (0, 1)]), atol=0.03)


def test_the_expected_table_has_the_fit_as_its_own():
    model = px.HazardModel(px.GLM("1")).fit(visits := panel())
    totals = model.expected_table(visits).groupby("transition", observed=True)[["event", "exposure"]].sum()
    assert_allclose(np.log(totals["event"] / totals["exposure"]), model.summary()["estimate"], atol=1e-5)
    assert_allclose(
        totals["event"][["0->2", "1->2"]].sum(), ((visits["to_state"] == 2) & (visits["from_state"] != 2)).sum()
    )


def test_weights_order_and_unit():
    visits = panel(300)
    twice = pd.concat([visits, visits[visits["id"] < 100].assign(id=lambda d: d["id"] + 1000)])
    weighted = visits.assign(
        case_weight=1 + (visits["id"] < 100), start=visits["start"] * 365, stop=visits["stop"] * 365
    )
    first, second = (px.HazardModel(px.GLM("x")).fit(each) for each in (twice, weighted.sample(frac=1, random_state=0)))
    assert_allclose(*(each.summary().query("term == 'x'")["estimate"] for each in (first, second)), atol=1e-5)
    assert_allclose(first.log_likelihood_, second.log_likelihood_, atol=1e-4)


def test_a_free_baseline_is_turnbull_s_estimate():
    rng = np.random.default_rng(0)
    time, visits = 4 * rng.weibull(2, 600), np.where(rng.random((600, 6)) < 0.5, np.arange(1.0, 7), np.nan)
    left = np.fmax.reduce(np.where(visits < time[:, None], visits, np.nan), axis=1, initial=0)
    right = np.fmin.reduce(np.where(visits >= time[:, None], visits, np.nan), axis=1, initial=np.inf)
    inside, mass = (left[:, None] < np.arange(1, 8)) & (np.arange(1, 8) <= right[:, None]), np.full(7, 1 / 7)
    for _ in range(3000):
        mass *= (inside / (inside @ mass)[:, None]).mean(axis=0)
    intervals = px.from_intervals(pd.DataFrame({"left": left, "right": right}), left="left", right="right")
    found = px.HazardModel(px.GLM("interval")).fit(intervals).predict().survival(range(1, 7))
    assert_allclose(values(found), 1 - mass.cumsum()[:6], atol=1e-5)


def test_a_cut_at_every_irregular_visit():
    rng = np.random.default_rng(0)
    time, visit = 4 * rng.weibull(1.5, 80), rng.uniform(0.5, 8, 80)
    data = pd.DataFrame({"left": np.where(time > visit, visit, 0), "right": np.where(time > visit, np.inf, visit)})
    model = quietly(
        px.HazardModel(px.GLM("interval"), px.Expander("events")).fit,
        px.from_intervals(data, left="left", right="right"),
    )
    # With one visit each, Turnbull's estimate is the isotonic regression.
    expected = isotonic_regression((time > visit)[np.argsort(visit)], increasing=False).x
    assert_allclose(values(model.predict().survival(np.sort(visit))), expected, atol=1e-3)


def test_equal_ends_are_exact_times():
    data = px.datasets.load_abortion().assign(right=lambda d: d["exit"])
    intervals = px.from_intervals(data, left="exit", right="right", event="cause", entry="entry")
    spells = px.from_competing_risks(data, time="exit", event="cause", entry="entry", censored=[])
    first, second = (
        px.HazardModel(px.GLM("time + group"), px.Expander([4, 12, 30, 43], step=0)).fit(each)
        for each in (intervals, spells)
    )
    assert_allclose(first.summary()["estimate"], second.summary()["estimate"], atol=1e-5)
    assert_allclose(first.summary()["se"], second.summary()["se"], rtol=1e-3)  # taken before the last Newton step


def test_a_forecast_mixes_the_states_that_a_last_visit_allows():
    model = px.HazardModel(px.GLM("x")).fit(panel())
    log = pd.DataFrame(
        {"id": [1, 1, 2, 3, 3], "time": [0, 1, 1, 0, 1], "state": [0, "alive", 1, 0, 2], "x": [0, 1, 0, 0, 0]}
    )
    now = px.from_visits(log, transitions=RECOVERY, censored={"alive": [0, 1]})
    hazards = model.predict(BOTH)
    alive = values(hazards.transition_probabilities([1], from_state=0))[:2]
    ahead = values(hazards.transition_probabilities([3], start=1)).reshape(2, 2, 3)
    expected = [alive @ ahead[1] / alive.sum(), ahead[0, 1], [0, 0, 1]]
    assert_allclose(values(model.forecast(now, [2], ci=0.95)), np.ravel(expected), atol=1e-9)
    assert_allclose(values(model.forecast(now, [2], by=[])), np.mean(expected, axis=0), atol=1e-9)
    assert_allclose(values(model.forecast(now.query("id > 1"), [2])), np.ravel(expected[1:]), atol=1e-9)


def test_prevalence_shows_a_wrong_model():
    visits = panel(gap=0.25)
    right, wrong = (
        px.HazardModel(px.GLM("x")).fit(each)
        for each in (visits, visits.assign(start=visits["start"] * 2, stop=visits["stop"] * 2))
    )
    found, off = (px.metrics.prevalence(model, visits, [1, 2, 4]) for model in (right, wrong))
    truth = np.mean([[expm(time * generator(x))[0] for time in (1, 2, 4)] for x in (0, 1)], axis=0).T.ravel()
    assert_allclose(found[["observed", "expected"]].T, [truth, truth], atol=0.03)
    assert (off["observed"] - off["expected"]).abs().max() > 0.15


def test_dense_visits_give_the_fit_of_exact_times():
    spells = simulated(80)
    times = pd.DataFrame({"time": np.arange(0, 8, 0.005)})
    seen = spells.merge(times, how="cross").query("start <= time < stop").rename(columns={"from_state": "state"})
    deaths = spells.query("to_state == 2").assign(time=lambda d: d["stop"], state=2)
    visits = px.from_visits(pd.concat([seen, deaths])[["id", "time", "state", "x"]], transitions=RECOVERY, exact=2)
    dense, exact = (px.HazardModel(px.GLM("x")).fit(each).summary() for each in (visits, px.from_spells(spells)))
    assert (np.abs(dense["estimate"] - exact["estimate"]) < 0.25 * exact["se"]).all()
    assert_allclose(dense["se"], exact["se"], rtol=0.05)


def test_tests_of_terms_and_residuals():
    small, large = (px.HazardModel(px.GLM(formula)).fit(panel()) for formula in ("1", "x"))
    test = px.likelihood_ratio_test(small, large)
    assert_allclose(test[["lr_statistic", "df"]], [2 * (large.log_likelihood_ - small.log_likelihood_), 4])
    assert list(large.test_terms()["p_value"] < 1e-6) == [True, False, False, False]
    assert_allclose(large.residuals(panel()).groupby("transition", observed=True)["residual"].sum(), 0, atol=1e-3)


def test_tuning_and_the_bootstrap():
    visits = panel(300)
    with_x, without = (
        cross_val_score(px.HazardModel(px.GLM(f)), visits, cv=px.SubjectKFold(3)).mean() for f in ("x", "1")
    )
    assert with_x > without
    model = px.HazardModel(px.GLM("x")).fit(visits)
    delta, refits = (
        each.predict(BOTH).cif([2], from_state=0, ci=0.8) for each in (model, px.bootstrap(model, visits, 30, n_jobs=1))
    )
    assert_allclose(refits["upper"] - refits["lower"], delta["upper"] - delta["lower"], rtol=0.5)


def test_rates_that_visits_cannot_identify_are_reported():
    intervals = px.from_intervals(
        pd.DataFrame({"left": [0, 2] * 50, "right": [2, np.inf] * 50}), left="left", right="right"
    )
    with pytest.warns(px.DataWarning, match="cannot identify"):
        model = px.HazardModel(px.GLM("interval"), px.Expander([0, 1, 2])).fit(intervals)
    assert (model.summary()["note"] == "not estimable").all()
    assert_allclose(values(model.predict().survival([2])), 0.5, atol=1e-4)

    unseen = pd.DataFrame({"id": np.repeat(range(100), 2), "time": [0, 2] * 100, "state": [0, 0, 0, 2] * 50})
    model = quietly(px.HazardModel(px.GLM("1")).fit, px.from_visits(unseen, transitions=[(0, 1), (1, 2), (0, 2)]))
    assert (model.summary()["note"] != "").any()
    with pytest.raises(px.DataError, match="cannot estimate"):
        model.predict().transition_probabilities([1], from_state=1)


@pytest.mark.parametrize(
    "model",
    [
        px.HazardModel(px.GLM("1"), px.Expander(clock="reset")),
        px.HazardModel(px.GLM("1"), px.Expander(step=1)),
        px.HazardModel(px.GLM("1"), px.Expander([0, 3])),
        px.HazardModel(px.GLM("re(id)")),
        px.HazardModel(px.GLM("1"), px.Expander(history={"back": px.history.Previous()})),
    ],
)
def test_what_visits_cannot_support_is_refused(model):
    with pytest.raises(px.DataError, match=r"(?i)visits"):
        model.fit(panel(300))


@pytest.mark.parametrize("formula", ["donor", "interval"])
def test_the_condensed_first_table_of_large_data_leads_to_the_same_fit(formula, monkeypatch):
    model = px.HazardModel(px.GLM(formula), px.Expander([0, 5, 20]))
    expected = model.fit(cav(exact=4)).summary()
    monkeypatch.setattr("pexreduce.learners.plan._MANY_PAIRS", 0)
    found = model.fit(cav(exact=4)).summary()
    assert (np.abs(values(found) - values(expected)) < 1e-3 * values(expected, "se")).all()
