"""The package as a whole: its names, its imports and its manual."""

import ast
import re
import subprocess
import sys

import pytest

import pexreduce as px
from tests.support import ROOT, quietly, simulated

# A module belongs to the longest entry that begins its name.
LAYERS = [
    *(
        "core.types",
        "errors",
        "_runtime",
        "core.states",
        "history",
        "core",
        "datasets",
        "readers",
        "table",
        "panel",
        "solvers",
    ),
    *(
        "regression",
        "prediction",
        "storage",
        "expander",
        "learners",
        "inspection",
        "explanation",
        "model",
        "io",
        "inference",
        "metrics",
    ),
    *("competing_risks", "plots", "__init__"),
]


def layer_of(module):
    return LAYERS.index(max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), key=len))


def test_imports_point_one_way():
    for path in (ROOT / "pexreduce").rglob("*.py"):
        layer = layer_of(".".join(path.relative_to(ROOT / "pexreduce").with_suffix("").parts))
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        used = [module.removeprefix("pexreduce.") for module in modules if module.startswith("pexreduce.")]
        assert all(layer_of(each) <= layer for each in used), path


def test_no_two_files_share_a_name():
    names = [path.name for path in (ROOT / "pexreduce").rglob("*.py") if path.name != "__init__.py"]
    assert len(set(names)) == len(names)


def test_importing_loads_nothing_heavy():
    heavy = {"lightgbm", "xgboost", "statsmodels", "matplotlib", "dask", "formulaic"}
    code = f"import sys, pexreduce; print(*{heavy} & set(sys.modules))"
    assert (
        subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT
        ).stdout.strip()
        == ""
    )


def test_public_names_are_documented():
    assert sorted(re.findall(r"::: pexreduce\.(\w+)", (ROOT / "docs" / "api.md").read_text())) == sorted(px.__all__)
    for module in (px, px.metrics, px.history, px.datasets):
        assert all(">>>" in getattr(module, name).__doc__ for name in module.__all__ if callable(getattr(module, name)))


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("xgboost", "xgboost", lambda spells: px.HazardModel(px.XGBoost(), features=[]).fit(spells)),
        ("matplotlib.pyplot", "plot", px.plot_transitions),
        ("pyarrow.parquet", "parquet", lambda spells: px.to_parquet(spells, "unused")),
    ],
)
def test_a_missing_extra_is_named(module, extra, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        use(simulated(20))


PAGES = [
    path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))] if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_the_manual_s_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        quietly(exec, block, names)
    assert names["px"] is px
