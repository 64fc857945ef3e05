import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import values

CUTS = np.arange(7.0)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z, g = rng.integers(-3, 4, 1500) * 1.0, rng.normal(size=1500), rng.choice(list("abc"), 1500)
    times = (
        3 * rng.weibull(1.4 + 0.1 * x, 1500) / np.exp(0.05 * x**2 + 0.02 * x**3 + 0.1 * x * z + 0.2 * x * (g == "a"))
    )
    cause = np.where(times < 6, rng.integers(1, 3, 1500), 0)
    return pd.DataFrame({"t": times.clip(max=6), "e": cause, "x": x, "z": z, "g": g, "entry": 0.0})


def fit(formula, frame, cuts=CUTS, **options):
    spells = px.from_competing_risks(frame, time="t", event="e", entry="entry")
    return px.HazardModel(px.GLM(formula, **options), px.Expander(cuts)).fit(spells)


def risks(model, frame, origin=0):
    return model.predict(frame[["x", "z", "g"]].head(6)).cif([origin + 1, origin + 4], ci=0.9)[["estimate", "upper"]]


@pytest.mark.parametrize(
    ("formula", "origin", "scale"),
    [
        ("x + I(x**2) + I(x**3)", 2018, 1),
        ("I(x**3) + I(x**2) + x + x:time + time", 2018, 1),
        ("s(time) + x * g", 1.7e9, 60),
        ("0 + x + g + x:g", 1.7e9, 1),
        ("interval + g * (x + I(x**2))", 1.7e18, 8.64e13),
        ("0 + transition + transition:x + transition:I(x**2)", 2018, 1),
        ("x * z * time", 1e4, -1),
        ("x + I(x**2)", 0, 1e-12),
        ("s(time) + s(x) + z", 1.7e9, 1e3),
        ("s(time) + s(time, by=x)", 2018, 12),
        ("s(time, by=x)", 2018, 1),
        ("s(time) + x + x:np.log(time)", 2018, 1),
        ("s(z) + s(z, by=x)", 2018, 1),
        ("x + re(g) + re(g):x", 2018, 1),
        ("scale(x) + poly(z, 3) + bs(x, df=4):time + time", 1e6, 3),
    ],
)
def test_shifting_and_scaling_change_no_prediction(frame, formula, origin, scale):
    moved = frame.assign(x=origin + scale * frame["x"], z=origin + scale * frame["z"])
    assert_allclose(risks(fit(formula, moved), moved), risks(fit(formula, frame), frame), atol=2e-6)


@pytest.mark.parametrize(
    "formula", ["time + I(time**2) + I(time**3)", "transition * (time + I(time**2)) + x * time", "s(time)"]
)
def test_shifting_time_changes_no_prediction(frame, formula):
    moved = fit(formula, frame.assign(t=frame["t"] + 2000, entry=2000), CUTS + 2000)
    assert_allclose(risks(moved, frame, 2000), risks(fit(formula, frame), frame), atol=2e-6)


@pytest.mark.parametrize("cluster", [False, True])
def test_coefficients_stay_on_the_users_scale(frame, cluster):
    near, far = (fit("x + I(x**2)", frame.assign(x=frame["x"] + each), cluster=cluster) for each in (0, 2018))
    shift = np.kron(np.eye(2), [[1, -2018, 2018**2], [0, 1, -2 * 2018], [0, 0, 1]])
    assert_allclose(far.summary()["estimate"], shift @ near.summary()["estimate"], rtol=1e-7)
    assert_allclose(far.results_.cov_params(), shift @ near.results_.cov_params() @ shift.T, rtol=1e-6, atol=1e-12)
    assert_allclose(far.term_effects("x")["estimate"].iloc[0], 2015 * far.summary()["estimate"][1])


@pytest.mark.parametrize(
    ("formula", "columns", "unseen"),
    [
        ("x + z", {"x": 2020.0}, {"x": 2021.0}),
        ("x + z", {"x": lambda d: 1.7e9 + d["x"], "z": lambda d: d["x"] + 60}, {"x": 1.7e9, "z": 1.7e9 + 61}),
        ("x + z", {"x": lambda d: (d["z"] / 365.25).astype("float32")}, {"x": 0.0, "z": 1.0}),
        ("x + I(x**2)", {"x": lambda d: 2019 + (d["x"] > 0)}, {"x": 2021}),
        ("x + z + g", {"x": 0.0, "z": 1.0}, {"x": 1e-9}),
    ],
)
def test_a_query_that_depends_on_a_dropped_column_raises(frame, formula, columns, unseen):
    frame = frame.assign(**columns)
    model = fit(formula, frame)
    assert "aliased" in set(model.summary()["note"])
    assert np.isfinite(values(model.predict(frame.drop(columns="e")).survival([1]))).all()
    with pytest.raises(px.DataError):
        model.predict(frame.head(1).assign(**unseen)).survival([1])


def test_a_level_without_events_has_no_rate_far_from_the_origin(frame):
    frame = frame.assign(x=frame["x"] + 2018, e=frame["e"] * (frame["g"] != "b"))
    found = fit("g * x", frame).predict(pd.DataFrame({"g": ["a", "b"], "x": 2019})).survival([3])
    alone = fit("x", frame[frame["g"] == "a"]).predict(pd.DataFrame({"x": [2019]})).survival([3])
    assert_allclose(values(found), [*values(alone), 1], rtol=1e-7)


def test_two_timestamps_that_are_minutes_apart_both_count(frame):
    begun = 1.7e9 + 3e7 * frame["z"]
    moved = frame.assign(z=begun, x=begun + 30 * frame["x"])
    assert_allclose(risks(fit("z + x", moved), moved), risks(fit("z + x", frame), frame), atol=2e-6)


@pytest.mark.parametrize("outlier", [-1e5, -1e7])
def test_a_far_outlier_without_an_event_leaves_a_slope_estimable(frame, outlier):
    single = frame.assign(e=frame["e"].clip(upper=1))
    more = pd.concat([single, single.head(1).assign(x=outlier, e=0)], ignore_index=True)
    assert_allclose(
        fit("x", more).summary()[["estimate", "se"]], fit("x", single).summary()[["estimate", "se"]], rtol=1e-5
    )


def test_a_power_that_rounding_wipes_out_is_refused(frame):
    with pytest.raises(px.DataError, match="poly"):
        fit("x + I(x**2)", frame.assign(x=frame["x"] + 1.7e9))
