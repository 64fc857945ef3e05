import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.optimize import minimize_scalar
from scipy.stats import chi2

import pexreduce as px
from pexreduce.regression import blocks, newton
from tests.support import ARMS, PROTHR_CUTS, ebmt4, prothr, read, reference, simulated, stated, truncated, values

BASELINES = [
    "1",
    "interval",
    "{clock}",
    "bs({clock}, df=4)",
    "np.log({clock})",
    "cr({clock}, df=3, constraints='center')",
]
EFFECTS = [
    "x",
    "g",
    "x * g",
    "poly(z, 2)",
    "center(z)",
    "bs(x, df=4)",
    "I(x > 0)",
    "C(g, contr.sum)",
    "C(k)",
    "np.log(z):x",
    "seen",
]
MIXED = [
    "x:{clock}",
    "I(g == 'a'):np.log({clock})",
    "I(np.sqrt(z + {clock}))",
    "z:bs({clock}, df=3)",
    "scale(z * {clock})",
]


def fit(formula, spells, cuts=6, clock="forward", history=None, stacked="auto", **options):
    expander = px.Expander(cuts, clock, 3 if clock == "both" else None, history=history)
    return px.HazardModel(px.GLM(formula, **options), expander, stacked=stacked).fit(spells)


def by_statsmodels(formula, table):
    X = formulaic.model_matrix(formula, table)
    weight = table.get("case_weight")
    result = sm.GLM(
        table["event"], pd.DataFrame(X), sm.families.Poisson(), offset=table["offset"], var_weights=weight
    ).fit(method="newton", tol=1e-12)
    scores = pd.DataFrame(result.model.score_obs(result.params)).groupby(table["id"].to_numpy()).sum().to_numpy()
    bread = result.cov_params().to_numpy()
    return result, np.sqrt(np.diag(bread @ scores.T @ scores @ bread))


@pytest.mark.parametrize("seed", range(36))
def test_generated_models_equal_statsmodels(seed, monkeypatch):
    rng, clock = np.random.default_rng(seed), ["forward", "reset", "both"][seed % 3]
    spells = simulated(400, seed % 2).assign(k=lambda d: d["id"] % 3)
    history = {"seen": px.history.Visits(1, 2)}
    if seed % 6 == 0:
        spells, history = truncated(spells).assign(seen=lambda d: d["id"] % 2), None
    if is_weighted := seed % 5 == 1:
        spells["case_weight"] = rng.uniform(0.5, 3, len(spells))
    if seed % 4 == 2:
        monkeypatch.setattr(blocks, "_BLOCK_VALUES", 3000)
        monkeypatch.setattr(blocks, "_FEWEST_ROWS", 100)
    terms = [
        rng.choice(BASELINES),
        *rng.choice([EFFECTS[:3], EFFECTS[3:6], EFFECTS[6:9]][seed % 3], 1),
        rng.choice(EFFECTS[9:]),
    ]
    terms += [rng.choice(MIXED)] * (seed % 2) + ["duration"] * (clock == "both")
    formula = " + ".join(terms).format(clock="duration" if clock == "reset" else "time")
    if is_stacked := seed % 4 < 2:
        formula = f"transition * ({formula.split(' + ')[0]}) + {formula} + from_state:I(z ** 3)"
    model = fit(formula, spells, 6, clock, history, cluster=seed % 7 == 0)
    table, summary, log_likelihood = model.expander_.transform(spells), model.summary(), 0
    for label, own in [("all", table)] if is_stacked else table.groupby("transition", observed=True):
        expected, robust = by_statsmodels(formula, own)
        found = summary[summary["transition"] == label]
        assert found["term"].tolist() == expected.params.index.tolist()
        assert_allclose(found["estimate"], expected.params, rtol=1e-6, atol=1e-7)
        assert_allclose(found["se"], robust if is_weighted or seed % 7 == 0 else expected.bse, rtol=1e-6)
        log_likelihood += expected.llf - (own["event"] * own["offset"]) @ own.get("case_weight", np.ones(len(own)))
    assert_allclose(model.log_likelihood_, log_likelihood)
    assert_allclose(model.aic_, 2 * len(summary) - 2 * log_likelihood)
    if not is_weighted:
        assert_allclose(model.score(spells) * spells["id"].nunique(), log_likelihood)


