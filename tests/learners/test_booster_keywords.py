"""Each keyword of a booster does what its library documents, on the user's features, or is refused."""

from functools import cache

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from lightgbm.basic import _ConfigAliases
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import simulated, values

KINDS = [px.LightGBM, px.XGBoost]
FIXED = {"early_stopping": False, "n_estimators": 12}


@cache
def spells():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, 1200))
    time = rng.exponential(np.exp(-np.sin(3 * a) - b - 2 * (a > 0) * (b > 0)))
    frame = pd.DataFrame({"t": time.clip(max=2), "e": (time < 2) * 1, "a": a, "b": b, "g": ["u", "v"] * 600})
    return px.from_competing_risks(frame, time="t", event="e")


def fit(learner):
    return px.HazardModel(learner, px.Expander(4), ["a", "b", "g"]).fit(spells())


def log_hazards(learner):
    """Return them by a, b and time."""
    grid = pd.MultiIndex.from_product([np.linspace(-0.9, 0.9, 9)] * 2, names=["a", "b"]).to_frame(index=False)
    return np.log(values(fit(learner).predict(grid.assign(g="u")).hazard([0.02, 1.5]))).reshape(9, 9, 2)


def rounds(learner):
    (booster,) = fit(learner).boosters_.values()
    return booster.current_iteration() if isinstance(learner, px.LightGBM) else booster.num_boosted_rounds()


def test_every_keyword_of_the_libraries_is_known_under_all_its_aliases():
    vocabulary = px.LightGBM.backend.vocabulary
    for main, aliases in _ConfigAliases._get_all_param_aliases().items():
        assert vocabulary.read(dict.fromkeys(aliases)) == {}
        assert len({vocabulary.main_names.get(name) for name in {main, *aliases} - {"early_stopping"}}) == 1
    assert vocabulary.read(dict.fromkeys(lgb.LGBMRegressor().get_params())) == {}
    assert px.XGBoost.backend.vocabulary.read(dict.fromkeys(xgb.XGBRegressor().get_params())) == {}


@pytest.mark.parametrize("kind", KINDS)
def test_rounds_under_an_alias_and_patience(kind):
    assert rounds(kind(nrounds=7, early_stopping=False)) == rounds(kind(nrounds=7, early_stopping_rounds=0)) == 7
    slow = {"eta": 0.002, "additive_start": False, "n_estimators": 30}
    assert rounds(kind(early_stopping_rounds=1, **slow)) < rounds(kind(early_stopping_rounds=25, **slow))


@pytest.mark.parametrize(
    ("kind", "same"),
    [
        (px.LightGBM, {"force_row_wise": True, "metric": "poisson", "use_missing": True, "tree_learner": None}),
        (px.LightGBM, {"monotone_constraints": [0, 0, 0], "interaction_constraints": "", "random_state": None}),
        (px.XGBoost, {"monotone_constraints": None, "eval_metric": ["poisson-nloglik"], "missing": np.nan, "seed": 0}),
    ],
)
def test_keywords_that_change_nothing(kind, same):
    assert_allclose(log_hazards(kind(**same, **FIXED)), log_hazards(kind(**FIXED)), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_sampling_rows_has_an_effect(kind):
    assert np.abs(log_hazards(kind(subsample=0.5, **FIXED)) - log_hazards(kind(**FIXED))).max() > 0.01


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("constraints", [{"a": 1}, (1, 0, 0), "(1,0,0)", "1,0,0"])
def test_monotone_constraints_hold_even_with_an_additive_start(kind, constraints):
    found = log_hazards(kind(monotone_constraints=constraints, additive_start=True, **FIXED))
    assert np.diff(found, axis=0).min() >= -1e-9
    assert (found[-1] - found[0]).min() > 0.3
    assert (found[:, -1] - found[:, 0]).min() > 0.3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("constraints", [[["a", "g"], ["b"]], [[0, 2]], "[0],[1,2]", "[[0], [1]]"])
def test_features_in_different_groups_do_not_interact(kind, constraints):
    found = log_hazards(kind(interaction_constraints=constraints, **FIXED))
    assert_allclose(np.diff(np.diff(found, axis=0), axis=1), 0, atol=1e-9)
    assert min(np.ptp(found, axis=0).min(), np.ptp(found, axis=1).min()) > 0.5


@pytest.mark.parametrize("kind", KINDS)
def test_a_clock_in_a_group_of_its_own_gives_proportional_hazards(kind):
    found = log_hazards(kind(interaction_constraints=[["time"], [0, 1]], **FIXED))
    assert np.ptp(found[..., 1] - found[..., 0]) < 1e-9
    assert np.abs(np.diff(np.diff(found, axis=0), axis=1)).max() > 0.1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lerning_rate": 0.1}, "'lerning_rate'. Did you mean 'learning_rate'"),
        ({"eta": 0.1, "learning_rate": 0.2}, "one setting"),
        ({"scale_pos_weight": 2}, "does not take"),
        ({"n_estimators": 0}, "at least 1"),
        ({"early_stopping": 10}, "True or False"),
        ({"early_stopping": False, "early_stopping_rounds": 5}, "contradicts"),
        ({"subsample": 2}, "cannot train"),
        ({"monotone_constraints": {"g": 1}}, "needs numbers"),
        ({"monotone_constraints": [0, 0, 1]}, "needs numbers"),
        ({"monotone_constraints": [0, 1, 0, 0]}, "4 values"),
        ({"monotone_constraints": {"a": 2}}, "-1, 0 or 1"),
        ({"monotone_constraints": {"time": 1}}, "names 'time'"),
        ({"interaction_constraints": [[0, 3]]}, "position 3"),
        ({"interaction_constraints": ["a", "b"]}, "list of lists"),
    ],
)
def test_keywords_that_both_refuse(kind, keywords, message):
    with pytest.raises(px.DataError, match=message):
        fit(kind(**keywords))


@pytest.mark.parametrize(
    "learner",
    [
        px.LightGBM(metric="l2"),
        px.LightGBM(use_missing=False),
        px.LightGBM(tree_learner="voting"),
        px.LightGBM(feature_contri=[1, 0, 1]),
        px.LightGBM(categorical_feature=[0]),
        px.XGBoost(eval_metric="rmse"),
        px.XGBoost(missing=0),
        px.XGBoost(booster="gblinear"),
    ],
    ids=repr,
)
def test_keywords_that_one_refuses(learner):
    with pytest.raises(px.DataError, match=f"does not take {next(iter(learner.get_params()))}"):
        fit(learner)


def test_positions_are_refused_beside_order_summaries():
    expander = px.Expander(4, history={"before": px.history.Previous()})
    with pytest.raises(px.DataError, match="Use names"):
        px.HazardModel(px.LightGBM(monotone_constraints=[1, 0]), expander, ["x", "z"]).fit(simulated())
