"""Choosing the terms of the starting model, and fitting it.

For each transition, with j the number of a clock's interval and x the features,

    log rate = a + s(j) + u_j + x'(b + d(j)) + sum over numbers i of g_i(x_i) + products of two features,

where s is a penalised spline, u_j a random effect (with a second variance for the axis's spikes), d a quadratic in j by
which the effects change over time, and g_i the curvature of a natural spline. All but a are shrunk by ridge penalties
that REML chooses.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce.core.spec import Spec
from pexreduce.learners.base import Task
from pexreduce.learners.boosting.bases import ByInterval, Curvature, Linear
from pexreduce.learners.boosting.keywords import Keywords
from pexreduce.learners.boosting.products import Candidates, Products
from pexreduce.learners.boosting.ranges import Range
from pexreduce.learners.boosting.start import Start
from pexreduce.learners.excess import likelihoods_of
from pexreduce.learners.grouped_likelihood import GroupedLikelihood
from pexreduce.learners.visit_likelihood import maximise_at_visits
from pexreduce.regression.design import Design
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.formula import Factor, Term
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.newton import Estimate, maximise
from pexreduce.regression.splines import Spline

_ENOUGH = 1e-2  # of gain in the log-likelihood; the trees do the rest
_ENOUGH_AT_VISITS = 0.5
_MOST_CURVES = 40
_TIME_BASIS = 12
_MOST_STEPS = 250
_SPIKE_SCALE = 10.0  # so that the search for their penalty begins with a wide prior
_MOST_VARYING_WORK = 5e9  # products in one pass; on more data, the trees find how effects change over time
_LINEAR = Factor("linear", "random", ("features",))
_PRODUCTS = Factor("products", "random", ("features",))
_VARYING = Factor("interval", "column", ("interval",))
_AT_SPIKES = Factor("at spikes", "column", ("interval",))
_OWN_PENALTY = Factor("own penalty", "column", ("interval",))


@dataclass(frozen=True, eq=False)
class StartTerms:
    """The terms of the starting model with their encodings, which depend on neither events nor exposure."""

    terms: list[Term]
    encoders: dict[Factor, Encoder]
    candidates: Candidates
    sample: pd.DataFrame

    @classmethod
    def of(cls, task: Task, sample: pd.DataFrame, ranges: Mapping[str, Range], keywords: Keywords) -> "StartTerms":
        """Leave out whatever could break a constraint."""
        constraints = keywords.constraints
        free = [name for name in sample if keywords.additive_start and name not in constraints.directions]
        encoders, multipliers = _clocks(task.spec), dict[Factor, Encoder]()
        additive = dict[Factor, Encoder]()
        if (linear := Linear.of(sample[free], ranges)).names(False):
            additive = _additive(linear, sample)
            multipliers = _multipliers(task, linear, n_curved=len(additive) - 1)
            if constraints.names_in_group(task.spec.axes[0].name):
                multipliers.pop(_VARYING, None)
                multipliers.pop(_AT_SPIKES, None)
        encoders |= additive | multipliers
        terms: list[Term] = [
            (),
            *((_LINEAR, factor) for factor in multipliers),
            *((factor,) for factor in encoders if factor.is_penalised),
        ]
        return cls(terms, encoders, Candidates.of({} if constraints.groups else additive, sample), sample)

    def fit(self, task: Task) -> Start:
        """Fit the additive model, and then again with the products that stand out."""
        estimates, scores = {}, {}
        for likelihood, estimate in _fit_each(task, self.terms, self.encoders):
            (transition,) = estimate.transitions
            estimates[transition], scores[transition] = estimate, self.candidates.scores(likelihood, estimate)
        pairs, concerned = self.candidates.choose(scores, sum(task.cohorts.gather(len)))
        if concerned:
            encoders = self.encoders | {_PRODUCTS: Products.of(self.candidates, pairs, self.sample)}
            refits = _fit_each(task.only(*concerned), [*self.terms, (_PRODUCTS,)], encoders)
            estimates |= {estimate.transitions[0]: estimate for _, estimate in refits}
        return Start(estimates)


def refit_start(task: Task, previous: Start) -> Start:
    """Continue an earlier fit, with the same terms, on other events and exposure or on the task's visits."""
    likelihoods = _likelihoods(task, previous)
    if task.visits is None:
        estimates = [
            maximise(each, task.totals[:, each.transitions], _ENOUGH, previous.estimates[each.transitions[0]])
            for each in likelihoods
        ]
    else:  # taking turns would be slow, since visits hide much
        estimates = maximise_at_visits(task, likelihoods, _ENOUGH_AT_VISITS, with_errors=False)[0]
    return Start({each.transitions[0]: each for each in estimates})


