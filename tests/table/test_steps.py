"""Finding the step of recorded times, and the cuts and spells that follow from it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import abortion, ebmt4, prothr, quietly, read


def cohort(times, ends=np.inf, **columns):
    frame = pd.DataFrame({"t": np.minimum(times, ends), "e": (times <= ends) * 1, **columns})
    options = {"case_weight": "w"} if "w" in columns else {}
    return quietly(
        px.from_competing_risks, frame, time="t", event="e", censored=[] if frame["e"].all() else 0, **options
    )


def waits(n=3000, scale=3, seed=0):
    return np.random.default_rng(seed).exponential(scale, n)


@pytest.mark.parametrize(
    ("record", "step"),
    [
        (np.ceil, 1),
        (np.floor, 1),
        (np.round, 1),
        (lambda t: np.floor(t) + 0.5, 1),
        (lambda t: np.ceil(t) * 365.25, 365.25),
        (lambda t: np.ceil(t) * 1e-7, 1e-7),
        (lambda t: (np.ceil(t) / 12).round(2), 1 / 12),
        (lambda t: np.where(t > 20, 99999, np.ceil(t)), 1),
        (lambda t: t, 0),
        (lambda t: np.ceil(t * 1000), 0),
    ],
)
def test_the_step_is_found(record, step):
    assert_allclose(px.Expander().fit(cohort(record(waits()))).step_, step, rtol=1e-9)


def test_a_step_is_used_only_where_it_matters():
    mgus = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    exact, stepped = [prothr(), mgus, cohort(np.array([1, 2, 3, 5]))], [ebmt4(), abortion()]
    assert [px.Expander().fit(spells).step_ for spells in exact + stepped] == [0, 0, 0, 1, 1]
    assert "steps of 1 with one move" in repr(px.Expander().fit(abortion()))
    assert px.Expander(step=0).fit(abortion()).step_ == 0
    assert px.Expander(step=1).fit(mgus).step_ == 1


def test_whole_weights_count_as_ties():
    assert px.Expander().fit(cohort(np.arange(1, 7), w=[300, 200, 140, 90, 60, 40])).step_ == 1


@pytest.mark.parametrize(
    ("second", "moves"), [(lambda a, b: np.ceil(a + b), "any"), (lambda a, b: np.ceil(a) + np.ceil(b), "one")]
)
def test_snapshots_are_told_from_a_rounded_log(second, moves):
    a, b = waits(scale=1), waits(scale=1, seed=1)
    log = pd.concat(
        pd.DataFrame({"id": range(3000), "time": t, "state": k}) for k, t in enumerate([0, np.ceil(a), second(a, b)])
    )
    expander = px.Expander().fit(quietly(px.from_event_log, log, transitions=[(0, 1), (1, 2)]))
    assert (expander.step_, expander.moves_) == (1, moves)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 2.5}, "does not fit"),
        ({"step": -1}, "positive"),
        ({"moves": "two"}, "unknown"),
        ({"step": 0, "moves": "one"}, "exact"),
    ],
)
def test_a_wrong_declaration_is_refused(options, message):
    with pytest.raises(px.DataError, match=message):
        px.Expander(**options).fit(cohort(np.ceil(waits())))


def test_only_whole_steps_are_at_risk():
    spells = read(
        "id,from,to,start,stop,x a,0,cens,0,2.7,0 b,0,1,1.2,4,0 c,0,cens,0,0.4,0 c,0,1,0.4,1,1 "
        "d,0,cens,0,1.5,0 d,0,1,1.5,3,1"
    )
    table = px.expand(spells, cuts=[0, 4], step=1)
    assert table[["id", "start", "stop", "event", "x"]].to_numpy().tolist() == [
        ["a", 0, 2, 0, 0],
        ["b", 2, 4, 1, 0],
        ["c", 0, 1, 1, 0],
        ["d", 0, 2, 0, 0],
        ["d", 2, 3, 1, 1],
    ]
    with pytest.warns(px.DataWarning, match="1 event in steps that began before"):
        px.expand(read("a,0,1,0,2 b,0,1,1.2,2 c,0,cens,0,3"), step=1)


def test_a_step_belongs_to_the_interval_that_holds_its_end():
    spells = cohort(np.ceil(waits()), 8)
    table = px.expand(spells, cuts=[0, 2.5, 8]).groupby("interval", observed=True)["event"].sum()
    assert table.iloc[0] == (spells["stop"] <= 2).sum()


def test_dozens_of_spikes_get_their_own_steps():
    days = np.arange(1, 1201)
    survival = np.cumprod(1 - np.where(days % 30, 0.0003, 0.03))
    times = 1 + np.searchsorted(-survival, -np.random.default_rng(0).random(20_000))
    cuts = px.Expander().fit(cohort(times, 1200)).cuts_
    assert np.isin([days[29::30], days[29::30] - 1], cuts).all()
    assert len(cuts) < 110
    assert (cuts % 1 == 0).all()
    assert len(px.Expander(12).fit(cohort(times, 1200)).cuts_) <= 13


def test_a_heap_among_exact_times_gets_an_interval():
    times = np.where(np.arange(3000) % 20, waits(), 2.0)
    cuts = px.Expander().fit(cohort(times)).cuts_
    assert ((times > cuts[cuts < 2].max()) & (times <= 2)).sum() == 150
    assert 2 in cuts


def test_two_bursts_share_no_interval_with_the_time_between():
    times = np.where(np.arange(3000) % 3, waits(scale=0.1), 500 + waits(scale=0.1))
    cuts = px.Expander().fit(cohort(times)).cuts_
    assert np.diff(cuts)[np.searchsorted(cuts, times) - 1].max() < 1
