"""Spells and tables in Parquet, with their categories."""

import json
from functools import partial
from itertools import groupby
from os import PathLike
from typing import Any

import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.parts import is_dask
from pexreduce.errors import DataError, counted, listing, require, warn
from pexreduce.io.categories import StoredCategories, common_dtype, is_stored_as_text, read_categories, write_categories
from pexreduce.io.folders import METADATA_KEY, Location, replace_parts

FORMAT_VERSION = 1


@any_frame
def to_parquet(frame: Any, path: str | PathLike[str]) -> None:
    """Write a frame so that `read_parquet` returns it unchanged. The index is not kept.

    Any other program reads the file too, and finds each category's labels: as text if they are intervals, or
    mix numbers and text. Sparse columns, and Arrow's dictionaries and lists, come back as plain columns.

    Parameters
    ----------
    frame : DataFrame
        A pandas frame, for one file, or a Dask frame, for a folder.
    path : str or path
        Where to write. In a folder, the parts that this function wrote before are replaced, and other files stay.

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
    place = Location.of(path)
    frame = frame.astype(
        {name: plain for name, dtype in frame.dtypes.items() if (plain := _plain_type(dtype)) is not None}
    )
    if is_dask(frame):
        unknown = [name for name, dtype in frame.dtypes.items() if dtype == "category" and not frame[name].cat.known]
        frame = frame.categorize(unknown)
    metadata = {METADATA_KEY: json.dumps({"version": FORMAT_VERSION} | write_categories(frame.dtypes)).encode()}
    as_text = [
        name
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype) and is_stored_as_text(dtype.categories)
    ]
    if is_dask(frame):
        frame = frame.map_partitions(_with_text_levels, as_text)
        replace_parts(place, lambda to: frame.to_parquet(to, write_index=False, custom_metadata=metadata, schema=None))
    elif place.is_folder():
        replace_parts(place, lambda to: to_parquet(frame, f"{to}/part.0.parquet"))
    else:
        table = arrow.Table.from_pandas(_with_text_levels(frame, as_text), preserve_index=False)
        system, file = place.resolve()
        parquet.write_table(table.replace_schema_metadata(table.schema.metadata | metadata), file, filesystem=system)


def _plain_type(dtype: Any) -> Any:
    """Return a type for the same values, if pandas could not write this one or read it back."""
    if isinstance(dtype, pd.SparseDtype):
        return dtype.subtype
    if isinstance(dtype, pd.ArrowDtype):
        stored = dtype.pyarrow_dtype
        if str(stored).startswith("dictionary"):
            return pd.ArrowDtype(stored.value_type)
        if stored.num_fields or str(stored).startswith("fixed_size"):
            return object
    return None


def _with_text_levels(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return frame.assign(**{name: frame[name].cat.rename_categories(str) for name in names})


def read_parquet(path: str | PathLike[str], *, dask: bool = False) -> Any:
    """Read a frame that `to_parquet` wrote.

    Parameters
    ----------
    path : str or path
        A file, or a folder. Its files are read in the order of their names and numbers, each with its own levels.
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
    files = _files(Location.of(path))
    if (version := max(metadata.get("version", 1) for _, metadata in files)) > FORMAT_VERSION:
        raise DataError(f"{path} has format version {version}, which this pexreduce predates. Upgrade it.")
    runs = [
        ([file for file, _ in alike], read_categories(metadata))
        for metadata, alike in groupby(files, key=lambda file: file[1])
    ]
    dtypes = {
        name: common_dtype([stored[name].dtype for _, stored in runs if name in stored])
        for name in set().union(*(stored for _, stored in runs))
    }
    if not dask:
        frames = [_restore(pd.read_parquet(file), stored, dtypes) for run, stored in runs for file in run]
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
    dd, make_meta = require("dask.dataframe", "dask"), require("dask.dataframe.utils", "dask").make_meta
    with require("dask", "dask").config.set({"dataframe.convert-string": False}):
        frames = []
        for run, stored in runs:
            frame = dd.read_parquet(run if len(run) > 1 else run[0])
            restore = partial(_restore, stored=stored, dtypes=dtypes)
            frames.append(frame.map_partitions(restore, meta=restore(make_meta(frame))))
        return frames[0] if len(frames) == 1 else dd.concat(frames)


def _files(place: Location) -> list[tuple[str, dict[str, Any]]]:
    """List the files to read, with their metadata. A folder without any of ours is left to the Parquet reader."""
    if not place.is_folder():
        return [(place.path, place.metadata() or {})]
    found = {name: (place / name).metadata() for name in place.file_names()}
    if damaged := [name for name, metadata in found.items() if metadata is None and name.endswith(".parquet")]:
        raise DataError(f"Files in {place.path} are damaged or not Parquet ({listing(damaged)}). Remove or mend them.")
    ours = [((place / name).path, metadata) for name, metadata in found.items() if metadata]
    if not ours:
        return [(place.path, _shared_metadata(place))]
    if others := [name for name, metadata in found.items() if metadata == {}]:
        warn(f"Left out {counted(len(others), 'Parquet file')} that px.to_parquet did not write ({listing(others)}).")
    return ours


def _shared_metadata(folder: Location) -> dict[str, Any]:
    """Return the metadata of a folder that is read as a whole, such as one with a subfolder for each year."""
    fragments = require("pyarrow.dataset", "parquet").dataset(folder.path).get_fragments()
    found = {(fragment.physical_schema.metadata or {}).get(METADATA_KEY, b"{}") for fragment in fragments}
    if not found:
        raise DataError(f"There are no Parquet files in {folder.path}. Check the path.")
    if len(found) > 1:
        raise DataError(f"The subfolders of {folder.path} hold frames with different categories. Read each by itself.")
    metadata: dict[str, Any] = json.loads(found.pop())
    return metadata


def _restore(
    frame: pd.DataFrame, stored: dict[str, StoredCategories], dtypes: dict[str, pd.CategoricalDtype]
) -> pd.DataFrame:
    """Give a file's columns their own levels, and then those of the whole folder."""
    restored = {
        name: own.restore(frame[name]).set_categories(dtypes[name].categories, dtypes[name].ordered)
        for name, own in stored.items()
    }
    return frame.assign(**restored)
