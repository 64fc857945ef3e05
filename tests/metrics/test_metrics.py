import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pexreduce as px
from tests.support import RECOVERY, prothr, read, simulated, stated, truncated, values

TIMES = [1.0, 2.0, 3.0]


def population(n, transitions, seed=0):
    """Return the true hazards, and paths with nothing censored before time 6."""
    newdata = pd.DataFrame({"x": np.random.default_rng(seed).normal(size=n)})
    truth = stated(
        px.Expander([0, 6], transitions=transitions),
        lambda d: 0.25 * np.exp(d["x"] * np.where(d["cause"] == 1, 0.8, -0.3)),
        newdata,
    )
    return truth, truth.sample(6, random_state=seed, from_state=0)


def censored(spells, last=7):
    end = np.random.default_rng(1).uniform(1, last, spells["id"].max() + 1)[spells["id"]]
    return spells.assign(
        to_state=spells["to_state"].where(spells["stop"] <= end), stop=np.minimum(spells["stop"], end)
    ).query("start < stop")


def test_one_cause_equals_scikit_survival():
    metrics = pytest.importorskip("sksurv.metrics")
    truth, spells = population(400, [(0, 1)])
    spells, predicted = censored(spells), truth.cif(TIMES)
    y = np.rec.fromarrays([spells["to_state"].notna(), spells["stop"]], names=["event", "time"])
    risk = values(predicted).reshape(400, 3)
    assert_allclose(values(px.metrics.brier_score(predicted, spells)), metrics.brier_score(y, y, 1 - risk, TIMES)[1])
    assert_allclose(
        values(px.metrics.integrated_brier_score(predicted, spells)),
        metrics.integrated_brier_score(y, y, 1 - risk, TIMES),
    )
    rounded = predicted.assign(estimate=predicted["estimate"].round(1))
    expected = [metrics.concordance_index_ipcw(y, y, risk[:, k].round(1), tau=time)[0] for k, time in enumerate(TIMES)]
    assert_allclose(values(px.metrics.concordance(rounded, spells)), expected)


@pytest.mark.parametrize("transitions", [[(0, 1), (0, 2)], RECOVERY], ids=["causes", "states"])
def test_weights_make_up_for_censoring_and_late_entry(transitions):
    truth, complete = population(30_000, transitions)
    predicted = truth.transition_probabilities(TIMES, from_state=0)
    seen = predicted.merge(complete, on="id").query(
        "start < time and (time <= stop or to_state not in @complete.from_state.unique().tolist() and to_state == "
        "to_state)"
    )
    state = np.where(seen["time"] <= seen["stop"], seen["from_state_y"].astype(int), seen["to_state"].astype(float))
    exact = (((seen["state"] == state) - seen["estimate"]) ** 2).groupby([seen["state"], seen["time"]]).mean()
    assert_allclose(values(px.metrics.brier_score(predicted, complete)), exact)
    observed = truncated(censored(complete))
    assert_allclose(values(px.metrics.brier_score(predicted, observed)), exact, atol=0.004)
    assert_allclose(
        values(px.metrics.concordance(predicted, observed)),
        values(px.metrics.concordance(predicted, complete)),
        atol=0.012,
    )
    calibration = px.metrics.calibration(predicted, observed, [2], bins=4)
    assert_allclose(calibration["observed"], calibration["predicted"], atol=0.025)


def measures(predicted, spells, **options):
    return np.concatenate(
        [
            values(px.metrics.brier_score(predicted, spells, **options)),
            values(px.metrics.concordance(predicted, spells, **options)),
            values(px.metrics.calibration(predicted, spells, bins=1, **options), "observed"),
        ]
    )


@pytest.mark.parametrize("transitions", [[(0, 1), (0, 2)], RECOVERY], ids=["causes", "states"])
def test_strata_make_up_for_censoring_that_depends_on_a_covariate(transitions):
    truth, complete = population(30_000, transitions)
    predicted, complete = truth.transition_probabilities(TIMES, from_state=0), complete.assign(high=complete["x"] > 0)
    exact = measures(predicted, complete)
    assert_allclose(measures(predicted, complete, strata="high"), exact)
    observed = pd.concat([complete.query("not high"), censored(complete.query("high"), last=3.5)])
    assert_allclose(measures(predicted, observed, strata="high"), exact, atol=0.01)
    assert np.abs(measures(predicted, observed) - exact).max() > 0.015

    model = px.HazardModel(px.GLM("x")).fit(observed)
    with pytest.warns(px.DataWarning, match="Censoring depends on 'x'"):
        px.metrics.brier_score(model, observed, TIMES)
    with warnings.catch_warnings(action="error"):
        px.metrics.brier_score(model, observed, TIMES, strata="high")
        px.metrics.brier_score(model, truncated(censored(complete)), TIMES)


@pytest.mark.parametrize("last_is_event", [False, True])
def test_a_stratum_counts_only_while_it_is_followed(last_is_event):
    truth, complete = population(400, [(0, 1), (0, 2)])
    predicted, early = truth.cif([3]), complete.query("id < 200")
    late = censored(complete.query("id >= 200"), last=2)
    if last_is_event:
        late = late[late["stop"] <= late.dropna()["stop"].max()]
    spells = pd.concat([early.assign(period="early"), late.assign(period="late")])
    assert_allclose(measures(predicted, spells, strata="period"), measures(predicted, early))
    with pytest.raises(px.DataError, match="too small"):
        px.metrics.brier_score(predicted, spells, strata="x")
    with pytest.raises(px.DataError, match="strata= names 'year'"):
        px.metrics.brier_score(predicted, spells, strata="year")


