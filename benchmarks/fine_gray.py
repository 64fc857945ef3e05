"""Fine and Gray's model with robust errors, from the user's frame to the coefficients, beside its peers.

comprisk holds numba back, so it runs in an environment of its own, whose Python COMPRISK_PYTHON names.
"""

import json
import os
import subprocess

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
print(json.dumps([timeit.repeat(fit, number=1, repeat=4), list(fit().coef_)]))
"""


def draw(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, len(TERMS)))
    times = rng.exponential(
        1 / np.column_stack([np.full(n, 0.3), *(0.4 * np.exp(x[:, k : k + 2] @ [0.5, -0.3]) for k in (0, 1))])
    )
    return pd.DataFrame(x, columns=TERMS).assign(t=times.min(axis=1), cause=times.argmin(axis=1))


def fit(frame, weighted=True):
    spells = px.from_competing_risks(
        frame.assign(cause=frame["cause"] % (3 if weighted else 2)), time="t", event="cause"
    )
    model = px.HazardModel(px.GLM(" + ".join(["s(time)", *TERMS])))
    return model.fit(px.fine_gray(spells, cause=1) if weighted else spells).summary().set_index("term").loc[TERMS]


def compare(n, with_crr):
    frame, seconds, gaps = draw(n), {}, {}
    first = {"pexreduce": timed(lambda: fit(frame), 1)[0]}
    seconds["pexreduce"], own = timed(lambda: fit(frame))
    seconds["pexreduce, the cause-specific model"] = timed(lambda: fit(frame, weighted=False))[0]
    if with_crr:
        seconds["cmprsk::crr"] = timed_in_r(frame, "library(cmprsk)", "crr(d$t, d$cause, d[1:5])", repeats=1)
    if python := os.environ.get("COMPRISK_PYTHON"):
        run = subprocess.run([python, "-c", COMPRISK], input=frame.to_csv(), capture_output=True, text=True, check=True)
        runs, coefficients = json.loads(run.stdout)
        first["comprisk"], seconds["comprisk"] = runs[0], min(runs)
        gaps["comprisk"] = (np.abs(np.log(own["hazard_ratio"]) - coefficients) / own["se"]).max()
    columns = {"First call, s": first, "Largest gap, in standard errors": gaps}
    race(f"Fine-Gray: {n:,} subjects, 5 covariates", seconds, **columns)


if __name__ == "__main__":
    compare(5000, with_crr=True)
    compare(100_000, with_crr=False)
