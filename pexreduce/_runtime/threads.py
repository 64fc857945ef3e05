"""Running long work: on all cores, and with a progress bar."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from threading import current_thread
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

T = TypeVar("T")
U = TypeVar("U")


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Show a progress bar once the work has taken three seconds."""
    bar: Iterable[T] = tqdm(items, desc=label, total=total, delay=3, leave=False)
    return bar


def in_threads_lazily(function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
    """Map over items on all cores, in order, for work that releases the interpreter lock. Nested calls stay serial."""
    if len(items) < 2 or _is_worker():
        yield from map(function, items)
        return
    with serial_algebra():
        yield from _pool(os.getpid()).map(function, items)


def in_threads(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """List the results of `in_threads_lazily`."""
    return list(in_threads_lazily(function, items))


def serial_algebra(wanted: bool = True) -> Any:
    """Return a context in which linear algebra uses one thread. On small matrices more only spin and get in the way."""
    return _libraries().limit(limits=1, user_api="blas") if wanted and not _is_worker() else nullcontext()


def _is_worker() -> bool:
    return current_thread().name.startswith(("pexreduce", "Dask", "ThreadPoolExecutor"))


@cache
def n_cores() -> int:
    """Count the cores that this process may use."""
    return int(joblib.cpu_count())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keep the threads of the process with this id, since new ones take milliseconds to spread over the cores."""
    return ThreadPoolExecutor(n_cores(), "pexreduce")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
