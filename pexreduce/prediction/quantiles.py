"""Quantiles of the time of leaving a state: the first t with ``S(t) <= 1 - q``.

For one subject, ``H = -log S`` is a straight line between the cuts, so interpolation is exact. For a group, S is the
mean survival, and the span that holds the answer is divided until H is straight within it. The limits are the times
at which the limits of S reach ``1 - q`` (Brookmeyer and Crowley), so the lower one may be known where the estimate is
not. For a contrast, a change of H moves the quantile by ``-dH / h``, with h the mean hazard between its limits.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pexreduce._runtime.caching import cached
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.prediction.averages import Averages
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.contrasts import Contrast
from pexreduce.prediction.evaluation import Evaluation
from pexreduce.prediction.long_frames import named
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantities import Quantity, Survival
from pexreduce.prediction.uncertainty import normal_quantile
from pexreduce.solvers.lookup import join
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.sojourn import Sojourn

_PIECES = 16  # into which a span is divided
_MOST_REFINEMENTS = 8
_MOST_KNOTS = 4000
_BEYOND, _BEYOND_JUMPS = 2.0**16, 2.0**4  # how many times the span of the data is searched, when extrapolating
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Finds quantiles, given an evaluation of `Survival` at the times where the data and the search end.

    A share that is not reached by then has an infinite quantile.
    """

    survival: Evaluation
    shares: FloatArray

    @classmethod
    def of(cls, at_start: Evaluation, shares: FloatArray) -> "Quantiles":
        """Search as far as the data reach or, if asked to extrapolate, far beyond."""
        spec, condition = at_start.quantity.spec, at_start.quantity.condition
        covered, width = condition.reach(spec), float(np.ptp(spec.cuts))
        if condition.extrapolate or covered <= 0:
            covered = max(covered, width)
        condition.check_reach(spec, np.array([covered]))
        beyond = (_BEYOND_JUMPS if at_start.predictor.jumps else _BEYOND) if condition.extrapolate else 1
        span = replace(at_start.quantity, elapsed=np.array([covered, beyond * covered]))
        return cls(replace(at_start, quantity=span), shares)

    def needed(self, estimates: FloatArray) -> FloatArray:
        """Return the last time that each subject's or group's estimates depend on."""
        last: FloatArray = estimates.max(axis=(1, 2)).clip(
            max=self.survival.quantity.condition.start[0] + self._mesh[-1]
        )
        return last

    def per_subject(self, profiles: Profiles) -> dict[str, FloatArray]:
        """Return the estimate and any limits, on the forward clock: each (subjects, 1, shares)."""
        exact = _OwnQuantiles(*_basis(self.survival.quantity, self._mesh[-1:]), levels=self._levels)
        found = replace(self.survival, quantity=exact, ci=None).per_subject(profiles)[0, :, 0].T
        estimate = np.where(found > self._mesh[-1], np.inf, found)
        if self.survival.ci is None:
            return self._on_clock([estimate])
        band = self._curve(self._mesh).per_subject(profiles)[:, :, 0]
        return self._on_clock([estimate, *self._limits(estimate, band[1].T, band[2].T)])

    def averaged(
        self, average: Callable[[Evaluation], Averages], contrast: Contrast | None
    ) -> tuple[pd.DataFrame, dict[str, FloatArray], float]:
        """Return the groups that `average` forms, their results, and the last time that those depend on."""
        curves = average(self._curve(self._mesh))
        labels, columns = curves.results()
        curve, *band = (each[:, 0].T for each in columns.values())
        estimate = self._refined(average, _hazard(curve))
        limits = self._limits(estimate, *band) if band else []
        columns = self._on_clock([estimate, *limits])
        reported, last = columns["estimate"][:, 0].T, self.needed(columns["estimate"]).max()
        if contrast is None:
            return labels, columns, last
        lower, upper = limits or (estimate, estimate)
        at, slope = self._slopes(_hazard(curve), estimate, lower, upper)

        def read(values: FloatArray, groups: IntArray) -> FloatArray:
            change = _hazard(values[:, 0]) - _hazard(curve)[:, groups]
            moved = sum(np.take_along_axis(change, knot[None, :, groups], 1) * share[:, groups] for knot, share in at)
            with np.errstate(all="ignore"):  # where a share is never reached
                return (reported[:, groups] - moved / slope[:, groups])[:, None]

        return *curves.results(contrast, read, self._rounding(columns)), last

    @cached
    def _levels(self) -> FloatArray:
        return -np.log1p(-self.shares)

    @cached
    def _mesh(self) -> FloatArray:
        """The cuts or jumps, even spans over the data, and growing ones near the start and beyond the data."""
        quantity, predictor = self.survival.quantity, self.survival.predictor
        (covered, *_), end, condition = quantity.elapsed, quantity.elapsed[-1], quantity.condition
        if predictor.jump_times is not None:
            return np.unique(np.r_[0, predictor.jump_times - predictor.clock_at_start, end].clip(0, end))
        cuts = [axis.cuts - axis.reading(condition.start, condition.duration) for axis in quantity.spec.axes]
        even = np.linspace(0, covered, 2 * _PIECES + 1)
        growing = [even[2] / 2.0 ** np.arange(8), np.geomspace(covered, end, int(4 * np.log2(end / covered)) + 2)]
        return np.unique(np.concatenate([even, *growing, *cuts]).clip(0, end))

    def _curve(self, mesh: FloatArray) -> Evaluation:
        return replace(self.survival, quantity=_Curve(*_basis(self.survival.quantity, mesh)))

    def _passage(self, mesh: FloatArray, hazard: FloatArray) -> FloatArray:
        return _first_passage(mesh[:, None], hazard, self._levels, self.survival.predictor.jumps)

    def _refined(self, average: Callable[[Evaluation], Averages], hazard: FloatArray) -> FloatArray:
        """Return the groups' quantiles, given their cumulative hazards on the mesh: (shares, groups)."""
        mesh, estimate = self._mesh, self._passage(self._mesh, hazard)
        if (np.isinf(estimate) & np.isnan(hazard[-1])).any():
            average(replace(self.survival, ci=None))  # says which rate is unknown
        for _ in range(0 if self.survival.predictor.jumps else _MOST_REFINEMENTS):
            ends = np.unique(np.searchsorted(mesh, estimate[np.isfinite(estimate)]).clip(1, len(mesh) - 1))
            if not 0 < len(ends) * _PIECES <= _MOST_KNOTS:
                break
            mesh = np.union1d(0, np.linspace(mesh[ends - 1], mesh[ends], _PIECES + 1))
            hazard = _hazard(average(replace(self._curve(mesh), ci=None)).values[0, 0])
            before, estimate = estimate, self._passage(mesh, hazard)
            if np.allclose(estimate, before, rtol=1e-7, atol=0):
                break
        return estimate

    def _limits(self, estimate: FloatArray, lower: FloatArray, upper: FloatArray) -> list[FloatArray]:
        """Invert the limits of the survival, (mesh, columns)."""
        first, last = (self._passage(self._mesh, _hazard(each)) for each in (lower, upper))
        return [np.minimum(first, estimate), np.maximum(last, estimate)]

    def _slopes(
        self, hazard: FloatArray, estimate: FloatArray, lower: FloatArray, upper: FloatArray
    ) -> tuple[list[tuple[IntArray, FloatArray]], FloatArray]:
        """Return the knots around each quantile with their weights, and the mean hazard between its limits."""
        mesh, last = self._mesh, np.isfinite(hazard).sum(axis=0) - 1
        right, first, end = (np.searchsorted(mesh, each).clip(1, last) for each in (estimate, lower, upper))
        weight = ((estimate - mesh[right - 1]) / (mesh[right] - mesh[right - 1])).clip(0, 1)
        rise = np.take_along_axis(hazard, end, 0) - np.take_along_axis(hazard, first - 1, 0)
        return [(right - 1, 1 - weight), (right, weight)], rise / (mesh[end] - mesh[first - 1])

    def _rounding(self, columns: dict[str, FloatArray]) -> FloatArray | None:
        """In steps, return an error worth one step for each quantile whose limits lie in different ones."""
        steps, ci = self.survival.quantity.spec.steps, self.survival.ci
        if steps is None or ci is None:
            return None
        return (columns["lower"] < columns["upper"]).transpose(1, 2, 0) * steps.size / normal_quantile(ci)

    def _on_clock(self, elapsed: list[FloatArray]) -> dict[str, FloatArray]:
        """Name an estimate and any limits as times on the forward clock. In steps, subjects leave as one ends."""
        quantity, times = self.survival.quantity, np.stack(elapsed)
        if (steps := quantity.spec.steps) is not None:
            times = steps.of_durations().ceil(times)
        return named((quantity.condition.start[0] + times).swapaxes(1, 2)[:, :, None])


