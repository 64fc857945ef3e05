import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import pexreduce as px
from pexreduce.learners.diagnostics.quadratic_forms import upper_tail
from tests.support import prothr, quietly, reference, simulated

SPELLS = simulated().assign(
    stage=lambda d: d["g"].map({"a": 1, "b": 2, "c": 3}),
    centre=lambda d: d["id"] % 7,
    rare=lambda d: (d["id"] == 7) * 1,
)


def fit(formula, spells=SPELLS, cuts=6, cluster=False, **options):
    return px.HazardModel(px.GLM(formula, cluster), px.Expander(cuts, **options)).fit(spells)


def weibull(rng, n=300, shape=1.3):
    g = rng.integers(0, 2, n)
    times, ends = rng.weibull(np.where(g, shape, 1.3)) / (1 + g / 2), rng.uniform(0, 2.5, n)
    frame = pd.DataFrame({"t": np.minimum(times, ends), "e": (times < ends) * 1, "g": np.where(g, "b", "a")})
    return px.from_competing_risks(frame.assign(z=rng.normal(size=n)), time="t", event="e")


def test_the_tail_of_weighted_chi_squares():
    assert_allclose(upper_tail(7.0, np.ones(3)), stats.chi2.sf(7, 3))
    weights = np.array([1, 0.95, 0.7, 0.4, 0.2, 0.1])
    sums = np.random.default_rng(0).chisquare(1, (200_000, 6)) @ weights
    assert_allclose(upper_tail(np.quantile(sums, 0.95), weights), 0.05, atol=0.002)


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("stage", "g", 4),
        ("I(x / 10 + 3)", "poly(x, 2)", 4),
        ("time * g", "interval * g", 48),
        ("I(x + 2000)", "I(x + 2000) + I((x + 2000)**2)", 4),
        ("transition + x", "x", 3),
        ("I(z + time)", "z + time", 4),
    ],
)
def test_nesting_is_judged_by_spans(small, large, df):
    small, large = fit(small), fit(large)
    statistic = 2 * (large.log_likelihood_ - small.log_likelihood_)
    assert_allclose(px.likelihood_ratio_test(large, small), [statistic, df, stats.chi2.sf(statistic, df)])


def test_a_second_clock_and_finer_cuts_are_nested():
    small = fit("interval", cuts=[0, 2, 8])
    assert px.likelihood_ratio_test(small, fit("interval", cuts=[0, 1, 2, 8]))["df"] == 4
    assert px.likelihood_ratio_test(small, fit("interval + duration", cuts=[0, 2, 8], clock="both"))["df"] == 4


@pytest.mark.parametrize(
    ("small", "large", "options"),
    [
        ("x", "z + g", {}),
        ("rare", "z + g", {}),
        ("np.log(z)", "z + x", {}),
        ("s(x)", "x + I(x**2) + g", {}),
        ("x + re(centre)", "x + g", {}),
        ("interval", "interval + x", {"cuts": np.arange(9)}),
        ("interval", "interval + x", {"clock": "reset"}),
    ],
)
def test_models_that_are_not_nested(small, large, options):
    with pytest.raises(px.DataError, match="not nested"):
        px.likelihood_ratio_test(fit(small), fit(large, **options))


def test_other_values_of_a_covariate_are_refused():
    with pytest.raises(px.DataError, match="different values of 'x'"):
        px.likelihood_ratio_test(fit("x"), fit("x + g", SPELLS.assign(x=SPELLS["x"] ** 3)))


def test_models_with_the_same_span_have_a_p_value():
    assert px.likelihood_ratio_test(fit("s(time) + x"), fit("x + s(time)")).tolist() == [0, 0, 1]


def test_a_plain_term_beside_smooths_keeps_its_likelihood_ratio():
    spells = weibull(np.random.default_rng(0), 1000)
    free = px.likelihood_ratio_test(fit("interval", spells, 30), fit("interval + g", spells, 30))
    smooth = px.likelihood_ratio_test(fit("s(time)", spells, 30), fit("s(time) + g", spells, 30))
    assert_allclose(smooth[:2], free[:2], rtol=0.03)


