"""Finding the step in which times were recorded.

Event times are in steps if they lie on a lattice, and ties show that this is no accident. The step is used if it
matters: if the Aalen-Johansen product of ``I + dA`` and the product of ``expm(dA)``, which is what exact times would
mean, differ by more than `MATERIAL`. Here dA holds the Nelson-Aalen increments at one time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import following, latest, previous
from pexreduce._runtime.parts import Parts
from pexreduce.core.counting import running_product
from pexreduce.core.observation import Moves, Steps
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, Transition
from pexreduce.errors import DataError, listing
from pexreduce.table.layout import Layout
from pexreduce.table.tallies import FEWEST_AT_RISK, MATERIAL, Tally, subject_counts
from pexreduce.table.uneven_steps import check_even_steps

_MOST_STEPS = 20_000  # spanned by the bulk of the events
_ROUNDING = 0.07  # of a step: months written as years with two decimals miss their points by 0.06
_OWN_STEP = 0.2  # events at time 0 over those of the next step; rounding to the nearest gives a half
_FEWEST_AT_ENTRY = 5


@dataclass(frozen=True)
class _Moves:
    """The transitions of all subjects."""

    time: FloatArray
    entry: FloatArray  # when unbroken observation of the subject began
    next_time: FloatArray  # of the subject's next transition; infinite if there is none
    count: FloatArray  # the case weight, if all are whole numbers, or else 1
    first_entry: float
    shortest_censored: float  # the shortest unbroken observation that ends in censoring


@dataclass(frozen=True)
class Recording:
    """What the event times show of how they were recorded."""

    has_ties: bool
    lattice: Steps | None = None
    in_steps: bool = False  # whether the times are taken as steps of the lattice

    @property
    def steps(self) -> Steps | None:
        return self.lattice if self.in_steps else None


def find_recording(
    stays: Parts[Stays], transitions: tuple[Transition, ...], layout: Layout, tallies: Callable[[str], Tally]
) -> Recording:
    """Follow the user's `step` and `moves`, and let the data decide those that are "auto"."""
    has_ties, is_declared = _has_ties(stays), layout.step not in ("auto", 0)
    lattice = None
    if is_declared or has_ties:
        moves = _joined(stays.gather(_moves_of))
        lattice = _declared_lattice(moves, float(layout.step)) if is_declared else _found_lattice(moves)
    if layout.step == "auto":
        check_even_steps(stays, lattice, has_durations="duration" in layout.rules)
    if lattice and layout.step and (is_declared or layout.moves != "auto" or _matters(tallies, transitions, layout)):
        kind: Any = _moves_in_a_step(stays, lattice) if layout.moves == "auto" else layout.moves
        return Recording(has_ties, replace(lattice, moves=kind, opening=_opening(moves, lattice)), in_steps=True)
    if layout.moves == "one":
        raise DataError("moves='one' needs times in steps, and these show none. Pass step= too, or leave moves= out.")
    return Recording(has_ties, lattice)


def _has_ties(stays: Parts[Stays]) -> bool:
    def of_part(part: Stays) -> tuple[FloatArray, float]:
        moved = np.flatnonzero(part.target >= 0)
        return np.unique(part.stop[moved]), subject_counts(part)[moved].sum()

    times, counts = zip(*stays.gather(of_part), strict=True)
    n_distinct = len(times[0]) if len(times) == 1 else len(np.unique(np.concatenate(times)))
    return bool(sum(counts) > n_distinct + 2)


def _moves_of(stays: Stays) -> _Moves:
    moved, run = stays.target >= 0, latest(~stays.adjoins)
    time, entry = stays.stop[moved], stays.start[run]
    next_time = np.where(following(run[moved], -1) == run[moved], following(time, np.inf), np.inf)
    is_censored = ~moved & ~following(stays.adjoins, False)
    shortest = (stays.stop - entry).min(initial=np.inf, where=is_censored)
    return _Moves(
        time, entry[moved], next_time, subject_counts(stays)[moved], stays.start.min(initial=np.inf), shortest
    )


