"""Parquet files."""

import datetime
import shutil

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import pexreduce as px
from pexreduce.history import Order, Path, PathIs, Previous, Visited, Visits
from tests.io.format_1.make import frame as released_frame
from tests.support import ROOT, simulated

FORMAT_1 = ROOT / "tests" / "io" / "format_1"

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


def assert_reads_as(path, expected):
    assert_frame_equal(px.read_parquet(path), expected)
    assert_frame_equal(px.read_parquet(path, dask=True).compute().reset_index(drop=True), expected)


@pytest.mark.parametrize("name", ["file.parquet", "folder"])
def test_files_of_format_1_open(name):
    found, expected = px.read_parquet(FORMAT_1 / name), released_frame()
    assert_frame_equal(found.astype(object), expected.astype(object))
    assert [found[name].cat.categories.tolist() for name in ("state", "mixed")] == [[3, 2, 1], [1, 2, "none"]]
    assert found["grade"].cat.ordered


def test_any_categories_come_back(tmp_path):
    days = pd.Series(pd.date_range("2024-01-01", periods=12, freq="20D"))
    frame = pd.DataFrame(
        {
            "band": pd.cut(range(12), [0, 5, 10, 20, 30]),
            "third": pd.qcut(range(12), 3),
            "left": pd.cut(range(12), [0, 5, float("inf")], right=False),
            "season": pd.cut(days, pd.date_range("2023-12-31", periods=4, freq="QE")),
            "month": days.dt.to_period("M").astype("category"),
            "day": days.astype("category"),
            "date": pd.Categorical([datetime.date(2024, 1, 1), None] * 6),
            "truth": pd.Categorical([True, False] * 6),
        }
    )
    for name, each in (("file", frame), ("folder", dd.from_pandas(frame, npartitions=2))):
        px.to_parquet(each, tmp_path / name)
        assert_reads_as(tmp_path / name, frame)


def test_packed_columns_come_back_with_their_values(tmp_path):
    values = {"coded": ["a", "b", "a"], "lists": [[1], [2, 3], []], "bytes": [b"x", b"y", b"x"]}
    types = pa.schema(
        {"coded": pa.dictionary(pa.int8(), pa.string()), "lists": pa.list_(pa.int64()), "bytes": pa.binary(1)}
    )
    frame = pa.table(values, types).to_pandas(types_mapper=pd.ArrowDtype).assign(rare=pd.arrays.SparseArray([0, 0, 1]))
    px.to_parquet(frame, tmp_path / "file")
    assert pa.table(px.read_parquet(tmp_path / "file")).to_pydict() == values | {"rare": [0, 0, 1]}


def test_writing_a_folder_again_replaces_our_parts_and_nothing_else(tmp_path):
    folder, frame = shutil.copytree(FORMAT_1 / "folder", tmp_path / "folder"), released_frame()
    (folder / "notes.txt").write_text("mine")
    px.to_parquet(dd.from_pandas(frame, npartitions=12), folder)
    assert_reads_as(folder, frame)
    px.to_parquet(px.read_parquet(folder, dask=True).query("id > 3").repartition(npartitions=2), folder)
    assert_reads_as(folder, frame[4:].reset_index(drop=True))
    assert sorted(path.name for path in folder.iterdir()) == ["notes.txt", "part.0.parquet", "part.1.parquet"]

    pd.DataFrame({"other": [1]}).to_parquet(folder / "part.2.parquet")
    px.to_parquet(dd.from_pandas(frame, npartitions=4), folder)
    assert pd.read_parquet(folder / "part.2.parquet")["other"].tolist() == [1]
    with pytest.warns(px.DataWarning, match="part.2.parquet"):
        assert_reads_as(folder, frame)


def test_a_failed_write_leaves_the_folder_as_it_was(tmp_path):
    def fail_late(part):
        if 11 in part["id"].tolist():
            raise RuntimeError("lost")
        return part.assign(stop=-1.0)

    frame = dd.from_pandas(released_frame(), npartitions=3)
    px.to_parquet(frame, tmp_path.as_uri())
    with pytest.raises(RuntimeError, match="lost"):
        px.to_parquet(frame.map_partitions(fail_late), tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    assert_reads_as(tmp_path, released_frame())


def test_each_file_of_a_folder_has_its_own_levels(tmp_path):
    states, names = [[2, 3], [1, 2], [4, 4]], [["b", 1], ["a", "a"], ["c", "b"]]
    for number, state, name in zip((1, 2, 10), states, names, strict=True):
        px.to_parquet(pd.DataFrame({"state": state, "name": name}, dtype="category"), tmp_path / f"batch{number}")
    for found in (px.read_parquet(tmp_path), px.read_parquet(tmp_path, dask=True).compute()):
        assert found.to_dict("list") == {"state": [2, 3, 1, 2, 4, 4], "name": ["b", 1, "a", "a", "c", "b"]}
        assert found["state"].cat.categories.tolist() == [1, 2, 3, 4]
