"""The newest values of a record, which forecasts see and nothing else does."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pexreduce as px
from pexreduce.readers.check_spells import check_spells
from tests.support import quietly, read, rows, simulated

pytestmark = pytest.mark.filterwarnings("error::pexreduce.DataWarning")

MOVES = [("well", "ill"), ("well", "dead"), ("ill", "dead")]
LOG = rows(
    "id,time,state,x,y old,0,well,0,1 old,2,well,1, new,2,well,5,1 same,0,well,3,1 same,2,well,3,1 "
    "fell,0,well,0,1 fell,2,ill,7,1 died,0,well,0,1 died,2,dead,9,1"
)


def closing(spells):
    return spells.query("start == stop").set_index("id")


def test_a_log_keeps_the_last_snapshot_where_it_is_news():
    spells = px.from_event_log(LOG, repeats="continue", end=2, transitions=MOVES)
    assert closing(spells)[["from_state", "stop", "x", "y"]].T.to_dict("list") == {
        "fell": ["ill", 2, 7, 1],
        "new": ["well", 2, 5, 1],
        "old": ["well", 2, 1, 1],
    }
    assert closing(spells)["to_state"].isna().all()


@pytest.mark.parametrize("end", [2, None])
def test_the_last_snapshot_does_not_need_somebody_else_to_leave(end):
    assert px.from_event_log(LOG.query("id == 'old'"), repeats="continue", end=end)["x"].tolist() == [0, 1]


def test_closing_rows_survive_rechecks_parquet_and_dask(tmp_path):
    spells = px.from_event_log(LOG, repeats="continue", end=2, transitions=MOVES)
    px.to_parquet(spells.sample(frac=1, random_state=0), tmp_path / "spells")
    for frame in (px.read_parquet(tmp_path / "spells"), dd.from_pandas(spells, npartitions=3)):
        parts = check_spells(frame, closing=True).gather(lambda stays: stays.to_frame())
        found = pd.concat(parts).sort_values(["id", "stop", "start"], ignore_index=True)
        assert_frame_equal(found.astype({"id": spells["id"].dtype}), spells)


def test_nothing_but_a_forecast_sees_closing_rows():
    spells = px.from_spells(simulated(60))
    last = spells.groupby("id").tail(1)
    leak = pd.DataFrame({"id": last["id"], "time": last["stop"], "x": 99.0, "g": "unheard of"})
    lone = spells.head(1).assign(id=999, start=50.0, stop=50.0, to_state=spells["to_state"].shift())
    closed = pd.concat([px.add_covariates(spells, leak), lone], ignore_index=True)
    assert len(closing(closed)) == last["to_state"].isna().sum() + 1
    for result in (
        lambda each: px.expand(each, cuts=4, clock="both"),
        px.transition_summary,
        lambda each: px.aalen_johansen(each, [1, 3], by="g"),
        lambda each: px.HazardModel(px.GLM("x + g"), px.Expander(3)).fit(each).summary(),
    ):
        assert_frame_equal(result(closed), result(spells))


def test_closing_rows_alone_give_no_estimate():
    with pytest.raises(px.DataError, match="no time at risk"):
        px.aalen_johansen(px.from_event_log(LOG.query("id == 'new'"), end=2), [1])


def test_a_closing_row_follows_a_stay_that_was_given_length():
    spells = quietly(read, "id,from,to,start,stop,x a,0,1,0,0,1 a,1,cens,0,0,2 b,0,cens,0,1,1")
    assert spells[["start", "stop", "x"]].to_numpy().tolist()[:2] == [[0, 0.5, 1], [0.5, 0.5, 2]]


def test_a_measurement_at_a_move_counts_if_the_record_can_go_on():
    spells = read("id,from,to,start,stop,since a,well,ill,1,4,0 b,well,dead,0,4,", censored=[], entered="since")
    taken = pd.DataFrame({"id": ["a", "b"], "time": 4, "x": 1.0})
    found = closing(px.add_covariates(spells, taken, transitions=MOVES))
    assert found[["from_state", "entered", "x"]].T.to_dict("list") == {"a": ["ill", 4, 1]}


@pytest.mark.parametrize("seed", range(3))
def test_measurements_in_two_batches_equal_those_in_one(seed):
    rng, spells = np.random.default_rng(seed), px.from_spells(simulated(30, seed))
    taken = pd.DataFrame({"id": rng.integers(0, 30, 200), "time": rng.uniform(0, 6, 200)})
    taken = pd.concat([taken, spells[["id", "stop"]].rename(columns={"stop": "time"})], ignore_index=True)
    taken = taken.assign(x=rng.normal(size=len(taken)), new=rng.normal(size=len(taken)))
    first = rng.random(len(taken)) < 0.5
    twice = px.add_covariates(px.add_covariates(spells, taken[first]), taken[~first])
    assert_frame_equal(twice, px.add_covariates(spells, taken))


def test_a_value_measured_again_is_not_erased():
    spells = px.add_covariates(read("a,0,1,0,50", censored=[]), rows("id,time,x a,0,3 a,12,6 a,40,6"))
    assert px.add_covariates(spells, rows("id,time,x a,20,7"))["x"].tolist() == [3, 6, 7, 6]
    baseline = read("id,from,to,start,stop,x a,0,cens,0,5,0 a,0,cens,5,9,0")
    assert px.add_covariates(baseline, rows("id,time,x a,2,1"))["x"].tolist() == [0, 1, 1]
