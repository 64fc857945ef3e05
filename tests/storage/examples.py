"""Fits that between them hold every stored class, and the questions that they are asked."""

import numpy as np
import pandas as pd

import pexreduce as px
from tests.support import quietly, simulated

CUTS = [0, 1, 2, 4, 8]
WITH_UNUSED = [(0, 1), (0, 2), (1, 0), (1, 2), (1, 3)]
SUMMARIES = {
    "before": px.history.Previous(),
    "relapses": px.history.Visits(1, cap=2),
    "was_ill": px.history.Visited(1),
    "order": px.history.Order(0, 1),
    "first": px.history.PathIs([0, 1]),
}
TRANSFORMS = (
    "bs(time, df=4) + poly(x, 2) + cr(z, df=3, constraints='center') + C(g, contr.treatment('b')) + scale(w) "
    "+ pd.cut(age, [0, 60, np.inf]) + C(k) + center(w):time + I(time > 1) + offset(np.log(z))"
)
LIFE_TABLE = pd.DataFrame({"attained": [0, 55, 65], "population": [0.01, 0.02, 0.04]})


def spells_of(name, n=150):
    spells, rng = simulated(n), np.random.default_rng(1)
    own = {"w": rng.lognormal(0, 3, n), "age": rng.uniform(50, 70, n), "k": rng.integers(0, 2, n)}
    own["postcode"] = np.char.add("P", rng.geometric(0.08, n).astype(str))
    spells = spells.assign(**{column: values[spells["id"]] for column, values in own.items()})
    if name == "visits":
        grid = spells.merge(pd.DataFrame({"time": [0, 1.1, 2.3, 3.2]}), how="cross").query("start <= time < stop")
        visits = grid[["id", "time", "from_state", "x"]]
        return px.from_visits(visits, state="from_state", transitions=[(0, 1), (1, 0)])
    if name == "surfaces":
        doses = pd.DataFrame({"id": np.arange(n), "time": rng.uniform(0, 1, n), "dose": rng.uniform(0, 2, n)})
        return quietly(px.add_covariates, px.from_spells(spells), doses, lags=[0, 0.5, 1, 2])
    if name == "steps":
        return spells.drop_duplicates("id").assign(stop=lambda frame: np.ceil(frame["stop"]))
    if name == "lightgbm":  # an interaction, for the start's products
        x, z = rng.normal(size=(2, 600))
        data = pd.DataFrame({"t": rng.exponential(np.exp(-x * z / 1.5)), "dead": 1, "x": x, "z": z})
        data["postcode"] = np.char.add("P", rng.geometric(0.08, 600).astype(str))
        return px.from_competing_risks(data, time="t", event="dead", censored=[])
    return spells


def _fit(learner, features=None, cuts=CUTS, options=None, **expander):
    return px.HazardModel(learner, px.Expander(cuts, **expander), features, **options or {}).fit


EXAMPLES = {
    "transforms": _fit(px.GLM(TRANSFORMS, cluster=True)),
    "smooths": _fit(px.GLM("s(time, k=4, by=k) + s(w, k=5) + s(duration, k=3) + re(postcode)"), clock="both"),
    "summaries": _fit(
        px.GLM("transition + relapses + x"), history=SUMMARIES, transitions=[(0, 1), (0, 2), (1, 0), (1, 2)]
    ),
    "surfaces": _fit(px.GLM("te(x, np.log(z), k=3) + lagged(dose, k=3)")),
    "steps": _fit(px.GLM("s(time, by=age, k=3) + I((z + 100) ** 2) + z"), cuts=8, step=1),
    "visits": _fit(px.GLM("x"), cuts=1),
    "excess": _fit(
        px.GLM("attained + x"),
        options={"background": {(1, 2): "population"}},
        scales={"attained": px.Scale("age")},
        lookups=[LIFE_TABLE],
    ),
    "lightgbm": _fit(px.LightGBM(n_estimators=5), ["x", "z", "postcode"], cuts=4),
    "xgboost": _fit(
        px.XGBoost(n_estimators=3), ["x", "g"], options={"unseen": "typical", "stacked": True}, transitions=WITH_UNUSED
    ),
    "bootstrap": lambda spells: px.bootstrap(
        px.HazardModel(px.GLM("x"), px.Expander(CUTS, transitions=WITH_UNUSED)),
        spells,
        n=3,
        n_jobs=1,
    ),
    "expander": lambda spells: px.Expander(4, history={"path": px.history.Path()}).fit(spells),
}


def answers(fitted, name, spells=None):
    """Return a table or forecasts for a few subjects, with limits where there are any."""
    spells = spells_of(name) if spells is None else spells
    few = spells[spells["id"].isin(spells["id"].unique()[:8])]
    if isinstance(fitted, px.Expander):
        return fitted.transform(few)
    if name == "lightgbm":
        few = few.assign(to_state=None, postcode=few["postcode"].astype(str).where(few["id"] > 1, "new"))
    ci = 0.9 if fitted.fitted_.has_intervals else None
    return quietly(fitted.forecast, few, [1.0], extrapolate=True, ci=ci)
