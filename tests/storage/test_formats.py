"""Files that earlier versions wrote, under the oldest dependencies, with the answers that they gave then."""

import json
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from pexreduce.storage.stored_classes import STORED
from tests.storage.examples import answers
from tests.storage.make import FOLDER, layout

FILES = sorted(Path(__file__).parent.glob("format_*/*.zip"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_file_gives_the_answers_that_it_gave(path):
    loaded, expected = px.load(path), pd.read_csv(path.with_suffix(".csv"))
    found = answers(loaded, path.stem)
    assert list(found) == list(expected)
    if isinstance(loaded, px.Expander):
        assert found["path"].tolist() == expected["path"].astype(str).tolist()
        assert_allclose(found["exposure"], expected["exposure"])
    else:  # on the reset clock, probabilities are solved to within 1e-4
        assert_allclose(found["estimate"], expected["estimate"], atol=2e-4 if loaded.fitted_.spec.reset else 1e-9)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_the_libraries_read_their_own_boosters(library):
    boosters = px.load(FOLDER / f"{library}.zip").boosters_
    assert {type(each).__module__.partition(".")[0] for each in boosters.values()} == {library}


def test_predictions_do_not_need_xgboost(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    assert answers(px.load(FOLDER / "xgboost.zip"), "xgboost")["estimate"].between(0, 1).all()


def test_the_format_changes_only_with_its_version():
    assert layout() == json.loads((FOLDER / "layout.json").read_text()), "Raise FORMAT_VERSION, and run make.py."


def test_the_files_hold_every_stored_class():
    documents = [json.loads(zipfile.ZipFile(path).read("model.json")) for path in FOLDER.glob("*.zip")]
    assert set(STORED) - {kind for each in documents for entry in each["entries"] for kind in entry} == set()
