import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import norm
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import pexreduce as px


def recurrent(n, rate, sd):
    """Return the spells of subjects who are followed for a unit of time, and each one's count and covariate."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    counts = rng.poisson(rate * np.exp(0.3 * x + sd * rng.normal(size=n)))
    ids = np.repeat(np.arange(n), counts)
    rows = pd.DataFrame({"id": np.r_[ids, 0:n], "stop": np.r_[rng.random(len(ids)), np.ones(n)]})
    rows = rows.sort_values(["id", "stop"])
    rows = rows.assign(event=rows["stop"] < 1, start=rows.groupby("id")["stop"].shift(fill_value=0), x=x[rows["id"]])
    return px.from_recurrent(rows, start="start", stop="stop", event="event"), counts, x


def fit(spells, **options):
    return px.HazardModel(px.GLM("x + re(id)", **options), px.Expander([0, 1])).fit(spells)


@pytest.mark.parametrize(("rate", "sd"), [(1.5, 1), (0.15, 1), (0.3, 1.6), (5, 0.3)])
def test_the_fit_maximises_the_exact_marginal_likelihood(rate, sd):
    spells, counts, x = recurrent(1000, rate, sd)
    model, z = fit(spells), np.linspace(-6, 6, 241)

    def log_likelihood(parameters):
        log_rate = (parameters[0] + parameters[1] * x)[:, None] + parameters[2] * z
        return logsumexp(counts[:, None] * log_rate - np.exp(log_rate) + norm.logpdf(z), axis=1, b=z[1] - z[0]).sum()

    found = np.r_[model.summary()["estimate"], model.smooth_summary()["sd"]]
    score, covariance = (
        approx_fprime(found, log_likelihood, centered=True),
        np.linalg.inv(-approx_hess(found, log_likelihood)),
    )
    se = np.sqrt(covariance.diagonal())
    assert_allclose(score[:2] * se[:2], 0, atol=0.01)
    assert_allclose(covariance @ score / se, 0, atol=0.1)  # REML's variance is a little larger
    assert_allclose(model.summary()["se"], se[:2], rtol=0.01)
    assert_allclose(fit(spells, cluster=True).summary()["se"], se[:2], rtol=0.1)


def test_a_case_weight_repeats_a_subject_with_a_frailty_of_its_own():
    spells, _, _ = recurrent(300, 1, 0.8)
    twice = spells["id"] % 3 == 0
    weighted = fit(spells.assign(case_weight=1.0 + twice))
    repeated = fit(pd.concat([spells, spells[twice].assign(id=lambda frame: frame["id"] + 1000)]))
    assert_allclose(weighted.summary()["estimate"], repeated.summary()["estimate"], rtol=1e-5)
    assert_allclose(weighted.smooth_summary()["sd"], repeated.smooth_summary()["sd"], rtol=1e-5)


def test_few_levels_with_many_events_give_the_reml_of_a_linear_model():
    spells, counts, x = recurrent(5, 2000, 0.5)
    residuals = np.log(counts) - np.polyval(np.polyfit(x, np.log(counts), 1), x)
    assert_allclose(fit(spells).smooth_summary()["sd"], np.sqrt(residuals @ residuals / 3), rtol=0.01)
