"""Order summaries run along observed paths, for all subjects at once."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import latest, previous, rows_by_group
from pexreduce._runtime.caching import cached
from pexreduce.core.states import state_order
from pexreduce.core.stays import Stays
from pexreduce.core.types import IntArray, State, Transition
from pexreduce.history import Summary


@dataclass(frozen=True, eq=False)
class Paths:
    """The known paths of some stays, as one step for each state entered."""

    states: Sequence[State]
    state: IntArray  # of each step
    depth: IntArray  # the number of the subject's steps before it
    step: IntArray  # the latest step of each row, or -1 where the path is unknown

    @classmethod
    def of(cls, stays: Stays, transitions: Sequence[Transition]) -> "Paths":
        """Trace the stays."""
        known = stays.path_is_known(transitions)
        enters = known & (stays.is_first | (previous(stays.target, -1) >= 0))
        depth = np.arange(enters.sum()) - latest(stays.is_first[enters])
        return cls(stays.states, stays.source[enters], depth, np.where(known, np.cumsum(enters) - 1, -1))

    @cached
    def _steps_by_depth(self) -> list[IntArray]:
        return rows_by_group(self.depth)

    def memories(self, summary: Summary) -> tuple[IntArray, list[Hashable]]:
        """Return the memory of each row, as its position in a list of memories, or -1 if it is unknown."""
        position, known = {summary.initial: 0}, [summary.initial]
        memory, size = np.full(len(self.state) + 1, -1), len(self.states)
        for depth, steps in enumerate(self._steps_by_depth):
            pair, pairs = pd.factorize(self.state[steps] + (memory[steps - 1] * size if depth else 0))
            updated = [summary.update(known[each // size], self.states[each % size]) for each in pairs.tolist()]
            for each in updated:
                if position.setdefault(each, len(known)) == len(known):
                    known.append(each)
            memory[steps] = np.array([position[each] for each in updated], dtype=int)[pair]
        return memory[self.step], known

    def column(self, summary: Summary) -> pd.Series:
        """Return a summary's value for each row."""
        memory, known = self.memories(summary)
        used = np.flatnonzero(np.bincount(memory + 1, minlength=1)[1:])
        position = np.full(len(known) + 1, -1)
        position[used] = np.arange(len(used))
        values = summary_values(summary, [summary.value(known[each]) for each in used])
        return pd.Series(pd.api.extensions.take(values, position[memory], allow_fill=True), copy=False)


def summary_values(summary: Summary, values: Sequence[Hashable]) -> np.ndarray | pd.Categorical:
    """Hold a summary's values as numbers or as a category."""
    if summary.is_category or not all(isinstance(value, Real) for value in values):
        return pd.Categorical(values, categories=sorted(set(values) - {None}, key=state_order))
    return np.array(values) * 1


def with_summaries(stays: Stays, transitions: Sequence[Transition], history: Mapping[str, Summary]) -> pd.DataFrame:
    """Return the order summaries of the stays, and then their covariates."""
    if not history:
        return stays.covariates
    paths = Paths.of(stays, transitions)
    summaries = {name: paths.column(summary) for name, summary in history.items()}
    return pd.DataFrame(summaries | dict(stays.covariates.items()), copy=False)
