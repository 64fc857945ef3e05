"""Queries of a fitted GLM, beside release 0.2.0: one subject, means, intervals, and Dask."""

import numpy as np
import pandas as pd
from harness import in_release, show, timed

import pexreduce as px

TIMES = np.linspace(0.4, 4, 10)
RECOVERY = [(0, 1), (0, 2), (1, 0), (1, 2)]


def subjects(n, n_covariates):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(n, n_covariates))).add_prefix("x")


def fitted(n_covariates):
    expander, newdata = px.Expander([0, 5], transitions=RECOVERY), subjects(3000, n_covariates)
    grid = expander.grid(newdata)
    spells = expander.to_hazards(grid.assign(rate=0.3 * np.exp(0.3 * grid["x0"]))).sample(5, 0, from_state=0)
    return px.HazardModel(px.GLM(" + ".join(["s(time)", *newdata])), px.Expander(50)).fit(spells)


def seconds(n, repeats):
    found = {}
    for n_covariates in (5, 50):
        model, one, many = fitted(n_covariates), subjects(1, n_covariates), subjects(n, n_covariates)
        jobs = {
            "One subject's CIF": (one, "cif", {}),
            "Mean P(0, t)": (many, "transition_probabilities", {"by": []}),
            "Mean P(0, t) with ci=": (many, "transition_probabilities", {"by": [], "ci": 0.95}),
            "Mean CIF with ci=": (many, "cif", {"by": [], "ci": 0.95}),
        }
        for name, (newdata, query, keywords) in jobs.items():

            def ask(model=model, newdata=newdata, query=query, keywords=keywords):
                return getattr(model.predict(newdata), query)(TIMES, from_state=0, **keywords)

            found[f"{name}, {n_covariates} covariates"] = timed(ask, 200 if newdata is one else repeats)[0]
    return found


def through_dask(n):
    import dask.dataframe as dd

    model, newdata = fitted(5), subjects(n, 5).assign(id=range(n))
    frames = {"pandas": newdata, "Dask, 4 partitions": dd.from_pandas(newdata, npartitions=4)}
    return {
        name: timed(lambda frame=frame: model.predict(frame).transition_probabilities(TIMES, by=[]), 3)[0]
        for name, frame in frames.items()
    }


def main(n=10_000, repeats=3, n_for_dask=1_000_000):
    now, before = seconds(n, repeats), in_release(seconds, n, repeats)
    rows = [{"Job": job, "Seconds": now[job], "0.2.0": before[job], "Ratio": before[job] / now[job]} for job in now]
    show(f"Queries at 10 times; means are over {n:,} subjects", rows)
    rows = [{"Frame": name, "Seconds": value} for name, value in through_dask(n_for_dask).items()]
    show(f"Mean P(0, t) over {n_for_dask:,} subjects", rows)


if __name__ == "__main__":
    main()
