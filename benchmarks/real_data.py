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
    """Yield numeric features with gaps filled, so that every peer can read them, with `duration` and `event`."""
    mgus = px.datasets.load_mgus2()
    yield (
        "mgus2",
        mgus[["age", "sex", "hgb", "creat", "mspike"]],
        mgus["ptime"],
        np.where(mgus["pstat"], 1, 2 * mgus["death"]),
    )
    ebmt = px.datasets.load_ebmt4()
    yield "ebmt4", ebmt[["year", "agecl", "proph", "match"]], ebmt["rel"], np.where(ebmt["rel.s"], 1, 2 * ebmt["srv.s"])
    for name in ("gbsg2", "whas500", "flchain"):
        X, y = getattr(datasets, f"load_{name}")()
        yield (
            name,
            X.drop(columns="chapter", errors="ignore"),
            y[y.dtype.names[1]].clip(min=0.5),
            y[y.dtype.names[0]] * 1,
        )  # chapter is the cause of death


def scores(frame, train, test, times):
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
    return {
        name: px.metrics.integrated_brier_score(each, held_out)["estimate"].mean() for name, each in predictions.items()
    }


def main():
    rows = []
    for name, X, duration, event in data_sets():
        X = pd.get_dummies(X, drop_first=True, dtype=float).astype(float)
        frame = X.fillna(X.median()).assign(duration=duration, event=event)
        times = np.linspace(*np.quantile(frame["duration"], [0.05, 0.85]), 30)
        means = pd.DataFrame(
            Parallel(-1)(delayed(scores)(frame, *fold, times) for fold in px.SubjectKFold().split(read_a(frame)))
        ).mean()
        gap = 100 * (means["pexreduce"] / means.drop("pexreduce").min() - 1)
        rows.append(
            {"Data": name, "Subjects": len(frame)}
            | {label: f"{score:.4f}" for label, score in means.items()}
            | {"Against the best peer": f"{gap:+.1f}%"}
        )
    show("Integrated Brier score, five folds (lower is better)", rows)


if __name__ == "__main__":
    main()
