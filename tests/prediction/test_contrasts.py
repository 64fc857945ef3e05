"""Standardisation and contrasts."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import norm

import pexreduce as px
from tests.support import on_clock, quietly, reference, simulated, stated, truncated, values

G = {"g": ["c", "a", "b"]}
QUERIES = [
    *("hazard", "cumulative_hazard", "survival", "cif"),
    *("transition_probabilities", "time_in_state", "expected_transitions"),
]


@pytest.fixture(scope="module")
def model():
    return px.HazardModel(px.GLM("time + x + g"), px.Expander(6)).fit(simulated())


@pytest.fixture(scope="module")
def cohort():
    frame = simulated().drop_duplicates("id").head(40)[["id", "x", "z", "g"]]
    return frame.assign(case_weight=frame["id"] % 4, old=frame["z"] > 2)


def test_risks_and_their_errors_agree_with_riskregression():
    data = px.datasets.load_mgus2().dropna(subset="mspike")
    data = data.assign(
        t=data["ptime"].where(data["pstat"] == 1, data["futime"]), e=np.where(data["pstat"], 1, 2 * data["death"])
    )
    spells = px.from_competing_risks(data, time="t", event="e")
    cuts = [*range(0, 241, 12), 424]
    model = px.HazardModel(px.GLM("C(interval) + sex + age + mspike"), px.Expander(cuts)).fit(spells)
    standardized, expected = model.standardize(spells, {"sex": ["F", "M"]}), reference("ate")
    for kind, own in expected.groupby("kind"):
        found = standardized.cif([60, 120, 180], ci=0.95, contrast=None if kind == "risk" else kind)
        both = own.merge(found, on=["sex", "cause", "time"], suffixes=("_r", ""))
        assert len(both) == len(own)
        assert (abs(both["estimate"] - both["estimate_r"]) < 0.15 * own["se"].to_numpy()).all()
        # R's errors are robust, and these are the model's.
        assert_allclose((both["upper"] - both["lower"]) / 3.92, own["se"], rtol=0.08)


@pytest.mark.parametrize("query", QUERIES)
def test_each_query_averages_and_compares_in_the_order_given(model, cohort, query):
    ask, options = getattr(model.standardize(cohort, G), query), {"from_state": 0, "by": "old"}
    arms = [values(getattr(model.predict(cohort.assign(g=g)), query)([3, 1], **options)) for g in G["g"]]
    arms = np.stack([arm.reshape(2, -1) for arm in arms], axis=1)
    found = ask([3, 1], **options)
    assert list(found)[:2] == ["old", "g"]
    assert list(found["g"].unique()) == G["g"]
    assert_allclose(values(found), arms.ravel(), rtol=1e-5)
    with np.errstate(invalid="ignore"):
        for contrast, compare in (("difference", np.subtract), ("ratio", np.divide)):
            found = ask([3, 1], contrast=contrast, ci=0.9, **options)
            assert list(found)[-5:] == ["estimate", "se", "lower", "upper", "p_value"]
            assert_allclose(values(found), compare(arms[:, 1:], arms[:, :1]).ravel(), rtol=1e-4, atol=1e-6)
            assert (
                (found["p_value"] < 0.1) == ((found[["lower", "upper"]] - (contrast == "ratio")).prod(axis=1) > 0)
            ).all()


@pytest.mark.parametrize("query", ["cif", "hazard", "cumulative_hazard", "quantile"])
@pytest.mark.parametrize("contrast", ["difference", "ratio"])
def test_the_sampling_of_subjects_adds_the_infinitesimal_jackknife(model, cohort, query, contrast):
    cohort = cohort.head(8)

    def fixed(weights, **options):
        stacked = pd.concat([cohort.assign(g=g, case_weight=weights) for g in "ab"], ignore_index=True).drop(
            columns="id"
        )
        return getattr(model.predict(stacked), query)([0.6], from_state=0, by="g", contrast=contrast, **options)

    weights = cohort["case_weight"].to_numpy()
    base = fixed(weights, ci=0.95)
    terms = [(values(fixed(weights * (1 + 1e-3 * row))) - values(base)) / 1e-3 for row in np.eye(8)]
    found = getattr(model.standardize(cohort, {"g": ["a", "b"]}), query)(
        [0.6], from_state=0, contrast=contrast, ci=0.95
    )
    if query == "quantile":  # whose errors take the hazard as constant between the limits
        assert_allclose(found["se"], np.sqrt(base["se"] ** 2 + np.square(terms).sum(axis=0)), rtol=0.1)
    else:
        assert_allclose(found["se"] ** 2 - base["se"] ** 2, np.square(terms).sum(axis=0), rtol=0.02)


def test_a_ratio_of_hazards_has_the_wald_test_of_its_coefficient(model):
    found = model.predict(pd.DataFrame({"x": [1, 0]}).assign(g="a")).hazard([1], by="x", contrast="ratio", ci=0.95)
    ratio = model.hazard_ratio({"x": 1}, {"x": 0}, times=[1])
    assert_allclose(found[["estimate", "lower", "upper"]], ratio[["estimate", "lower", "upper"]], rtol=1e-5)
    assert_allclose(
        found["p_value"], 2 * norm.sf(abs(np.log(found["estimate"])) * found["estimate"] / found["se"]), rtol=1e-6
    )


def test_the_bootstrap_gives_like_errors(model, cohort):
    options = {"from_state": 0, "ci": 0.95}
    delta, refitted = (
        each.standardize(cohort, G) for each in (model, px.bootstrap(model, simulated(), n=40, n_jobs=1))
    )
    for contrast in ("difference", "ratio"):
        assert_allclose(*(each.cif([2], contrast=contrast, **options)["se"] for each in (refitted, delta)), rtol=0.35)
    widths = (each.survival([2], **options).eval("upper - lower") for each in (refitted, delta))
    assert_allclose(*widths, rtol=0.25)
    assert_allclose(*(each.quantile(contrast="difference", **options)["se"] for each in (refitted, delta)), rtol=0.35)


@pytest.mark.parametrize(
    "convert", [lambda frame: dd.from_pandas(frame, npartitions=3), pl.from_pandas, lambda frame: frame[::-1]]
)
def test_any_frame_gives_the_same(model, convert):
    spells = simulated().query("id < 30").assign(old=lambda frame: frame["z"] > 2)
    found, expected = (
        model.standardize(each, G).cif([2], from_state=0, by="old", contrast="ratio", ci=0.95)
        for each in (convert(spells), spells)
    )
    assert isinstance(found, pl.DataFrame) == (convert is pl.from_pandas)
    for name in ("estimate", "se", "p_value"):
        assert_allclose(found[name], expected[name], rtol=1e-5)


def test_spells_count_once_and_at_baseline_but_a_path_is_followed(model):
    def risk(newdata):
        return model.standardize(newdata, G).cif([1], from_state=0, ci=0.95, extrapolate=True)

    spells = simulated()
    drifting, baseline = spells.assign(x=spells["x"] + spells["start"]), spells.drop_duplicates("id")[["x"]]
    assert_frame_equal(risk(drifting.sample(frac=1, random_state=0)), risk(baseline))
    late = truncated(spells)
    assert_frame_equal(risk(late), risk(late.drop_duplicates("id")[["x"]]))
    with pytest.raises(px.DataError, match="'x' changes over time"):
        risk(truncated(drifting))
    path = drifting[["id", "start", "stop", "x"]]
    expected = model.predict(path.assign(g="c")).cif([1], from_state=0, by=[], extrapolate=True)
    assert_allclose(values(risk(path))[:2], values(expected))


@pytest.mark.parametrize(("clock", "formula"), [("reset", "duration"), ("both", "time + duration")])
def test_contrasts_on_the_other_clocks_have_the_errors_of_independent_fits(clock, formula):
    spells, options = simulated(), {"from_state": 0, "ci": 0.95}
    spells = spells.assign(old=spells["z"] > 2)
    model = px.HazardModel(px.GLM(f"old * ({formula})"), on_clock(clock, [0, 1, 3, 8])).fit(spells)
    ask = model.standardize(spells.head(3), {"old": [False, True]}).expected_transitions
    arms = ask([2], **options)
    errors = (arms["estimate"] * np.log(arms["upper"] / arms["estimate"]) / 1.959964).to_numpy().reshape(2, -1)
    assert_allclose(ask([2], contrast="difference", **options)["se"], np.hypot(*errors), rtol=1e-3)


def test_a_forecast_compares_groups(model):
    means = model.forecast(simulated(), [2, 1], True, by="g")
    found = model.forecast(simulated(), [2, 1], True, by="g", contrast="difference", ci=0.95)
    assert list(found) == ["g", "state", "horizon", "estimate", "se", "lower", "upper", "p_value", "extrapolated"]
    assert_allclose(values(found), (values(means).reshape(3, -1)[1:] - values(means)[:6]).ravel())
    assert (found["se"] > 0).all()


def test_an_arm_without_events_is_not_known_to_be_safe():
    data = pd.DataFrame({"g": np.arange(200) % 2, "t": np.linspace(1, 2, 200), "e": np.isin(np.arange(200), [20, 80])})
    spells = px.from_competing_risks(data, time="t", event="e")
    standardized = quietly(px.HazardModel(px.GLM("C(g)")).fit, spells).standardize(spells, {"g": [0, 1]})
    for contrast, null in (("difference", 0), ("ratio", 1)):
        at_start, found = standardized.cif([0, 1], contrast=contrast, ci=0.95).itertuples()
        assert found.lower <= found.estimate < null < found.upper
        assert found.p_value > 0.05
        assert at_start.p_value == 1 if null == 0 else np.isnan(at_start.p_value)


@pytest.mark.parametrize("step", [0, 1])
def test_results_in_steps_are_marked_for_plots(step):
    hazards = stated(px.Expander([0, 3], transitions=[(0, 1)], step=step), 0.1, pd.DataFrame({"g": [0, 1]}))
    assert bool(hazards.cif([1, 2], by="g", contrast="difference").attrs) == step
    assert not hazards.time_in_state([1, 2]).attrs


def test_the_reference_of_by_is_the_first_level_in_each_stratum():
    subjects = pd.DataFrame({"s": [1, 1, 2, 2], "g": pd.Categorical(list("abab"), ["b", "a"]), "x": [1.0, 2, 3, 12]})
    hazards = stated(px.Expander([0, 1], transitions=[(0, 1)]), lambda grid: grid["x"], subjects)
    found = hazards.hazard([1], by=["s", "g"], contrast="ratio")
    assert list(found["g"]) == ["a", "a"]
    assert_allclose(values(found), [1 / 2, 1 / 4])
    with pytest.raises(px.DataError, match="reference value"):
        hazards.hazard([1], by=["x", "g"], contrast="ratio")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, data: model.standardize(data, {"z": [1, 2]}), "no covariate 'z'"),
        (lambda model, data: model.standardize(data, "g"), "as a dict"),
        (lambda model, data: model.standardize(data, {"g": ["a", "a"]}), "distinct"),
        (lambda model, data: model.standardize(data, {"g": {"a", "b"}}), "as a list"),
        (lambda model, data: model.standardize(data, {"g": ["a", "d"]}), "'d'"),
        (lambda model, data: model.standardize(data.head(0), G), "no rows"),
        (lambda model, data: model.standardize(data, G).sample(1), "averages"),
        (lambda model, data: model.standardize(data, {"g": "a"}).hazard([1], contrast="ratio"), "two or more"),
        (lambda model, data: model.standardize(data, G).hazard([1], contrast="odds"), "unknown"),
        (lambda model, data: model.predict(data).hazard([1], contrast="ratio"), "compares groups"),
        (lambda model, data: model.predict(data.assign(g="a")).hazard([1], by="g", contrast="ratio"), "two values"),
        (lambda model, data: model.predict(data).hazard("z", by="g"), "members share"),
        (lambda model, data: model.forecast(simulated(), [0], contrast="ratio"), "compares groups"),
        (lambda model, data: model.forecast(simulated(), [0], discount=0.1), "nothing to value"),
        (lambda model, data: model.forecast(simulated(), "x"), "0 or more"),
    ],
)
def test_bad_input_is_refused(model, cohort, call, message):
    with pytest.raises(px.DataError, match=message):
        call(model, cohort)
