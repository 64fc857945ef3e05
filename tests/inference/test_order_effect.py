import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from pexreduce.history import Order, Previous
from tests.support import ebmt4, read, reference, stated, values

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


def test_other_paths_with_other_rates_make_no_effect():
    spells = truth({"1>2": 0.1, "2>1": 0.1, "1": 0.5, "2": 0.02}, 10_000).sample(30, random_state=0)
    result = px.order_effect(spells, Order(1, 2), (3, 4), ("1>2", "2>1"))
    assert abs(result.log_hazard_ratio) < 2.5 * result.se < 0.2


def joined(stays):
    frames = (pd.DataFrame(dict(zip(("from_state", "to_state", "start", "stop"), each, strict=True))) for each in stays)
    return px.from_spells(pd.concat(frames).reset_index(names="id"), censored=[])


def test_an_order_that_merely_arrives_later_has_no_effect():
    rng, n = np.random.default_rng(0), 4000
    via, first = rng.choice(["A", "B"], n), rng.exponential(1, n)
    second = first + rng.exponential(np.where(via == "A", 1, 3))
    end = (second**3 + rng.exponential(30, n)) ** (1 / 3)  # the rate depends on the forward clock alone
    spells = joined([("0", via, 0.0, first), (via, "AB", first, second), ("AB", "D", second, end)])
    arguments = (spells.assign(x=spells["id"] % 2), Previous(), ("AB", "D"), ("A", "B"))
    assert px.order_effect(*arguments, adjust_entry=False).p_value < 1e-10
    result = px.order_effect(*arguments, "x")
    assert abs(result.log_hazard_ratio) < 2.5 * result.se < 0.1
    assert min(result.p_value, result.duration_p_value) > 0.01


def test_repeated_stays_are_clustered():
    rng, n, stays, now = np.random.default_rng(0), 300, [], 0.0
    risk, via = rng.lognormal(0, 0.7, n), rng.choice(["A", "B"], n)
    for _ in range(5):
        first, second, end = now + np.cumsum(rng.exponential(size=(3, n)) / [np.ones(n), np.ones(n), risk], axis=0)
        stays, now = [*stays, ("0", via, now, first), (via, "S", first, second), ("S", "0", second, end)], end
    spells = joined(stays)
    arguments = (spells, Previous(), ("S", "0"), ("A", "B"))
    robust, frail = px.order_effect(*arguments, cuts=1, adjust_entry=False), px.order_effect(*arguments, "re(id)")
    exposure = spells.query("from_state == 'S'").eval("stop - start").to_numpy().reshape(n, 5).sum(axis=1)
    sandwiches = [np.sum((own / own.sum() - 1 / len(own)) ** 2) for own in (exposure[via == "A"], exposure[via == "B"])]
    assert_allclose(robust.se**2, sum(sandwiches), rtol=1e-6)
    assert_allclose(frail.se, 2 * np.sqrt((0.7**2 + 1 / 5) / n), rtol=0.2)
    assert min(robust.p_value, frail.p_value) > 0.01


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
