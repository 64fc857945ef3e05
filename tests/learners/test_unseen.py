"""Levels and gaps that the fit never saw."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import quietly, simulated, values


def postcodes(n=3000):
    rng = np.random.default_rng(0)
    code = rng.zipf(1.3, n) % 400
    time = rng.exponential(np.exp(-rng.normal(0, 0.5, 400)[code]))
    data = pd.DataFrame({"t": time.clip(max=1), "dead": (time < 1) * 1, "postcode": np.char.add("P", code.astype(str))})
    return px.from_competing_risks(data, time="t", event="dead")


@pytest.mark.parametrize("learner", [px.GLM("postcode"), px.LightGBM()], ids=["GLM", "LightGBM"])
def test_a_new_postcode_gets_the_overall_rate(learner):
    spells = postcodes()
    model = px.HazardModel(learner, px.Expander(1), ["postcode"]).fit(spells)
    rates = values(model.predict(pd.DataFrame({"postcode": ["new", "P1", "newer"]})).hazard([0.5]))
    assert_allclose(rates[[0, 2]], spells["to_state"].notna().sum() / spells["stop"].sum(), rtol=0.05)
    assert_allclose(rates[1], values(model.predict(pd.DataFrame({"postcode": ["P1"]})).hazard([0.5])))
    assert np.isfinite(model.score(spells.assign(postcode="new")))
    with pytest.raises(px.DataError, match="missing values"):
        model.predict(pd.DataFrame({"postcode": [None]}))


@pytest.mark.parametrize("formula", ["g", "C(g)", "g * interval"])
def test_typical_is_the_mean_by_exposure_with_the_pooled_error(formula):
    spells, new = simulated(), pd.DataFrame({"g": ["d", None]})
    one = px.Expander(1 if formula != "g * interval" else [0, 8])
    typical = px.HazardModel(px.GLM(formula), one, unseen="typical").fit(spells).predict(new)
    pooled = px.HazardModel(px.GLM("1"), one).fit(spells).predict(new)
    pd.testing.assert_frame_equal(typical.hazard([1], ci=0.9), pooled.hazard([1], ci=0.9), rtol=2e-3)
    pd.testing.assert_frame_equal(
        *(each.transition_probabilities([2], ci=0.9) for each in (typical, pooled)), rtol=2e-3
    )


def test_typical_fills_a_number_with_the_median():
    spells = simulated(301)
    model = px.HazardModel(px.GLM("x + g"), unseen="typical").fit(spells)
    median, alive = spells.drop_duplicates("id")["x"].median(), spells.head(20).assign(g="d")
    pd.testing.assert_frame_equal(*(model.forecast(alive.assign(x=x), [1], extrapolate=True) for x in (None, median)))
    with pytest.raises(px.DataError, match="never saw"):
        model.residuals(alive)


def test_typical_takes_a_missing_level_of_a_random_effect_for_a_new_one():
    model = px.HazardModel(px.GLM("re(postcode)"), px.Expander(1), unseen="typical").fit(postcodes(300))
    rates = values(quietly(model.predict, pd.DataFrame({"postcode": [None, "new"]})).hazard([0.5]))
    assert rates[0] == rates[1]


def test_elsewhere_a_new_level_raises():
    spells, new = postcodes(300), pd.DataFrame({"postcode": ["new"], "g": "d"})
    twice = pd.concat([spells, spells.assign(id=spells["id"] + 300)])
    for formula, unseen, data in [
        ("g", "auto", simulated()),
        ("postcode", "auto", twice),
        ("postcode", "raise", spells),
        ("re(postcode)", "raise", spells),
    ]:
        model = quietly(px.HazardModel(px.GLM(formula), px.Expander(1), unseen=unseen).fit, data)
        with pytest.raises(px.DataError, match="never saw"):
            model.predict(new)
    with pytest.raises(px.DataError, match="unseen='mean'"):
        px.HazardModel(unseen="mean").fit(spells)
