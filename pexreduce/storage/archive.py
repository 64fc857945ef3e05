"""One zip file: `model.json`, a `.npy` file for each type of array, and the boosters in their libraries' formats."""

import json
import os
import shutil
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np
from sklearn.exceptions import NotFittedError

from pexreduce.errors import DataError
from pexreduce.storage.codec import Reader, Writer
from pexreduce.storage.formula_guard import check_formula
from pexreduce.storage.stored_classes import FORMAT_VERSION, stored_as

_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, SyntaxError, RuntimeError, ArithmeticError, MemoryError)
_WRONG_CONTENT = (LookupError, ValueError, TypeError, AttributeError)


class Saving:
    """What gives a model and an expander their `save`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one zip file, for `pexreduce.load`. It holds no pickle, and no subject's record.

        Raises
        ------
        DataError
            For what only pickle could store, such as another library's estimator or your own function.
        """
        if not hasattr(self, "fitted_") and not hasattr(self, "spec_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit(spells) first.")
        _write(self, path)


def _write(fitted: Any, path: str | os.PathLike[str]) -> None:
    """Write beside the path and then rename, so that the path never holds half a file."""
    writer, target = Writer(), Path(path)
    document = {
        "format": "pexreduce",
        "format_version": FORMAT_VERSION,
        "written_by": import_module("pexreduce").__version__,
        "root": writer.write(fitted),
        "entries": writer.entries,
    }
    _check_formulas(writer.values)
    if target.is_dir() or not target.parent.is_dir():
        raise DataError(f"Cannot write {str(target)!r}. Name a file, in a folder that exists.")
    staged = target.with_name(f".{uuid4().hex}.partial")
    try:
        with staged.open("xb") as file:
            if target.exists():
                shutil.copymode(target, staged)
            with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr("model.json", json.dumps(document, allow_nan=False, separators=(",", ":")))
                for name, pool in writer.pools.items():
                    with archive.open(f"arrays/{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, pool, allow_pickle=False)
                for name, text in writer.files.items():
                    archive.writestr(name, text)
            file.flush()
            os.fsync(file.fileno())
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model or an expander that `save` wrote, in this or any earlier version of pexreduce.

    Nothing in the file is run except its formula, which may hold only arithmetic and formula functions.

    Parameters
    ----------
    path : str or Path
        The file.

    Returns
    -------
    HazardModel or Expander

    Examples
    --------
    >>> spells = px.from_competing_risks(pd.DataFrame({"t": [2, 6], "dead": [1, 0]}), time="t", event="dead")
    >>> path = getfixture("tmp_path") / "model.zip"
    >>> px.HazardModel(px.GLM("1")).fit(spells).save(path)
    >>> px.load(path).predict().survival([4])
       id  time  estimate
    0   0   4.0  0.606531
    """
    with Path(path).open("rb") as file:
        try:
            return _read(ZipFile(file))
        except DataError as error:
            raise DataError(f"Cannot load {str(path)!r}. {error}") from error
        except (*_DAMAGE, *_WRONG_CONTENT) as error:
            raise DataError(
                f"{str(path)!r} is damaged, or was not written by save ({type(error).__name__}: {error}). Copy or save "
                "it again."
            ) from error


def _read(archive: ZipFile) -> Any:
    document = json.loads(archive.read("model.json"))
    if document["format"] != "pexreduce":
        raise ValueError("another program's format")
    if (version := document["format_version"]) > FORMAT_VERSION:
        raise DataError(
            f"It has format version {version}, from a later pexreduce ({document.get('written_by')}), and this one "
            f"reads up to version {FORMAT_VERSION}. Upgrade pexreduce."
        )
    if damaged := archive.testzip():
        raise BadZipFile(f"{damaged} fails its checksum")
    pools = {
        Path(name).stem: np.load(archive.open(name), allow_pickle=False)
        for name in archive.namelist()
        if name.startswith("arrays/") and name.endswith(".npy")
    }
    reader = Reader(document["entries"], pools, lambda name: archive.read(name).decode())
    if stored_as(fitted := reader.read(document["root"])) not in ("model", "expander"):
        raise ValueError("neither a model nor an expander")
    _check_formulas(reader.values)
    return fitted


def _check_formulas(values: list[Any]) -> None:
    covariates = {name for each in values if stored_as(each) == "spec" for name in each.covariates}
    for learner in (each for each in values if stored_as(each) == "glm"):
        check_formula(learner.formula, covariates)
