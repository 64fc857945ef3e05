"""Continuing each subject from the end of their own record."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from pexreduce.covariates import distinct_rows
from pexreduce.errors import DataError, broken_rule, listing
from pexreduce.hazards.condition import Condition
from pexreduce.hazards.evaluation import Evaluation
from pexreduce.hazards.frames import long_frame, named, state_keys
from pexreduce.hazards.graph import Node, build_graph, enter
from pexreduce.hazards.predictor import Predictor
from pexreduce.hazards.profiles import Profiles
from pexreduce.hazards.quantities import moving_on
from pexreduce.hazards.source import RateSource
from pexreduce.resources import ensure_fits
from pexreduce.spec import Spec
from pexreduce.spells.stays import Stays, following
from pexreduce.table.paths import Paths
from pexreduce.types import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Forecaster:
    """The arguments of `HazardModel.forecast`, ready for any part of the spells."""

    spec: Spec
    source: RateSource
    encode: Callable[[Profiles], Profiles]
    horizons: FloatArray
    future: pd.DataFrame | None
    ci: float | None
    extrapolate: bool
    tolerance: float

    def __call__(self, stays: Stays) -> pd.DataFrame:
        """Forecast the subjects of these stays."""
        spec, (elapsed, place) = self.spec, np.unique(self.horizons, return_inverse=True)
        last = np.flatnonzero(following(stays.is_first, True))
        moved = stays.target[last] >= 0
        start = stays.stop[last]
        duration = np.zeros(len(last))
        if spec.clock != "forward" and not moved.all():
            duration = np.where(moved, 0, start - stays.entry_times(spec.transitions)[last])
        shape = (len(last), len(spec.states), len(elapsed))
        ensure_fits(
            np.prod(shape, dtype=float) * 64,
            f"A forecast of {np.prod(shape):,} rows",
            "Forecast part of the subjects at a time, or fewer horizons.",
        )
        values, extrapolated = np.zeros((1 if self.ci is None else 3, *shape)), np.zeros(shape, dtype=bool)

        for root, own in self._by_node(stays, last):
            if not len(spec.exits(root.state)):
                values[:, own, root.state] = 1
                continue
            ids = stays.ids[own]
            if (unknown := np.isnan(duration[own])).any():
                raise broken_rule(
                    "The time in the last state is unknown after a late entry or a gap",
                    ids[unknown],
                    "Give the reader entered=.",
                )
            condition = Condition([root], start[own], duration[own], self.extrapolate)
            outside = np.any(np.broadcast_arrays(*condition.outside(spec, elapsed).values()), axis=0)
            condition.check_reach(spec, elapsed, f"The forecast for id {listing(ids[outside.any(axis=0)])}")
            graph = build_graph(spec, [root])
            solve = partial(moving_on, "probability", spec, graph, elapsed, self.tolerance)
            evaluation = Evaluation(
                Predictor(spec, self.source, graph, condition, elapsed),
                solve,
                len(spec.states),
                self.ci,
                steps_through_time=True,
            )
            latest = stays.covariates.iloc[last[own]].reset_index(drop=True).assign(id=ids)
            values[:, own] = evaluation.per_subject(self.encode(self._profiles(ids, latest, start[own])))
            extrapolated[own] = outside.T[:, None]

        columns = named(values[..., place].clip(0, 1)) | {"extrapolated": extrapolated[..., place]}
        return long_frame(pd.DataFrame({"id": stays.ids}), state_keys(spec.states), self.horizons, columns, "horizon")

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
            state, own = (
                spec.state_position(stays.states[source if target < 0 else target]),
                np.flatnonzero(group == number),
            )
            if -1 in codes and len(spec.exits(state)):
                rule = "The path is unknown after a late entry or a gap, and the order summaries need it"
                raise broken_rule(rule, stays.ids[own], "Leave these subjects out.")
            before = tuple(known[code] for code, (_, known) in zip(codes, memories, strict=True))
            nodes.append((Node(state, before) if target < 0 else enter(spec, before, state), own))
        return nodes

    def _profiles(self, ids: pd.Index, latest: pd.DataFrame, start: FloatArray) -> Profiles:
        """Hold each subject's latest covariates, until a row of their future path changes them."""
        profiles = Profiles(ids, latest, latest[[]])
        if self.future is None or not (subject := ids.get_indexer(self.future["id"]) + 1).any():
            return profiles
        changes = (
            self.future[subject > 0].drop(columns=["id", "stop"], errors="ignore").assign(id=subject[subject > 0] - 1)
        )
        rows = pd.concat(
            [latest.assign(id=np.arange(len(ids)), start=min(start.min(), changes["start"].min()) - 1), changes]
        )
        rows = rows.sort_values(["id", "start"]).reset_index(drop=True)
        frame = rows.groupby("id").ffill().assign(id=ids.take(rows["id"]))
        return replace(
            profiles,
            frame=frame,
            features=frame[[]],
            subject=rows["id"].to_numpy(),
            start=rows["start"].to_numpy(dtype=float),
        )


def check_future(future: pd.DataFrame, ids: pd.Index, covariates: list[str]) -> None:
    """Refuse a future path that would silently have no effect."""
    if absent := [name for name in ("id", "start") if name not in future]:
        raise DataError(f"future lacks {listing(absent)}. Give one row for each change: id, start and the new values.")
    if not any(name in future for name in covariates):
        raise DataError(
            f"future has none of the model's covariates, [{listing(covariates, 30)}]. Add those that change."
        )
    if future["start"].dtype.kind not in "iuf" or future["start"].hasnans:
        raise DataError("future's start must be numbers on the forward clock, none missing.")
    for bad, rule in (
        (~future["id"].isin(ids), "future has ids that the spells lack"),
        (future.duplicated(["id", "start"]), "future has two rows with one start"),
    ):
        if bad.any():
            raise broken_rule(rule, future["id"][bad], "Correct or drop these rows.")
