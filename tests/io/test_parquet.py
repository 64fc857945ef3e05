"""Parquet files."""

import pandas as pd
from pandas.testing import assert_frame_equal

import pexreduce as px
from pexreduce.history import Order, Path, PathIs, Previous, Visited, Visits
from tests.support import simulated

HISTORY = {
    "order": Order(1, 0),
    "is": PathIs([0, 1, 0]),
    "path": Path(),
    "back": Previous(2),
    "been": Visited(1),
    "visits": Visits(1, 2),
}


def test_parquet_returns_what_it_was_given(tmp_path):
    spells = px.from_spells(
        simulated(30).assign(id=lambda d: "p" + d["id"].astype(str), n=pd.array([1], dtype="Int64")[0])
    )
    table = px.expand(spells, cuts=[0, 1, 9, 20], history=HISTORY)
    for frame in (spells, table, table.head(0)):
        px.to_parquet(frame, tmp_path / "frame.parquet")
        assert_frame_equal(px.read_parquet(tmp_path / "frame.parquet"), frame)
