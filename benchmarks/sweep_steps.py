"""The sweep's shapes in steps: errors against a known truth, coverage, and the limit of small steps.

A shape is a process with constant rates Q(x) per step, times a factor for each step. In a rounded log it runs on within
a step, so the step's matrix is expm(Q). In snapshots a subject leaves with the chance 1 - exp(-z), where z is the total
rate, and then waits for the next step. The truth is the product of these matrices.

`python sweep.py` includes the errors. `python sweep_steps.py coverage` runs one other table, and no argument runs all.
"""

import sys
import warnings
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import pandas as pd
from scipy.linalg import expm

import pexreduce as px

MOST_ERROR, RATIO = 0.015, 1.5  # x = 1 multiplies the rates into state 1 by the ratio
PROFILES = pd.DataFrame({"x": [0, 1]})
LEARNERS = {"LightGBM": px.LightGBM(), "XGBoost": px.XGBoost(), "GLM": px.GLM("s(time) + x")}


@dataclass(frozen=True)
class Stepped:
    name: str
    rates: dict
    steps: int
    moves: str = "one"
    n: int = 20_000
    factors: dict = field(default_factory=dict)  # on all rates, in the step that ends at each key

    @property
    def generators(self):
        """Return Q for x = 0 and 1."""
        Q = np.zeros((2, size := 1 + max(map(max, self.rates)), size))
        for (source, target), rate in self.rates.items():
            Q[:, source, target] = rate * np.array([1, RATIO if target == 1 else 1])
        return Q - np.eye(size) * Q.sum(axis=2, keepdims=True)

    @property
    def by_step(self):
        return np.array([self.factors.get(step + 1, 1.0) for step in range(self.steps)])

    def truth(self):
        """Return P(0, t) from state 0 at the end of each step: (x, steps, states)."""
        Q = self.by_step[:, None, None, None] * self.generators
        z = -np.einsum("...ii->...i", Q)[..., None].clip(max=-1e-300)
        matrices = expm(Q) if self.moves == "any" else np.eye(Q.shape[-1]) - Q * np.expm1(-z) / z
        return np.stack(list(accumulate(matrices, np.matmul)), axis=1)[:, :, 0]

    def draw(self, rng, recorded=np.ceil):
        """Return spells. The process runs on a clock that sums the factors."""
        Q, clock = self.generators, np.append(0, np.cumsum(self.by_step))
        x, end = np.arange(self.n) % 2, rng.integers(self.steps // 2, 2 * self.steps, self.n).clip(1, self.steps)
        who, state, now, stays = np.arange(self.n), np.zeros(self.n, dtype=int), np.zeros(self.n), []
        while len(who):
            with np.errstate(divide="ignore"):
                waits = rng.exponential(size=(len(who), Q.shape[1])) / np.abs(Q[x[who], state].clip(0))
            reached = np.interp(now, range(len(clock)), clock) + waits.min(axis=1)
            stop, target = np.interp(reached, clock, range(len(clock)), right=np.inf), waits.argmin(axis=1)
            stop, to_state = np.minimum(stop, end[who]), np.where(stop < end[who], target, np.nan)
            times = {"start": recorded(now), "stop": recorded(stop)}
            stays.append(pd.DataFrame({"id": who, "from_state": state, "to_state": to_state, **times, "x": x[who]}))
            goes_on = (stop < end[who]) & (Q[0, target, target] < 0)
            who, state, now = (each[goes_on] for each in (who, target, stop if self.moves == "any" else np.ceil(stop)))
        ties = list(range(Q.shape[1]))  # several round trips in one step are alike in any order
        return px.from_spells(pd.concat(stays, ignore_index=True), transitions=list(self.rates), ties=ties)


def leaving(chance, steps):
    """Two causes, with this chance of leaving in a step at x = 0."""
    return Stepped(f"chance {chance}", {(0, 1): -0.7 * np.log1p(-chance), (0, 2): -0.3 * np.log1p(-chance)}, steps)


CHAIN, RECOVERY = {(0, 1): 1, (1, 2): 2}, {(0, 1): 0.4, (0, 2): 0.05, (1, 0): 0.8, (1, 2): 0.3}
SHAPES = [
    *(leaving(*each) for each in [(0.01, 100), (0.03, 40), (0.1, 12), (0.3, 6), (0.6, 4), (0.9, 2)]),
    Stepped("chain, snapshots", CHAIN, 4),
    Stepped("chain, rounded log", CHAIN, 4, "any"),
    Stepped("slow chain, rounded log", {(0, 1): 0.1, (1, 2): 0.2}, 20, "any"),
    Stepped("long chain, rounded log", CHAIN | {(2, 3): 1, (1, 4): 0.3}, 4, "any"),
    Stepped("recovery, snapshots", RECOVERY, 12),
    Stepped("recovery, rounded log", RECOVERY, 12, "any"),
    Stepped("a state left at once", {(0, 1): 0.2, (1, 0): 20, (1, 2): 30}, 10),
    Stepped("renewals", {(0, 1): 3e-4, (0, 2): 1e-4}, 720, factors=dict.fromkeys(range(30, 721, 30), 100)),
]


def fit(shape, learner, seed=0, recorded=np.ceil, **options):
    with warnings.catch_warnings(action="ignore", category=px.DataWarning):
        warnings.filterwarnings("error", "The fit expects")
        spells = shape.draw(np.random.default_rng([seed, *shape.name.encode()]), recorded)
        return px.HazardModel(learner, px.Expander(**options), features=["x"]).fit(spells)


def probabilities(model, times):
    """Return P(0, t) from state 0: (x, times, states)."""
    frame = model.predict(PROFILES).transition_probabilities(times, from_state=0)
    return (
        frame.astype({"state": int})
        .sort_values(["id", "time", "state"])["estimate"]
        .to_numpy()
        .reshape(2, len(times), -1)
    )


def error(shape, learner, **options):
    """Return the largest error of any probability, at any step."""
    model = fit(shape, learner, **options)
    return float(np.abs(probabilities(model, np.arange(1, shape.steps + 1)) - shape.truth()).max())


def errors(names=()):
    return [
        {"Shape": shape.name} | {label: error(shape, learner) for label, learner in LEARNERS.items()}
        for shape in SHAPES
        if not names or shape.name in names
    ]


def covered(shape, seed):
    """Tell whether the intervals of a small study hold the first hazard ratio, and a cumulative incidence."""
    model, time = fit(replace(shape, n=400), px.GLM("s(time) + x"), seed), max(shape.steps // 3, 1)
    ratio = model.summary().query("term == 'x'").iloc[0]
    cif = model.predict(PROFILES.head(1)).cif([time], from_state=0, ci=0.95).iloc[0]
    first, total = shape.generators[0, 0, 1], -shape.generators[0, 0, 0]
    truth = first / total * -np.expm1(-total * time)
    return ratio["lower"] <= RATIO <= ratio["upper"], cif["lower"] <= truth <= cif["upper"]


def coverage(studies=300):
    names = ["chance 0.01", "chance 0.1", "chance 0.6", "chance 0.9", "chain, rounded log", "recovery, snapshots"]
    shares = {
        shape.name: 100 * np.mean([covered(shape, seed) for seed in range(studies)], axis=0)
        for shape in SHAPES
        if shape.name in names
    }
    return [{"Shape": name, "Hazard ratio": ratio, "CIF": cif} for name, (ratio, cif) in shares.items()]


def shrinking(divisions=(1, 4, 8, 16, 24, 32, 64, 256)):
    """Round the same histories to ever smaller steps, and compare with the fit to their exact times."""
    shape, times, rows = Stepped("shrinking", {(0, 1): 0.3, (0, 2): 0.1, (1, 2): 0.5}, 4, "any"), [1, 2, 3, 4], []
    learners = {label: LEARNERS[label] for label in ("LightGBM", "GLM")}
    exact = {label: probabilities(fit(shape, each, recorded=np.asarray), times) for label, each in learners.items()}
    for parts in divisions:
        rows.append({"Step": f"1/{parts}"})
        for label, learner in learners.items():
            model = fit(shape, learner, recorded=lambda times, parts=parts: np.ceil(times * parts) / parts)
            rows[-1]["In steps"] = "yes" if model.expander_.step_ else "no"
            rows[-1][label] = float(np.abs(probabilities(model, times) - exact[label]).max())
    return rows


def reset_error(median, power, n=40_000, steps=8):
    """Fit a rounded log whose second stay is Weibull. The truth is the share of the same subjects who have left it."""
    rng, times = np.random.default_rng(0), np.arange(1, steps + 1)
    first = rng.exponential(2, n)
    entries = np.ceil([0 * first, first, first + median * (rng.exponential(size=n) / np.log(2)) ** (1 / power)])
    log = pd.concat(pd.DataFrame({"id": range(n), "time": t, "state": k}) for k, t in enumerate(entries))
    with warnings.catch_warnings(action="ignore", category=px.DataWarning):
        spells = px.from_event_log(log[log["time"] <= steps], end=steps, transitions=list(CHAIN))
    hazards = px.HazardModel(px.GLM("interval"), px.Expander(clock="reset")).fit(spells).predict()
    found = hazards.transition_probabilities(times, from_state=0, extrapolate=True).query("state == 2")["estimate"]
    return float(np.abs(found - (entries[2] <= times[:, None]).mean(axis=1)).max())


def reset_clock():
    return [
        {"Median stay, in steps": f"{median:g}"}
        | {f"Shape {power}": reset_error(median, power) for power in (0.5, 0.75, 1, 1.5, 2, 4)}
        for median in (0.5, 1, 2, 5)
    ]


TITLES = {
    errors: f"In steps, the largest error of any probability; over {MOST_ERROR} fails",
    coverage: "Coverage of 95% intervals in studies of 400 subjects, %",
    shrinking: "The largest difference from the fit to exact times",
    reset_clock: "The largest error on the reset clock, with any moves in a step",
}

if __name__ == "__main__":
    from harness import show

    for table, title in TITLES.items():
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            show(title, table())
