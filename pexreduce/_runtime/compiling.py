"""Compiling inner loops with numba: on first use, once for each installation."""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from pathlib import Path
from threading import Lock
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

# Sums may be reordered and multiplications fused with them. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract"}
_LOCK = Lock()


class compiled(Generic[P, T]):
    """Decorate a module's function of arrays and numbers. It releases the interpreter lock, and may call its like.

    Arrays that are read-only or not contiguous are copied on the way in, so that one compilation serves all calls.
    An array that the function fills must therefore be contiguous. Indices are not checked, and division by zero
    gives infinity or NaN.
    """

    def __init__(self, function: Callable[P, T]) -> None:
        self._function, self._dispatcher = function, None
        update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self._load()(*map(_plain, args), **kwargs)
        return result

    def __reduce__(self) -> str:
        return self._function.__name__

    @property
    def _numba_type_(self) -> Any:
        """How numba sees this function when another calls it."""
        import numba

        return numba.typeof(self._load())

    def _load(self) -> Any:
        with _LOCK:
            if self._dispatcher is None:
                import numba

                # numba names its cache after the function, and misses changes to callees in other files.
                self._function.__qualname__ += f"_{self._checksum():x}"
                jit = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)
                dispatcher = jit(self._function)
                with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
                    dispatcher.enable_caching()
                self._dispatcher = dispatcher
        return self._dispatcher

    def _checksum(self) -> int:
        known = [each for each in self._function.__globals__.values() if isinstance(each, compiled)]
        files = sorted({inspect.getfile(each._function) for each in known})
        return zlib.crc32(b"".join(Path(file).read_bytes() for file in files))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and not (value.flags.c_contiguous and value.flags.writeable):
        return value.copy()
    return value
