import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pexreduce as px


@pytest.mark.parametrize("scale", [1, 40])
def test_a_robust_test_is_an_f_test_on_the_effective_subjects(scale):
    rng = np.random.default_rng(0)
    t, x, w = rng.exponential(size=40), rng.normal(size=40), scale * rng.uniform(0.5, 3, 40)
    frame = pd.DataFrame({"t": t, "event": 1, "x": x, "w": w})
    model = px.HazardModel(px.GLM("x")).fit(
        px.from_competing_risks(frame, time="t", event="event", case_weight="w", censored=[])
    )
    design, summary = np.column_stack([np.ones(40), x]), model.summary()
    expected = t * np.exp(design @ summary["estimate"].to_numpy())
    bread, scores = np.linalg.inv(design.T * (w * expected) @ design), design * (w * (1 - expected))[:, None]
    influence = np.sum(scores @ bread * scores, axis=1)
    assert_allclose(summary["se"], np.linalg.norm(scores @ bread, axis=0), rtol=1e-6)  # which has no factor
    p_value = stats.f.sf(summary["z"][1] ** 2 * 38 / 40, 1, influence.sum() ** 2 / (influence**2).sum())
    assert_allclose(model.test_terms()["p_value"], p_value, rtol=1e-6)
