"""Data and small tools that several test files share."""

import io
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pexreduce as px

ROOT = Path(__file__).parents[1]
PROTHR_CUTS = [0, 90, 365, 730, 1460, 2190, 5000]
ARMS = pd.DataFrame({"treat": ["Placebo", "Prednisone"]})
RECOVERY = [(0, 1), (0, 2), (1, 0), (1, 2)]
EBMT_COLUMNS = {2: "rec", 3: "ae", 4: "recae", 5: "rel", 6: "srv"}
EBMT = {
    "transitions": [
        (a, b) for a, exits in {1: [2, 3, 5, 6], 2: [4, 5, 6], 3: [4, 5, 6], 4: [5, 6]}.items() for b in exits
    ],
    "times": EBMT_COLUMNS,
    "events": {state: f"{name}.s" for state, name in EBMT_COLUMNS.items()},
}


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=px.DataWarning):
        return function(*args, **kwargs)


def reference(name):
    """R's answers; reference/make.R computes them."""
    return pd.read_csv(ROOT / "tests" / "reference" / f"{name}.csv")


def rows(text, **options):
    return pd.read_csv(io.StringIO("\n".join(text.split())), **options)


def read(text, **options):
    """Read 'id,from,to,start,stop' rows that are separated by spaces."""
    frame = rows(text if text.startswith("id,") else f"id,from,to,start,stop {text}", dtype={"id": str})
    return px.from_spells(frame, from_state="from", to_state="to", **{"censored": "cens"} | options)


def prothr():
    return px.from_mstate(px.datasets.load_prothr().query("Tstart < Tstop"))


def abortion():
    return px.from_competing_risks(px.datasets.load_abortion(), time="exit", event="cause", entry="entry", censored=[])


def ebmt4():
    return quietly(px.from_wide, px.datasets.load_ebmt4(), **EBMT)


def sir_adm():
    path = ROOT.parent / "shared" / "data" / "sir_adm.csv"
    if not path.exists():
        pytest.skip("the sir.adm data are not distributed with the project")
    return px.from_competing_risks(pd.read_csv(path), time="time", event="status")


def walk(rng, exits, end, state=0, duration=0.0, path=None):
    """Simulate one path by thinning, independently of the package.

    exits(state, time, duration, path) maps each next state to a rate of at most 5 in all.
    """
    now, entered, begin, path, stays = 0.0, -duration, 0.0, list(path or [state]), []
    while exits(state, now, now - entered, path):
        now += rng.exponential(1 / 5)
        if now > end:
            return [*stays, (state, None, begin, end)]
        mark = 5 * rng.random()
        for target, rate in exits(state, now, now - entered, path).items():
            if (mark := mark - rate) < 0:
                stays.append((state, target, begin, now))
                state, entered, begin, path = target, now, now, [*path, target]
                break
    return stays


@cache
def _simulated(n, seed):
    rng, stays = np.random.default_rng(seed), []
    for subject in range(n):
        x, z, g = rng.normal(), rng.uniform(1, 3), str(rng.choice(["a", "b", "c"]))
        risk = np.exp(0.5 * np.clip(x, -2.5, 2.5))

        def exits(state, time, duration, path, risk=risk, g=g):
            rates = {
                0: {1: 0.4 * risk, 2: 0.1 + 0.1 * (g == "b")},
                1: {0: 0.8 / (1 + duration), 2: (0.15 + 0.04 * time) * risk},
            }
            return rates.get(state)

        stays += [(subject, *stay, x, z, g) for stay in walk(rng, exits, rng.uniform(2, 8))]
    return pd.DataFrame(stays, columns=["id", "from_state", "to_state", "start", "stop", "x", "z", "g"])


def simulated(n=300, seed=0):
    """Illness-death with recovery, with covariates x, z and g."""
    return _simulated(n, seed).copy()


def truncated(spells, seed=0):
    """Let about half of the subjects enter late."""
    entry = np.random.default_rng(seed).uniform(-2, 2, spells["id"].max() + 1).clip(min=0)[spells["id"]]
    return spells.assign(start=np.maximum(spells["start"], entry)).query("start < stop")


def on_clock(clock, cuts, **options):
    """An Expander with these cuts on each of its axes."""
    return px.Expander(cuts, clock=clock, duration_cuts=cuts if clock == "both" else None, **options)


def stated(expander, rate, newdata=None):
    """Hazards whose rates are a function of the grid."""
    return expander.grid(newdata).assign(rate=rate).pipe(expander.to_hazards)


def values(frame, column="estimate"):
    return frame[column].to_numpy()


def beside(expected, frame, group):
    """Join estimates to R's, which have the suffix _r."""
    expected = expected.rename(columns={"group": group})
    frame = frame.astype({group: expected[group].dtype})
    joined = expected.merge(frame, on=[group, "from_state", "state", "time"], suffixes=("_r", ""))
    assert len(joined) == len(expected)
    return joined
