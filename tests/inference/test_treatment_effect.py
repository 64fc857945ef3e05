import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import pexreduce as px
from tests.support import RECOVERY, abortion, prothr, reference, simulated, values

NAIVE = {"treatment_model": 0.5, "censoring_model": px.GLM("1")}


def rates(x, treat):
    risk = np.exp(x - 0.5 * treat)
    return {(0, 1): 0.3 * risk, (0, 2): 0.1 * risk, (1, 0): 0.3 + 0 * risk, (1, 2): 0.4 * risk}


@cache
def confounded(n=12_000):
    """A binary x raises the chance of treatment, the rates and censoring, which is also faster among the ill."""
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=n)
    people = pd.DataFrame({"x": x, "treat": (rng.random(n) < expit(2 * x - 1)) * 1})
    now, stays = people.assign(from_state=0, start=0.0).reset_index(names="id"), []
    while len(now):
        own, ill = rates(now["x"], now["treat"]), now["from_state"] == 1
        exits = [own[1, 0] * ill + own[0, 1] * ~ill, own[1, 2] * ill + own[0, 2] * ~ill, (0.1 + 0.5 * ill) * 2**now.x]
        waits = rng.exponential(1 / np.array(exits))
        target = np.choose(waits.argmin(axis=0), [1 - now["from_state"], 2, np.nan])
        stays.append(now := now.assign(to_state=target, stop=now["start"] + waits.min(axis=0)))
        now = now[now["to_state"] < 2].assign(from_state=lambda d: d["to_state"].astype(int), start=lambda d: d["stop"])
    return pd.concat(stays, ignore_index=True)


def truth(treat, outcome, time=2):
    total = 0
    for x in (0, 1):
        block = np.eye(6, k=3)  # the upper right block of its exponential is the integral of the probabilities
        for (source, target), rate in rates(x, treat).items():
            block[source, [source, target]] += -rate, rate
        total += expm(block * time)[0] / 2
    return total[:3] if outcome == "probability" else total[3:]


def glm(formula, **options):
    return px.HazardModel(px.GLM(formula), px.Expander(**{"cuts": 3} | options))


def errors(model, outcome="probability", **options):
    found = px.treatment_effect(model, confounded(), "treat", [2], contrast=None, outcome=outcome, **options)
    return np.abs(values(found) - np.append(truth(0, outcome), truth(1, outcome))) / values(found, "se")


@pytest.mark.parametrize("outcome", ["probability", "time_in_state"])
def test_it_is_right_if_the_rates_or_the_weights_are(outcome):
    assert errors(glm("1"), outcome, covariates="x", censoring_model=px.GLM("x")).max() < 3
    assert errors(glm("treat + x"), outcome, **NAIVE).max() < 3
    assert errors(glm("1"), outcome, **NAIVE).max() > 8


@pytest.mark.parametrize("contrast", ["difference", "ratio"])
def test_it_agrees_with_risk_regression(contrast):
    data = px.datasets.load_mgus2().dropna(subset=["hgb", "mspike"])
    data["cause"] = data["pstat"].where(data["pstat"] == 1, 2 * data["death"])
    found = px.treatment_effect(
        px.HazardModel(px.GLM("s(time) + sex + age + hgb")),
        px.from_competing_risks(data, time="ptime", event="cause"),
        "sex",
        [60.5, 120.5],
        contrast=contrast,
        treatment_model=LogisticRegression(C=1e9, solver="newton-cholesky"),
        censoring_model=px.GLM("age + hgb"),
        folds=1,
    ).query("state > 0")
    expected = reference("ate_mgus2").query("contrast == @contrast")
    assert (np.abs(values(found) - values(expected)) < 0.1 * values(expected, "se")).all()
    assert_allclose(found["se"], expected["se"], rtol=0.02)


