"""The table as a booster's input."""

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import ARMS, prothr, values


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_training_data_for_ones_own_booster(library):
    found = []
    for unit in (1, 86400):
        spells = prothr().assign(
            start=lambda d, unit=unit: d["start"] * unit, stop=lambda d, unit=unit: d["stop"] * unit
        )
        expander = px.Expander(10)
        table, grid = expander.fit_transform(spells), expander.grid(ARMS)
        data = px.TrainingData(table, features=["treat"])
        if library == "lightgbm":
            booster = lgb.train(
                {"objective": "poisson", "verbose": -1, "num_leaves": 4},
                lgb.Dataset(data.X, data.y, init_score=data.offset),
            )
            scores = [booster.predict(data.encode(each), raw_score=True) for each in (table, grid)]
        else:
            booster = xgb.train(
                {"objective": "count:poisson", "base_score": 1, "max_depth": 2},
                xgb.DMatrix(data.X, data.y, base_margin=data.offset, enable_categorical=True),
                30,
            )
            scores = [
                booster.predict(xgb.DMatrix(data.encode(each), enable_categorical=True), output_margin=True)
                for each in (table, grid)
            ]
        expected = (
            (data.to_rate(scores[0], table) * table["exposure"]).groupby(table["transition"], observed=True).sum()
        )
        assert_allclose(expected, px.transition_summary(spells)["events"], rtol=0.05)
        found.append(
            values(
                expander.to_hazards(grid.assign(rate=data.to_rate(scores[1], grid))).cif([1000 * unit], from_state=1)
            )
        )
    assert_allclose(*found, atol=1e-5)
    assert len(np.unique(data.groups)) == 488


def test_training_data_refuse_what_would_mislead():
    table = px.expand(prothr(), cuts=5)
    for frame, features, message in [
        (table, None, "features="),
        (table, ["exposure"], "leak"),
        (table.drop(columns="exposure"), [], "exposure"),
        (table.assign(exposure=0.0), [], "positive"),
        (table.assign(event=0), [], "no events"),
    ]:
        with pytest.raises(px.DataError, match=message):
            px.TrainingData(frame, features)
    with pytest.raises(px.DataError, match="never saw"):
        px.TrainingData(table, "all").encode(table.assign(treat="Aspirin"))
