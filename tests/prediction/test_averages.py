"""Averages over subjects: case weights, and the hazards of groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.integrate import quad

import pexreduce as px
from pexreduce.prediction import evaluation
from tests.prediction.rates_at_random import QUERIES
from tests.support import RECOVERY, simulated, stated, values

CAUSES = [(0, 1), (0, 2)]
RATES = np.array([[40.0, 0.1], [0.05, 0.6], [1.0, 1.0]])  # subjects by causes
WEIGHTS = np.array([1, 2.5, 0.5])


def mixture(cuts=(0, 3)):
    newdata = pd.DataFrame({"case_weight": WEIGHTS})
    return stated(px.Expander(list(cuts), transitions=CAUSES), RATES.repeat(len(cuts) - 1), newdata)


def group_hazard(time, cause):
    survivors = WEIGHTS * np.exp(-RATES.sum(axis=1) * time)
    return survivors @ RATES[:, cause] / survivors.sum()


@pytest.mark.parametrize("query", QUERIES)
def test_a_case_weight_counts_as_so_many_subjects(query, monkeypatch):
    newdata = pd.DataFrame({"x": [1, 2, 3, 0.5, 4], "arm": list("aabbc"), "case_weight": [2, 1, 3, 1, 0]})
    copies = newdata.loc[newdata.index.repeat(newdata.pop("case_weight"))].reset_index(drop=True)
    expander = px.Expander([0, 1, 3], transitions=RECOVERY)

    def ask(frame):
        hazards = stated(expander, lambda grid: grid["x"] ** grid["cause"].astype(int) / (3 + grid["time"]), frame)
        return getattr(hazards, query)([0.5, 3], from_state=0, by="arm")

    expected = ask(copies)
    monkeypatch.setattr(evaluation, "BATCH_VALUES", 1)
    assert_frame_equal(ask(newdata.assign(case_weight=[2, 1, 3, 1, 0])), expected, rtol=1e-9)


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [0, 0], ["a", "b"]])
def test_weights_that_give_no_average(weights):
    hazards = stated(px.Expander([0, 1], transitions=CAUSES), 1.0, pd.DataFrame({"case_weight": weights}))
    with pytest.raises(px.DataError, match="case_weight"):
        hazards.cif([1], by=[])


def test_forecasts_average_with_the_latest_weights():
    spells = simulated(60).assign(case_weight=lambda frame: 1 + frame["id"] % 5 + frame["start"])
    model = px.HazardModel(px.GLM("x"), px.Expander(3)).fit(spells)
    latest = spells.groupby("id")[["g", "case_weight"]].last()
    each = model.forecast(spells, [1], True).join(latest, on="id").eval("part = estimate * case_weight")
    sums = each.groupby(["g", "state"])[["part", "case_weight"]].sum()
    assert_allclose(values(model.forecast(spells, [1], True, by="g")), sums["part"] / sums["case_weight"])


@pytest.mark.parametrize("cuts", [(0, 3), (0, 0.01, 1, 3)])
def test_a_group_s_hazards_are_those_of_its_survivors(cuts):
    hazards, times = mixture(cuts), [0, 0.02, 0.7, 3]
    assert_allclose(values(hazards.hazard(times, by=[])), [group_hazard(t, k) for k in (0, 1) for t in times])
    found = values(hazards.cumulative_hazard(times, by=[])).reshape(2, -1)
    assert_allclose(found, [[quad(group_hazard, 0, t, k, limit=200)[0] for t in times] for k in (0, 1)], rtol=1e-6)
    assert_allclose(found.sum(axis=0), -np.log(values(hazards.survival(times, by=[]))), atol=1e-12)


def test_a_group_s_hazards_outlast_the_smallest_number():
    hazards = stated(px.Expander([0, 9], transitions=[(0, 1)]), [500.0, 900.0], pd.DataFrame(index=[0, 1]))
    assert_allclose(values(hazards.hazard([9], by=[])), 500)
    assert_allclose(values(hazards.cumulative_hazard([1e-10, 9], by=[])), [7e-8, 4500 + np.log(2)])


def test_a_group_s_jumps_are_those_of_its_product_limit():
    hazards = stated(px.Expander([0, 1, 2], transitions=[(0, 1)]), [0.5, 0.5, 0.1, 0.1], pd.DataFrame(index=[0, 1]))
    found = hazards.cumulative_hazard([1, 1.5, 2], by=[], method="product")
    assert_allclose(values(found), [0.3, 0.3, 0.3 + (0.5 * 0.5 + 0.9 * 0.1) / 1.4])


@pytest.mark.parametrize("query", QUERIES)
def test_a_group_of_one_is_that_subject_with_its_interval(query):
    model = px.HazardModel(px.GLM("time + x"), px.Expander(4)).fit(simulated(100))
    ask = getattr(model.predict(pd.DataFrame({"x": [0.0, 1.0]})), query)
    alone, grouped = (ask([1, 3], from_state=0, ci=0.9, by=by).iloc[:, 1:] for by in (None, "x"))
    assert_frame_equal(grouped, alone, rtol=1e-7)


@pytest.mark.parametrize("change", [None, 0.37])
def test_a_group_s_limits_are_the_same_whether_draws_are_summed_or_pooled(change, monkeypatch):
    model = px.HazardModel(px.GLM("time + x"), px.Expander(4)).fit(simulated(100))
    newdata = pd.DataFrame({"id": range(3), "x": [-1.0, 0.0, 2.0]})
    if change:
        newdata = pd.concat([newdata.assign(start=0, stop=change), newdata.assign(start=change, stop=9, x=-2.0)])
    pooled = model.predict(newdata).cumulative_hazard([1, 3], by=[], ci=0.9)
    monkeypatch.setattr("pexreduce.prediction.batch._WORTH_A_SOLVE", 1)
    assert_frame_equal(model.predict(newdata).cumulative_hazard([1, 3], by=[], ci=0.9), pooled, rtol=1e-7)


@pytest.mark.parametrize("row", [{"start": 1, "stop": 2}, {"start": np.nan, "stop": np.nan}, {"start": 2, "stop": 2}])
def test_a_single_row_means_the_same_beside_a_path(row):
    model = px.HazardModel(px.GLM("time + x"), px.Expander(4)).fit(simulated(100))
    alone = pd.DataFrame([{"id": 1, "x": 0.5, **row}])
    both = pd.concat([alone, pd.DataFrame({"id": 2, "x": [0, 1, 3], "start": [0, 1, 4], "stop": [1, 4, 4]})])
    first, second = (model.predict(frame).cif([3], from_state=0).query("id == 1") for frame in (alone, both))
    assert_frame_equal(first, second)
    drawn = model.predict(both).sample(3, 0, from_state=0)
    assert (drawn.query("id == 1")["x"] == 0.5).all()
