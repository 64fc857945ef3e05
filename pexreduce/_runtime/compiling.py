"""Compiling inner loops with numba: on first use, once for each installation."""

import gc
import inspect
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the garbage collector, which the compiler's many small objects would send through the whole heap."""
    if was_enabled := gc.isenabled():  # else another thread may be about to resume it
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class compiled(Generic[P, T]):
    """Decorate a module's function of arrays and numbers. It releases the interpreter lock, and may call its like.

    Arrays that are read-only or not contiguous are copied on the way in, so that one compilation serves all calls.
    An array that the function fills must therefore be contiguous. It can make no arrays of its own, only views. Indices
    are not checked, and division by zero gives infinity or NaN.
    """

    def __init__(self, function: Callable[P, T]) -> None:
        self._function = function
        update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        plain = [arg.copy() if isinstance(arg, np.ndarray) and not arg.flags.carray else arg for arg in args]
        result: T = self._for_python(*plain, **kwargs)
        return result

    def __reduce__(self) -> str:
        return self._function.__name__

    @cached_property
    @_without_collecting()
    def _for_python(self) -> Any:
        from pexreduce._runtime.dispatchers import for_python

        # numba names its cache after the function, and misses changes to callees in other files.
        self._function.__qualname__ = f"{self._function.__name__}_{self._checksum():x}"
        dispatcher = for_python(self._function)
        dispatcher.compile = _without_collecting()(dispatcher.compile)
        return dispatcher

    @cached_property
    def _for_callers(self) -> Any:
        from pexreduce._runtime.dispatchers import for_callers

        return for_callers(self._function)

    @property
    def _numba_type_(self) -> Any:
        import numba

        return numba.typeof(self._for_callers)

    def _checksum(self) -> int:
        known = [each for each in self._function.__globals__.values() if isinstance(each, compiled)]
        files = sorted({inspect.getfile(each._function) for each in known})
        return zlib.crc32(b"".join(Path(file).read_bytes() for file in files))
