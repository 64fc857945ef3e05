"""Reading visits and intervals."""

import numpy as np
import pandas as pd
import pytest

import pexreduce as px
from tests.support import rows

MOVES = [("well", "ill"), ("ill", "dead"), ("well", "dead")]


def visits(text, **options):
    return px.from_visits(rows(f"id,time,state {text}"), transitions=MOVES, **options)


def test_dates_and_a_death_on_the_day_of_a_visit():
    found = visits("a,2024-01-11,dead a,2024-01-01,well a,2024-01-11,ill", exact="dead", origin="time", unit="days")
    assert found[["from_state", "to_state"]].to_numpy().tolist() == [["well", "ill"], ["ill", "dead"]]
    assert np.allclose(found["stop"], 10)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,0,well b,0,ill b,1,well", {}, r"No path.*'b'"),
        ("a,0,dead a,1,ill", {}, "No path"),
        ("a,0,ill a,1,alive a,2,well", {"censored": {"alive": ["well", "ill"]}}, "No path"),
        ("a,0,well a,1,sick", {}, "no transition names.*'sick'"),
        ("a,0,well a,0,ill", {}, "two visits at one time"),
        ("a,0,well a,1,ill", {"exact": "gone"}, "'gone'"),
        ("a,0,well a,1,ill", {"censored": 99}, "must map"),
    ],
)
def test_impossible_visits(text, options, message):
    with pytest.raises(px.DataError, match=message):
        visits(text, **options)


def test_each_kind_of_interval():
    data = pd.DataFrame({"l": [None, 2, 3, 4, 5], "r": [1, 4, 3, np.inf, None], "why": ["a", "b", "a", None, None]})
    found = px.from_intervals(data, left="l", right="r", event="why")
    assert found.iloc[:, :5].to_numpy().tolist() == [
        [0, "start", "a", 0, 1],
        [1, "start", "start", 0, 2],
        [1, "start", "b", 2, 4],
        [2, "start", "a", 0, 3],
        [3, "start", "start", 0, 4],
        [4, "start", "start", 0, 5],
    ]
    with pytest.raises(px.DataError, match="right end lies before"):
        px.from_intervals(data.assign(r=0.5), left="l", right="r")


@pytest.mark.parametrize("call", [px.expand, px.transition_summary, lambda frame: px.aalen_johansen(frame, [1])])
def test_the_mark_survives_edits_and_files(call, tmp_path):
    px.to_parquet(visits("a,0,well a,1,ill b,0,well b,2,dead").query("stop > 0").assign(x=1), tmp_path / "visits")
    with pytest.raises(px.DataError, match="pairs of visits"):
        call(px.read_parquet(tmp_path / "visits"))
