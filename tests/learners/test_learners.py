"""One contract for all learners."""

import pickle

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

import pexreduce as px
from tests.support import (
    abortion,
    read,
    simulated,
    stated,
    truncated,
    values,
)

POISSON = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8)
RIDGE = PoissonRegressor(alpha=1e-4, solver="newton-cholesky", tol=1e-8)
LEARNERS = {
    "glm": px.GLM("s(time) + x + g"),
    "lightgbm": px.LightGBM(),
    "xgboost": px.XGBoost(),
    "poisson": RIDGE,
    "pipeline": make_pipeline(StandardScaler(), RIDGE),
    "columns": make_pipeline(
        make_column_transformer(
            (OneHotEncoder(), ["g", "transition"]), (SplineTransformer(3), ["time"]), ("passthrough", ["x"])
        ),
        RIDGE,
    ),
    "histogram": HistGradientBoostingRegressor(loss="poisson", max_depth=2, max_iter=30),
    "forest": RandomForestRegressor(
        10, criterion="poisson", bootstrap=False, max_features=0.5, min_samples_leaf=100, random_state=0
    ),
    "LGBMRegressor": lgb.LGBMRegressor(num_leaves=4, n_estimators=30),
    "XGBRegressor": xgb.XGBRegressor(max_depth=2, n_estimators=20),
}
NEW = pd.DataFrame({"x": [-1.0, 0.2, 1.5, 0.2], "g": ["a", "b", "c", "b"]})


def fit(learner, spells, stacked="auto", features=("x", "g"), cuts=12, **options):
    return px.HazardModel(learner, px.Expander(cuts, **options), features, stacked).fit(spells)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("name", LEARNERS)
def test_the_contract(name, stacked):
    learner = px.GLM("s(time, by=transition) + x + g") if name == "glm" and stacked else LEARNERS[name]
    spells = truncated(simulated(400))
    before = spells.copy()
    model = fit(learner, spells, stacked)
    assert_frame_equal(spells, before)
    assert_allclose(px.metrics.observed_expected(model, spells)["ratio"], 1, atol=0.06)
    found = model.predict(NEW).transition_probabilities([1, 4])
    assert (
        values(found.query("from_state == 0 and state == 0 and time == 4"))[0]
        > values(found.query("from_state == 0 and state == 0 and time == 4"))[2]
    )

    seconds = spells.assign(start=spells["start"] * 31557600, stop=spells["stop"] * 31557600).sample(
        frac=1, random_state=0
    )
    again = clone(model).fit(seconds).predict(NEW).transition_probabilities([31557600, 4 * 31557600])
    assert_allclose(values(again), values(found), atol=1e-5)
    subset = pickle.loads(pickle.dumps(model)).predict(NEW.iloc[[2], ::-1].astype({"g": "category"}))
    assert_allclose(values(subset.transition_probabilities([1, 4])), values(found.query("id == 2")), rtol=1e-10)
    for change, message in [({"g": "d"}, "never saw"), ({"x": np.nan}, "missing"), ({"x": np.inf}, "infinite")]:
        with pytest.raises(px.DataError, match=message):
            model.predict(NEW.assign(**change))


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("name", ["glm", "lightgbm", "xgboost"])
def test_state_labels_do_not_matter(name, stacked):
    spells, names = simulated(), {0: "well", 1: "ill é", 2: "dead→"}
    renamed = spells.assign(from_state=spells["from_state"].map(names), to_state=spells["to_state"].map(names))
    found, expected = (fit(LEARNERS[name], each, stacked).score(each) for each in (renamed, spells))
    assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "learner",
    [px.GLM("1"), *(LEARNERS[name] for name in LEARNERS if name not in ("glm", "columns", "forest"))],
    ids=lambda each: type(each).__name__,
)
def test_exposure_counts_in_fitting_and_not_in_prediction(learner):
    hazards = fit(learner, read("a,0,1,0,2 b,0,1,0,6 c,0,cens,0,8 d,0,cens,0,4"), features=None, cuts=[0, 8]).predict(
        pd.DataFrame(index=range(4))
    )
    assert_allclose(values(hazards.hazard([3])), 0.1, rtol=1e-4)
    assert_allclose(values(hazards.survival([8])), 0.449329, rtol=1e-4)


@pytest.mark.parametrize(
    "learner", [px.GLM("time + x"), POISSON, px.LightGBM(), px.XGBoost()], ids=lambda each: type(each).__name__
)
def test_case_weights_multiply_the_likelihood(learner):
    spells = simulated().assign(
        case_weight=lambda d: np.where(d.groupby("id")["to_state"].transform("last") == 2, 3, d["id"] % 2)
    )
    model = fit(learner, spells, features=["x"])
    assert_allclose(
        px.metrics.observed_expected(model, spells)["expected"], px.transition_summary(spells)["events"], rtol=0.03
    )


def test_a_rare_transition_beside_a_common_one():
    spells = stated(
        px.Expander([0, 900], transitions=[(0, 1), (0, 2)]),
        lambda d: np.where(d["cause"] == 1, 5e-3, 1e-5),
        pd.DataFrame(index=range(12_000)),
    ).sample(900, random_state=0)
    for learner in (px.LightGBM(), px.XGBoost(), LEARNERS["LGBMRegressor"]):
        assert_allclose(px.metrics.observed_expected(fit(learner, spells, True, None), spells)["ratio"], 1, atol=0.1)


