from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import reference, values


def weight(lag):
    """The truth behind the simulated subjects."""
    return 0.2 * np.exp(-((lag - 3) ** 2) / 4)


@cache
def dosed(lags=tuple(range(11))):
    subjects = reference("lags_subjects")
    amounts = np.array([list(each[1:]) for each in subjects.pop("doses")], dtype=int)
    doses = pd.DataFrame(amounts, columns=range(-4, 12)).rename_axis(index="id", columns="time").stack()
    spells = px.from_competing_risks(subjects.assign(g=subjects.index % 2 == 0), time="t", event="e")
    return px.add_covariates(spells, doses.rename("dose").reset_index().astype(int), lags=lags)


@cache
def fit(formula="s(time) + lagged(dose, k=8)"):
    return px.HazardModel(px.GLM(formula), px.Expander(range(13))).fit(dosed())


def test_the_weights_agree_with_mgcv_and_the_truth():
    found, expected = fit().term_effects("lagged(dose)"), reference("lags")
    assert_allclose(found["lag"], expected["lag"])
    assert (np.abs(found["estimate"] - expected["estimate"]) < 0.1 * expected["se"]).all()
    assert_allclose(found["se"], expected["se"], rtol=0.05)
    assert (np.abs(found["estimate"] - weight(found["lag"])) < 3 * found["se"]).all()
    assert fit().smooth_summary()["term"].tolist() == ["s(time)", "lagged(dose)"]
    assert fit().test_terms()["p_value"].iloc[-1] < 1e-9


def test_weights_by_group_and_over_some_lags():
    found = fit("g + lagged(dose, by=g, low=1, high=7)").term_effects("lagged(dose, low=1, high=7, by=g)")
    assert sorted(set(found["lag"])) == [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]
    assert (np.abs(found["estimate"] - weight(found["lag"])) < 3 * found["se"]).all()
    one = (fit(each).log_likelihood_ for each in ("lagged(dose, low=2, high=3)", "dose_lags_2_to_3"))
    assert_allclose(*one)


def test_lag_effects_are_a_glms_weights_and_find_the_peak_for_a_booster():
    assert_allclose(values(fit().lag_effects(dosed(), "dose", 2)), 2 * values(fit().term_effects("lagged(dose)")))
    spells = dosed((0, 1, 5, 10))
    booster = px.HazardModel(px.LightGBM(), px.Expander(4), features=list(spells.filter(like="dose")))
    found = booster.fit(spells).lag_effects(spells, "dose", 5)
    assert found["lag"].tolist() == [0.5, 3, 7.5]
    assert found["estimate"][1] > 0.5 > found["estimate"][[0, 2]].max()


def test_a_score_does_not_date_a_late_entrants_exposures_back():
    late = dosed().query("id % 2 == 0 or start >= 3")
    with pytest.raises(px.DataError, match=r"windows of lag.*start="):
        px.metrics.brier_score(fit(), late, [6])


def scattered(seed, n=30):
    rng = np.random.default_rng(seed)
    doses = pd.DataFrame({"id": rng.integers(0, n, 4 * n), "time": rng.uniform(-6, 12, 4 * n).round(1)})
    return doses.assign(dose=rng.uniform(0, 3, 4 * n))


def followed(until, doses, n=30, lags=range(11)):
    subjects = pd.DataFrame({"id": range(n), "from_state": 0, "to_state": None, "start": 0.0, "stop": until})
    return px.add_covariates(subjects, doses, lags=lags, transitions=[(0, 1)])


def test_windows_hold_exactly_what_came_before():
    doses, edges = scattered(0), [0, 0.3, 2, 7.5, np.inf]
    spells = followed(9.0, doses, lags=edges).query("start < stop")
    pairs = spells.reset_index().merge(doses, on="id")
    for low, high in pairwise(edges):
        lag = (pairs["stop"] - pairs["time"]).round(9)  # at the last moment of a row, where its event would be
        sums = (pairs["dose"] * lag.between(low, high, "right")).groupby(pairs["index"]).sum()
        assert_allclose(spells[f"dose_lags_{low}_to_{high}"], sums.reindex(spells.index, fill_value=0), atol=1e-12)


@pytest.mark.parametrize("planned", [False, True])
def test_a_forecast_ages_past_exposures_as_their_path_does(planned):
    doses = scattered(1)
    past, later = doses.query("time <= 4.2"), doses.query("time > 4.2").groupby(["id", "time"], as_index=False).sum()
    future = later.rename(columns={"time": "start"}) if planned else None
    found = fit().forecast(followed(4.2, past), [2, 7], future=future).query("state == 0")
    along = fit().predict(followed(12.0, doses if planned else past)).survival([6.2, 11.2], start=4.2)
    assert_allclose(values(found), values(along), rtol=1e-9)


def test_a_forecast_says_what_it_cannot_tell():
    doses = pd.DataFrame({"id": [0], "time": [-0.5], "dose": [1]})
    with pytest.warns(px.DataWarning, match="shorter than a window"):
        fit().forecast(followed(0.2, doses), [2])
    spells = followed(3.0, doses)
    with pytest.raises(px.DataError, match="keep all the columns"):
        fit().forecast(spells.drop(columns="dose_lags_10_to_inf"), [2])
    with pytest.raises(px.DataError, match="after the end"):
        fit().forecast(spells, [2], future=pd.DataFrame({"id": [0], "start": [1], "dose": [1]}))
    with pytest.raises(px.DataError, match="follow from the exposures"):
        fit().forecast(spells, [2], future=pd.DataFrame({"id": [0], "start": [4], "dose_lags_0_to_1": [1]}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit("lagged(g)"), "no windows"),
        (lambda: fit("lagged(dose, low=0.5)"), "must be edges"),
        (lambda: fit("lagged(dose, 3)"), "not understood"),
        (lambda: followed(1.0, scattered(0), lags=[1, 2]), "begin with 0"),
        (lambda: followed(1.0, scattered(0).assign(dose="high")), "not numeric"),
        (lambda: followed(1.0, scattered(0).assign(dose=np.inf)), "infinite"),
        (lambda: px.add_covariates(dosed(), scattered(0), lags=[0, 1]), "one batch"),
    ],
)
def test_bad_lags_are_refused(call, message):
    with pytest.raises(px.DataError, match=message):
        call()


def test_saved_models_keep_tensors_and_weights(tmp_path):
    model, spells = fit("te(time, np.sqrt(dose_lags_10_to_inf), k=3) + lagged(dose, low=1, high=7)"), dosed().head(30)
    model.save(tmp_path / "model.zip")
    assert px.load(tmp_path / "model.zip").score(spells) == model.score(spells)
