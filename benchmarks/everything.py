"""Every public call, small and at ten times the size, on a shape of data that no other benchmark uses.

Five states with a cycle, late entry, a text covariate and a skewed one. Work in proportion to the data gives a growth
of 10 or less. Pass a number of subjects, and words that the calls' names must hold, to run less.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import show, timed
from sksurv.linear_model import CoxPHSurvivalAnalysis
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


def glm(formula=FORMULA, **expander):
    return px.HazardModel(px.GLM(formula), px.Expander(**expander))


def visits_of(spells):
    """Return the state of each subject at the even times, and at death."""
    seen = spells.merge(pd.DataFrame({"time": np.arange(0.0, 10, 2)}), how="cross").query("start <= time < stop")
    dead = spells[spells["to_state"].isin([3, 4])]
    both = [seen.assign(state=seen["from_state"]), dead.assign(state=dead["to_state"], time=dead["stop"])]
    rows = pd.concat([each[["id", "time", "state", *FEATURES]].astype({"state": int}) for each in both])
    return rows[rows.duplicated("id", keep=False)]


def reading(raw, first, spells, causes, measured):
    yield "from_spells", partial(px.from_spells, raw, transitions=TRANSITIONS, censored=None)
    yield "from_competing_risks", partial(px.from_competing_risks, first, time="stop", event="event", id="id")
    moves = pd.DataFrame(TRANSITIONS, columns=["from", "to"]).assign(trans=range(1, 9))
    long = raw.rename(columns={"from_state": "from", "start": "Tstart", "stop": "Tstop"}).merge(moves)
    yield "from_mstate", partial(px.from_mstate, long.assign(status=1 * (long.pop("to_state") == long["to"])))
    wide = first.assign(**{f"at{state}": first["stop"].where(first["event"] == state) for state in (1, 3, 4)})
    times = {state: f"at{state}" for state in (1, 3, 4)}
    columns = {"times": times, "id": "id", "end": "stop"}
    yield "from_wide", partial(px.from_wide, wide.drop(columns="event"), transitions=TRANSITIONS[:3], **columns)
    moved = raw.dropna().assign(time=raw["stop"], state=raw["to_state"])
    log = pd.concat([raw.groupby("id").head(1).assign(time=raw["start"], state=raw["from_state"]), moved])
    yield "from_event_log", partial(px.from_event_log, log[["id", "time", "state", *FEATURES]], end=10)
    recurrent = raw[["id", "start", "stop", *FEATURES]].assign(event=1 * raw["to_state"].notna())
    yield "from_recurrent", partial(px.from_recurrent, recurrent)
    yield "from_visits", partial(px.from_visits, visits_of(spells), transitions=TRANSITIONS, exact=[3, 4])
    bounds = first[FEATURES].assign(left=first["stop"] // 1, right=(first["stop"] // 1 + 1).where(first["event"] > 0))
    yield (
        "from_intervals",
        partial(px.from_intervals, bounds.query("left > 0 or right > 0"), left="left", right="right"),
    )
    yield "find_problems", partial(px.find_problems, raw, censored=None)
    yield "add_covariates", partial(px.add_covariates, spells, measured)
    yield "fine_gray", partial(px.fine_gray, causes, 1)


def tables(spells, subjects, folder):
    expander = px.Expander().fit(spells)
    table, grid = expander.transform(spells), expander.grid(subjects).assign(rate=0.1)
    yield "expand", partial(px.expand, spells)
    yield "stack", partial(px.stack, spells)
    yield "Expander.batches", lambda: list(expander.batches(spells))
    yield "Expander.person_time", partial(expander.person_time, spells, by="site")
    yield "Expander.grid", partial(expander.grid, subjects)
    yield "Expander.to_hazards", partial(expander.to_hazards, grid)
    yield "TrainingData", partial(px.TrainingData, table, FEATURES)
    yield "to_parquet, read_parquet", lambda: (px.to_parquet(spells, folder / "s"), px.read_parquet(folder / "s"))
    yield "SubjectKFold.split", lambda: list(px.SubjectKFold().split(spells))


def without_model(spells, causes):
    yield "transition_summary", partial(px.transition_summary, spells, by="site")
    for estimator in (px.aalen_johansen, px.nelson_aalen, px.time_in_state):
        yield f"px.{estimator.__name__}, ci=", partial(estimator, spells, TIMES, ci=0.95)
    yield "numbers_at_risk", partial(px.numbers_at_risk, spells, TIMES, by="site")
    yield "compare_groups", partial(px.compare_groups, causes, "site")


def fits(first, spells, causes, subjects):
    yield "GLM fit", partial(glm().fit, spells)
    yield "LightGBM fit", partial(px.HazardModel(features=FEATURES).fit, spells)
    yield "XGBoost fit, first stays", partial(px.HazardModel(px.XGBoost(), features=FEATURES).fit, causes)
    cox = px.HazardModel(px.SingleEvent(CoxPHSurvivalAnalysis()), features=FEATURES)
    yield "SingleEvent fit, first stays", partial(cox.fit, causes)
    yield "SingleEvent cif", partial(cox.fit(causes).predict(subjects).cif, TIMES)
    yield "SingleEvent cumulative_hazard", partial(cox.predict(subjects).cumulative_hazard, TIMES)
    yield "SingleEvent cif, by=", partial(cox.predict(subjects).cif, TIMES, by="site")
    estimator, outcome = px.CompetingRisks(px.GLM(FORMULA)), first[["event"]].assign(duration=first["stop"])
    yield "CompetingRisks.fit", partial(estimator.fit, first[FEATURES], outcome)
    yield "CompetingRisks.predict", partial(estimator.fit(first[FEATURES], outcome).predict, first[FEATURES], TIMES)
    yield "bootstrap, 4 refits", partial(px.bootstrap, glm("time + x0"), causes, 4, n_jobs=1)
    yield "treatment_effect", partial(px.treatment_effect, glm(), causes, "treated", TIMES)
    whole = spells[spells["id"].astype(int) % 5 == 0]  # those who entered at the origin, so that their paths are known
    yield "order_effect", partial(px.order_effect, whole, px.history.Previous(), (0, 1), (1, "none"))
    yield "compare_specifications", partial(px.compare_specifications, whole, ["x0", "site"], cv=3)
    dated = causes.assign(enrolled=causes["id"].astype(int) % 12 * 1.0)
    yield "backtest", partial(px.backtest, glm(), dated, [8, 10], [1, 2], origin="enrolled")


def queries(spells, subjects):
    model, common = glm().fit(spells), {"from_state": 0}
    hazards = model.predict(subjects)
    for query in (
        *("hazard", "cumulative_hazard", "survival", "cif"),
        *("transition_probabilities", "time_in_state", "expected_transitions"),
    ):
        yield query, partial(getattr(hazards, query), TIMES, **common)
        yield f"{query}, by=, ci=", partial(getattr(hazards, query), TIMES, by="site", ci=0.95, **common)
    yield "expected_value", partial(hazards.expected_value, TIMES, rewards={1: 2.0}, discount=0.03, **common)
    yield "quantile", partial(hazards.quantile, 0.3, **common)
    yield "quantile, by=, ci=", partial(hazards.quantile, 0.3, by="site", ci=0.95, **common)
    yield "sample", partial(hazards.sample, 6, random_state=0, **common)
    yield "standardize", lambda: model.standardize(subjects, {"treated": [0, 1]}).cif(TIMES, ci=0.95, **common)
    yield "forecast", partial(model.forecast, spells, [1, 2], extrapolate=True)
    boosted = px.HazardModel(features=FEATURES).fit(spells)
    yield "LightGBM transition_probabilities", partial(boosted.predict(subjects).transition_probabilities, TIMES)
    yield "LightGBM feature_importances", boosted.feature_importances
    yield "LightGBM explain", partial(boosted.explain, subjects, TIMES)


def inspection(spells, subjects, measured, folder):
    model, smaller = glm().fit(spells), glm("s(time) + x0").fit(spells)
    for method in ("summary", "smooth_summary", "test_terms"):
        yield method, getattr(model, method)
    for method in ("score", "residuals", "test_proportionality"):
        yield method, partial(getattr(model, method), spells)
    yield "term_effects", partial(model.term_effects, "s(time)")
    yield "hazard_ratio", partial(model.hazard_ratio, {"treated": 1}, {"treated": 0}, TIMES, ci=0.95)
    yield "likelihood_ratio_test", partial(px.likelihood_ratio_test, smaller, model)
    yield "explain", partial(model.explain, subjects, TIMES)
    yield "partial_dependence", partial(model.partial_dependence, subjects, "dose", TIMES, from_state=0)
    yield "observed_expected", partial(px.metrics.observed_expected, model, spells)
    yield "log_likelihood", partial(px.metrics.log_likelihood, model, spells)
    yield "save, load", lambda: (model.save(folder / "model"), px.load(folder / "model"))
    exposed = px.add_covariates(spells, measured, lags=range(5))
    yield "lag_effects", partial(glm("time + lagged(lab)").fit(exposed).lag_effects, exposed, "lab")


def panel(spells):
    visits = px.from_visits(visits_of(spells), transitions=TRANSITIONS, exact=[3, 4])
    model = glm("x0 + x1")
    yield "GLM fit to visits", partial(model.fit, visits)
    yield "expected_table", partial(model.fit(visits).expected_table, visits)
    yield "prevalence", partial(px.metrics.prevalence, model, visits, TIMES)
    yield "plot_prevalence", partial(px.plot_prevalence, px.metrics.prevalence(model, visits, TIMES))


def scores(causes, subjects):
    model = glm().fit(causes)
    predicted = model.predict(subjects).cif(TIMES)
    for name in ("brier_score", "integrated_brier_score", "auc", "concordance"):
        yield f"{name}, ci=", partial(getattr(px.metrics, name), predicted, causes, ci=0.95)
    yield "calibration", partial(px.metrics.calibration, predicted, causes)
    yield "brier_scorer", partial(px.metrics.brier_scorer(TIMES), model, causes)
    yield "concordance_scorer", partial(px.metrics.concordance_scorer(TIMES[1]), model, causes)
    yield "plot_calibration", partial(px.plot_calibration, px.metrics.calibration(predicted, causes))


def plots(spells, subjects):
    model, whole = glm().fit(spells), spells[spells["id"].astype(int) % 5 == 0]
    curves = px.aalen_johansen(spells, np.linspace(0, 9, 50), from_state=0, ci=0.95)
    yield "plot", partial(px.plot, curves, at_risk=px.numbers_at_risk(spells, TIMES))
    yield "plot_occupation", partial(px.plot_occupation, curves)
    yield "plot_transitions", partial(px.plot_transitions, spells)
    yield "plot_effect", partial(px.plot_effect, model.term_effects("s(time)"))
    yield "plot_forest", partial(px.plot_forest, model.summary())
    yield "plot_explanation", partial(px.plot_explanation, model.explain(subjects[:1], [2]))
    dependence = model.partial_dependence(subjects, "dose", TIMES, from_state=0)
    yield "plot_partial_dependence", partial(px.plot_partial_dependence, dependence)
    yield "plot_overlap", partial(px.plot_overlap, px.order_effect(whole, px.history.Previous(), (0, 1), (1, "none")))


def calls(n, folder):
    """Yield the name and the work of each call."""
    raw, first, subjects = study(n)
    spells = px.from_spells(raw, transitions=TRANSITIONS, censored=None)
    causes = px.from_competing_risks(first, time="stop", event="event", id="id")
    measured = pd.DataFrame({"id": subjects["id"].repeat(3), "time": np.tile([0, 1.5, 4], n)})
    measured["lab"] = np.random.default_rng(0).random(3 * n)
    yield from reading(raw, first, spells, causes, measured)
    yield from tables(spells, subjects, folder)
    yield from without_model(spells, causes)
    yield from fits(first, spells, causes, subjects)
    yield from queries(spells, subjects)
    yield from inspection(spells, subjects, measured, folder)
    yield from panel(spells)
    yield from scores(causes, subjects)
    yield from plots(spells, subjects)


def main(n=1500, *words):
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for size, repeats in ((int(n), 2), (10 * int(n), 1)):  # the first small run also loads compiled code
            for name, work in calls(size, Path(folder)):
                if not words or any(word in name for word in words):
                    seconds.setdefault(name, []).append(timed(work, repeats)[0])
                    plt.close("all")
    rows = [
        {"Call": name, "Seconds": small, "At ten times the size": large, "Growth": large / small}
        for name, (small, large) in sorted(seconds.items(), key=lambda item: -item[1][1])
    ]
    show(f"Every call, on {int(n):,} subjects, slowest first", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