def _basis(quantity: Quantity, elapsed: FloatArray) -> tuple[Spec, Condition, FloatArray, float]:
    return quantity.spec, quantity.condition, elapsed, quantity.tolerance


def _hazard(survival: FloatArray) -> FloatArray:
    hazard: FloatArray = -np.log(survival.clip(min=1e-300))
    return hazard


def _first_passage(knots: FloatArray, hazard: FloatArray, levels: FloatArray, jumps: bool) -> FloatArray:
    """Find when cumulative hazards, (knots, columns), reach each level: (levels, columns)."""
    has_reached = hazard >= levels[:, None, None] * (1 - _ROUNDING)
    after = has_reached.argmax(axis=1)
    left, right, low, high = (
        np.take_along_axis(np.broadcast_to(each, hazard.shape), knot, 0)
        for each in (knots, hazard)
        for knot in ((after - 1).clip(min=0), after)
    )
    with np.errstate(all="ignore"):
        share = 1 if jumps else np.where(high > low, (levels[:, None] - low) / (high - low), 1).clip(max=1)
    return np.where(has_reached.any(axis=1), right - (1 - share) * (right - left), np.inf)


class _Curve(Survival):
    """The survival, also within steps, and NaN from where it is unknown."""

    may_be_unknown = True

    @cached
    def times(self) -> FloatArray:
        return self.elapsed


@dataclass(frozen=True, eq=False)
class _OwnQuantiles(Survival):
    """Each subject's quantiles, in place of times. Those that are not reached lie beyond the one elapsed time."""

    levels: FloatArray = field(kw_only=True)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.levels)

    @property
    def n_working_values(self) -> int:
        return len(self.levels) * self.spec.n_cells

    @property
    def bound(self) -> None:  # type: ignore[override]
        return None

    def solve(self, schedule: Schedule) -> FloatArray:
        end, stay = self.elapsed[-1], Sojourn(schedule)
        clocks = [schedule.cuts, schedule.duration_cuts[:, None] - schedule.duration, np.array([[0], [end]])]
        knots = np.sort(join(*(each for each in clocks if len(each))).clip(0, end), axis=0)
        hazard = _hazard(stay.survival(knots)) if schedule.jumps else stay.cumulative_hazard(knots).sum(axis=0)
        return _first_passage(knots, hazard, self.levels, schedule.jumps).clip(max=2 * end)[None]
