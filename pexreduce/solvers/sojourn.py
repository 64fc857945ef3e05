"""One stay in one state: its survival and its cumulative incidences, in closed form."""

from dataclasses import dataclass
from math import factorial

import numpy as np

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.solvers.lookup import count_reached, pick, running_sum

_SMALL = 0.25  # up to here, ten terms of the series reach rounding error


@dataclass(frozen=True, eq=False)
class Sojourn:
    """Competing exits whose rates are constant between knots, or whose cumulative hazards jump at them.

    Times are sorted along the first axis of an array of shape (times, subjects or 1).
    """

    knots: FloatArray  # (pieces, subjects or 1): where each piece begins; the first at 0, and the last has no end
    values: FloatArray  # (exits, pieces, subjects)
    jumps: bool

    def rates(self, at: FloatArray) -> FloatArray:
        """Return the rates, those of the earlier piece at a knot: (exits, times, subjects)."""
        return pick(self.values, count_reached(self.knots, np.nextafter(at, 0)) - 1)

    def cumulative_hazard(self, at: FloatArray) -> FloatArray:
        """Return the cumulative hazards: (exits, times, subjects)."""
        piece, offset = self._locate(at)
        before = pick(running_sum(self._increments), piece)
        return before if self.jumps else before + pick(self.values, piece) * offset

    def survival(self, at: FloatArray) -> FloatArray:
        """Return the probability of no exit yet: (times, subjects)."""
        piece, offset = self._locate(at)
        before = pick(self._survival, piece)
        return before if self.jumps else before * np.exp(-pick(self._total, piece) * offset)

    def incidence(self, at: FloatArray, integrals: int = 0) -> list[FloatArray]:
        """Return the cumulative incidences and their repeated integrals from 0, each (exits, times, subjects)."""
        if len(self._integrals) <= integrals:
            self._integrals[:] = self._integrate(integrals)
        piece, offset = self._locate(at)
        before = [pick(each, piece) for each in self._integrals[: integrals + 1]]
        grown = [each + _carried(before[:order], offset) for order, each in enumerate(before)]
        if not self.jumps:
            density = pick(self._density, piece)
            for each, gain in zip(
                grown, _decay_integrals(pick(self._total, piece), offset, integrals + 1), strict=True
            ):
                each += density * gain
        return grown

    def draw(self, uniform: FloatArray) -> tuple[FloatArray, IntArray]:
        """Turn two uniform numbers a subject into the time of the exit, which may be infinite, and its cause."""
        piece = (self._survival >= uniform[0]).sum(axis=0, keepdims=True) - 1
        total = pick(self._total, piece)[0]
        if self.jumps:
            time = pick(np.append(self.knots[1:], self.knots[:1] + np.inf, axis=0), piece)[0]
        else:
            remaining = np.log(pick(self._survival, piece)[0] / uniform[0])
            time = pick(self.knots, piece)[0] + np.divide(
                remaining, total, out=np.full_like(total, np.inf), where=total > 0
            )
        cause = (pick(self.values, piece)[:-1, 0].cumsum(axis=0) < uniform[1] * total).sum(axis=0)
        return time, cause

    def _locate(self, at: FloatArray) -> tuple[IntArray, FloatArray]:
        piece = count_reached(self.knots, at) - 1
        return piece, at - pick(self.knots, piece)

    @cached
    def _widths(self) -> FloatArray:
        return np.diff(self.knots, axis=0, append=self.knots[-1:])

    @cached
    def _total(self) -> FloatArray:
        total: FloatArray = self.values.sum(axis=0)
        return total

    @cached
    def _increments(self) -> FloatArray:
        return self.values * (self._widths > 0 if self.jumps else self._widths)

    @cached
    def _survival(self) -> FloatArray:
        if not self.jumps:
            return np.exp(-running_sum(self._total * self._widths))
        stays = (1 - self._increments.sum(axis=0)).clip(min=0)
        return np.concatenate([np.ones_like(stays[:1]), stays[:-1].cumprod(axis=0)])

    @cached
    def _density(self) -> FloatArray:
        return self._survival * (self._increments if self.jumps else self.values)

    @cached
    def _integrals(self) -> list[FloatArray]:
        return []

    def _integrate(self, integrals: int) -> list[FloatArray]:
        """Return the incidences and their integrals at the knots."""
        gains = [1.0, *[0.0] * integrals] if self.jumps else _decay_integrals(self._total, self._widths, integrals + 1)
        found: list[FloatArray] = []
        for gain in gains:
            steps = self._density * gain
            if found:
                steps += _carried(found, self._widths)
            found.append(running_sum(steps))
        return found


def _carried(lower: list[FloatArray], width: FloatArray) -> FloatArray | float:
    """Return what the lower integrals at the left of a piece add to the next one, by Taylor's formula."""
    carried: FloatArray | float = 0.0
    for order, values in enumerate(lower):
        carried = (carried + values if order else values) * (width / (len(lower) - order))
    return carried


def _decay_integrals(rate: FloatArray, width: FloatArray, count: int) -> list[FloatArray]:
    """Integrate ``exp(-rate x)`` from 0 to `width` once, twice and so on, without cancellation."""
    z = np.maximum(rate * width, 1e-300)
    if count == 1:
        return [np.expm1(-z) / z * -width]
    # Each is a multiple of the next: stable downwards for small z, from a series, and upwards for large z.
    small, scaled = np.minimum(z, _SMALL), [np.full_like(z, 1 / factorial(count + 9))]
    for order in range(count + 8, 0, -1):
        scaled = [1 / factorial(order) - small * scaled[0], *scaled[: count - 1]]
    if (is_large := z > _SMALL).any():
        large = z[is_large]
        value = np.exp(-large)
        for order, each in enumerate(scaled):
            each[is_large] = value = (1 / factorial(order) - value) / large
    return [each * width**order for order, each in enumerate(scaled, 1)]
