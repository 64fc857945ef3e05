"""Wald tests of a GLM's terms."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.learners.diagnostics.quadratic_forms import WorkingModel, covariate_freedom
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.regression.design import Design
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.formula import term_name

TEST_COLUMNS = ["transition", "term", "statistic", "df", "p_value"]


def term_tests(fit: FittedGLM) -> pd.DataFrame:
    """Test that each term is 0, given all the others. Coefficients without a finite estimate are not tested."""
    rows = []
    for number, estimate in enumerate(fit.estimates):
        is_plain = fit.robust is None and fit.joint is None
        model = WorkingModel.at_maximum(estimate, None if is_plain else fit.covariance(number))
        correction = _small_sample(fit, number)
        is_finite = ~estimate.eventless & (estimate.as_written().vanished == 0)
        for term, columns in estimate.design.terms.items():
            if term and not any(factor.kind in ("random", "offset") for factor in term):
                for label, own in by_transition(estimate, columns):
                    hypothesis = _without(estimate.design, (own | ~estimate.fitted) & is_finite)
                    rows.append((label, term_name(term), *model.test(hypothesis, *correction)))
    return pd.DataFrame(rows, columns=TEST_COLUMNS)


def _small_sample(fit: FittedGLM, number: int) -> tuple[float, float]:
    """Return the factor of an estimate's robust statistics, and the degrees of freedom of their F."""
    if fit.subjects is None:
        return 1.0, np.inf
    n_subjects, n_effective = fit.subjects[number]
    return max(1 - (1 + covariate_freedom(fit.estimates[number])) / max(n_subjects, 1), 0.0), n_effective


def _without(design: Design, is_zero: BoolArray) -> FloatArray:
    """Span the working coefficients at which some of the formula's own are 0."""
    hypothesis = np.eye(len(design))[:, ~is_zero]
    if design.written:
        rows = design.written[1][is_zero]
        hypothesis[is_zero] = -np.linalg.solve(rows[:, is_zero], rows[:, ~is_zero])
    return hypothesis


def by_transition(estimate: Estimate, columns: IntArray) -> Iterator[tuple[str, BoolArray]]:
    """Divide a term's columns among the transitions if each has its own, and otherwise keep them together."""
    design = estimate.design
    is_in_term = np.isin(np.arange(len(design)), columns)
    acts = np.zeros((len(estimate.transitions), len(design)), dtype=bool)
    for row, transition in zip(acts, estimate.transitions, strict=True):
        row[np.intersect1d(columns, design.slices[transition].columns)] = True
    if acts.any(axis=1).all() and acts.sum(axis=0).max() == 1:
        yield from zip((design.spec.labels[each] for each in estimate.transitions), acts, strict=True)
    else:
        yield estimate.label, is_in_term
