"""When each spell is at risk, given how times were recorded.

Exact times stay as they are. In steps, only whole steps are at risk: censoring moves back to the lattice, while
events, entry and changes of covariates move forward.
"""

from dataclasses import dataclass, replace

import numpy as np

from pexreduce._runtime.arrays import following, latest, previous
from pexreduce.core.observation import Steps
from pexreduce.core.states import states_left
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, FloatArray, IntArray, Transition


@dataclass(frozen=True, eq=False)
class Timing:
    """Spells of positive length, each made from a row of the stays."""

    row: IntArray | slice
    start: FloatArray
    stop: FloatArray
    entered: FloatArray  # when the stay began; 0 if no clock asks
    target: IntArray
    follows: BoolArray | None = None  # with any moves in a step: the rest of the step in which the state was entered


def timed(
    stays: Stays, transitions: tuple[Transition, ...], steps: Steps | None, needs_entries: bool, for_table: bool = False
) -> tuple[Stays, Timing]:
    """Return the stays, perhaps with more rows, and the spells that they are at risk in."""
    if steps and steps.moves == "any" and not for_table:
        stays = _with_last_states(stays, transitions)
    entered = stays.known_entries(transitions) if needs_entries else np.zeros(len(stays))
    if steps is None or not len(stays) or _are_in_steps(stays, entered, steps, for_table):
        return stays, Timing(slice(None), stays.start, stays.stop, entered, stays.target)
    timing = _in_steps(stays, entered, steps, for_table)
    return stays, timing if needs_entries else replace(timing, entered=np.zeros(len(timing.start)))


def _are_in_steps(stays: Stays, entered: FloatArray, steps: Steps, for_table: bool) -> bool:
    """Tell whether all times lie on the lattice already, and no stay begins within a step."""
    if steps.opening is not None or (steps.moves == "any" and not for_table):
        return False
    return all((steps.nearest(each) == each).all() for each in (stays.stop, stays.start, entered))


def _with_last_states(stays: Stays, transitions: tuple[Transition, ...]) -> Stays:
    """Where observation ends with a move, add a row of no length in the new state, for the rest of that step."""
    can_leave = np.array([*(state in states_left(transitions) for state in stays.states), False])
    ends_so = can_leave[stays.target] & ~following(stays.adjoins, False)
    if not ends_so.any():
        return stays
    row = np.repeat(np.arange(len(stays)), 1 + ends_so)
    is_new = row == previous(row, -1)
    return replace(
        stays,
        subject=stays.subject[row],
        source=np.where(is_new, stays.target[row], stays.source[row]),
        target=np.where(is_new, -1, stays.target[row]),
        start=np.where(is_new, stays.stop[row], stays.start[row]),
        stop=stays.stop[row],
        entered=None if stays.entered is None else stays.entered[row],
        weight=None if stays.weight is None else stays.weight[row],
        covariates=stays.covariates.iloc[row].reset_index(drop=True),
    )


def _recorded(stays: Stays, steps: Steps, for_table: bool) -> tuple[FloatArray, FloatArray]:
    """Return when each row's unbroken observation begins, and when the row stops, on the lattice.

    A table cannot hold several moves at one time, so there the events keep the times that the reader gave them.
    """
    moved, first = stays.target >= 0, latest(~stays.adjoins)
    last = _last_of(~stays.adjoins)
    entry, stop = stays.start[first], steps.ceil(stays.stop)
    begin, kept = steps.ceil(entry), stays.stop
    if steps.opening is not None:
        opens = entry == steps.opening
        if steps.floor(steps.opening) == steps.ceil(steps.opening):  # the reader moved events at entry forward
            in_first_step = opens & (steps.count(stop) < steps.count(entry) + 1.5)
            event = latest(moved & in_first_step)[last]  # the last there
            is_early = steps.floor(stays.stop[event]) < stop[event]
            at_entry = (moved & in_first_step)[event] & (event >= np.arange(len(stays))) & is_early
            stop = np.where(at_entry, begin, stop)
            kept = np.where(at_entry, begin - (kept[event] - kept), kept)
        begin = np.where(opens, steps.point(steps.count(begin).round() - 1), begin)
    if for_table:
        stop = np.where(moved & (steps.floor(kept) < stop), kept, stop)
        coming = _last_of(~stays.adjoins | previous(moved, False))
        stop = np.minimum(stop, stop[coming])
    last_event = latest(moved)[last]
    has_event = moved[last_event] & (last_event >= first)
    end = np.maximum(steps.floor(stays.stop[last]), np.where(has_event, stop[last_event], begin))
    return begin, np.maximum(np.minimum(stop, end), begin)


def _in_steps(stays: Stays, entered: FloatArray, steps: Steps, for_table: bool) -> Timing:
    begin, stop = _recorded(stays, steps, for_table)
    start = np.where(stays.adjoins, previous(stop, np.nan), begin)
    moved, has_length = (stays.target >= 0) & (stop > begin), stop > start
    follows_move = stays.adjoins & previous(stays.target >= 0, False)
    opens_stay = follows_move | ~stays.adjoins
    first, last = latest(opens_stay), _last_of(opens_stay)

    # A stay's event goes to its last row with any length. Without one, the stay is an instant.
    carrier = latest(has_length)[last]
    is_instant = (carrier < first) | ~has_length[carrier]
    is_carrier = np.arange(len(stays)) == np.where(is_instant, first, carrier)
    target = np.where(is_carrier & moved[last], stays.target[last], -1)
    claimed = steps.ceil(entered)
    if steps.first_start is not None:
        claimed = np.where((entered == steps.opening) & ~follows_move, steps.first_start, claimed)
    entered = np.where(follows_move, start, np.minimum(claimed, start))[first]

    # An instant takes the step that it lies in, and so does, with any moves, the beginning of every other stay.
    runs_on = steps.moves == "any" and not for_table
    in_entry_step = opens_stay & follows_move & previous(moved, False) & (runs_on | (is_instant & moved[last]))
    row = np.repeat(np.arange(len(stays)), in_entry_step.astype(int) + has_length)
    is_extra = in_entry_step[row] & (row != previous(row, -1))
    step_before = steps.point(steps.count(start[row]).round() - 1)
    return Timing(
        row,
        np.where(is_extra, step_before, start[row]),
        np.where(is_extra, start[row], stop[row]),
        np.where(is_extra, step_before, entered[row]),
        np.where(is_extra & has_length[row], -1, target[row]),
        is_extra if runs_on else None,
    )


def _last_of(opens: BoolArray) -> IntArray:
    """Return for each row the last row of its run, where `opens` marks the first."""
    last: IntArray = np.flatnonzero(following(opens, True))[np.cumsum(opens) - 1]
    return last
