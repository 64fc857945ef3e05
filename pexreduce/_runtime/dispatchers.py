"""numba's settings, chosen to shorten the wait for a first query. Importing this module loads numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

_OPTIONS = {
    "fastmath": {"reassoc", "contract"},  # sums may be reordered and fused. NaN and infinity keep their meaning.
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # nothing is allocated, so views need no counts of their references
}


def for_python(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call, or load it from the cache."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
        dispatcher.enable_caching()
    return dispatcher


def for_callers(function: Callable[..., Any]) -> Any:
    """Make a version that only compiled code can call, which is quicker to build. Its callers' caches hold it."""
    return numba.njit(**_OPTIONS, no_cpython_wrapper=True)(function)