@pytest.mark.parametrize(
    "formula", ["interval + treat", "0 + transition:interval + transition:I(treat == 'Prednisone')"]
)
def test_prothr_equals_r(formula):
    expected = reference("glm_prothr")
    for cluster in (False, True):
        model = fit(formula, prothr(), PROTHR_CUTS, cluster=cluster)
        found = model.summary().query("term.str.contains('Prednisone')")
        assert_allclose(found["estimate"], expected["log_hazard_ratio"], atol=1e-9)
        assert_allclose(found["se"], expected["cluster_se" if cluster else "se"], atol=1e-8)
        assert_allclose(model.results_.bse[model.results_.params.index.str.contains("Prednisone")], found["se"])
    assert "Prednisone" in str(model.results_.summary())
    assert model.results_.wald_test(np.eye(len(model.results_.params))[-1], scalar=True).pvalue == pytest.approx(
        found["p_value"].iloc[-1]
    )


def test_the_table_route_gives_the_same_probabilities():
    expander, formula = px.Expander(cuts=20), "transition * (time + treat)"
    table = prothr().pipe(expander.fit_transform)
    result = smf.glm(f"event ~ {formula}", table, offset=table["offset"], family=sm.families.Poisson()).fit()
    found = fit(formula, prothr(), 20).predict(ARMS).cif([365, 1825], from_state=1)
    assert_frame_equal(stated(expander, result.predict, ARMS).cif([365, 1825], from_state=1), found, rtol=1e-7)


def test_smooths_are_close_to_mgcv():
    data, expected = px.datasets.load_mgus2(), reference("pam_mgus2")
    spells = px.from_competing_risks(
        data.assign(died=(data["pstat"] == 0) & (data["death"] == 1)), time="ptime", event="died"
    )
    model = fit("s(time) + s(age) + sex", spells, np.arange(0, 433, 12))
    found = model.predict(pd.DataFrame({"age": [55, 70, 85], "sex": "M"})).hazard(expected["time"].unique(), ci=0.95)
    assert (np.abs(np.log(found["estimate"]) - expected["log_hazard"]) < 2 * expected["se"]).all()
    assert_allclose(np.log(found["upper"] / found["lower"]), 2 * 1.96 * expected["se"], rtol=0.25)
    assert model.smooth_summary()["term"].tolist() == ["s(time)", "s(age)"]
    assert_allclose(model.edf_, 2 + model.smooth_summary()["edf"].sum())


def test_smooths_recover_effects_that_vary_with_time():
    rng, n = np.random.default_rng(0), 12_000
    newdata = pd.DataFrame({"x": rng.normal(size=n), "g": rng.choice(["a", "b"], n), "z": rng.uniform(-2, 2, n)})
    hazards = stated(
        px.Expander(np.linspace(0, 4, 41), transitions=[(0, 1)]),
        lambda d: np.exp(
            -1.5 + d["x"] * (1 - d["time"] / 3) + (d["g"] == "b") * np.sin(d["time"]) + np.cos(2 * d["z"]) / 2
        ),
        newdata,
    )
    model = fit("s(time, by=g) + s(time, by=x) + s(z)", hazards.sample(4, random_state=0), 30)
    base = {"x": 0, "g": "a", "z": 0}
    for change, truth in (({"x": 1}, lambda t: 1 - t / 3), ({"g": "b"}, np.sin)):
        ratio = model.hazard_ratio(change, base)
        assert np.abs(np.log(ratio["estimate"]) - truth(ratio["time"])).mean() < 0.07
        assert np.exp(truth(ratio["time"])).between(ratio["lower"], ratio["upper"]).mean() > 0.7
    effect = model.term_effects("s(z)")
    assert (effect["estimate"] - np.cos(2 * effect["z"]) / 2).std() < 0.05
    assert set(model.term_effects("s(time, by=g)")["g"]) == {"a", "b"}
    with pytest.raises(px.DataError, match=r"s\(z\)"):
        model.term_effects("s(age)")


