"""From a source of rates to the schedule of a batch of subjects."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap_to
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.prediction.ageing import along_scales
from pexreduce.prediction.background import plus_background
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.source import RateSource, hold_known
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.lattice import chance_per_rate
from pexreduce.solvers.lookup import count_reached, join
from pexreduce.solvers.schedule import Schedule


class Draws(NamedTuple):
    """Other rates than a source's own, of shape (transitions, cells, `size`, profiles)."""

    size: int
    rates: Callable[[pd.DataFrame, Sequence[int]], FloatArray]


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predicts the rates that one query needs. `elapsed` are its sorted times, counted from its start."""

    spec: Spec
    source: RateSource
    graph: Graph
    condition: Condition
    elapsed: FloatArray
    step: float = 0.0  # if the solver is to allow one move in each

    def __post_init__(self) -> None:
        if self.source.jump_times is not None and self.condition.method == "exact":
            raise DataError(
                "This model's cumulative hazards are step functions, which have no rate, and for which the product "
                "integral is exact. Use cumulative_hazard in place of hazard, and leave method= out."
            )
        if self.condition.method == "product" and len(self.spec.axes) > 1:
            raise DataError("The product integral needs a single clock. Leave method= out.")

    @property
    def jumps(self) -> bool:
        """Whether cumulative hazards are taken as step functions."""
        return self.source.jump_times is not None or self.condition.method == "product"

    @cached
    def jump_times(self) -> FloatArray | None:
        """When the cumulative hazards jump, on their clock, if they are taken as step functions."""
        if self.source.jump_times is not None or not self.jumps:
            return self.source.jump_times
        cuts = self.spec.cuts  # an interval's whole hazard comes at its end, and the last interval repeats
        width, end = cuts[-1] - cuts[-2], self.clock_at_start.max() + self.elapsed[-1]
        return np.append(cuts[1:], cuts[-1] + width * np.arange(1, np.ceil((end - cuts[-1]) / width) + 1))

    @property
    def clock_at_start(self) -> FloatArray:
        """What the first axis shows at the start."""
        return self.spec.axes[0].reading(self.condition.start, self.condition.duration)

    @property
    def values_per_subject(self) -> int:
        """The size of one subject's schedule."""
        n_rows = self.spec.lexis.most_pieces(self.elapsed[-1]) if self.spec.lexis else 1
        return len(self.graph.source) * self._n_cells * n_rows

    @property
    def is_plain(self) -> bool:
        """Whether the rates are the source's own, for covariates as they were given."""
        return self.spec.lexis is None and not self.spec.background

    @cached
    def is_factored(self) -> bool:
        """Whether the fitted rates can reach the solver as baselines and risks, for subjects without paths."""
        knows_summaries = all(self._summary_columns(values, 1) is not None for values in self._edges_by_summary)
        is_factored = self.source.is_factored and self.is_plain
        if self.jumps:  # only the source's own, at times that all subjects share
            is_shared = len(self.condition.start) == len(self.condition.duration) == 1
            is_factored &= self.source.jump_times is not None and is_shared
        return is_factored and knows_summaries and bool(self.graph.slots)

    def schedule(self, profiles: Profiles, subjects: IntArray, draws: Draws | None = None) -> Schedule:
        """Return the subjects' rates, with NaN where they are unknown. Draws repeat the subjects, draw by draw."""
        spec, copies = self.spec, 1 if draws is None else draws.size
        start, duration = (
            each[subjects] if len(each) > 1 else each for each in (self.condition.start, self.condition.duration)
        )
        if spec.lexis and self.graph.slots:
            profiles = along_scales(
                spec, profiles, subjects, start, start + self.elapsed[-1], self.condition.extrapolate
            )
            subjects = np.arange(len(subjects))
        features = profiles.features_of(subjects)
        has_paths, risk = len(features) > len(subjects), None
        if self.is_factored and draws is None and not has_paths:
            values, risk = self._factors(features)
        else:
            values = self._rates(features, draws)
        if self.condition.extrapolate and self.source.jump_times is None:
            values = hold_known(spec, values)
        cuts = spec.cuts[1:-1]
        if self.jump_times is not None:
            cuts = self.jump_times
            values = self._as_jumps(values, cuts) if risk is None else np.pad(values, ((0, 0), (0, 1), (0, 0)))

        start, duration = (np.tile(each, copies) if len(each) > 1 else each for each in (start, duration))
        forward: FloatArray
        duration_cuts: FloatArray
        if not spec.forward:
            forward, duration_cuts, values = np.empty((0, 1)), cuts, values[:, None]
        else:
            forward = cuts[:, None]
            duration_cuts = spec.reset.cuts[1:-1] if spec.reset else np.empty(0)
            values = values.reshape(len(values), len(cuts) + 1, len(duration_cuts) + 1, values.shape[-1])
        if has_paths and profiles.start is not None:
            if self.jumps and not spec.forward:
                raise DataError(
                    "Step-function hazards on the reset clock cannot follow a covariate path. Use a learner of rates."
                )
            rows, counts = profiles.rows_of(subjects)
            changes = profiles.start[rows] if spec.steps is None else spec.steps.ceil(profiles.start[rows])
            forward, values = self._along_paths(forward, values, changes, counts, copies)
        if len(forward):
            forward = snap_to(forward - start, np.append(0, self.elapsed), np.abs(forward) + np.abs(start))
        step, source = (0, self.graph.source) if self.jumps else (self.step, None)
        delay = self._entry_delay
        return Schedule(forward, duration_cuts + delay, values, duration[None] + delay, self.jumps, risk, step, source)

    @property
    def _entry_delay(self) -> float:
        """How much longer the first interval of durations lasts for later stays than for the one under way.

        A rounded log counts durations from the end of the step of entry, which is half a step late on average.
        """
        steps, axis = self.spec.steps, self.spec.reset
        is_rounded = steps and steps.moves == "any" and axis and axis.followed and not self.jumps
        return steps.size / 2 if steps and is_rounded else 0.0

    def by_summary(self, features: pd.DataFrame) -> Iterator[tuple[list[int], pd.DataFrame | None]]:
        """Yield edges with the same order summaries, and the features with those: None if the fit never saw them."""
        for values, edges in self._edges_by_summary.items():
            columns = self._summary_columns(values, len(features))
            yield edges, None if columns is None else features.assign(**columns) if columns else features

    @cached
    def _edges_by_summary(self) -> dict[tuple[Hashable, ...], list[int]]:
        edges = defaultdict(list)
        for edge, slot in enumerate(self.graph.slots):
            edges[slot.values].append(edge)
        return dict(edges)

    def _summary_columns(self, values: tuple[Hashable, ...], size: int) -> dict[str, Any] | None:
        named = zip(self.spec.history, values, strict=True)
        columns = {name: self.source.summary_column(self.spec, name, value, size) for name, value in named}
        return None if any(column is None for column in columns.values()) else columns

    def _transitions(self, edges: list[int]) -> tuple[list[int], list[int]]:
        """Return the distinct transitions of some edges, and the position of each edge's among them."""
        every = [self.graph.slots[edge].transition for edge in edges]
        position = {transition: number for number, transition in enumerate(dict.fromkeys(every))}
        return list(position), [position[transition] for transition in every]

    @cached
    def _n_cells(self) -> int:
        return self.spec.n_cells if self.source.jump_times is None else len(self.source.jump_times)

    def _rates(self, features: pd.DataFrame, draws: Draws | None) -> FloatArray:
        """Return the source's values: (edges, cells, draws x rows)."""
        size, learned = Draws(1, self.source.rates) if draws is None else draws

        def predict(profiles: pd.DataFrame, transitions: list[int]) -> FloatArray:
            return plus_background(self.spec, learned(profiles, transitions), profiles, transitions)

        values = np.empty((len(self.graph.slots), self._n_cells, size * len(features)))
        for edges, profiles in self.by_summary(features):
            transitions, position = self._transitions(edges)
            if profiles is None:
                values[edges] = np.nan
            elif len(transitions) == len(values):  # all at once, and no need to copy
                return predict(profiles, transitions).reshape(values.shape)
            else:
                values[edges] = predict(profiles, transitions).reshape(-1, *values.shape[1:])[position]
        return values

    def _factors(self, features: pd.DataFrame) -> tuple[FloatArray, FloatArray]:
        """Return the baselines, (edges, cells, 1), and the risks, (edges, rows)."""
        n_edges = len(self.graph.slots)
        baselines, risks = np.empty((n_edges, self._n_cells)), np.empty((n_edges, len(features)))
        for edges, profiles in self.by_summary(features):
            transitions, position = self._transitions(edges)
            baselines[edges], risks[edges] = (each[position] for each in self.source.factors(profiles, transitions))
        return baselines[..., None], risks

    def _as_jumps(self, values: FloatArray, times: FloatArray) -> FloatArray:
        """Return the sizes of the jumps, with a last one of 0 that never comes."""
        cuts, begin, outflow = self.spec.cuts, self.clock_at_start, self.graph.outflow
        if self.source.jump_times is None:  # nobody at risk, no jump
            if steps := self.spec.steps:  # the table's rate: the chance in a step, over the step
                total = np.tensordot(outflow, np.nan_to_num(values), 1)[self.graph.source]
                values = values * chance_per_rate(total, steps.size) / steps.size
            values = np.where(np.isnan(values) & ~np.isnan(values).all(axis=1, keepdims=True), 0, values)
            values = (values * np.diff(cuts)[:, None])[:, np.arange(len(times)).clip(max=len(cuts) - 2)]
        total = np.tensordot(outflow, np.nan_to_num(values), 1)[self.graph.source]
        if self.source.jump_times is None:
            earliest = begin.min() if self.spec.forward else 0
            used = (times > earliest) & (times <= snap_to(np.array([begin.max() + self.elapsed[-1]]), times))
            if (largest := total[:, used].max(initial=0)) > 1 + 1e-9:
                raise DataError(
                    f"The hazards out of a state sum to {largest:.3g} over one interval, so the product integral "
                    "would give a negative probability. Use method='exact', or shorter intervals."
                )
        return np.pad(values / np.maximum(total, 1), ((0, 0), (0, 1), (0, 0)))

    def _along_paths(
        self, cuts: FloatArray, values: FloatArray, starts: FloatArray, counts: IntArray, copies: int
    ) -> tuple[FloatArray, FloatArray]:
        """Add each subject's changes of covariates to the cuts, and take each interval's rates from the right row."""
        first = np.cumsum(counts) - counts
        later = np.arange(1, counts.max())[:, None]
        never = max(starts.max(), self.condition.start.max() + self.elapsed[-1], cuts.max(initial=0))
        changes = np.where(later < counts, starts.take(first + later, mode="clip"), never + abs(never))
        changes = snap_to(changes, cuts[:, 0]) if len(cuts) else changes
        merged = np.sort(join(cuts, changes), axis=0)
        left = join(np.full((1, 1), -np.inf), merged)
        interval = count_reached(cuts, left)
        row = first + np.minimum(count_reached(changes, left), counts - 1)
        column = (row[:, None] + len(starts) * np.arange(copies)[:, None]).reshape(len(left), -1)
        picked = np.ascontiguousarray(values[:, np.tile(interval, copies), :, column].transpose(2, 0, 3, 1))
        if self.jumps:  # only an interval that ends at one of the model's own times has a jump
            picked *= np.tile(np.diff(interval, axis=0, append=interval[-1:]) > 0, copies)[:, None]
        return np.tile(merged, copies), picked
