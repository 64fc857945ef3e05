import datetime
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pexreduce as px
from tests.support import EBMT, ebmt4, quietly, read, reference, rows, simulated

ILLNESS = [(0, 1), (0, 2), (1, 2)]
MGUS = {"times": {"pcm": "ptime", "death": "futime"}, "events": {"pcm": "pstat", "death": "death"}}


def events(spells):
    return px.transition_summary(spells).set_index("transition")["events"].to_dict()


def stays(spells):
    return [
        tuple(None if pd.isna(each) else each for each in row)
        for row in spells[["from_state", "to_state", "start", "stop"]].astype(object).to_numpy()
    ]


def test_all_deaths_in_raw_prothr_are_kept():
    raw = px.datasets.load_prothr()
    with pytest.warns(px.DataWarning, match="8 stays"):
        spells = px.from_mstate(raw)
    assert (spells["to_state"] == 3).sum() == 292
    assert list(spells) == ["id", "from_state", "to_state", "start", "stop", "treat"]
    assert_frame_equal(raw, px.datasets.load_prothr())
    assert_frame_equal(spells, quietly(px.from_mstate, raw.sample(frac=1, random_state=0)))


def test_mstate_rows_of_one_stay_must_agree():
    raw = px.datasets.load_prothr().head(6)
    for edited, message in [
        (raw.assign(status=1), "more than one exit"),
        (raw.assign(x=range(6)), "'x' differs"),
        (pd.concat([raw, raw.head(1)]), "twice"),
    ]:
        with pytest.raises(px.DataError, match=message):
            px.from_mstate(edited)


def test_ebmt4_equals_msprep():
    with pytest.warns(px.DataWarning, match="965 events"):
        summary = px.transition_summary(px.from_wide(px.datasets.load_ebmt4(), **EBMT))
    expected = reference("spells_ebmt4")
    assert summary["transition"].tolist() == expected["transition"].tolist()
    assert_allclose(summary[["events", "exposure"]], expected[["event", "exposure"]], rtol=1e-12)
    assert list(ebmt4())[5:] == ["year", "agecl", "proph", "match"]


def test_mgus2_as_illness_death_and_as_competing_risks():
    data, competing = px.datasets.load_mgus2(), [("mgus", "pcm"), ("mgus", "death")]
    with pytest.warns(px.DataWarning, match="9 stays"):
        assert events(px.from_wide(data, transitions=[*competing, ("pcm", "death")], **MGUS)) == {
            "mgus->death": 860,
            "mgus->pcm": 115,
            "pcm->death": 103,
        }
    with pytest.raises(px.DataError, match=r"9 rows.*ties="):
        px.from_wide(data, transitions=competing, **MGUS)
    for ties, progressions in ((["pcm", "death"], 115), (["death", "pcm"], 106)):
        assert events(quietly(px.from_wide, data, transitions=competing, ties=ties, **MGUS)) == {
            "mgus->death": 975 - progressions,
            "mgus->pcm": progressions,
        }


