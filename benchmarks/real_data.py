"""Cross-validated integrated Brier scores on real data, averaged over the causes."""

import io
import subprocess

import numpy as np
import pandas as pd
from harness import read_a, show
from hazardous import SurvivalBoost
from joblib import Parallel, delayed
from sksurv import datasets
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis

import pexreduce as px


def from_r(name):
    script = f"write.csv(survival::{name}, row.names = FALSE)"
    return pd.read_csv(io.BytesIO(subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout))


def from_scikit_survival(name):
    X, y = getattr(datasets, f"load_{name}")()
    return X.drop(columns="chapter", errors="ignore"), y[y.dtype.names[1]], y[y.dtype.names[0]]  # the cause of death


def data_sets():
    """Yield a name, the features, the times and the causes."""
    d = px.datasets.load_mgus2()
    yield "mgus2", d[["age", "sex", "hgb", "creat", "mspike"]], d["ptime"], np.where(d["pstat"], 1, 2 * d["death"])
    d = px.datasets.load_ebmt4()
    yield "ebmt4", d[["year", "agecl", "proph", "match"]], d["rel"], np.where(d["rel.s"], 1, 2 * d["srv.s"])
    for name in ("gbsg2", "whas500", "flchain", "aids"):
        yield name, *from_scikit_survival(name)
    d = from_r("rotterdam")
    yield (
        "rotterdam",
        d.loc[:, "year":"chemo"],
        d["rtime"],
        np.where(d["recur"], 1, 2 * d["death"] * (d["dtime"] == d["rtime"])),
    )
    d = from_r("nwtco")
    yield "nwtco", d[["instit", "histol", "stage", "study", "age"]], d["edrel"], d["rel"]
    d = from_r("pbc")
    yield "pbc", d.loc[:, "trt":], d["time"], d["status"]
    d = from_r("transplant")
    causes = d["event"].map({"censored": 0, "death": 1, "ltx": 2, "withdraw": 3})
    yield "transplant", d[["age", "sex", "abo", "year"]], d["futime"], causes


def prepared(X, duration, event):
    """Return a frame that every peer can read."""
    X = pd.get_dummies(X, drop_first=True, dtype=float).astype(float)
    return X.fillna(X.median()).assign(duration=np.maximum(duration, 0.5), event=np.asarray(event, dtype=int))


def predictions(frame, train, test, times):
    spells, X = read_a(frame), frame.iloc[:, :-2]
    fitted, held_out = spells.iloc[train], spells.iloc[test]
    learners = {
        "pexreduce": None,
        "Cox": px.SingleEvent(CoxPHSurvivalAnalysis(alpha=1e-3)),
        "Forest": px.SingleEvent(RandomSurvivalForest(min_samples_leaf=15, random_state=0)),
    }
    found = {
        name: px.HazardModel(learner, features="all").fit(fitted).predict(held_out).cif(times)
        for name, learner in learners.items()
    }
    marginal = px.aalen_johansen(fitted, times).query("state > 0")["estimate"]
    peer = SurvivalBoost(show_progressbar=False, random_state=0).fit(X.iloc[train], frame.iloc[train, -2:])
    return found | {
        "Aalen-Johansen": found["Cox"].assign(estimate=np.tile(marginal, len(test))),
        "SurvivalBoost": found["Cox"].assign(
            estimate=peer.predict_cumulative_incidence(X.iloc[test], times)[:, 1:].ravel()
        ),
    }


def cross_predict(frame):
    """Return each learner's predictions for every subject, from the folds that leave them out."""
    times = np.linspace(*np.quantile(frame["duration"], [0.05, 0.85]), 30)
    folds = Parallel(-1)(delayed(predictions)(frame, *fold, times) for fold in px.SubjectKFold().split(read_a(frame)))
    return {name: pd.concat(fold[name] for fold in folds) for name in folds[0]}


def scores(predicted, spells, **weights):
    return pd.Series(
        {
            name: px.metrics.integrated_brier_score(each, spells, **weights)["estimate"].mean()
            for name, each in predicted.items()
        }
    )


def row(means, own="pexreduce"):
    gap = 100 * (means[own] / means.drop(own).min() - 1)
    return {label: f"{score:.4f}" for label, score in means.items()} | {"Against the best other": f"{gap:+.1f}%"}


def on_real_data():
    within, pooled = [], []
    for name, X, *outcome in data_sets():
        frame = prepared(X, *outcome)
        predicted, spells = cross_predict(frame), read_a(frame)
        labels = {"Data": name, "Subjects": f"{len(frame):,}"}
        # All learners get the same strata, and no learner's predictions shape them.
        within.append(labels | row(scores(predicted, spells, censoring=list(frame)[:-2])))
        pooled.append(labels | row(scores(predicted, spells, strata=[])))
    show("Integrated Brier score, with censoring weights within strata (lower is better)", within)
    show("The same predictions, with pooled censoring weights", pooled)


def with_known_truth():
    """Simulate deaths for flchain's subjects, and censor each like a survivor of the same year of entry."""
    X, *outcome = from_scikit_survival("flchain")
    frame, rng = prepared(X, *outcome), np.random.default_rng(0)
    alive = frame["duration"].where(frame["event"] == 0)
    end = alive.groupby(X["sample.yr"], observed=True).transform(lambda own: rng.choice(own.dropna(), len(own)))
    rate = np.exp(0.1 * (frame["age"] - 64)).to_numpy() / 18_000
    death = rng.exponential(1 / rate)
    seen = frame.assign(duration=np.minimum(death, end), event=(death <= end) * 1)

    predicted = cross_predict(seen)
    like = predicted["Cox"]
    predicted = {"The truth": like.assign(estimate=-np.expm1(-rate[like["id"]] * like["time"])), **predicted}
    spells = read_a(seen)
    complete = px.from_competing_risks(
        frame.assign(duration=death, event=1), time="duration", event="event", censored=[]
    )
    judged = {
        "None needed: nobody censored": scores(predicted, complete),
        "Within strata": scores(predicted, spells, censoring=list(seen)[:-2]),
        "Pooled": scores(predicted, spells, strata=[]),
    }
    show(
        "Simulated deaths, with flchain's features and censoring",
        [{"Weights": name} | row(each, "The truth") for name, each in judged.items()],
    )


if __name__ == "__main__":
    with_known_truth()
    on_real_data()
