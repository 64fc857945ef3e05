from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.api import families

import pexreduce as px
from tests.support import values

CUTS = [0, 0.5, 1, 2, 3]


@cache
def cohort(n=800):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(["a", "b"], n), "rate": rng.lognormal(-1, 1.5, n)})
    times = rng.exponential(1 / (frame["rate"] * np.exp(0.5 * frame["x"])))
    return frame.assign(t=times.clip(max=3), e=times < 3, w=rng.integers(1, 4, n))


def spells():
    return px.from_competing_risks(cohort(), time="t", event="e")


def fit(formula, data=None):
    return px.HazardModel(px.GLM(formula), px.Expander(CUTS)).fit(spells() if data is None else data)


@pytest.mark.parametrize(
    "offset", ["np.log(rate)", "np.log(time)", "np.log(rate) * (1 + time / 9)", "x", "np.log(rate) + 900"]
)
def test_a_fit_agrees_with_statsmodels_on_the_table(offset):
    model, table = fit(f"g + x + offset({offset})"), px.expand(spells(), cuts=CUTS)
    shift = 900 * ("900" in offset)
    known = np.log(table["exposure"]) + eval(offset, {"np": np}, dict(table.items())) - shift
    expected = smf.glm("event ~ g + x", table, family=families.Poisson(), offset=known).fit(tol=1e-12)
    assert list(model.summary()["term"]) == ["Intercept", "g[T.b]", "x"]
    assert_allclose(model.results_.params + np.array([shift, 0, 0]), expected.params, atol=1e-7)
    assert_allclose(model.results_.bse, expected.bse, rtol=1e-5)
    assert_allclose(model.test_terms()["statistic"], expected.tvalues[1:] ** 2, rtol=1e-5)
    assert_allclose(model.residuals(spells())["expected"], expected.fittedvalues.groupby(table["id"]).sum(), rtol=1e-6)
    assert_allclose(model.log_likelihood_, expected.llf - table["event"] @ np.log(table["exposure"]))
    assert model.edf_ == 3


def test_the_intercept_is_observed_over_expected_and_carries_into_predictions():
    data, model = cohort(), fit("offset(np.log(rate))")
    ratio, new = data["e"].sum() / (data["t"] @ data["rate"]), pd.DataFrame({"rate": [0.1, 2.0]})
    assert_allclose(np.exp(model.summary()["estimate"]), ratio)
    hazard = model.predict(new).cumulative_hazard([2], ci=0.95)
    assert_allclose(values(hazard), 2 * ratio * new["rate"])
    assert_allclose(np.log(hazard["upper"] / hazard["estimate"]), 1.959964 / np.sqrt(data["e"].sum()), rtol=1e-4)
    alone = fit("0 + offset(np.log(rate))")
    assert_allclose(values(alone.predict(new).survival([2])), np.exp(-2 * new["rate"]))


def at_visits():
    data = cohort().drop(columns="w")
    return px.from_intervals(
        data.assign(a=np.floor(data["t"]), b=np.where(data["e"], np.ceil(data["t"]), np.inf)), left="a", right="b"
    )


def in_steps():
    return px.from_competing_risks(cohort().assign(t=np.ceil(2 * cohort()["t"]) / 2), time="t", event="e")


@pytest.mark.parametrize("data", [spells, in_steps, at_visits, lambda: spells().rename(columns={"w": "case_weight"})])
def test_an_offset_of_a_column_in_the_model_only_moves_its_coefficient(data):
    plain, moved = fit("g + x", data()), fit("g + x + offset(2 * x)", data())
    assert_allclose(moved.summary()["estimate"], plain.summary()["estimate"] - [0, 0, 2], atol=1e-4)
    assert_allclose(moved.summary()["se"], plain.summary()["se"], rtol=1e-3)
    assert_allclose(moved.score(data()), plain.score(data()), rtol=1e-6)


def test_diagnostics_leave_the_offset_out():
    plain, moved = fit("s(time) + x + re(g)"), fit("s(time) + x + re(g) + offset(2 * x)")
    assert_allclose(*(each.test_proportionality(spells())["statistic"] for each in (plain, moved)), rtol=1e-3)
    assert_allclose(*(each.residuals(spells(), "score")["residual"] for each in (plain, moved)), atol=1e-4)


@pytest.mark.parametrize("baseline", ["interval", "s(time)"])
def test_the_likelihood_ratio_tests_a_coefficient_of_one(baseline):
    held, free = fit(f"{baseline} + x + offset(np.log(rate))"), fit(f"{baseline} + x + np.log(rate)")
    # The test takes smooths at their full size, and on four intervals that is a free baseline.
    row, test = fit("interval + x + np.log(rate)").summary().iloc[-1], px.likelihood_ratio_test(held, free)
    assert test["df"] == 1
    assert_allclose(test["lr_statistic"], ((row["estimate"] - 1) / row["se"]) ** 2, rtol=0.05)
    with pytest.raises(px.DataError, match="offsets"):
        px.likelihood_ratio_test(held, fit(f"{baseline} + x + g"))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("offset(np.log(rate * (x > 0)))", "-inf allows no event"),
        ("offset(np.log(x))", "missing values"),
        ("offset(g)", "one number"),
        ("g:offset(x)", "multiplies an offset"),
        ("offset(x, rate)", "not understood"),
        ("I(offset(x))", "inside another"),
        ("offset(1000 * rate)", "too wide a range"),
    ],
)
def test_bad_offsets_are_refused(formula, message):
    with pytest.raises(px.DataError, match=message):
        fit(formula)
