"""Features as the frame that an outside estimator reads."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from pexreduce._runtime.frames import as_floats


def last_step(estimator: Any) -> tuple[Any, str]:
    """Return the estimator at the end of any pipelines, and the prefix of its fit arguments."""
    if not isinstance(estimator, Pipeline):
        return estimator, ""
    name, step = estimator.steps[-1]
    final, prefix = last_step(step)
    return final, f"{name}__{prefix}"


def columns_handled(estimator: Any, columns: Collection[str]) -> tuple[set[str], set[str]]:
    """Find the columns that a pipeline's transformers name, and those that it encodes by type or wholesale."""
    named, by_type = set(), set()
    for step in _steps(estimator):
        if isinstance(step, ColumnTransformer):
            for _, _, chosen in step.transformers:
                named |= {name for name in np.ravel(np.array(chosen, dtype=object)) if isinstance(name, str)}
                by_type |= set(columns) if callable(chosen) else set()
        elif type(step).__name__.endswith("Encoder"):
            by_type |= set(columns)
    return named & set(columns), by_type | (declared_categories(estimator) & set(columns))


def declared_categories(estimator: Any) -> set[str]:
    """Return the columns that CatBoost or scikit-learn's booster was told are categories."""
    params = last_step(estimator)[0].get_params() if hasattr(estimator, "get_params") else {}
    declared = params.get("cat_features", params.get("categorical_features", ()))
    return {name for name in declared if isinstance(name, str)} if is_list_like(declared) else set()


def is_from(estimator: Any, library: str) -> bool:
    """Tell whether the last step is one of a library's classes, without importing that library."""
    return any(each.__module__.partition(".")[0] == library for each in type(last_step(estimator)[0]).__mro__)


def as_numbers(frame: pd.DataFrame, kept: Collection[str] = (), drop_first: bool = False) -> pd.DataFrame:
    """Give each level of a category an indicator column, except in the columns that are `kept` as they are."""
    columns = {}
    for name, column in frame.items():
        if not isinstance(column.dtype, pd.CategoricalDtype):
            columns[name] = as_floats(column)
        elif name in kept:
            columns[name] = column.array
        else:
            codes = column.array.codes
            # Without the first level's indicator, a row of zeros would pass for that level.
            known = np.where(drop_first & (codes < 0), np.nan, 1.0)
            columns |= {
                f"{name}[{level}]": (codes == code) * known
                for code, level in enumerate(column.cat.categories)
                if code or not drop_first
            }
    return pd.DataFrame(
        {str(name): values for name, values in columns.items()}, index=pd.RangeIndex(len(frame)), copy=False
    )


def _steps(estimator: Any) -> Iterator[Any]:
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from _steps(step)
    else:
        yield estimator
