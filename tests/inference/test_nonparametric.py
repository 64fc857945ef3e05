import numpy as np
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


@pytest.mark.parametrize("estimator", [px.aalen_johansen, px.nelson_aalen])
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
