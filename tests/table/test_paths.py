"""Order summaries along observed paths."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import pexreduce as px
from pexreduce.history import Order, Path, PathIs, Previous, Summary, Visited, Visits
from tests.support import read, simulated, truncated

HISTORY = {
    "order": Order(1, 0),
    "is": PathIs([0, 1, 0]),
    "path": Path(),
    "back": Previous(2),
    "been": Visited(1),
    "visits": Visits(1, 2),
}


def test_summaries_along_a_path():
    spells = read("a,0,1,0,1 a,1,cens,1,2 a,1,0,2,3 a,0,1,3,4 a,1,0,4,5")
    table = px.stack(
        spells, history=HISTORY | {"own": Summary(0, lambda total, state: total + state, float)}
    ).sort_values("start")
    assert {name: table[name].tolist() for name in [*HISTORY, "own"]} == {
        "order": ["0", "0>1", "0>1", "0>1", "0>1"],
        "is": [0, 0, 0, 1, 0],
        "path": ["0", "0>1", "0>1", "0>1>0", "0>1>0>1"],
        "back": ["none", "none", "none", 0, 1],
        "been": [0, 1, 1, 1, 1],
        "visits": [0, 1, 1, 1, 2],
        "own": [0, 1, 1, 1, 2],
    }


def test_a_repeated_event_restarts_the_clock_and_extends_the_path():
    table = px.expand(
        read("a,0,0,0,3 a,0,cens,3,4", repeats="event"), cuts=[0, 2, 4], clock="reset", history={"n": Visits(0, 5)}
    )
    assert table[["duration", "n", "event"]].to_numpy().tolist() == [[1, 1, 0], [3, 1, 1], [1, 2, 0]]


def test_history_is_never_invented():
    spells = read("late,1,2,3,4 late,2,3,4,5 first,0,1,2,5 gap,0,cens,0,1 gap,0,1,2,3")
    table = px.stack(spells, history={"path": Path(), "been": Visited(1)})
    assert table["path"].isna().tolist() == table["been"].isna().tolist() == [False, False, True, True, True]
    with pytest.raises(px.DataError, match=r"2 rows \(id 'gap', 'late'\).*entered="):
        px.expand(spells, clock="reset")
    assert px.stack(spells.assign(entered=[np.nan, np.nan, 0, 1, np.nan]), clock="reset")["start"].tolist() == [
        2,
        0,
        2,
        2,
        0,
    ]
    assert px.expand(truncated(simulated()), history={"back": Previous()})["back"].hasnans


@pytest.mark.parametrize("seed", range(5))
def test_later_events_never_change_an_earlier_row(seed):
    spells, moment = simulated(80, seed), 1.0 + seed
    options = {"cuts": np.arange(12), "clock": "both", "duration_cuts": [0, 0.5, 2, 20], "history": HISTORY}
    changed = spells[spells["start"] < moment].copy()
    changed.loc[changed["stop"] > moment, ["to_state", "stop"]] = [2, moment + 0.7]
    before, after = (
        px.expand(each, **options).query(f"stop <= {moment}").astype(object).reset_index(drop=True)
        for each in (spells, changed)
    )
    assert_frame_equal(before, after)