def centres(n_centres, size, sd, seed=0):
    rng = np.random.default_rng(seed)
    centre, effects = np.repeat(np.arange(n_centres), size), rng.normal(0, sd, n_centres)
    x = rng.normal(size=len(centre))
    time = rng.exponential(np.exp(-effects[centre] - 0.5 * x))
    frame = pd.DataFrame({"t": time.clip(max=2), "e": time < 2, "centre": centre, "x": x, "one": 1.0})
    return px.from_competing_risks(frame, time="t", event="e"), effects


def test_random_effects_with_thousands_of_levels():
    spells, effects = centres(3000, 20, 0.5)
    model = fit("s(time) + x + re(centre)", spells)
    assert_allclose(model.smooth_summary()["sd"].iloc[-1], 0.5, atol=0.03)
    assert_allclose(model.summary()["estimate"].iloc[-1], 0.5, atol=0.02)
    found = model.term_effects("re(centre)")
    assert 0.92 < pd.Series(effects).between(found["lower"], found["upper"]).mean() < 0.98
    with pytest.warns(px.DataWarning, match="random effect is 0"):
        new = model.predict(pd.DataFrame({"x": 0, "centre": [7, -1]})).hazard([1], ci=0.95)
    typical = values(model.predict(pd.DataFrame({"x": [0]})).hazard([1]))
    assert_allclose(values(new), typical * np.exp([found["estimate"][7], 0]))


def test_a_random_slope_maximises_reml():
    spells, _ = centres(25, 12, 0.7)
    model = fit("x + re(centre):one", spells, 1)
    table = model.expander_.transform(spells)
    X = np.column_stack([np.ones(len(table)), table["x"], pd.get_dummies(table["centre"])]).astype(float)
    estimate = np.concatenate([model.summary()["estimate"], model.term_effects("re(centre):one")["estimate"]])
    expected = table["exposure"].to_numpy() * np.exp(X @ estimate)
    information = X.T @ (X * expected[:, None])
    pull = X.T @ (table["event"] - expected) + information @ estimate

    def criterion(log_penalty):
        penalised = information + np.diag([0, 0, *[np.exp(log_penalty)] * 25])
        return np.linalg.slogdet(penalised)[1] - 25 * log_penalty - pull @ np.linalg.solve(penalised, pull)

    assert_allclose(model.smooth_summary()["penalty"], np.exp(minimize_scalar(criterion, (0, 2)).x), rtol=1e-4)


def test_frailty_by_subject():
    spells = px.from_recurrent(px.datasets.load_cgd(), start="tstart", stop="tstop", event="status")
    model = fit("s(time) + treat + re(id)", spells, 10)
    assert 0.4 < model.smooth_summary()["sd"].iloc[-1] < 1.2
    typical = values(model.predict(pd.DataFrame({"treat": "placebo"}, index=[2])).hazard([100]))
    own, new = values(model.predict(pd.DataFrame({"treat": "placebo", "id": [2, 999]})).hazard([100]))
    assert own > 2 * typical
    assert_allclose(new, typical)
    assert model.score(spells) > fit("s(time) + treat", spells, 10).score(spells)


@pytest.mark.parametrize("name", ["heart", "cgd"])
def test_cuts_at_all_events_are_close_to_cox(name):
    if name == "heart":
        spells, terms = (
            px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start"),
            ["age", "year", "surgery", "transplant"],
        )
    else:
        spells = px.from_recurrent(px.datasets.load_cgd(), start="tstart", stop="tstop", event="status")
        spells, terms = spells.assign(treated=(spells["treat"] != "placebo") * 1), ["treated", "weight"]
    cox = sm.PHReg(spells["stop"], spells[terms], spells["to_state"].notna() * 1, entry=spells["start"] + 1e-6).fit()
    found = fit(" + ".join(["interval", *terms]), spells, "events").summary().tail(len(terms))
    assert (np.abs(found["estimate"] - cox.params) < 0.3 * cox.bse).all()
    assert_allclose(found["se"], cox.bse, rtol=0.03)


