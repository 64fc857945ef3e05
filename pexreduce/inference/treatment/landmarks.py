"""What a fit expects of an outcome, for a subject in a given state at a given time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pexreduce.core.types import FloatArray, IntArray
from pexreduce.inference.treatment.trajectories import Trajectories
from pexreduce.learners.fitted_model import FittedModel
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.evaluation import BATCH_VALUES
from pexreduce.prediction.path_quantities import WholePath
from pexreduce.prediction.predictor import Predictor
from pexreduce.prediction.profiles import Profiles
from pexreduce.solvers.schedule import Schedule

_TOLERANCE = 1e-3  # an error in a forecast is an error in the rates, which the weights correct


@dataclass(frozen=True, eq=False)
class Outlook:
    """The rates of some subjects from the origin on, predicted once for forecasts from any later time."""

    kind: type[WholePath]
    paths: Trajectories
    origin: Condition
    times: FloatArray  # sorted
    subjects: IntArray  # sorted
    schedule: Schedule

    @classmethod
    def batches(
        cls,
        kind: type[WholePath],
        paths: Trajectories,
        origin: Condition,
        times: FloatArray,
        fitted: FittedModel,
        newdata: pd.DataFrame,
    ) -> Iterator["Outlook"]:
        """Predict for `newdata`, whose index holds the subjects' positions."""
        profiles = fitted.plan.encode(Profiles.of(newdata), fitted.spec)
        predictor = Predictor(fitted.spec, fitted.source, paths.graph, origin, times - origin.start)
        size = len(newdata) * (predictor.values_per_subject + len(times) * len(fitted.spec.states))
        for batch in np.array_split(np.arange(len(newdata)), min(size // (4 * BATCH_VALUES) + 1, len(newdata))):
            # Where a fold cannot tell a rate, the weights alone carry the events.
            schedule = predictor.schedule(profiles, batch)
            schedule = schedule.with_unknown_as(0.0) if len(schedule.unknown_subjects()) else schedule
            yield cls(kind, paths, origin, times, newdata.index.to_numpy()[batch], schedule)

    def forecast(self, rows: IntArray, start: float) -> FloatArray:
        """Return the outcome from `start` on, for subjects in the stays of these rows: (states, times, rows)."""
        paths, graph, spec = self.paths, self.paths.graph, self.paths.spec
        found = np.empty((len(spec.states), len(self.times), len(rows)))
        elapsed, place = np.unique((self.times - start).clip(min=0), return_inverse=True)
        lag = max(self.origin.start[0] + self.origin.lag - start, 0)
        for node in np.unique(paths.node[rows]):
            is_there = paths.node[rows] == node
            own = rows[is_there]
            duration = (paths.duration[own] + start - paths.start[own]).clip(min=0)
            condition = replace(self.origin, roots=[graph.nodes[node]], start=np.array([start]), lag=lag)
            quantity = self.kind.of(spec, condition, elapsed, _TOLERANCE)
            edges = [
                graph.first_exit[graph.nodes.index(quantity.graph.nodes[source])] + spec.exit_numbers[slot.transition]
                for source, slot in zip(quantity.graph.source, quantity.graph.slots, strict=True)
            ]
            whole = self.schedule.take(np.searchsorted(self.subjects, paths.subject[own]))
            schedule = replace(
                whole.of_edges(edges),
                cuts=whole.cuts - (start - self.origin.start[0]),
                duration=duration[None] if np.ptp(duration) and spec.reset else duration[None, :1],
                step=0 if whole.jumps else quantity.step,
            )
            found[..., is_there] = quantity.solve(schedule)[:, place]
        return found
