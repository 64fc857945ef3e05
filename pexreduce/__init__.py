"""Competing-risks and multi-state models through stacked Poisson tables."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

_HOMES = (
    "errors spells expander table.training nonparametric hazards.queries learners.glm "
    "learners.lightgbm learners.xgboost learners.single_event model inference resampling model_selection "
    "competing_risks diagnostics plots parquet"
).split()


def __getattr__(name: str) -> Any:
    if find_spec(f"pexreduce.{name}"):
        return import_module(f"pexreduce.{name}")
    problems = []
    for home in _HOMES:
        try:
            return getattr(import_module(f"pexreduce.{home}"), name)
        except AttributeError:
            pass
        except Exception as error:
            problems.append(f"{home}: {error!r}")
    raise AttributeError(f"{name} ({problems})")
