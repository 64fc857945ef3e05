"""Models in files."""

import json
import os
import zipfile
from dataclasses import fields, is_dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import GridSearchCV

import pexreduce as px
from pexreduce.regression.encoders import Encoder
from pexreduce.storage.codec import Reader, Writer
from pexreduce.storage.stored_classes import STORED
from tests.storage.examples import EXAMPLES, answers, spells_of
from tests.support import quietly, simulated


@cache
def small():
    return px.HazardModel(px.GLM("np.log(z) + x + g")).fit(simulated(100))


def rewritten(path, change):
    """Copy a file with its JSON changed."""
    target = path.with_name("changed.zip")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name).decode()) if name == "model.json" else old.read(name))
    return target


@pytest.fixture
def saved(tmp_path):
    small().save(tmp_path / "model.zip")
    return tmp_path / "model.zip"


@pytest.mark.parametrize("name", ["transforms", "excess", "lightgbm", "bootstrap", "expander"])
def test_a_loaded_model_answers_as_the_saved_one(name, tmp_path):
    fitted = quietly(EXAMPLES[name], spells_of(name))
    fitted.save(tmp_path / "model")
    loaded = px.load(tmp_path / "model")
    pd.testing.assert_frame_equal(answers(loaded, name), answers(fitted, name), rtol=1e-12, atol=0)
    assert repr(loaded) == repr(fitted)
    assert {name.rpartition(".")[2] for name in zipfile.ZipFile(tmp_path / "model").namelist()} <= {
        "json",
        "npy",
        "txt",
    }


def test_the_table_lists_every_encoder_and_field():
    encoders = {each for each in Encoder.__subclasses__() if "diagnostics" not in each.__module__}
    assert encoders <= {stored.kind for stored in STORED.values()}
    for stored in STORED.values():
        if is_dataclass(stored.kind):
            listed = {*stored.attributes.values(), *stored.left_out.split()}
            assert {each.name for each in fields(stored.kind)} == listed, stored.path


def test_the_winner_of_a_search_is_saved(tmp_path):
    search = GridSearchCV(px.HazardModel(px.GLM("x")), {"expander__cuts": [2]}, cv=px.SubjectKFold(2))
    search.fit(simulated(100)).best_estimator_.save(tmp_path / "model")
    assert px.load(tmp_path / "model").score(simulated(100)) == search.score(simulated(100))


def test_values_keep_their_types():
    frame = pd.DataFrame(
        {
            "nullable": pd.array([1, None], "Int64"),
            "bands": pd.cut([1, 5], [0, 2, 9]),
            "dates": pd.to_datetime(["2020-01-01", None]),
            "zoned": pd.to_datetime(["2020-01-01", "2020-07-01"]).tz_localize("UTC"),
            "mixed": [1, "a"],
        }
    )
    plain = [np.float32(2), float("inf"), {(1, "a"): None}, pd.Timestamp("2020-03-01"), np.True_, range(3)]
    writer = Writer()
    root = json.dumps(writer.write([frame, plain]))
    found = Reader(json.loads(json.dumps(writer.entries)), writer.pools, None).read(json.loads(root))
    pd.testing.assert_frame_equal(found[0], frame)
    assert [(type(each), each) for each in found[1]] == [(type(each), each) for each in plain]


def test_reports_need_no_subjects_but_one_test_does(saved):
    model, loaded = small(), px.load(saved)
    for report in ("summary", "test_terms"):
        pd.testing.assert_frame_equal(getattr(loaded, report)(), getattr(model, report)())
    pd.testing.assert_frame_equal(*(each.hazard_ratio({"x": 1}, {"x": 0}, [1]) for each in (loaded, model)))
    with pytest.raises(px.DataError, match="loaded from a file"):
        px.likelihood_ratio_test(px.HazardModel(px.GLM("x")).fit(simulated(100)), loaded)


@pytest.mark.parametrize("learner", [px.GLM("s(x) + np.log(z)"), px.LightGBM()], ids=["GLM", "LightGBM"])
def test_no_subject_s_record_is_stored(learner, tmp_path):
    spells = simulated(300).assign(id=lambda frame: "patient " + frame["id"].astype(str))
    px.HazardModel(learner, features=["x", "z"]).fit(spells).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        text, numbers = archive.read("model.json").decode(), np.load(archive.open("arrays/float64.npy"))
    assert "patient" not in text
    for name in ("x", "z"):  # the median, the extremes and the knots are some subject's value
        assert sum(value in numbers or repr(value) in text for value in spells[name].unique().tolist()) <= 12


@pytest.mark.parametrize(
    "code",
    [
        "open('marker', 'w')",
        "np.save('marker', _0)",
        "_0.to_csv('marker')",
        "[_0.to_csv][0]('marker')",
        "_0.__class__",
        "__import__('os').mkdir('marker')",
        "(lambda: _0)()",
        "[each for each in _0]",
        "_0} + {open('marker', 'w')",
        "np.where(_0 == '} + {_0', 1, 0)",
        "center(_0, _state=_0)",
    ],
)
def test_a_file_may_hold_only_formula_functions(code, saved, monkeypatch):
    monkeypatch.chdir(saved.parent)
    in_formula = code.replace("_0", "z")
    for old, new in (('"code":"np.log(_0)"', f'"code":"{code}"'), ("np.log(z) + x", f"I({in_formula}) + x")):
        with pytest.raises(px.DataError, match="Cannot load"):
            px.load(rewritten(saved, lambda text, old=old, new=new: text.replace(old, new)))
    assert not list(saved.parent.glob("marker*"))


def test_damaged_and_later_files_are_named(saved):
    whole = saved.read_bytes()
    with pytest.raises(px.DataError, match=r"format version 99.*Upgrade"):
        px.load(rewritten(saved, lambda text: json.dumps(json.loads(text) | {"format_version": 99})))
    with pytest.raises(px.DataError, match="unknown kind"):
        px.load(rewritten(saved, lambda text: text.replace('{"axis":', '{"os:system":')))
    flipped = [whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :] for at in (200, len(whole) // 2)]
    for content in (b"", b"not a zip", whole[: len(whole) // 2], *flipped):
        saved.write_bytes(content)
        with pytest.raises(px.DataError, match="damaged"):
            px.load(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(_):
        raise OSError("no space")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        px.HazardModel(px.GLM("1")).fit(simulated(100)).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_what_needs_pickle_is_refused(tmp_path):
    own = px.history.Summary(0, lambda count, state: min(count + 1, 2), int)
    for model in (px.HazardModel(PoissonRegressor(alpha=0), features=[]), px.Expander(history={"moves": own})):
        with pytest.raises(px.DataError, match=r"only pickle.*joblib\.dump"):
            model.fit(simulated(100)).save(tmp_path / "model")
    with pytest.raises(px.DataError, match="Compute that term as a column"):
        px.HazardModel(px.GLM("I(z.apply(np.sqrt))")).fit(simulated(100)).save(tmp_path / "model")
    with pytest.raises(NotFittedError):
        px.HazardModel().save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
