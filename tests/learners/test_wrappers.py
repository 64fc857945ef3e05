"""scikit-learn regressors and survival libraries as learners."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.ensemble import BaggingRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pexreduce as px
from tests.learners.test_learners import NEW, POISSON, fit
from tests.support import (
    ARMS,
    abortion,
    beside,
    prothr,
    quietly,
    reference,
    simulated,
    sir_adm,
    truncated,
    values,
)


def test_weights_reach_a_pipeline_with_metadata_routing():
    spells = simulated()
    with sklearn.config_context(enable_metadata_routing=True):
        routed = fit(make_pipeline(StandardScaler(), POISSON), spells, features=["x"]).score(spells)
    assert_allclose(routed, fit(px.GLM("time + x"), spells, features=None).score(spells))


def test_risky_scikit_learn_defaults_are_named():
    with pytest.warns(UserWarning, match="alpha=0"):
        fit(PoissonRegressor(), simulated())
    with pytest.warns(UserWarning, match="bootstrap=False"):
        model = fit(RandomForestRegressor(5, min_samples_leaf=50), simulated())
    assert_allclose(px.metrics.observed_expected(model, simulated())["ratio"], 1)


@pytest.mark.parametrize("name", ["forest", "cox"])
def test_single_event_reductions_track_aalen_johansen(name):
    ensemble, linear = pytest.importorskip("sksurv.ensemble"), pytest.importorskip("sksurv.linear_model")
    estimator, limit = (
        (ensemble.RandomSurvivalForest(random_state=0), 0.03)
        if name == "forest"
        else (linear.CoxPHSurvivalAnalysis(), 0.15)
    )
    expected = reference("aj_sir_adm")
    hazards = (
        px.HazardModel(px.SingleEvent(estimator), features=["pneu"])
        .fit(sir_adm())
        .predict(pd.DataFrame({"pneu": [0, 1]}))
    )
    both = beside(expected, hazards.transition_probabilities(expected["time"].unique(), by="pneu"), "pneu")
    assert (both["estimate"] - both["estimate_r"]).abs().max() <= limit


@pytest.mark.parametrize("stacked", [False, True])
def test_a_saturated_survival_tree_is_aalen_johansen(stacked):
    tree = pytest.importorskip("sksurv.tree").SurvivalTree(min_samples_leaf=1)
    spells = abortion().assign(start=0.0)
    model = px.HazardModel(
        px.SingleEvent(make_pipeline(StandardScaler(), tree)), features=["group"], stacked=stacked
    ).fit(spells)
    hazards, times = model.predict(pd.DataFrame({"group": [0, 1]})), [8, 12.5, 40]
    expected = px.aalen_johansen(spells, times, by="group")
    assert_allclose(values(hazards.transition_probabilities(times)), values(expected), atol=1e-12)
    assert_allclose(values(hazards.cif(times)), values(expected.query("state > 0")), atol=1e-12)
    assert_allclose(px.metrics.observed_expected(model, spells)["ratio"], 1)
    with pytest.raises(px.DataError, match="step functions"):
        hazards.hazard([8])
    with pytest.raises(px.DataError, match=r"late entry.*CoxPHFitter"):
        model.fit(abortion())


def test_step_functions_on_the_reset_clock_equal_their_own_samples():
    cox = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis()
    model = px.HazardModel(px.SingleEvent(cox), px.Expander(clock="reset"), ["treat"]).fit(prothr())
    solved = values(model.predict(ARMS.head(1)).transition_probabilities([400, 2000], from_state=1))
    drawn = quietly(
        model.predict(ARMS.iloc[[0] * 20_000].reset_index(drop=True)).sample, 2001, random_state=0, from_state=1
    )
    assert_allclose(values(px.aalen_johansen(drawn, [400, 2000], from_state=1, landmark=True)), solved, atol=0.012)


@pytest.mark.parametrize("name", ["CoxPHFitter", "CoxTimeVaryingFitter", "WeibullAFTFitter"])
def test_lifelines_models_take_late_entry(name):
    estimator = getattr(pytest.importorskip("lifelines"), name)()
    spells = truncated(simulated(800))
    model = px.HazardModel(px.SingleEvent(estimator), features=["x"]).fit(spells)
    expected = (
        fit(px.GLM("s(time) + x"), spells, features=None, cuts=40)
        .predict(NEW)
        .transition_probabilities([2, 5], from_state=0)
    )
    assert_allclose(
        values(model.predict(NEW).transition_probabilities([2, 5], from_state=0)), values(expected), atol=0.04
    )
    assert_allclose(px.metrics.observed_expected(model, spells)["ratio"], 1, atol=0.01)


@pytest.mark.parametrize("options", [{}, {"bootstrap": False}, {"max_samples": 0.5, "max_features": 0.7}])
def test_bagging_keeps_the_exposure(options):
    spells, bagged = simulated(), BaggingRegressor(POISSON, 10, random_state=0, **options)
    model = fit(make_pipeline(StandardScaler(), bagged), spells, features=["x"])
    assert_allclose(px.metrics.observed_expected(model, spells)["ratio"], 1, atol=0.15)  # ten draws leave some noise
    if options == {"bootstrap": False}:  # every member is then the one fit to all the data
        assert_allclose(model.score(spells), fit(POISSON, spells, features=["x"]).score(spells))


def test_constraints_by_position_are_refused():
    with pytest.raises(px.DataError, match="monotonic_cst= by position"):
        fit(HistGradientBoostingRegressor(loss="poisson", monotonic_cst=[1, 0]), simulated(), features=["x"])


def test_a_cox_model_builds_no_curve_for_each_subject(monkeypatch):
    cox = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis
    spells = px.from_competing_risks(px.datasets.load_mgus2().head(200), time="futime", event="death")
    model = px.HazardModel(px.SingleEvent(cox()), features=["age"]).fit(spells)
    curves = model.estimators_["0->1"].predict_cumulative_hazard_function(spells[["age"]].head(5))
    monkeypatch.setattr(cox, "predict_cumulative_hazard_function", None)
    found = model.predict(spells.head(5)).cumulative_hazard([24, 100])
    assert_allclose(values(found), np.ravel([curve([24, 100]) for curve in curves]))


def test_weights_reach_the_baseline_of_a_boosted_cox_model():
    booster = pytest.importorskip("sksurv.ensemble").GradientBoostingSurvivalAnalysis(n_estimators=3)
    data = px.datasets.load_mgus2().head(200).assign(w=lambda d: 1.0 + 4 * d["death"])
    spells = px.from_competing_risks(data, time="futime", event="death", case_weight="w")
    model = px.HazardModel(px.SingleEvent(booster), features=["age"]).fit(spells)
    assert_allclose(px.metrics.observed_expected(model, spells)["ratio"], 1)


def test_histogram_boosting_does_not_run_off_where_few_events_are_expected():
    rng, n = np.random.default_rng(0), 8000
    x, z, end = rng.normal(size=n), rng.normal(size=n), rng.uniform(0, 8, n)
    time = rng.exponential(100 / np.exp(1.2 * x + 0.8 * z))
    data = pd.DataFrame({"t": np.minimum(time, end), "e": time < end, "x": x, "z": z})
    spells = px.from_competing_risks(data, time="t", event="e")
    booster = HistGradientBoostingRegressor(loss="poisson", max_iter=20, min_samples_leaf=5)
    model = px.HazardModel(booster, px.Expander(20), ["x", "z"]).fit(spells)
    assert_allclose(px.metrics.observed_expected(model, spells)["ratio"], 1, atol=0.1)


def test_catboost_takes_its_categories():
    booster = pytest.importorskip("catboost").CatBoostRegressor(iterations=20, cat_features=["g"], thread_count=1)
    model = fit(booster, simulated(), features=["x", "g"])
    assert model.estimators_["0->1"].get_cat_feature_indices() == [2]
    assert_allclose(px.metrics.observed_expected(model, simulated())["ratio"], 1, atol=0.1)


def test_regressors_and_a_users_own_booster_keep_a_burst_of_events():
    rng = np.random.default_rng(0)
    times = np.where(rng.random(800) < 0.1, rng.uniform(0, 1e-5, 800), rng.exponential(300, 800))
    spells = px.from_competing_risks(pd.DataFrame({"t": times.clip(max=500), "e": times < 500}), time="t", event="e")
    expander, booster = px.Expander(10), LGBMRegressor(objective="poisson", n_estimators=20, verbosity=-1)
    data, grid = px.TrainingData(expander.fit_transform(spells)), expander.grid(pd.DataFrame(index=[0]))
    scores = booster.fit(data.X, data.y, init_score=data.offset).predict(data.encode(grid), raw_score=True)
    found = [expander.to_hazards(grid.assign(rate=data.to_rate(scores, grid)))]
    for regressor in (HistGradientBoostingRegressor(loss="poisson", max_iter=20), booster):
        found.append(px.HazardModel(regressor, expander).fit(spells).predict())
    assert_allclose([each.survival([1])["estimate"].item() for each in found], (times > 1).mean(), atol=0.015)
