"""LightGBM and XGBoost."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import pexreduce as px
from pexreduce.learners.boosting import booster, products
from tests.learners.test_learners import fit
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
    error = (both["estimate"] - both["estimate_r"]).abs()
    assert error.max() <= 0.075
    assert error.mean() <= 0.025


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
    frame, truth, spells = awkward()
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
    assert_allclose(fitted.trees(subjects).ravel(), native, atol=1e-5)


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
