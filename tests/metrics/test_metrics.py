import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pexreduce as px
from tests.support import RECOVERY, prothr, quietly, read, reference, simulated, stated, truncated, values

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
    assert np.abs(measures(predicted, observed, strata=[]) - exact).max() > 0.015
    assert_allclose(measures(predicted, observed), exact, atol=0.01)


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


def cohort(death, end, entry=0.0, **columns):
    frame = pd.DataFrame({"entry": entry, "t": np.minimum(death, end), "dead": (death <= end) * 1, **columns})
    return quietly(px.from_competing_risks, frame.query("entry < t"), time="t", event="dead", entry="entry", censored=0)


def as_frame(risk, time):
    return pd.DataFrame({"id": np.arange(len(risk)), "cause": 1, "time": time, "estimate": risk})


@pytest.mark.parametrize("late", [False, True])
def test_default_weights_allow_for_several_numbers(late):
    rng, n = np.random.default_rng(0), 20_000
    x = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    index = x.sum(axis=1) / 2
    death, end = rng.exponential(3 * np.exp(-0.7 * index)), rng.exponential(3 * np.exp(-0.7 * index))
    entry = np.zeros(n)
    if late:  # most of those at high risk enter late, and censoring is alike for all
        entry, end = rng.uniform(0, 3, n) * (rng.random(n) < expit(2 * index)), rng.uniform(3, 6, n)
    seen, complete = cohort(death, end, entry, **x), cohort(death, np.inf, **x)
    model = px.HazardModel(px.GLM("a + b + c + d")).fit(seen)
    exact, found, pooled = (
        np.append(
            *(values(quietly(f, model, spells, [2], **options))[-1] for f in (px.metrics.brier_score, px.metrics.auc))
        )
        for spells, options in ((complete, {}), (seen, {}), (seen, {"strata": []}))
    )
    assert_allclose(found, exact, atol=0.01)
    assert np.abs(pooled - exact).max() > 0.015


def test_a_model_gains_nothing_by_predicting_the_censoring():
    rng = np.random.default_rng(0)
    year, x = rng.uniform(0, 10, 6000), rng.normal(size=6000)
    spells = cohort(rng.exponential(8 * np.exp(-0.5 * x)), 10.1 - year, year=year, x=x)
    truth = -np.expm1(-5 * np.exp(0.5 * x) / 8)
    frames = as_frame(truth, 5), as_frame(np.where(year > 5.1, 1, 0.75 * truth), 5)
    for options, best in (({"strata": []}, 1), ({}, 0), ({"censoring": ["year", "x"]}, 0)):
        assert np.argmin([values(quietly(px.metrics.brier_score, each, spells, **options)) for each in frames]) == best
    with pytest.warns(px.DataWarning, match=r"covers \d+% of the subjects"):
        px.metrics.brier_score(frames[0], spells, censoring="year")
    with pytest.raises(px.DataError, match="only one"):
        px.metrics.brier_score(frames[0], spells, censoring="year", strata=[])


def test_independent_censoring_keeps_pooled_weights():
    spells = truncated(simulated(600))
    model = px.HazardModel(px.GLM("x + z + g")).fit(spells)
    assert_allclose(measures(model, spells, times=TIMES), measures(model, spells, times=TIMES, strata=[]))


@pytest.mark.parametrize("dies", [True, False])
def test_an_early_entrant_does_not_decide_a_score(dies):
    rng = np.random.default_rng(0)
    entry = np.append(0, rng.uniform(20, 24, 2000))
    death = np.append(0.5 if dies else 2, entry[1:] + rng.exponential(10, 2000))
    spells = cohort(death, np.append(1, entry[1:] + 9), entry)
    model, exact = px.HazardModel(px.GLM("1")).fit(spells), 0.25
    with pytest.raises(px.DataError, match="early entrants") as error:
        px.metrics.brier_score(model, spells, [27])
    start = float(re.search(r"start=(\S+)", str(error.value))[1])
    assert_allclose(values(px.metrics.brier_score(model, spells, [27], start=start)), exact, atol=0.02)
    # Without that subject, the score starts at the next entry, whatever the model was fitted to.
    assert_allclose(values(px.metrics.brier_score(model, spells[1:], [27])), exact, atol=0.01)


