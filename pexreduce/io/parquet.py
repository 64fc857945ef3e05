"""Spells and tables in Parquet, with their categories. Parquet itself keeps only text ones, and only those in use."""

import json
from os import PathLike
from typing import Any

import pandas as pd

from pexreduce._runtime.frames import level_codes
from pexreduce._runtime.parts import is_dask
from pexreduce.errors import DataError, require

_KEY = b"pexreduce"
FORMAT_VERSION = 1


def to_parquet(frame: Any, path: str | PathLike[str]) -> None:
    """Write a frame so that `read_parquet` returns it unchanged. The index is not kept.

    Any other program reads the file too, and finds each category's labels: as text if they mix numbers and text.

    Parameters
    ----------
    frame : DataFrame
        A pandas frame, for one file, or a Dask frame, for a folder.
    path : str or path
        Where to write.

    Examples
    --------
    >>> import tempfile
    >>> spells = px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     px.to_parquet(table := px.expand(spells), f"{folder}/table.parquet")
    ...     px.read_parquet(f"{folder}/table.parquet").equals(table)
    True
    """
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    if is_dask(frame):
        frame = frame.categorize(
            [name for name, dtype in frame.dtypes.items() if dtype == "category" and not frame[name].cat.known]
        )
    categories = {
        name: {
            "levels": dtype.categories.tolist(),
            "dtype": str(dtype.categories.dtype),
            "ordered": bool(dtype.ordered),
        }
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype)
        and all(isinstance(level, str | int | float) for level in dtype.categories.tolist())
    }
    metadata = {_KEY: json.dumps({"version": FORMAT_VERSION, "categories": categories}).encode()}
    mixed = {
        name: frame[name].cat.rename_categories(list(map(str, each["levels"])))
        for name, each in categories.items()
        if each["dtype"] == "object"
    }
    frame = frame.assign(**mixed) if mixed else frame
    if is_dask(frame):
        frame.to_parquet(path, write_index=False, custom_metadata=metadata, schema=None)
    else:
        table = arrow.Table.from_pandas(frame, preserve_index=False)
        parquet.write_table(table.replace_schema_metadata(table.schema.metadata | metadata), path)


def read_parquet(path: str | PathLike[str], *, dask: bool = False) -> Any:
    """Read a frame that `to_parquet` wrote.

    Parameters
    ----------
    path : str or path
        The file or folder.
    dask : bool, default False
        Return a Dask frame.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     px.to_parquet(pd.DataFrame({"state": pd.Categorical([2], [1, 2])}), f"{folder}/spells.parquet")
    ...     list(px.read_parquet(f"{folder}/spells.parquet")["state"].cat.categories)
    [1, 2]
    """
    metadata = require("pyarrow.dataset", "parquet").dataset(path).schema.metadata or {}
    stored = json.loads(metadata.get(_KEY, b'{"version": 1, "categories": {}}'))
    if stored["version"] > FORMAT_VERSION:
        raise DataError(f"{path} has format version {stored['version']}, which this pexreduce predates. Upgrade it.")
    dtypes = {
        name: pd.CategoricalDtype(pd.Index(each["levels"], dtype=each["dtype"]), each["ordered"])
        for name, each in stored["categories"].items()
    }
    if not dask:
        return _restore(pd.read_parquet(path), dtypes)
    with require("dask", "dask").config.set({"dataframe.convert-string": False}):
        frame = require("dask.dataframe", "dask").read_parquet(path)
        return frame.map_partitions(_restore, dtypes, meta=_restore(frame._meta, dtypes))


def _restore(frame: pd.DataFrame, dtypes: dict[str, pd.CategoricalDtype]) -> pd.DataFrame:
    restored = {}
    for name, dtype in dtypes.items():
        stored = dtype.categories.map(str) if dtype.categories.dtype == object else dtype.categories
        restored[name] = pd.Categorical.from_codes(level_codes(frame[name], stored.astype(object)), dtype=dtype)
    return frame.assign(**restored)
