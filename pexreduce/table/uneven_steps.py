"""Steps that lie on no common lattice, such as month ends counted in days from origins on any day.

The event times then look exact, and a chance p of leaving would come out as 1 - exp(-p). But a stay that is seen to
begin lasts a whole number of periods. In any unit, its length is within an eighth of a period of a multiple, which
allows for short months and business days. A quarter of exact lengths would be so near by chance.
"""

from typing import NamedTuple

import numpy as np

from pexreduce._runtime.arrays import latest, previous
from pexreduce._runtime.parts import Parts
from pexreduce.core.observation import Steps
from pexreduce.core.stays import Stays
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, warn

_FEWEST_EXITS = 30
_LARGE_RATE = 0.05  # exits a period; from here, a survival curve is off by over 0.01
_NEAR, _MOST_ARE_NEAR = 0.125, 0.8
_SAMPLED_EXITS = 1_000  # from each state and part


class _Exits(NamedTuple):
    """The stays in one state, but for those that begin at the origin."""

    lengths: FloatArray  # of some that end in a move
    times: FloatArray  # of those moves
    n_exits: int
    exposure: float


def check_even_steps(stays: Parts[Stays], lattice: Steps | None, has_durations: bool) -> None:
    """Refuse stays that last whole months, if many end in one and the lattice is another.

    Periods of one fixed length get a warning, unless a clock of durations can follow them.
    """
    parts = stays.gather(_exits_by_state)
    for state in dict.fromkeys(state for part in parts for state in part):
        sampled, dated, counts, exposures = zip(*(part[state] for part in parts if state in part), strict=True)
        if sum(counts) < _FEWEST_EXITS:
            continue
        lengths, times = np.concatenate(sampled), np.concatenate(dated)
        # On a common lattice, distinct times are whole periods apart.
        gaps = np.diff(np.unique(times), append=np.inf)
        resolution = lattice.size if lattice else np.quantile(gaps, 0.1, method="lower")
        period = _period(lengths, shortest=max(3 * resolution, _LARGE_RATE * sum(exposures) / sum(counts)))
        if period is None:
            continue
        finding = (
            f"Stays in state {state!r} last whole periods of about {period:.3g}, but the times lie on no such "
            "lattice, so a model takes them for exact and misjudges the chances of moving."
        )
        escape = "If the times are exact, pass Expander(step=0), or their resolution as the step."
        if not _is_even(lengths, period):
            raise DataError(
                f'{finding} For monthly snapshots, give the reader the dates with unit="calendar months", or number '
                f"the periods 0, 1, 2, ... For visits, use px.from_visits. {escape}"
            )
        if not has_durations:
            warn(f"{finding} Number the periods 0, 1, 2, ..., or use clock='reset'. {escape}")
            return


def _exits_by_state(stays: Stays) -> dict[object, _Exits]:
    if not stays.start.any():
        return {}
    start = stays.start[latest(~stays.adjoins | previous(stays.target >= 0, False))]
    found: dict[object, _Exits] = {}
    for code in np.flatnonzero(np.bincount(stays.source)):
        own = (stays.source == code) & (start != 0)
        ends = np.flatnonzero(own & (stays.target >= 0))
        some = ends[:: 1 + len(ends) // _SAMPLED_EXITS]
        exposure = float((stays.stop - stays.start) @ own)
        found[stays.states[code]] = _Exits(stays.stop[some] - start[some], stays.stop[some], len(ends), exposure)
    return found


def _period(lengths: FloatArray, shortest: float) -> float | None:
    """Return a period of which most lengths are a multiple. One narrow peak alone must have the lengths of months."""
    for period in np.quantile(lengths, [0.03, 0.1, 0.3, 0.6, 0.9], method="lower"):
        if period < 0.9 * shortest:
            continue
        for most in (1, 4, np.inf):  # the longer stays refine it, once their multiple can be told
            multiple = np.round(lengths / period)
            is_near = (np.abs(lengths / period - multiple) < _NEAR) & (multiple > 0)
            if (used := is_near & (multiple <= most)).any():
                period = lengths[used].sum() / multiple[used].sum()
        if period < shortest or is_near.sum() < max(_FEWEST_EXITS, _MOST_ARE_NEAR * np.count_nonzero(multiple)):
            continue
        others = is_near[(multiple > 0) & (multiple != np.median(multiple[is_near]))]
        if others.mean() > _MOST_ARE_NEAR if len(others) >= _FEWEST_EXITS / 3 else _are_months(lengths[is_near]):
            return float(period)
    return None


def _are_months(lengths: FloatArray) -> bool:
    """Tell whether the lengths are those of single months, in about the calendar's shares."""
    days = np.round(31 * lengths / np.quantile(lengths, 0.9, method="lower"), 1)
    shares = np.array([np.isin(days, each).mean() for each in ([28, 29], 30, 31)])
    return bool((shares > [0.02, 0.2, 0.45]).all() and shares.sum() > 0.95)


def _is_even(lengths: FloatArray, period: float) -> bool:
    """Tell whether the lengths near a multiple of the period are exact multiples of one number."""
    near = lengths[(np.abs(lengths / period - np.round(lengths / period)) < _NEAR) & (lengths > period / 2)]
    periods = near / np.round(near / period)
    return bool(np.mean(np.abs(periods / np.median(periods) - 1) < 1e-4) > 0.9)
