"""Dates as text, and the calendar's periods."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pexreduce as px
from tests.support import rows

pytestmark = pytest.mark.filterwarnings("error")


def stops(dates, origin="2024-01-01", unit="days"):
    frame = pd.DataFrame({"when": dates, "event": 0})
    return px.from_competing_risks(frame, time="when", event="event", origin=origin, unit=unit)["stop"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        *("3 Feb 2024", "03-FEB-2024", "03feb2024", "Feb 3, 2024", "February 3rd, 2024", "3rd February 2024"),
        *("2024-Feb-03", "Sat, 3 Feb 2024", "Saturday, February 3, 2024", "Feb. 3 2024", "3/Feb/2024"),
        *("03FEB2024:00:00:00", "Feb 3, 2024 12:00 AM"),
    ],
)
def test_a_date_with_the_months_name(text):
    assert stops([text, text]) == [33, 33]
    assert stops([text, "2024-01-02"], origin="1 Jan 2024") == [33, 1]


def test_named_months_with_zones():
    assert stops(["3 Feb 2024 18:00 +0600", "Sat, 03 Feb 2024 12:00:00 GMT"], "2024-01-01T00:00Z") == [33.5, 33.5]


@pytest.mark.parametrize("text", ["03-Feb-24", "Feb 2024", "3 Feb", "30 Feb 2024", "03/02/2024", "3 Feb 2024 9:00 EST"])
def test_dates_that_would_take_a_guess(text):
    with pytest.raises(px.DataError, match=text):
        stops([text, "2024-01-02", "2024-01-03"])


@pytest.mark.parametrize(
    "convert",
    [
        pd.Series,
        pd.to_datetime,
        lambda dates: pd.to_datetime(dates).tz_localize("America/New_York"),
        lambda dates: pd.Series(pd.to_datetime(dates).tz_localize("America/New_York")).astype(str),
        lambda dates: pd.to_datetime(dates).to_period("M"),
        lambda dates: pd.to_datetime(dates).strftime("%Y-%m"),
        lambda dates: pd.to_datetime(dates).strftime("%b %Y"),
    ],
)
def test_calendar_periods_are_counted(convert):
    dates = convert(["1970-01-01 00:00", "1970-03-31 23:59", "1970-04-01 00:00", "1971-12-31 23:00"])
    found = [stops(dates, "1969-12-20", f"calendar {name}") for name in ("months", "quarters", "years")]
    assert found == [[1, 3, 4, 24], [1, 1, 2, 8], [1, 1, 1, 2]]


def test_dates_in_one_period_keep_their_order():
    options = {"origin": "2024-01-15", "unit": "calendar months"}
    log = rows("id,time,state,x a,2024-01-31,ok,2 a,2024-01-15,ok,1 a,2024-03-20,gone,0 a,2024-03-02,late,3")
    with pytest.warns(px.DataWarning, match="1 stay"):
        spells = px.from_event_log(log, repeats="continue", **options)
    assert spells[["to_state", "stop", "x"]].to_numpy().tolist() == [["late", 1, 2], ["gone", 2, 3]]
    taken = rows("id,time,y a,2024-02-20,8 a,2024-02-03,7")
    assert px.add_covariates(spells, taken, **options)["y"].tolist()[-1] == 8


def tape(frequency, chance=0.3, n=200):
    """Loans that open on any day, and are seen at the end of each period."""
    rng = np.random.default_rng(0)
    ends = pd.date_range("2001-01-01", periods=12, freq=frequency)
    late = np.cumsum(rng.random((n, len(ends))) < chance, axis=1) % 2
    opened = ends[0].replace(day=1) + pd.to_timedelta(rng.integers(0, 25, n), unit="D")
    columns = {"id": np.arange(n), "opened": opened}
    frame = pd.DataFrame({name: np.repeat(each, len(ends)) for name, each in columns.items()})
    return frame.assign(time=np.tile(ends, n), state=late.ravel())


def read_tape(frame, **options):
    return px.from_event_log(frame, repeats="continue", end=frame["time"].max(), **options)


@pytest.mark.parametrize(
    ("frequency", "period"), [("ME", "months"), ("BME", "months"), ("QE", "quarters"), ("YE", "years")]
)
@pytest.mark.parametrize("unit", ["days", "months"])
def test_a_tape_needs_calendar_periods(frequency, period, unit):
    frame = tape(frequency)
    for origin in ("opened", "2000-12-31"):
        with pytest.raises(px.DataError, match=f'unit="calendar {period}"'):
            read_tape(frame, origin=origin, unit=unit)
    numbered = frame.drop(columns="opened").assign(time=frame.groupby("id").cumcount())
    assert_frame_equal(read_tape(frame, origin="opened", unit=f"calendar {period}"), read_tape(numbered))


def test_a_tape_on_each_loans_own_day_of_the_month():
    frame = tape("MS")
    frame["time"] += frame["opened"] - frame["opened"].min()
    with pytest.raises(px.DataError, match="calendar months"):
        read_tape(frame, origin="opened", unit="days")


def test_dates_that_need_no_calendar():
    assert read_tape(tape("30D"), origin="time", unit="days")["stop"].max() == 330
    assert read_tape(tape("W"), origin="time", unit="weeks")["stop"].max() == 11
    assert read_tape(tape("ME", chance=0.02), origin="time", unit="days")["stop"].max() == 334
    assert read_tape(tape("ME"), origin="time", unit="days", resolution=1)["stop"].max() == 334
