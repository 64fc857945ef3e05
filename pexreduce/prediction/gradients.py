"""How far each of a fit's errors moves a result, by the chain rule from the solver's adjoint.

The adjoint gives ``G(e, c, i)``, the derivative of subject i's result by the log-rate of edge e in cell c. An error
moves that log-rate by ``sum_l varying_l(c) f_l(i) + sum_m fixed_m f_m(i) + own(i)``, as `Slopes` has it. So it moves
a mean with shares ``w_i`` by

    sum_e [ sum_l sum_c varying_l(c) (sum_i w_i f_l(i) G(e, c, i))
            + sum_i w_i (sum_m fixed_m f_m(i) + own(i)) (sum_c G(e, c, i)) ],

and the solver need only return the two inner sums.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pexreduce.core.types import FloatArray
from pexreduce.prediction.batch import Batch
from pexreduce.prediction.quantities import FEW_GROUPS
from pexreduce.prediction.source import Linearisation, Slopes, held_cells
from pexreduce.solvers.adjoint import Functional, gradient, gradient_sums
from pexreduce.solvers.graph import Graph
from pexreduce.solvers.schedule import Schedule

_BLOCK_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class _Term:
    """The slopes of one edge, and which of all the errors they belong to."""

    edge: int
    errors: slice
    slopes: Slopes


class _Problem(NamedTuple):
    """What the adjoint takes besides the rates."""

    graph: Graph
    functional: Functional
    tolerance: float
    root: int


def derivatives(batch: Batch, fits: Sequence[tuple[Sequence[int], Linearisation]]) -> FloatArray:
    """Differentiate the solution along each error of each fit: (errors, keys, times, columns)."""
    terms, n_errors = list(_terms(batch, fits)), sum(fit.n_errors for _, fit in fits)
    schedule = batch.schedule.with_unknown_as(0.0)  # the estimate has shown that it does not depend on them
    are_means = batch.shares is not None and batch.shares.shape[0] <= FEW_GROUPS
    n_columns, n_times = batch.estimate.shape[-1] if are_means else schedule.n_subjects, len(batch.quantity.times)
    by_root = []
    for root in range(len(batch.quantity.graph.roots)):
        graph, functional, to_keys = batch.quantity.expectations(root)
        found = np.zeros((n_errors, len(functional), n_columns))
        if len(functional):
            problem = _Problem(graph, functional, batch.quantity.tolerance, root)
            (_add_for_means if are_means else _add_for_subjects)(found, batch, schedule, problem, terms)
        by_root.append(to_keys @ found.reshape(n_errors, to_keys.shape[1], n_times * n_columns))
    values = np.hstack(by_root).reshape(n_errors, *batch.quantity.shape, n_columns)
    return values if are_means else batch.pool(values)


def _terms(batch: Batch, fits: Sequence[tuple[Sequence[int], Linearisation]]) -> Iterator[_Term]:
    predictor = batch.predictor
    cells = held_cells(predictor.spec) if predictor.condition.extrapolate else slice(None)
    for edges, profiles in predictor.by_summary(batch.profiles.features_of(batch.subjects)):
        first = 0
        for transitions, fit in fits:
            errors = slice(first, first := first + fit.n_errors)
            own = {edge: k for edge in edges if (k := predictor.graph.slots[edge].transition) in transitions}
            if own and profiles is not None:
                for edge, slopes in zip(own, fit.slopes(profiles, list(own.values())), strict=True):
                    yield _Term(edge, errors, slopes._replace(varying=slopes.varying[..., cells]))


def _add_for_means(found: FloatArray, batch: Batch, schedule: Schedule, problem: _Problem, terms: list[_Term]) -> None:
    """Add the derivatives of the groups' means to `found`: (errors, outputs, groups)."""
    assert batch.shares is not None
    (graph, functional, tolerance, root), shares = problem, batch.shares.toarray()
    distinct = {row.tobytes(): row for term in terms for row in term.slopes.linked}
    position = {key: number for number, key in enumerate(distinct)}
    if not distinct:
        return
    weights = np.concatenate([row * shares for row in distinct.values()])
    by_cell, by_subject = gradient_sums(graph, schedule, functional, tolerance, weights, root)
    by_cell = by_cell.reshape(*by_cell.shape[:2], batch.predictor.spec.n_cells, len(distinct), len(shares))

    for term in terms:
        slopes, linked = term.slopes, [position[row.tobytes()] for row in term.slopes.linked]
        found[term.errors] += np.tensordot(slopes.varying, by_cell[:, term.edge][:, :, linked], ([1, 2], [2, 1]))
        weighted = by_subject[:, term.edge, None] * shares  # (outputs, groups, subjects)
        found[term.errors] += np.tensordot(slopes.fixed, np.tensordot(slopes.features, weighted, (1, 2)), 1)
        if slopes.own is not None:
            found[term.errors] += np.tensordot(slopes.own, weighted, (1, 2))


def _add_for_subjects(
    found: FloatArray, batch: Batch, schedule: Schedule, problem: _Problem, terms: list[_Term]
) -> None:
    """Add the derivatives of each subject's results to `found`: (errors, outputs, subjects)."""
    graph, functional, tolerance, root = problem
    for block, own in schedule.blocks(_BLOCK_VALUES // (len(functional) * batch.predictor.values_per_subject)):
        by_rate = gradient(graph, own, functional, tolerance, root)
        by_rate = by_rate.reshape(*by_rate.shape[:2], -1, own.n_subjects)
        for term in terms:
            slopes, of_edge, out = term.slopes, by_rate[:, term.edge], found[term.errors, :, block]
            for varying, linked in zip(slopes.varying.swapaxes(0, 1), slopes.linked[:, block], strict=True):
                out += np.tensordot(varying, of_edge * linked, (1, 1))
            steady = slopes.fixed @ slopes.features[:, block] + (0 if slopes.own is None else slopes.own[:, block])
            out += steady[:, None] * of_edge.sum(axis=1)
