"""The score test of proportional hazards (Grambsch and Therneau), as in R's cox.zph.

Each term x gets a companion x g(t), where g is the share of subjects who would have made the transition by time t at
its crude rates. The test is that the companion's coefficients are 0. It needs the score and the information of the
wider model at the fit, and no second fit.

With few events for its coefficients the statistic runs high, so its p-value is taken after a Bartlett factor. In steps,
each of the fit's degrees of freedom also shrinks the binomial variances, and counts again by the chance in a step.
A sandwich needs no F here, as it does for Wald's test: a large score inflates its own variance.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import Parts
from pexreduce.core.counting import ratio
from pexreduce.core.spec import CLOCK_COLUMNS
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError
from pexreduce.learners.diagnostics.quadratic_forms import WorkingModel, bartlett_factor
from pexreduce.learners.diagnostics.term_tests import TEST_COLUMNS, by_transition
from pexreduce.learners.excess import likelihoods_of
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.learners.glm.sandwich import score_variance
from pexreduce.learners.grouped_likelihood import GroupedLikelihood
from pexreduce.regression.design import Design
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.estimability import independent_columns
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.formula import Factor, Term, term_name, variables_of
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort
from pexreduce.table.totals import cell_totals, mean_weight

_TREND = Factor("g(t)", "transform", ("transition", "interval"))


@dataclass(frozen=True, eq=False)
class _Trend(Encoder):
    values: pd.DataFrame  # g, by the transition's label and the interval

    def names(self, reduced: bool) -> list[str]:
        return [_TREND.name]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        transition = self.values.index.get_indexer(frame["transition"])
        return np.asarray(self.values.to_numpy()[transition, frame["interval"].to_numpy(dtype=int)])[:, None]


def proportionality_tests(fit: FittedGLM, cohorts: Parts[Cohort], rates: Rates) -> pd.DataFrame:
    """Test each term whose effect the formula holds constant, and then all of them together.

    `rates` are those of the whole model, which share the steps of times in steps.
    """
    spec = fit.estimates[0].design.spec
    if not np.isclose(scale := fit.mean_weight / mean_weight(cohorts), 1):  # the fit scaled small weights up
        cohorts = cohorts.map(lambda cohort: replace(cohort, weight=cohort.weights * scale)).keep()
    totals = np.asarray(sum(cohorts.gather(cell_totals)))
    events, exposure = totals.reshape(2, len(spec.transitions), spec.n_intervals, -1).sum(axis=3)
    crude = ratio(events, exposure)
    hazards, chances = crude * np.diff(spec.cuts), -np.expm1(-crude * (spec.steps.size if spec.steps else 0))
    trend = _Trend(pd.DataFrame(-np.expm1(hazards / 2 - hazards.cumsum(axis=1)), spec.labels))

    rows = []
    for estimate in fit.estimates:
        own = estimate.transitions
        same = np.isclose([events[own].sum(), exposure[own].sum()], estimate.totals, rtol=1e-6)
        if not (same[0] or spec.background) or not (same[1] or spec.steps):  # which estimate these two
            raise DataError("These are not the spells that the model was fitted to. Pass those.")
        if terms := _constant_terms(estimate.design):
            wider, score = _widened(estimate, terms, trend, cohorts, rates)
            meat = None if fit.robust is None else score_variance(cohorts, [wider])
            chance = np.sum(events[own] * chances[own]) / max(events[own].sum(), 1)
            factor = bartlett_factor([estimate], chance * (estimate.edf - estimate.freedom[-1]), fit.mean_weight)
            companions = {term_name(term): wider.design.terms[*term, _TREND] for term in terms}
            companions["global"] = np.concatenate(list(companions.values()))
            is_companion = np.isin(np.arange(len(score)), companions["global"])
            for name, columns in companions.items():
                for label, tested in by_transition(wider, columns):
                    kept = _estimable(wider, tested | ~is_companion)
                    model = WorkingModel.of(replace(wider, fitted=kept), score, meat, kept)
                    hypothesis = np.eye(kept.sum())[:, ~tested[kept]]
                    rows.append((label, name, *model.test(hypothesis, factor)))
    return pd.DataFrame(rows, columns=TEST_COLUMNS)


def _constant_terms(design: Design) -> list[Term]:
    """List the fixed terms in covariates, other than those that the formula lets vary with a clock."""
    with_clocks = [
        {each.name for factor in term for each in (factor, *factor.margins)}
        for term in design.terms
        if set(variables_of([term])) & set(CLOCK_COLUMNS)
    ]
    return [
        term
        for term in design.terms
        if not all(factor.is_by_cell for factor in term)
        and not any(factor.kind in ("random", "offset") for factor in term)
        and not any({factor.name for factor in term} <= each for each in with_clocks)
    ]


def _widened(
    estimate: Estimate, terms: list[Term], trend: _Trend, cohorts: Parts[Cohort], rates: Rates
) -> tuple[Estimate, FloatArray]:
    """Add the companions with coefficients of 0. Return that estimate and its score.

    The baseline gets a companion too, which is not tested, so that the origin of a covariate does not matter.
    """
    old = estimate.design
    baselines = dict.fromkeys([(), *(tuple(factor for factor in term if factor.is_by_cell) for term in terms)])
    design = old.extended([(*term, _TREND) for term in (*baselines, *terms)], {_TREND: trend})
    more = (0, len(design) - len(old))
    coefficients = np.pad(estimate.coefficients, more)
    (likelihood,) = likelihoods_of(design, cohorts, [estimate.transitions])
    parameters = coefficients, estimate.frailties
    if old.spec.is_exact:
        here = likelihood.derivatives(*parameters)
    else:
        here = GroupedLikelihood(cohorts, [likelihood], rates)([parameters])
    absorbed = here.cross / (here.level_information + estimate.level_prior)[:, None]
    information = here.information - here.cross.T @ absorbed
    wider = replace(
        estimate,
        design=design,
        coefficients=coefficients,
        fitted=np.pad(estimate.fitted, more, constant_values=True),
        eventless=np.pad(estimate.eventless, more),
        information=information,
        penalty=np.pad(estimate.penalty, more),
        absorbed=absorbed,
    )
    return wider, here.score


def _estimable(estimate: Estimate, candidates: BoolArray) -> BoolArray:
    """Keep the candidates that have events behind them, and that earlier columns do not span."""
    information = estimate.information.diagonal()
    candidates = candidates & estimate.fitted & (information > 1e-40 * information.max())
    return independent_columns(estimate.information + estimate.penalty, candidates)[0]