def test_the_time_in_state_at_the_earliest_entry_counts():
    model = px.HazardModel(px.GLM("duration"), px.Expander(10, "reset")).fit(simulated())
    spells = read("a,0,2,2,2.5 b,0,cens,2,4").assign(entered=0.0)
    predicted = model.predict(pd.DataFrame({"id": ["a", "b"]})).transition_probabilities(
        [3], start=2, from_state=0, duration=2
    )
    found, expected = (px.metrics.brier_score(each, spells, [3]) for each in (model, predicted))
    assert_allclose(values(found), values(expected), atol=1e-4)


def test_scores_on_tied_months_equal_risk_regression():
    data, expected = px.datasets.load_mgus2(), reference("scores_mgus2")
    data["cause"] = np.where(data["pstat"], 1, 2 * data["death"])
    spells = px.from_competing_risks(data.drop(columns="id"), time="ptime", event="cause")
    predicted = pd.concat(as_frame(data["age"] / 150, time).assign(cause=2) for time in expected["time"])
    brier = px.metrics.brier_score(predicted, spells, strata=[], ci=0.95)
    assert_allclose(brier["estimate"], expected["brier"], rtol=1e-9)
    assert_allclose(brier["se"], expected["brier_se"], rtol=0.15)
    assert_allclose(values(px.metrics.auc(predicted, spells, strata=[])), expected["auc"], rtol=1e-9)


@pytest.mark.parametrize("metric", [px.metrics.concordance, px.metrics.auc, px.metrics.integrated_brier_score])
def test_errors_are_those_of_the_jackknife(metric):
    truth, complete = population(60, [(0, 1)])
    predicted, spells = truth.cif([1, 3]), censored(complete)
    found = metric(predicted, spells, ci=0.95).iloc[-1]
    without = [values(metric(predicted, spells.drop(row)))[-1] for row in spells.index]
    assert_allclose(found["se"], np.std(without) * np.sqrt(59), rtol=0.2)
    assert found["lower"] < found["estimate"] < found["upper"]


def test_resamples_give_the_same_together_as_one_at_a_time(monkeypatch):
    truth, complete = population(80, [(0, 1), (0, 2)])
    spells = censored(complete).assign(sign=lambda frame: frame["x"] > 0)
    together = px.metrics.concordance(truth.cif([3]), spells, strata="sign", ci=0.95)
    monkeypatch.setattr("pexreduce.metrics.held_out._TOGETHER", 1)
    pd.testing.assert_frame_equal(px.metrics.concordance(truth.cif([3]), spells, strata="sign", ci=0.95), together)


@pytest.mark.parametrize("start", [None, 1.5])
def test_scores_in_steps_are_those_of_the_uncensored_data(start):
    rng, n = np.random.default_rng(0), 60_000
    x = rng.normal(size=n)
    death, rate = np.ceil(rng.exponential(2 * np.exp(-0.7 * x))), np.exp(0.7 * x) / 2
    spells = cohort(death, rng.integers(1, 6, n), x=x)  # many are censored at the time of others' events
    model, passed = px.HazardModel(px.GLM("x")).fit(spells), np.floor(start or 0)
    present = death > passed
    risk, dead = -np.expm1(-rate[present] * (3 - passed)), death[present] <= 3
    for metric, exact in (
        (px.metrics.brier_score, np.mean((dead - risk) ** 2)),
        (px.metrics.auc, roc_auc_score(dead, risk)),
    ):
        assert_allclose(values(metric(model, spells, [3, 3.5], start=start)), exact, atol=0.008)
    calibration = px.metrics.calibration(model, spells, [3.5], start=start, bins=3)
    assert_allclose(calibration["observed"], calibration["predicted"], atol=0.025)
