"""Plain data as JSON and arrays.

Numbers, text, truth values, None and lists are themselves. Anything else is ``{kind: content}``. Arrays, frames and the
objects of `stored_classes` are written once each, in a list, and ``{"ref": position}`` stands for them, so that what
was shared stays shared. An entry refers only to earlier ones. The values of all arrays of one type lie in one pool.
"""

import datetime as dt
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.boundary import to_pandas
from pexreduce._runtime.frames import values_of
from pexreduce.errors import DataError
from pexreduce.storage.stored_classes import STORED, stored_as

_POOLED = "biufMm"  # the kinds of NumPy's types that hold no pointers and no text


def _name_of(dtype: Any) -> str:
    """Name a type in terms that every version of pandas has, with or without Arrow."""
    if isinstance(dtype, pd.ArrowDtype):
        dtype = dtype.numpy_dtype
    return "object" if dtype.kind in "OUS" else str(dtype)


def _index(values: Any, name: Any) -> pd.Index:
    return pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)


def _objects(shape: list[int], items: list[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _frame(index: pd.Index, names: list[Any], columns: list[Any]) -> pd.DataFrame:
    series = (pd.Series(each, index, dtype=each.dtype) for each in columns)
    return pd.DataFrame(dict(zip(names, series, strict=True)), index=index)


def _moment(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)


# The stored name, the types, their parts, and the way back from those. The first that fits is used.
_KINDS: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "scalar": (np.generic, lambda x: [np.array([x])], lambda array: array[0]),
    "float": (float, lambda x: [repr(x)], float),
    "tuple": (tuple, list, lambda *items: items),
    "set": ((set, frozenset), list, lambda *items: frozenset(items)),
    "dict": (Mapping, lambda x: [[key, value] for key, value in x.items()], lambda *pairs: dict(pairs)),
    "range": (range, lambda x: [x.start, x.stop, x.step], range),
    "decimal": (Decimal, lambda x: [str(x)], Decimal),
    "missing": (type(pd.NA) | type(pd.NaT), lambda x: [x is pd.NA], lambda is_na: pd.NA if is_na else pd.NaT),
    "moment": (dt.datetime, lambda x: [x.isoformat(), x.tzinfo and str(x.tzinfo)], _moment),
    "date": (dt.date, lambda x: [x.isoformat()], dt.date.fromisoformat),
    "timedelta": (dt.timedelta, lambda x: [pd.Timedelta(x).isoformat()], pd.Timedelta),
    "period": (pd.Period, lambda x: [str(x), x.freqstr], pd.Period),
    "interval": (pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "categories": (pd.CategoricalDtype, lambda x: [x.categories, x.ordered], pd.CategoricalDtype),
    "dtype": ((np.dtype, pd.api.extensions.ExtensionDtype), lambda x: [_name_of(x)], pd.api.types.pandas_dtype),
    "objects": (np.ndarray, lambda x: [list(x.shape), x.ravel().tolist()], _objects),
    "sparse": (
        sparse.csr_array,
        lambda x: [(x.data, x.indices, x.indptr), x.shape],
        lambda parts, shape: _checked(sparse.csr_array(parts, shape)),
    ),
    "categorical": (
        pd.Categorical,
        lambda x: [x.codes, x.dtype],
        lambda codes, dtype: pd.Categorical.from_codes(codes, dtype=dtype),
    ),
    "intervals": (
        pd.arrays.IntervalArray,
        lambda x: [x.left, x.right, x.closed],
        pd.arrays.IntervalArray.from_arrays,
    ),
    "column": (
        pd.api.extensions.ExtensionArray,
        lambda x: [list(x), _name_of(x.dtype)],
        lambda items, name: values_of(pd.Series(items, dtype=None if name == "object" else name)),
    ),
    "index": (pd.Index, lambda x: [values_of(x.to_flat_index()), x.name], _index),
    "series": (pd.Series, lambda x: [values_of(x), x.index, None, x.name], pd.Series),
    "frame": (pd.DataFrame, lambda x: [x.index, list(x), [values_of(each) for _, each in x.items()]], _frame),
}


def _checked(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix.check_format()  # products trust its indices
    return matrix


class Writer:
    """Collects the entries, the pools and the boosters' own files."""

    def __init__(self) -> None:
        self.entries: list[Any] = []
        self.files: dict[str, str] = {}
        self._pools = defaultdict[str, list[np.ndarray]](list)
        self._sizes = defaultdict[str, int](int)
        self._written: dict[int, tuple[int, Any]] = {}  # holding each value keeps its id its own

    @property
    def values(self) -> list[Any]:
        return [value for _, value in self._written.values()]

    @property
    def pools(self) -> dict[str, np.ndarray]:
        return {name: np.concatenate(arrays) for name, arrays in self._pools.items()}

    def write(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) in (str, np.str_):
            return str(value)
        if isinstance(value, list):
            return [self.write(each) for each in value]
        if isinstance(value, tuple | dict) and not stored_as(value):
            return self._content(value)
        if id(value) not in self._written:
            self.entries.append(self._content(to_pandas(value)))
            self._written[id(value)] = len(self.entries) - 1, value
        return {"ref": self._written[id(value)][0]}

    def _content(self, value: Any) -> dict[str, Any]:
        if name := stored_as(value):
            fields = STORED[name].fields_of(value)
            if suffix := STORED[name].own_format:
                self.files[path := f"boosters/{len(self.files)}.{suffix}"] = fields.pop("text")
                return {name: {"text": {"file": path}}}
            return {name: {field: self.write(each) for field, each in fields.items()}}
        if isinstance(value, np.ndarray) and value.dtype.kind in _POOLED:
            pool, order = value.dtype.name, "F" if np.isfortran(value) else "C"
            self._pools[pool].append(value.ravel(order))  # type: ignore[arg-type]
            self._sizes[pool] += value.size
            return {"array": [pool, self._sizes[pool] - value.size, list(value.shape), order]}
        for kind, (types, parts, _) in _KINDS.items():
            if isinstance(value, types):
                return {kind: self.write(parts(value))}
        raise DataError(
            f"{getattr(value, '__name__', type(value).__name__)!r} is not plain data, so only pickle could store it. "
            "Use px.GLM, px.LightGBM or px.XGBoost with plain values as keywords, the order summaries of px.history, "
            "and text or numbers as labels. Or store the model with joblib.dump, for these very versions of all "
            "libraries and for readers who trust the file."
        )


class Reader:
    """Builds the entries in order. `read_file` gives the text of a booster's own file."""

    def __init__(self, entries: list[Any], pools: Mapping[str, np.ndarray], read_file: Callable[[str], str]) -> None:
        self._pools, self._read_file = pools, read_file
        self._entries: list[Any] = []
        self.values: list[Any] = []  # every object of a stored class
        for entry in entries:
            self._entries.append(self.read(entry))

    def read(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.read(each) for each in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "ref":
            return self._entries[content]
        if kind == "file":
            return self._read_file(content)
        if kind == "array":
            pool, first, shape, order = content
            return self._pools[pool][first : first + math.prod(shape)].copy().reshape(shape, order=order)
        if kind in _KINDS:
            return _KINDS[kind][2](*self.read(content))
        if kind not in STORED:
            raise DataError(f"It holds an object of the unknown kind {kind!r}.")
        self.values.append(STORED[kind].build({field: self.read(each) for field, each in content.items()}))
        return self.values[-1]
