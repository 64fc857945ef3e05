"""Cuts and the table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import pexreduce as px
from pexreduce._runtime.arrays import locate
from pexreduce.history import Path, Previous, Visited
from pexreduce.table import expansion
from tests.support import PROTHR_CUTS, prothr, quietly, read, reference, simulated

CLOCKS = ["forward", "reset", "both"]


def test_prothr_equals_survsplit():
    table = px.expand(prothr(), cuts=PROTHR_CUTS)
    assert list(table) == [
        "id",
        "from_state",
        "cause",
        "transition",
        "interval",
        "time",
        "start",
        "stop",
        "exposure",
        "offset",
        "event",
        "treat",
    ]
    assert table["interval"].cat.ordered
    sums = table.groupby(["transition", "interval"], observed=True).agg(
        rows=("event", "size"), event=("event", "sum"), exposure=("exposure", "sum")
    )
    assert_allclose(sums, reference("table_prothr")[["rows", "event", "exposure"]], rtol=1e-12)


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("seed", range(4))
def test_events_and_exposure_are_conserved_for_any_cuts(clock, seed):
    rng, spells = np.random.default_rng(seed), simulated(60, seed)
    if seed % 2:  # times that meet the cuts but for rounding
        spells = quietly(
            px.from_spells,
            spells.assign(start=(spells["start"] * 10).round() * 0.1, stop=(spells["stop"] * 10).round() * 0.1),
        )
    cuts, duration_cuts = (np.unique([0, 9, *(rng.integers(1, 80, 12) / 10)]) for _ in range(2))
    table = px.expand(spells, cuts=cuts, clock=clock, duration_cuts=duration_cuts if clock == "both" else None)
    assert_allclose(
        table.groupby("transition", observed=True)[["event", "exposure"]].sum(),
        px.transition_summary(spells)[["events", "exposure"]],
    )
    assert table["exposure"].min() > 1e-6
    assert_allclose(table["stop"] - table["start"], table["exposure"])

    middle = table.assign(at=(table["start"] + table["stop"]) / 2).sort_values("at")
    entered = pd.merge_asof(
        middle,
        spells[["id", "start"]].rename(columns={"start": "entered"}).sort_values("entered"),
        left_on="at",
        right_on="entered",
        by="id",
    )
    if clock != "reset":
        assert (np.searchsorted(cuts, entered["at"]) - 1 == entered["interval"].astype(int)).all()
    if clock != "forward":
        own, column = (cuts, "interval") if clock == "reset" else (duration_cuts, "duration_interval")
        assert (np.searchsorted(own, entered["at"] - entered["entered"]) - 1 == entered[column].astype(int)).all()


@pytest.mark.parametrize("clock", CLOCKS)
def test_row_order_unit_and_labels_do_not_matter(clock):
    spells = simulated()
    table = px.expand(spells, clock=clock, cuts=15)
    assert_frame_equal(px.expand(spells.sample(frac=1, random_state=1), clock=clock, cuts=15), table)
    names = {0: "a", 1: "b", 2: "c"}
    other = spells.assign(
        start=spells["start"] * 86400,
        stop=spells["stop"] * 86400,
        from_state=spells["from_state"].map(names),
        to_state=spells["to_state"].map(names),
    )
    assert_allclose(px.expand(other, clock=clock, cuts=15)["exposure"] / 86400, table["exposure"], rtol=1e-8)


def test_default_cuts_follow_the_events_and_subdivide_a_long_tail():
    time = np.append(np.random.default_rng(0).exponential(size=2000), 100) + 3
    cuts = (
        px.Expander(20)
        .fit(
            px.from_competing_risks(pd.DataFrame({"t": time, "e": time < 50, "in": 3}), time="t", event="e", entry="in")
        )
        .cuts_
    )
    assert (cuts[0], cuts[-1], len(cuts)) == (3, 103, 21)
    assert np.diff(cuts).max() <= 15
    assert np.diff(cuts[cuts <= time[:-1].max()]).max() < 2  # the far outlier widens no interval that has events
    assert np.ptp(np.histogram(time, cuts)[0][:9]) <= 1


@pytest.mark.parametrize(
    "options",
    [
        {"cuts": [0, 2, 1]},
        {"cuts": 0},
        {"cuts": [1]},
        {"cuts": [0, np.inf]},
        {"cuts": "all"},
        {"clock": "back"},
        {"duration_cuts": 3},
        {"history": {"a": Visited(9)}},
        {"history": {"x": Path()}},
        {"transitions": [1, 2]},
        {"cuts": [50, 60]},
    ],
)
def test_bad_options(options):
    with pytest.raises(px.DataError):
        px.expand(simulated(20), **options)


def test_a_fitted_spec_replays_on_new_data():
    spells = simulated()
    expander = clone(px.Expander(10, history={"back": Previous()})).fit(spells)
    table = expander.transform(spells)
    assert_frame_equal(expander.transform(spells.query("id == 3")), table.query("id == 3").reset_index(drop=True))
    assert (expander.states_, len(expander.transitions_), expander.duration_cuts_) == ([0, 1, 2], 4, None)
    assert "10 intervals" in repr(expander)
    with pytest.raises(px.DataError, match=r"'g'.*'new'"):
        expander.transform(spells.assign(g="new"))
    with pytest.raises(px.DataError, match="lack 'z'"):
        expander.transform(spells.drop(columns="z"))


@pytest.mark.parametrize("clock", CLOCKS)
def test_batches_and_sums_equal_the_table(clock):
    spells = simulated().assign(case_weight=lambda d: d["z"])
    expander = px.Expander(8, clock, history={"been": Visited(1)})
    table, batches = expander.fit_transform(spells), list(expander.batches(spells, rows=500))
    assert_frame_equal(pd.concat(batches).sort_values("transition", kind="stable", ignore_index=True), table)
    assert sum(batch["id"].nunique() for batch in batches) == 300
    assert max(map(len, batches)) < 700
    weighted = table[["event", "exposure"]].mul(table["case_weight"], axis=0)
    for by in ([], ["interval"], ["interval", "g", "been"]):
        expected = weighted.groupby([table[name] for name in ["transition", *by]], observed=True).sum()
        assert_allclose(expander.person_time(spells, by)[["event", "exposure"]], expected)


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
@pytest.mark.parametrize("pieces", [(1, 3), (40, 100)])
def test_the_blocks_that_threads_write_do_not_show(clock, pieces, monkeypatch):
    spells = simulated(100).assign(count=lambda d: (d["z"] * 3).round().astype("Int64").where(d["x"] < 1))
    whole = px.expand(spells, cuts=9, clock=clock)
    monkeypatch.setattr(expansion, "_BLOCK_PIECES", pieces)
    assert_frame_equal(px.expand(spells, cuts=9, clock=clock), whole, check_exact=True)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("seed", range(5))
def test_looking_times_up_equals_searching_for_them(side, seed):
    rng = np.random.default_rng(seed)
    cuts = np.sort(rng.lognormal(0, 2 * seed + 1, 12) - seed) * 10.0 ** rng.integers(-12, 12)
    times = np.concatenate([cuts, *np.nextafter(cuts, [[-np.inf], [np.inf]]), rng.normal(size=5000) * np.ptp(cuts)])
    assert (locate(cuts, times, side) == np.searchsorted(cuts, times, side)).all()


def test_stack_does_not_cut():
    spells = read("a,0,1,0,3 a,1,0,3,5 a,0,2,5,9")
    assert px.stack(spells)[["start", "stop", "event"]].to_numpy().tolist() == [
        [0, 3, 1],
        [5, 9, 0],
        [0, 3, 0],
        [5, 9, 1],
        [3, 5, 1],
    ]
    assert px.stack(spells, clock="reset")["stop"].tolist() == [3, 4, 3, 4, 2]
