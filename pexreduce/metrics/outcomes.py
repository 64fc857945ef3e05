"""What was seen, with weights that make up for censoring and late entry.

Within a stratum, let S be the product-limit estimate of not being absorbed, and Y(t) the weight at risk. At a time t,
a row of case weight w stands for this share of the stratum:

    w S(u-) / Y(u)      if it was absorbed at u <= t (its Kaplan-Meier mass),
    w S(t) / W(t)       if it is under observation and not absorbed at t; W(t) is the weight of all such rows.

The shares sum to 1. With censoring alone they are the inverse-probability-of-censoring weights, where an event comes
before a censoring at the same time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pexreduce._runtime.arrays import as_before
from pexreduce._runtime.caching import cached
from pexreduce.core.counting import RiskSets, ratio
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.inference.early_entrants import FollowUp


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Rows of stays, sorted by subject and time."""

    subject: IntArray
    start: FloatArray
    stop: FloatArray
    weight: FloatArray
    during: IntArray  # the outcome that a row shows until its stop, or -1 for none
    after: IntArray  # and at its stop
    ends: BoolArray  # the rows that end in an absorbing state

    def take(self, rows: IntArray | BoolArray) -> "Outcomes":
        """Select the rows of some subjects."""
        columns = (self.subject, self.start, self.stop, self.weight, self.during, self.after, self.ends)
        return Outcomes(*(each[rows] for each in columns))  # type: ignore[arg-type]

    @cached
    def is_first(self) -> BoolArray:
        return ~as_before(self.subject)

    @cached
    def follow_up(self) -> FollowUp:
        return FollowUp(self.start, self.stop, self.weight, self.is_first, self.ends)

    @cached
    def entering(self) -> tuple[FloatArray, IntArray]:
        """The starts in order, with their rows. A row outlasts the times after its start."""
        order = np.argsort(self.start)
        return self.start[order], order

    @cached
    def leaving(self) -> tuple[FloatArray, IntArray]:
        """Likewise the last times that the rows outlast: their stops, unless they are absorbed then."""
        last = np.where(self.ends, np.nextafter(self.stop, -np.inf), self.stop)
        order = np.argsort(last)
        return last[order], order

    def risk_sets(self) -> RiskSets:
        """Return the risk sets at the times of absorption."""
        return RiskSets.of(np.unique(self.stop[self.ends]), self.start, self.stop)


@dataclass(frozen=True, eq=False)
class Stratum:
    """Subjects who are censored, and who enter, alike."""

    rows: Outcomes
    risk_sets: RiskSets
    weight: FloatArray

    @classmethod
    def of(cls, rows: Outcomes) -> Self:
        return cls(rows, rows.risk_sets(), rows.weight)

    def reweighted(self, factor: FloatArray) -> Self:
        """Multiply the weight of each subject."""
        return replace(self, weight=self.weight * factor[self.rows.subject])

    @cached
    def size(self) -> float:
        """How much the stratum counts."""
        return float(self.weight[self.rows.is_first].sum())

    @cached
    def _at_risk(self) -> FloatArray:
        return self.risk_sets.sizes(self.weight)

    @cached
    def _survival(self) -> FloatArray:
        """S at first, and after each time of absorption."""
        hazard = ratio(self.risk_sets.events(self.weight * self.rows.ends), self._at_risk)
        return np.append(1, np.cumprod((1 - hazard).clip(min=0)))

    @cached
    def mass(self) -> FloatArray:
        """The share of the stratum that each absorbed row stands for; 0 for other rows."""
        per_weight = np.append(0, ratio(self._survival[:-1], self._at_risk))
        mass: FloatArray = self.weight * self.rows.ends * per_weight[self.risk_sets.left]
        return mass

    def survival(self, times: FloatArray | float) -> FloatArray:
        return np.asarray(self._survival[np.searchsorted(self.risk_sets.times, times, side="right")])

    def shares(self, time: float) -> FloatArray:
        """Return the share of the stratum that each row stands for at a time."""
        shares, seen = self.mass * (self.rows.stop <= time), self.weight * self._is_seen(time)
        result: FloatArray = shares + seen * (self.survival(time) / seen.sum()) if seen.any() else shares / shares.sum()
        return result

    def is_followed(self, time: float) -> bool:
        """Tell whether anybody is seen at a time, or nobody was lost before it."""
        nobody_lost = self.rows.ends.sum() == self.rows.is_first.sum()
        return bool(self._is_seen(time).any() or (nobody_lost and self.is_absorbed(time)))

    def is_absorbed(self, time: float) -> bool:
        """Tell whether the estimate leaves nobody by a time."""
        return bool(self.survival(time) < 1e-6)

    def _is_seen(self, time: float) -> BoolArray:
        rows = self.rows
        return (rows.start < time) & np.where(rows.ends, time < rows.stop, time <= rows.stop)


class Leaf(Stratum):
    """A stratum that a tree found. Together, the leaves stand for the same population as one pooled stratum."""

    @cached
    def size(self) -> float:
        """The subjects, and those like them who were absorbed before they could enter: up to 20 for each."""
        first = self.rows.is_first
        return float((self.weight[first] / self._survival[self.risk_sets.entered[first]].clip(min=0.05)).sum())

    def is_followed(self, time: float) -> bool:
        """Also count a leaf that ran out because most were absorbed, once its crude rate would leave under 5%."""
        end, rows = self.rows.stop.max(), self.rows
        if time < end or super().is_followed(time):
            return super().is_followed(time)
        remaining = self._survival[np.searchsorted(self.risk_sets.times, end)]
        rate = (self.weight @ rows.ends) / (self.weight @ (rows.stop - rows.start))
        return bool(remaining < 0.3 and remaining * np.exp(-rate * (time - end)) < 0.05)


def followed(strata: Sequence[Stratum], time: float) -> list[tuple[float, Stratum]]:
    """Return the strata that say where their subjects are at a time, each with its share of those subjects.

    One whose last subject happened to be absorbed says so on thin grounds, and counts only if no other does.
    """
    known = [each for each in strata if each.is_followed(time)] or [each for each in strata if each.is_absorbed(time)]
    total = sum(each.size for each in known)
    return [(each.size / total, each) for each in known]


def sample_at(strata: Sequence[Stratum], time: float) -> tuple[IntArray, FloatArray, IntArray]:
    """Return the subject, the share and the outcome of each row of the strata that are followed at a time."""
    parts = [
        (
            each.rows.subject,
            share * each.shares(time),
            np.where(each.rows.stop <= time, each.rows.after, each.rows.during),
        )
        for share, each in followed(strata, time)
    ]
    if not parts:
        return np.zeros(0, dtype=int), np.zeros(0), np.zeros(0, dtype=int)
    subject, shares, outcome = map(np.concatenate, zip(*parts, strict=True))
    return subject, shares, outcome