def test_wide_data_need_an_end_and_consistent_times():
    frame, options = (
        pd.DataFrame({"ill": [2, None], "dead": [5, None]}),
        {"transitions": ILLNESS, "times": {1: "ill", 2: "dead"}},
    )
    with pytest.raises(px.DataError, match="end="):
        px.from_wide(frame, **options)
    with pytest.raises(px.DataError, match="after the end"):
        px.from_wide(frame, end=4, **options)
    with pytest.raises(px.DataError, match="no time"):
        px.from_wide(frame.assign(died=1), events={2: "died"}, end=9, **options)
    with pytest.raises(px.DataError, match="every state but the initial"):
        px.from_wide(frame, transitions=ILLNESS, times={1: "ill"})
    assert stays(px.from_wide(frame.assign(seen=1), entry="seen", end=9, **options)) == [
        (0, 1, 1, 2),
        (1, 2, 2, 5),
        (0, None, 1, 9),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_the_same_histories_through_any_reader(seed):
    rng, n = np.random.default_rng(seed), 60
    ill, dead, end = rng.integers(1, 9, (3, n)).astype(float)  # many ties
    dead[dead > end] = np.nan
    ill[ill > np.fmin(dead, end)] = np.nan
    wide = pd.DataFrame({"id": range(n), "ill": ill, "dead": dead, "end": end, "x": rng.normal(size=n)})
    log = wide.assign(well=0.0).melt(["id", "end", "x"], var_name="state", value_name="time").dropna()
    log["state"] = log["state"].map({"well": 0, "ill": 1, "dead": 2})
    ordered = log.sort_values(["id", "time", "state"])
    ahead = ordered.groupby("id").shift(-1)
    by_stay = pd.DataFrame(
        {
            "id": ordered["id"],
            "from_state": ordered["state"],
            "to_state": ahead["state"],
            "start": ordered["time"],
            "stop": ahead["time"].fillna(ordered["end"]),
            "x": ordered["x"],
        }
    ).query("from_state < 2")
    long = by_stay.merge(pd.DataFrame(ILLNESS, columns=["from_state", "to"]))
    long = long.assign(status=long.pop("to_state") == long["to"]).rename(
        columns={"from_state": "from", "start": "Tstart", "stop": "Tstop"}
    )

    expected = quietly(px.from_wide, wide, transitions=ILLNESS, times={1: "ill", 2: "dead"}, end="end")
    assert (expected["to_state"] == 1).sum() == np.isfinite(ill).sum()
    assert (expected["to_state"] == 2).sum() == np.isfinite(dead).sum()
    assert_allclose((expected["stop"] - expected["start"]).sum(), np.fmin(dead, end).sum())
    for reader, frame, options in [
        (px.from_event_log, log, {"end": "end", "ties": [0, 1, 2]}),
        (px.from_event_log, log, {"end": "end", "transitions": ILLNESS}),
        (px.from_spells, by_stay, {}),
        (px.from_spells, by_stay.drop(columns="start"), {"start": None}),
        (px.from_mstate, long, {}),
    ]:
        assert_frame_equal(quietly(reader, frame.sample(frac=1, random_state=seed), **options), expected)


def test_a_chain_of_instants_shares_half_the_resolution():
    spells = quietly(read, "a,2,3,4,4 a,0,1,0,4 a,1,2,4,4 b,1,2,0,0 b,0,1,0,0 b,2,cens,0,1", resolution=1)
    assert stays(spells) == [
        (0, 1, 0, 3.5),
        (1, 2, 3.5, 3.75),
        (2, 3, 3.75, 4),
        (0, 1, 0, 0.25),
        (1, 2, 0.25, 0.5),
        (2, None, 0.5, 1),
    ]


def test_instants_leave_their_neighbours_some_time():
    spells = quietly(read, "a,0,1,0,0 a,1,2,0,1 a,2,3,1,1")
    assert (spells["stop"] > spells["start"]).all()
    assert spells["stop"].iloc[-1] == 1


def test_an_event_row_of_no_length_closes_its_stay():
    spells = read("id,from,to,start,stop,x a,0,cens,0,4,1 a,0,1,4,4,99")
    assert stays(spells) == [(0, 1, 0, 4)]
    assert spells["x"].tolist() == [1]


def test_same_time_events_in_an_unknown_order():
    text = "a,0,1,0,4 a,1,2,4,4 a,2,1,4,4 a,1,3,4,4 a,3,1,4,4"
    with pytest.raises(px.DataError, match="ties="):
        read(text)
    assert quietly(read, text, ties=[3, 2, 1])["to_state"].tolist() == [1, 3, 1, 2, 1]
    with pytest.raises(px.DataError, match="ties="):
        px.from_event_log(rows("id,time,state a,0,well a,3,ill a,3,dead"))


def test_event_logs():
    log = rows("id,time,state,x a,0,well,1 a,2,well,2 a,3,ill,3 a,5,dead,4 b,1,well,5 b,4,lost,6")
    with pytest.raises(px.DataError, match="repeats="):
        px.from_event_log(log, censored="lost")
    spells = px.from_event_log(log, censored="lost", repeats="continue")
    assert stays(spells)[:3] == [("well", None, 0, 2), ("well", "ill", 2, 3), ("ill", "dead", 3, 5)]
    assert stays(spells)[3:] == [("well", None, 1, 4), ("well", None, 4, 4)]
    assert spells["x"].tolist() == [1, 2, 3, 5, 6]
    with pytest.raises(px.DataError, match=r"not absorbing.*id 'b'"):
        px.from_event_log(log.head(5), repeats="event")
    assert stays(px.from_event_log(log.head(5), repeats="event", end=9))[-2:] == [
        ("ill", "dead", 3, 5),
        ("well", None, 1, 9),
    ]


def test_recurrent_events():
    spells = px.from_recurrent(px.datasets.load_cgd(), start="tstart", stop="tstop", event="status")
    assert events(spells) == {"0->0": 76}
    assert "weight" in spells
    assert "case_weight" not in px.expand(spells)
    frame = rows("id,stop,event,died a,2,1,0 a,4,1,1 b,3,0,0")
    assert stays(quietly(px.from_recurrent, frame, start=None, terminal="died")) == [
        (0, 0, 0, 2),
        (0, 0, 2, 3.5),
        (0, 1, 3.5, 4),
        (0, None, 0, 3),
    ]
    with pytest.raises(px.DataError, match="0 or 1"):
        px.from_recurrent(frame.assign(event=[1, 2, 1]), start=None)


def test_competing_risks():
    frame = pd.DataFrame({"t": [1, 2], "e": [True, False]}, index=["p", "q"])
    assert px.from_competing_risks(frame, time="t", event="e").astype(object).to_numpy()[0].tolist() == [
        "p",
        0,
        1,
        0,
        1,
    ]
    assert px.from_competing_risks(pd.concat([frame, frame]), time="t", event="e")["id"].tolist() == [0, 1, 2, 3]
    with pytest.raises(px.DataError, match="initial="):
        px.from_competing_risks(frame.assign(e=[0, 9]), time="t", event="e", censored=9)
    with pytest.raises(px.DataError, match="after a final event"):
        px.from_competing_risks(frame.assign(id=1, begin=[0, 1.5]), time="t", event="e", entry="begin")
    with pytest.raises(px.DataError, match="no column 'T'"):
        px.from_competing_risks(frame, time="T", event="e")
    with pytest.raises(px.DataError, match="named like"):
        px.from_competing_risks(frame.assign(case_weight=2), time="t", event="e")
    with pytest.raises(px.DataError, match="no rows"):
        px.from_competing_risks(frame.head(0), time="t", event="e")


def test_one_state_however_it_is_typed():
    frame = pd.DataFrame(
        {"id": 1, "from_state": ["0", " 1"], "to_state": [1.0, np.nan], "start": [0, 2], "stop": [2, 3]}
    )
    spells = px.from_spells(frame)
    assert stays(spells) == [(0, 1, 0, 2), (1, None, 2, 3)]
    assert px.transition_summary(spells)["transition"].tolist() == ["0->1"]


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", "category", "object", "string", "float32"])
def test_any_column_type_gives_the_same_table(backend):
    frame = simulated(40).round({"start": 3, "stop": 3}).assign(flag=lambda d: d["x"] > 0)
    own = ["from_state", "to_state", "start", "stop"]
    other = (
        frame.convert_dtypes(dtype_backend=backend)
        if backend in ("numpy_nullable", "pyarrow")
        else frame.astype(dict.fromkeys(own, backend))
    )
    other.index = pd.MultiIndex.from_arrays([frame["g"], frame["g"]], names=["a", "b"])
    found, expected = (px.expand(px.from_spells(each), cuts=4) for each in (other, frame))
    assert_frame_equal(found.astype(object), expected.astype(object))
    assert found["x"].dtype == other["x"].dtype
    for learner in (px.GLM("x + g + flag + C(flag):np.log(z)"), px.LightGBM()):
        scores = [
            px.HazardModel(learner, px.Expander(4), features="all").fit(each).score(each)
            for each in (px.from_spells(other), frame)
        ]
        assert_allclose(*scores)


DATES = pd.DataFrame(
    {
        "born": ["1960-03-01", "1950-03-01"],
        "in": ["2020-03-01", "2020-03-01"],
        "out": ["2024-03-01", "2020-03-31"],
        "dead": [1, 0],
    }
)


@pytest.mark.parametrize(
    "convert",
    [
        lambda text: text,
        pd.to_datetime,
        lambda text: text.map(datetime.date.fromisoformat),
        lambda text: pd.to_datetime(text).astype("date32[pyarrow]"),
        lambda text: pd.to_datetime(text).astype("datetime64[s]"),
        lambda text: pd.to_datetime(text, utc=True).dt.tz_convert("Asia/Tokyo"),
        lambda text: text + "T00:00:00+02:00",
    ],
)
def test_age_as_the_time_scale(convert):
    frame = DATES.assign(**{name: convert(DATES[name]) for name in ("born", "in", "out")})
    spells = px.from_competing_risks(frame, time="out", event="dead", entry="in", origin="born", unit="years")
    assert list(spells) == ["id", "from_state", "to_state", "start", "stop"]
    assert_allclose(spells[["start", "stop"]], [[60, 64], [25568 / 365.25, 25598 / 365.25]])


def test_other_time_scales():
    options = {"time": "out", "event": "dead"}
    assert px.from_competing_risks(DATES, origin="2020-03-01", unit="days", **options)["stop"].tolist() == [1461, 30]
    assert px.from_competing_risks(DATES.assign(out=pd.to_timedelta([14, 7], unit="D")), unit="weeks", **options)[
        "stop"
    ].tolist() == [2, 1]
    assert px.from_competing_risks(DATES.assign(out=[2000, 2001], born=1950), origin="born", **options)[
        "stop"
    ].tolist() == [50, 51]
    for frame, extra, message in [
        (DATES.assign(out=pd.to_datetime(DATES["out"], utc=True)), {"origin": "born", "unit": "days"}, "time zone"),
        (DATES.assign(out=["01/03/2024", "02/03/2024"]), {"origin": "born", "unit": "days"}, "'out'.*01/03/2024"),
        (DATES.assign(born=["1960-03-01", None]), {"origin": "born", "unit": "days"}, "origin.*missing"),
        (DATES, {"origin": "birth", "unit": "days"}, "neither a column"),
        (DATES, {"origin": "born", "unit": "fortnights"}, "unknown"),
        (DATES.assign(out=[1, 2]), {"unit": "days"}, "holds numbers"),
    ]:
        with pytest.raises(px.DataError, match=message):
            px.from_competing_risks(frame, **options, **extra)


def mgus_from_text(text):
    spells = px.from_competing_risks(pd.read_csv(io.StringIO(text)), time="futime", event="death")
    return px.expand(spells, cuts=3).astype(object)


def test_spreadsheet_leftovers_give_the_clean_result_or_a_named_error():
    data = (
        px.datasets.load_mgus2()
        .head(60)[["id", "futime", "death", "sex", "hgb"]]
        .assign(futime=lambda d: d["futime"] + 0.5)
    )
    clean = data.to_csv(index=False)
    padded = data.assign(
        futime=" " + data["futime"].astype(str), death=data["death"].map({0: "FALSE", 1: " TRUE"})
    ).to_csv(index=False)
    for text in (clean + ",,,,\n,,,,\n", clean.replace("\n5,", "\n,,, ,\n5,"), padded):
        assert_frame_equal(mgus_from_text(text), mgus_from_text(clean))
    for edited, message in [
        (data.assign(futime=data["futime"].astype(str).str.replace(".", ",")), "'futime'.*'30,5'"),
        (data.assign(hgb=data["hgb"].astype(str).str.replace(".", ",")), "'hgb'.*numbers as text"),
        (data.assign(hgb=data["hgb"].astype(object).where(data["id"] != 3, "<5")), "'hgb'.*'<5'"),
        (data.assign(sex=data["sex"].where(data["id"] != 1, "f")), "'sex'.*'F', 'f'"),
        (
            data.assign(death=data["death"].map({0: 0, 1: "dead"}).where(data["id"] != 1, "Dead")),
            "'death'.*'Dead', 'dead'",
        ),
        (data.assign(death=data["death"].astype(object).where(data["id"] != 1, "-")), "'death'.*'-'"),
        (data.assign(id=[*map(str, range(59)), "Total"]), "row of totals"),
        (data.assign(sex=data["sex"].where(data["id"] != 1, "F.")), "'sex'.*'F', 'F.'"),
        (data.assign(id=["p1", "p1 ", *map(str, range(58))]), "only in spaces"),
    ]:
        with pytest.raises(px.DataError, match=message):
            mgus_from_text(edited.to_csv(index=False))


def test_every_problem_at_once():
    frame = rows(
        "id,from_state,to_state,start,stop a,0,1,0,x b,0,1,5,2 c,0,1,0,4 c,1,,3,6 ,0,,0,1 d,0,1,0,1 d,0,,1,2 e,0,,0,9"
    )
    problems = px.find_problems(frame)
    assert sorted(problems["row"]) == [0, 1, 2, 3, 4, 5, 6]
    assert problems["rule"].nunique() == 5
    assert problems.set_index("row").loc[0, ["id", "column", "value"]].tolist() == ["a", "stop", "x"]
    assert px.find_problems(frame.tail(1)).empty
    with pytest.raises(px.DataError, match="5 rules") as caught:
        px.from_spells(frame)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_entered_and_case_weights():
    text = "id,from,to,start,stop,since,w a,1,cens,5,6,2,2 a,1,0,6,8,,2 a,0,1,8,9,,2"
    spells = read(text, entered="since", case_weight="w")
    assert spells["entered"].tolist() == [2, 2, 8]
    assert px.transition_summary(spells)["exposure"].tolist() == [2, 6]
    for edited, message in [
        (text.replace("6,2,2", "6,7,2"), "after its start"),
        (text.replace("9,,2", "9,2,2"), "contradicts"),
        (text.replace("9,,2", "9,,-1"), "negative"),
    ]:
        with pytest.raises(px.DataError, match=message):
            read(edited, entered="since", case_weight="w")


@pytest.mark.parametrize("seed", range(3))
def test_a_measurement_holds_after_its_time_and_loses_nothing(seed):
    rng, spells = np.random.default_rng(seed), simulated(40, seed)
    taken = pd.DataFrame({"id": rng.integers(0, 40, 150), "time": rng.uniform(-1, 8, 150)})
    taken = pd.concat([taken, spells[["id", "stop"]].rename(columns={"stop": "time"})[::3]])
    taken = taken.assign(when=taken["time"], x=np.where(rng.random(len(taken)) < 0.5, taken["time"] + 100, np.nan))
    merged = px.add_covariates(spells, taken.sample(frac=1, random_state=0), "time")
    assert_frame_equal(px.transition_summary(merged), px.transition_summary(spells))
    for row in merged.itertuples():
        is_known = (taken["time"] < row.stop) | (taken["time"] == row.start)
        own = taken[(taken["id"] == row.id) & is_known].sort_values("time")
        assert not (own["time"] > row.start).any()
        assert_allclose(row.when, own["time"].max())
        assert row.x == [spells.loc[spells["id"] == row.id, "x"].iloc[0], *own["x"].dropna()][-1]


def test_measurements_that_cannot_be_placed():
    spells = simulated(5)
    with pytest.raises(px.DataError, match="two values"):
        px.add_covariates(spells, pd.DataFrame({"id": 1, "time": 1, "v": [1, 2]}))
    with pytest.raises(px.DataError, match="same type"):
        px.add_covariates(spells, pd.DataFrame({"id": ["1"], "time": 1, "v": 1}))
    with pytest.warns(px.DataWarning, match="id 99"):
        px.add_covariates(spells, pd.DataFrame({"id": [1, 99], "time": 1, "v": 1}))
