"""Sizes of the tests of groups, and coverage of the intervals of estimates without a model and of the scores."""

import numpy as np
import pandas as pd
from harness import show

import pexreduce as px


def competing(rng, n, groups=2, effect=1.0, late=False, step=None, weighted=False):
    """Two causes with rates 0.3 and 0.2. The groups are censored at different rates."""
    g = rng.integers(groups, size=n)
    first = 0.3 * np.where(g == 1, effect, 1)
    time, end = rng.exponential(1 / (first + 0.2)), rng.exponential(4 + 4 * g)
    cause = np.where(rng.random(n) < first / (first + 0.2), 1, 2)
    if step:
        time, end = (np.ceil(each / step) * step for each in (time, end))
    entry = rng.uniform(-1, 1.5, n).clip(min=0) * late
    frame = pd.DataFrame({"entry": entry, "t": np.minimum(time, end), "e": cause * (time <= end), "g": g})
    spells = px.from_competing_risks(frame.query("entry < t"), time="t", event="e", entry="entry", censored=0)
    return spells.assign(case_weight=rng.uniform(0.2, 3, len(spells))) if weighted else spells


def recurrent(rng, n, effect=1.0):
    """Two events in a unit of time on average, with a gamma frailty of variance 1."""
    g, end = rng.integers(2, size=n), rng.uniform(0.7, 2, n)
    subject = np.repeat(np.arange(n), rng.poisson(2 * rng.exponential(size=n) * np.where(g, effect, 1) * end))
    ids = np.append(subject, np.arange(n))
    stop = np.append(rng.random(len(subject)) * end[subject], end)
    frame = pd.DataFrame({"id": ids, "stop": stop, "event": np.arange(len(ids)) < len(subject), "g": g[ids]})
    return px.from_recurrent(frame.sort_values(["id", "stop"]), start=None)


def sizes(repeats):
    designs = {
        "Two groups": competing,
        "Four groups, whole steps": lambda *args, **more: competing(*args, groups=4, step=1, **more),
        "Late entry": lambda *args, **more: competing(*args, late=True, **more),
        "Case weights": lambda *args, **more: competing(*args, weighted=True, **more),
        "Recurrent events with frailty": recurrent,
    }
    rows = []
    for name, draw in designs.items():
        shares = {}
        for label, effect, count in (("Size, %", 1.0, repeats), ("Power at a ratio of 1.6, %", 1.6, repeats // 5)):
            rng = np.random.default_rng(0)
            tests = pd.concat(px.compare_groups(draw(rng, 300, effect=effect), by="g") for _ in range(count))
            first = tests.drop_duplicates("test")["transition"].iloc[0]
            tests = tests[tests["transition"] == first]
            shares[label] = 100 * (tests["p_value"] < 0.05).groupby(tests["test"]).mean()
        rows += pd.DataFrame(shares).reset_index().assign(Design=name).to_dict("records")
    show(f"Tests of groups: 300 subjects, {repeats:,} true nulls", [{"Design": row["Design"]} | row for row in rows])


def covers(frame, truth):
    return ((frame["lower"] <= truth) & (truth <= frame["upper"])).to_numpy()[-1]


def curves(repeats):
    rng, rows = np.random.default_rng(0), []
    for _ in range(repeats):
        plain, awkward, events = competing(rng, 200), competing(rng, 300, late=True, weighted=True), recurrent(rng, 200)
        incidence, lost = 0.4 * -np.expm1(-1), 0.4 * (2 + 2 * np.expm1(-1))
        rows.append(
            {
                "Incidence, late entry and weights": covers(px.aalen_johansen(awkward, [2], ci=0.95), incidence),
                "Incidence, one event expected": covers(
                    px.aalen_johansen(plain, [0.025], ci=0.95), 0.4 * -np.expm1(-0.0125)
                ),
                "Cumulative hazard, one event expected": covers(px.nelson_aalen(plain, [0.025], ci=0.95), 0.005),
                "Cumulative hazard, recurrent with frailty": covers(px.nelson_aalen(events, [1], ci=0.95), 2),
                "Time in state": covers(px.time_in_state(plain, [2], ci=0.95), lost),
                "Time in state, late entry and weights": covers(px.time_in_state(awkward, [2], ci=0.95), lost),
                "Crude rate, weights": covers(px.transition_summary(awkward, ci=0.95), 0.2),
                "Crude rate, recurrent with frailty": covers(px.transition_summary(events, ci=0.95), 2),
            }
        )
    report(rows)


def scored(rng, n, censored=True):
    """Censoring rises with the risk."""
    x = rng.normal(size=n)
    death, end = rng.exponential(3 * np.exp(-0.7 * x)), rng.exponential(5 * np.exp(-0.4 * x)) if censored else np.inf
    frame = pd.DataFrame({"t": np.minimum(death, end), "dead": (death <= end) * 1})
    risk = pd.DataFrame({"id": range(n), "cause": 1, "time": 2, "estimate": -np.expm1(-2 * np.exp(0.7 * x) / 3)})
    return risk, px.from_competing_risks(frame, time="t", event="dead", censored=0)


def scores(repeats):
    rng, metrics = np.random.default_rng(0), (px.metrics.brier_score, px.metrics.auc, px.metrics.concordance)
    population = scored(rng, 1_000_000, censored=False)
    truth = {metric: metric(*population, strata=[])["estimate"].item() for metric in metrics}
    samples = (scored(rng, 400) for _ in range(repeats))
    report([{metric.__name__: covers(metric(*each, ci=0.95), truth[metric]) for metric in metrics} for each in samples])


def report(rows):
    shares = 100 * pd.DataFrame(rows).mean()
    show(f"Coverage of 95% intervals in {len(rows):,} samples", [{"Estimate": k, "%": v} for k, v in shares.items()])


if __name__ == "__main__":
    sizes(1000)
    curves(1000)
    scores(400)
