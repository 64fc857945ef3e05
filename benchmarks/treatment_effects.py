"""Bias and coverage of `treatment_effect` and `standardize` under confounding, with censoring by state."""

import sys
from functools import partial

import numpy as np
import pandas as pd
from harness import show

import pexreduce as px

TIME = 3.0
EDGES = [(0, 1), (0, 2), (1, 0), (1, 2)]


def draw(rng, n, treat=None, shape=1.0, step=None, weighted=False, curved=False):
    """Illness and death with recovery. Stays are Weibull with this shape. A given `treat` means no censoring."""
    x, z = rng.normal(size=(2, n))
    bend = 0.6 * curved * (x * (z > 0) + np.sin(2 * z) - 0.5 * np.abs(x))
    is_observed = treat is None
    treat = (rng.random(n) < 1 / (1 + np.exp(0.3 - 0.8 * x + 0.4 * z - bend))) * 1 if is_observed else np.full(n, treat)
    risk = np.exp(0.5 * x - 0.2 * z - 0.4 * treat + bend)
    rates = np.array([[0.4 * risk, 0.08 * risk], [np.full(n, 0.4), 0.35 * risk]])  # (state, exit, subjects)
    dropout = np.array([[0.08], [0.3]]) * np.exp(0.4 * x + 0.3 * treat) * is_observed + 1e-12
    alive, state, now, stays = np.arange(n), np.zeros(n, dtype=int), np.zeros(n), []
    while len(alive):
        own = rates[state, :, alive]
        move = rng.exponential(1 / own.sum(axis=1)) ** (1 / shape)
        lost = rng.exponential(1 / dropout[state, alive])
        if step:
            move, lost = np.ceil(move / step) * step, np.floor(lost / step + (now == 0)) * step
        end = np.minimum(now + lost, TIME + 1)
        target = np.where(rng.random(len(alive)) * own.sum(axis=1) < own[:, 0], 1 - state, 2)
        target, stop = np.where(now + move <= end, target, np.nan), np.minimum(now + move, end)
        stays.append(pd.DataFrame({"id": alive, "from_state": state, "to_state": target, "start": now, "stop": stop}))
        alive, state, now = alive[target < 2], target[target < 2].astype(int), stop[target < 2]
    subjects = pd.DataFrame({"x": x, "z": z, "treat": treat})
    if weighted:  # half of those with a high x are sampled
        subjects = subjects.assign(case_weight=1 + (x > 0))[(x <= 0) | (rng.random(n) < 0.5)]
    return pd.concat(stays).query("start < stop").merge(subjects, left_on="id", right_index=True)


def truth(outcome, n=1_000_000, **design):
    """Return the differences for the ill and the dead, from uncensored subjects under each arm."""
    means = []
    for treat in (0, 1):
        stays = draw(np.random.default_rng(1), n, treat, **design | {"weighted": False})
        ill, deaths = stays.query("from_state == 1"), stays.query("to_state == 2 and stop <= @TIME")["stop"]
        if outcome == "probability":
            means.append([((ill["start"] <= TIME) & (ill["stop"] > TIME)).sum(), len(deaths)])
        else:
            means.append([(ill["stop"].clip(upper=TIME) - ill["start"].clip(upper=TIME)).sum(), (TIME - deaths).sum()])
    return np.diff(means, axis=0)[0] / n


def glm(formula, **expander):
    return px.HazardModel(px.GLM(formula), px.Expander(**{"cuts": 8, "transitions": EDGES} | expander))


RIGHT, BOTH = "time + treat + x + z", {"covariates": ["x", "z"]}
WRONG_WEIGHTS = {"treatment_model": 0.5, "censoring_model": px.GLM("1")}
BOOSTER = px.HazardModel(px.LightGBM(), px.Expander(15, transitions=EDGES), features=["treat", "x", "z"])
DESIGNS = {  # the model, the options of treatment_effect, and those of the data
    "LightGBM": (BOOSTER, {}, {}),
    "LightGBM, curved confounding": (BOOSTER, {}, {"curved": True}),
    "Wrong rates": (glm("treat"), BOTH, {}),
    "Wrong treatment and censoring": (glm(RIGHT), WRONG_WEIGHTS, {}),
    "Reset clock, time in state": (
        glm("np.log(duration) + treat + x + z", clock="reset"),
        {"outcome": "time_in_state"},
        {"shape": 1.5},
    ),
    "Steps, case weights": (glm(RIGHT), {}, {"step": 0.5, "weighted": True}),
}


CONTRASTS = {  # for `standardize`, which needs the right rates
    "Reset clock": (glm("np.log(duration) + treat + x + z", clock="reset", cuts=20), {"shape": 1.5}),
    "Both clocks": (glm("time + np.log(duration) + treat + x + z", clock="both", cuts=12), {"shape": 1.5}),
    "Steps": (glm(RIGHT), {"step": 0.5}),
    "Case weights": (glm(RIGHT), {"weighted": True}),
    "Bootstrap": (glm("treat + x + z", cuts=1), {}),
}


def standardised(name, spells):
    model = CONTRASTS[name][0].fit(spells)
    model = px.bootstrap(model, spells, 100) if name == "Bootstrap" else model
    hazards = model.standardize(spells, {"treat": [0, 1]})
    return hazards.transition_probabilities([TIME], from_state=0, contrast="difference", ci=0.95)


def measure(name, repeats):
    if name in CONTRASTS:
        n, options, design, estimate = 400, {}, CONTRASTS[name][1], partial(standardised, name)
    else:
        n, (model, options, design) = 1500, DESIGNS[name]
        estimate = partial(px.treatment_effect, model, treatment="treat", times=TIME, **options)
    expected = truth(options.get("outcome", "probability"), **design)
    found = [estimate(draw(np.random.default_rng(seed), n, **design)) for seed in range(repeats)]
    for state, true in zip((1, 2), expected, strict=True):
        own = pd.concat(found).query("state == @state")
        yield {
            "Design": name,
            "Subjects": n,
            "State": ("ill", "dead")[state - 1],
            "Truth": true,
            "Bias": own["estimate"].mean() - true,
            "Its error": own["estimate"].sem(),
            "Spread": own["estimate"].std(),
            "Mean se": own["se"].mean(),
            "Coverage, %": 100 * ((own["lower"] <= true) & (true <= own["upper"])).mean(),
        }


if __name__ == "__main__":
    repeats, names = int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:] or DESIGNS | CONTRASTS
    rows = [row for name in names for row in measure(name, repeats)]
    show(f"Differences at time {TIME:g}: {repeats} samples", rows)
