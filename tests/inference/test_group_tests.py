import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import survdiff

import pexreduce as px
from tests.support import abortion, read, reference, simulated, truncated, values


def mgus2(time="ptime"):
    data = px.datasets.load_mgus2()
    data = data.assign(cause=np.where(data["pstat"], 1, 2 * data["death"]), years=np.ceil(data["ptime"] / 12))
    data = data.assign(band=np.digitize(data["age"], [60, 70, 80]), all=1)
    return px.from_competing_risks(data, time=time, event="cause")


def test_both_tests_equal_survdiff_and_cuminc():
    for (time, by, strata), expected in reference("group_tests").groupby(["time", "by", "strata"]):
        found = px.compare_groups(mgus2(time), by=by, strata=strata)
        assert found["test"].tolist() == ["log-rank", "log-rank", "gray", "gray"]
        assert found["transition"].cat.categories.tolist() == ["0->1", "0->2"]
        assert_allclose(found["statistic"], expected["statistic"], rtol=1e-9)
        assert set(found["df"]) == {1 if by == "sex" else 3}


def test_grays_test_of_uncensored_steps_has_the_variance_of_a_permutation_test():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"t": rng.geometric(0.6, 4000), "e": rng.integers(1, 3, 4000), "g": np.arange(4000) % 2})
    leaves = np.where(frame["e"] == 1, frame["t"], np.inf)[:, None]
    steps = np.arange(1, frame["t"].max() + 1)
    fails, is_exposed = leaves == steps, leaves >= steps
    scores = (fails - is_exposed * fails.sum(axis=0) / is_exposed.sum(axis=0)).sum(axis=1)
    found = px.compare_groups(px.from_competing_risks(frame, time="t", event="e", censored=[]), by="g", test="gray")
    assert_allclose(found["statistic"][0], scores[1::2].sum() ** 2 / (1000 * scores.var()), rtol=0.03)


def test_late_entry_has_a_log_rank_test_and_no_other():
    spells = abortion()
    with pytest.warns(px.DataWarning, match="Gray's test is left out"):
        found = px.compare_groups(spells, by="group")
    # statsmodels counts a subject as at risk at the time of entry.
    expected = [
        survdiff(spells["stop"], spells["to_state"] == cause, spells["group"], entry=spells["start"] + 0.5)
        for cause in (1, 2, 3)
    ]
    assert_allclose(found[["statistic", "p_value"]], expected, rtol=1e-8, atol=1e-15)
    with pytest.raises(px.DataError, match="late entry"):
        px.compare_groups(spells, by="group", test="gray")
    with pytest.raises(px.DataError, match="case weights"):
        px.compare_groups(mgus2().assign(case_weight=2.0), by="sex", test="gray")
    with pytest.raises(px.DataError, match="one group"):
        px.compare_groups(mgus2(), by="all")


def test_the_robust_variance_is_the_infinitesimal_jackknife_of_the_score():
    spells = truncated(simulated(40)).query("from_state == 0").assign(high=lambda d: d["x"] > 0)
    start, stop, high, event = (values(spells, name) for name in ("start", "stop", "high", "to_state"))
    at_risk = (start < stop[:, None]) & (stop[:, None] <= stop)

    def score(weight):
        return (weight * (event == 1)) @ (high - (at_risk @ (weight * high)) / (at_risk @ weight))

    weight, ids = values(spells, "z"), values(spells, "id")
    influence = [(score(weight * (1 + 1e-6 * (ids == each))) - score(weight)) / 1e-6 for each in np.unique(ids)]
    found = px.compare_groups(spells.assign(case_weight=weight), by="high", test="log-rank")
    assert_allclose(found["statistic"][0], score(weight) ** 2 / np.sum(np.square(influence)), rtol=1e-4)


def test_groups_that_never_meet_have_no_test():
    spells = read("a,0,1,0,1 b,0,1,0,2 c,0,1,3,4 d,0,cens,3,5").assign(g=list("xxyy"))
    found = px.compare_groups(spells, by="g")
    assert found["df"].tolist() == [0]
    assert pd.isna(found["p_value"]).all()


def test_groups_must_be_known_and_not_tiny():
    spells = px.from_competing_risks(px.datasets.load_mgus2()[:200], time="futime", event="death")
    with pytest.raises(px.DataError, match="qcut"):
        px.compare_groups(spells, by="age")
    with pytest.raises(px.DataError, match="missing"):
        px.compare_groups(spells.assign(sex=spells["sex"][5:]), by="sex")
