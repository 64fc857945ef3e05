import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.stats.rates import confint_poisson

import pexreduce as px
from tests.support import read, simulated


def test_groups_get_exact_poisson_limits_also_without_events():
    spells = read("a,0,1,0,2 b,0,1,0,3 c,0,2,0,4 d,0,cens,0,6").assign(g=["y", "y", "x", "x"])
    found = px.transition_summary(spells, by="g", ci=0.9)
    assert found[["g", "transition", "events", "exposure"]].to_numpy().tolist() == [
        ["x", "0->1", 0, 10],
        ["x", "0->2", 1, 10],
        ["y", "0->1", 2, 5],
        ["y", "0->2", 0, 5],
    ]
    expected = np.nan_to_num(confint_poisson(found["events"], found["exposure"], "exact-c", alpha=0.1))
    assert_allclose(found[["lower", "upper"]], expected.T, atol=1e-12)


def test_a_recurring_transition_has_the_error_of_a_clustered_poisson_model():
    spells = simulated().assign(case_weight=lambda d: d["z"])
    own = spells.query("from_state == 0").assign(
        events=lambda d: d["z"] * (d["to_state"] == 1), exposure=lambda d: d["z"] * (d["stop"] - d["start"])
    )
    events, exposure = own.groupby("id")[["events", "exposure"]].sum().to_numpy().T
    residuals = events - exposure * events.sum() / exposure.sum()
    assert_allclose(px.transition_summary(spells, ci=0.95)["se"][0], np.linalg.norm(residuals) / exposure.sum())


def test_dask_gives_the_same_summary():
    scattered = pytest.importorskip("dask.dataframe").from_pandas(simulated(12), npartitions=9)
    found, expected = (px.transition_summary(each, by="g", ci=0.95) for each in (scattered, simulated(12)))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
