import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("g * C(time > 6.1)", {"time": [6.1]}),
        ("I(6.1 >= time) + I(duration <= 30):g", {"time": [6.1], "duration": [30]}),
        ("np.where(time < 2, 0, np.where(time < 5, 1, 3))", {"time": [2, 5]}),
        ("I((time > 1) & (time <= 1.001) & (g == 1))", {"time": [1, 1.001]}),
        ("I(1 < time <= 2)", {"time": [1, 2]}),
        ("C(time.between(-2, 3.5))", {"time": [-2, 3.5]}),
        ("C(np.digitize(duration, [7, 30]))", {"duration": [7, 30]}),
        ("pd.cut(time, [0, 2, 4.5, np.inf])", {"time": [0, 2, 4.5]}),
        ("I(time / 365.25 > 2) + I(np.log(time) > 0) + I(time > 3 * 30)", {"time": [1, 90, 730.5]}),
        ("s(g, by=time > 4)", {"time": [4]}),
        ("s(time) + I(g > 0) + np.log(time)", {}),
    ],
)
def test_the_jumps_of_a_formula(formula, expected):
    assert px.GLM(formula).thresholds(["g"]) == expected


def test_steps_without_end_are_found_in_a_range():
    assert px.GLM("C(time // 365)").thresholds([], {"time": (1, 1000)}) == {"time": [365, 730]}
    assert px.GLM("C(np.floor(time / 0.4))").thresholds([], {"time": (0.1, 1)}) == {"time": [0.4, 0.8]}


def test_a_jump_that_differs_between_subjects_is_reported():
    with pytest.warns(px.DataWarning, match="add_covariates"):
        assert px.GLM("I(time > wait)").thresholds(["wait"]) == {}


@pytest.mark.parametrize(
    ("term", "clock"),
    [
        ("C(time > 2.1)", "forward"),
        ("np.where(0 < time < 2.1, 'early', 'late')", "forward"),
        ("I(2.1 >= duration)", "reset"),
        ("pd.cut(time, [0, 2.1, 9])", "forward"),
    ],
)
def test_rates_either_side_are_events_over_exposure(term, clock):
    times = np.random.default_rng(0).weibull(2, 300) * 3
    spells = px.from_competing_risks(pd.DataFrame({"t": times.clip(max=5), "e": times < 5}), time="t", event="e")
    found = px.HazardModel(px.GLM(term), px.Expander(clock=clock)).fit(spells).predict().hazard([2.09, 2.11])
    before = (times <= 2.1).sum() / times.clip(max=2.1).sum()
    after = ((times > 2.1) & (times < 5)).sum() / (times.clip(2.1, 5) - 2.1).sum()
    assert_allclose(found["estimate"], [before, after])
