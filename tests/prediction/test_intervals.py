"""Confidence limits: the adjoint against finite differences, and data that are short of events."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pexreduce as px
from pexreduce.history import Visits
from pexreduce.learners.glm.linearisation import GLMLinearisation
from pexreduce.prediction.uncertainty import DeltaMethod
from tests.support import quietly, simulated, values

MODELS = {
    "proportional": ("s(time) + x + g", {}),
    "linked to time": ("time * g + x", {}),
    "beyond the data": ("time + x", {"cuts": [0, 2, 5, 9, 20]}),
    "order": ("time + x + n", {"history": {"n": Visits(1, 2)}}),
    "frailty": ("time + x + re(id)", {}),
    "reset": ("duration + x", {"clock": "reset"}),
    "both": ("time + duration * x", {"clock": "both", "duration_cuts": 3}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_adjoint_agrees_with_finite_differences(name, monkeypatch):
    (formula, options), spells = MODELS[name], simulated(120)
    model = px.HazardModel(px.GLM(formula), px.Expander(**{"cuts": 5} | options)).fit(spells)
    hazards, times = model.predict(spells.drop_duplicates("id").head(4)), [1, 12 if name == "beyond the data" else 4]
    given = {"ci": 0.95, "extrapolate": True}

    def ask():
        return [
            hazards.cif(times, from_state=0, **given),
            hazards.survival(times, from_state=0, by=[], **given),
            hazards.transition_probabilities(times, by="g", **given),
            hazards.time_in_state(times, **given),
            hazards.expected_transitions(times, from_state=0, by=[], **given),
            model.forecast(spells.query("id < 6"), [1], by=[], **given),
        ]

    found = ask()
    monkeypatch.setattr(DeltaMethod, "_prefers_adjoint", lambda *_: False)
    for exact, differenced in zip(found, ask(), strict=True):
        assert_frame_equal(exact, differenced, rtol=5e-3 if "duration" in formula else 1e-5)


@pytest.mark.parametrize("name", ["proportional", "frailty"])
def test_errors_that_cannot_move_a_query_are_skipped_without_effect(name, monkeypatch):
    spells = simulated(120)
    model = px.HazardModel(px.GLM(MODELS[name][0]), px.Expander(5), stacked=False).fit(spells)
    ask = partial(model.predict(spells.drop_duplicates("id").head(4)).hazard, [1, 4], from_state=1, ci=0.95)
    found = ask()
    monkeypatch.setattr(GLMLinearisation, "errors_of", lambda self, _: np.arange(self.n_errors))
    assert_frame_equal(found, ask(), rtol=1e-7)


def rare(seed, n):
    """A second cause with a single event."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"t": rng.exponential(3, n), "e": rng.random(n) < 0.7, "x": rng.normal(size=n)})
    data = data.assign(e=data["e"] * 1, g=rng.choice(list("abc"), n))
    data.loc[data["t"].idxmin() if seed % 2 else 0, "e"] = 2
    return px.from_competing_risks(data, time="t", event="e")


@pytest.mark.parametrize("formula", ["s(time)", "s(time) + g + x", "interval + g"])
@pytest.mark.parametrize("seed", range(4))
def test_limits_with_a_single_event_are_neither_empty_nor_absurd(formula, seed):
    model = quietly(px.HazardModel(px.GLM(formula), px.Expander(8)).fit, rare(seed, 100))
    hazards = model.predict(pd.DataFrame({"x": [0, 1, -1.5], "g": list("abc")}))
    for ask in (hazards.hazard, hazards.cumulative_hazard, hazards.cif):
        found = ask([0.2, 2, 5], ci=0.95)
        assert (found["upper"] - found["lower"]).min() > 1e-9
        assert found["upper"].max() < 1e3


@pytest.mark.parametrize("learner", [px.LightGBM(), px.GLM("1")], ids=["booster", "GLM"])
def test_refits_allow_for_events_that_no_resample_has(learner):
    spells = rare(0, 100).query("to_state != 2")
    model = px.HazardModel(learner, px.Expander([0, 30], transitions=[(0, 1), (0, 2)]), features=[])
    found = px.bootstrap(model, spells, 5, n_jobs=1).predict().hazard([1], ci=0.95)
    assert_allclose(values(found, "upper")[1], -np.log(0.025) / spells["stop"].sum(), rtol=1e-3)


def test_refits_of_step_functions_have_width_before_the_first_event():
    cox = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis()
    spells = rare(0, 100).query("to_state != 2").eval("stop = stop + 1")
    model = px.bootstrap(px.HazardModel(px.SingleEvent(cox), features=["x"]), spells, 3, n_jobs=1)
    found = model.predict(pd.DataFrame({"x": [0]})).survival([0.5], ci=0.95)
    assert found["estimate"].item() == 1 > found["lower"].item() > 0.9
