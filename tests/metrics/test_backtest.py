"""Backtests, against records that are cut by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import quietly, simulated

MODEL = px.HazardModel(px.GLM("x + g"))


def book():
    spells = simulated(400)
    return spells.assign(opened=np.random.default_rng(0).integers(0, 6, 400)[spells["id"]].astype(float))


def until(spells, end):
    kept = spells.assign(to_state=spells["to_state"].where(spells["stop"] <= end), stop=spells["stop"].clip(upper=end))
    return kept[spells["start"] <= end]


def run(spells, model=MODEL):
    return quietly(px.backtest, model, spells, [3.0], [0.5, 1.0], origin="opened")


@pytest.mark.parametrize("model", [MODEL, px.HazardModel(features=["x", "g"])], ids=["GLM", "LightGBM"])
def test_nothing_after_the_horizons_matters(model):
    spells = book()
    end = 4 - spells["opened"]
    changed = spells.assign(
        x=spells["x"].where(spells["start"] < end, np.nan),
        g=spells["g"].where(spells["start"] < end, "new"),
        to_state=spells["to_state"].mask((spells["stop"] > end) & (spells["to_state"] == 2), 7),
    )
    last = changed.drop_duplicates("id", keep="last").query("to_state.isna() and stop + opened > 4")
    changed = pd.concat([changed, last.assign(start=last["stop"], x=99.0, g="newer")])
    pd.testing.assert_frame_equal(run(changed, model), run(spells, model), check_exact=True)
    pd.testing.assert_frame_equal(run(until(spells, end), model), run(spells, model), check_exact=True)


def test_covariates_after_the_date_do_not_reach_the_forecast():
    spells = book()
    changed = spells.assign(x=spells["x"].where(spells["start"] + spells["opened"] <= 3, 50.0))
    pd.testing.assert_frame_equal(run(changed), run(spells))


def test_without_censoring_the_scores_are_plain_means():
    spells = simulated(400)  # nobody is censored before time 2
    known, ends = until(spells, 1.0), until(spells, 1.8).drop_duplicates("id", keep="last").set_index("id")
    alive = known[~known["id"].isin(known.query("to_state == 2")["id"])]
    forecast = px.HazardModel(px.GLM("x + g")).fit(known).forecast(alive, [0.8], extrapolate=True)
    chances = forecast.pivot(index="id", columns="state", values="estimate").to_numpy()
    seen = np.eye(3)[ends["to_state"].fillna(ends["from_state"]).astype(int)[alive["id"].unique()]]

    result = px.backtest(MODEL, spells, 1.0, [0.8])
    assert result["at_risk"].tolist() == [len(seen)] * 3
    assert_allclose(result["predicted"], chances.mean(axis=0))
    assert_allclose(result["observed"], seen.mean(axis=0))
    assert_allclose(result["brier_score"], ((seen - chances) ** 2).mean(axis=0))
    assert_allclose(px.metrics.brier_score(forecast, spells, start=1.0)["estimate"], result["brier_score"])
    with pytest.raises(px.DataError, match=r"start=.*px\.backtest"):
        px.metrics.auc(forecast, spells)


def test_a_state_that_appears_after_the_date_is_scored():
    spells = book()
    spells["to_state"] = spells["to_state"].mask((spells["stop"] + spells["opened"] > 3) & (spells["to_state"] == 2), 7)
    new = run(spells).query("state == 7")
    assert (new["predicted"] == 0).all()
    assert (new["observed"] > 0.03).all()
    assert_allclose(new["brier_score"], new["observed"])


def test_dates_are_read_in_the_unit_of_the_spells():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": rng.geometric(0.1, 600), "event": 1, "month": rng.integers(0, 24, 600)})
    data["opened"] = pd.to_datetime({"year": 2020 + data["month"] // 12, "month": 1 + data["month"] % 12, "day": 9})
    spells, model = px.from_competing_risks(data, time="t", event="event", censored=[]), px.HazardModel(px.GLM("1"))
    in_numbers = px.backtest(model, spells, [17, 16], [3], origin="month")
    dated = px.backtest(model, spells, ["2021-06-30", "2021-06-29"], [3], origin="opened", unit="calendar months")
    pd.testing.assert_frame_equal(dated.drop(columns="date"), in_numbers.drop(columns="date"))
    assert_allclose(dated.query("state == 0")["predicted"], 0.9**3, atol=0.04)
    with pytest.raises(px.DataError, match="unit="):
        px.backtest(model, spells, ["2021-06-30"], [3], origin="opened")
    with pytest.raises(px.DataError, match="As of -5: Nobody is at risk"):
        px.backtest(model, spells, [-5], [3], origin="month")