def settle_start(task: Task, previous: Start) -> tuple[Task, Start]:
    """Move a fit to the task's exposure on to the one for times in steps, and return the exposure that it expects."""
    likelihoods = _likelihoods(task, previous)
    grouped = GroupedLikelihood(task.cohorts, likelihoods, task.rival_rates)
    estimates = grouped.approach([previous.estimates[each.transitions[0]] for each in likelihoods])
    return task.with_cohorts(grouped.expected(estimates)), Start({each.transitions[0]: each for each in estimates})


def _likelihoods(task: Task, start: Start) -> list[Likelihood]:
    likelihoods = list[Likelihood]()
    for design in dict.fromkeys(each.design for each in start.estimates.values()):
        models = [[k] for k, each in start.estimates.items() if each.design is design]
        likelihoods += likelihoods_of(design, task.cohorts, models)
    return likelihoods


def _clocks(spec: Spec) -> dict[Factor, Encoder]:
    encoders: dict[Factor, Encoder] = {}
    for name, axis in zip(spec.cell_frame, spec.axes, strict=False):
        numbers = np.arange(float(axis.n_intervals))
        if len(numbers) > 1:
            basis = Spline.of(numbers, _TIME_BASIS)(numbers)
            encoders[Factor(name, "smooth", (name,))] = ByInterval(name, basis, n_unpenalised=0)
        if 2 < len(numbers) <= _MOST_STEPS:
            encoders[Factor(name, "random", (name,))] = ByInterval(name, np.eye(len(numbers)), n_unpenalised=0)
        if axis.spikes:
            basis = _SPIKE_SCALE * np.equal.outer(numbers, axis.spikes)
            encoders[Factor(f"{name} spikes", "random", (name,))] = ByInterval(name, basis, n_unpenalised=0)
    return encoders


def _additive(linear: Linear, sample: pd.DataFrame) -> dict[Factor, Encoder]:
    curved = [each for each in linear.numbers if len(pd.unique(each(sample))) > 5]
    curved = curved if len(curved) <= _MOST_CURVES else []
    curves = {Factor(each.name, "smooth", (each.name,)): Curvature.of(each, sample) for each in curved}
    return {_LINEAR: linear, **curves}


def _multipliers(task: Task, linear: Linear, n_curved: int) -> dict[Factor, Encoder]:
    """Return the functions of time by which the linear terms are multiplied."""
    spec, width, encoders = task.spec, len(linear.names(False)), dict[Factor, Encoder]()
    work = sum(task.cohorts.gather(len)) * spec.n_cells * width * (width + 2 * n_curved)
    if spec.n_intervals > 2 and width <= _MOST_CURVES and work < _MOST_VARYING_WORK:
        place = np.linspace(-1, 1, spec.n_intervals)
        encoders[_VARYING] = ByInterval("interval", np.column_stack([place, 0.75 * place**2 - 0.25]))
        if spikes := spec.axes[0].spikes:  # what makes a spike seldom depends on the features as the rest does
            at_spike = np.isin(np.arange(spec.n_intervals), spikes)[:, None] * 1.0
            encoders[_AT_SPIKES] = ByInterval("interval", at_spike)
    if 1 < width <= _MOST_CURVES:  # each term again, with its own penalty, so that a few strong ones stand out
        encoders[_OWN_PENALTY] = ByInterval("interval", np.ones((spec.n_intervals, 1)))
    return encoders


def _fit_each(task: Task, terms: list[Term], encoders: dict[Factor, Encoder]) -> Iterator[tuple[Likelihood, Estimate]]:
    spec = task.spec
    for state in np.unique(spec.sources[list(task.transitions)]):
        exits = [each for each in task.transitions if spec.sources[each] == state]
        design = Design(spec, exits, terms, encoders)
        for term, columns in design.terms.items():
            if _OWN_PENALTY in term:
                design.split_penalty(list(columns[:, None]))
            elif term and isinstance(products := encoders[term[0]], Products):
                design.split_penalty([columns[group] for group in products.groups])
        for likelihood in likelihoods_of(design, task.cohorts, [[each] for each in exits]):
            yield likelihood, maximise(likelihood, task.totals[:, likelihood.transitions], _ENOUGH)
