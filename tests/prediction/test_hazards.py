"""Queries of stated rates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pexreduce as px
from pexreduce.prediction import evaluation
from tests.prediction.rates_at_random import QUERIES, random_hazards
from tests.support import RECOVERY, stated, values


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
@pytest.mark.parametrize("query", QUERIES)
def test_row_order_and_batch_size_do_not_matter(query, clock, monkeypatch):
    (expander, grid), times = random_hazards(3, 2, -1.5, 0.5, clock, RECOVERY), [5, 0.7, 2, 2]
    expected = getattr(expander.to_hazards(grid), query)(times, from_state=1)
    assert expected["time"].tolist()[:4] == times
    monkeypatch.setattr(evaluation, "BATCH_VALUES", 1)
    shuffled = expander.to_hazards(grid.sample(frac=1, random_state=0).astype({"transition": str, "interval": int}))
    assert_frame_equal(getattr(shuffled, query)(times, from_state=1), expected, rtol=1e-9)


@pytest.mark.parametrize("query", QUERIES[2:])
def test_by_averages_over_subjects(query):
    expander, grid = random_hazards(7)
    ask = getattr(expander.to_hazards(grid), query)
    each = values(ask([1, 4], from_state=0)).reshape(7, -1)
    assert_allclose(
        values(ask([1, 4], from_state=0, by="arm")), np.ravel([each[::2].mean(axis=0), each[1::2].mean(axis=0)])
    )
    assert_allclose(values(ask([1, 4], from_state=0, by=[])), each.mean(axis=0))
    assert_allclose(values(ask([4], from_state=0)), each[:, 1::2].ravel(), rtol=1e-12)


def test_staying_put_follows_both_clocks():
    expander = px.Expander([0, 3, 10], "both", [0, 2, 10], [(0, 1)])
    hazards = stated(expander, [1, 2, 30, 40])
    assert values(hazards.hazard([1, 2, 2.5, 3, 4], start=1, duration=1)).tolist() == [1, 1, 2, 2, 40]
    assert_allclose(values(hazards.cumulative_hazard([5], start=2.5)), 0.5 + 1.5 * 30 + 0.5 * 40)
    with pytest.raises(px.DataError, match="duration 8 to 13"):
        hazards.survival([5], duration=8)


def test_the_product_integral_takes_each_interval_at_its_end():
    hazards = stated(px.Expander([0, 1, 3], transitions=[(0, 1), (1, 2)]), [0.5, 0.25, 0.9, 0.1])
    found = values(hazards.transition_probabilities([0.5, 1, 3], from_state=0, method="product"))
    assert_allclose(found, [1, 0.5, 0.25, 0, 0.5, 0.65, 0, 0, 0.1])
    assert_allclose(
        values(hazards.cif([2, 3, 5], from_state=0, method="product", extrapolate=True)), [0.5, 0.75, 0.875]
    )
    assert_allclose(values(hazards.time_in_state([3], from_state=0, method="product")), [2, 1, 0])


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_a_covariate_path_equals_rates_that_change_at_its_times(clock):
    path = pd.DataFrame(
        {
            "id": ["a", "a", "b", "c", "c", "c"],
            "start": [0, 2.5, 0, 0, 1, 3],
            "stop": [2.5, 6, 6, 1, 3, 6],
            "x": [1, 3, 2, 2, 0.5, 1],
        }
    )

    def rate(grid):
        return (
            0.1
            * grid["x"]
            * (1 + grid["from_state"].astype(int))
            * (1 + (grid["duration"] > 2 if "duration" in grid else 0))
        )

    along = stated(
        px.Expander([0, 2, 6], clock, [0, 2, 6] if clock == "both" else None, RECOVERY), rate, path.iloc[::-1]
    )
    fine = px.Expander([0, 1, 2.5, 3, 6], *(("forward", None) if clock == "forward" else ("both", [0, 2, 6])), RECOVERY)
    grid = (
        fine.grid(pd.DataFrame({"id": ["a", "b", "c"]}))
        .merge(path, on="id")
        .query("start < time <= stop")
        .drop(columns=["start", "stop"])
    )
    for query in QUERIES:
        found, expected = (
            getattr(each, query)([1, 2.7, 6], from_state=0) for each in (along, fine.to_hazards(grid.assign(rate=rate)))
        )
        assert_frame_equal(found, expected, atol=1e-12 if clock == "forward" else 2e-4)


def test_a_path_must_cover_the_query():
    path = pd.DataFrame({"id": 1, "start": [0, 2], "stop": [2, 3], "x": [1.0, 2.0]})
    hazards = stated(px.Expander([0, 9], transitions=[(0, 1)]), lambda grid: grid["x"], path)
    with pytest.raises(px.DataError, match="do not cover"):
        hazards.cumulative_hazard([4])
    assert_allclose(values(hazards.cumulative_hazard([4], extrapolate=True)), 6)


def test_queries_that_cannot_be_answered():
    expander, grid = random_hazards(2)
    hazards = expander.to_hazards(grid)
    assert "2 subjects" in repr(hazards)
    for keywords, message in [
        ({}, "from_state="),
        ({"from_state": 9}, "no state 9"),
        ({"from_state": 2}, "no exits"),
        ({"from_state": 0, "start": 3}, "before the start"),
        ({"from_state": 0, "start": -1}, "no data"),
        ({"from_state": 0, "ci": 0.95}, "bootstrap"),
        ({"from_state": 0, "by": "sex"}, "lacks"),
        ({"from_state": 0, "method": "euler"}, "unknown"),
        ({"from_state": 0, "duration": -1}, "duration"),
        ({"path": [0, 3]}, "no transition"),
    ]:
        with pytest.raises(px.DataError, match=message):
            hazards.cif([2], **keywords)
    with pytest.raises(px.DataError, match="finite"):
        hazards.hazard([np.nan])
    with pytest.raises(TypeError, match="state"):
        hazards.hazard([1], state=0)
    for broken, message in [
        (grid.iloc[1:], "missing or repeated"),
        (pd.concat([grid, grid]), "missing or repeated"),
        (grid.drop(columns="rate"), "rate"),
    ]:
        with pytest.raises(px.DataError, match=message):
            expander.to_hazards(broken)
    with pytest.raises(px.DataError, match="repeated"):
        expander.grid(pd.DataFrame({"id": [1, 1]}))


def test_a_result_that_cannot_fit_is_refused_before_any_work():
    hazards = stated(px.Expander([0, 1], transitions=[(0, 1)]), 1.0, pd.DataFrame(index=range(200_000)))
    with pytest.raises(px.TooLargeError, match="by="):
        hazards.cif(np.linspace(0, 1, 1_000_000))
