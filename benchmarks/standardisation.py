"""Standardised results: their speed beside riskRegression::ate, and the coverage and size of their intervals and tests.

Name `speed` or `coverage` to run only that.
"""

import sys

import numpy as np
import pandas as pd
from harness import race, show, timed, timed_in_r
from joblib import Parallel, delayed
from scipy.optimize import brentq

import pexreduce as px

EFFECT, TIME, FORCE = -0.5, 2.0, np.log(1.1)
STUDIES, SUBJECTS = 500, 400
ARMS = {"treat": [0, 1]}


def rates(x, treat, effect):
    """Treatment helps most at a high x. With `effect` 0 it does nothing."""
    return 0.3 * np.exp(0.8 * x + effect * treat * (1 + x)), 0.1 * np.exp(0.3 * x)


def draw(n, seed, effect=EFFECT):
    """Two competing events, confounding by x, and censoring."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    treat = (rng.random(n) < 1 / (1 + np.exp(-0.7 * x))).astype(int)
    times = np.array([rng.uniform(1, 6, n), *(rng.exponential(1 / rate) for rate in rates(x, treat, effect))])
    return pd.DataFrame({"t": times.min(axis=0), "event": times.argmin(axis=0), "treat": treat, "x": x})


def read(data):
    return px.from_competing_risks(data, time="t", event="event")


def speed(n=5000):
    data, times = draw(n, 0), np.linspace(0.4, 4, 10)
    data[["z1", "z2", "z3"]] = np.random.default_rng(1).normal(size=(n, 3))
    terms = "treat + x + z1 + z2 + z3"

    def own():
        model = px.HazardModel(px.GLM(f"s(time) + {terms}")).fit(read(data))
        return model.standardize(data, ARMS).cif(times, contrast="difference", ci=0.95)

    in_r = timed_in_r(
        data,
        "library(prodlim); library(survival); library(riskRegression); d$treat <- factor(d$treat)",
        f"ate(CSC(Hist(t, event) ~ {terms}, data = d), data = d, treatment = 'treat', times = seq(0.4, 4, 0.4), "
        "cause = 1, verbose = FALSE)",
        repeats=1,
    )
    title = f"Standardised risk difference with errors: {n:,} subjects, 10 times, fit included"
    race(title, {"pexreduce": timed(own)[0], "riskRegression::ate": in_r})


def true_values(treat, effect):
    """Integrate the closed forms over x."""
    x, weights = np.polynomial.hermite_e.hermegauss(80)
    weights, (first, second) = weights / weights.sum(), rates(x, treat, effect)
    total = first + second
    survival = np.exp(-total * TIME)
    return {
        "cif": weights @ (first / total * (1 - survival)),
        "hazard": weights @ (first * survival) / (weights @ survival),
        "time_in_state": weights @ ((1 - survival) / total),
        "expected_value": weights @ ((1 - 2 * first) * -np.expm1(-(total + FORCE) * TIME) / (total + FORCE)),
        "quantile": brentq(lambda t: weights @ np.exp(-total * t) - 0.5, 0, 50),
    }


# The first row of each result is checked: the first cause, or the time before any event.
QUERIES = {
    "cif": {"times": [TIME]},
    "hazard": {"times": [TIME]},
    "time_in_state": {"times": [TIME]},
    "expected_value": {"times": [TIME], "rewards": {0: 1}, "payments": {(0, 1): -2}, "discount": 0.1},
    "quantile": {"q": [0.5]},
}
CASES = [*((name, "difference") for name in QUERIES), ("cif", "ratio"), ("cif", None), ("quantile", None)]


def standardized(seed, effect):
    data = draw(SUBJECTS, seed, effect)
    model = px.HazardModel(px.GLM("time + treat * x"), px.Expander(np.linspace(0, 6, 7))).fit(read(data))
    return model.standardize(data, ARMS)


def study(seed):
    """Tell whether each interval covers the truth and, in a second study without an effect, each test rejects."""
    control, treated = (true_values(treat, EFFECT) for treat in (0, 1))
    helped, null = standardized([seed, 0], EFFECT), standardized([seed, 1], 0)
    found = []
    for name, contrast in CASES:
        truth = {
            None: control[name],
            "difference": treated[name] - control[name],
            "ratio": treated[name] / control[name],
        }
        options = QUERIES[name] | {"contrast": contrast, "ci": 0.95}
        row = getattr(helped, name)(**options).iloc[0]
        rejects = getattr(null, name)(**options)["p_value"][0] < 0.05 if contrast else np.nan
        found.append((f"`{name}`", contrast or "none", row["lower"] <= truth[contrast] <= row["upper"], rejects))
    return pd.DataFrame(found, columns=["Query", "Contrast", "Coverage", "Size"])


def show_shares(studies):
    shares = (
        100 * pd.concat(studies).set_index(["Query", "Contrast"]).astype(float).groupby(level=[0, 1], sort=False).mean()
    )
    title = f"Coverage of 95% intervals and size of 5% tests (%), over {len(studies)} studies of {SUBJECTS} subjects"
    show(title, shares.reset_index().to_dict("records"))


def coverage():
    show_shares(Parallel(-1)(map(delayed(study), range(STUDIES))))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "coverage"]:
        {"speed": speed, "coverage": coverage}[name]()
