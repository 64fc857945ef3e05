"""Expected values against closed forms, enumeration and an independent simulation."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import pexreduce as px
from tests.support import RECOVERY, on_clock, prothr, simulated, stated, values, walk

TERMS = {"rewards": {0: 1.0, 1: -0.4, 2: 0.1}, "payments": {(0, 1): 2.0, "1->2": -5.0}, "discount": 0.2}
FORCE = np.log(1.2)


def value_of(stays, end):
    """Sum TERMS along one path."""
    total = 0.0
    if stays[-1][1] == 2:
        stays = [*stays, (2, None, stays[-1][3], end)]
    for state, target, start, stop in stays:
        total += TERMS["rewards"][state] * (np.exp(-FORCE * start) - np.exp(-FORCE * stop)) / FORCE
        total += {(0, 1): 2.0, (1, 2): -5.0}.get((state, target), 0) * np.exp(-FORCE * stop)
    return total


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_constant_rates_give_the_matrix_formula(clock):
    rates = {"0->1": 0.4, "0->2": 0.1, "1->0": 0.7, "1->2": 0.3}
    expander = on_clock(clock, [0, 1, 4], transitions=RECOVERY)
    hazards = stated(expander, lambda grid: grid["transition"].map(rates).astype(float))
    killed = np.array([[-0.5, 0.4, 0.1], [0.7, -1, 0.3], [0, 0, 0]]) - FORCE * np.eye(3)
    income = np.array([1 + 0.4 * 2, -0.4 - 0.3 * 5, 0.1])
    expected = [np.linalg.solve(killed, (expm(killed * t) - np.eye(3)) @ income)[0] for t in (3, 0, 0.5)]
    found = hazards.expected_value([3, 0, 0.5], from_state=0, tolerance=1e-6, **TERMS)
    assert list(found) == ["id", "time", "estimate"]
    assert_allclose(values(found), expected, atol=1e-12 if clock == "forward" else 1e-5)


@pytest.mark.parametrize(("clock", "by_time", "by_duration"), [("forward", 1, 0), ("reset", 0, 1), ("both", 1, 1)])
def test_changing_rates_agree_with_simulation(clock, by_time, by_duration):
    def exits(state, time, duration, path=None):
        factor = (1 + 2 * by_time * (time > 1)) / (1 + 3 * by_duration * (duration > 1))
        return {0: {1: 0.8 * factor, 2: 0.1}, 1: {0: 0.6 * factor, 2: 0.3 * factor}}.get(state)

    def rate(grid):
        rows = grid.reindex(columns=["from_state", "cause", "time", "duration"]).to_numpy()
        return [exits(state, time, duration)[cause] for state, cause, time, duration in rows]

    rng = np.random.default_rng(0)
    sums = np.array([value_of(walk(rng, exits, 3), 3) for _ in range(8000)])
    hazards = stated(on_clock(clock, [0, 1, 4], transitions=RECOVERY), rate)
    assert (
        abs(values(hazards.expected_value([3], from_state=0, **TERMS))[0] - sums.mean()) < 3.5 * sums.std() / 8000**0.5
    )


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_steps_agree_with_every_path(clock):
    def chance(state, cause, time, duration):
        late = (clock != "reset") * (time > 1) + 0.5 * (clock != "forward") * (duration > 2)
        return {(0, 1): 0.3, (0, 2): 0.05, (1, 0): 0.2, (1, 2): 0.1}[state, cause] * (1 + late)

    def expected(stays, state, entered, now, end):
        if now + 1 > end:
            return value_of([*stays, (state, None, entered, end)], end)
        chances = {cause: chance(state, cause, now + 1, now + 1 - entered) for cause in (1 - state, 2)}
        moved = {cause: [*stays, (state, cause, entered, now + 1)] for cause in chances}
        return (
            (1 - sum(chances.values())) * expected(stays, state, entered, now + 1, end)
            + chances[2] * value_of(moved[2], end)
            + chances[1 - state] * expected(moved[1 - state], 1 - state, now + 1, now + 1, end)
        )

    def rate(grid):
        return [chance(*row) for row in grid.reindex(columns=["from_state", "cause", "time", "duration"]).to_numpy()]

    expander = on_clock(clock, [0, 1, 2, 6], transitions=RECOVERY, step=1, moves="one")
    found = stated(expander, rate).expected_value([0.5, 4, 5.5], from_state=0, **TERMS)
    assert_allclose(values(found), [expected([], 0, 0, 0, end) for end in (0.5, 4, 5.5)], rtol=1e-10)


def test_the_product_integral_pays_at_the_jumps():
    hazards = stated(px.Expander([0, 1, 2], transitions=[(0, 1)]), 0.5)
    found = hazards.expected_value([2], {0: 1}, {(0, 1): 10}, 1.0, method="product")
    assert_allclose(values(found), (0.5 + 0.5 * 0.25) / np.log(2) + 10 * (0.5 / 2 + 0.25 / 4))


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"loss": rng.uniform(1, 9, 100), "term": rng.uniform(0, 5, 100), "r": rng.uniform(0, 1, 100)})
    return frame.assign(id=frame.index, g=frame.index % 2)


def lost(loans, rate):
    total = rate + np.log1p(loans["r"])
    return loans["loss"] * rate / total * -np.expm1(-total * loans["term"])


@pytest.mark.parametrize("on_dask", [False, True])
def test_each_subject_has_their_own_amounts_and_horizon(loans, on_dask):
    spells = px.from_competing_risks(loans.assign(t=5 + loans["term"], e=loans.index % 3 > 0), time="t", event="e")
    model = px.HazardModel(px.GLM("1")).fit(spells)
    rate, terms = (
        spells["to_state"].notna().sum() / spells["stop"].sum(),
        {"payments": {(0, 1): "loss"}, "discount": "r"},
    )
    hazards = model.predict(dd.from_pandas(loans, npartitions=3) if on_dask else loans)
    found = hazards.expected_value("term", ci=0.95, **terms)
    found = (found.compute() if on_dask else found).sort_values("id")
    assert_allclose(found[["time", "estimate"]], np.c_[loans["term"], lost(loans, rate)], rtol=1e-7)
    of_log = np.log(lost(loans, rate * (1 + 1e-6)) / lost(loans, rate)) / 1e-6 / spells["to_state"].count() ** 0.5
    assert_allclose(found["upper"], found["estimate"].to_numpy() * np.exp(1.959964 * of_log), rtol=1e-4)
    means = hazards.expected_value("term", by="g", contrast="difference", **terms)
    assert list(means) == ["g", "estimate"]
    assert_allclose(values(means), lost(loans, rate).groupby(loans["g"]).mean().diff()[1], rtol=1e-6)
    ahead = model.forecast(spells, "term", True, **terms)
    assert_allclose(values(ahead), lost(loans, rate) * spells["to_state"].isna(), rtol=1e-7)
    assert (
        ahead["extrapolated"] == spells["to_state"].isna() & (spells["stop"] + loans["term"] > spells["stop"].max())
    ).all()


@pytest.mark.parametrize("query", ["hazard", "cif", "transition_probabilities", "time_in_state"])
def test_any_query_takes_a_column_of_times(query):
    model = px.HazardModel(px.GLM("time + x"), px.Expander(8)).fit(simulated())
    subjects = pd.DataFrame({"x": [0, 0, 1], "end": [3, 1, 2]})
    ask = getattr(model.predict(subjects), query)
    every = ask([1, 2, 3], from_state=0)
    expected = every[every["time"] == subjects["end"][every["id"]].to_numpy()].reset_index(drop=True)
    pd.testing.assert_frame_equal(ask("end", from_state=0), expected)


@pytest.mark.parametrize(("clock", "step"), [("forward", 0), ("reset", 0), ("both", 0), ("both", 0.5)])
def test_a_forecast_values_what_follows_each_record(clock, step):
    spells = simulated()
    if step:
        spells = spells.assign(**{name: np.ceil(spells[name] / step) * step for name in ("start", "stop")})
        spells = spells.groupby("id").filter(lambda own: (own["start"] < own["stop"]).all())
    formula = {"forward": "time + x", "reset": "duration + x", "both": "time + duration + x"}[clock]
    model = px.HazardModel(px.GLM(formula), on_clock(clock, [0, 1, 3, 8], step=step)).fit(spells)
    records = spells[spells["id"].isin(spells["id"].unique()[:8])]
    records = records.assign(stop=records["stop"] + 0.2 * records["to_state"].isna(), ahead=1.4)
    expected = []
    for last in records.groupby("id").tail(1).itertuples():
        own = {"start": last.stop, "from_state": last.from_state, "duration": last.stop - last.start}
        found = model.predict(pd.DataFrame({"x": [last.x]})).expected_value(
            [last.stop + 1.4], extrapolate=True, **own, **TERMS
        )
        expected.append(0.1 * (1 - 1.2**-1.4) / FORCE if last.to_state == 2 else values(found)[0])
    for horizons in ([1.4], "ahead"):
        assert_allclose(values(model.forecast(records, horizons, True, **TERMS)), expected, atol=1e-3)


def test_plain_values_are_times_in_state_and_counts_with_their_errors():
    spells = prothr()
    standardized = (
        px.HazardModel(px.GLM("time + treat")).fit(spells).standardize(spells, {"treat": ["Placebo", "Prednisone"]})
    )
    options = {"from_state": 1, "contrast": "difference", "ci": 0.95}
    columns = ["estimate", "se", "lower", "upper", "p_value"]
    times = standardized.time_in_state([1000], **options).query("state == 2")
    assert_allclose(standardized.expected_value([1000], {2: 1}, **options)[columns], times[columns], rtol=1e-4)
    counts = standardized.expected_transitions([1000], **options).query("transition == '2->1'")
    found = standardized.expected_value([1000], payments={(2, 1): 1}, **options)
    assert_allclose(found[columns], counts[columns], rtol=1e-4)
    gain, cost = (standardized.expected_value([1000], {2: sign}, from_state=1, ci=0.95) for sign in (1, -1))
    assert_allclose(cost[["estimate", "lower", "upper"]], -gain[["estimate", "upper", "lower"]], rtol=0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to value"),
        ({"rewards": {7: 1}}, "no state 7"),
        ({"rewards": [1]}, "must be a dict"),
        ({"rewards": {0: np.nan}}, "finite number"),
        ({"rewards": {0: "los"}}, "no column 'los'"),
        ({"rewards": {0: "gap"}}, "missing or infinite"),
        ({"rewards": {0: "text"}}, "must hold numbers"),
        ({"payments": {(0, 1): 1, "0->1": 2}}, "two ways"),
        ({"rewards": {0: 1}, "discount": -0.1}, "0 or more"),
        ({"rewards": {0: 1}, "times": "loss"}, "no data stand"),
    ],
)
def test_bad_amounts_are_refused(arguments, message):
    hazards = stated(
        px.Expander([0, 2], transitions=[(0, 1)]), 1.0, pd.DataFrame({"loss": [3], "gap": np.nan, "text": "a"})
    )
    with pytest.raises(px.DataError, match=message):
        hazards.expected_value(**{"times": [1]} | arguments)


def test_a_path_need_only_last_until_its_own_horizon():
    path = pd.DataFrame(
        {"id": [0, 0, 1, 1], "start": [0, 1, 0, 1], "stop": [1, 2, 1, 3], "x": [1, 2, 1, 3], "end": [2, 2, 3, 3]}
    )
    hazards = stated(px.Expander([0, 4], transitions=[(0, 1)]), lambda grid: grid["x"] * 1.0, path)
    assert_allclose(values(hazards.expected_value("end", payments={(0, 1): 1})), -np.expm1([-3, -7]))
    with pytest.raises(px.DataError, match="changes along"):
        hazards.expected_value([2], rewards={0: "x"})
