"""Running long work: on all cores, and with a progress bar."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from threading import current_thread
from typing import Any, TypeVar

import joblib
from sklearn import config_context, get_config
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
    if len(items) < 2 or n_cores() == 1 or _is_worker():
        yield from map(function, items)
        return
    with serial_algebra():
        yield from _pool(os.getpid(), n_cores()).map(with_config(function), items)


def in_threads(function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """List the results of `in_threads_lazily`."""
    return list(in_threads_lazily(function, items))


def with_config(function: Callable[[T], U]) -> Callable[[T], U]:
    """Bind scikit-learn's present settings to a function, since each thread and process has its own."""
    return partial(_run_with_config, get_config(), function)


def _run_with_config(config: dict[str, Any], function: Callable[[T], U], item: T) -> U:
    with config_context(**config):
        return function(item)


def serial_algebra(wanted: bool = True) -> Any:
    """Return a context in which linear algebra uses one thread. On small matrices more only spin and get in the way."""
    return _libraries().limit(limits=1, user_api="blas") if wanted and not _is_worker() else nullcontext()


def _is_worker() -> bool:
    return current_thread().name.startswith(("pexreduce", "Dask", "ThreadPoolExecutor"))


def n_cores() -> int:
    """Count the threads to use: one a core, up to OMP_NUM_THREADS, which BLAS and the boosters obey as well."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(_cpu_count(), int(limit)) if limit.isdigit() and int(limit) else _cpu_count()


@cache
def _cpu_count() -> int:
    return int(joblib.cpu_count())


@cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    """Keep the threads of the process with this id, since new ones take milliseconds to spread over the cores."""
    return ThreadPoolExecutor(size, "pexreduce")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
