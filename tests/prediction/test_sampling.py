"""Drawing paths."""

import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal

import pexreduce as px
from pexreduce.prediction import sampling
from tests.support import RECOVERY, stated

UNEVEN = np.array([0, 0.013, 0.2, 0.9, 1.1, 3.7, 10])


def expander_for(clock, transitions, cuts=UNEVEN, history=None):
    return px.Expander(cuts, clock, cuts if clock == "both" else None, transitions, history)


def test_a_seed_gives_an_id_the_same_path_in_any_batch(monkeypatch):
    newdata = pd.DataFrame({"id": list("abcdefg"), "x": np.arange(7.0)})
    expander = expander_for("reset", RECOVERY)
    expected = stated(expander, 0.4, newdata).sample(9, random_state=3, from_state=0)
    monkeypatch.setattr(sampling, "BATCH_VALUES", 50)
    assert_frame_equal(stated(expander, 0.4, newdata.iloc[::-1]).sample(9, random_state=3, from_state=0), expected)
    assert_frame_equal(px.from_spells(expected, censored=None), expected)


def test_a_draw_does_not_depend_on_who_else_is_in_the_frame():
    expander = px.Expander([0, 50], transitions=[(0, 1), (1, 0)])
    for ids in (np.arange(-20, 20), np.array([f"p{each}" for each in range(40)])):
        everybody, some = (
            stated(expander, 0.4, pd.DataFrame({"id": own})).sample(9, random_state=3, from_state=0)
            for own in (ids, ids[5::7])
        )
        assert_frame_equal(everybody[everybody["id"].isin(ids[5::7])].reset_index(drop=True), some)
        assert everybody.groupby("id")["stop"].first().nunique() > 30
