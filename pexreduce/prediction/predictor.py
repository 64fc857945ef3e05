"""From a source of rates to the schedule of a batch of subjects."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import runs
from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap_to
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.source import RateSource, hold_known
from pexreduce.solvers.graph import Graph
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
        return len(self.graph.source) * self._n_cells

    def schedule(self, profiles: Profiles, subjects: IntArray, draws: Draws | None = None) -> Schedule:
        """Return the subjects' rates, with NaN where they are unknown. Draws repeat the subjects, draw by draw."""
        first, copies = profiles.first_rows(subjects), 1 if draws is None else draws.size
        counts = profiles.first_rows(subjects + 1) - first
        rows = runs(first, counts)
        values = self._predict(profiles.features.iloc[rows].reset_index(drop=True), draws)
        cuts = self.spec.cuts[1:-1]
        if self.jump_times is not None:
            cuts, values = self.jump_times, self._as_jumps(values, self.jump_times)

        start, duration = (
            np.tile(each[subjects], copies) if len(each) > 1 else each
            for each in (self.condition.start, self.condition.duration)
        )
        forward: FloatArray
        duration_cuts: FloatArray
        if not self.spec.forward:
            forward, duration_cuts, values = np.empty((0, 1)), cuts, values[:, None]
        else:
            forward = cuts[:, None]
            duration_cuts = self.spec.reset.cuts[1:-1] if self.spec.reset else np.empty(0)
            values = values.reshape(len(values), len(cuts) + 1, len(duration_cuts) + 1, values.shape[-1])
        if profiles.start is not None and counts.max() > 1:
            if self.jumps and not self.spec.forward:
                raise DataError(
                    "Step-function hazards on the reset clock cannot follow a covariate path. Use a learner of rates."
                )
            forward, values = self._along_paths(forward, values, profiles.start[rows], counts, copies)
        if len(forward):
            forward = snap_to(forward - start, np.append(0, self.elapsed), np.abs(forward) + np.abs(start))
        return Schedule(forward, duration_cuts, values, duration[None], self.jumps)

    @cached
    def _n_cells(self) -> int:
        return self.spec.n_cells if self.source.jump_times is None else len(self.source.jump_times)

    def _predict(self, features: pd.DataFrame, draws: Draws | None) -> FloatArray:
        """Return the source's values: (edges, cells, draws x rows)."""
        transitions = defaultdict(list)
        for slot in dict.fromkeys(self.graph.slots):
            transitions[slot.values].append(slot.transition)
        found: dict[tuple[Any, ...], FloatArray] = {}
        for summary_values, own in transitions.items():
            columns = {
                name: self.source.summary_column(self.spec, name, value, len(features))
                for name, value in zip(self.spec.history, summary_values, strict=True)
            }
            if any(column is None for column in columns.values()):
                values = np.full(
                    (len(own), self._n_cells, len(features) * (1 if draws is None else draws.size)), np.nan
                )
            else:
                profiles = features.assign(**columns) if columns else features
                values = self.source.rates(profiles, own) if draws is None else draws.rates(profiles, own)
                values = values.reshape(len(own), self._n_cells, -1)
            found |= {(transition, summary_values): each for transition, each in zip(own, values, strict=True)}
        if len(transitions) != 1 or len(found) < len(self.graph.slots):
            shape = (len(self.graph.slots), self._n_cells, len(features) * (1 if draws is None else draws.size))
            values = np.array([found[slot] for slot in self.graph.slots]).reshape(shape)
        return (
            hold_known(self.spec, values) if self.condition.extrapolate and self.source.jump_times is None else values
        )

    def _as_jumps(self, values: FloatArray, times: FloatArray) -> FloatArray:
        """Return the sizes of the jumps, with a last one of 0 that never comes."""
        cuts, begin, outflow = self.spec.cuts, self.clock_at_start, self.graph.outflow
        if self.source.jump_times is None:  # nobody at risk, no jump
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