def test_p_values_of_smooths_are_uniform():
    rng, found = np.random.default_rng(0), []
    for _ in range(25):
        spells = weibull(rng)
        small, large = fit("s(time) + g", spells, 15), fit("s(time, by=g) + s(z)", spells, 15)
        terms = large.test_terms().set_index("term")
        found.append([px.likelihood_ratio_test(small, large)["p_value"], terms["p_value"]["s(z)"]])
    assert all(stats.kstest(each, "uniform").pvalue > 0.01 for each in np.transpose(found))
    spells = weibull(rng, 1000, 2.2)
    assert px.likelihood_ratio_test(fit("s(time) + g", spells), fit("s(time, by=g)", spells))["p_value"] < 1e-3


def test_a_frailty_is_tested_on_its_boundary():
    data = px.datasets.load_cgd()
    spells = px.from_recurrent(data, start="tstart", stop="tstop", event="status")
    found = px.likelihood_ratio_test(fit("treat", spells), fit("treat + re(id)", spells))
    assert found["df"] == 0.5
    assert 0.5 < found["p_value"] / (stats.chi2.sf(found["lr_statistic"], 1) / 2) < 1
    assert found["p_value"] < 0.01
    beside = px.likelihood_ratio_test(fit("re(id)", spells), larger := fit("treat + re(id)", spells))
    assert beside["df"] == 1
    assert_allclose(beside["lr_statistic"], larger.summary()["z"].iloc[-1] ** 2, rtol=0.15)


@pytest.mark.parametrize("counts", [[460, 500, 505, 535], [470, 540, 480, 530, 455, 525, 500, 490, 545, 465]])
def test_a_variance_of_few_equal_centres_has_the_p_value_of_their_chi_square(counts):
    centre = np.repeat(np.arange(len(counts)), counts)
    frame = pd.DataFrame({"t": 1 / np.array(counts)[centre], "e": 1, "centre": centre})  # each has an exposure of 1
    spells = px.from_competing_risks(frame, time="t", event="e", censored=[])
    found = px.likelihood_ratio_test(*(fit(formula, spells, 1, step=0) for formula in ("1", "re(centre)")))
    assert_allclose(found["p_value"], stats.chisquare(counts).pvalue, rtol=0.1)


@pytest.mark.parametrize("cluster", [False, True])
def test_terms_agree_with_statsmodels(cluster):
    model = fit("time + x + g", cluster=cluster)
    names = model.results_.params.index
    for row in model.test_terms().itertuples():
        chosen = names.str.startswith(f"transition[{row.transition}]:{row.term}")
        expected = model.results_.wald_test(np.eye(len(names))[chosen], scalar=True)
        df, p_value = chosen.sum(), expected.pvalue
        if cluster:  # corrected for small samples, with an intercept, x and two levels of g
            n, effective = model.fitted_.source.fits[0].subjects[model.fitted_.spec.labels.index(row.transition)]
            p_value = stats.f.sf(expected.statistic * (n - 4) / n / df, df, effective)
        assert_allclose([row.statistic, row.df, row.p_value], [expected.statistic, df, p_value], 1e-6)


def test_a_term_is_tested_as_it_was_written():
    model = fit("g * year", SPELLS.assign(year=2000 + SPELLS["x"] / 10))
    summary, tests = model.summary().query("term == 'year'"), model.test_terms().query("term == 'year'")
    assert_allclose(tests["statistic"], summary["z"] ** 2, rtol=1e-5)


def test_a_stacked_term_is_tested_in_each_transition():
    apart = fit("x").test_terms()
    stacked = fit("transition + transition:x").test_terms()
    assert stacked["transition"].tolist() == [*apart["transition"], "all"]
    assert_allclose(stacked["statistic"][:4], apart["statistic"], rtol=1e-6)


