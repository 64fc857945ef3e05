"""Contributions to log-rates, and partial dependence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import quietly, simulated, values


def wide(explained):
    return explained.pivot(index=["id", "transition", "time"], columns="feature", values="estimate")


@pytest.mark.parametrize("extra", [0, 6], ids=["all orders", "some orders"])
def test_a_glm_s_contributions_are_its_terms(extra):
    rng, names = np.random.default_rng(0), ["a", "b", *(f"x{k}" for k in range(extra))]
    data = pd.DataFrame(rng.normal(size=(300, len(names))), columns=names).assign(t=rng.exponential(size=300), dead=1)
    spells = px.from_competing_risks(data, time="t", event="dead", censored=[])
    model = px.HazardModel(px.GLM(" + ".join([*names, "a:b"]))).fit(spells)
    beta, new = model.summary().set_index("term")["estimate"], data[:5]
    found = wide(model.explain(new, [1], reference=dict.fromkeys(names, 0)))
    assert_allclose(found["baseline"], beta["Intercept"])
    for name in names:
        shared = beta["a:b"] * new["a"] * new["b"] / 2 * (name in ("a", "b"))
        assert_allclose(found[name], beta[name] * new[name] + shared, atol=1e-12)


@pytest.mark.parametrize(
    "learner", [px.LightGBM(), px.XGBoost(), px.GLM("s(time, by=g) + x + re(id)")], ids=["LightGBM", "XGBoost", "GLM"]
)
def test_contributions_sum_to_the_log_rate(learner):
    spells = simulated(200)
    model = px.HazardModel(learner, px.Expander(6), ["x", "z", "g"]).fit(spells)
    new = spells.drop_duplicates("id")[::-9]
    found = wide(model.explain(new, [1, 3]))
    rates = model.predict(new).hazard([1, 3]).set_index(["id", "transition", "time"])["estimate"]
    assert_allclose(found.sum(axis=1), np.log(rates[found.index]), atol=1e-12)
    assert_allclose(found["baseline"].groupby(["transition", "time"], observed=True).std(), 0, atol=1e-12)
    alone = wide(model.explain(new[:1], [1, 3]))
    assert_allclose(alone, found.loc[alone.index], atol=1e-12)


def test_a_booster_s_start_is_in_the_contributions():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=4000), "noise": rng.normal(size=4000), "dead": 1})
    data["t"] = rng.exponential(np.exp(-0.4 * data["x"]))
    spells = px.from_competing_risks(data, time="t", event="dead", censored=[])
    found = wide(px.HazardModel(features=["x", "noise"]).fit(spells).explain(data, [0.5])).abs().mean()
    assert_allclose(found[["x", "noise"]], [0.4 * np.sqrt(2 / np.pi), 0], atol=0.03)


def test_a_rate_of_zero_has_no_contributions():
    expander = px.Expander(1, transitions=[(0, 1), (0, 2), (1, 0), (1, 2), (1, 3)])
    model = quietly(px.HazardModel(px.GLM("x"), expander).fit, simulated(100))
    found = model.explain(pd.DataFrame({"x": [1.0]}), [1])
    assert values(found.query("transition == '1->3'")).tolist() == [-np.inf, 0]
    assert len(px.plot_explanation(found)) == 5
    with pytest.raises(px.DataError, match="reference cannot set 'y'"):
        model.explain(pd.DataFrame({"x": [1.0]}), [1], reference={"y": 0})


@pytest.mark.parametrize("feature", ["x", "g"])
def test_partial_dependence_is_the_mean_probability(feature):
    spells = simulated(100)
    model, new = px.HazardModel(px.GLM("x * g")).fit(spells), spells.drop_duplicates("id")
    found = model.partial_dependence(new, feature, [1, 2], from_state=0)
    assert found[feature].nunique() == {"x": 20, "g": 3}[feature]
    last = found[feature].iloc[-1]
    each = model.predict(new.assign(**{feature: last})).transition_probabilities([1, 2], from_state=0)
    assert_allclose(values(found)[-6:], values(each).reshape(len(new), 6).mean(axis=0))
    assert [ax.get_xlabel() for ax in px.plot_partial_dependence(found)] == [feature] * 3
