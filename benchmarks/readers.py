"""Each reader on 100,000 and on a million subjects."""

import numpy as np
import pandas as pd
from harness import race, show, timed, timed_in_r

import pexreduce as px

ILLNESS = [(0, 1), (0, 2), (1, 2)]
WIDE = {"transitions": ILLNESS, "times": {1: "ill", 2: "dead"}, "events": {1: "is_ill", 2: "is_dead"}}


def registry(n):
    """Illness and death in whole days, so that some share one."""
    rng = np.random.default_rng(0)
    ill, dead, end = np.ceil(rng.exponential(1000, (3, n)))
    last = np.minimum(dead, end)
    return pd.DataFrame(
        {
            "id": rng.permutation(n),
            "ill": np.minimum(ill, last),
            "is_ill": (ill <= last) * 1,
            "dead": last,
            "is_dead": (dead <= end) * 1,
            "x": rng.normal(size=n),
        }
    )


def readers(n):
    wide = registry(n)
    spells = px.from_wide(wide, **WIDE)
    shuffled = spells.astype({"from_state": int, "to_state": float}).sample(frac=1, random_state=0)
    long = shuffled.merge(pd.DataFrame(ILLNESS, columns=["from_state", "to"]))
    long = long.assign(status=long.pop("to_state") == long["to"]).rename(
        columns={"from_state": "from", "start": "Tstart", "stop": "Tstop"}
    )
    log = pd.concat(
        [
            wide.assign(state=0, time=0),
            wide.query("is_ill == 1").eval("time = ill").assign(state=1),
            wide.query("is_dead == 1").eval("time = dead").assign(state=2),
        ]
    )
    log = log[["id", "state", "x"]].assign(
        **{
            name: pd.Timestamp("2000-01-01") + pd.to_timedelta(log[source], unit="D")
            for name, source in (("time", "time"), ("end", "dead"))
        }
    )
    repeated = shuffled[["id", "start", "stop", "x"]].assign(event=shuffled["to_state"].notna())
    measured = pd.concat([wide[["id"]].assign(time=wide["dead"] * share, value=share) for share in (0, 0.4, 0.8)])
    return {
        "from_competing_risks": lambda: px.from_competing_risks(wide, time="dead", event="is_dead"),
        "from_spells": lambda: px.from_spells(shuffled),
        "from_mstate": lambda: px.from_mstate(long),
        "from_wide": lambda: px.from_wide(wide, **WIDE),
        "from_event_log, dates": lambda: px.from_event_log(log, end="end", ties=[0, 1, 2], origin="time", unit="days"),
        "from_recurrent": lambda: px.from_recurrent(repeated),
        "add_covariates, 3 measurements each": lambda: px.add_covariates(spells, measured),
    }


def main():
    small, large = ({name: timed(reader, 2)[0] for name, reader in readers(n).items()} for n in (100_000, 1_000_000))
    show(
        "Readers, on rows in random order",
        [
            {
                "Reader": name,
                "100,000 subjects (s)": small[name],
                "A million (s)": large[name],
                "Ratio": large[name] / small[name],
            }
            for name in small
        ],
    )
    wide = registry(100_000)
    work = "suppressWarnings(msprep(c(NA, 'ill', 'dead'), c(NA, 'is_ill', 'is_dead'), d, trans.illdeath(), keep = 'x'))"
    race(
        "Wide data on 100,000 subjects",
        {"from_wide": small["from_wide"], "mstate::msprep": timed_in_r(wide, "library(mstate)", work, 1)},
    )


if __name__ == "__main__":
    main()
