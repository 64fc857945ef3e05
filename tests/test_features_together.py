"""Scales, lookups and backgrounds, crossed with tests, standardisation, explanations and saving."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

import pexreduce as px

LIFE_TABLE = pd.DataFrame({"attained": [40, 55, 60, 65, 70], "population": [0.01, 0.02, 0.025, 0.04, 0.05]})
BACKGROUND = {(0, 1): "population"}


def simulated():
    rng = np.random.default_rng(0)
    time = rng.exponential(4, 120)
    data = pd.DataFrame({"t": time.clip(max=6), "dead": time < 6, "x": rng.normal(size=120)})
    return px.from_competing_risks(data.assign(age=rng.uniform(50, 65, 120)), time="t", event="dead")


def fit(formula, background=None, cuts=None, spells=None):
    expander = px.Expander([0, 2, 4, 6], scales={"attained": px.Scale("age", cuts=cuts)}, lookups=[LIFE_TABLE])
    return px.HazardModel(px.GLM(formula), expander, background=background).fit(
        simulated() if spells is None else spells
    )


@pytest.mark.parametrize(
    ("smaller", "added", "options"),
    [
        ("x", "attained", {}),
        ("x", "population", {}),
        ("x + offset(np.log(population))", "attained", {}),
        ("x", "attained", {"background": BACKGROUND}),
        ("attained", "I(attained >= 62)", {"cuts": [62]}),
    ],
)
def test_the_likelihood_ratio_tests_a_term_that_splits_the_spells(smaller, added, options):
    small, large = fit(smaller, **options), fit(f"{smaller} + {added}", **options)
    statistic = 2 * (large.log_likelihood_ - small.log_likelihood_)
    assert list(px.likelihood_ratio_test(large, small)) == pytest.approx([statistic, 1, chi2.sf(statistic, 1)])


def test_the_likelihood_ratio_refuses_what_is_not_nested_on_a_scale():
    small = fit("x + attained")
    with pytest.raises(px.DataError, match="differ in background="):
        px.likelihood_ratio_test(small, fit("x + attained", BACKGROUND))
    with pytest.raises(px.DataError, match="the scale 'attained'"):
        px.likelihood_ratio_test(small, fit("x + attained + I(attained >= 62)"))
    with pytest.raises(px.DataError, match="different values of 'x'"):
        px.likelihood_ratio_test(small, fit("x", spells=simulated().eval("x = 2 * x")))


def test_a_missing_column_is_reported_among_the_users_own():
    with pytest.raises(px.DataError, match=r"lack 'age'.*The columns are 'x'\.$"):
        fit("x + attained").standardize(pd.DataFrame({"x": [0.0]}), {"x": [0, 1]}).survival([1])


def test_a_model_with_a_lookup_from_arrow_is_saved(tmp_path):
    lookup = pytest.importorskip("pyarrow").Table.from_pandas(LIFE_TABLE)
    model = fit("x + population").set_params(expander__lookups=[lookup]).fit(simulated())
    model.save(tmp_path / "model.zip")
    assert px.load(tmp_path / "model.zip").fit(simulated()).log_likelihood_ == model.log_likelihood_


@pytest.mark.parametrize(
    "rates", [{"background": "net"}, {"background": "crude"}, {"lookups": [LIFE_TABLE.assign(population=0.5)]}]
)
def test_explanations_take_a_scenario_and_a_kind_of_background(rates):
    model, subject = fit("x + attained", BACKGROUND), pd.DataFrame({"x": [1.0], "age": 60.0})
    hazards = model.predict(subject, **rates)
    explained = model.explain(subject, [3], **rates).groupby("transition", observed=True)["estimate"].sum()
    assert list(np.exp(explained)) == pytest.approx(list(hazards.hazard([3])["estimate"]))
    dependence = model.partial_dependence(subject, "x", [3], **rates)
    assert list(dependence["estimate"]) == pytest.approx(list(hazards.transition_probabilities([3])["estimate"]))
