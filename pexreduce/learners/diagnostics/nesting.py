"""Whether one GLM lies within another: whether the larger design spans each column of the smaller.

The designs are compared on every cell crossed with the covariates of some spells, which both fits keep. So it does not
matter how a term is written, or whether two columns of the data say the same.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import qr

from pexreduce._runtime.frames import side_by_side
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap_to
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, listing
from pexreduce.learners.diagnostics.quadratic_forms import random_columns
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.regression.blocks import with_transition
from pexreduce.regression.design import Design
from pexreduce.regression.estimate import Estimate

_MOST_VALUES = 4_000_000  # of the larger design, for one transition
_SAME_SPELLS = "Fit both to the same spells, with the same Expander."


class NotNestedError(DataError):
    """The first model does not lie within the second."""


def check_same_data(first: Sequence[FittedGLM], second: Sequence[FittedGLM]) -> None:
    """Refuse fits whose likelihoods are of different observations."""
    specs = [fits[0].estimates[0].design.spec for fits in (first, second)]
    labels = [
        {spec.labels[transition] for each in estimates_of(fits) for transition in each.transitions}
        for spec, fits in zip(specs, (first, second), strict=True)
    ]
    totals = [np.sum([each.totals for each in estimates_of(fits)], axis=0) for fits in (first, second)]
    n_compared = 1 if specs[0].steps else 2  # the exposure within a step is estimated
    if labels[0] != labels[1] or specs[0].steps != specs[1].steps:
        raise DataError(f"The models differ in their transitions or their step. {_SAME_SPELLS}")
    if not np.allclose(totals[0][:n_compared], totals[1][:n_compared], rtol=1e-9, atol=0):
        raise DataError(f"The models were fitted to different events or exposure. {_SAME_SPELLS}")
    backgrounds = [{spec.labels[transition]: name for transition, name in spec.background.items()} for spec in specs]
    if backgrounds[0] != backgrounds[1]:
        raise DataError("The models differ in background=, so neither lies within the other. Compare them by aic_.")


def estimates_of(fits: Sequence[FittedGLM]) -> list[Estimate]:
    return [estimate for fit in fits for estimate in fit.estimates]


def extra_variances(small: Sequence[FittedGLM], large: Sequence[FittedGLM]) -> list[FloatArray]:
    """Return the information on each level, for each random effect that only the larger model has."""
    inner, outer = _random_effects(small), _random_effects(large)
    if lacking := inner.keys() - outer:
        raise NotNestedError(f"only one has {listing(sorted(name for _, name in lacking))}")
    return [information for key, information in outer.items() if key not in inner]


def embedding(small: Sequence[FittedGLM], large: Sequence[FittedGLM]) -> FloatArray:
    """Return the matrix that turns the smaller model's coefficients into the larger's, random effects aside.

    A further, last column has the coefficients that make up for the difference of their offsets.
    """
    inner = estimates_of(small)
    spec = inner[0].design.spec
    firsts = np.cumsum([0, *(len(each.design) for each in inner)])
    number = {spec.labels[transition]: k for k, each in enumerate(inner) for transition in each.transitions}
    names = np.array([*(name for each in inner for name in each.design.names), "the difference of the offsets"])
    is_wanted = np.concatenate([(each.fitted | each.eventless) & ~random_columns(each.design) for each in inner])
    blocks = []
    for outer in estimates_of(large):
        design, spanning, spanned = outer.design, [], []
        cells = _enclosing_cells(spec, design.spec)
        for transition in outer.transitions:
            label = design.spec.labels[transition]
            own, k = spec.labels.index(label), number[label]
            frame = _covariates(small, large, label)
            cell, row = _pairs(frame, (design, transition, np.arange(len(cells))), (inner[k].design, own, cells))
            outer_rows = _rows(design, transition, frame, cell, row)
            inner_rows = _rows(inner[k].design, own, frame, cells[cell], row)
            spanning.append(outer_rows * ~(random_columns(design) | design.is_offset))
            spanned.append(np.zeros((len(cell), len(names))))
            spanned[-1][:, firsts[k] : firsts[k + 1]] = inner_rows * is_wanted[firsts[k] : firsts[k + 1]]
            difference = inner_rows @ inner[k].design.is_offset - outer_rows @ design.is_offset
            spanned[-1][:, -1] = difference * (np.abs(difference).max() > 1e-10)
        blocks.append(_solve(np.vstack(spanning), np.vstack(spanned), design.names, names))
    return np.vstack(blocks)


def _solve(spanning: FloatArray, spanned: FloatArray, outer_names: list[str], names: np.ndarray) -> FloatArray:
    """Write each column of `spanned` in those of `spanning`. Most are simply the column of the same name."""
    solution = np.zeros((spanning.shape[1], spanned.shape[1]))
    place = {name: column for column, name in enumerate(outer_names)}
    is_left = np.asarray(spanned.any(axis=0))
    for column in np.flatnonzero(is_left):
        if names[column] in place and np.array_equal(spanning[:, place[names[column]]], spanned[:, column]):
            solution[place[names[column]], column], is_left[column] = 1, False
    if is_left.any():
        left, norms = spanned[:, is_left], np.linalg.norm(spanning, axis=0).clip(min=1e-300)
        solution[:, is_left] = np.linalg.lstsq(spanning / norms, left, rcond=1e-12)[0] / norms[:, None]
        misses = np.abs(spanning @ solution[:, is_left] - left).max(axis=0)
        if (outside := misses > 1e-6 * np.ptp(left, axis=0) + 1e-11 * np.abs(left).max(axis=0)).any():
            raise NotNestedError(f"the larger cannot express {listing(names[is_left][outside], 3)}")
    return solution


def _random_effects(fits: Sequence[FittedGLM]) -> dict[tuple[str, str], FloatArray]:
    found = dict[tuple[str, str], FloatArray]()
    for estimate in estimates_of(fits):
        design, information = estimate.design, estimate.information.diagonal()
        found |= {(estimate.label, each.name): information[each.columns] for each in design.penalties if each.is_random}
        if design.frailty:
            found[estimate.label, design.frailty.factor.name] = estimate.level_precision - estimate.level_prior
    return found


def _enclosing_cells(small: Spec, large: Spec) -> IntArray:
    """Return the smaller model's cell that holds each of the larger's."""
    cells, axes = np.zeros(large.n_cells, dtype=int), {axis.name: axis for axis in large.axes}
    for axis in small.axes:
        finer = axes.get(axis.name)
        if finer is None or not np.isin(snap_to(axis.cuts[1:-1], finer.cuts), finer.cuts).all():
            raise NotNestedError(f"they differ in the clock or the cuts of {axis.name}")
        cells = cells * axis.n_intervals + np.searchsorted(axis.cuts[1:-1], large.cell_frame[axis.name])
    return cells


def _sample(fits: Sequence[FittedGLM], label: str) -> tuple[pd.DataFrame, dict[str, list[object]]]:
    """Return the sampled spells at risk of a transition, and the values too rare to be among them."""
    spec = fits[0].estimates[0].design.spec
    transition = spec.labels.index(label)
    fit = next(fit for fit in fits if any(transition in each.transitions for each in fit.estimates))
    if not fit.sample:
        raise DataError(
            "This test compares the two designs on some subjects' covariates, which a model that was loaded from a "
            "file does not hold. Fit it to the spells again."
        )
    frame, rare = fit.sample[spec.sources[transition]], dict[str, list[object]]()
    for name, column in frame.items():
        if (levels := spec.covariates[name].levels) is not None:
            rare[name] = list(levels.difference(column.unique(), sort=False))
        elif column.nunique() == 1:
            rare[name] = [each for each in fit.ranges[name] if each != column.iloc[0]]
    return frame, rare


def _splits(spec: Spec) -> tuple[dict[str, list[float]], list[float]]:
    """Return the edges and the ticks at which scales and lookups split the spells."""
    if spec.lexis is None:
        return {}, []
    edges = {name: each.tolist() for name, each in spec.lexis.edges.items()}
    return edges, spec.lexis.ticks.tolist() if spec.lexis.moving else []


def _covariates(small: Sequence[FittedGLM], large: Sequence[FittedGLM], label: str) -> pd.DataFrame:
    """Join the two samples of the same spells. Add a row for each rare value, so that no column seems constant."""
    (inner, inner_rare), (outer, outer_rare) = _sample(small, label), _sample(large, label)
    spec = small[0].estimates[0].design.spec
    if _splits(spec) != _splits(large[0].estimates[0].design.spec):  # so the rows do not pair: use the larger's alone
        if lacking := [name for name in inner if name not in outer]:
            raise NotNestedError(f"only one has {listing(lacking)}")
        if spec.lexis and spec.lexis.moving:  # whose values depend on the splits
            raise NotNestedError(f"they differ in the cuts of the time or of the scale {listing(spec.lexis.moving)}")
        ranges = [{name: ends for fit in fits for name, ends in fit.ranges.items()} for fits in (small, large)]
        changed = [name for name, ends in ranges[0].items() if ranges[1].get(name, ends) != ends]
        inner = outer
    elif len(inner) != len(outer):
        raise DataError(f"The models were fitted to different spells. {_SAME_SPELLS}")
    else:
        changed = [name for name in inner if name in outer and inner[name].tolist() != outer[name].tolist()]
    if changed:
        raise DataError(f"The models were fitted to different values of {listing(changed)}. {_SAME_SPELLS}")
    frame = inner.assign(**outer)
    rare = [(name, value) for name, values in (inner_rare | outer_rare).items() for value in values]
    return pd.concat(
        [frame, *(frame.head(1).assign(**{name: value}).astype(frame.dtypes) for name, value in rare)],
        ignore_index=True,
    )


def _pairs(frame: pd.DataFrame, *designs: tuple[Design, int, IntArray]) -> tuple[IntArray, IntArray]:
    """Cross cells with rows of covariates. Each design comes with a transition, and its own number for each cell.

    A column is a function of the cell times one of the row, so those cells and rows suffice that span the others.
    """
    cells: IntArray = np.arange(len(designs[0][2]))
    rows: IntArray = np.arange(len(frame))
    if not any(design.is_mixed for design, _, _ in designs):
        cells = _spanning_rows(np.hstack([design.slices[each].by_cell[own] for design, each, own in designs]))
        rows = _spanning_rows(np.hstack([design.features(frame) for design, _, _ in designs]))
    size, width = len(cells) * len(rows), len(designs[0][0])
    chosen = np.random.default_rng(0).choice(size, min(size, max(_MOST_VALUES // width, 4 * width)), replace=False)
    return cells[chosen // len(rows)], rows[chosen % len(rows)]


def _spanning_rows(matrix: FloatArray) -> IntArray:
    varying = matrix[:, np.ptp(matrix, axis=0) > 0]
    scaled = (varying - varying.mean(axis=0)) / np.ptp(varying, axis=0)
    triangle, order = qr(np.vstack([np.ones(len(matrix)), scaled.T]), mode="r", pivoting=True)
    return np.asarray(order[: np.sum(np.abs(triangle.diagonal()) > 1e-10)])


def _rows(design: Design, transition: int, frame: pd.DataFrame, cell: IntArray, row: IntArray) -> FloatArray:
    """Return the design matrix for these pairs of a cell and a row of covariates."""
    if design.is_mixed:
        table = side_by_side((design.spec.cell_frame, cell), (frame, row))
        features = design.features(with_transition(table, design.spec, transition))
    else:
        features = design.features(frame)[row]
    own, rows = design.slices[transition], np.zeros((len(cell), len(design)))
    rows[:, own.columns] = own.by_cell[cell] * features[:, own.feature]
    return rows
