"""Folders of Parquet files: which files are ours, in what order, and how they are replaced."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any
from uuid import uuid4

from pexreduce.errors import DataError, require

METADATA_KEY = b"pexreduce"

_PART = re.compile(r"part\.\d+\.parquet")


@dataclass(frozen=True)
class Location:
    """A path or a URL."""

    path: str

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Location":
        path = os.fspath(path)
        return cls(path.rstrip("/") if "://" in path else os.path.abspath(os.path.expanduser(path)))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.path}/{name}")

    def resolve(self) -> tuple[Any, str]:
        """Return Arrow's file system, and the path within it."""
        fs = require("pyarrow.fs", "parquet")
        return fs.FileSystem.from_uri(self.path) if "://" in self.path else (fs.LocalFileSystem(), self.path)

    def is_file(self) -> bool:
        system, path = self.resolve()
        return bool(system.get_file_info(path).is_file)

    def is_folder(self) -> bool:
        system, path = self.resolve()
        return bool(system.get_file_info(path).type == require("pyarrow.fs", "parquet").FileType.Directory)

    def file_names(self) -> list[str]:
        """List a folder's visible files, with numbers in order: part.2 before part.10."""
        system, path = self.resolve()
        entries = system.get_file_info(require("pyarrow.fs", "parquet").FileSelector(path, allow_not_found=True))
        names = [entry.base_name for entry in entries if entry.is_file and not entry.base_name.startswith((".", "_"))]
        return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(30), name))

    def metadata(self) -> dict[str, Any] | None:
        """Return our metadata of a file: empty for another program's Parquet, and None for what is not Parquet."""
        system, path = self.resolve()
        try:
            found = require("pyarrow.parquet", "parquet").read_schema(path, filesystem=system).metadata or {}
        except require("pyarrow", "parquet").ArrowInvalid:
            return None
        metadata: dict[str, Any] = json.loads(found.get(METADATA_KEY, "{}"))
        return metadata


def replace_parts(folder: Location, write: Callable[[str], None]) -> None:
    """Have `write` fill a new folder, and put its files in the place of the parts that we wrote here before.

    Nothing is touched until all is written, so the frame may be read from this folder, and a failure loses nothing.
    """
    if folder.is_file():
        raise DataError(f"{folder.path} is a file, and a Dask frame is written as a folder. Choose another path.")
    system, root = folder.resolve()
    staging = f".pexreduce-{uuid4().hex}"
    system.create_dir(f"{root}/{staging}")
    try:
        write((folder / staging).path)
        present = folder.file_names()
        earlier = {name for name in present if _PART.fullmatch(name) and (folder / name).metadata()}
        others = set(present) - earlier
        free = (name for number in count() if (name := f"part.{number}.parquet") not in others)
        for written, name in zip((folder / staging).file_names(), free, strict=False):
            system.move(f"{root}/{staging}/{written}", f"{root}/{name}")
            earlier.discard(name)
        for name in earlier:
            system.delete_file(f"{root}/{name}")
    finally:
        system.delete_dir(f"{root}/{staging}")
