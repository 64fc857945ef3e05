import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import abortion, beside, prothr, quietly, read, reference, simulated, sir_adm, truncated, values


@pytest.mark.parametrize(("load", "group"), [(prothr, "treat"), (abortion, "group"), (sir_adm, "pneu")])
def test_aalen_johansen_equals_etm(load, group):
    for start, expected in reference(f"aj_{load.__name__}").groupby("start"):
        both = beside(expected, px.aalen_johansen(load(), expected["time"].unique(), start, group, ci=0.95), group)
        assert_allclose(both["estimate"], both["estimate_r"], atol=1e-12)
        assert_allclose(both["se"], both["se_r"], atol=1e-8)
        assert (
            (both["lower"] >= 0)
            & (both["lower"] <= both["estimate"])
            & (both["estimate"] <= both["upper"])
            & (both["upper"] <= 1)
        ).all()


@pytest.mark.parametrize("formula", ["interval", "0 + transition:interval"])
@pytest.mark.parametrize("load", [abortion, lambda: prothr().query("id < 150")], ids=["abortion", "prothr"])
def test_a_free_rate_in_each_interval_gives_aalen_johansen(load, formula):
    spells = load()
    cuts = np.unique([0, *spells["start"], *spells["stop"]])
    hazards, times = (
        px.HazardModel(px.GLM(formula), px.Expander(cuts)).fit(spells).predict(),
        np.linspace(cuts[3], cuts[-1], 23),
    )
    for start in (0, cuts[2] + 0.5):
        assert_allclose(
            values(hazards.transition_probabilities(times, start=start, method="product")),
            values(px.aalen_johansen(spells, times, start)),
            atol=1e-10,
        )
    assert_allclose(
        values(hazards.cumulative_hazard(times, method="product")), values(px.nelson_aalen(spells, times)), atol=1e-9
    )


def test_nelson_aalen_with_late_entry_and_ties():
    found = px.nelson_aalen(read("a,0,1,0,2 b,0,1,0,2 c,0,cens,0,2 d,0,1,2,4 e,0,cens,1,5"), [1, 2, 4], ci=0.95)
    assert_allclose(found[["estimate", "se"]], [[0, 0], [2 / 4, np.sqrt(2 / 16)], [1, np.sqrt(2 / 16 + 1 / 4)]])


@pytest.mark.parametrize("estimator", [px.aalen_johansen, px.nelson_aalen, px.time_in_state])
def test_weighted_errors_are_the_infinitesimal_jackknife(estimator):
    spells = truncated(simulated(25)).assign(case_weight=lambda d: d["z"])
    found = estimator(spells, [1, 3], ci=0.95)
    nudged = [
        values(estimator(spells.assign(case_weight=spells["z"] * (1 + 1e-6 * (spells["id"] == each))), [1, 3]))
        for each in spells["id"].unique()
    ]
    assert_allclose(found["se"], np.sqrt((((nudged - values(found)) / 1e-6) ** 2).sum(axis=0)), atol=1e-5)


def test_the_landmark_estimate_uses_those_in_the_state():
    spells = simulated()
    present = spells.query("start <= 1.5 < stop and from_state == 1")["id"]
    expected = quietly(px.aalen_johansen, spells[spells["id"].isin(present)], [2, 5], 1.5, from_state=1)
    assert_allclose(
        values(px.aalen_johansen(spells, [2, 5], 1.5, landmark=True).query("from_state == 1")), values(expected)
    )
    assert set(px.aalen_johansen(spells, [2], landmark=True)["from_state"]) == {0}
    assert set(
        px.aalen_johansen(spells.query("g == 'a' or from_state == 0"), [2], by="g").query("from_state == 1")["g"]
    ) == {"a"}
    with pytest.raises(px.DataError, match="changes within subjects"):
        px.aalen_johansen(spells.assign(late=spells["start"] > 1), [2], by="late")
    with pytest.warns(px.DataWarning, match="Follow-up ends"):
        px.aalen_johansen(spells, [50])


def cohort(stop, event=1, entry=0.0, **columns):
    frame = pd.DataFrame({"entry": entry, "stop": stop, "event": event, **columns})
    return quietly(px.from_competing_risks, frame, time="stop", event="event", entry="entry", censored=0)


def test_estimates_start_at_the_earliest_entry():
    spells = cohort([-3, -1, 2, 4], [1, 1, 0, 1], entry=-5.0)
    assert_allclose(values(px.aalen_johansen(spells, [-9, 3])), [1, 0.5, 0, 0.5])
    assert_allclose(values(px.nelson_aalen(spells, [3])), 1 / 4 + 1 / 3)
    assert_allclose(values(px.time_in_state(spells, [-9, 3])), [0, 2 + 1.5 + 2, 0, 2.5])
    assert px.numbers_at_risk(spells, [-9, -5, -3, 2.5])["at_risk"].tolist() == [0, 4, 4, 1]


