"""Panel data: speed against msm, the boosters' accuracy, coverage, and growth with the number of visits."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import race, show, timed, timed_in_r
from scipy.linalg import expm

import pexreduce as px

MOVES = [(1, 2), (1, 3), (2, 1), (2, 3)]
LEVELS = np.log([0.3, 0.04, 0.4, 0.15])


def linear(x):
    return LEVELS + x[:, :4] @ np.array([[0.3, 0, -0.2, 0.1], [0, 0.3, 0.2, 0], [-0.2, 0.1, 0, 0.3], [0.1, 0, 0, -0.1]])


def thresholds(x):
    effects = [(x[:, 0] > 0) * (x[:, 1] > 0) * 1.4 - 0.4, 0.9 * (x[:, 2] > 0.7), np.abs(x[:, 1]) - 0.8, 0.5 * x[:, 3]]
    return LEVELS + np.column_stack(effects)


def waves(x):
    effects = [
        0.8 * np.sin(2 * x[:, 0]),
        0.4 * x[:, 1],
        0.6 * np.cos(x[:, 1] + 2 * x[:, 2]),
        np.tanh(x[:, 0] * x[:, 3]),
    ]
    return LEVELS + np.column_stack(effects)


def rings(x):
    inside = x[:, 0] ** 2 + x[:, 2] ** 2 < 1.4
    return LEVELS + np.column_stack(
        [1.2 * inside - 0.6, 0.3 * x[:, 3], 0.8 * np.sign(x[:, 1] * x[:, 3]), -0.8 * inside]
    )


def generators(log_rates):
    rates = np.zeros((len(log_rates), 3, 3))
    for number, (source, target) in enumerate(MOVES):
        rates[:, source - 1, target - 1] = np.exp(log_rates[:, number])
    return rates - rates.sum(axis=2)[..., None] * np.eye(3)


def visits(n, log_rates, seed=0, n_visits=8):
    """Follow each subject's exact path, and look at it about once a year. Deaths are dated."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    rates, due = generators(log_rates(x)), np.cumsum(rng.uniform(0.5, 1.5, (n, n_visits)), axis=1)
    rows, state, now = [pd.DataFrame({"id": range(n), "time": 0.0, "state": 1})], np.zeros(n, dtype=int), np.zeros(n)
    for visit in due.T:
        alive = moving = np.flatnonzero(state < 2)
        while len(moving):
            exits = rates[moving, state[moving]].clip(min=0)
            now[moving] = np.minimum(now[moving] + rng.exponential(1 / exits.sum(axis=1)), visit[moving])
            exits, moving = exits[now[moving] < visit[moving]], moving[now[moving] < visit[moving]]
            state[moving] = (rng.random(len(moving))[:, None] * exits.sum(axis=1)[:, None] > exits.cumsum(axis=1)).sum(
                axis=1
            )
            moving = moving[state[moving] < 2]
        rows.append(pd.DataFrame({"id": alive, "time": now[alive], "state": state[alive] + 1}))
    frame = pd.concat(rows).sort_values(["id", "time"], ignore_index=True)
    return frame.join(pd.DataFrame(x).add_prefix("x"), on="id")


def fit(frame, learner):
    return px.HazardModel(learner, features="all").fit(px.from_visits(frame, transitions=MOVES, exact=3))


LOG_LINEAR = px.GLM("x0 + x1 + x2 + x3")


def against_msm():
    frame = visits(2000, linear)
    first, _ = timed(lambda: fit(frame, LOG_LINEAR), 1)
    seconds, _ = timed(lambda: fit(frame, LOG_LINEAR))
    setup = "library(msm); q <- rbind(c(0, 0.2, 0.1), c(0.2, 0, 0.1), 0)"
    work = (
        "msm(state ~ time, id, d, q, deathexact = 3, covariates = ~ x0 + x1 + x2 + x3, control = list(fnscale = 15000))"
    )
    routes = {"pexreduce": seconds, "pexreduce, first call": first, "msm": timed_in_r(frame, setup, work, 1)}
    race(f"A panel GLM: 2,000 subjects, {len(frame):,} visits, 20 coefficients, with standard errors", routes)


def accuracy(n=20_000):
    new, rows, times = np.random.default_rng(9).normal(size=(1000, 4)), [], [1, 3, 5]
    for log_rates in (thresholds, waves, rings):
        frame, row = visits(n, log_rates), {"Generator": log_rates.__name__}
        truth = np.stack([expm(time * generators(log_rates(new)))[:, 0] for time in times], axis=-1).ravel()
        for name, learner in (("Log-linear", LOG_LINEAR), ("LightGBM", px.LightGBM()), ("XGBoost", px.XGBoost())):
            seconds, model = timed(lambda frame=frame, learner=learner: fit(frame, learner), 1)
            found = model.predict(pd.DataFrame(new).add_prefix("x")).transition_probabilities(times, from_state=1)
            row |= {name: np.abs(found["estimate"] - truth).mean()} | (
                {"Fit, s": seconds} if name == "LightGBM" else {}
            )
        rows.append(row | {"LightGBM over log-linear": row["LightGBM"] / row["Log-linear"]})
    show(f"Mean absolute error of P(0, t), from the visits of {n:,} subjects", rows)


def coverage(n_studies=300, n=500):
    subject, covered = pd.DataFrame(np.zeros((1, 4))).add_prefix("x"), []
    truth = np.append(0.3, expm(3 * generators(linear(np.zeros((1, 4))))[0])[0])
    for seed in range(n_studies):
        frame = visits(n, linear, seed)
        last = frame.assign(last=frame.groupby("id")["time"].transform("max"))
        naive = px.HazardModel(LOG_LINEAR).fit(
            px.from_event_log(last, repeats="continue", end="last", transitions=MOVES)
        )
        limits = [
            np.vstack(
                [
                    np.log(model.summary().query("term == 'x0'")[["lower", "upper"]].iloc[:1]),
                    model.predict(subject).transition_probabilities([3], from_state=1, ci=0.95)[["lower", "upper"]],
                ]
            )
            for model in (fit(frame, LOG_LINEAR), fit(frame, px.GLM("s(time) + x0 + x1 + x2 + x3")), naive)
        ]
        covered.append([(each[:, 0] <= truth) & (truth <= each[:, 1]) for each in limits])
    names = ["Effect of x0 on 1->2", "P(0, 3) of state 1", "of state 2", "of state 3"]
    fits = ["Visits, constant rates", "Visits, `s(time)`", "Visit times as event times"]
    rows = [
        {"Fit": fit} | dict(zip(names, 100 * own, strict=True))
        for fit, own in zip(fits, np.mean(covered, axis=0), strict=True)
    ]
    show(f"Coverage of 95% intervals (%) in {n_studies} studies of {n} subjects", rows)


def one_size(n, formula):
    fit(visits(200, linear), px.GLM(formula))
    frame = visits(n, linear)
    seconds, _ = timed(lambda: fit(frame, px.GLM(formula)), 1)
    print(len(frame), seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def growth():
    rows = []
    for formula in (LOG_LINEAR.formula, f"s(time) + {LOG_LINEAR.formula}"):
        for n in (14_500, 145_000):
            command = [sys.executable, "-c", f"import panel; panel.one_size({n}, {formula!r})"]
            size, seconds, peak = map(float, subprocess.check_output(command, cwd=Path(__file__).parent).split())
            rows.append({"Formula": f"`{formula}`", "Visits": f"{size:,.0f}", "Seconds": seconds, "Peak (GiB)": peak})
    show("Reading and fitting many visits", rows)


if __name__ == "__main__":
    against_msm()
    accuracy()
    coverage()
    growth()
