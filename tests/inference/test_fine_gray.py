import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import abortion, prothr, quietly, read, reference, values


def mgus2(late=False):
    data = px.datasets.load_mgus2().dropna(subset=["hgb", "mspike"])
    data = data.assign(
        cause=data["pstat"].where(data["pstat"] == 1, 2 * data["death"]),
        male=(data["sex"] == "M") * 1,
        entry=(data["id"] % 3 > 0) * (data["id"] % 40 + 0.5) * late,
    )
    return px.from_competing_risks(data.query("entry < ptime"), time="ptime", event="cause", entry="entry")


@pytest.mark.parametrize("cause", [1, 2])
@pytest.mark.parametrize("design", ["plain", "by_sex", "late"])
def test_coefficients_and_errors_are_r_s(design, cause):
    expected = reference("crr_mgus2").query("design == @design and cause == @cause")
    spells = px.fine_gray(mgus2(design == "late"), cause=cause, strata="sex" if design == "by_sex" else None)
    model = quietly(px.HazardModel(px.GLM("s(time) + age + male + hgb + mspike")).fit, spells)
    found = model.summary().set_index("term").loc[expected["term"]]
    gaps = (np.log(values(found, "hazard_ratio")) - expected["coefficient"]) / expected["se"]
    assert gaps.abs().max() < 0.1
    assert_allclose(found["se"], expected["se"], rtol=0.02)


def test_weights_by_hand():
    # Of the three at risk at time 2, one is censored. The competing event at 1 stays, with 2/3 of its weight.
    spells = px.fine_gray(read("a,0,2,0,1 b,0,cens,0,2 c,0,1,0,3 d,0,cens,0,4"), cause=1)
    assert_allclose(spells.query("id == 'a'")[["start", "stop", "case_weight"]], [[0, 1, 1], [1, 4, 2 / 3]])
    assert spells["to_state"].notna().tolist() == [False, False, False, True, False]


@pytest.mark.parametrize(("periods", "tolerance"), [(1000, 1e-6), (12, 2e-3)])
@pytest.mark.parametrize("late", [False, True])
def test_kaplan_meier_of_the_result_is_aalen_johansen_s_incidence(late, periods, tolerance):
    spells = mgus2(late).assign(case_weight=lambda d: 0.5 + d["id"] % 4)
    found = px.aalen_johansen(px.fine_gray(spells, 1, periods=periods), [30, 100, 200])
    expected = px.aalen_johansen(spells, [30, 100, 200])
    assert_allclose(values(found.query("state == 1")), values(expected.query("state == 1")), atol=tolerance)


def test_steps_with_late_entry_give_the_incidence():
    spells = px.fine_gray(abortion(), cause=3)
    model = px.HazardModel(px.GLM("C(interval)"), px.Expander("events", step=1)).fit(spells)
    expected = px.aalen_johansen(abortion(), [10, 20, 40]).query("state == 3")
    assert_allclose(values(model.predict().cif([10, 20, 40])), values(expected), atol=2e-3)


def test_rows_are_few_and_free_of_order_and_unit():
    spells = mgus2()
    found = px.fine_gray(spells, 1)
    assert found.groupby("id").size().max() == 13
    other = px.fine_gray(spells.sample(frac=1, random_state=0).assign(stop=lambda d: d["stop"] / 12), 1)
    pd.testing.assert_frame_equal(other.assign(start=other["start"] * 12, stop=other["stop"] * 12), found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: px.fine_gray(prothr(), 3), "single state"),
        (lambda: px.fine_gray(mgus2(), 7), "no state 7"),
        (lambda: px.fine_gray(mgus2(), 0), "Nobody has cause"),
        (lambda: px.fine_gray(mgus2(), 1, strata="gender"), "strata="),
        (lambda: px.fine_gray(read("a,0,cens,0,1 a,0,2,1,2 b,0,1,0,3").assign(x=[0, 1, 1]), 1), "'x' changes"),
        (lambda: px.fine_gray(read("a,0,2,0,1 b,0,1,2,3 c,0,1,2,4"), 1), "So few"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(px.DataError, match=message):
        call()