@pytest.mark.parametrize("estimator", [px.aalen_johansen, px.nelson_aalen, px.time_in_state])
def test_follow_up_ends_in_each_group(estimator):
    spells = cohort([1, 2, 3, 9], [1, 0, 1, 0], g=list("aabb"))
    with pytest.warns(px.DataWarning, match="Follow-up ends at 2 for g a"):
        estimator(spells, [5], by="g")


@pytest.mark.parametrize("estimator", [px.aalen_johansen, px.nelson_aalen, px.time_in_state])
@pytest.mark.parametrize(("early", "unit"), [(1, 1), (5, 1e-4), (3, 1e5)])
def test_early_entrants_do_not_decide_a_curve(estimator, early, unit):
    rng = np.random.default_rng(early)
    entry = np.append(np.zeros(early), rng.uniform(10, 11, 800))
    stop = np.append([1, *[30] * (early - 1)], entry[early:] + rng.exponential(10, 800))
    spells = cohort(stop * unit, entry=entry * unit, g=np.arange(len(stop)) % 2)
    with pytest.raises(px.DataError, match="early entrants would decide the estimate for g 0") as error:
        estimator(spells, [20 * unit], by="g")
    start = float(re.search(r"start=(\S+)", str(error.value))[1])
    assert 10 * unit < start < 10.2 * unit
    assert len(estimator(spells, [20 * unit], start, by="g"))
    assert_allclose(values(px.aalen_johansen(spells, [20 * unit], start))[0], np.exp(-1), atol=0.05)
    with pytest.raises(px.DataError, match="start="):
        px.aalen_johansen(spells, [20 * unit], landmark=True)


def test_an_early_event_within_the_noise_of_a_small_study_passes():
    entry = np.append(np.zeros(4), np.linspace(2, 3, 56))
    spells = cohort(np.append(1, np.linspace(4, 9, 59)), entry=entry)
    found = px.aalen_johansen(spells, [3.5], ci=0.95).iloc[0]
    assert found["estimate"] == 0.75
    assert found["upper"] > 0.95


def test_no_interval_lacks_width_for_want_of_events():
    spells = cohort([5] * 20 + [1] * 10, [0] * 20 + [1] * 10, g=["none"] * 20 + ["all"] * 10)
    found = px.aalen_johansen(spells, [4], by="g", ci=0.95)
    ten, twenty = 0.025 ** (1 / 10), 0.025 ** (1 / 20)
    assert_allclose(found[["lower", "upper"]], [[0, 1 - ten], [ten, 1], [twenty, 1], [0, 1 - twenty]], atol=1e-9)
    none = spells.assign(case_weight=7.0)
    found = px.nelson_aalen(none, [4], by="g", ci=0.95)
    assert_allclose(found[["lower", "upper"]].iloc[1], [0, -np.log(0.025) / 20])
    assert found["lower"][0] < 1 < found["upper"][0] < 10
    found = px.time_in_state(spells, [4], by="g", ci=0.95)
    assert (found["upper"] - found["lower"]).between(0.1, 4).all()


def test_what_the_diagram_rules_out_is_certain():
    found = px.aalen_johansen(read("a,0,1,0,1 a,1,2,1,3 b,0,cens,0,4"), [0, 2], ci=0.95)
    is_certain = (found["time"] == 0) | (found["from_state"] > found["state"])
    assert ((found["lower"] == found["upper"]) == is_certain).all()


def test_recurrent_events_have_robust_errors():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 6, 200))
    rows = [(i, t, t < 1) for i, count in enumerate(counts) for t in [*np.sort(rng.random(count)), 1]]
    spells = px.from_recurrent(pd.DataFrame(rows, columns=["id", "stop", "event"]), start=None)
    assert_allclose(
        px.nelson_aalen(spells, [1], ci=0.95)[["estimate", "se"]], [[counts.mean(), counts.std() / 200**0.5]]
    )


def test_time_in_state_equals_the_restricted_means_of_survfit():
    data = px.datasets.load_mgus2()
    data["cause"] = np.where(data["pstat"], 1, 2 * data["death"])
    for name, time, event in (("death", "futime", "death"), ("causes", "ptime", "cause")):
        found = px.time_in_state(px.from_competing_risks(data, time=time, event=event), [60, 200], by="sex", ci=0.95)
        both = reference("time_in_state").query(f"data == {name!r}").merge(found, on=["sex", "state", "time"])
        assert len(both) >= 4
        assert_allclose(both[["estimate_y", "se_y"]], both[["estimate_x", "se_x"]], rtol=1e-9)


def test_a_small_study_is_told_of_an_emptied_risk_set():
    with pytest.warns(px.DataWarning, match="at time 1 have an event"):
        assert values(px.aalen_johansen(cohort([1, 4, 5, 6], entry=[0, 2, 2, 3]), [4]))[0] == 0
