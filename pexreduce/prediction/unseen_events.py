"""The doubt in rates that are 0, or next to it, because no event was seen.

Neither the delta method nor the bootstrap sees it. Limits therefore allow for ``-log(alpha / 2)`` more events, which
is Poisson's exact limit for a count of 0:

- at any one of the *places* where a fit knows that it saw none, such as an interval or a level;
- for a result that is still left without a usable interval, in the exposure of all subjects together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.prediction.batch import Batch
from pexreduce.prediction.source import LIFT, Linearisation, RateSource, move_jumps

_NO_WIDTH = 1e-6  # as a share of what the unseen events would change


@dataclass(frozen=True, eq=False)
class UnseenEvents:
    """Gives a replicate for each place, and a last one for the pooled exposure."""

    fits: Sequence[tuple[Sequence[int], Linearisation]]  # each with its transitions
    totals: FloatArray | None  # events and exposure in units of the mean case weight: (2, transitions, cells)

    @property
    def n_replicates(self) -> int:
        return sum(fit.n_places for _, fit in self.fits) + 1

    def replicates(self, batch: Batch, ci: float) -> list[FloatArray]:
        lifted = [
            batch.under_other(transitions, len(places), partial(fit.lifted, places=places))
            for transitions, fit in self.fits
            for places in batch.chunks(fit.n_places)
        ]
        predictor = batch.predictor
        if self.totals is None or predictor.condition.method == "product":  # which refuses jumps above 1
            return [*lifted, batch.estimate[None]]
        source = _Raised.of(predictor.source, self._poisson_limits(self.totals, ci), batch)
        return [*lifted, replace(batch, predictor=replace(predictor, source=source)).under(None)]

    def widen(
        self, estimate: FloatArray, limits: FloatArray, replicates: FloatArray, ci: float, is_weak: BoolArray | bool
    ) -> FloatArray:
        """Stack the widened limits. `is_weak` marks the results of which the fit can tell next to nothing."""
        lifted, raised, factor = replicates[:-1], replicates[-1], _poisson_limit(ci) / LIFT
        with np.errstate(invalid="ignore"):  # a ratio is infinite where the rate that divides is 0
            at_places = np.where(np.isinf(estimate), lifted / factor, estimate + (lifted - estimate) * factor)
            lower, upper = _span(estimate, *limits, *at_places)
            has_no_width = upper - lower < _NO_WIDTH * np.abs(raised - estimate)
        return _span(lower, upper, np.where(has_no_width | is_weak, raised, estimate))

    @staticmethod
    def _poisson_limits(totals: FloatArray, ci: float) -> FloatArray:
        """Return the rate of unseen events in each cell. Those without events pool the exposure since the last one."""
        events, exposure = totals
        so_far = exposure.cumsum(axis=1)
        since_last_event = so_far - np.maximum.accumulate(np.where(events > 0, so_far, 0), axis=1)
        pooled = np.where(events > 0, exposure, np.maximum(since_last_event, exposure))
        return _poisson_limit(ci) / np.where(exposure > 0, pooled, np.inf)


@dataclass(frozen=True, eq=False)
class _Raised(RateSource):
    """A source with something added to everybody's rates, or jumps."""

    source: RateSource
    added: FloatArray  # (transitions, cells or jump times)
    times: FloatArray | None

    @classmethod
    def of(cls, source: RateSource, rates: FloatArray, batch: Batch) -> "_Raised":
        if source.jump_times is None:
            return cls(source, rates, None)
        # Step functions gain the rates' integral in jumps, with one at each time that is asked for.
        cuts, asked = batch.predictor.spec.cuts, batch.predictor.clock_at_start.min() + batch.predictor.elapsed
        times = np.unique(np.r_[source.jump_times, cuts[1:], asked[asked > cuts[0]]])
        integrals = np.pad((rates * np.diff(cuts)).cumsum(axis=1), [(0, 0), (1, 0)])
        return cls(source, np.diff([np.interp(times, cuts, each) for each in integrals], prepend=0), times)

    @property
    def jump_times(self) -> FloatArray | None:
        return self.times

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        own = move_jumps(self.source.rates(profiles, transitions), self.source.jump_times, self.times)
        return own + self.added[list(transitions), :, None]


def _poisson_limit(ci: float) -> float:
    return float(-np.log((1 - ci) / 2))


def _span(*values: FloatArray) -> FloatArray:
    """Stack the least and the greatest of the values that are known."""
    return np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])
