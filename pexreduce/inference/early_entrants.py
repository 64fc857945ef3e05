"""Refusing a product-limit estimate that a handful of early entrants would decide.

Under late entry, the factor 1 - dN(t) / Y(t) of an early time stays in the curve for good, however many subjects enter
afterwards. A risk set is *sparse* if it holds at most ten subjects, and ten times as many have yet to enter. The early
entrants decide the curve if dN / Y, summed over the sparse risk sets, is far more than the noise of the other data:
3 / sqrt(n) if at most n are ever at risk together, but no less than a fifth, and a half is always enough. Small studies
and the thin end of follow-up pass, since few enter after them; they only get a warning if a risk set is emptied before
others enter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal

import numpy as np

from pexreduce.core.counting import RiskSets, at_risk
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError

HANDFUL = 10
_LATER_PER_SUBJECT = 10
_STANDARD_ERRORS = 3
_DECISIVE = (0.2, 0.5)  # the least and the most that is asked of the sum


@dataclass(frozen=True, eq=False)
class FollowUp:
    """The rows behind one curve."""

    start: FloatArray
    stop: FloatArray
    weight: FloatArray
    enters: BoolArray  # the rows that bring a subject under observation, unlike those that follow a transition
    event: BoolArray

    @classmethod
    def of(cls, stays: Stays, rows: IntArray) -> "FollowUp":
        moved = (stays.target >= 0) & (stays.target != stays.source)
        return cls(stays.start[rows], stays.stop[rows], stays.weights[rows], ~stays.adjoins[rows], moved[rows])

    def is_sparse(self, times: FloatArray) -> BoolArray:
        """Tell for sorted times whether a handful are at risk, and far more enter later."""
        subjects, weight = (at_risk(times, self.start, self.stop, each) for each in (None, self.weight))
        waiting = RiskSets.of(times, np.full(self.enters.sum(), times.min(initial=0) - 1), self.start[self.enters])
        return (
            (subjects > 0)
            & (subjects <= HANDFUL)
            & (waiting.sizes() >= _LATER_PER_SUBJECT)
            & (waiting.sizes(self.weight[self.enters]) >= _LATER_PER_SUBJECT * weight * (1 - 1e-9))
        )

    def is_sparse_after(self, time: float) -> bool:
        """Tell whether those under observation just after a time are such a handful."""
        return bool(self.is_sparse(np.nextafter([time], np.inf))[0])

    def decided_at(self, begin: float, end: float) -> float | None:
        """Return the last event in a sparse risk set within ``(begin, end]``, if such events decide the curve."""
        entries = self.start[self.enters & (self.start > begin)]
        event = self.event & (self.stop > begin) & (self.stop <= min(end, entries.max(initial=begin)))
        if len(entries) < _LATER_PER_SUBJECT or not event.any():
            return None
        risk_sets = RiskSets.of(np.unique(self.stop[event]), self.start, self.stop)
        sparse = self.is_sparse(risk_sets.times)
        hazard = risk_sets.events(self.weight * event)[sparse] / risk_sets.sizes(self.weight)[sparse]
        if not sparse.any():
            return None
        most = at_risk(np.unique(self.stop), self.start, self.stop).max()
        decisive = np.clip(_STANDARD_ERRORS / np.sqrt(most), *_DECISIVE)
        return float(risk_sets.times[sparse][-1]) if hazard.sum() >= decisive - 1e-9 else None

    def emptied_at(self, begin: float, end: float) -> float | None:
        """Return the first time within ``(begin, end]`` when all at risk have an event, and more have yet to enter."""
        entries = np.sort(self.start[self.enters & (self.start > begin)])
        early = self.event & (self.stop > begin) & (self.stop <= min(end, entries.max(initial=begin)))
        times, events = np.unique(self.stop[early], return_counts=True)
        later = len(entries) - np.searchsorted(entries, times)
        found = times[(events == at_risk(times, self.start, self.stop)) & (later > events)]
        return float(found[0]) if len(found) else None

    def filled_at(self, enough: float, earliest: float = -np.inf, latest: float = np.inf) -> float:
        """Return the first time in a span with enough subjects under observation, or half of the most in that span."""
        times = np.unique(self.start.clip(earliest, latest))
        present = at_risk(np.nextafter(times, np.inf), self.start, self.stop)
        return float(times[np.argmax(present >= min(enough, max(present.max() / 2, HANDFUL + 1), present.max()))])

    def better_start(self, after: float, times: FloatArray, landmark: bool) -> float:
        """Propose a start, from `after` on, that keeps all of the times if it can."""
        latest = times[times > after].min(initial=np.inf) if times.min() > after else max(times.max(), after)
        if not landmark:
            return self.filled_at(2 * HANDFUL, after, latest)
        # Only those present at a landmark count, so they must be many, and some must be followed to the last time.
        lasting = np.sort(self.start[self.stop >= times.max()])[:HANDFUL]
        return self.filled_at(10 * HANDFUL, min(lasting.max(initial=after), latest), latest)


def too_few_early(what: str, start: float, curves: Sequence[FollowUp]) -> DataError:
    """Build the error that names a start, rounded up as far as leaves the risk sets the same."""
    changes = np.concatenate([each for curve in curves for each in (curve.start, curve.stop)])
    limit = changes[changes > start].min(initial=np.nextafter(start, np.inf) if start >= changes.max() else np.inf)
    rounded = (float(Context(digits, ROUND_CEILING).plus(Decimal(repr(start)))) for digits in range(3, 18))
    shown = np.format_float_positional(next(each for each in rounded if each < limit), trim="-")
    return DataError(
        f"A handful of early entrants would decide {what}: at first {HANDFUL} or fewer are at risk, and far more enter "
        f"later. Pass start={shown} and times from then on, to condition on having come that far."
    )
