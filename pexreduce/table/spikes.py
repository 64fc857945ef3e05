"""Tied times that stand out from their neighbours: events at time 0, renewal days, and other heaps."""

import numpy as np
from scipy.special import pdtrc

from pexreduce.core.observation import Steps
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.table.tallies import FEWEST_AT_RISK, MATERIAL, Tally

_NEIGHBOURS = np.r_[-7:0, 1:8]  # in steps
_LEAST_RATIO, _LEAST_EXCESS = 1.5, 0.002  # of a spike's hazard over its neighbours'
_FALSE_FINDS = 1e-3  # expected in all


def find_spikes(counts: Tally, lattice: Steps | None, span: tuple[float, float], typical_count: float) -> FloatArray:
    """Return the times that stand out for some transition, the largest excess first.

    `typical_count` is the number of subjects that the median event stands for. It is the unit of the Poisson test.
    """
    time, transition = np.nonzero(counts.increments > _LEAST_EXCESS)
    hazard, at_risk = counts.increments[time, transition], counts.subjects[time, transition] / typical_count
    if lattice is None:  # exact times have no ties, unless all rows are repeated
        level = np.median((counts.increments * counts.subjects).sum(axis=1)).clip(max=10) / typical_count / at_risk
        level = level if len(counts.times) > len(_NEIGHBOURS) else 0 * level
    else:
        level = _level_nearby(counts, lattice, span, counts.times[time], transition)
    chance = pdtrc(np.round(hazard * at_risk) - 1, level * at_risk + 0.7)  # a median of 0 means a mean under 0.7
    stands_out = (chance < _FALSE_FINDS / len(counts.times)) & (hazard > _LEAST_RATIO * level + _LEAST_EXCESS)
    excess = np.zeros(len(counts.times))
    np.maximum.at(excess, time[stands_out], (hazard - level)[stands_out])
    return counts.times[np.argsort(-excess.round(12), kind="stable")[: np.count_nonzero(excess)]]


def _level_nearby(
    counts: Tally, lattice: Steps, span: tuple[float, float], times: FloatArray, transition: np.ndarray
) -> FloatArray:
    """Return the median hazard in the steps around each time."""
    steps = lattice.count(lattice.ceil(counts.times)).round()
    nearby = lattice.count(lattice.ceil(times)).round()[:, None] + _NEIGHBOURS
    place = (np.searchsorted(steps, nearby, side="right") - 1).clip(min=0)
    hazards = np.where(steps[place] == nearby, counts.increments[place, transition[:, None]], 0)
    first, last = lattice.count(span)
    is_followed = (nearby > first + lattice.slack) & (nearby < last + lattice.slack)
    middle = is_followed.sum(axis=1, keepdims=True) // 2
    return np.take_along_axis(np.sort(np.where(is_followed, hazards, np.inf), axis=1), middle, axis=1)[:, 0]


def lead_in(spikes: FloatArray, times: FloatArray, first: float, lattice: Steps | None) -> FloatArray:
    """Return where the interval of each spike begins, given all the sorted event times and the first entry."""
    before = np.append(first, times)[np.searchsorted(times, spikes)]
    width = lattice.size if lattice else np.median(np.diff(times, prepend=first))
    return np.asarray(np.maximum(before, spikes - width))


def is_large(spikes: FloatArray, counts: Tally) -> BoolArray:
    """Mark the spikes at which so many leave that a constant rate, with all events at its end, would miss them."""
    chance = (counts.increments * (counts.subjects >= FEWEST_AT_RISK))[np.searchsorted(counts.times, spikes)].sum(
        axis=1
    )
    large: BoolArray = chance + np.expm1(-chance) > MATERIAL
    return large
