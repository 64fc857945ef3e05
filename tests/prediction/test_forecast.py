"""Forecasts from the end of each record."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from pexreduce.history import Visits
from tests.support import read, simulated, truncated, values


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_a_forecast_is_the_query_from_the_end_of_each_record(clock):
    spells = simulated()
    terms = {"forward": "time", "reset": "duration", "both": "time + duration"}[clock]
    model = px.HazardModel(px.GLM(f"{terms} + x + n"), px.Expander(8, clock, history={"n": Visits(1, 2)})).fit(spells)
    records = spells.query("id < 14 and not (id == 3 and start > 0)")
    found = model.forecast(records.sample(frac=1, random_state=0), [0, 2, 0.5], extrapolate=True)
    assert list(found) == ["id", "state", "horizon", "estimate", "extrapolated"]
    for subject, own in records.groupby("id"):
        last, mine = own.iloc[-1], found[found["id"] == subject]
        moved = pd.notna(last["to_state"])
        condition = {
            "start": last["stop"],
            "duration": 0 if moved else last["stop"] - last["start"],
            "path": [*own["from_state"], *[last["to_state"]] * moved],
        }
        expected = model.predict(own.tail(1)).transition_probabilities(
            last["stop"] + np.array([0, 2, 0.5]), extrapolate=True, **condition
        )
        assert_allclose(values(mine), values(expected), atol=2e-4)
        if clock == "forward":
            assert mine["extrapolated"].iloc[1] == (last["to_state"] != 2 and last["stop"] + 2 > spells["stop"].max())
    with pytest.raises(px.DataError, match="extrapolate=True"):
        model.forecast(records, [7])
    with pytest.raises(px.DataError, match="unknown"):
        model.forecast(truncated(records), [0.1], extrapolate=True)


def test_a_forecast_along_a_future_path():
    spells = read("id,from,to,start,stop,x a,0,1,0,1,1 b,0,cens,0,9,0 c,0,1,0,1,0 d,0,cens,0,1,1")
    model = px.HazardModel(px.GLM("x")).fit(spells)  # rates 0.1 and 0.5
    future = pd.DataFrame({"id": "d", "start": [2, 4], "x": [0, 1]})
    found = model.forecast(spells.query("id != 'b'"), [4], future=future, ci=0.9).query("id == 'd' and state == 0")
    assert_allclose(values(found), np.exp(-(0.5 + 0.2 + 0.5)))
    assert (found["lower"] < found["estimate"]).all()
    with pytest.raises(px.DataError, match="stops before the horizon"):
        model.forecast(spells.tail(1), [4], future=future.assign(stop=[4, 4.5]))
    with pytest.raises(px.DataError, match="lack"):
        model.forecast(spells, [0], future=future.assign(id="zz"))


def test_forecasts_average_with_intervals():
    spells = simulated(100)
    model = px.HazardModel(px.GLM("duration + x"), px.Expander(5, "reset")).fit(spells)
    each = model.forecast(spells, [2, 1], True).merge(spells[["id", "g"]].drop_duplicates())
    found = model.forecast(spells, [2, 1], True, by="g", ci=0.9)
    assert_allclose(
        values(found.sort_values(["g", "state", "horizon"])), each.groupby(["g", "state", "horizon"])["estimate"].mean()
    )
    assert ((found["lower"] < found["estimate"]) & (found["estimate"] < found["upper"])).all()


def test_a_forecast_tells_once_of_covariates_outside_the_training_range():
    spells = simulated(100)
    model = px.HazardModel(features=["x"]).fit(spells)
    with pytest.warns(px.DataWarning, match="outside the training range") as caught:
        model.forecast(spells.assign(x=40.0), [0.1], extrapolate=True)
    assert len(caught) == 1
