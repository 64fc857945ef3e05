"""Quantiles of the time of leaving a state."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import pexreduce as px
from tests.support import on_clock, simulated, stated, values

ONE_EXIT = [(0, 1)]


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_a_subject_s_quantiles_invert_the_cumulative_hazard(clock):
    axis = "time" if clock == "forward" else "duration"
    expander = on_clock(clock, [0, 1, 3], transitions=[(0, 1), (0, 2)])
    hazards = stated(expander, lambda grid: np.where(grid[axis] < 1, 0.25, 0.5))
    shares = -np.expm1(-np.array([1.5, 0.25, 4.5]))
    assert_allclose(values(hazards.quantile(shares)), [2, 0.5, np.inf])
    assert_allclose(values(hazards.quantile(shares, extrapolate=True)), [2, 0.5, 5])
    assert_allclose(values(hazards.quantile(shares, by=[], extrapolate=True)), [2, 0.5, 5])
    assert_allclose(values(hazards.quantile(shares[1], start=0.75, duration=0.75)), 1.125)


def test_a_group_s_quantile_is_that_of_its_survival_curve():
    subjects = pd.DataFrame({"x": [0.0, 0.2, 30], "case_weight": [1, 2, 1]})
    hazards = stated(px.Expander([0, 50], transitions=ONE_EXIT), lambda grid: grid["x"], subjects)
    expected = [
        brentq(lambda t, q=q: np.exp(-subjects["x"] * t) @ subjects["case_weight"] / 4 - 1 + q, 0, 50)
        for q in (0.2, 0.5)
    ]
    assert_allclose(values(hazards.quantile([0.2, 0.5, 0.8], by=[])), [*expected, np.inf], rtol=1e-6)


def test_a_covariate_path_is_followed_as_far_as_the_quantile():
    path = pd.DataFrame({"id": 0, "start": [0, 0.3], "stop": [0.3, 1], "x": [1.0, 4.0]})
    hazards = stated(px.Expander([0, 9], transitions=ONE_EXIT), lambda grid: grid["x"], path)
    for by in (None, []):
        assert_allclose(values(hazards.quantile(by=by)), 0.3 + (np.log(2) - 0.3) / 4)
        with pytest.raises(px.DataError, match="do not cover"):
            hazards.quantile([0.999], by=by)


@pytest.mark.parametrize("options", [{"step": 1}, {"step": 0}])
def test_in_steps_and_for_jumps_a_quantile_is_a_time_of_leaving(options):
    hazards = stated(px.Expander(range(6), transitions=ONE_EXIT, **options), 0.5)
    for by in (None, []):
        found = hazards.quantile([0.1, 0.5, 0.6, 0.75, 0.99], by=by, method="auto" if options["step"] else "product")
        assert_allclose(values(found), [1, 1, 2, 2, np.inf])


def test_limits_and_contrasts_of_exponential_medians():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(2000) % 2, "t": rng.exponential(1, 2000) * (1 + np.arange(2000) % 2), "e": 1})
    spells = px.from_competing_risks(data, time="t", event="e", censored=[])
    standardized = px.HazardModel(px.GLM("g")).fit(spells).standardize(spells, {"g": [0, 1]})
    medians, of_log = np.log(2) * data.groupby("g")["t"].mean().to_numpy(), 1000**-0.5
    found = standardized.quantile(ci=0.95)
    assert_allclose(
        found[["lower", "estimate", "upper"]], np.outer(medians, np.exp([-1.96 * of_log, 0, 1.96 * of_log])), rtol=3e-3
    )
    difference, ratio = (standardized.quantile(contrast=each, ci=0.95).iloc[0] for each in ("difference", "ratio"))
    assert_allclose(
        [difference["estimate"], difference["se"]], [np.diff(medians)[0], np.hypot(*medians) * of_log], rtol=1e-4
    )
    assert_allclose(
        [ratio["estimate"], ratio["se"]], medians[1] / medians[0] * np.array([1, 2**0.5 * of_log]), rtol=1e-4
    )


def test_rounding_to_steps_makes_no_effect_out_of_equal_medians():
    # Just over and just under half leave in the first step.
    counts = {(0, 1): 505, (0, 2): 495, (1, 1): 495, (1, 2): 505}
    data = pd.DataFrame([key for key, n in counts.items() for _ in range(n)], columns=["g", "t"])
    spells = px.from_competing_risks(data.assign(e=(data["t"] == 1) | (data.index % 2 == 0)), time="t", event="e")
    model = px.HazardModel(px.GLM("interval + g"), px.Expander([0, 1, 2], step=1)).fit(spells)
    for contrast in ("difference", "ratio"):
        found = model.standardize(spells, {"g": [0, 1]}).quantile(contrast=contrast, ci=0.95).iloc[0]
        assert found["estimate"] == (1 if contrast == "difference" else 2)
        assert found["p_value"] > 0.05


def test_a_share_that_is_never_reached_may_have_a_lower_limit_and_has_no_contrast():
    model = px.HazardModel(px.GLM("time + x"), px.Expander([0, 1, 2])).fit(simulated().query("stop <= 2"))
    hazards, options = model.predict(pd.DataFrame({"x": [0, 1]})), {"from_state": 0, "ci": 0.95}
    at_end = hazards.survival([2], **options).iloc[0]
    share = 1 - (at_end["estimate"] + at_end["lower"]) / 2
    found = hazards.quantile([share], **options).iloc[0]
    assert found["lower"] < 2 < found["estimate"] == found["upper"] == np.inf
    assert hazards.quantile([share], by="x", contrast="difference", **options).iloc[0, 2:].isna().all()


@pytest.mark.parametrize("q", [50, [0], [], "median", [0.5, np.nan]])
def test_shares_lie_between_0_and_1(q):
    with pytest.raises(px.DataError, match="between 0 and 1"):
        stated(px.Expander([0, 1], transitions=ONE_EXIT), 1.0).quantile(q)
