"""A formula's design, with its knots, levels and working columns taken from the data."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from pexreduce.core.types import BoolArray
from pexreduce.errors import DataError, listing
from pexreduce.learners.base import Task
from pexreduce.learners.glm.table_sample import TableSample
from pexreduce.learners.glm.varying_effects import free_of_origins
from pexreduce.regression.design import Design, cell_table
from pexreduce.regression.encoders import Encoder, Levels, Number, Offset
from pexreduce.regression.formula import Factor, Term
from pexreduce.regression.lagged import Lagged
from pexreduce.regression.smooths import Smooth
from pexreduce.regression.tensors import Margin
from pexreduce.regression.transforms import Transform

Learned = Mapping[tuple[int, Factor], Transform]  # by transition


def freeze_design(
    task: Task, transitions: list[int], terms: list[Term], sampled: list[int], learned: Learned
) -> Design:
    """Make the design of some transitions from the rows of the `sampled` ones. Keep what an earlier fit `learned`."""
    sample = TableSample(task, sampled)
    freeze = partial(_encoder, task=task, transitions=transitions, sample=sample)
    encoders = {each: learned.get((transitions[0], each)) or freeze(each) for each in _parts(terms)}
    terms = free_of_origins(terms, encoders, sample)
    design = Design(task.spec, transitions, terms, {each: encoders[each] for each in _parts(terms)})
    if all(isinstance(each, Levels | Smooth | Margin) for each in design.encoders.values()):
        return design
    rows, exposed = sample.rows(terms, design.is_mixed), task.totals[1, transitions].ravel() > 0
    working = design.conditioned(rows, exposed)
    _check_precision(design, working, rows, exposed)
    return working


def _parts(terms: list[Term]) -> list[Factor]:
    return list(dict.fromkeys(part for term in terms for factor in term for part in factor.parts))


def _encoder(factor: Factor, task: Task, transitions: list[int], sample: TableSample) -> Encoder:
    spec, column = task.spec, factor.variables[0]
    if factor.kind == "random":
        if factor.code:
            raise DataError(f"{factor.name} needs a bare column. Compute it beforehand.")
        return Levels(factor, pd.Index(np.asarray(sample.distinct(factor)[0][column])))
    if factor.kind == "lagged":
        return Lagged.of(factor)
    inner: Encoder = Number(column)
    if not factor.code:
        dtype = cell_table(spec, transitions)[column].dtype if factor.is_by_cell else spec.covariates[column].dtype
        if isinstance(dtype, pd.CategoricalDtype):
            inner = Levels(Factor(column, "column", (column,)), dtype.categories)
    elif factor.is_by_cell and factor.code.startswith("C("):  # every cell is a level, also one without exposure
        inner = Transform.of(factor, cell_table(spec, transitions))
    else:
        inner = Transform.of(factor, sample.repeated(factor))
        own_states = spec.sources[sample.transitions]
        if "bs(" in factor.code and not factor.is_by_cell and np.setdiff1d(spec.sources, own_states).size:
            # Those in other states may come here.
            inner = inner.reaching(TableSample(task, list(range(len(spec.transitions)))).distinct(factor)[0])
    if factor.is_offset:
        return Offset(factor.name, inner)
    if factor.kind == "margin":
        return Margin.of(factor, inner, sample.distinct(factor)[0])
    if factor.kind != "smooth":
        return inner
    smooth = Smooth.of(factor, inner, sample.distinct(factor)[0])
    for position, axis in enumerate(spec.axes):
        if factor.variables == (axis.name,):
            totals = task.totals[:, transitions].reshape(2, len(transitions), spec.n_intervals, -1)
            clock = spec.cell_frame[[axis.name]].drop_duplicates()
            return smooth.with_spikes(clock, axis.spikes, totals.sum(axis=3 - position))
    return smooth


def _check_precision(design: Design, working: Design, rows: pd.DataFrame, exposed: BoolArray) -> None:
    """Refuse a power or product that rounding has wiped out, which shows in that it is aliased only far from 0."""
    if not (aliased := working.spanned_products()):
        return
    numbers = rows.select_dtypes("number").astype(float)
    far = numbers.loc[:, (numbers.mean().abs() > 100 * numbers.std()) & (numbers.std() > 0)]
    try:
        moved = design.conditioned(rows.assign(**(far - far.min() + far.std())), exposed)
    except DataError:  # a function such as bs() does not take the moved values
        return
    if aliased - moved.spanned_products():
        raise DataError(
            f"The values of {listing(far.columns)} lie so far from 0, for their spread, that rounding wipes out a "
            "power or product of them in the formula. Use poly() or center(), or subtract an origin from the column."
        )
