"""Fine and Gray's model with robust errors, from the user's frame to the coefficients, beside its peers.

comprisk holds numba back, so it runs in an environment of its own, whose Python COMPRISK_PYTHON names.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
from harness import race, timed, timed_in_r

import pexreduce as px

TERMS = ["a", "b", "c", "d", "e"]
COMPRISK = f"""
import json, sys, timeit, pandas as pd
from comprisk import FineGrayRegression
d = pd.read_csv(sys.stdin)
fit = lambda: FineGrayRegression(robust_se=True).fit(d[{TERMS}], time=d["t"], event=d["cause"])
print(json.dumps([min(timeit.repeat(fit, number=1, repeat=3)), list(fit().coef_)]))
"""


def draw(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, len(TERMS)))
    times = rng.exponential(
        1 / np.column_stack([np.full(n, 0.3), *(0.4 * np.exp(x[:, k : k + 2] @ [0.5, -0.3]) for k in (0, 1))])
    )
    return pd.DataFrame(x, columns=TERMS).assign(t=times.min(axis=1), cause=times.argmin(axis=1))


def fit(frame):
    spells = px.fine_gray(px.from_competing_risks(frame, time="t", event="cause"), cause=1)
    return px.HazardModel(px.GLM(" + ".join(["s(time)", *TERMS]))).fit(spells).summary().set_index("term").loc[TERMS]


def compare(n):
    frame, seconds, gaps = draw(n), {}, {}
    seconds["pexreduce"], own = timed(lambda: fit(frame))
    seconds["cmprsk::crr"] = timed_in_r(frame, "library(cmprsk)", "crr(d$t, d$cause, d[1:5])", repeats=1)
    if python := os.environ.get("COMPRISK_PYTHON"):
        run = subprocess.run([python, "-c", COMPRISK], input=frame.to_csv(), capture_output=True, text=True, check=True)
        seconds["comprisk"], coefficients = json.loads(run.stdout)
        gaps["comprisk"] = (np.abs(np.log(own["hazard_ratio"]) - coefficients) / own["se"]).max()
    race(f"Fine-Gray: {n:,} subjects, 5 covariates", seconds, **{"Largest gap, in standard errors": gaps})


if __name__ == "__main__":
    compare(int(sys.argv[1]) if sys.argv[1:] else 5000)
