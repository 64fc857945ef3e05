"""Order summaries: small automata that read the path of states so far, the current state included."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from pexreduce.core.states import canonical_state, canonical_states
from pexreduce.core.types import State
from pexreduce.errors import DataError

__all__ = ["Order", "Path", "PathIs", "Previous", "Summary", "Visited", "Visits"]


class Summary:
    """Your own summary of the path. The table and the predictions both run this one definition.

    Parameters
    ----------
    initial : hashable
        The memory before any state.
    update : callable
        ``update(memory, state)`` returns the memory on entering a state. The first state is entered too.
    value : callable
        ``value(memory)`` returns the column's value: a number, or text for a category.

    Examples
    --------
    >>> even_relapses = px.history.Summary(True, lambda even, state: even != (state == "relapse"), int)
    >>> even_relapses.of(["well", "relapse", "well", "relapse"])
    1
    """

    initial: Hashable
    is_category = False  # even if all its values are numbers

    def __init__(
        self, initial: Hashable, update: Callable[[Any, State], Hashable], value: Callable[[Any], Hashable]
    ) -> None:
        self.initial, self._update, self._value = initial, update, value

    def __repr__(self) -> str:
        return f"Summary(initial={self.initial!r}, ...)"

    def update(self, memory: Any, state: State) -> Hashable:
        """Return the memory on entering a state."""
        return self._update(memory, state)

    def value(self, memory: Any) -> Hashable:
        """Return the column's value for a memory."""
        return self._value(memory)

    def named_states(self) -> tuple[State, ...]:
        """List the states that this summary names, which must exist."""
        return ()

    def of(self, path: Iterable[State]) -> Hashable:
        """Return the value after a path of states."""
        memory = self.initial
        for state in canonical_states(list(path)):
            memory = self.update(memory, state)
        return self.value(memory)


def _joined(states: Iterable[State]) -> str:
    return ">".join(map(str, states)) or "none"


def _check_count(name: str, count: Any) -> None:
    if not (hasattr(count, "__index__") and count >= 1):
        raise DataError(f"{name}={count!r} must be a whole number, 1 or more.")


@dataclass(init=False)
class Order(Summary):
    """Which of these states were visited, in order of first visit, as a category.

    Parameters
    ----------
    *states
        The states to watch.

    Examples
    --------
    >>> [px.history.Order(1, 2).of(path) for path in ([0], [0, 2], [0, 2, 1, 2, 3])]
    ['none', '2', '2>1']
    """

    states: tuple[State, ...]
    initial = ()

    def __init__(self, *states: State) -> None:
        self.states = tuple(canonical_states(states))

    def update(self, memory: Any, state: State) -> Hashable:
        """Append a watched state on its first visit."""
        return (*memory, state) if state in self.states and state not in memory else tuple(memory)

    def value(self, memory: Any) -> Hashable:
        """Join the visited states."""
        return _joined(memory)

    def named_states(self) -> tuple[State, ...]:
        """List the watched states."""
        return self.states


@dataclass
class Path(Summary):
    """The whole path as a category. With cycles it has endless values, so it can be fitted but not predicted with.

    Examples
    --------
    >>> px.history.Path().of([0, 2, 1])
    '0>2>1'
    """

    initial = ()

    def update(self, memory: Any, state: State) -> Hashable:
        """Append the state."""
        return (*memory, state)

    def value(self, memory: Any) -> Hashable:
        """Join the states."""
        return _joined(memory)


@dataclass
class PathIs(Summary):
    """1 if the path so far is exactly this one, else 0.

    Parameters
    ----------
    path : list of states
        From the first state to the current one.

    Examples
    --------
    >>> [px.history.PathIs([0, 1, 2]).of(path) for path in ([0, 1], [0, 1, 2], [0, 1, 2, 1])]
    [0, 1, 0]
    """

    path: Iterable[State]
    initial = 0  # the number of states matched, or None after a mismatch

    def __post_init__(self) -> None:
        self.path = tuple(canonical_states(self.path.split(">") if isinstance(self.path, str) else self.path))

    def update(self, memory: Any, state: State) -> Hashable:
        """Match the next state."""
        return memory + 1 if memory is not None and self.named_states()[memory : memory + 1] == (state,) else None

    def value(self, memory: Any) -> Hashable:
        """Tell whether all states have matched."""
        return int(memory == len(self.named_states()))

    def named_states(self) -> tuple[State, ...]:
        """List the states of the path."""
        return tuple(self.path)


@dataclass
class Previous(Summary):
    """The state k steps back as a category, or "none" if the path is shorter.

    Parameters
    ----------
    k : int, default 1
        The number of steps.

    Examples
    --------
    >>> [px.history.Previous().of(path) for path in ([1], [1, 3, 4])]
    ['none', 3]
    """

    k: int = 1
    initial = ()
    is_category = True

    def __post_init__(self) -> None:
        _check_count("k", self.k)

    def update(self, memory: Any, state: State) -> Hashable:
        """Keep the last k + 1 states."""
        return (*memory[-self.k :], state)

    def value(self, memory: Any) -> Hashable:
        """Return the oldest state kept."""
        return memory[0] if len(memory) > self.k else "none"


@dataclass
class Visits(Summary):
    """The number of times that a state was entered, up to a cap. Starting in it counts.

    Parameters
    ----------
    state
        The state to count.
    cap : int
        The largest value.

    Examples
    --------
    >>> [px.history.Visits(1, cap=2).of(path) for path in ([0], [0, 1], [0, 1, 0, 1, 0, 1])]
    [0, 1, 2]
    """

    state: State
    cap: int
    initial = 0

    def __post_init__(self) -> None:
        self.state = canonical_state(self.state)
        _check_count("cap", self.cap)

    def update(self, memory: Any, state: State) -> Hashable:
        """Count an entry."""
        return int(min(memory + (state == self.state), self.cap))

    def value(self, memory: Any) -> Hashable:
        """Return the count."""
        return int(memory)

    def named_states(self) -> tuple[State, ...]:
        """List the counted state."""
        return (self.state,)


class Visited(Visits):
    """1 if a state has been entered, else 0.

    Parameters
    ----------
    state
        The state to watch.

    Examples
    --------
    >>> [px.history.Visited("ill").of(path) for path in (["well"], ["well", "ill", "well"])]
    [0, 1]
    """

    def __init__(self, state: State) -> None:
        super().__init__(state, cap=1)

    def __repr__(self) -> str:
        return f"Visited(state={self.state!r})"
