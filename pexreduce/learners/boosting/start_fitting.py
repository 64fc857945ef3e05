"""Choosing the terms of the starting model, and fitting it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from pexreduce.core.spec import Spec
from pexreduce.learners.base import Task
from pexreduce.learners.boosting.bases import Bends, ByInterval, Lines
from pexreduce.learners.boosting.products import Candidates, Products
from pexreduce.learners.boosting.start import Start
from pexreduce.regression.blocks import Blocks
from pexreduce.regression.design import Design
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.formula import Factor, Term
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.newton import Estimate, maximise
from pexreduce.regression.splines import Spline
from pexreduce.table.cohort import Cohort

_SAMPLE = 20_000
_MOST_CURVES = 40
_TIME_BASIS = 12
_MOST_STEPS = 250
_MOST_DRIFT_WORK = 5e9  # products in one pass; on more data, the trees find the drift
_LINES = Factor("lines", "random", ("features",))
_PRODUCTS = Factor("products", "random", ("features",))
_DRIFT = Factor("interval", "column", ("interval",))
_OWN_PENALTY = Factor("own penalty", "column", ("interval",))


def sample_features(task: Task) -> pd.DataFrame:
    """Return the features of evenly spaced spells."""
    step = 1 + sum(task.cohorts.gather(len)) // _SAMPLE

    def of_part(cohort: Cohort) -> pd.DataFrame:
        return cohort.covariates[list(task.features)].iloc[::step]

    return pd.concat(task.cohorts.gather(of_part), ignore_index=True)


def fit_start(task: Task, sample: pd.DataFrame, with_features: bool, with_products: bool) -> Start:
    """Fit smooth clocks and, if asked, shrunken effects of the features and their products, for each transition."""
    encoders, terms = _clocks(task.spec), list[Term]()
    additive: dict[Factor, Encoder] = {}
    if with_features and (lines := Lines(task.spec.covariates, sample)).names(False):
        additive = _additive(lines, sample)
        multipliers = _multipliers(task, lines, n_curved=len(additive) - 1)
        terms = [(_LINES, factor) for factor in multipliers]
        encoders |= additive | multipliers
    terms = [(), *terms, *((factor,) for factor in encoders if factor.is_penalised)]

    estimates, scores = {}, {}
    candidates = Candidates(additive if with_products else {}, sample)
    for likelihood, estimate in _fit_each(task, terms, encoders):
        (transition,) = estimate.transitions
        estimates[transition], scores[transition] = estimate, candidates.scores(likelihood, estimate)
    pairs, concerned = candidates.choose(scores, sum(task.cohorts.gather(len)))
    if concerned:
        encoders = encoders | {_PRODUCTS: Products(candidates, pairs, sample)}
        refits = _fit_each(task.only(*concerned), [*terms, (_PRODUCTS,)], encoders)
        estimates |= {estimate.transitions[0]: estimate for _, estimate in refits}
    return Start(estimates)


def _clocks(spec: Spec) -> dict[Factor, Encoder]:
    encoders: dict[Factor, Encoder] = {}
    for name, axis in zip(spec.cell_frame, spec.axes, strict=False):
        numbers = np.arange(float(axis.n_intervals))
        if len(numbers) > 1:
            basis = Spline.of(numbers, _TIME_BASIS)(numbers)
            encoders[Factor(name, "smooth", (name,))] = ByInterval(name, basis, shrunk=True)
        if 2 < len(numbers) <= _MOST_STEPS:  # for spikes, such as those of scheduled visits
            encoders[Factor(name, "random", (name,))] = ByInterval(name, np.eye(len(numbers)), shrunk=True)
    return encoders


def _additive(lines: Lines, sample: pd.DataFrame) -> dict[Factor, Encoder]:
    curved = [name for name in lines.numbers if sample[name].nunique() > 5]
    curved = curved if len(curved) <= _MOST_CURVES else []
    return {_LINES: lines, **{Factor(name, "smooth", (name,)): Bends(lines, name, sample) for name in curved}}


def _multipliers(task: Task, lines: Lines, n_curved: int) -> dict[Factor, Encoder]:
    """Return the functions of time by which the lines are multiplied."""
    spec, width, encoders = task.spec, len(lines.names(False)), dict[Factor, Encoder]()
    work = sum(task.cohorts.gather(len)) * spec.n_cells * width * (width + 2 * n_curved)
    if spec.n_intervals > 2 and width <= _MOST_CURVES and work < _MOST_DRIFT_WORK:
        place = np.linspace(-1, 1, spec.n_intervals)
        encoders[_DRIFT] = ByInterval("interval", np.column_stack([place, 0.75 * place**2 - 0.25]), shrunk=False)
    if 1 < width <= _MOST_CURVES:  # each line again, with its own penalty, so that a few strong ones stand out
        encoders[_OWN_PENALTY] = ByInterval("interval", np.ones((spec.n_intervals, 1)), shrunk=False)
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
        blocks = task.cohorts.map(partial(Blocks, design=design)).keep()
        for each in exits:
            likelihood = Likelihood(design, blocks, [each])
            yield likelihood, maximise(likelihood, task.totals[:, [each]], enough=1e-2)