@pytest.mark.parametrize("formula", ["interval * g + x", "s(time) + s(x) + re(g)", "transition * time + s(time, by=x)"])
def test_splitting_a_row_changes_no_fit(formula):
    spells = simulated()
    split = px.add_covariates(spells, pd.DataFrame({"id": range(300), "time": np.linspace(0.1, 4, 300), "unused": 1}))
    found, expected = (
        fit(formula, each, 3).predict(spells.head(1)).transition_probabilities([3]) for each in (split, spells)
    )
    assert_frame_equal(found, expected, atol=1e-6)


SPARSE = "id,from,to,start,stop,g 1,0,1,0,1,a 2,0,1,0,3,a 3,0,cens,0,6,a 4,0,1,0,5,a 5,0,cens,0,4,b 6,0,1,0,3,b"


@pytest.mark.parametrize(
    "formula",
    [
        "interval * g",
        "0 + interval:g",
        "C(interval) * C(g, contr.treatment('b'))",
        "C(interval, contr.sum) * C(g, contr.sum)",
    ],
)
def test_cells_without_events_or_exposure(formula):
    model = fit(formula, read(SPARSE), [0, 2, 4, 6])
    a, b = (model.predict(pd.DataFrame({"g": [level]})) for level in "ab")
    assert_allclose(values(a.hazard([2, 4, 6])), [1 / 7, 1 / 5, 1 / 3])
    assert_allclose(values(b.hazard([2, 4])), [0, 1 / 3])
    with pytest.raises(px.DataError, match=r"cannot estimate the rate of '0->1' in interval 2"):
        b.cif([5])
    assert_allclose(values(b.hazard([6], extrapolate=True)), 1 / 3)
    assert np.isfinite(b.cif([4], ci=0.95)[["lower", "upper"]]).all(axis=None)
    assert_allclose(b.hazard([1], ci=0.95)[["lower", "upper"]], [[0, chi2.ppf(0.975, 2) / 2 / 4]], rtol=0.01)
    assert (model.summary()["note"] != "").sum() >= 2


@pytest.mark.parametrize("level", ["a", "b"], ids=["the reference", "another"])
@pytest.mark.parametrize("weight", [None, 0.01, 50.0])
def test_a_level_without_events_gets_the_exact_poisson_limit(level, weight):
    spells = read("a,0,1,0,2 b,0,2,0,1 c,0,1,0,4 d,0,2,0,3").merge(pd.DataFrame({"copy": range(60)}), how="cross")
    spells = spells.assign(id=range(240), g=np.where(spells["id"].isin(["b", "d"]) & (spells["copy"] < 50), level, "c"))
    spells.loc[spells["g"] == "c", "g"] = "ab".replace(level, "")
    spells = spells if weight is None else spells.assign(case_weight=weight)
    model = px.HazardModel(px.GLM("g"), px.Expander([0, 4], step=0)).fit(spells)
    hazards, most = model.predict(pd.DataFrame({"g": [level]})), chi2.ppf(0.975, 2) / 2 / 200
    for query, time, expected in [
        ("hazard", 1, most),
        ("cumulative_hazard", 3, 3 * most),
        ("cif", 3, most / 0.5 * (1 - np.exp(-1.5))),
        ("expected_transitions", 3, most / 0.5 * (1 - np.exp(-1.5))),
    ]:
        found = getattr(hazards, query)([time], ci=0.95).iloc[0]
        assert_allclose(found[["estimate", "lower", "upper"]].astype(float), [0, 0, expected], rtol=0.01)
    entered = hazards.transition_probabilities([3], ci=0.95).query("state == 1")
    assert_allclose(values(entered, "upper"), expected, rtol=0.01)
    inverse = model.hazard_ratio({"g": "ab".replace(level, "")}, {"g": level}, [1])
    assert_allclose(values(inverse, "lower")[0], 120 / 400 / most, rtol=0.01)