def test_proportionality_agrees_with_cox_zph():
    read, data = px.from_competing_risks, px.datasets
    cases = {
        "mgus2": ("age + sex + hgb", read(data.load_mgus2().dropna(subset="hgb"), time="futime", event="death")),
        "heart": ("age + year + surgery", read(data.load_heart(), time="stop", event="event", entry="start")),
        "ebmt4": ("year + agecl + proph + match", quietly(read, data.load_ebmt4(), time="srv", event="srv.s")),
        "abortion": ("group", read(data.load_abortion(), time="exit", event="cause", entry="entry", censored=[1, 2])),
        "prothr": ("treat", prothr()),
    }
    for case, (terms, spells) in cases.items():
        expected = reference("zph").loc[lambda d, case=case: d["case"].str.startswith(case)]
        found = fit(f"interval + {terms}", spells, 60, step=0).test_proportionality(spells)
        assert (found["p_value"] < 0.05).tolist() == (expected["p_value"] < 0.05).tolist()
        assert_allclose(found["df"], expected["df"])
        assert_allclose(found["statistic"], expected["statistic"], rtol=0.15, atol=0.15)


def test_proportionality_in_steps_is_the_score_test_of_a_complementary_log_log_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    step = np.ceil(rng.exponential(np.exp(-0.6 * x)))
    frame = pd.DataFrame({"t": step.clip(max=2), "e": (step <= 2) * 1, "x": x})
    spells = px.from_competing_risks(frame, time="t", event="e")
    found = fit("interval + x", spells, [0, 1, 2], step=1).test_proportionality(spells)

    rows, second = np.r_[0:500, np.flatnonzero(step > 1)], np.arange(500 + (step > 1).sum()) >= 500
    X = np.column_stack([np.ones(len(rows)), second, x[rows], x[rows] * second])
    y, family = (step[rows] == 1 + second) * 1, sm.families.Binomial(sm.families.links.CLogLog())
    wider, at = sm.GLM(y, X, family), np.append(sm.GLM(y, X[:, :3], family).fit(tol=1e-12).params, 0)
    assert_allclose(found["statistic"], wider.score(at) @ np.linalg.solve(-wider.hessian(at), wider.score(at)), 1e-4)


def test_proportionality_leaves_out_what_varies_and_needs_the_same_spells():
    model = fit("time * g + x")
    assert model.test_proportionality(SPELLS)["term"].unique().tolist() == ["x", "global"]
    shifted = SPELLS.assign(x=1000 * SPELLS["x"] + 2000)
    assert_allclose(
        fit("time * g + x", shifted).test_proportionality(shifted)["statistic"],
        model.test_proportionality(SPELLS)["statistic"],
        rtol=1e-5,
    )
    with pytest.raises(px.DataError, match="not the spells"):
        model.test_proportionality(SPELLS[SPELLS["id"] < 200])


def test_times_in_steps():
    rng, x = np.random.default_rng(0), np.arange(4000) % 2
    times = np.ceil(rng.exponential(1 / (0.8 + 0.8 * x)))
    frame = pd.DataFrame({"t": times.clip(max=2), "e": (times <= 2) * 1, "x": x})
    spells = px.from_competing_risks(frame, time="t", event="e")
    small, large = (fit(each, spells, step=1) for each in ("interval + x", "interval * x"))
    expected = px.likelihood_ratio_test(small, large)["lr_statistic"]
    assert_allclose(small.test_proportionality(spells)["statistic"], expected, rtol=0.1)
    assert_allclose(large.test_terms()["statistic"].iloc[-1], expected, rtol=0.1)
    assert abs(small.residuals(spells)["residual"].sum()) < 1e-4


def test_residuals_equal_sums_over_the_table():
    model = fit("interval + x", cluster=True)
    table = model.expander_.transform(SPELLS)
    slopes = model.summary().query("term == 'x'")["estimate"].to_numpy()
    table["risk"] = table["exposure"] * np.exp(table["x"] * slopes[table["transition"].cat.codes])
    table["moment"] = table["risk"] * table["x"]
    cells = table.groupby(["transition", "interval"], observed=True)[["event", "risk", "moment"]].transform("sum")
    table["martingale"] = table["event"] - table["risk"] * cells["event"] / cells["risk"]
    table["score"] = table["martingale"] * (table["x"] - cells["moment"] / cells["risk"])
    expected = table.groupby(["transition", "id"], observed=True)[["martingale", "score"]].sum()
    for kind in expected:
        found = model.residuals(SPELLS, kind).set_index(["transition", "id"])["residual"]
        assert found.index.equals(expected.index)
        assert_allclose(found, expected[kind], atol=1e-7)
    with pytest.raises(px.DataError, match="martingale"):
        model.residuals(SPELLS, "deviance")
