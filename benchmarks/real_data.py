"""Cross-validated integrated Brier scores on real data, averaged over the causes."""

import numpy as np
import pandas as pd
from harness import read_a, show
from hazardous import SurvivalBoost
from joblib import Parallel, delayed
from sksurv import datasets
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis

import pexreduce as px


def data_sets():
    """Yield the features, the times, the causes, and the period of entry where that is a feature."""
    mgus = px.datasets.load_mgus2()
    yield (
        "mgus2",
        mgus[["age", "sex", "hgb", "creat", "mspike"]],
        mgus["ptime"],
        np.where(mgus["pstat"], 1, 2 * mgus["death"]),
        None,
    )
    ebmt = px.datasets.load_ebmt4()
    yield (
        "ebmt4",
        ebmt[["year", "agecl", "proph", "match"]],
        ebmt["rel"],
        np.where(ebmt["rel.s"], 1, 2 * ebmt["srv.s"]),
        ebmt["year"],
    )
    for name in ("gbsg2", "whas500", "flchain"):
        X, y = getattr(datasets, f"load_{name}")()
        X = X.drop(columns="chapter", errors="ignore")  # the cause of death
        yield name, X, y[y.dtype.names[1]].clip(min=0.5), y[y.dtype.names[0]] * 1, X.get("sample.yr")


def within_periods(predicted, spells, times, period):
    """Weight for censoring within each period of entry, over the times at which it is still followed."""
    total = size = 0
    for _, own in spells.groupby(period, observed=True):
        if len(followed := times[times < own["stop"].max()]):
            scores = px.metrics.brier_score(predicted, own, followed)["estimate"]
            total, size = total + len(own) * scores.sum(), size + len(own) * len(scores)
    return total / size


def scores(frame, train, test, times, period):
    spells, features = read_a(frame), list(frame.columns[:-2])
    fitted, held_out = spells.iloc[train], spells.iloc[test]
    learners = {
        "pexreduce": None,
        "Cox": px.SingleEvent(CoxPHSurvivalAnalysis(alpha=1e-3)),
        "Forest": px.SingleEvent(RandomSurvivalForest(min_samples_leaf=15, random_state=0)),
    }
    predictions = {
        name: px.HazardModel(learner, features="all").fit(fitted).predict(held_out).cif(times)
        for name, learner in learners.items()
    }
    marginal = px.aalen_johansen(fitted, times).query("state > 0")["estimate"]
    predictions["Aalen-Johansen"] = predictions["Cox"].assign(estimate=np.tile(marginal, len(test)))
    peer = SurvivalBoost(show_progressbar=False, random_state=0).fit(
        frame[features].iloc[train], frame[["event", "duration"]].iloc[train]
    )
    predictions["SurvivalBoost"] = predictions["Cox"].assign(
        estimate=peer.predict_cumulative_incidence(frame[features].iloc[test], times)[:, 1:].ravel()
    )
    found = {
        "pooled": {
            name: px.metrics.integrated_brier_score(each, held_out)["estimate"].mean()
            for name, each in predictions.items()
        }
    }
    if period is not None:
        found["by period"] = {name: within_periods(each, held_out, times, period) for name, each in predictions.items()}
    return pd.DataFrame(found).T


def main():
    rows = []
    for name, X, duration, event, period in data_sets():
        X = pd.get_dummies(X, drop_first=True, dtype=float).astype(float)
        frame = X.fillna(X.median()).assign(duration=duration, event=event)  # so that every peer can read it
        times, folds = (
            np.linspace(*np.quantile(frame["duration"], [0.05, 0.85]), 30),
            px.SubjectKFold().split(read_a(frame)),
        )
        for weights, means in (
            sum(Parallel(-1)(delayed(scores)(frame, *fold, times, period) for fold in folds)) / 5
        ).iterrows():
            gap = 100 * (means["pexreduce"] / means.drop("pexreduce").min() - 1)
            figures = {label: f"{score:.4f}" for label, score in means.items()}
            rows.append(
                {
                    "Data": name,
                    "Subjects": f"{len(frame):,}",
                    "Weights": weights,
                    **figures,
                    "Against the best peer": f"{gap:+.1f}%",
                }
            )
    show("Integrated Brier score, five folds (lower is better)", rows)


if __name__ == "__main__":
    main()
