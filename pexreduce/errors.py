"""The errors and warnings that users meet, and the wording they share."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from importlib import import_module
from inspect import currentframe
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

_HELD: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("held_warnings", default=None)


class DataError(ValueError):
    """Input breaks a rule. The message gives the rule, who breaks it and the repair.

    Examples
    --------
    >>> import pexreduce as px
    >>> issubclass(px.DataError, ValueError)
    True
    """


class TooLargeError(DataError, MemoryError):
    """A result would not fit in memory. It is raised before any work, and names a way out.

    Examples
    --------
    >>> import pexreduce as px
    >>> issubclass(px.TooLargeError, px.DataError) and issubclass(px.TooLargeError, MemoryError)
    True
    """


class DataWarning(UserWarning):
    """Input was usable, but part of it was adjusted or left out. The message gives the count.

    Examples
    --------
    >>> import warnings
    >>> import pexreduce as px
    >>> with warnings.catch_warnings(action="ignore", category=px.DataWarning):
    ...     spells = px.datasets.load_prothr().pipe(px.from_mstate)
    """


def listing(values: Iterable[Any], most: int = 5) -> str:
    """Name the first few distinct values."""
    distinct = pd.Series(values if isinstance(values, np.ndarray | pd.Index | pd.Series) else list(values)).unique()
    shown = [repr(value.item() if isinstance(value, np.generic) else value) for value in distinct[:most]]
    return ", ".join(shown) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def counted(number: int, noun: str) -> str:
    """Write a count with its noun, as in '1 row' and '2 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def broken_rule(rule: str, ids: Any, repair: str) -> DataError:
    """Build the standard error from the id of each row that breaks a rule."""
    return DataError(f"{rule}: {counted(len(ids), 'row')} (id {listing(ids)}). {repair}")


def column_hint(absent: Iterable[Any], available: Iterable[Any], noun: str = "columns") -> str:
    """End a message about absent columns: name their near matches, and then the columns that there are."""

    def plain(name: Any) -> str:
        return "".join(filter(str.isalnum, str(name))).casefold()

    names = [name for name in available if not re.fullmatch("<.*>", str(name))]  # such columns are the library's own
    by_spelling = {plain(name): name for name in names}
    guesses = [
        f"{by_spelling[match]!r} for {name!r}"
        for name in absent
        for match in get_close_matches(plain(name), by_spelling, n=1, cutoff=0.8)
    ]
    question = f"Did you mean {', '.join(guesses[:5])}? " if guesses else ""
    return f"{question}The {noun} are {listing(names, 30)}." if names else f"There are no {noun}."


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the user's own line."""
    if (held := _HELD.get()) is not None:
        held.append((message, category))
        return
    frame, level = currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("pexreduce", "pandas"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def holding_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Collect the arguments of this thread's calls of `warn`, for a worker to send back with its result."""
    held: list[tuple[str, type[Warning]]] = []
    token = _HELD.set(held)
    try:
        yield held
    finally:
        _HELD.reset(token)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which comes with pexreduce's '{extra}' extra. "
            f'In a clone of pexreduce, run: pip install ".[{extra}]"'
        ) from error


def ensure_fits(n_bytes: float, what: str, repair: str) -> None:
    """Refuse, before any work, a result that is larger than the free memory."""
    if n_bytes <= 2**23:  # small queries are many, and need not wait for files to be read
        return
    free = min(psutil.virtual_memory().available, container_memory())
    if n_bytes > 0.8 * free:
        raise TooLargeError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. {repair}"
        )


def container_memory(root: Path = Path("/")) -> float:
    """Return the bytes that Linux's control groups leave to this process. psutil sees only the whole machine."""
    free, mount = np.inf, root / "sys/fs/cgroup"
    versions = [
        (mount, "memory.max", "memory.current", "inactive_file"),
        (mount / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ]
    own = re.findall(r"^\d+:(?:memory)?:/(.*)", _text_of(root / "proc/self/cgroup"), re.MULTILINE)
    groups = {Path(), *map(Path, own), *(parent for path in own for parent in Path(path).parents)}
    for (top, limit_file, usage_file, cache_key), group in product(versions, groups):
        if (limit := _text_of(top / group / limit_file)).isdigit():
            usage = int(_text_of(top / group / usage_file) or 0)
            cache = re.findall(rf"^{cache_key} (\d+)", _text_of(top / group / "memory.stat"), re.MULTILINE)
            free = min(free, max(int(limit) - usage + sum(map(int, cache)), 0))  # the kernel gives cached files up
    return free


def _text_of(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
