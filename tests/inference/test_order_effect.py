import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from pexreduce.history import Order, Previous
from tests.support import ebmt4, quietly, read, reference, stated, values

TRANSITIONS = [(0, 1), (0, 2), (1, 2), (2, 1), (1, 3), (2, 3), (3, 4), (3, 5)]
HISTORY = {"order": Order(1, 2)}
PAIR = "a,0,1,0,2 a,1,2,2,5 a,2,3,5,8 a,3,cens,8,10 b,0,2,0,2 b,2,1,2,5 b,1,3,5,8 b,3,cens,8,10"


def truth(rates, n=1, later=1.0):
    def rate(grid):
        by_order = grid["order"].astype(str).map(rates).fillna(0.1) * np.where(
            (grid["order"] == "1>2") & (grid["duration"] > 3), later, 1
        )
        return np.select([grid["transition"] == "3->4", grid["transition"] == "3->5"], [by_order, 0.1], 0.3)

    return stated(px.Expander([0, 3, 40], "reset", None, TRANSITIONS, HISTORY), rate, pd.DataFrame(index=range(n)))


def test_the_worked_example():
    effect = {"1>2": 0.2, "2>1": 0.05}
    table = px.stack(read(PAIR), clock="reset", transitions=TRANSITIONS, history=HISTORY).query("transition == '3->4'")
    assert table[["stop", "order"]].to_numpy().tolist() == [[2, "1>2"], [2, "2>1"]]
    for path, risk in (([0, 1, 2, 3], 0.3008), ([0, 2, 1, 3], 0.0864)):
        assert_allclose(values(truth(effect).cif([12], start=10, duration=2, path=path))[0], risk, atol=5e-5)

    spells = truth(effect, 8000).sample(30, random_state=0)
    result = px.order_effect(spells, Order(1, 2), (3, 4), ("1>2", "2>1"))
    assert abs(result.log_hazard_ratio - np.log(4)) < 3 * result.se < 0.25
    assert result.duration_p_value > 0.01
    assert "rate ratio" in repr(result)
    for learner in (px.GLM("s(duration) + order"), px.LightGBM()):
        model = px.HazardModel(learner, px.Expander(10, "reset", history=HISTORY)).fit(spells)
        assert_allclose(values(model.forecast(read(PAIR), [2]).query("state == 4")), [0.3008, 0.0864], atol=0.03)
    risks = values(
        px.HazardModel(px.GLM("s(duration)"), px.Expander(10, "reset"))
        .fit(spells)
        .forecast(read(PAIR), [2])
        .query("state == 4")
    )
    assert risks[0] == risks[1]
    ranking = px.compare_specifications(spells[spells["id"] < 3000], cv=2, cuts=8)
    assert ranking["specification"].iloc[0] == "event order"
    assert (ranking["difference"] < -2 * ranking["se"]).sum() == 3


def test_the_test_holds_its_level_when_other_paths_have_other_rates():
    spells = truth({"1>2": 0.1, "2>1": 0.1, "1": 0.5, "2": 0.02}, 200 * 300).sample(30, random_state=0)
    results = [
        quietly(px.order_effect, own, Order(1, 2), (3, 4), ("1>2", "2>1"))
        for _, own in spells.groupby(spells["id"] // 300)
    ]
    for name in ("p_value", "duration_p_value"):
        assert (
            0.015 <= np.mean([getattr(each, name) < 0.05 for each in results]) <= 0.095
        )  # 5%, give or take 2.6 errors


def test_an_effect_that_changes_with_duration_is_found():
    spells = truth({"1>2": 0.3, "2>1": 0.1}, 3000, later=0.1).sample(30, random_state=0)
    assert px.order_effect(spells, Order(1, 2), (3, 4), ("1>2", "2>1")).duration_p_value < 1e-4


def test_ebmt4_equals_r():
    spells = ebmt4()
    for row in reference("order_ebmt4").itertuples():
        result = px.order_effect(
            spells, Previous(), row.transition, (2, 3), cuts=[0, 90, 180, 365, 730, 10_000], adjust_entry=False, step=0
        )
        assert_allclose(
            [result.log_hazard_ratio, result.se, result.lr_statistic],
            [row.log_hazard_ratio, row.se, row.lr_statistic],
            atol=1e-7,
        )
    assert result.overlap.query("interval == 0")["subjects"].tolist() == [227, 433]
    assert result.overlap["events"].sum() == 137
    adjusted = px.order_effect(spells, Previous(), (4, 6), (2, 3), "s(duration) + agecl + np.log(entry_time)")
    assert 0 < abs(adjusted.log_hazard_ratio - result.log_hazard_ratio) < 0.3


def test_groups_that_are_empty_or_barely_overlap():
    spells = ebmt4()
    with pytest.raises(px.DataError, match=r"Nobody is in state 4 with the value 1.*3, 2"):
        px.order_effect(spells, Previous(), (4, 6), (1, 2))
    few = read("a,0,1,0,1 a,1,3,1,2 a,3,4,2,9 b,0,2,0,1 b,2,3,1,2 b,3,4,2,3")
    with pytest.warns(px.DataWarning, match="barely overlap.*1 and 1 events"):
        px.order_effect(few, Previous(), (3, 4), (1, 2))
