"""Small inputs of the kinds that broke other packages, with answers worked out on paper."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import read, rows, stated, values

TWO = [(0, 1), (0, 2)]
ILLNESS = [*TWO, (1, 2)]


def check(table, n_rows, events, exposure):
    assert n_rows is None or len(table) == n_rows
    assert table.groupby("transition", observed=False)["event"].sum().tolist() == events
    assert (table["exposure"] > 0).all()
    assert_allclose(table["offset"], np.log(table["exposure"]))
    for (state, _), own in table.groupby(["from_state", "transition"], observed=True):
        assert_allclose(own.groupby("interval", observed=False)["exposure"].sum(), exposure[state])


def crude(spells, cuts, transitions=None, formula="interval"):
    return px.HazardModel(px.GLM(formula), px.Expander(cuts, transitions=transitions)).fit(spells)


def test_late_entry_inside_an_interval():
    spells = read("a,0,1,4,25 b,0,2,12,17 c,0,cens,10,30")
    table = px.expand(spells, cuts=[0, 10, 20, 30], transitions=TWO)
    check(table, 12, [1, 1], {0: [6, 25, 15]})
    first = table[table["transition"] == "0->1"]
    assert first[["id", "exposure", "event"]].to_numpy().tolist() == [
        ["a", 6, 0],
        ["a", 10, 0],
        ["a", 5, 1],
        ["b", 5, 0],
        ["c", 10, 0],
        ["c", 10, 0],
    ]
    assert set(table["time"]) == {5, 15, 25}


@pytest.mark.parametrize("name", ["exposure", "time", "event", "interval", "cause", "duration"])
def test_a_covariate_named_like_a_table_column_is_refused(name):
    with pytest.raises(px.DataError, match=name):
        px.expand(read("a,0,1,4,25").assign(**{name: 1}))


def test_events_on_and_after_the_last_cut():
    with pytest.warns(px.DataWarning, match="2 events and 6 time units"):
        table = px.expand(read("a,0,1,0,7 b,0,2,3,14 c,0,1,11,13 d,0,2,0,10"), cuts=[0, 5, 10], transitions=TWO)
    check(table, 12, [1, 1], {0: [12, 12]})


def test_cuts_at_the_events_of_all_causes():
    expander = px.Expander("events")
    check(expander.fit_transform(read("a,0,1,0,2 b,0,2,0,5 c,0,3,0,8 d,0,cens,0,9")), 30, [1, 1, 1], {0: [8, 9, 6, 1]})
    assert expander.cuts_.tolist() == [0, 2, 5, 8, 9]


@pytest.mark.parametrize("learner", [px.GLM("interval"), px.GLM("s(time)"), px.LightGBM()], ids=repr)
def test_cuts_beyond_the_data(learner):
    spells = read("a,0,1,0,3 b,0,cens,0,6 c,0,2,0,5")
    check(px.expand(spells, cuts=[0, 4, 8, 12]), 10, [1, 1], {0: [11, 3, 0]})
    assert_allclose(values(crude(spells, [0, 4, 8, 12]).predict().hazard([4, 8])), [1 / 11, 0, 0, 1 / 3])
    hazards = px.HazardModel(learner, px.Expander([0, 4, 8, 12])).fit(spells).predict()
    with pytest.raises(px.DataError, match="no data stand behind"):
        hazards.cif([9])
    assert_allclose(values(hazards.hazard([9], extrapolate=True)), values(hazards.hazard([8])))


def test_ties_on_a_cut():
    spells = read("a,0,1,0,3 b,0,2,0,3 c,0,cens,0,3 d,0,1,3,6")
    check(px.expand(spells, cuts=[0, 3, 6]), 8, [2, 1], {0: [9, 3]})
    assert_allclose(values(crude(spells, [0, 3, 6]).predict().hazard([3, 6])), [1 / 9, 1 / 3, 1 / 9, 0])
    assert_allclose(values(px.aalen_johansen(spells, [3, 6])), [1 / 3, 0, 1 / 3, 2 / 3, 1 / 3, 1 / 3])


def test_stays_of_no_length():
    with pytest.warns(px.DataWarning, match="2 stays") as caught:
        spells = read("a,0,1,0,4 a,1,2,4,4 b,0,2,2,2 c,0,cens,3,3 d,0,cens,0,6")
    assert len(caught) == 1
    assert spells[["start", "stop"]].to_numpy().tolist() == [[0, 3.5], [3.5, 4], [2, 2.5], [3, 3], [0, 6]]
    check(px.expand(spells, cuts=[0, 5, 10]), None, [1, 1, 1], {0: [9, 1], 1: [0.5, 0]})
    with pytest.raises(px.DataError, match="stops before it starts"):
        read("a,0,1,5,4")


@pytest.mark.parametrize("scale", [1, 1e-10, 1e9])
def test_times_that_differ_by_rounding(scale):
    frame = pd.DataFrame(
        {
            "id": ["a", "a", "b"],
            "from_state": [0, 1, 0],
            "to_state": [1, 2, None],
            "start": [0, 0.3, 0],
            "stop": [0.1 + 0.2, 0.5, 0.6],
        }
    )
    frame[["start", "stop"]] *= scale
    table = px.expand(px.from_spells(frame), cuts=np.array([0, 0.3, 0.6]) * scale, transitions=ILLNESS)
    check(table, 7, [1, 0, 1], {0: np.array([0.6, 0.3]) * scale, 1: np.array([0, 0.2]) * scale})


@pytest.mark.parametrize("kind", ["text", "categorical", "codes"])
def test_named_states(kind):
    frame = rows("id,from_state,to_state,start,stop p1,ward,home,0,2 p2,ward,home,0,3 p3,ward,dead,0,1 p4,ward,,0,4")
    names = {"ward": 7, "home": 3, "dead": 5} if kind == "codes" else {name: name for name in ("ward", "home", "dead")}
    for column in ("from_state", "to_state"):
        frame[column] = (
            frame[column].map(names).astype(pd.CategoricalDtype(list(names)) if kind == "categorical" else object)
        )
    found = crude(px.from_spells(frame), [0, 4]).predict().transition_probabilities([4]).set_index("state")["estimate"]
    assert_allclose([found.loc[state] for state in names.values()], [0.301194, 0.465871, 0.232935], atol=1e-6)


def test_censoring_is_never_guessed():
    frame = rows("id,from_state,to_state,start,stop a,0,1,0,1 b,0,2,0,3 c,0,2,1,5")
    with pytest.raises(px.DataError, match=r"1, 2.*censored=\[\]"):
        px.from_spells(frame)
    with pytest.raises(px.DataError, match=r"1, 2.*censored="):
        px.from_competing_risks(frame[["to_state", "stop"]], time="stop", event="to_state")
    check(px.expand(px.from_spells(frame, censored=[]), cuts=[0, 5]), 6, [1, 2], {0: [8]})
    check(px.expand(px.from_spells(frame, censored=1), cuts=[0, 5]), 3, [2], {0: [8]})
    check(px.expand(px.from_spells(frame.assign(to_state=1), censored=[]), cuts=[0, 5]), 3, [3], {0: [8]})
    with pytest.raises(px.DataError, match="0->9"):
        px.expand(px.from_spells(frame.assign(to_state=[1, 2, 9]), censored=[]), transitions=TWO)


@pytest.mark.parametrize("learner", [px.GLM("1"), px.LightGBM(), px.XGBoost()], ids=repr)
def test_everybody_censored(learner):
    spells = read("a,0,cens,0,2 b,0,cens,0,3 c,0,cens,0,5")
    check(px.expand(spells, cuts=[0, 5], transitions=TWO), 6, [0, 0], {0: [10]})
    model = px.HazardModel(learner, px.Expander([0, 5], transitions=TWO))
    assert values(model.fit(spells).predict().transition_probabilities([5])).tolist() == [1, 0, 0]
    assert_allclose(
        values(model.fit(read("a,0,1,0,2 b,0,cens,0,3 c,0,cens,0,5")).predict().hazard([5])), [0.1, 0], rtol=1e-3
    )
    with pytest.raises(px.DataError, match="transitions="):
        px.expand(spells)


def test_awkward_ids_and_unsorted_rows():
    text = "id,from,to,start,stop,x 7,1,2,3,8,0.5 100000,0,cens,0,6,2.5 007,0,2,0,4,1.5 7,0,1,0,3,0.5"
    table = px.expand(read(text), cuts=[0, 5, 10])
    check(table, 10, [1, 1, 1], {0: [12, 1], 1: [2, 3]})
    assert table.groupby(["id", "x"]).size().to_dict() == {("007", 1.5): 2, ("100000", 2.5): 4, ("7", 0.5): 4}
    with pytest.raises(px.DataError, match=r"id is missing.*row 2"):
        read(text.replace("007", ""))


def test_many_ids_come_out_as_they_went_in():
    ids = pd.Series(np.arange(100_001)).astype(str)
    spells = px.from_competing_risks(
        pd.DataFrame({"id": ids, "t": 1.0, "e": np.arange(100_001) % 2}), time="t", event="e"
    )
    assert sorted(px.expand(spells, cuts=1)["id"]) == sorted(ids)


GAP = "a,1,2,0,4 b,0,cens,0,2 b,0,1,6,8 b,1,cens,8,9"


def test_different_initial_states_and_a_gap():
    check(px.expand(read(GAP), cuts=[0, 5, 10], transitions=ILLNESS), 6, [1, 0, 1], {0: [2, 2], 1: [4, 1]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GAP.replace("b,0,1,6", "b,0,1,1"), "overlap.*id 'b'; row 1, 2"),
        (GAP.replace("b,1,cens", "b,0,cens"), "follow on.*id 'b'; row 2, 3"),
        (GAP + " a,2,cens,4,6", "no exits.*id 'a'; row 4"),
    ],
)
def test_impossible_histories_are_refused_by_reader_and_expander(text, message):
    with pytest.raises(px.DataError, match=message):
        read(text, transitions=ILLNESS)
    with pytest.raises(px.DataError, match=message):
        px.expand(rows("id,from_state,to_state,start,stop " + text, na_values="cens"), transitions=ILLNESS)


def test_revisited_states_on_both_clocks():
    spells = read("a,0,1,0,3 a,1,0,3,5 a,0,1,5,10 a,1,cens,10,11")
    check(px.expand(spells, cuts=[0, 4, 8, 12]), 6, [2, 1], {0: [3, 3, 2], 1: [1, 1, 1]})
    check(px.expand(spells, cuts=[0, 4, 8, 12], clock="reset"), 5, [2, 1], {0: [7, 1, 0], 1: [3, 0, 0]})


def test_a_covariate_that_changes_inside_an_interval():
    text = "id,from,to,start,stop,x a,0,cens,0,3,10 a,0,1,3,7,20 b,0,2,0,6,10"
    whole, split = read(text), read(text.replace("b,0,2,0", "b,0,cens,0,2,10 b,0,2,2"))
    for spells, n_rows in ((whole, 10), (split, 12)):
        for clock in ("forward", "reset"):
            table = px.expand(spells, cuts=[0, 5, 10], clock=clock)
            check(table, n_rows, [1, 1], {0: [10, 3]})
            assert (table.groupby("x")["exposure"].sum() / 2).to_dict() == {10: 9, 20: 4}
        assert_allclose(values(crude(spells, [0, 5, 10]).predict().hazard([7])), [1 / 3, 1 / 3])


def test_a_missing_covariate():
    spells = read("id,from,to,start,stop,x a,0,1,0,2,1.0 b,0,2,0,3, c,0,cens,0,5,2.0")
    check(px.expand(spells, cuts=[0, 5]), 6, [1, 1], {0: [10]})
    with pytest.raises(px.DataError, match=r"'x'.*id 'b'"):
        px.HazardModel(px.GLM("x")).fit(spells)
    assert px.HazardModel(features=["x"]).fit(spells).predict(spells).survival([2])["id"].tolist() == ["a", "b", "c"]
    for broken in ("a,0,1,0,", "a,,1,0,2", "a,0,,0,2"):
        with pytest.raises(px.DataError, match="missing"):
            read(broken)


def test_dates():
    text = "a,0,1,2023-12-30,2024-01-04 b,0,2,2024-02-27,2024-03-02 c,0,cens,2024-01-01,2024-01-11"
    check(px.expand(read(text, origin="start", unit="days"), cuts=[0, 5, 10]), 8, [1, 1], {0: [14, 5]})
    with pytest.raises(px.DataError, match=r"origin=.*unit="):
        read(text)


def test_large_rates_and_times_off_the_grid():
    expander = px.Expander([0, 2, 4], transitions=TWO)
    hazards = stated(expander, [0.9, 0.1, 0.6, 0.4])
    assert_allclose(values(hazards.survival(range(5))), [1, 0.223130, 0.049787, 0.030197, 0.018316], atol=1e-6)
    incidence = [[0, 0.466122, 0.570128, 0.574046, 0.576422], [0, 0.310748, 0.380085, 0.395757, 0.405262]]
    assert_allclose(values(hazards.cif(range(5))), np.ravel(incidence), atol=1e-6)
    assert_allclose(values(hazards.cif(4)), [0.576422, 0.405262], atol=1e-6)
    assert_allclose(values(hazards.cif([4], start=2)), [0.126424, 0.505696], atol=1e-6)
    with pytest.raises(px.DataError, match="extrapolate=True"):
        hazards.cif([5])
    assert_allclose(values(hazards.survival([5], extrapolate=True)), np.exp(-4.5))
    for bad in (-0.1, np.nan, np.inf):
        with pytest.raises(px.DataError, match="Rates must be"):
            stated(expander, [0.9, bad, 0.6, 0.4])


def test_illness_death_with_equal_exit_rates():
    hazards = stated(px.Expander([0, 2], transitions=ILLNESS), [1.0, 0.5, 1.5])
    assert_allclose(
        values(hazards.transition_probabilities([2])), [0.049787, 0.099574, 0.850639, 0, 0.049787, 0.950213], atol=1e-6
    )
    assert_allclose(values(hazards.time_in_state([2], from_state=0))[:2], [0.633475, 0.355934], atol=1e-6)
    with pytest.raises(px.DataError, match="negative probability"):
        hazards.transition_probabilities([2], method="product")


def test_table_size():
    spells = read("a,0,1,0,1 b,0,2,0,2 c,0,1,0,3 d,0,2,0,4")
    expander = px.Expander("events")
    check(expander.fit_transform(spells), 20, [2, 2], {0: [4, 3, 2, 1]})
    assert expander.person_time(spells)["exposure"].tolist() == [4, 3, 2, 1] * 2
    number = np.arange(100_000)
    many = px.from_competing_risks(
        pd.DataFrame({"t": number + 1, "e": number % 2 + 1}), time="t", event="e", censored=[]
    )
    with pytest.raises(px.TooLargeError, match=r"10,000,100,000 rows.*fewer cuts"):
        px.expand(many, cuts="events")
    assert len(px.Expander().fit(many).cuts_) <= 61
