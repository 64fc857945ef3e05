"""Excess rates over a known background."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.linear_model import PoissonRegressor
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import pexreduce as px
from tests.support import reference

LIFE = pd.DataFrame({"attained": [0, 70], "population": [0.05, 0.2]})
NEW = pd.DataFrame({"age": [68.0, 68.0], "x": [0, 1]})


@cache
def patients(n=3000):
    """The excess rate is 0.05 * 2^x."""
    rng = np.random.default_rng(0)
    age, x, draw = rng.integers(62, 76, n), rng.integers(0, 2, n), rng.exponential(size=n)
    young = (70 - age).clip(min=0)
    other = np.where(draw < 0.05 * young, draw / 0.05, young + (draw - 0.05 * young) / 0.2)
    t = np.minimum(other, rng.exponential(20 / 2.0**x))
    return pd.DataFrame({"age": age, "x": x, "t": t.clip(max=6), "dead": (t < 6) * 1, "w": rng.uniform(0.5, 2, n)})


def fit(learner, data=None, step=0, case_weight=None, **options):
    spells = px.from_competing_risks(
        patients() if data is None else data, time="t", event="dead", case_weight=case_weight
    )
    expander = px.Expander([0, 2, 4, 6], step=step, scales={"attained": px.Scale("age")}, lookups=[LIFE])
    return px.HazardModel(learner, expander, background={(0, 1): "population"}, **options).fit(spells), spells


def log_likelihoods(beta, data, step=0):
    age, x, t, dead = (data[name].to_numpy() for name in ("age", "x", "t", "dead"))
    excess, young = np.exp(beta[0] + beta[1] * x), np.minimum((70 - age).clip(min=0), t)
    rate = excess + np.where(young == t, 0.05, 0.2)
    return dead * np.log(np.expm1(rate) if step else rate) - excess * t - 0.05 * young - 0.2 * (t - young)


@pytest.mark.parametrize("step", [0, 1])
def test_the_glm_maximises_the_likelihood_and_has_its_observed_information(step):
    data = patients().assign(t=np.ceil(patients()["t"])) if step else patients()
    model, spells = fit(px.GLM("x"), data, step)
    loss = lambda beta: -log_likelihoods(beta, data, step).sum()  # noqa: E731
    best = minimize(loss, [-3, 0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-10})
    assert_allclose(model.summary()["estimate"], best.x, atol=1e-5)
    assert_allclose(model.summary()["se"], np.sqrt(np.linalg.inv(approx_hess(best.x, loss)).diagonal()), rtol=1e-4)
    assert_allclose([model.log_likelihood_, model.score(spells) * len(data)], -best.fun, rtol=1e-8)


def test_mgus2_agrees_with_relsurv():
    data = px.datasets.load_mgus2()
    data = data.assign(t=(data["futime"] - data["id"] % 10 / 10) / 12, age=data["age"] + 0.5, dxyr=data["dxyr"] + 0.5)
    life = px.datasets.load_survexp_us().rename(columns={"age": "attained"})
    scales = {"attained": px.Scale("age"), "year": px.Scale("dxyr")}
    expander = px.Expander([0, 1, 5, 40], scales=scales, lookups=[life.assign(rate=life["rate"] * 365.241)])
    model = px.HazardModel(px.GLM("0 + interval + sex"), expander, background={(0, 1): "rate"})
    own, theirs = model.fit(px.from_competing_risks(data, time="t", event="death")).summary(), reference("excess_mgus2")
    assert_allclose((own["estimate"] - theirs["estimate"]) / theirs["se"], 0, atol=0.02)
    assert_allclose(own["se"], theirs["se"], rtol=0.005)


def test_late_entry_is_a_later_origin():
    model, spells = fit(px.GLM("x"))
    late = spells[spells["stop"] > 1].assign(start=1.0)
    moved = late.assign(start=0.0, stop=late["stop"] - 1, age=late["age"] + 1)
    assert_allclose(*(model.fit(each).summary()[["estimate", "se"]] for each in (late, moved)), rtol=1e-6)


def test_case_weights_give_the_sandwich():
    data, (model, _) = patients(), fit(px.GLM("x"), case_weight="w")
    beta, weighted = model.summary()["estimate"].to_numpy(), lambda b: log_likelihoods(b, data) * data["w"].to_numpy()
    scores = approx_fprime(beta, weighted, centered=True)
    bread = np.linalg.inv(approx_hess(beta, lambda b: weighted(b).sum()))
    assert_allclose(scores.sum(axis=0), 0, atol=1e-4)
    assert_allclose(model.summary()["se"], np.sqrt((bread @ scores.T @ scores @ bread).diagonal()), rtol=1e-4)


def test_total_net_and_crude_probabilities_have_their_closed_forms():
    model, spells = fit(px.GLM("x"))
    excess = np.exp(model.summary()["estimate"].cumsum()).to_numpy()
    first, second = np.exp(-2 * (excess + 0.05)), np.exp(-3 * (excess + 0.2))
    assert_allclose(model.predict(NEW).survival([5])["estimate"], first * second)
    net = model.predict(NEW[["x"]], background="net").survival([5], ci=0.95)
    assert_allclose(net["estimate"], np.exp(-5 * excess))
    disease = excess * ((1 - first) / (excess + 0.05) + first * (1 - second) / (excess + 0.2))
    crude = model.predict(NEW, background="crude").cif([5], ci=0.95)
    assert crude["cause"].tolist() == [1, "1 (background)"] * 2
    assert_allclose(crude["estimate"], np.column_stack([disease, 1 - first * second - disease]).ravel())
    assert (crude["lower"] < crude["estimate"]).all()
    total, own = (model.predict(NEW, background=each).hazard([1], ci=0.95) for each in ("total", "net"))
    spread = [np.log(each["upper"] / each["estimate"]) * each["estimate"] for each in (total, own)]
    assert_allclose(*spread, rtol=1e-4)
    records = spells.head(1).assign(age=67.0, x=0, stop=1.0, to_state=None)
    assert_allclose(model.forecast(records, [5], background="crude")["estimate"][1], disease[0])


@pytest.mark.parametrize(
    "learner", [px.LightGBM(), PoissonRegressor(alpha=0, solver="newton-cholesky"), px.GLM("s(time) + x + re(age)")]
)
def test_any_learner_finds_the_excess(learner):
    model, _ = fit(learner, features=None if isinstance(learner, px.GLM) else ["x"])
    net = model.predict(patients()[["age", "x"]], background="net").survival([5], by="x")
    best = fit(px.GLM("x"))[0].predict(NEW, background="net").survival([5])
    assert_allclose(net["estimate"], best["estimate"], atol=0.015)
    assert_allclose(net["estimate"], np.exp([-0.25, -0.5]), atol=0.04)


def test_a_saved_model_keeps_its_life_table(tmp_path):
    model, _ = fit(px.GLM("x + attained"))
    model.save(tmp_path / "model.zip")
    before, after = (
        each.predict(NEW, background="crude").cif([5]) for each in (model, px.load(tmp_path / "model.zip"))
    )
    pd.testing.assert_frame_equal(before, after)


def test_reports_describe_the_excess():
    model, spells = fit(px.GLM("x"))
    ratio = model.hazard_ratio({"x": 1}, {"x": 0}, [1])
    assert_allclose(ratio[["estimate", "upper"]], model.summary()[["hazard_ratio", "upper"]][1:], rtol=1e-5)
    assert_allclose(model.residuals(spells)["residual"].sum(), 0, atol=1e-5)
    # With two intervals, a trend in the effect is an interaction, whose score and Wald tests nearly agree.
    wider = px.HazardModel(px.GLM("x * interval"), model.expander, background=model.background)
    wald = wider.set_params(expander__cuts=[0, 3, 6]).fit(spells).summary()["z"].iloc[-1] ** 2
    score = wider.set_params(learner=px.GLM("x + interval")).fit(spells).test_proportionality(spells)["statistic"][0]
    assert_allclose(score, wald, rtol=0.05)
    with pytest.raises(px.DataError, match="not the spells"):
        model.test_proportionality(spells[:100])


def test_without_any_excess_the_rate_is_the_background():
    data = patients().assign(population=np.where(patients()["x"], 0.1, 0.3))
    spells = px.from_competing_risks(data, time="t", event="dead")
    model = px.HazardModel(px.GLM("C(x)"), background={"0->1": "population"}).fit(spells)
    rate = data.query("x == 1").pipe(lambda own: own["dead"].sum() / own["t"].sum())
    assert_allclose(model.predict(NEW.assign(population=[0.3, 0.1])).hazard([1])["estimate"], [0.3, rate], rtol=1e-5)


def test_bad_backgrounds_are_refused():
    spells = px.from_competing_risks(patients(300), time="t", event="dead")
    for background, message in [("w", "must map"), ({(0, 1): "pop"}, "neither a lookup"), ({(0, 1): "b"}, "0 or more")]:
        with pytest.raises(px.DataError, match=message):
            px.HazardModel(px.GLM("1"), background=background).fit(spells.assign(b=-1))
    with pytest.warns(px.DataWarning, match="per unit of the spells' time"):
        px.HazardModel(px.GLM("1"), background={(0, 1): "w"}).fit(spells)
    with pytest.raises(px.DataError, match="needs a model fitted with"):
        px.HazardModel(px.GLM("1")).fit(spells).predict(background="net")


def test_a_background_in_another_unit_is_refused():
    spells = px.from_competing_risks(patients().assign(population=40.0), time="t", event="dead")
    with pytest.raises(px.DataError, match="per unit of the spells' time"):
        px.HazardModel(px.GLM("x"), background={"0->1": "population"}).fit(spells)
