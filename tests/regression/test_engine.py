import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import minimize

import pexreduce as px
from pexreduce.regression.newton import maximise, maximise_jointly
from pexreduce.regression.objective import Derivatives
from pexreduce.regression.penalties import Penalty, PenaltyMatrices
from pexreduce.regression.reml import Quadratic
from tests.support import simulated


@pytest.fixture(scope="module")
def models():
    """The likelihood and the totals of each transition."""
    found = []

    class Spy(px.GLM):
        def prepare(self, task):
            found.append(super().prepare(task))
            return found[-1]

    spells = simulated().assign(centre=lambda frame: frame["id"] % 20)
    px.HazardModel(Spy("s(time) + s(x) + g + re(centre)"), px.Expander(8)).fit(spells)
    likelihoods = list(found[0].likelihoods(found[0].task.cohorts))
    return likelihoods, [found[0].task.totals[:, each.transitions] for each in likelihoods]


def test_overlapping_penalties_maximise_reml():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 6)
    rough = np.diff(np.eye(6), axis=0).T @ np.diff(np.eye(6), axis=0) + 0.01 * np.eye(6)
    matrices = [np.kron(rough, np.eye(6)), np.kron(np.eye(6), rough)]
    X = rng.normal(size=(60, 37))
    y = X @ np.r_[1, np.outer(np.sin(5 * grid), 1 + grid).ravel()] + rng.normal(size=60)
    columns = np.arange(1, 37)
    penalties = PenaltyMatrices.of([Penalty("", columns, columns, False, each) for each in matrices], np.ones(37, bool))
    local = Quadratic.of(X.T @ X, np.empty((0, 37)), np.empty(0), penalties, np.ones(2))

    def criterion(log_smoothness):
        penalty = np.tensordot(np.exp(log_smoothness), matrices, 1)
        total = X.T @ X + block_diag(0, penalty)
        return np.linalg.slogdet(total)[1] - np.linalg.slogdet(penalty)[1] - y @ X @ np.linalg.solve(total, X.T @ y)

    best = minimize(criterion, [0, 0], method="Nelder-Mead", options={"xatol": 1e-6}).x
    assert_allclose(local.tuned(np.zeros(37), X.T @ y, np.ones(2), 1e-8).smoothness, np.exp(best), rtol=1e-4)


def test_an_estimate_is_plain_data():
    def check(value):
        if isinstance(value, dict | list | tuple):
            for each in [*value, *(value.values() if isinstance(value, dict) else ())]:
                check(each)
        elif type(value).__module__.startswith("pexreduce."):
            check(vars(value))
        else:
            assert isinstance(
                value,
                str
                | int
                | float
                | None
                | np.generic
                | np.ndarray
                | np.dtype
                | pd.Index
                | pd.CategoricalDtype
                | pd.api.extensions.ExtensionArray,
            ), value

    formula = "s(time) + bs(z, df=4) + x + I(x**2) + C(g, contr.sum) + C(x > 2000) + re(id)"
    model = px.HazardModel(px.GLM(formula), px.Expander(4)).fit(simulated().eval("x = x + 2000"))
    check(pickle.loads(pickle.dumps(model.fitted_.source.fits[0].estimates)))


def test_a_joint_fit_of_independent_models_is_their_separate_fits(models):
    jointly, covariance = maximise_jointly(*models)
    apart = [maximise(*each) for each in zip(*models, strict=True)]
    for one, other in zip(jointly, apart, strict=True):
        assert_allclose(one.coefficients, other.coefficients, atol=1e-4)
        assert_allclose([one.edf, one.log_likelihood], [other.edf, other.log_likelihood], atol=1e-3)
    assert_allclose(covariance, block_diag(*(each.covariance for each in apart)), rtol=1e-3, atol=1e-4)


def test_a_fit_continues_from_an_earlier_one(models):
    likelihood, totals, calls = models[0][0], models[1][0], []

    def objective(parameters, known):
        calls.append(parameters)
        return likelihood.derivatives(*parameters[0])

    first = maximise(likelihood, totals)
    (again,), _ = maximise_jointly([likelihood], [totals], objective, previous=[first])
    assert len(calls) <= 2
    assert_allclose(again.coefficients, first.coefficients, atol=1e-5)


def test_an_objective_may_couple_the_models(models):
    likelihoods, totals = models[0][:2], models[1][:2]
    contrast = np.zeros(sum(len(each.design) for each in likelihoods))
    contrast[[0, len(likelihoods[0].design)]] = 1e3, -1e3  # ties the two intercepts together

    def objective(parameters, known):
        free = Derivatives.joined([each.derivatives(*at) for each, at in zip(likelihoods, parameters, strict=True)])
        gap = contrast @ np.concatenate([coefficients for coefficients, _ in parameters])
        return replace(
            free,
            log_likelihoods=free.log_likelihoods - gap**2 / 4,
            score=free.score - gap * contrast,
            information=free.information + np.outer(contrast, contrast),
        )

    (one, other), covariance = maximise_jointly(likelihoods, totals, objective)
    assert_allclose(one.coefficients[0], other.coefficients[0], atol=1e-3)
    assert_allclose(covariance[0, len(one.design)], one.covariance[0, 0], rtol=1e-3)