def test_aliased_columns():
    spells = simulated().assign(twice=lambda d: 2 * d["x"] + 1)
    model = fit("x + twice + cr(time, df=4)", spells)
    assert model.summary().query("note == 'aliased'")["term"].unique().tolist() == ["twice", "cr(time, df=4)[4]"]
    expected = fit("x + 0 + cr(time, df=4)", spells).predict(spells.head(1)).cif([3], from_state=0)
    assert_frame_equal(model.predict(spells.head(1)).cif([3], from_state=0), expected)
    with pytest.raises(px.DataError, match="cannot estimate"):
        model.predict(pd.DataFrame({"x": [0], "twice": [9]})).cif([3], from_state=0)


def test_badly_scaled_columns():
    spells = prothr().assign(year=lambda d: 1990 + d["id"] % 7)
    hours = spells.assign(start=spells["start"] * 24, stop=spells["stop"] * 24)
    raw = fit("time + I(time ** 2) + I(time ** 3) + I(time ** 4) + year", hours, 20)
    assert_allclose(
        raw.log_likelihood_ + spells["to_state"].notna().sum() * np.log(24),
        fit("poly(time, 4) + center(year)", spells, 20).log_likelihood_,
    )


def test_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 1)
    with pytest.raises(px.DataError, match="did not converge"):
        fit("x", simulated())


def test_any_column_name():
    spells = simulated().assign(
        **{"ph.ecog": lambda d: d["z"], "from": lambda d: d["g"], "C": lambda d: d["x"], "a b": lambda d: d["id"] % 2}
    )
    found, expected = fit("s(ph.ecog) + C(`from`) + center(C) + `a b`", spells), fit("s(z) + g + x + I(`a b`)", spells)
    assert_allclose(found.log_likelihood_, expected.log_likelihood_)
    assert_allclose(found.score(spells), expected.score(spells))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + np.log(exposure)", "leak"),
        ("stop", "leak"),
        ("event ~ x", "right side"),
        ("age", "not a column"),
        ("duration", "clock"),
        ("I(x - x.mean())", "other rows"),
        ("I(x > np.median(x))", "other rows"),
        ("lag(x)", "missing"),
        ("np.log(x)", "missing"),
        ("s(g)", "one number"),
        ("s(x, m=2)", "not understood"),
        ("x +", "cannot be read"),
        ("s(x):s(z)", "two smooths"),
        ("id", "not a column"),
    ],
)
def test_formulas_that_would_mislead(formula, message):
    age = np.arange(3)  # noqa: F841 - a variable of the caller's must not stand in for a column
    with pytest.raises(px.DataError, match=message):
        fit(formula, simulated(50))


def test_a_b_spline_takes_every_subject_in_every_state_and_refit():
    spells = simulated()
    subjects, ill = spells.groupby("id")[["x"]].first(), spells.query("from_state == 1")["x"]
    assert subjects["x"].min() < ill.min()
    model = px.bootstrap(fit("bs(x, df=4)", spells), spells, n=4, n_jobs=1)
    assert model.predict(subjects).transition_probabilities([1], by=[], ci=0.5).notna().all(axis=None)
    lowest, edge = (
        model.predict(pd.DataFrame({"x": [x]})).survival([1], from_state=1) for x in (subjects["x"].min(), ill.min())
    )
    assert_allclose(lowest["estimate"], edge["estimate"])


def test_new_data_that_would_mislead():
    model = fit("C(k) + bs(x, df=4) + g", simulated().assign(k=lambda d: d["id"] % 3))
    for change, message in [
        ({"k": 7}, "never saw"),
        ({"x": 50}, "s\\(x\\)"),
        ({"g": 2}, "never saw"),
        ({"x": np.inf}, "infinite"),
        ({"x": None}, "missing"),
        ({"x": "high"}, "numbers"),
    ]:
        with warnings.catch_warnings(action="error"), pytest.raises(px.DataError, match=message):
            model.predict(pd.DataFrame([{"k": 1, "x": 0, "g": "a"} | change])).hazard([1])