def _joined(parts: list[_Moves]) -> _Moves:
    time, entry, next_time, count, first_entry, shortest = zip(*(vars(part).values() for part in parts), strict=True)
    join = np.concatenate
    return _Moves(join(time), join(entry), join(next_time), join(count), min(first_entry), min(shortest))


def _candidates(moves: _Moves) -> list[FloatArray]:
    """List sets of times to look for a lattice in, from those that no reader can have moved to all of them.

    A reader gives a stay of no length some time: it moves the event before it back or, at entry, the event forward.
    """
    is_last, elapsed = np.isinf(moves.next_time), moves.time - moves.entry
    is_later = elapsed > 1.001 * elapsed.min(initial=np.inf, where=is_last)
    return [np.sort(pd.unique(moves.time[rows])) for rows in (is_last & is_later, is_last, slice(None))]


def _misses(moves: _Moves, steps: Steps) -> BoolArray:
    """Mark the events that were not recorded on a lattice."""
    time, point, half = moves.time, steps.ceil(moves.time), (0.5 + steps.slack) * steps.size
    is_tied = (steps.ceil(moves.next_time) == point) & (point - time <= half)
    is_at_entry = (time - moves.entry <= half) & (time - moves.entry < moves.shortest_censored)
    misses: BoolArray = (steps.floor(time) != point) & ~is_tied & ~is_at_entry
    return misses


def _found_lattice(moves: _Moves) -> Steps | None:
    if moves.count.sum() < 1.1 * len(pd.unique(moves.time)):  # too few ties to rule out an accident
        return None
    span = float(np.ptp(np.quantile(moves.time, [0.01, 0.99])))
    for times in _candidates(moves):
        if len(times) < 3:  # any two times lie on a lattice
            times = np.union1d(times, [moves.first_entry])
        steps = _coarsest_lattice(times, span / _MOST_STEPS) if len(times) > 1 else None
        if steps and not _misses(moves, steps).any():
            return steps
    return None


def _coarsest_lattice(times: FloatArray, finest: float) -> Steps | None:
    gaps = np.diff(times)
    least = gaps.min()
    if least < finest:
        return None
    if len(times) > 5 and (steps := _through(times, gaps[gaps < 1.25 * least].mean(), _ROUNDING)):
        return steps
    sizes = least / np.arange(1, 101)
    counts = gaps[:50, None] / sizes
    divides = (np.abs(counts - counts.round()) < 1e-4).all(axis=0) & (sizes >= finest)
    return next(filter(None, (_through(times, size, 1e-5) for size in sizes[divides])), None)


def _through(times: FloatArray, size: float, rounding: float) -> Steps | None:
    """Fit a lattice with about this step, by least squares, if it misses no time by over `rounding` steps."""
    count = np.append(0, np.cumsum(np.round(np.diff(times) / size)))
    size = np.cov(count, times)[0, 1] / count.var(ddof=1)
    offset = np.mean(times - size * count)
    from_zero = count + np.round(offset / size)
    through_zero = times @ from_zero / (from_zero @ from_zero)
    fits = [(1 / max(round(1 / through_zero), 1), 0.0), (through_zero, 0.0), (size, offset % size)]
    found = [Steps(float(f"{size:.13g}"), float(f"{offset:.11g}")) for size, offset in fits]
    misses = np.array([_miss(times, each) if 0.9 < each.size / size < 1.1 else np.inf for each in found])
    simplest = int(np.argmax(misses <= min(3 * misses.min() + Steps.slack, rounding)))
    return _covering(times, found[simplest]) if misses[simplest] <= rounding else None


def _miss(times: FloatArray, steps: Steps) -> float:
    """Return the largest distance of a time from the lattice, in steps."""
    return float(np.abs(steps.count(times) - steps.count(times).round()).max(initial=0))


def _covering(times: FloatArray, steps: Steps) -> Steps:
    """Give a lattice slack, if these times were rounded."""
    return steps if _miss(times, steps) < Steps.slack else replace(steps, slack=_ROUNDING)


