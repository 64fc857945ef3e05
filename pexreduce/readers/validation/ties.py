"""The order of events that share a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np

from pexreduce.core.types import BoolArray, IntArray

TIE_RULE = "Events share a time, and neither the data nor the transitions say which came first"
TIE_REPAIR = "Pass ties=[states, first to last], or separate the times."


@dataclass(frozen=True)
class Move:
    """An event that can take a subject from any of `sources` (None: from anywhere) to `target`."""

    sources: frozenset[int] | None
    target: int

    def can_leave(self, state: int) -> bool:
        """Tell whether this can happen in a state; a negative state is unknown."""
        return state < 0 or self.sources is None or state in self.sources


def possible_orders(before: int, moves: Sequence[Move], after: Move | None = None) -> Iterator[tuple[int, ...]]:
    """Yield each order in which all the moves can be made, those that begin with earlier moves first."""

    def extend(state: int, left: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        if not left and (after is None or after.can_leave(state)):
            yield ()
        tried = set()
        for position in left:
            if (move := moves[position]) not in tried and move.can_leave(state):
                tried.add(move)
                for rest in extend(move.target, tuple(other for other in left if other != position)):
                    yield (position, *rest)

    return extend(before, tuple(range(len(moves))))


@lru_cache(maxsize=4096)
def settle(before: int, moves: tuple[Move, ...], after: Move | None, ties: tuple[int, ...]) -> tuple[int, ...] | None:
    """Order the moves, or return None if that takes a guess. If no order is possible, later checks say why."""
    rank = {state: position for position, state in enumerate(ties)}
    preferred = sorted(range(len(moves)), key=lambda position: rank.get(moves[position].target, len(ties)))
    orders = list(islice(possible_orders(before, [moves[position] for position in preferred], after), 2))
    if len(orders) > 1 and len({move.target for move in moves} - set(ties)) > 0:
        return None
    return tuple(preferred[position] for position in (orders[0] if orders else range(len(moves))))


def order_ties(
    subject: IntArray, tied: BoolArray, moves: Sequence[Move], move: IntArray, ties: tuple[int, ...]
) -> tuple[IntArray, BoolArray]:
    """Order sorted rows, where `tied` marks those at the time of the row before and `move` indexes `moves`.

    Return the new order, and the rows whose order cannot be told.
    """
    order, unsettled = np.arange(len(subject)), np.zeros(len(subject), dtype=bool)
    edges = np.diff(tied.astype(np.int8), append=0)
    for first, end in zip(np.flatnonzero(edges == 1).tolist(), (np.flatnonzero(edges == -1) + 1).tolist(), strict=True):
        before = moves[move[order[first - 1]]].target if first and subject[first - 1] == subject[first] else -1
        has_after = end < len(subject) and subject[end] == subject[first] and edges[end] != 1
        group = tuple(moves[each] for each in move[first:end].tolist())
        if (settled := settle(before, group, moves[move[end]] if has_after else None, ties)) is None:
            unsettled[first:end] = True
        else:
            order[first:end] = [first + position for position in settled]
    return order, unsettled
