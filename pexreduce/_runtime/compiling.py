"""Compiling inner loops with numba: on first use, once for each installation."""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

# Sums may be reordered and multiplications fused with them. NaN and infinity keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class compiled(Generic[P, T]):
    """Decorate a module's function of arrays and numbers. It releases the interpreter lock, and may call its like.

    Arrays that are read-only or not contiguous are copied on the way in, so that one compilation serves all calls.
    An array that the function fills must therefore be contiguous. Indices are not checked, and division by zero
    gives infinity or NaN.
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
    def _for_python(self) -> Any:
        import numba

        # numba names its cache after the function, and misses changes to callees in other files.
        self._function.__qualname__ = f"{self._function.__name__}_{self._checksum():x}"
        dispatcher = numba.njit(**_OPTIONS)(self._function)
        with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
            dispatcher.enable_caching()
        return dispatcher

    @cached_property
    def _for_callers(self) -> Any:
        """A version that only compiled code can call, which is quicker to build. Its callers' caches hold it."""
        import numba

        return numba.njit(**_OPTIONS, no_cpython_wrapper=True)(self._function)

    @property
    def _numba_type_(self) -> Any:
        import numba

        return numba.typeof(self._for_callers)

    def _checksum(self) -> int:
        known = [each for each in self._function.__globals__.values() if isinstance(each, compiled)]
        files = sorted({inspect.getfile(each._function) for each in known})
        return zlib.crc32(b"".join(Path(file).read_bytes() for file in files))