def _declared_lattice(moves: _Moves, size: float) -> Steps:
    for times in (*_candidates(moves), np.zeros(1)):
        for offset in (0.0, *(float(f"{each % size:.11g}") for each in times[:1])):
            if not _misses(moves, steps := _covering(times, Steps(size, offset))).any():
                return steps
    raise DataError(
        f"step={size:g} does not fit events at times such as {listing(moves.time[_misses(moves, Steps(size))])}. Give "
        "the step in the unit of the spells, round the times up to it, or read monthly dates with "
        "unit='calendar months'."
    )


def _opening(moves: _Moves, steps: Steps) -> float | None:
    """Return the time of first entry, if the events in the step that holds it call for keeping that step."""
    entry, point = moves.first_entry, steps.ceil(moves.first_entry)
    recorded, from_first = steps.ceil(moves.time), moves.entry == entry
    if steps.floor(entry) != point:
        is_common = moves.count[from_first].sum() > moves.count.sum() / 2 or entry == 0
        return float(entry) if is_common and (from_first & (recorded == point)).any() else None
    in_next = from_first & (recorded == steps.ceil(point + steps.size / 2))
    at_entry = in_next & (steps.floor(moves.time) < recorded) & (steps.ceil(moves.next_time) > recorded)
    enough = max(_FEWEST_AT_ENTRY, _OWN_STEP * moves.count[in_next & ~at_entry].sum())
    return float(entry) if moves.count[at_entry].sum() >= enough else None


def _matters(tallies: Callable[[str], Tally], transitions: tuple[Transition, ...], layout: Layout) -> bool:
    for clock in dict.fromkeys(["time", *layout.rules]):
        counts = tallies(clock)
        increments = counts.increments * (counts.subjects >= FEWEST_AT_RISK)
        if _largest_difference(increments, transitions, restarts=clock == "duration") > MATERIAL:
            return True
    return False


def _largest_difference(increments: FloatArray, transitions: tuple[Transition, ...], restarts: bool) -> float:
    """Compare the two products, given increments of shape (times, transitions)."""
    states = list(dict.fromkeys(state for pair in transitions for state in pair))
    size = len(states) + 1  # on the reset clock, or where a state recurs at once, a stay is followed to its end
    moves = np.zeros((len(transitions), size, size))
    for move, (source, target) in zip(moves, transitions, strict=True):
        move[states.index(source), -1 if restarts or source == target else states.index(target)] += 1
        move[states.index(source), states.index(source)] -= 1
    jumps = np.tensordot(increments[increments.any(axis=1)], moves, 1)
    exponential = identity = np.eye(size)
    for order in range(6, 0, -1):  # Horner's rule, to well within what is material
        exponential = identity + jumps @ exponential / order
    return float(np.abs(running_product(identity + jumps) - running_product(exponential)).max(initial=0))


def _moves_in_a_step(stays: Parts[Stays], steps: Steps) -> Moves:
    """Compare the moves that share a step with those that the crude rates imply, if the process ran on within it."""
    entries, same_step, exits, whole_steps = np.sum(stays.gather(partial(_by_state, steps=steps)), axis=0)
    z = -np.log1p(-np.clip(exits / whole_steps.clip(min=1e-300), 1e-9, 1 - 1e-9))  # the total rate times the step
    implied = entries @ (1 + np.expm1(-z) / z)  # for entries spread evenly over their step
    return "any" if same_step.sum() > implied / 4 else "one"


def _by_state(stays: Stays, steps: Steps) -> FloatArray:
    """Count entries, exits in the step of entry, later exits, and whole steps at risk: (4, states)."""
    start, stop = (np.ceil(steps.count(each) - steps.slack) for each in (stays.start, stays.stop))
    moved, weights = stays.target >= 0, stays.weights
    enters = stays.adjoins & previous(moved, False)
    opening = latest(enters | ~stays.adjoins)
    same_step = moved & (stop == start[opening]) & enters[opening]
    columns = (enters, same_step, moved & ~same_step, stop - start)
    return np.array([np.bincount(stays.source, each * weights, len(stays.states)) for each in columns])
