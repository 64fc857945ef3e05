"""Month-end tapes whose dates were turned into numbers, and exact data that must not be taken for them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import quietly, values

ROLLS = np.array([[0.9, 0.1, 0], [0.4, 0.3, 0.3], [0, 0, 1]])


def tape(rolls=ROLLS, frequency="ME", n=600):
    """Return snapshots, with the days since an origin on any day."""
    rng, ends = np.random.default_rng(0), pd.date_range("2020-01-01", periods=40, freq=frequency)
    first = rng.integers(0, 20, n)
    origin = ends[first] - pd.to_timedelta(rng.integers(1, 28, n), "D")
    who, state, rows = np.arange(n), np.zeros(n, dtype=int), []
    for month in range(13):
        days = (ends[first[who] + month] - origin[who]).days
        rows.append(pd.DataFrame({"id": who, "month": month, "days": days, "state": state}))
        who, state = who[state < 2], state[state < 2]
        state = (rng.random((len(who), 1)) > rolls[state].cumsum(axis=1)[:, :-1]).sum(axis=1)
    return pd.concat(rows, ignore_index=True)


def read(log, time):
    log = log[["id", "state"]].assign(time=time, end=time.groupby(log["id"]).transform("max"))
    return px.from_event_log(log, repeats="continue", end="end")


@pytest.mark.parametrize("frequency", ["ME", "BME", "QE"])
@pytest.mark.parametrize(("unit", "decimals"), [(1, 0), (365.25, 2), (30.4375, 9)])
def test_a_tape_in_any_unit_is_refused(frequency, unit, decimals):
    log = tape(frequency=frequency)
    with pytest.raises(px.DataError, match='unit="calendar months"'):
        px.Expander().fit(read(log, (log["days"] / unit).round(decimals)))


def test_stays_that_all_last_one_month_are_refused():
    log = tape(np.array([[0.9, 0.1, 0], [0, 0, 1], [0, 0, 1]]))
    log = log[(log["month"] == 0) | (log["state"] > 0)]
    spells = px.from_event_log(log.assign(time=log["days"] * (log["month"] > 0))[["id", "time", "state"]], end=500)
    with pytest.raises(px.DataError, match="Stays in state 1"):
        px.Expander().fit(spells)


def test_the_repairs_work():
    log = tape()
    hazards = px.HazardModel(px.GLM("1")).fit(read(log, log["month"])).predict()
    assert_allclose(values(hazards.transition_probabilities([1], from_state=1)), ROLLS[1], atol=0.04)
    assert px.Expander(step=0).fit(read(log, log["days"])).step_ == 0


def test_periods_of_one_length_get_a_warning_unless_the_clock_follows_them():
    log = tape()
    spells = read(log, 30 * log["month"] + log["id"] % 30)
    with pytest.warns(px.DataWarning, match="whole periods of about 30"):
        px.Expander().fit(spells)
    px.Expander(clock="reset").fit(spells.assign(entered=spells["start"].where(~spells["id"].duplicated())))


@pytest.mark.parametrize("recorded", [np.asarray, np.ceil])
@pytest.mark.parametrize(("mean", "shape"), [(2, 1), (30, 0.3), (30, 3), (30, 40), (30, np.inf)])
@pytest.mark.parametrize("n", [40, 2000])
def test_other_stays_pass(n, mean, shape, recorded):
    rng = np.random.default_rng(0)
    first = rng.exponential(300, n)
    times = recorded([0 * first, first, first + mean * rng.exponential(size=n) ** (1 / shape)])
    log = pd.concat(pd.DataFrame({"id": range(n), "time": t, "state": k}) for k, t in enumerate(times))
    assert px.Expander().fit(quietly(px.from_event_log, log, transitions=[(0, 1), (1, 2)])).step_ <= 1