def test_a_learner_for_each_transition():
    spells, glm = simulated(), px.GLM("time + x")
    model = fit({"0->1": glm, (0, 2): px.LightGBM(), (1, 0): POISSON, (1, 2): glm}, spells, features=["x"])
    found, expected = (
        values(each.predict(NEW).hazard([2])).reshape(4, 4) for each in (model, fit(glm, spells, features=None))
    )
    assert_allclose(found[:, [0, 2, 3]], expected[:, [0, 2, 3]], rtol=1e-6)
    assert (set(model.summary()["transition"]), list(model.boosters_), list(model.estimators_)) == (
        {"0->1", "1->2"},
        ["0->2"],
        ["1->0"],
    )
    with pytest.raises(px.DataError, match="'0->2'"):
        fit({"0->1": glm}, spells, features=None)


@pytest.mark.parametrize(
    ("learner", "features", "message"),
    [
        (None, None, "features="),
        (None, ["stop"], "leak"),
        (None, ["age"], "no covariate"),
        (None, ["when"], "Convert"),
        (px.LightGBM(boosting_type="rf"), [], "offset"),
        (px.LightGBM(application="l2"), [], "objective"),
        (KNeighborsRegressor(), [], "sample_weight"),
        (LinearRegression(), ["x", "z", "g"], "negative"),
        (HistGradientBoostingRegressor(loss="absolute_error", max_iter=3), [], "times the observed"),
        (GridSearchCV(POISSON, {}), [], "SubjectKFold"),
        ("s(time)", [], "not a learner"),
        (px.GLM("x"), ["g"], "leaves out"),
    ],
)
def test_learners_and_features_that_would_mislead(learner, features, message):
    with pytest.raises(px.DataError, match=message):
        fit(learner, simulated().assign(when=pd.Timestamp("2020-01-01")), features=features)


@pytest.mark.parametrize("learner", [px.GLM("interval + group"), px.LightGBM()], ids=repr)
def test_bootstrap_intervals_are_about_as_wide_as_greenwood_s(learner):
    spells = abortion()
    model = px.HazardModel(learner, px.Expander([4, 8, 12, 20, 36, 43]), ["group"]).fit(spells)
    resampled = px.bootstrap(model, spells, n=60, n_jobs=2 if isinstance(learner, px.GLM) else 1)
    found = resampled.predict(pd.DataFrame({"group": [0]})).cif([36], ci=0.9).iloc[2]
    assert found["estimate"] == model.predict(pd.DataFrame({"group": [0]})).cif([36])["estimate"].iloc[2]
    assert_allclose(
        found["upper"] - found["lower"],
        3.29 * px.aalen_johansen(spells, [36], by="group", ci=0.9)["se"].iloc[3],
        rtol=0.35,
    )


def two_groups(**columns):
    x = np.arange(1200) % 2
    time = np.random.default_rng(0).exponential(np.where(x, 0.2, 2))
    return px.from_competing_risks(pd.DataFrame({"t": time, "c": 1, "x": x}), time="t", event="c", censored=[]).assign(
        **columns
    )


@pytest.mark.parametrize(
    ("learner", "at_fit", "at_prediction"),
    [
        (px.GLM("C(x)"), lambda x: x, lambda x: x > 0),
        (px.GLM("C(x)"), lambda x: x > 0, lambda x: x),
        (px.GLM("I(x ** 2)"), lambda x: (x * 50_000).astype("int32"), lambda x: x * 50_000),
        (px.GLM("I(x ** 2)"), lambda x: x * 100, lambda x: (x * 100).astype("int8")),
        ("tree", lambda x: x.map({0: "a"}).mask(x.index % 4 == 0, "b"), lambda x: x.map({0: "a"})),
    ],
)
def test_the_type_of_a_covariate_does_not_change_its_effect(learner, at_fit, at_prediction):
    learner = px.SingleEvent(pytest.importorskip("sksurv.tree").SurvivalTree()) if learner == "tree" else learner
    new = pd.DataFrame({"x": pd.Series([0, 1], index=[2, 3])}).assign(x=lambda d: at_prediction(d["x"]))
    found = fit(learner, two_groups(x=lambda d: at_fit(d["x"])), features=["x"]).predict(new).survival([0.5])
    assert_allclose(values(found), np.exp([-0.25, -2.5]), atol=0.05)


@pytest.mark.parametrize("learner", [px.LightGBM(), px.XGBoost(), px.GLM("s(time) + re(x)")], ids=repr)
def test_weights_that_sum_to_one_do_not_shrink_effects(learner):
    found = (
        fit(learner, two_groups(case_weight=1 / 1200), features=["x"])
        .predict(pd.DataFrame({"x": [0, 1]}))
        .survival([0.5])
    )
    assert_allclose(values(found), np.exp([-0.25, -2.5]), atol=0.04)
    with pytest.raises(px.DataError, match="weights are 0"):
        fit(learner, two_groups(case_weight=0), features=["x"])


def test_numbered_columns_and_groups_of_mixed_types():
    model = fit(None, two_groups().rename(columns={"x": 0}), features="all")
    assert model.feature_importances()["feature"].iloc[0] == 0
    assert model.predict(pd.DataFrame({0: [0, 1], "k": ["a", 1]})).survival([0.5], by="k")["k"].tolist() == [1, "a"]
