"""A cached property that suits threads."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached(Generic[T]):
    """Compute an attribute on first use.

    On Python 3.11, `functools.cached_property` holds one lock for all instances, which makes threads take turns. And
    Dask may pickle an object while a task adds to its cache, so pickles here are of a snapshot without cached values.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __set_name__(self, owner: Any, name: str) -> None:
        self.name, owner.__getstate__ = name, _uncached_state

    def __get__(self, instance: Any, owner: Any = None) -> T:
        value: Any = self if instance is None else vars(instance).setdefault(self.name, self.compute(instance))
        return value  # type: ignore[no-any-return]


def _uncached_state(instance: Any) -> dict[str, Any]:
    state = vars(instance).copy()
    return {name: value for name, value in state.items() if not isinstance(getattr(type(instance), name, None), cached)}