def test_a_landmark_keeps_the_time_in_state_when_somebody_enters_at_it():
    model = px.HazardModel(px.GLM("duration"), px.Expander(10, "reset")).fit(simulated())
    spells = read("a,0,1,0,0.5 a,1,cens,0.5,4 b,0,cens,2,4").assign(entered=[0, 0.5, 1])
    hazards = model.predict(pd.DataFrame({"id": ["a", "b"]}))
    predicted = pd.concat(
        hazards.transition_probabilities([3], start=2, from_state=state, duration=duration).query("id == @subject")
        for subject, state, duration in [("a", 1, 1.5), ("b", 0, 1)]
    )
    found, expected = (px.metrics.brier_score(each, spells, [3], start=2) for each in (model, predicted))
    assert_allclose(values(found), values(expected), atol=1e-4)


def test_concordance_counts_rivals_as_controls():
    spells = read("a,0,1,0,2 b,0,2,0,1 c,0,1,0,4 d,0,cens,0,5")
    predicted = pd.DataFrame({"id": list("abcd"), "cause": 1, "time": 4, "estimate": [0.5, 0.6, 0.5, 0.1]})
    assert_allclose(values(px.metrics.concordance(predicted, spells)), (0 + 0.5 + 1 + 0 + 1) / 5)


def test_a_model_is_judged_on_what_was_known_at_the_start():
    spells = simulated()
    model = px.HazardModel(px.GLM("s(time) + x")).fit(spells)
    by_frame = model.predict(spells.drop_duplicates("id")).transition_probabilities(TIMES, from_state=0)
    leaky = spells.assign(x=np.where(spells["start"] > 0, 5, spells["x"]))
    assert_allclose(
        values(px.metrics.brier_score(model, leaky, TIMES)), values(px.metrics.brier_score(by_frame, spells))
    )
    assert values(px.metrics.brier_score(model, spells, [1.001], start=1)).max() < 0.01
    assert len(px.metrics.brier_score(px.HazardModel(px.GLM("treat")).fit(prothr()), prothr(), [500, 900])) == 6
    with pytest.raises(px.DataError, match="Nobody is under observation"):
        px.metrics.brier_score(model, spells, [20])
    with pytest.raises(px.DataError, match="one prediction"):
        px.metrics.brier_score(by_frame.iloc[1:], spells)


def test_scores_cover_all_follow_up_whatever_the_cuts():
    train, test = read("a,0,1,0,2 b,0,cens,0,2"), read("c,0,1,0,10 d,0,cens,1,3")
    assert_allclose(px.HazardModel(px.GLM("1")).fit(train).score(test), (np.log(0.25) - 12 * 0.25) / 2)


def test_tuning_keeps_subjects_whole():
    spells = simulated().sample(frac=1, random_state=0)
    folds = list(px.SubjectKFold(3).split(spells))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(spells)))
    assert not any(set(spells["id"].iloc[train]) & set(spells["id"].iloc[test]) for train, test in folds)
    search = GridSearchCV(
        px.HazardModel(px.GLM()),
        {"learner__formula": ["1", "x"], "expander__cuts": [1, 4]},
        cv=px.SubjectKFold(3),
        error_score="raise",
    )
    assert search.fit(spells).best_params_["learner__formula"] == "x"
    search = GridSearchCV(
        px.HazardModel(features=["x"]), {"learner__max_depth": [1, 2]}, cv=px.SubjectKFold(2), error_score="raise"
    ).fit(spells)
    assert search.best_estimator_.learner.get_params() == {"max_depth": search.best_params_["learner__max_depth"]}
    scoring = {
        "brier": px.metrics.brier_scorer(TIMES),
        "c": px.metrics.concordance_scorer(3),
        "likelihood": px.metrics.log_likelihood,
    }
    good, poor = (
        cross_validate(
            px.HazardModel(px.GLM(each)), spells, cv=px.SubjectKFold(3), scoring=scoring, error_score="raise"
        )
        for each in ("x", "z")
    )
    assert all(good[f"test_{name}"].mean() > poor[f"test_{name}"].mean() for name in scoring)


def test_competing_risks_in_a_pipeline():
    truth, spells = population(1500, [(0, 1), (0, 2)])
    X = pd.DataFrame({"time": values(spells, "x"), "id": 1.0}, index=np.arange(1500) % 7)
    y = pd.DataFrame({"event": spells["to_state"].astype(float).fillna(0), "duration": spells["stop"]})
    estimator = px.CompetingRisks().fit(X, y)
    found = estimator.predict_cumulative_incidence(X, TIMES)
    assert np.abs(found - values(truth.transition_probabilities(TIMES)).reshape(1500, 3, 3)).mean() < 0.025
    assert estimator.event_ids_.tolist() == [0, 1, 2]
    assert_allclose(estimator.predict_proba(X, 2), found[..., 1])
    assert_allclose(estimator.predict_survival_function(X, TIMES), found[:, 0])
    assert estimator.predict_cumulative_incidence(X.to_numpy()[:5]).shape == (5, 3, len(estimator.time_grid_))
    pipeline = make_pipeline(StandardScaler(), px.CompetingRisks())
    assert_allclose(pipeline.fit(X, y.to_records()).predict(X, times=TIMES), found, atol=0.02)
    assert (cross_val_score(pipeline, X, y, cv=2, error_score="raise") > -0.2).all()
