"""Monthly, quarterly or yearly dates that were read in a unit of fixed length.

Months differ in length, and origins fall on any day, so such times lie on no lattice and a model would take them as
exact. That matters where many subjects move in one period: a chance p of leaving would come out as 1 - exp(-p).

Days d recur with period P if their phases are concentrated: the mean resultant length |mean exp(2 pi i d / P)| is
near 1. That allows for business days and time zones. It is tried on the dates of the events (month ends) and on the
days since the origin (anniversaries).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, warn
from pexreduce.readers.draft import Draft
from pexreduce.readers.units import CALENDAR_MONTHS, DAY, FixedUnit

_MEAN_MONTH = 365.2425 / 12
_CONCENTRATED = 0.8  # month ends give 0.98, and dates of any day about 1 / sqrt(events)
_FEWEST_EVENTS = 30
_LARGE_RATE = 0.05  # exits a period; from here, a survival curve is off by over 0.01


@dataclass(frozen=True, eq=False)
class EventDays:
    """What one part knows of when its events happened."""

    dates: pd.Series  # the number of events by days since 1970
    elapsed: pd.Series  # the same by days since the origin
    totals: pd.DataFrame  # the exits and the days at risk of each state
    has_histories: bool  # whether any subject has several rows


def event_days(draft: Draft) -> EventDays | None:
    """Count a part's events, if it has dates in a unit of fixed length."""
    timescale = draft.timescale
    if timescale is None or (origins := timescale.origin_dates) is None or not isinstance(timescale.measure, FixedUnit):
        return None
    moved, days = draft.target >= 0, timescale.measure.microseconds / DAY
    elapsed = draft.stop[moved] * days
    dates = origins[draft.row[moved]] / DAY + elapsed
    totals = pd.DataFrame({"exits": moved, "days": (draft.stop - draft.start) * days}).groupby(draft.source).sum()
    labels = np.array([str(label) for label in draft.records.labels])
    by_date, by_elapsed = (pd.Series(each.round()).value_counts() for each in (dates, elapsed))
    return EventDays(by_date, by_elapsed, totals.set_axis(labels[totals.index]), bool(draft.has_before.any()))


def check_calendar_steps(counted: Sequence[EventDays | None], unit: str | None) -> None:
    """Refuse a tape whose steps the unit hides. One row a subject has uses that need no steps, and gets a warning."""
    if not (parts := [part for part in counted if part is not None]):
        return
    dates, elapsed, totals = (
        pd.concat([getattr(part, name) for part in parts]).groupby(level=0).sum()
        for name in ("dates", "elapsed", "totals")
    )
    totals = totals[totals["exits"] >= _FEWEST_EVENTS]
    if totals.empty or _is_lattice(elapsed.index.to_numpy()):
        return
    names = [
        name
        for name, months in CALENDAR_MONTHS.items()
        if _recurs(dates, months * _MEAN_MONTH) or _recurs(elapsed, months * _MEAN_MONTH)
    ]
    if "month" not in names:  # seasons recur each year too, but on any day of the month
        return
    name = names[-1]
    if (totals["exits"] * CALENDAR_MONTHS[name] * _MEAN_MONTH > _LARGE_RATE * totals["days"]).any():
        others = "" if name == "month" else ' (or unit="calendar months")'
        message = (
            f"The events are dated once a {name}, but in unit={unit!r} those steps are uneven, so a model would take "
            f'them for exact times and misjudge the chances of moving. Pass unit="calendar {name}s"{others}. If the '
            "dates are exact, say how exact with resolution=."
        )
        if any(part.has_histories for part in parts):
            raise DataError(message)
        warn(message)


def _recurs(counts: pd.Series, period: float) -> bool:
    days, weights = counts.index.to_numpy(), counts.to_numpy()
    low, high = np.quantile(days, [0.02, 0.98], weights=weights, method="inverted_cdf")
    resultant = abs(np.average(np.exp(2j * np.pi * days / period), weights=weights))
    return bool(high - low > 0.9 * period and resultant > _CONCENTRATED)


def _is_lattice(days: FloatArray) -> bool:
    """Tell whether whole days lie on an even lattice of four weeks or more, as with a period of 30 days."""
    return bool(np.gcd.reduce(np.diff(days).astype(np.int64)) >= 28)
