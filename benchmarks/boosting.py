"""The default learner against the true probabilities, and its speed."""

import numpy as np
import pandas as pd
from harness import read_a, show, timed
from hazardous import SurvivalBoost
from workloads import FRESH, covariates, hazardous_weibull, true_cif_a, true_cif_weibull, workload_a

import pexreduce as px

# The tuned SurvivalBoost is the best of these against the truth, which flatters it.
SETTINGS = [
    {"max_leaf_nodes": 4, "learning_rate": 0.2},
    {"max_leaf_nodes": 8, "min_samples_leaf": 200, "learning_rate": 0.1},
]


def problems():
    X, y = hazardous_weibull(20_000, 0)
    new, times = hazardous_weibull(2000, 1)[0], np.quantile(y["duration"], np.linspace(0.05, 0.95, 19))
    yield "hazardous's generator", pd.concat([X, y], axis=1), new, times, true_cif_weibull(new, times)
    new, times = covariates(2000, 10, np.random.default_rng(1)), np.linspace(0.5, 9.5, 19)
    yield "a fifth of workload A", workload_a(20_000).drop(columns="id"), new, times, true_cif_a(new, times)


def against_survival_boost():
    for title, frame, new, times, truth in problems():
        rows = []
        for name, learner in {
            "px.LightGBM()": None,
            "px.XGBoost()": px.XGBoost(),
            "px.LightGBM(thin=False)": px.LightGBM(thin=False),
        }.items():
            seconds, model = timed(
                lambda learner=learner, frame=frame: px.HazardModel(learner, features="all").fit(read_a(frame)), 2
            )
            rows.append(
                {
                    "Learner": f"`{name}`",
                    "Fit (s)": seconds,
                    "Error": np.abs(model.predict(new).cif(times)["estimate"] - truth.ravel()).mean(),
                }
            )
        peers = []
        for settings in [{}, *SETTINGS]:
            peer = SurvivalBoost(show_progressbar=False, random_state=0, **settings)
            seconds, _ = timed(
                lambda peer=peer, frame=frame, new=new: peer.fit(frame[list(new)], frame[["event", "duration"]]), 1
            )
            peers.append(
                {
                    "Fit (s)": seconds,
                    "Error": np.abs(peer.predict_cumulative_incidence(new, times)[:, 1:] - truth).mean(),
                }
            )
        rows += [
            {"Learner": "SurvivalBoost"} | peers[0],
            {"Learner": "SurvivalBoost, tuned"} | min(peers, key=lambda each: each["Error"]),
        ]
        show(f"Mean absolute error of the CIFs on {title} (20,000 subjects)", rows)


def on_fresh_generators():
    rows, times, new = [], np.arange(1.0, 10), covariates(1000, 8, np.random.default_rng(1))
    smooth = px.GLM("s(time) + " + " + ".join(f"s({name})" for name in new))
    models = {
        "Default": px.HazardModel(features="all"),
        "Stacked": px.HazardModel(features="all", stacked=True),
        "XGBoost": px.HazardModel(px.XGBoost(), features="all"),
        "Additive GLM": px.HazardModel(smooth),
        "No covariates": px.HazardModel(px.GLM()),
    }
    for name, scenario in FRESH.items():
        truth = scenario.truth(new, times).ravel()
        for n in (300, 3000, 30_000):
            spells = scenario.draw(n, 0)
            errors = {
                label: np.abs(
                    model.fit(spells).predict(new).transition_probabilities(times, from_state=0)["estimate"] - truth
                ).mean()
                for label, model in models.items()
            }
            rows.append({"Generator": name, "Subjects": f"{n:,}"} | errors)
    show("Mean absolute error of P(0, t) on generators that played no part in choosing the defaults", rows)


def prediction():
    spells, new = FRESH["thresholds"].draw(100_000, 0), covariates(100_000, 8, np.random.default_rng(1))
    fitting, model = timed(lambda: px.HazardModel(features="all").fit(spells), 1)
    predicting, _ = timed(lambda: model.predict(new).cif(np.arange(1.0, 11)), 2)
    rows = np.random.default_rng(0).normal(size=(600_000, 9))
    native = 10 * sum(timed(lambda each=each: each.predict(rows), 1)[0] for each in model.boosters_.values())
    show(
        "100,000 subjects, 3 causes, 60 intervals",
        [
            {
                "Fit (s)": fitting,
                "All CIFs (s)": predicting,
                "LightGBM's own predict, from a tenth of the rows (s)": native,
            }
        ],
    )


def largest_and_smallest(n=1_000_000, refits=50):
    large, small = read_a(workload_a(n)), px.from_mstate(px.datasets.load_prothr())
    fitting, _ = timed(lambda: px.HazardModel(features="all").fit(large), 1)
    model = px.HazardModel(features=["treat"]).fit(small)
    resampling, _ = timed(lambda: px.bootstrap(model, small, n=refits, n_jobs=1), 1)
    show(
        "The default learner on large and on small data",
        [{f"Fit to {n:,} subjects (s)": fitting, "One bootstrap refit of prothr (s)": resampling / refits}],
    )


def main():
    against_survival_boost()
    on_fresh_generators()
    prediction()
    largest_and_smallest()


if __name__ == "__main__":
    main()
