"""Bias and coverage under a log-normal frailty, from many events a subject to few."""

import numpy as np
import pandas as pd
from harness import show

import pexreduce as px

SUBJECTS, EFFECT = 500, 0.3


def estimates(rng, rate, sd):
    x = rng.normal(size=SUBJECTS)
    ids = np.repeat(np.arange(SUBJECTS), rng.poisson(rate * np.exp(EFFECT * x + sd * rng.normal(size=SUBJECTS))))
    rows = pd.DataFrame({"id": np.r_[ids, 0:SUBJECTS], "stop": np.r_[rng.random(len(ids)), np.ones(SUBJECTS)]})
    rows = rows.sort_values(["id", "stop"])
    rows = rows.assign(event=rows["stop"] < 1, start=rows.groupby("id")["stop"].shift(fill_value=0), x=x[rows["id"]])
    spells = px.from_recurrent(rows, start="start", stop="stop", event="event")
    model = px.HazardModel(px.GLM("x + re(id)"), px.Expander([0, 1])).fit(spells)
    table = model.summary()
    errors = table["estimate"] - [np.log(rate), EFFECT]
    return model.smooth_summary()["sd"].item(), errors[0], *(errors.abs() < 1.96 * table["se"])


def main(repeats=300):
    rows = []
    for rate, sd in [(5, 0.5), (1.5, 1), (0.2, 1), (0.2, 1.5)]:
        rng = np.random.default_rng(0)
        found, bias, rate_covered, effect_covered = np.mean([estimates(rng, rate, sd) for _ in range(repeats)], axis=0)
        rows.append(
            {
                "typical events": float(rate),
                "sd": float(sd),
                "mean estimate of sd": found,
                "bias of the log typical rate": bias,
                "its coverage": rate_covered,
                "coverage of an effect": effect_covered,
            }
        )
    show(f"Frailty in {repeats} studies of {SUBJECTS} subjects", rows)


if __name__ == "__main__":
    main()
