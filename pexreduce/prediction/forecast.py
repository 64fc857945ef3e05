"""Continuing each subject from the end of their own record."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import following, membership
from pexreduce._runtime.frames import distinct_rows
from pexreduce._runtime.parts import Parts
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import broken_rule, ensure_fits, listing
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.evaluation import Evaluation, GroupMeans
from pexreduce.prediction.future import along_future
from pexreduce.prediction.long_frames import long_frame, named, state_keys
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantities import TOLERANCE, StateProbability
from pexreduce.prediction.reachable import enter
from pexreduce.prediction.source import RateSource
from pexreduce.prediction.uncertainty import Uncertainty
from pexreduce.solvers.graph import Node
from pexreduce.table.paths import Paths


@dataclass(frozen=True, eq=False)
class Forecaster:
    """The arguments of `HazardModel.forecast`, ready for any part of the spells."""

    spec: Spec
    source: RateSource
    uncertainty: Uncertainty | None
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
        """Average within groups of the latest covariates. A horizon is extrapolated if it is for any member."""

        def of_part(stays: Stays) -> list[tuple[GroupMeans, GroupMeans]]:
            return [
                (evaluation.group_means(profiles, by), _flags(profiles, by, outside))
                for _, evaluation, profiles, outside in self._queries(stays)
            ]

        means, outside = zip(*(each for part in parts.gather(of_part) for each in part), strict=True)
        evaluation = self._evaluation(Condition.of(self.spec))
        labels, _, values = evaluation.merge(means)
        return self._frame(labels, evaluation.summarise(values), evaluation.merge(outside).values[0, 0].T > 0)

    def _frame(self, subjects: pd.DataFrame, values: FloatArray, extrapolated: BoolArray) -> pd.DataFrame:
        place = np.searchsorted(np.unique(self.horizons), self.horizons)
        columns = named(values[..., place]) | {
            "extrapolated": np.broadcast_to(extrapolated[:, None], values.shape[1:])[..., place]
        }
        return long_frame(subjects, state_keys(self.spec.states), self.horizons, columns, "horizon")

    def _evaluation(self, condition: Condition) -> Evaluation:
        quantity = StateProbability(self.spec, condition, np.unique(self.horizons), self.tolerance)
        return Evaluation(quantity, self.source, self.uncertainty, self.ci)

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
            profiles = Profiles(ids, latest.assign(id=ids, case_weight=stays.weights[last[own]]), latest[[]])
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


def _flags(profiles: Profiles, by: Sequence[str], flags: BoolArray) -> GroupMeans:
    """Give each group 1 where any of its members has a flag: (subjects, horizons)."""
    counts = profiles.case_weights() > 0
    labels = profiles.groups(by)[counts]
    group, first = distinct_rows(labels)
    flagged = membership(group, len(first)) @ flags[counts].astype(float)
    return GroupMeans(labels.iloc[first], np.ones(len(first)), flagged.T[None, None])
