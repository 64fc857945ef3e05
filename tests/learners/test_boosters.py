"""LightGBM and XGBoost."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import pexreduce as px
from pexreduce.learners import level_check
from pexreduce.learners.boosting import booster, products
from tests.learners.test_learners import NEW, fit
from tests.support import (
    beside,
    prothr,
    reference,
    simulated,
    sir_adm,
    stated,
    values,
)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("learner", [px.LightGBM(), px.XGBoost()], ids=repr)
@pytest.mark.parametrize(("load", "group"), [(prothr, "treat"), (sir_adm, "pneu")])
def test_default_boosters_track_aalen_johansen(load, group, learner, stacked):
    spells = load()
    hazards = (
        px.HazardModel(learner, features=[group], stacked=stacked)
        .fit(spells)
        .predict(spells[[group]].drop_duplicates())
    )
    expected = reference(f"aj_{load.__name__}")
    both = pd.concat(
        beside(own, hazards.transition_probabilities(own["time"].unique(), start=start, by=group), group)
        for start, own in expected.groupby("start")
    )
    assert ((both["estimate"] - both["estimate_r"]).abs() <= 1.96 * both["se"]).mean() >= 0.95


def test_subjects_may_be_encoded_in_runs(monkeypatch):
    spells = simulated(200)
    hazards = px.HazardModel(features=["x", "g"]).fit(spells).predict(spells.drop_duplicates("id"))
    together = values(hazards.hazard([1, 3]))
    monkeypatch.setattr("pexreduce.learners.boosting.start._TOGETHER", 64)
    assert_allclose(values(hazards.hazard([1, 3])), together, rtol=1e-12)


def awkward(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "a:b [x]": rng.normal(size=n),
            "level": rng.choice(list("abcdefgh"), n),
            "stamp": 1.7e9 + rng.uniform(0, 50, n),
            "noise": rng.normal(size=n),
        }
    )
    frame.loc[rng.random(n) < 0.2, "a:b [x]"] = np.nan
    frame.loc[rng.random(n) < 0.1, "level"] = None

    def rate(d):
        return 0.15 * np.exp(
            d["a:b [x]"].fillna(2).clip(0, 1) * d["level"].isin(list("ach")) * 2
            + (d["stamp"] % 20 < 10) * (d["cause"] == 1) * (d["time"] < 2)
        )

    truth = stated(px.Expander([0, 2, 5], transitions=[(0, 1), (0, 2)]), rate, frame)
    return frame, truth, truth.sample(5, random_state=seed)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("kind", [px.LightGBM, px.XGBoost])
def test_boosters_learn_awkward_features_and_predict_as_their_library_does(kind, stacked, monkeypatch):
    frame, truth, spells = awkward(5000)
    model = fit(kind(), spells, stacked, "all", 20)
    monkeypatch.setattr(products, "_MOST_PRODUCTS", 0)
    start_alone = fit(kind(n_estimators=1), spells, stacked, "all", 20)
    boosted, additive = (
        np.abs(values(each.predict(frame).cif([1, 4])) - values(truth.cif([1, 4]))).mean()
        for each in (model, start_alone)
    )
    assert boosted < 0.7 * additive
    importances = model.feature_importances().groupby("feature")["importance"].mean()
    assert min(importances[["a:b [x]", "level", "stamp"]]) > importances["noise"]

    fitted, profiles = (
        model.fitted_.source.fits[0].ensembles[0],
        frame.head(200).astype({"level": model.fitted_.spec.covariates["level"].dtype}),
    )
    subjects, cells = fitted.columns.of_subjects(profiles), fitted.columns.cells
    X = np.vstack([cells.repeat(200, axis=1), np.tile(subjects, cells.shape[1])]).T
    own = next(iter(model.boosters_.values()))
    native = (
        own.predict(X, raw_score=True)
        if kind is px.LightGBM
        else own.predict(
            xgb.DMatrix(X, feature_names=own.feature_names, feature_types=own.feature_types), output_margin=True
        )
    )
    assert native.std() > 0.1
    assert_allclose((fitted.trees.cell_conditions @ fitted.trees.by_subject(subjects)).ravel(), native, atol=1e-5)


@pytest.mark.parametrize("stacked", [False, True])
def test_a_pure_interaction_is_found(stacked):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 8)), columns=list("abcdefgh"))
    truth = stated(
        px.Expander([0, 5], transitions=[(0, 1), (0, 2)]),
        lambda d: 0.1 * np.exp(0.5 * d["a"] * d["b"] * (d["cause"] == 2)),
        frame,
    )
    spells, exact = truth.sample(5, random_state=0), values(truth.cif([4]))
    model, additive = fit(px.LightGBM(), spells, stacked, "all"), fit(px.GLM("a + b"), spells, features=None)
    found, missed = (np.abs(values(each.predict(frame).cif([4])) - exact).mean() for each in (model, additive))
    assert found < missed / 2
    ranked = model.feature_importances().query("transition != '0->1'")["feature"]
    assert set(ranked.head(2)) == {"a", "b"}


def test_thinning_keeps_the_accuracy(monkeypatch):
    monkeypatch.setattr(booster, "_WHOLE_ROWS", 0)
    errors = np.zeros(2)
    for frame, truth, spells in (awkward(6000, seed) for seed in range(3)):  # one fit's error varies by a tenth
        thin, full = (fit(px.LightGBM(thin=each), spells, features="all", cuts=60) for each in (True, False))
        exact = values(truth.cif([1, 4]))
        errors += [np.abs(values(each.predict(frame).cif([1, 4])) - exact).mean() for each in (thin, full)]
        assert_allclose(px.metrics.observed_expected(thin, spells)["ratio"], 1, atol=0.02)
    assert errors[0] != errors[1]
    assert errors[0] < 1.15 * errors[1]


@pytest.mark.parametrize("kind", [px.LightGBM, px.XGBoost])
def test_booster_options(kind):
    spells, line = simulated(600), pd.DataFrame({"x": np.linspace(-3, 3, 40), "g": "a"})
    against = fit(kind(monotone_constraints={"x": -1}, early_stopping=False, n_estimators=15), spells)
    assert (np.diff(values(against.predict(line).hazard([1])).reshape(40, 4), axis=0) <= 1e-12).all()
    own = against.boosters_["0->1"]
    assert (own.current_iteration() if kind is px.LightGBM else own.num_boosted_rounds()) == 15
    scores = [fit(kind(random_state=seed), spells).score(spells) for seed in (1, 1, 2)]
    assert scores[0] == scores[1] != scores[2]
    with pytest.raises(px.DataError, match="objective"):
        fit(kind(objective="regression"), spells)


@pytest.mark.parametrize("kind", [px.LightGBM, px.XGBoost])
def test_every_interval_has_its_own_bin(kind):
    cuts = np.arange(401.0)
    spells = stated(
        px.Expander(cuts, transitions=[(0, 1)]),
        lambda d: np.where(d["interval"] == 301, 0.5, 0.001),
        pd.DataFrame(index=range(1500)),
    ).sample(400, random_state=0)
    before, spike, after = values(fit(kind(), spells, features=None, cuts=cuts).predict().hazard([301, 302, 303]))
    assert spike > 10 * max(before, after)


def one_cause(log_rate, seed=0, **columns):
    time = np.random.default_rng(seed).exponential(np.exp(-log_rate))
    frame = pd.DataFrame({"t": time.clip(max=5), "e": (time < 5) * 1, **columns})
    return px.from_competing_risks(frame, time="t", event="e")


def test_small_groups_that_do_not_differ_are_pooled():
    errors = np.zeros(2)
    for seed in range(4):
        spells = one_cause(np.full(450, -1.5), seed, g=["a", "b", "c"] * 150)
        for position, features in enumerate([["g"], []]):
            hazards = px.HazardModel(features=features).fit(spells).predict(spells.head(3)[["g"]])
            errors[position] += np.abs(np.log(values(hazards.hazard([0.5, 1.5, 3, 4]))) + 1.5).mean()
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.parametrize("kind", [px.LightGBM, px.XGBoost])
def test_a_trend_goes_on_for_a_bounded_way_and_the_user_is_told(kind):
    x = np.random.default_rng(1).uniform(10, 20, 6000)
    model = fit(kind(), one_cause(1 - 0.15 * x, x=x), features=["x"])
    with warnings.catch_warnings(action="error"):
        inside = values(model.predict(pd.DataFrame({"x": [9.9, 20.1]})).cumulative_hazard([3]))
    with pytest.warns(px.DataWarning, match=r"'x' in 4 rows, as far as 1000000 \(trained on 10.0"):
        found = values(model.predict(pd.DataFrame({"x": [6, 24, 31, 1e6]})).cumulative_hazard([3]))
    assert_allclose(found[:2] / inside, np.exp([0.6, -0.6]), rtol=0.2)
    assert found[2] == found[3]


def test_outliers_in_training_do_not_flatten_a_trend():
    x = np.random.default_rng(1).normal(size=4000)
    model = fit(None, one_cause(0.6 * x - 1, x=np.r_[[99_999] * 3, x[3:]]), features=["x"])
    found = values(model.predict(pd.DataFrame({"x": [-1.5, 0, 1.5]})).cumulative_hazard([1]))
    assert_allclose(found, np.exp([-1.9, -1, -0.1]), rtol=0.15)


@pytest.mark.parametrize("screened", [50_000, 1000])
@pytest.mark.parametrize(
    ("factor", "outcome"), [(1.3, pytest.raises(px.DataError, match=r"0\.7")), (1.1, pytest.warns(match=r"0\.9"))]
)
def test_a_faulty_training_sample_is_caught_on_the_full_data(factor, outcome, screened, monkeypatch):
    def too_much_exposure(*arguments, build=booster.build_matrix, **keywords):
        training, rows = build(*arguments, **keywords)
        return replace(training, offset=training.offset + np.log(factor)), rows

    monkeypatch.setattr(booster, "build_matrix", too_much_exposure)
    monkeypatch.setattr(level_check, "_SCREENED_SPELLS", screened)
    with outcome:
        fit(px.XGBoost(early_stopping=False, n_estimators=40), one_cause(np.full(6000, -1.0)), features=None)


def test_the_start_continues_on_other_exposure():
    class WithHalfTheExposure(px.LightGBM):
        def fit_rates(self, task):
            prepared = self.prepare(task)
            cohorts = task.cohorts.map(lambda cohort: replace(cohort, share=np.full(len(cohort), 0.5)))
            halved = replace(task, cohorts=cohorts, totals=task.totals * np.reshape([1, 0.5], (2, 1, 1)))
            return prepared.grow_trees(halved, prepared.fit_start(halved, previous=prepared.fit_start(task)))

    learners = (kind(n_estimators=1, learning_rate=1e-6) for kind in (WithHalfTheExposure, px.LightGBM))
    doubled, usual = (fit(each, simulated()).predict(NEW).hazard([2]) for each in learners)
    assert_allclose(values(doubled), 2 * values(usual), rtol=0.03)


@pytest.mark.parametrize("weight", [700, 148.4])
def test_the_scale_of_survey_weights_does_not_matter(weight):
    spells = simulated(150)
    found, expected = (fit(None, spells.assign(case_weight=each)).predict(NEW).hazard([2]) for each in (weight, 1))
    assert_allclose(values(found), values(expected), rtol=1e-6)


def test_counts_in_tabulated_data_are_not_shrunk():
    table = pd.DataFrame({"g": list("aabb"), "t": [0.5, 1] * 2, "e": [1, 0] * 2, "n": [1000, 9500, 3000, 8500]})
    spells = px.from_competing_risks(table, time="t", event="e", case_weight="n")
    found = fit(None, spells, features=["g"], cuts=[0, 1], step=0).predict(pd.DataFrame({"g": ["a", "b"]})).hazard([1])
    assert_allclose(values(found), [0.1, 0.3], rtol=0.01)