@pytest.mark.parametrize("step", [0, 24])
def test_without_covariates_it_is_aalen_johansen_in_each_arm(step):
    data = px.datasets.load_mgus2().assign(weight=lambda d: 0.5 + d["id"] % 3)
    data["cause"] = data["pstat"].where(data["pstat"] == 1, 2 * data["death"])
    data["ptime"] = np.ceil(data["ptime"] / (step or 1)) * (step or 1)
    spells = px.from_competing_risks(data, time="ptime", event="cause", case_weight="weight")
    options = {"contrast": None, "folds": 1, "censoring_model": px.GLM("1")}
    for outcome, estimator in (("probability", px.aalen_johansen), ("time_in_state", px.time_in_state)):
        found = px.treatment_effect(
            glm("sex", cuts=20, step=step), spells, "sex", [48, 130], outcome=outcome, **options
        )
        expected = estimator(spells, [48, 130], by="sex", ci=0.95)
        assert_allclose(values(found), values(expected), rtol=1e-8)
        assert_allclose(found["se"], expected["se"], rtol=0.02)


@pytest.mark.parametrize(
    "options",
    [{"clock": "reset"}, {"clock": "both", "duration_cuts": 2}, {"history": {"ill": px.history.Visits(2, 2)}}],
    ids=["reset", "both", "history"],
)
def test_constant_rates_give_one_answer_on_every_clock(options):
    found, expected = (
        px.treatment_effect(glm("treat", **each), prothr(), "treat", [1000], **NAIVE) for each in (options, {})
    )
    assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]], atol=1e-4)


def test_a_booster_with_default_models_whatever_the_order_unit_and_labels():
    spells = simulated().assign(treat=lambda d: d["z"] > 2, x=lambda d: d["x"].where(d["id"] % 9 > 0))
    model = px.HazardModel(expander=px.Expander(5, transitions=RECOVERY), features=["treat", "x", "g"])
    found = px.treatment_effect(model, spells, "treat", [4, 1])
    assert list(found) == ["state", "time", "estimate", "se", "lower", "upper", "p_value"]
    assert (found["p_value"] > 0.005).all()  # z has no effect
    assert not hasattr(model, "expander_")
    other = spells.sample(frac=1, random_state=0).assign(
        start=lambda d: d["start"] * 64, stop=lambda d: d["stop"] * 64, treat=lambda d: np.where(d["treat"], "b", "a")
    )
    assert_allclose(values(px.treatment_effect(model, other, "treat", [256, 64])), values(found), atol=1e-3)


def test_covariates_are_those_at_baseline():
    spells = confounded().query("id < 500")
    leaking = spells.assign(x=spells["x"].where(spells["start"] == 0, spells["stop"]))
    found, expected = (px.treatment_effect(glm("treat + x"), each, "treat", 2, **NAIVE) for each in (leaking, spells))
    pd.testing.assert_frame_equal(found, expected)


def test_poor_overlap_is_reported():
    spells = simulated().assign(treat=lambda d: d["x"] > 0)
    with pytest.warns(px.DataWarning, match="Poor overlap"):
        px.treatment_effect(glm("treat + x"), spells, "treat", 2)
    with warnings.catch_warnings(action="error"):
        px.treatment_effect(glm("treat + z"), spells, "treat", 2)


@pytest.mark.parametrize(
    ("spells", "treatment", "options", "message"),
    [
        (abortion, "group", {}, "late entry"),
        (simulated, "g", {}, "two values"),
        (lambda: simulated().assign(ill=lambda d: d["from_state"]), "ill", {}, "fixed at baseline"),
        (prothr, "arm", {}, "lacks"),
        (prothr, "treat", {"times": 9000}, "followed beyond"),
        (prothr, "treat", {"contrast": "odds"}, "contrast="),
        (prothr, "treat", {"folds": 0}, "folds="),
        (prothr, "treat", {"treatment_model": 1.0}, "below 1"),
        (prothr, "treat", {"censoring_model": glm("1", clock="reset")}, "only cuts"),
    ],
)
def test_refusals(spells, treatment, options, message):
    with pytest.raises(px.DataError, match=message):
        px.treatment_effect(glm("1"), spells(), treatment, **{"times": 3} | options)
