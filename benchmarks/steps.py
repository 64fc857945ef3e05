"""What times in steps cost, against exact times, a cut at every event, and a classifier on loan-months.

`python steps.py 0.05` runs it at 5% of the size.
"""

import sys
from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pandas as pd
from harness import race, show, timed
from sweep_steps import SHAPES

import pexreduce as px

BY_NAME = {shape.name: shape for shape in SHAPES}
MONTHS, AHEAD = 60, 12
ROLLS = [(0, 1), (0, 4), (1, 0), (1, 2), (2, 1), (2, 3)]  # current, one month late, two months late, default, prepaid
LOAN_FEATURES = ["score", "ltv", "rate", "income", "size"]


def with_covariates(spells, count):
    """Add covariates without any effect to the shape's one."""
    values = np.random.default_rng(0).normal(size=(spells["id"].max() + 1, count - 1))
    return spells.join(pd.DataFrame(values).add_prefix("z"), on="id"), ["x", *(f"z{k}" for k in range(count - 1))]


def fit(learner, spells, features, repeats=3, **options):
    return timed(lambda: px.HazardModel(learner, px.Expander(**options), features=features).fit(spells), repeats)


def learners(features):
    return {"GLM": px.GLM(" + ".join(["s(time)", *features])), "LightGBM": px.LightGBM()}


def against_exact(scale):
    rows = []
    for name in ("chance 0.1", "chance 0.6", "recovery, snapshots", "chain, rounded log"):
        drawn = replace(BY_NAME[name], n=int(100_000 * scale)).draw(np.random.default_rng(0))
        for count in (1, 5, 30):
            spells, features = with_covariates(drawn, count)
            rows.append({"Shape": name, "Covariates": count})
            for label, learner in learners(features).items():
                turns = range(10 if label == "GLM" else 2)  # the two take turns, so that a slow spell hits both
                seconds = [[fit(learner, spells, features, 1, step=step)[0] for step in ("auto", 0)] for _ in turns]
                in_steps, exact = np.min(seconds, axis=0)
                rows[-1] |= {f"{label}, s": in_steps, f"{label}, over step=0": in_steps / exact}
    show(f"A fit in steps, {int(100_000 * scale):,} subjects", rows)


def renewals(scale):
    shape = replace(BY_NAME["renewals"], n=int(100_000 * scale))
    spells, features = with_covariates(shape.draw(np.random.default_rng(0)), 5)
    for label, learner in learners(features).items():
        routes = {"Default": {}, "step=0": {"step": 0}, 'cuts="events"': {"cuts": "events"}}
        fits = {route: fit(learner, spells, features, **options) for route, options in routes.items()}
        intervals = {route: len(model.expander_.cuts_) - 1 for route, (_, model) in fits.items()}
        race(
            f"720 steps with 24 spikes, {label}", {route: each[0] for route, each in fits.items()}, Intervals=intervals
        )


def new_loans(rng, n):
    return pd.DataFrame(rng.normal(size=(n, len(LOAN_FEATURES))), columns=LOAN_FEATURES)


def true_rolls(loans, month):
    """Return the chances of each state next month, by state now: (loans, 5, 5). They are a multinomial logit."""
    risk = (-0.6 * loans["score"] + 0.4 * loans["ltv"].clip(lower=0) - 0.2 * np.tanh(loans["income"])).to_numpy()
    seasoning = 0.5 * np.exp(-(((month - 18) / 12) ** 2))
    refinancing = 0.5 * loans["rate"].to_numpy() + 0.3 * (month > 24)
    logits = [
        risk + seasoning - 3.6,
        refinancing - 4.6,
        0.5 - 0.3 * risk,
        0.3 + 0.3 * risk,
        -0.2 * risk,
        0.8 + 0.2 * risk,
    ]
    odds = np.tile(np.eye(5), (len(loans), 1, 1))
    for (source, target), logit in zip(ROLLS, logits, strict=True):
        odds[:, source, target] = np.exp(logit)
    return odds / odds.sum(axis=2, keepdims=True)


def draw_tape(rng, loans):
    state, months = np.zeros(len(loans), dtype=int), []
    for month in range(MONTHS + 1):
        months.append(loans.assign(id=loans.index, time=month, state=state))
        loans, state = loans[state < 3], state[state < 3]
        chances = true_rolls(loans, month + 1)[np.arange(len(loans)), state]
        state = (rng.random((len(loans), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return pd.concat(months, ignore_index=True)


def chance_of_default(rolls, loans):
    """Chain monthly matrices for loans that are current at month 12."""
    chances = np.eye(5)[[0] * len(loans)]
    for month in range(13, 13 + AHEAD):
        chances = np.einsum("ia,iab->ib", chances, rolls(loans, month))
    return chances[:, 3]


def loan_tape(scale):
    rng = np.random.default_rng(0)
    tape, loans = draw_tape(rng, new_loans(rng, int(20_000 * scale))), new_loans(rng, 2000)
    spells = px.from_event_log(tape, repeats="continue", end=MONTHS)
    rows = tape.assign(outcome=tape.groupby("id")["state"].shift(-1), time=tape["time"] + 1).dropna()
    columns = [*LOAN_FEATURES, "time", "state"]

    def classify(**options):
        return timed(lambda: lgb.LGBMClassifier(verbose=-1, **options).fit(rows[columns], rows["outcome"]), 3)

    def classified(classifier):
        def rolls(loans, month):
            matrices = np.tile(np.eye(5), (len(loans), 1, 1))
            for state in range(3):
                matrices[:, state] = classifier.predict_proba(loans.assign(time=month, state=state))
            return matrices

        return chance_of_default(rolls, loans)

    seconds, model = fit(None, spells, LOAN_FEATURES)
    frame = model.predict(loans).transition_probabilities([12 + AHEAD], start=12, from_state=0)
    results = {"pexreduce": (seconds, frame.query("state == 3")["estimate"].to_numpy())}
    shrunk = {"num_leaves": 8, "min_child_samples": 200, "reg_lambda": 10}
    for name, options in {"LGBMClassifier": {}, "LGBMClassifier, 8 leaves and a penalty": shrunk}.items():
        seconds, classifier = classify(**options)
        results[name] = seconds, classified(classifier)
    truth = chance_of_default(true_rolls, loans)
    race(
        f"A tape of {len(rows):,} loan-months, and the error in the 12-month chance of default",
        {name: seconds for name, (seconds, _) in results.items()},
        RMSE={name: float(np.sqrt(np.mean((found - truth) ** 2))) for name, (_, found) in results.items()},
    )


if __name__ == "__main__":
    for table in (against_exact, renewals, loan_tape):
        table(float(sys.argv[1]) if sys.argv[1:] else 1)
