"""Scales and lookups in fits and predictions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.integrate import quad
from sklearn.linear_model import PoissonRegressor

import pexreduce as px

ATTAINED = {"attained": px.Scale("age")}
SERIES = pd.DataFrame({"month": [0, 3, 6], "jobless": [0.0, 1.0, 0.5]})
AT_60 = pd.DataFrame({"age": [60.0]})


@cache
def cohort(n=3000):
    """Ten years of follow-up under Gompertz mortality, 0.01 * exp(0.1 * (attained - 60))."""
    rng = np.random.default_rng(0)
    age = rng.uniform(50, 95, n)
    t = 10 * np.log1p(rng.exponential(size=n) * 10 * np.exp(-0.1 * (age - 60)))
    return pd.DataFrame({"age": age, "t": t.clip(max=10), "dead": (t < 10) * 1})


def spells(n=3000):
    return px.from_competing_risks(cohort(n), time="t", event="dead")


def years_left(hazards, end, **keywords):
    return hazards.time_in_state([end], extrapolate=True, **keywords)["estimate"].iloc[0]


@cache
def loans(clock="forward", step=0):
    rng = np.random.default_rng(1)
    opened, t = rng.integers(0, 6, 1500), rng.exponential(8, 1500)
    data = pd.DataFrame({"opened": opened, "t": np.ceil(t).clip(max=12) if step else t.clip(max=12), "end": t < 12})
    spells = px.from_competing_risks(data.astype({"end": int}), time="t", event="end")
    expander = px.Expander([0, 4, 12], clock, step=step, scales={"month": px.Scale("opened")}, lookups=[SERIES])
    model = px.HazardModel(px.GLM("jobless"), expander).fit(spells)
    intercept, slope = model.summary()["estimate"]
    return spells, model, lambda jobless: np.exp(intercept + slope * jobless)


def test_the_glm_equals_one_on_the_table_and_so_do_their_predictions():
    expander = px.Expander([0, 1, 3, 10], scales={"attained": px.Scale("age", cuts=[65, 80])})
    table = expander.fit_transform(spells(500))
    fit = smf.poisson("event ~ attained + time", table, offset=table["offset"]).fit(disp=0)
    model = px.HazardModel(px.GLM("attained + time"), expander).fit(spells(500))
    assert_allclose(model.summary()["estimate"], fit.params, rtol=1e-6)
    new = pd.DataFrame({"age": [79.5, 60.0, 63.0]})
    grid = expander.grid(new)
    assert len(grid) == 12
    by_grid = expander.to_hazards(grid.assign(rate=fit.predict(grid)).sample(frac=1, random_state=0))
    assert_allclose(by_grid.survival([2, 10])["estimate"], model.predict(new).survival([2, 10])["estimate"], 1e-6)
    with pytest.raises(px.DataError):
        expander.to_hazards(grid.assign(rate=0.1).drop(index=1)).survival([10])


@pytest.mark.parametrize("options", [{}, {"cuts": 1}, {"clock": "reset"}, {"clock": "both", "duration_cuts": 2}])
def test_life_expectancy_is_the_same_whether_age_is_the_clock_or_a_scale(options):
    by_age = px.from_competing_risks(cohort().eval("t = age + t"), time="t", event="dead", entry="age")
    on_clock = px.HazardModel(px.GLM("time"), px.Expander(np.linspace(50, 105, 221))).fit(by_age)
    intercept, slope = on_clock.summary()["estimate"]
    exact = quad(lambda t: np.exp(-np.exp(intercept + slope * 60) * np.expm1(slope * t) / slope), 0, 60)[0]
    on_scale = px.HazardModel(px.GLM("attained"), px.Expander(scales=ATTAINED, **options)).fit(spells())
    assert_allclose(years_left(on_scale.predict(AT_60), 60), exact, rtol=2e-3)
    assert_allclose(years_left(on_clock.predict(), 120, start=60), exact, rtol=2e-3)


@pytest.mark.parametrize(
    "learner", [px.GLM("s(attained)"), px.LightGBM(), PoissonRegressor(alpha=0, solver="newton-cholesky")]
)
def test_subjects_keep_ageing_with_any_learner(learner):
    model = px.HazardModel(learner, px.Expander(10, scales=ATTAINED), features=[]).fit(spells())
    truth = quad(lambda t: np.exp(-0.1 * np.expm1(0.1 * t)), 0, 60)[0]
    assert_allclose(years_left(model.predict(AT_60), 60), truth, rtol=0.04)


def test_many_spells_are_split_less_finely_at_no_cost_in_accuracy():
    many, expander = spells(8000), px.Expander(scales=ATTAINED)
    model = px.HazardModel(px.GLM("attained"), expander).fit(many)
    table = expander.fit_transform(many)
    fit = smf.poisson("event ~ attained", table, offset=table["offset"]).fit(disp=0)
    assert sum(model.fitted_.cohorts(many).gather(len)) < len(table) / 4
    assert_allclose(model.summary()["estimate"], fit.params, atol=0.1 * fit.bse.min(), rtol=1e-3)


@pytest.mark.parametrize(("clock", "step"), [("forward", 0), ("reset", 0), ("forward", 1)])
def test_queries_and_forecasts_follow_the_series_or_another_scenario(clock, step):
    spells, model, rate = loans(clock, step)
    new, stress = pd.DataFrame({"opened": [1, 4]}), pd.DataFrame({"month": [0, 7], "jobless": [0.0, 9.0]})
    hazards = [2 * rate(0) + 3 * rate(1) + rate(0.5), 2 * rate(1) + 4 * rate(0.5)]
    assert_allclose(model.predict(new).cumulative_hazard([6])["estimate"], hazards)
    assert_allclose(model.predict(new).survival([6], by=[])["estimate"], np.exp(-np.array(hazards)).mean())
    assert_allclose(model.predict(new).hazard([2])["estimate"], [rate(0), rate(1)])
    stressed = model.predict(new, lookups=[stress]).cumulative_hazard([6])["estimate"]
    assert_allclose(stressed, [6 * rate(0), 3 * rate(0) + 3 * rate(9)])
    records = px.from_competing_risks(new.assign(t=[1, 2], end=0), time="t", event="end")
    alive = model.forecast(records, [3]).query("state == 0")["estimate"]
    assert_allclose(-np.log(alive), [rate(0) + 2 * rate(1), 3 * rate(0.5)], rtol=1e-4)
    alive = model.forecast(records, [3], lookups=[stress]).query("state == 0")["estimate"]
    assert_allclose(-np.log(alive), [3 * rate(0), rate(0) + 2 * rate(9)], rtol=1e-4)
    assert_allclose(model.score(spells) * 1500, model.log_likelihood_)


def test_intervals_paths_and_samples_follow_the_series():
    _, model, rate = loans()
    inside = model.predict(pd.DataFrame({"opened": [0]})).cumulative_hazard([3], ci=0.95)
    assert_allclose(inside["upper"], 3 * np.exp(model.summary()["estimate_upper"][0]), rtol=1e-5)
    path = pd.DataFrame({"id": 1, "start": [0, 4], "stop": [4, 9], "opened": [0, -4]})
    assert_allclose(model.predict(path).cumulative_hazard([8])["estimate"], 6 * rate(0) + 2 * rate(1))
    stress = [SERIES.assign(jobless=[0, 30, 0])]
    hazards = model.predict(pd.DataFrame({"opened": np.zeros(4000)}), lookups=stress)
    drawn = hazards.sample(5, random_state=0)
    assert list(drawn.columns[5:]) == ["opened"]
    assert_allclose(drawn["to_state"].isna().mean(), hazards.survival([5], by=[])["estimate"], atol=0.025)


def test_a_threshold_on_a_scale_is_exact():
    model = px.HazardModel(px.GLM("I(attained >= 71.3)"), px.Expander([0, 5, 10], scales=ATTAINED)).fit(spells(500))
    data = cohort(500)
    is_old, young_time = data.eval("age + t > 71.3"), (71.3 - data["age"]).clip(0, data["t"]).sum()
    rates = [data["dead"][~is_old].sum() / young_time, data["dead"][is_old].sum() / (data["t"].sum() - young_time)]
    assert_allclose(model.predict(AT_60 + 10).hazard([1.29, 1.31])["estimate"], rates, rtol=1e-6)


def test_a_hazard_ratio_holds_a_scale_that_is_named_and_moves_one_that_is_not():
    model = px.HazardModel(px.GLM("I(attained**2)"), px.Expander([0, 4, 10], scales=ATTAINED)).fit(spells(500))
    slope = model.summary()["estimate"][1]
    assert_allclose(model.hazard_ratio({"attained": 70}, {"attained": 60})["estimate"], np.exp(slope * 1300))
    assert_allclose(model.hazard_ratio({"age": 70}, {"age": 60})["estimate"], np.exp(slope * np.array([1340, 1440])))


def test_a_series_that_ends_too_soon_warns():
    short, new = pd.DataFrame({"month": range(6), "jobless": 1.0}), pd.DataFrame({"opened": [1]})
    with pytest.warns(px.DataWarning, match="ends with month=5"):
        loans()[1].predict(new, lookups=[short]).survival([8])


def test_dask_gives_the_same_fit_and_forecast():
    dd = pytest.importorskip("dask.dataframe")
    spells, model, _ = loans()
    parts = dd.from_pandas(spells, npartitions=2)
    other = px.HazardModel(model.learner, model.expander).fit(parts)
    assert_allclose(other.summary()["estimate"], model.summary()["estimate"])
    ahead = [each.forecast(data, [2], True, by=[])["estimate"] for each, data in ((model, spells), (other, parts))]
    assert_allclose(*ahead)


def test_what_would_be_ignored_or_is_missing_is_refused():
    _, model, _ = loans()
    new = pd.DataFrame({"opened": [1]})
    with pytest.raises(px.DataError, match="lack 'opened'"):
        model.predict(pd.DataFrame({"month": [1], "jobless": [1]}))
    with pytest.raises(px.DataError, match="missing keys"):
        model.predict(new, lookups=[SERIES[1:]]).survival([3])
    with pytest.raises(px.DataError, match="no such column"):
        model.predict(new, lookups=[SERIES.rename(columns={"jobless": "Jobless"})])
    with pytest.raises(px.DataError, match="would change nothing"):
        px.HazardModel(px.GLM("1")).fit(spells(500)).predict(lookups=[SERIES])
    visits = px.from_visits(
        px.datasets.load_cav(),
        id="PTNUM",
        time="years",
        state="state",
        transitions=[(a, b) for a in (1, 2, 3) for b in (1, 2, 3, 4) if a != b],
    )
    with pytest.raises(px.DataError, match="panel data"):
        px.HazardModel(px.GLM("attained"), px.Expander(scales={"attained": px.Scale("dage")})).fit(visits)
