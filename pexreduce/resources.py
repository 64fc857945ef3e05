"""Memory limits, threads and progress bars."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import joblib
import psutil
from tqdm import tqdm

from pexreduce.errors import TooLargeError

T = TypeVar("T")
U = TypeVar("U")


def ensure_fits(n_bytes: float, what: str, repair: str) -> None:
    """Refuse, before any work, a result that is larger than the free memory."""
    free = psutil.virtual_memory().available
    if n_bytes > 0.8 * free:
        raise TooLargeError(f"{what} would take {n_bytes / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. {repair}")


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Show a progress bar once the work has taken three seconds."""
    bar: Iterable[T] = tqdm(items, desc=label, total=total, delay=3, leave=False)
    return bar


def in_threads(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Map over items on all cores, for work that releases the interpreter lock."""
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(function, items))
