"""Polars and Arrow frames, in and out."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV

import pexreduce as px
from pexreduce._runtime.boundary import to_pandas
from tests.support import rows, simulated

MOVES = [("well", "ill"), ("well", "dead"), ("ill", "dead")]
LOG = rows("id,time,state,g a,0,well,u a,2,ill,u a,3,dead,u b,0,well,v b,1,dead,v c,0,well,u")


@pytest.fixture(params=["polars", "pyarrow"])
def convert(request):
    if request.param == "polars":
        return pytest.importorskip("polars").from_pandas
    return lambda frame: pa.Table.from_pandas(frame, preserve_index=False)


def test_spells_come_back_in_kind_and_keep_the_order_of_states(convert):
    spells = px.from_event_log(convert(LOG), end=5, transitions=MOVES)
    assert type(spells) is type(convert(LOG))
    summary = px.transition_summary(spells)
    assert type(summary) is type(spells)
    assert to_pandas(summary)["transition"].cat.categories.tolist() == ["well->ill", "well->dead", "ill->dead"]
    expected = px.from_event_log(LOG, end=5, transitions=MOVES)
    assert_frame_equal(to_pandas(spells).astype(object), expected.astype(object))


@pytest.mark.parametrize("labels", [{}, {2: "dead"}])
def test_numbered_and_mixed_states_survive_the_round_trip(convert, labels):
    frame = simulated(30)
    states = {name: frame[name].astype("Int64").astype(object).replace(labels) for name in ("from_state", "to_state")}
    frame = frame.assign(**states).astype(dict.fromkeys(states, "string"))
    found = to_pandas(px.transition_summary(px.from_spells(convert(frame))))
    assert_frame_equal(found.astype(object), px.transition_summary(px.from_spells(frame)).astype(object))


def test_problems_come_back_in_kind(convert):
    extract = convert(pd.DataFrame({"t": ["5", "n/a", "-2"], "e": [1, 0, 1]}))
    assert to_pandas(px.find_problems(extract, px.from_competing_risks, time="t", event="e"))["row"].tolist() == [1, 2]


def test_competing_risks_matches_columns_by_name_and_tunes_its_cuts(convert):
    data = px.datasets.load_mgus2().dropna(subset="hgb").head(200)
    X, y = data[["age", "hgb"]], pd.DataFrame({"event": data["death"], "duration": data["futime"]})
    estimator = px.CompetingRisks(px.GLM("time + age + hgb")).fit(convert(X), convert(y))
    expected = estimator.predict(np.asarray(X), [60])
    assert_allclose(estimator.predict(convert(data[["sex", "hgb", "age"]]), [60]), expected)
    with pytest.raises(px.DataError, match="Did you mean 'Age'"):
        estimator.predict(convert(X.rename(columns={"age": "Age"})))
    search = GridSearchCV(estimator, {"expander__cuts": [2, 5]}, cv=2, error_score="raise").fit(X, y)
    assert len(search.best_estimator_.model_.expander_.cuts_) == search.best_params_["expander__cuts"] + 1


def test_a_table_of_one_s_own_goes_there_and_back(convert):
    spells, new = px.from_spells(simulated(50).drop(columns=["z", "g"])), pd.DataFrame({"x": [0.0, 1.0]})
    expander, answers = px.Expander(3).fit(spells), []
    for kind in (convert, pd.DataFrame):
        data, grid = px.TrainingData(expander.transform(kind(spells)), ["x"]), expander.grid(kind(new))
        rates = data.to_rate(data.encode(grid)["x"], grid)
        answers.append(expander.to_hazards(kind(to_pandas(grid).assign(rate=rates))).cif([1], from_state=0))
    assert type(answers[0]) is type(convert(new))
    assert_allclose(to_pandas(answers[0])["estimate"], answers[1]["estimate"])
