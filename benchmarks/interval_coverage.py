"""How often 95% intervals cover the truth, over 500 simulated studies of 600 subjects."""

import numpy as np
import pandas as pd
from harness import show
from joblib import Parallel, delayed
from workloads import B_TRANSITIONS, END, Scenario

import pexreduce as px

STUDY = Scenario(
    B_TRANSITIONS,
    lambda x, t: [
        -1.6 + 0.4 * x[0] + 0.5 * np.exp(-t / 2),
        -3.2 + 0.1 * t + 0.3 * x[0],
        -1.2 - 0.3 * x[0] - 0.05 * t,
        -2.2 + 0.3 * np.sin(t / 3),
    ],
    True,
)
PROFILES = pd.DataFrame(np.outer([-0.5, 1.0], np.eye(8)[0]), columns=[f"x{j}" for j in range(8)])
TIMES = [2.1, 5.1, 7.1]  # the middles of intervals
QUERIES = {
    "hazard": ("hazard", {}),
    "cif": ("cif", {"from_state": 0}),
    "transition_probabilities": ("transition_probabilities", {}),
    "the same, averaged": ("transition_probabilities", {"by": []}),
}
FORMULAS = ["s(time) + x0", "bs(time, df=4) + x0"]


def true_values():
    expander = px.Expander(np.linspace(0, END, STUDY.STEPS + 1), transitions=B_TRANSITIONS)
    rates = np.array([STUDY.rates(PROFILES, time) for time in (expander.cuts[1:] + expander.cuts[:-1]) / 2])
    hazards = expander.to_hazards(expander.grid(PROFILES).assign(rate=rates.T.ravel()))
    return {name: getattr(hazards, query)(TIMES, **options)["estimate"] for name, (query, options) in QUERIES.items()}


def covered(seed, truth, marginal):
    spells, found = STUDY.draw(600, seed), {}
    for formula in FORMULAS:
        hazards = px.HazardModel(px.GLM(formula), px.Expander(np.linspace(0, END, 51))).fit(spells).predict(PROFILES)
        for name, (query, options) in QUERIES.items():
            frame = getattr(hazards, query)(TIMES, ci=0.95, **options)
            found[formula, name] = truth[name].between(frame["lower"], frame["upper"]).to_numpy()
    frame = px.aalen_johansen(NO_COVARIATES.draw(600, seed), TIMES, ci=0.95, from_state=0)
    return found | {
        ("none", "aalen_johansen"): ((frame["lower"] <= marginal) & (marginal <= frame["upper"])).to_numpy()
    }


NO_COVARIATES = Scenario(B_TRANSITIONS, lambda x, t: STUDY.log_rates(0 * x, t), True)


def main():
    truth, marginal = true_values(), NO_COVARIATES.truth(PROFILES.head(1), TIMES).ravel()
    runs = Parallel(-1)(delayed(covered)(seed, truth, marginal) for seed in range(500))
    shares = {key: 100 * np.mean([run[key] for run in runs], axis=0) for key in runs[0]}
    show(
        "Coverage of 95% intervals (%)",
        [
            {
                "Formula": f"`{formula}`",
                "Quantity": name,
                "Points": len(each),
                "Mean": each.mean(),
                "Least": each.min(),
                "Most": each.max(),
            }
            for (formula, name), each in shares.items()
        ],
    )


if __name__ == "__main__":
    main()
