"""How often 95% intervals cover the truth where there are hardly any events."""

import sys

import numpy as np
import pandas as pd
from harness import show
from scipy.stats import binom

import pexreduce as px

SUBJECTS = 500


def spells_of(times, **covariates):
    """Follow everybody until time 2."""
    frame = pd.DataFrame({"t": np.minimum(times, 2), "event": (times < 2) * 1, **covariates})
    return px.from_competing_risks(frame, time="t", event="event")


def counted():
    """Sum over the counts of events before time 1, in one group or in everybody, with their binomial chances."""

    def limits(count):
        rare, common = np.r_[np.full(count, 0.5), np.full(SUBJECTS - count, 9)], np.linspace(0.01, 4, SUBJECTS)
        grouped = spells_of(np.r_[rare, common], g=np.repeat(["rare", "usual"], SUBJECTS))
        late = spells_of(np.where(rare < 1, rare, 1 + common))
        models = {
            "A rare group": px.HazardModel(px.GLM("g")).fit(grouped.assign(**until(grouped, 1))),
            "An early interval": px.HazardModel(px.GLM("interval"), px.Expander([0, 1, 2])).fit(late),
        }
        return {
            name: model.predict(pd.DataFrame({"g": ["rare"]})).cif([1], ci=0.95)[["lower", "upper"]].iloc[0].tolist()
            for name, model in models.items()
        }

    def until(spells, end):
        return {"to_state": spells["to_state"].where(spells["stop"] <= end), "stop": spells["stop"].clip(upper=end)}

    by_count, rows = pd.DataFrame(map(limits, range(15))), []
    for expected in (0.05, 0.2, 0.5, 1, 2, 3, 5):
        risk = expected / SUBJECTS
        covered = by_count.map(lambda ends, risk=risk: ends[0] <= risk <= ends[1])
        rows.append(
            {"Events expected": expected, **100 * covered.mul(binom.pmf(by_count.index, SUBJECTS, risk), axis=0).sum()}
        )
    show("Coverage of the incidence (%)", rows)


def smoothed(n_studies):
    """The cumulative hazard is t^4 / 8, so of 100 subjects 0.003, 0.05, 0.8 and 12 have an event by these times."""
    times, rows = np.array([0.125, 0.25, 0.5, 1]), []
    for formula in ("s(time)", "s(np.log(time))"):
        model, covered = px.HazardModel(px.GLM(formula), px.Expander(np.linspace(0, 2, 33))), []
        for drawn in (8 * np.random.default_rng(0).exponential(size=(n_studies, 100))) ** 0.25:
            found = model.fit(spells_of(drawn)).predict().cumulative_hazard(times, ci=0.95)
            covered.append((found["lower"] <= times**4 / 8) & (times**4 / 8 <= found["upper"]))
        shares = zip(times, np.mean(covered, axis=0), strict=True)
        rows.append({"Events expected": f"`{formula}`"} | {f"{12.5 * t**4:.2g}": 100 * share for t, share in shares})
    show(f"Coverage of a smooth cumulative hazard before the first events, in {n_studies} studies (%)", rows)


if __name__ == "__main__":
    counted()
    smoothed(int(sys.argv[1]) if sys.argv[1:] else 500)