def test_the_likelihood_ratio_test():
    spells = simulated()
    small, large = fit("interval", spells), fit("interval + g", spells)
    table = large.expander_.transform(spells)
    drop = 2 * (
        by_statsmodels("transition * (interval + g)", table)[0].llf
        - by_statsmodels("transition * interval", table)[0].llf
    )
    assert_allclose(px.likelihood_ratio_test(large, small)[["lr_statistic", "df"]], [drop, 8])
    with pytest.raises(px.DataError, match="same spells"):
        px.likelihood_ratio_test(small, fit("interval + g", simulated(200)))
    with pytest.raises(px.DataError, match="not valid"):
        px.likelihood_ratio_test(small, fit("interval + g", spells, cluster=True))


def test_intervals_match_the_delta_method_and_repeat():
    model = fit("interval + treat", prothr(), PROTHR_CUTS)
    effects = model.summary().query("term == 'treat[T.Prednisone]'")
    ratio = model.hazard_ratio({"treat": "Prednisone"}, {"treat": "Placebo"}, [100])
    assert_allclose(ratio[["estimate", "lower", "upper"]], effects[["hazard_ratio", "lower", "upper"]])
    hazards = model.predict(ARMS)
    found = hazards.transition_probabilities([1000], ci=0.95, by="treat")
    assert_frame_equal(
        found.drop(columns="treat"), hazards.transition_probabilities([1000], ci=0.95).drop(columns="id")
    )
    estimate, expander = model.results_.params.to_numpy(), model.expander_
    X = np.kron(
        np.eye(4), formulaic.model_matrix("interval + treat", expander.grid(ARMS).query("transition == '1->2'"))
    )

    def probabilities(coefficients):
        rates = np.exp(X @ coefficients).reshape(4, 2, -1).swapaxes(0, 1).ravel()
        return values(stated(expander, rates, ARMS).transition_probabilities([1000]))

    slopes = np.array([probabilities(estimate + 1e-6 * each) - values(found) for each in np.eye(len(estimate))]) / 1e-6
    assert_allclose(
        found["upper"] - found["lower"],
        3.92 * np.sqrt(np.diag(slopes.T @ model.results_.cov_params().to_numpy() @ slopes)),
        rtol=0.1,
    )
    mean = hazards.transition_probabilities([1000], ci=0.95, by=[])
    assert (
        values(mean, "upper") - values(mean, "lower")
        < (found["upper"] - found["lower"]).to_numpy().reshape(2, -1).mean(axis=0)
    ).all()


def test_a_smooth_far_from_any_event_gives_estimates_and_bounded_intervals():
    spells = ebmt4()  # nobody recovers after the first months
    found = fit("s(time)", spells, 60).predict().transition_probabilities([1000], from_state=1, ci=0.95)
    expected = px.aalen_johansen(spells, [1000], from_state=1, ci=0.95)
    assert_allclose(found[["estimate", "lower", "upper"]], expected[["estimate", "lower", "upper"]], atol=0.03)


@pytest.mark.parametrize("cuts", ["events", 60])
def test_intervals_with_few_events_in_each_cell_match_greenwood(cuts):
    spells = simulated(400).drop_duplicates("id")
    model = px.HazardModel({(0, 1): px.GLM("interval"), (0, 2): px.GLM("interval")}, px.Expander(cuts)).fit(spells)
    found, expected = (
        model.predict().transition_probabilities([1, 3], ci=0.95),
        px.aalen_johansen(spells, [1, 3], ci=0.95),
    )
    assert_allclose(found[["lower", "upper"]], expected[["lower", "upper"]], atol=0.012)
    assert_allclose(found["upper"] - found["lower"], 3.92 * expected["se"], rtol=0.04)
