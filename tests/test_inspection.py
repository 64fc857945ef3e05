import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pexreduce as px
from tests.support import simulated, values

SPELLS = simulated()


def fit(formula, spells=SPELLS, **options):
    return px.HazardModel(px.GLM(formula), px.Expander(4, **options)).fit(spells)


@pytest.fixture(scope="module")
def model():
    return fit("time + x * g + z")


def test_a_ratio_needs_only_the_covariates_that_do_not_cancel(model):
    found = model.hazard_ratio({"z": 2}, {"z": 1}, [1])
    expected = model.summary().query("term == 'z'")
    assert_allclose(found[["estimate", "lower", "upper"]], expected[["hazard_ratio", "lower", "upper"]], rtol=1e-5)
    with pytest.raises(px.DataError, match="depends on 'g'"):
        model.hazard_ratio({"x": 1}, {"x": 0})
    with pytest.raises(px.DataError, match="reference lacks 'z'"):
        model.hazard_ratio({"z": 1}, {})


def test_a_ratio_takes_rows_of_the_data(model):
    first, second = SPELLS.iloc[0], SPELLS.iloc[-1]
    expected = model.hazard_ratio(*(row[["x", "z", "g"]].to_dict() for row in (first, second)), [1])
    for pair in ((first, second), (SPELLS.head(1), SPELLS.tail(1)), (first.to_dict(), second.to_dict())):
        assert_frame_equal(model.hazard_ratio(*pair, [1]), expected)
    older = model.hazard_ratio({"z": first["z"] + 1}, first, [1])
    assert_allclose(values(older), model.summary().query("term == 'z'")["hazard_ratio"])
    assert_frame_equal(model.hazard_ratio(SPELLS.head(1).assign(z=first["z"] + 1), SPELLS.head(1), [1]), older)


@pytest.mark.parametrize(
    "profile",
    [{"Z": 1}, pd.Series({"Z": 1}), {"x": 0, "g": "a", "z": 1, "weight": 2}, SPELLS.head(1).assign(Z=1)],
    ids=["dict", "series", "unused", "row"],
)
def test_a_ratio_refuses_unknown_names(model, profile):
    with pytest.raises(px.DataError, match=r"does not use '(Z|weight)'"):
        model.hazard_ratio(profile, SPELLS.head(1))


def test_a_grid_of_ratios(model):
    found = model.hazard_ratio({"z": [1, 2, 3]}, {"z": 2}, [1])
    slopes = values(model.summary().query("term == 'z'"))
    assert list(found) == ["z", "transition", "time", "estimate", "lower", "upper"]
    assert_allclose(values(found), np.exp(np.outer([-1, 0, 1], slopes)).ravel())
    assert_frame_equal(model.hazard_ratio(pd.DataFrame({"z": [1, 2, 3]}), {"z": 2}, [1]), found)


def test_transition_has_the_type_that_queries_give_it(model):
    dtype = model.predict(SPELLS.head(1)).hazard([1])["transition"].dtype
    for table in (model.summary(), model.smooth_summary(), model.term_effects("z")):
        assert table["transition"].dtype == dtype
    assert list(fit("transition + x").summary()["transition"].cat.categories) == [*dtype.categories, "all"]


def test_statsmodels_results_know_the_likelihood(model):
    assert model.results_.llf == model.log_likelihood_


@pytest.mark.parametrize(
    ("formula", "ratios", "constants"),
    [
        ("interval + x * g", ["x", "g[T.b]", "g[T.c]", "x:g[T.b]", "x:g[T.c]"], []),
        ("0 + g + x", ["x"], []),
        ("s(time, by=g) + x", ["x"], ["g[T.b]", "g[T.c]"]),
        ("s(time) + s(time, by=x) + z", ["z"], ["x"]),
    ],
)
def test_only_a_contrast_has_a_hazard_ratio(formula, ratios, constants):
    summary = fit(formula).summary().query("transition == '0->1'")
    assert summary.dropna(subset=["hazard_ratio", "lower", "upper"], how="all")["term"].tolist() == ratios
    assert summary.query("estimate_scale == 'log hazard ratio'")["term"].tolist() == ratios
    assert summary.query("estimate_scale == 'centring constant'")["term"].tolist() == constants
    assert_allclose(summary["estimate_upper"] - summary["estimate_lower"], 2 * 1.959964 * summary["se"], rtol=1e-6)
