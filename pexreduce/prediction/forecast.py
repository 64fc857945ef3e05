"""Continuing each subject from the end of their own record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import following, membership, rows_by_group
from pexreduce._runtime.frames import as_floats, distinct_rows
from pexreduce._runtime.parts import Parts
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, ensure_fits, listing
from pexreduce.prediction.averages import Averages
from pexreduce.prediction.condition import Condition, in_steps
from pexreduce.prediction.contrasts import Contrast
from pexreduce.prediction.evaluation import Evaluation, GroupMeans
from pexreduce.prediction.expected_value import Valuation
from pexreduce.prediction.future import along_future
from pexreduce.prediction.long_frames import Columns, count_rows, drawn_as_steps, long_frame, named, state_keys
from pexreduce.prediction.own_times import AtOwnTime
from pexreduce.prediction.past_exposures import with_ageing
from pexreduce.prediction.path_quantities import StateProbability
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantities import TOLERANCE, Kind
from pexreduce.prediction.reachable import enter
from pexreduce.prediction.source import RateSource
from pexreduce.prediction.uncertainty import Uncertainty
from pexreduce.solvers.graph import Node
from pexreduce.table.paths import Paths


class _Query(NamedTuple):
    """Subjects who are solved together."""

    subjects: IntArray
    evaluation: Evaluation
    profiles: Profiles
    extrapolated: BoolArray  # (subjects, horizons)


@dataclass(frozen=True, eq=False)
class Forecaster:
    """The arguments of `HazardModel.forecast`, ready for any part of the spells."""

    spec: Spec
    source: RateSource
    uncertainty: Uncertainty | None
    encode: Callable[[Profiles], Profiles]
    horizons: FloatArray | str  # or the column with each subject's own
    future: pd.DataFrame | None = None
    ci: float | None = None
    extrapolate: bool = False
    tolerance: float = TOLERANCE
    valuation: Valuation | None = None  # for an expected value, in place of the probabilities

    @property
    def columns(self) -> list[str]:
        """The columns of the spells that it reads, besides the features."""
        own = [self.horizons] if isinstance(self.horizons, str) else []
        return own + (self.valuation.columns if self.valuation else [])

    def checked(self, parts: Parts[Stays]) -> "Forecaster":
        """Check the horizons and the amounts."""

        def least(name: str) -> float:
            return min(parts.gather(lambda stays: _without_features(_latest(stays)).extremes(name)[0]))

        if (least(self.horizons) if isinstance(self.horizons, str) else self.horizons.min()) < 0:
            raise DataError("horizons count from the end of each record, so they must be 0 or more.")
        return replace(self, valuation=self.valuation and self.valuation.checked(least))

    def per_subject(self, stays: Stays) -> pd.DataFrame:
        """Forecast each subject of these stays."""
        shape = (len(stays.ids), count_rows(self._keys), len(self._distinct))
        ensure_fits(
            np.prod(shape, dtype=float) * 64,
            f"A forecast of {np.prod(shape):,} rows",
            "Average with by=, or ask for fewer horizons.",
        )
        values = np.zeros((1 if self.ci is None else 3, *shape))
        extrapolated = np.zeros(shape[::2], dtype=bool)
        for rows, evaluation, profiles, outside in self._queries(stays):
            values[:, rows], extrapolated[rows] = evaluation.per_subject(profiles), outside
        own = as_floats(_latest(stays)[self.horizons])[:, None] if isinstance(self.horizons, str) else None
        return self._frame(pd.DataFrame({"id": stays.ids}), named(values), extrapolated, own)

    def averaged(self, parts: Parts[Stays], by: Sequence[str], contrast: Contrast | None = None) -> pd.DataFrame:
        """Average within groups of the latest covariates. A horizon is extrapolated if it is for any member."""

        def of_part(stays: Stays) -> list[tuple[GroupMeans, GroupMeans]]:
            return [
                (evaluation.group_means(profiles, by), _flags(profiles, by, outside))
                for _, evaluation, profiles, outside in self._queries(stays)
            ]

        means, outside = zip(*(each for part in parts.gather(of_part) for each in part), strict=True)
        evaluation = self._evaluation(Condition.of(self.spec), self._distinct)
        averages = Averages(evaluation, evaluation.merge(means))
        extrapolated = evaluation.merge(outside).values[0, 0].T > 0
        if contrast is not None:
            extrapolated = extrapolated[averages.pairs.own] | extrapolated[averages.pairs.reference]
        return self._frame(*averages.results(contrast), extrapolated)

    @property
    def _distinct(self) -> FloatArray:
        """The sorted horizons, or one that stands for each subject's own."""
        return np.zeros(1) if isinstance(self.horizons, str) else np.unique(self.horizons)

    @property
    def _keys(self) -> Columns:
        return state_keys(self.spec.states) if self.valuation is None else {}

    def _frame(
        self,
        subjects: pd.DataFrame,
        values: dict[str, FloatArray],
        extrapolated: BoolArray,
        own: FloatArray | None = None,
    ) -> pd.DataFrame:
        columns = values | {"extrapolated": np.broadcast_to(extrapolated[:, None], values["estimate"].shape)}
        if isinstance(self.horizons, str):
            return long_frame(subjects, self._keys, own, columns, "horizon")
        place = np.searchsorted(self._distinct, self.horizons)
        in_order = {name: each[..., place] for name, each in columns.items()}
        is_stepped = self.valuation is None and (self.spec.steps is not None or self.source.jump_times is not None)
        return drawn_as_steps(long_frame(subjects, self._keys, self.horizons, in_order, "horizon"), is_stepped)

    def _evaluation(self, condition: Condition, elapsed: FloatArray) -> Evaluation:
        kind: Kind = self.valuation or StateProbability
        quantity = kind.of(self.spec, condition, elapsed, self.tolerance)
        if isinstance(self.horizons, str):
            quantity = AtOwnTime.like(quantity, self.horizons, -condition.lag)
        return Evaluation(quantity, self.source, self.uncertainty, self.ci)

    def _queries(self, stays: Stays) -> list[_Query]:
        """Divide the subjects into those who end alike, and let the source look at their covariates."""
        spec, last = self.spec, np.flatnonzero(following(stays.is_first, True))
        stop, duration = stays.stop[last], np.zeros(len(last))
        if spec.reset:
            duration = np.where(stays.target[last] >= 0, 0, stop - stays.entry_times(spec.transitions)[last])
        latest = _latest(stays)
        queries = [
            self._query(own[alike], root, stays, latest, stop, duration, lag)
            for root, own in self._by_node(stays, last)
            for alike, lag in self._by_lag(stop[own])
        ]
        if features := [query.profiles.features for query in queries if query.evaluation.quantity.graph.slots]:
            self.source.check_profiles(pd.concat(features, ignore_index=True))
        return queries

    def _query(
        self,
        own: IntArray,
        root: Node,
        stays: Stays,
        latest: pd.DataFrame,
        stop: FloatArray,
        duration: FloatArray,
        lag: float,
    ) -> _Query:
        spec, frame, stop, duration = self.spec, latest.iloc[own].reset_index(drop=True), stop[own], duration[own]
        profiles = _without_features(frame)
        ids = profiles.ids
        horizons = as_floats(frame[self.horizons])[None] if isinstance(self.horizons, str) else self._distinct[:, None]
        elapsed = lag + horizons.max(axis=1)
        if not len(spec.exits(root.state)):
            absorbed = self._evaluation(Condition([root], np.zeros(1), np.zeros(1), lag=lag), elapsed)
            return _Query(own, absorbed, profiles, np.zeros((len(own), len(elapsed)), dtype=bool))
        if (unknown := np.isnan(duration)).any():
            rule = "The time in the last state is unknown after a late entry or a gap, and at visits"
            raise broken_rule(rule, ids[unknown], "Give the reader of spells entered=, or use the forward clock.")
        start, duration = in_steps(spec, root, stop, duration) if spec.steps else (stop, duration)
        condition = Condition([root], start, duration, self.extrapolate, lag=lag)
        needed = spec.steps.of_durations().floor(lag + horizons) if spec.steps else horizons
        outside = np.logical_or.reduce(list(condition.outside(spec, needed).values())).T
        condition.check_reach(spec, needed, f"The forecast for id {listing(ids[outside.any(axis=1)])}")
        if (future := with_ageing(self.future, spec, stays, own, horizons.max())) is not None:
            profiles = along_future(profiles, future, stop, None if self.extrapolate else horizons.max(axis=0))
            for name in self.columns:
                profiles.extremes(name)  # refuses changes
        return _Query(own, self._evaluation(condition, elapsed), self.encode(profiles), outside)

    def _by_lag(self, stop: FloatArray) -> list[tuple[IntArray, float]]:
        """Group records by how long after the last whole step they end, as far as that matters."""
        steps = self.spec.steps
        if steps is None:
            return [(np.arange(len(stop)), 0.0)]
        lags = (stop - steps.floor(stop)).clip(min=0)
        if self.valuation or isinstance(self.horizons, str):
            kinds = np.round(lags / steps.size / steps.slack)
        else:  # each count of whole steps to a horizon rises with the lag, so their sum tells them apart
            kinds = np.round(steps.of_durations().floor(lags[:, None] + self._distinct) / steps.size).sum(axis=1)
        return [(rows, float(lags[rows[0]])) for rows in rows_by_group(np.unique(kinds, return_inverse=True)[1])]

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


def _latest(stays: Stays) -> pd.DataFrame:
    last = np.flatnonzero(following(stays.is_first, True))
    return stays.covariates.iloc[last].assign(id=stays.ids, case_weight=stays.weights[last])


def _without_features(frame: pd.DataFrame) -> Profiles:
    return Profiles(pd.Index(frame["id"], dtype=frame["id"].dtype).rename(None), frame, frame.iloc[:, :0])


def _flags(profiles: Profiles, by: Sequence[str], flags: BoolArray) -> GroupMeans:
    """Give each group 1 where any of its members has a flag: (subjects, horizons)."""
    counts = profiles.case_weights() > 0
    labels = profiles.groups(by)[counts]
    group, first = distinct_rows(labels)
    flagged = membership(group, len(first)) @ flags[counts].astype(float)
    return GroupMeans(labels.iloc[first], np.ones(len(first)), flagged.T[None, None])
