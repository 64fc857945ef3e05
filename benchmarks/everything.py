"""Every public call, small and at ten times the size, on a shape of data that no other benchmark uses.

Five states with a cycle, late entry, a text covariate and a skewed one. Work in proportion to the data gives a growth
of 10 or less. Pass a number of subjects, and words that the calls' names must hold, to run less.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import show, timed
from workloads import Scenario

import pexreduce as px

TRANSITIONS = [(0, 1), (0, 3), (0, 4), (1, 0), (1, 2), (1, 4), (2, 3), (2, 4)]
FEATURES = ["x0", "x1", "dose", "site", "treated"]
FORMULA = "s(time) + x0 + x1 + dose + site + treated"
TIMES = np.array([0.7, 2.0, 3.3, 6.1])


def study(n):
    """Return spells, each subject's first spell as competing risks, and the subjects."""

    def log_rates(x, time):
        return [-1.3 - 0.35 * b + 0.2 * np.sin(time + a) + 0.3 * x[(a + b) % 2] for a, b in TRANSITIONS]

    raw = Scenario(TRANSITIONS, log_rates).draw(n, 1)
    site = np.array(["north", "south", "east", "west"])[np.digitize(raw["x3"], [-1, 0, 0.5])]
    raw = raw.assign(dose=np.exp(raw["x2"]), site=site, treated=(raw["x4"] + raw["x0"] > 0) * 1)
    raw = raw[["id", "from_state", "to_state", "start", "stop", *FEATURES]]
    first = raw[raw["start"] == 0].assign(event=lambda frame: frame["to_state"].fillna(0).astype(int))
    raw = raw.assign(start=np.maximum(raw["start"], raw["id"] % 5 * 0.2)).query("start < stop")
    return raw, first[["id", "stop", "event", *FEATURES]], first[["id", *FEATURES]]


def calls(n, folder):
    """Yield the name and the work of each call."""
    from sksurv.linear_model import CoxPHSurvivalAnalysis

    raw, first, subjects = study(n)
    spells = px.from_spells(raw, transitions=TRANSITIONS, censored=None)
    causes = px.from_competing_risks(first, time="stop", event="event", id="id")
    measured = pd.DataFrame({"id": subjects["id"].repeat(3), "time": np.tile([0, 1.5, 4], n), "lab": np.arange(3 * n)})
    yield "from_spells", lambda: px.from_spells(raw, transitions=TRANSITIONS, censored=None)
    yield "from_competing_risks", lambda: px.from_competing_risks(first, time="stop", event="event", id="id")
    yield "find_problems", lambda: px.find_problems(raw, censored=None)
    yield "add_covariates", lambda: px.add_covariates(spells, measured)
    yield "expand", lambda: px.expand(spells)
    yield "stack", lambda: px.stack(spells)
    yield "Expander.person_time", lambda: px.Expander().fit(spells).person_time(spells, by="site")
    yield "to_parquet, read_parquet", lambda: (px.to_parquet(spells, folder / "s"), px.read_parquet(folder / "s"))
    yield "transition_summary", lambda: px.transition_summary(spells, by="site")
    for estimator in (px.aalen_johansen, px.nelson_aalen, px.time_in_state):
        yield f"{estimator.__name__}, ci=", lambda estimator=estimator: estimator(spells, TIMES, ci=0.95)
    yield "numbers_at_risk", lambda: px.numbers_at_risk(spells, TIMES, by="site")
    yield "compare_groups", lambda: px.compare_groups(causes, "site")
    yield "fine_gray", lambda: px.fine_gray(causes, 1)

    yield "GLM fit", lambda: px.HazardModel(px.GLM(FORMULA)).fit(spells)
    yield "LightGBM fit", lambda: px.HazardModel(features=FEATURES).fit(spells)
    yield "XGBoost fit", lambda: px.HazardModel(px.XGBoost(), features=FEATURES).fit(causes)
    cox = px.HazardModel(px.SingleEvent(CoxPHSurvivalAnalysis()), features=FEATURES)
    yield "SingleEvent fit, cif", lambda: cox.fit(causes).predict(subjects).cif(TIMES)
    yield "bootstrap, 4 refits", lambda: px.bootstrap(px.HazardModel(px.GLM("time + x0")), causes, 4, n_jobs=1)

    model = px.HazardModel(px.GLM(FORMULA)).fit(spells)
    hazards, common = model.predict(subjects), {"from_state": 0}
    for query in (
        *("hazard", "cumulative_hazard", "survival", "cif"),
        *("transition_probabilities", "time_in_state", "expected_transitions"),
    ):
        ask = getattr(hazards, query)
        yield query, lambda ask=ask: ask(TIMES, **common)
        yield f"{query}, by=, ci=", lambda ask=ask: ask(TIMES, by="site", ci=0.95, **common)
    yield "expected_value", lambda: hazards.expected_value(TIMES, rewards={1: 2.0}, discount=0.03, **common)
    yield "quantile", lambda: hazards.quantile(0.3, **common)
    yield "sample", lambda: hazards.sample(6, random_state=0, **common)
    yield "standardize", lambda: model.standardize(subjects, {"treated": [0, 1]}).cif(TIMES, ci=0.95, **common)
    yield "forecast", lambda: model.forecast(spells, [1, 2], extrapolate=True)
    yield "score", lambda: model.score(spells)
    yield "observed_expected", lambda: px.metrics.observed_expected(model, spells)

    risks = px.HazardModel(px.GLM(FORMULA)).fit(causes)
    yield "treatment_effect", lambda: px.treatment_effect(risks, causes, "treated", TIMES)
    predicted = risks.predict(subjects).cif(TIMES)
    for name in ("brier_score", "integrated_brier_score", "auc", "concordance", "calibration"):
        yield name, lambda name=name: getattr(px.metrics, name)(predicted, causes)


def main(n=1500, *words):
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for size, repeats in ((int(n), 2), (10 * int(n), 1)):  # the first small run also loads compiled code
            for name, work in calls(size, Path(folder)):
                if not words or any(word in name for word in words):
                    seconds.setdefault(name, []).append(timed(work, repeats)[0])
    rows = [
        {"Call": name, "Seconds": small, "At ten times the size": large, "Growth": large / small}
        for name, (small, large) in seconds.items()
    ]
    show(f"Every call, on {int(n):,} subjects", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
