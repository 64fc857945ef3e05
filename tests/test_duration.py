"""Semi-Markov and order-dependent probabilities, forecasts and sampling."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.integrate import quad

import pexreduce as px
from pexreduce.hazards import sampling
from pexreduce.history import Order, Path, Previous, Visits
from tests.support import RECOVERY, read, simulated, stated, truncated, values, walk

UNEVEN = np.array([0, 0.013, 0.2, 0.9, 1.1, 3.7, 10])


def expander_for(clock, transitions, cuts=UNEVEN, history=None):
    return px.Expander(cuts, clock, cuts if clock == "both" else None, transitions, history)


@pytest.mark.parametrize("clock", ["reset", "both"])
@pytest.mark.parametrize(
    "rates",
    [
        [0.3, 0.05, 0.8, 0.2],
        [0.3, 0.05, 3e3, 50],
        [1e4, 0.1, 2e4, 0.3],
        [40, 0.01, 0.05, 0.1],
        [1e-9, 1e-12, 1e6, 1e-3],
    ],
    ids=str,
)
def test_rates_that_ignore_duration_give_the_markov_result(clock, rates):
    def rate(grid):
        by_time = 1 + grid["interval"].astype(int) % 2 * (grid["cause"] == 2) if clock == "both" else 1
        return np.array(rates)[grid["transition"].cat.codes] * by_time

    found, exact = stated(expander_for(clock, RECOVERY), rate), stated(expander_for("forward", RECOVERY), rate)
    times = [0, 1e-4, 0.03, 0.9, 2.2, 10] if clock == "reset" else [0, 0.9, 10]
    assert_allclose(
        values(found.transition_probabilities(times)), values(exact.transition_probabilities(times)), atol=1e-4
    )
    assert_allclose(values(found.time_in_state(times)), values(exact.time_in_state(times)), atol=1e-3)
    assert_allclose(
        *(values(each.expected_transitions(times, from_state=0)) for each in (found, exact)), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("clock", ["reset", "both"])
@pytest.mark.parametrize("seed", range(6))
def test_illness_death_equals_its_integral(clock, seed):
    rng = np.random.default_rng(seed)
    rates = 10 ** rng.uniform(-1.5, 0.3, (3, 6))
    rates[[0, 2], 0] *= 100 * (seed % 2) + 1  # a spike of very short stays
    if seed == 4:
        rates[2] *= 1000
    by_time = rng.uniform(0.5, 2, 6) if clock == "both" else np.ones(6)
    start, duration = (0, 0) if seed < 3 else (0.5, 0.1)

    def rate(grid):
        own = rates[
            grid["transition"].cat.codes, grid["duration_interval" if clock == "both" else "interval"].astype(int)
        ]
        return own * by_time[grid["interval"].astype(int)]

    def rate_at(k, time, entered):
        return rates[k][..., np.searchsorted(UNEVEN, time - entered) - 1] * by_time[np.searchsorted(UNEVEN, time) - 1]

    def stays(exits, begin, end, entered):
        knots = np.unique(np.clip([*UNEVEN, *(UNEVEN + entered)], begin, end))
        return np.exp(-(rate_at(exits, (knots[1:] + knots[:-1]) / 2, entered) @ np.diff(knots)).sum())

    def ill(time):
        def density(s):
            return stays([0, 1], start, s, start - duration) * rate_at(0, s, start - duration) * stays([2], s, time, s)

        kinks = np.unique(np.clip([*UNEVEN, *(UNEVEN + start - duration), *(time - UNEVEN)], start, time))
        return sum(quad(density, a, b, epsabs=1e-8, limit=200)[0] for a, b in pairwise(kinks) if b - a > 1e-12)

    times = start + np.array([0.02, 0.25, 1.0, 3.0, 9.0])
    hazards = stated(expander_for(clock, [(0, 1), (0, 2), (1, 2)]), rate)
    expected = [[stays([0, 1], start, time, start - duration) for time in times], [ill(time) for time in times]]
    for tolerance in (1e-4, 1e-6) if clock == "reset" else (1e-4,):
        found = values(
            hazards.transition_probabilities(times, from_state=0, start=start, duration=duration, tolerance=tolerance)
        ).reshape(3, -1)
        assert_allclose(found[:2], expected, atol=tolerance)
        assert_allclose(found.sum(axis=0), 1)


def cyclic_rate(state, target, time, duration, visits):
    base = {(0, 1): 0.6, (0, 2): 0.05, (1, 0): 1.0, (1, 2): 0.1}[state, target]
    return (
        base
        * (2 if duration <= 0.9 else 0.5)
        * (1.5 if time > 1.1 and target == 1 else 1)
        * (1 + visits * (target == 2))
    )


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_a_graph_with_cycles_and_memory_equals_an_independent_simulation(clock):
    def rate(state, target, time, duration, visits):
        return cyclic_rate(state, target, time * (clock != "reset"), duration * (clock != "forward"), visits)

    def exits(state, time, duration, path):
        return {b: rate(a, b, time, duration, min(path.count(1), 2)) for a, b in RECOVERY if a == state}

    def grid_rate(grid):
        return [
            rate(row["from_state"], row["cause"], row.get("time", 0), row.get("duration", 0), row["n"])
            for row in grid.to_dict("records")
        ]

    rng, n, condition = np.random.default_rng(0), 12_000, {"duration": 0.5, "path": [0, 1, 0]}
    last = [walk(rng, exits, 4, **condition)[-1] for _ in range(n)]
    shares = np.bincount([state if target is None else target for state, target, _, _ in last]) / n
    expander = expander_for(clock, RECOVERY, history={"n": Visits(1, 2)})
    solved = values(stated(expander, grid_rate).transition_probabilities([4], **condition))
    assert_allclose(solved, shares, atol=3.5 * 0.5 / np.sqrt(n))

    one = expander.grid().assign(rate=grid_rate)
    many = expander.to_hazards(expander.grid(pd.DataFrame(index=range(n))).assign(rate=np.tile(one["rate"], n)))
    drawn = many.sample(4, random_state=1, **condition)
    assert_allclose(
        values(px.aalen_johansen(drawn, [4], from_state=0, landmark=True)), solved, atol=3.5 * 0.5 / np.sqrt(n)
    )
    assert_allclose(
        px.transition_summary(drawn)["events"] / n,
        values(expander.to_hazards(one).expected_transitions([4], **condition)),
        rtol=0.08,
    )


def test_a_seed_gives_an_id_the_same_path_in_any_batch(monkeypatch):
    newdata = pd.DataFrame({"id": list("abcdefg"), "x": np.arange(7.0)})
    expander = expander_for("reset", RECOVERY)
    expected = stated(expander, 0.4, newdata).sample(9, random_state=3, from_state=0)
    monkeypatch.setattr(sampling, "BATCH_VALUES", 50)
    assert_frame_equal(stated(expander, 0.4, newdata.iloc[::-1]).sample(9, random_state=3, from_state=0), expected)
    assert_frame_equal(px.from_spells(expected, censored=None), expected)


def test_histories_must_be_bounded_and_named():
    with pytest.raises(px.DataError, match=r"Previous\(k\)"):
        px.HazardModel(px.GLM("1"), px.Expander(history={"path": Path()})).fit(simulated(30)).predict()
    hazards = stated(expander_for("forward", RECOVERY, history={"n": Visits(1, 2)}), lambda grid: 0.1 + grid["n"])
    with pytest.raises(px.DataError, match="path="):
        hazards.cif([5], start=2, from_state=1)
    with pytest.raises(px.DataError, match="must end in"):
        hazards.cif([5], from_state=0, path=[0, 1])
    assert_allclose(values(hazards.hazard([5], start=2, path=[0, 1, 0, 1])), 2.1)


def test_an_order_that_nobody_took_is_not_predicted():
    spells = read("a,0,1,0,1 a,1,2,1,2 a,2,3,2,3 b,0,2,0,1 b,2,1,1,2 c,0,1,0,2 c,1,3,2,4 d,0,2,0,3 d,2,cens,3,4")
    hazards = px.HazardModel(None, px.Expander(1, history={"order": Order(1, 2)})).fit(spells).predict()
    assert len(hazards.cif([3], start=2, path=[0, 1, 2])) == 2
    with pytest.raises(px.DataError, match="cannot estimate"):
        hazards.transition_probabilities([3])


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_a_forecast_is_the_query_from_the_end_of_each_record(clock):
    spells = simulated()
    terms = {"forward": "time", "reset": "duration", "both": "time + duration"}[clock]
    model = px.HazardModel(px.GLM(f"{terms} + x + n"), px.Expander(8, clock, history={"n": Visits(1, 2)})).fit(spells)
    records = spells.query("id < 14 and not (id == 3 and start > 0)")
    found = model.forecast(records.sample(frac=1, random_state=0), [0, 2, 0.5], extrapolate=True)
    assert list(found) == ["id", "state", "horizon", "estimate", "extrapolated"]
    for subject, own in records.groupby("id"):
        last, mine = own.iloc[-1], found[found["id"] == subject]
        moved = pd.notna(last["to_state"])
        condition = {
            "start": last["stop"],
            "duration": 0 if moved else last["stop"] - last["start"],
            "path": [*own["from_state"], *[last["to_state"]] * moved],
        }
        expected = model.predict(own.tail(1)).transition_probabilities(
            last["stop"] + np.array([0, 2, 0.5]), extrapolate=True, **condition
        )
        assert_allclose(values(mine), values(expected), atol=2e-4)
        if clock == "forward":
            assert mine["extrapolated"].iloc[1] == (last["to_state"] != 2 and last["stop"] + 2 > spells["stop"].max())
    with pytest.raises(px.DataError, match="extrapolate=True"):
        model.forecast(records, [7])
    with pytest.raises(px.DataError, match="unknown"):
        model.forecast(truncated(records), [0.1], extrapolate=True)


def test_a_forecast_along_a_future_path():
    spells = read("id,from,to,start,stop,x a,0,1,0,1,1 b,0,cens,0,9,0 c,0,1,0,1,0 d,0,cens,0,1,1")
    model = px.HazardModel(px.GLM("x")).fit(spells)  # rates 0.1 and 0.5
    future = pd.DataFrame({"id": "d", "start": [2, 4], "x": [0, 1]})
    found = model.forecast(spells.query("id != 'b'"), [4], future=future, ci=0.9).query("id == 'd' and state == 0")
    assert_allclose(values(found), np.exp(-(0.5 + 0.2 + 0.5)))
    assert (found["lower"] < found["estimate"]).all()
    with pytest.raises(px.DataError, match="stops before the horizon"):
        model.forecast(spells.tail(1), [4], future=future.assign(stop=[4, 4.5]))
    with pytest.raises(px.DataError, match="lack"):
        model.forecast(spells, [0], future=future.assign(id="zz"))


def test_previous_state_makes_a_second_order_chain_exact():
    hazards = stated(
        px.Expander([0, 5], transitions=[(0, 1), (0, 2), (1, 2), (2, 3)], history={"back": Previous()}),
        lambda g: np.where(g["back"] == 1, 2.0, 0.5),
    )
    split = stated(px.Expander([0, 5], transitions=[(0, 1), (0, 2), (1, 4), (2, 3), (4, 3)]), [0.5, 0.5, 0.5, 0.5, 2.0])
    expected = values(split.transition_probabilities([3], from_state=0))
    assert_allclose(
        values(hazards.transition_probabilities([3])),
        [*expected[:2], expected[2] + expected[4], expected[3]],
        rtol=1e-12,
    )


def test_forecasts_average_with_intervals():
    spells = simulated(100)
    model = px.HazardModel(px.GLM("duration + x"), px.Expander(5, "reset")).fit(spells)
    each = model.forecast(spells, [2, 1], True).merge(spells[["id", "g"]].drop_duplicates())
    found = model.forecast(spells, [2, 1], True, by="g", ci=0.9)
    assert_allclose(
        values(found.sort_values(["g", "state", "horizon"])), each.groupby(["g", "state", "horizon"])["estimate"].mean()
    )
    assert ((found["lower"] < found["estimate"]) & (found["estimate"] < found["upper"])).all()
