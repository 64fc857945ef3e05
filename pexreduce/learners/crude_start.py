"""The rates with which a fit begins where times are not exact."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import Parts
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray
from pexreduce.learners.base import Task
from pexreduce.panel.smoothing import Pieces
from pexreduce.prediction.source import RateSource
from pexreduce.table.cohort import Cohort
from pexreduce.table.totals import cell_totals

_EM_STEPS, _SAMPLED_PAIRS = 6, 3_000


@dataclass(frozen=True, eq=False)
class CrudeRates(RateSource):
    """The same rates for everybody."""

    values: FloatArray  # (transitions, cells)

    @classmethod
    def of(cls, task: Task) -> "CrudeRates":
        """Estimate z, the total rate times the width of a window, from a task whose windows are all at risk.

        Of those in a state when a window begins, a share exp(-z) stay. Where there are none, those who entered within a
        step tell: of them, a share q = (1 - exp(-z)) / z stay to its end, so that z is about 1 / q - q.
        """
        spec, half = task.spec, min(task.mean_weight, 1) / 2  # half a subject more keeps z finite
        widths = np.minimum.reduce(np.meshgrid(*(np.diff(axis.cuts) for axis in spec.axes), indexing="ij")).ravel()
        width, rivals = spec.steps.size if spec.steps else widths, np.equal.outer(spec.sources, spec.sources)
        entrants = np.asarray(sum(task.cohorts.gather(_totals_of_entrants)))
        events, exposure = task.totals - entrants
        at_risk = np.maximum(exposure / width, exits := rivals @ events)
        z = -np.log1p(-exits / (at_risk + half))
        entries, moves_on = (entrants[1] / width).sum(axis=1), rivals @ entrants[0].sum(axis=1)
        staying = ((entries - moves_on + half) / (entries + half))[:, None]
        z = np.where(at_risk > half * 1e-6, z, 1 / staying - staying)
        causes = task.totals[0] + 1e-6 * task.totals[0].sum(axis=1, keepdims=True)
        return cls(z / width * causes / (rivals @ causes).clip(min=1e-300))

    @classmethod
    def at_visits(cls, spec: Spec, visits: Parts[Cohort]) -> "CrudeRates":
        """Share the rate of the changes seen among all transitions, and take a few EM steps with constant rates."""
        changes, time = np.sum(visits.gather(_changes_seen), axis=0)
        rates = (changes + 0.5) / time / np.bincount(spec.sources)[spec.sources]
        pieces = visits.map(partial(_some_pieces, size=_SAMPLED_PAIRS // len(visits.gather(len)))).keep()
        for _ in range(_EM_STEPS):
            events, exposure = np.sum(pieces.gather(partial(_expected_totals, rates=rates)), axis=0)
            rates = (events + 0.1) / (exposure + 0.1 / rates)
        return cls(np.repeat(rates[:, None], spec.n_cells, axis=1))

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        return np.broadcast_to(
            self.values[list(transitions), :, None], (len(transitions), self.values.shape[1], len(profiles))
        )


def _totals_of_entrants(cohort: Cohort) -> FloatArray:
    """Return the events and exposure of those who entered their state within a step: (2, transitions, cells)."""
    if cohort.follows is None or not cohort.follows.any():
        return np.zeros((2, len(cohort.spec.transitions), cohort.spec.n_cells))
    return cell_totals(replace(cohort, covariates=cohort.covariates[[]]).take(cohort.follows))[:, :, 0]


def _changes_seen(visits: Cohort) -> tuple[float, float]:
    assert visits.seen is not None
    return (visits.seen[:, 0] != visits.seen[:, 1]).any(axis=1).sum(), (visits.stop - visits.start).sum()


def _some_pieces(visits: Cohort, size: int) -> Pieces:
    return Pieces.of(visits.take(visits.subject % (1 + len(visits) // max(size, 100)) == 0), split=False)


def _expected_totals(pieces: Pieces, rates: FloatArray) -> FloatArray:
    smoothed = pieces.smooth(np.tile(rates, (len(pieces.cell), 1)))
    exposure = (pieces.stop - pieces.start) @ smoothed.share
    return np.array([smoothed.events.sum(axis=0), exposure[pieces.cohort.spec.sources]])
