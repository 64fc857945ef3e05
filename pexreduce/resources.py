"""Memory limits, threads and progress bars."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import current_thread
from typing import TypeVar

import joblib
import psutil
from threadpoolctl import ThreadpoolController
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


def in_threads_lazily(function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """Map over items on all cores, in order, for work that releases the interpreter lock. Nested calls stay serial."""
    if len(items) < 2 or current_thread().name.startswith(("pexreduce", "Dask", "ThreadPoolExecutor")):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(n_cores(), "pexreduce")
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def in_threads(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """List the results of `in_threads_lazily`."""
    return list(in_threads_lazily(function, items))


@cache
def n_cores() -> int:
    """Count the cores that this process may use."""
    return int(joblib.cpu_count())


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
