"""Stays of no length. Those that end in a transition get some time, so that no event is lost."""

from dataclasses import replace

import numpy as np

from pexreduce._runtime.arrays import following, previous
from pexreduce.readers.draft import Draft


def merge_instants(draft: Draft) -> Draft:
    """Where a row of no length only closes the stay before it, move its event to that stay."""
    closes = (draft.start == draft.stop) & draft.has_before
    closes &= (draft.start == previous(draft.stop, np.nan)) & (previous(draft.target, 0) < 0)
    return replace(draft, target=np.where(following(closes, False), following(draft.target, -1), draft.target)).take(
        ~closes
    )


def widen_instants(draft: Draft, resolution: float) -> Draft:
    """Give each chain of such stays half the resolution, from the stay before it or else after it."""
    start, stop = draft.start.copy(), draft.stop.copy()
    instant = start == stop
    has_before, has_after = draft.has_before, following(draft.has_before, False)
    adjoins = has_before & (start == previous(stop, np.nan))
    continues = instant & adjoins & previous(instant, False)
    first = np.flatnonzero(instant & ~continues)
    last = np.flatnonzero(instant & ~following(continues, False))
    time, width = start[first], np.full(len(first), resolution / 2)

    # A chain never takes more than half of a neighbour's time, nor reaches over a gap into the next stay.
    after, after_adjoins = ~adjoins[first], following(adjoins, False)[last]
    next_start, next_stop = following(start, np.inf)[last], following(stop, np.inf)[last]
    room = np.where(has_after[last], (np.where(after_adjoins, next_stop, next_start) - time) / 2, np.inf)
    width[after] = np.minimum(width, room)[after]
    start[last[after & after_adjoins] + 1] = (time + width)[after & after_adjoins]
    width[~after] = np.minimum(width, (time - start[first - 1]) / 2)[~after]
    stop[first[~after] - 1] = (time - width)[~after]

    rows, length = np.flatnonzero(instant), last - first + 1
    chain = np.repeat(np.arange(len(first)), length)
    place = rows - first[chain] - np.where(after, 0, length)[chain]
    start[rows] = time[chain] + width[chain] * (place / length[chain])
    stop[rows] = time[chain] + width[chain] * ((place + 1) / length[chain])
    entered = None if draft.entered is None else np.minimum(draft.entered, start)
    return replace(draft, start=start, stop=stop, entered=entered)
