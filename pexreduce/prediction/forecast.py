"""Continuing each subject from the end of their own record."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import following
from pexreduce._runtime.frames import distinct_rows
from pexreduce._runtime.parts import Parts
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import broken_rule, ensure_fits, listing
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.evaluation import Evaluation
from pexreduce.prediction.future import along_future
from pexreduce.prediction.long_frames import long_frame, named, state_keys
from pexreduce.prediction.predictor import Predictor
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantities import TOLERANCE, moving_on
from pexreduce.prediction.reachable import build_graph, enter
from pexreduce.prediction.source import RateSource
from pexreduce.solvers.graph import Node
from pexreduce.table.paths import Paths


@dataclass(frozen=True, eq=False)
class Forecaster:
    """The arguments of `HazardModel.forecast`, ready for any part of the spells."""

    spec: Spec
    source: RateSource
    encode: Callable[[Profiles], Profiles]
    horizons: FloatArray
    future: pd.DataFrame | None = None
    ci: float | None = None
    extrapolate: bool = False
    tolerance: float = TOLERANCE

    def per_subject(self, stays: Stays) -> pd.DataFrame:
        """Forecast each subject of these stays."""
        shape = (len(stays.ids), len(self.spec.states), len(np.unique(self.horizons)))
        ensure_fits(
            np.prod(shape, dtype=float) * 64,
            f"A forecast of {np.prod(shape):,} rows",
            "Average with by=, or ask for fewer horizons.",
        )
        values = np.zeros((1 if self.ci is None else 3, *shape))
        extrapolated = np.zeros(shape[::2], dtype=bool)
        for own, evaluation, profiles, outside in self._queries(stays):
            values[:, own], extrapolated[own] = evaluation.per_subject(profiles), outside
        return self._frame(pd.DataFrame({"id": stays.ids}), values, extrapolated)

    def averaged(self, parts: Parts[Stays], by: Sequence[str]) -> pd.DataFrame:
        """Average within groups of the latest covariates. A horizon is extrapolated if it is for anybody."""

        def of_part(stays: Stays) -> list[tuple[Any, ...]]:
            return [
                (*evaluation.group_sums(profiles, by), outside.any(axis=0))
                for _, evaluation, profiles, outside in self._queries(stays)
            ]

        groups, sizes, sums, outside = zip(*(each for part in parts.gather(of_part) for each in part), strict=True)
        labels, values = self._evaluation(Condition.of(self.spec)).combine(groups, sizes, sums)
        return self._frame(labels, values, np.tile(np.any(outside, axis=0), (len(labels), 1)))

    def _frame(self, subjects: pd.DataFrame, values: FloatArray, extrapolated: BoolArray) -> pd.DataFrame:
        place = np.searchsorted(np.unique(self.horizons), self.horizons)
        columns = named(values[..., place]) | {
            "extrapolated": np.broadcast_to(extrapolated[:, None], values.shape[1:])[..., place]
        }
        return long_frame(subjects, state_keys(self.spec.states), self.horizons, columns, "horizon")

    def _evaluation(self, condition: Condition) -> Evaluation:
        predictor = Predictor(
            self.spec, self.source, build_graph(self.spec, condition.roots), condition, np.unique(self.horizons)
        )
        return moving_on("probability", predictor, self.ci, self.tolerance)

    def _queries(self, stays: Stays) -> Iterator[tuple[IntArray, Evaluation, Profiles, BoolArray]]:
        """Yield the subjects who end alike, their query, their covariates, and which of their horizons are outside."""
        spec = self.spec
        elapsed = np.unique(self.horizons)
        last = np.flatnonzero(following(stays.is_first, True))
        start, duration = stays.stop[last], np.zeros(len(last))
        if spec.reset:
            duration = np.where(stays.target[last] >= 0, 0, start - stays.entry_times(spec.transitions)[last])
        for root, own in self._by_node(stays, last):
            ids, latest = stays.ids[own], stays.covariates.iloc[last[own]].reset_index(drop=True)
            profiles = Profiles(ids, latest.assign(id=ids), latest[[]])
            if not len(spec.exits(root.state)):
                absorbed = self._evaluation(Condition([root], np.zeros(1), np.zeros(1)))
                yield own, absorbed, profiles, np.zeros((len(own), len(elapsed)), dtype=bool)
                continue
            if (unknown := np.isnan(duration[own])).any():
                raise broken_rule(
                    "The time in the last state is unknown after a late entry or a gap",
                    ids[unknown],
                    "Give the reader entered=.",
                )
            condition = Condition([root], start[own], duration[own], self.extrapolate)
            outside = np.logical_or.reduce(list(condition.outside(spec, elapsed).values())).T
            condition.check_reach(spec, elapsed, f"The forecast for id {listing(ids[outside.any(axis=1)])}")
            if self.future is not None:
                profiles = along_future(profiles, self.future, start[own], None if self.extrapolate else elapsed[-1])
            yield own, self._evaluation(condition), self.encode(profiles), outside

    def _by_node(self, stays: Stays, last: IntArray) -> list[tuple[Node, IntArray]]:
        """Group the subjects by the state and the memories that their record ends in."""
        spec, paths = self.spec, Paths.of(stays, self.spec.transitions)
        memories = [paths.memories(summary) for summary in spec.history.values()]
        ends = pd.DataFrame(
            dict(enumerate([stays.source[last], stays.target[last], *(memory[last] for memory, _ in memories)]))
        )
        group, first = distinct_rows(ends)
        nodes: list[tuple[Node, IntArray]] = []
        for number, (source, target, *codes) in enumerate(ends.iloc[first].to_numpy().tolist()):
            state = spec.state_position(stays.states[source if target < 0 else target])
            own = np.flatnonzero(group == number)
            if -1 in codes and len(spec.exits(state)):
                rule = "The path is unknown after a late entry or a gap, and the order summaries need it"
                raise broken_rule(rule, stays.ids[own], "Leave these subjects out.")
            before = tuple(known[code] for code, (_, known) in zip(codes, memories, strict=True))
            nodes.append((Node(state, before) if target < 0 else enter(spec, before, state), own))
        return nodes
