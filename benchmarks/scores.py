"""The metrics: the concordance's speed against release 0.2.0, and the bias of the weights under dependent censoring."""

from functools import partial

import numpy as np
import pandas as pd
from harness import in_release, read_a, show, timed
from scipy.special import expit

import pexreduce as px

FEATURES = list("abcde")
HORIZON = 2


def concordance_seconds(n):
    """Time the user's call, first and at best, for two causes and three features."""
    rng, seconds = np.random.default_rng(0), {}
    x = pd.DataFrame(rng.normal(size=(n, 3)), columns=FEATURES[:3])
    death, cause = rng.exponential(3 * np.exp(-0.7 * x["a"])), rng.integers(1, 3, n)
    for censoring, effect in (("independent", 0), ("dependent", 0.5)):
        end = rng.exponential(5 * np.exp(-effect * x["a"]))
        spells = read_a(x.assign(duration=np.minimum(death, end), event=cause * (death <= end)))
        model = px.HazardModel(px.GLM("s(time) + a + b + c")).fit(spells[:5000])
        for given, predicted in (("A frame", model.predict(spells).cif([4])), ("A GLM", model)):
            work = partial(px.metrics.concordance, predicted, spells, [4])
            seconds[f"{given}, {censoring} censoring"] = timed(work, 1)[0], timed(work, 3)[0]
    return seconds


def concordance_speed(n):
    now, before = concordance_seconds(n), in_release(concordance_seconds, n)
    rows = [
        {
            "Given": name,
            "First call, s": first,
            "Seconds": best,
            "0.2.0": before[name][1],
            "Ratio": before[name][1] / best,
        }
        for name, (first, best) in now.items()
    ]
    show(f"Concordance of {n:,} subjects", rows)


def scenarios(x, rng):
    """Yield a name, and each subject's times of entry and censoring."""
    n, index = len(x), x.sum(axis=1).to_numpy() / np.sqrt(5)
    a, none = x["a"].to_numpy(), np.zeros(n)
    yield "Independent", none, rng.exponential(3, n)
    yield "Censoring by one number", none, rng.exponential(3 * np.exp(-a))
    yield "Censoring by five, with the risk", none, rng.exponential(3 * np.exp(-0.7 * index))
    yield "Censoring by five, against the risk", none, rng.exponential(3 * np.exp(0.7 * index))
    yield "Censoring at both ends of a number", none, rng.exponential(6 * np.exp(-(a**2).clip(max=2)))
    yield "Entry by five", rng.uniform(0, 3, n) * (rng.random(n) < expit(2 * index)), rng.uniform(3, 6, n)
    yield (
        "Late entry, and censoring by five",
        rng.uniform(-1, 1, n).clip(min=0),
        rng.exponential(3 * np.exp(-0.7 * index)),
    )


def read(x, entry, death, end):
    frame = x.assign(entry=entry, t=np.minimum(death, end), dead=(death <= end) * 1).query("entry < t")
    return px.from_competing_risks(frame, time="t", event="dead", entry="entry", censored=0)


def bias_of_weights(n, repeats):
    rows = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        x = pd.DataFrame(rng.normal(size=(n, 5)), columns=FEATURES)
        rate = np.exp(0.7 * x.sum(axis=1) / np.sqrt(5)) / 3
        death = rng.exponential(1 / rate)
        truth = pd.DataFrame({"id": x.index, "cause": 1, "time": HORIZON, "estimate": -np.expm1(-rate * HORIZON)})
        exact = (((death <= HORIZON) - truth["estimate"]) ** 2).mean()
        for name, entry, end in scenarios(x, rng):
            spells = read(x, entry, death, end)
            weights = {"Pooled": {"strata": []}, "Tree on features": {"censoring": FEATURES}, "Tree on predictions": {}}
            errors = {
                label: px.metrics.brier_score(truth, spells, **options)["estimate"].item() - exact
                for label, options in weights.items()
            }
            rows.append({"Scenario": name} | errors)
    means = pd.DataFrame(rows).groupby("Scenario", sort=False).mean().round(4).reset_index()
    show(f"Bias of the truth's Brier score (about 0.2): {n:,} subjects, {repeats} samples", means.to_dict("records"))


if __name__ == "__main__":
    concordance_speed(100_000)
    bias_of_weights(1000, 100)
    bias_of_weights(20_000, 10)
