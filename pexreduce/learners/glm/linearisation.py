"""A GLM's errors, for the delta method.

The errors are the rows of a square root of the coefficients' covariance. A frailty follows the coefficients, and has
an error of its own given them. There are too many of those for one direction each, so further errors flip a coin for
each level, as in Hutchinson's estimate of a trace. So do the errors of a model with very many coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.learners.glm.rows import Rows
from pexreduce.prediction.source import LIFT, Linearisation, Slopes
from pexreduce.regression.estimate import Estimate, boundary_changes

_MOST_ERRORS = 1000
_FRAILTY_ERRORS = 500


@dataclass(frozen=True, eq=False)
class GLMLinearisation(Linearisation):
    """Estimates, with where their coefficients lie among all, and the diagonal blocks of the covariance of all."""

    estimates: Sequence[Estimate]
    spans: Sequence[slice]
    covariances: Sequence[FloatArray]
    mean_weight: float

    @property
    def n_errors(self) -> int:
        return len(self._errors)

    @property
    def n_places(self) -> int:
        return len(self._lifts)

    def errors_of(self, transitions: Sequence[int]) -> IntArray:
        moves = np.zeros(self.n_errors, dtype=bool)
        for estimate, span in zip(self.estimates, self.spans, strict=True):
            if set(estimate.transitions) & set(transitions):
                moves |= self._errors[:, span].any(axis=1)
                moves[-_FRAILTY_ERRORS:] |= estimate.design.frailty is not None
        return np.flatnonzero(moves)

    def perturbed(
        self, profiles: pd.DataFrame, transitions: Sequence[int], errors: IntArray, size: float
    ) -> FloatArray:
        rates = self._empty(profiles, transitions, len(errors))
        for out, rows in zip(rates, Rows.of(self.estimates, profiles, transitions), strict=True):
            noise = 0.0 if rows.estimate.design.frailty is None else size * self._frailty_errors(rows)[errors]
            rows.rates(out, size * self._errors[errors, self.spans[rows.number]], noise)
            rows.mark_boundaries(out)
        return rates

    def lifted(self, profiles: pd.DataFrame, transitions: Sequence[int], places: range) -> FloatArray:
        rates = self._empty(profiles, transitions, len(places))
        for out, rows in zip(rates, Rows.of(self.estimates, profiles, transitions), strict=True):
            rows.rates(out, self._lifts[places.start : places.stop, self.spans[rows.number]])
            rows.mark_boundaries(out, LIFT)
        return rates

    @property
    def has_slopes(self) -> bool:
        return not any(each.design.is_mixed for each in self.estimates)

    def slopes(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> list[Slopes]:
        found = []
        for rows in Rows.of(self.estimates, profiles, transitions):
            design, errors, own = rows.estimate.design, self._errors[:, self.spans[rows.number]], None
            if (is_known := rows.level >= 0).any():
                own = self._frailty_errors(rows) - errors @ rows.estimate.absorbed[rows.level].T * is_known
            fixed, varying = design.effects(rows.transition, errors)
            found.append(Slopes(varying, rows.features[0, design.linked], fixed, rows.features[0], own))
        return found

    def _empty(self, profiles: pd.DataFrame, transitions: Sequence[int], n_sets: int) -> FloatArray:
        return np.empty((len(transitions), self.estimates[0].design.spec.n_cells, n_sets, len(profiles)))

    def _frailty_errors(self, rows: Rows) -> FloatArray:
        """Return how far each error moves each profile's frailty, given the coefficients: (errors, profiles)."""
        levels, level = np.unique(rows.level, return_inverse=True)
        coins = [np.random.default_rng([rows.number, each + 1]).choice([-1, 1], _FRAILTY_ERRORS) for each in levels]
        sizes = (levels >= 0) / np.sqrt(_FRAILTY_ERRORS * rows.estimate.level_precision[levels])
        return np.pad(np.transpose(coins) * sizes, [(self.n_errors - _FRAILTY_ERRORS, 0), (0, 0)])[:, level]

    @cached
    def _lifts(self) -> FloatArray:
        return boundary_changes(self.estimates, LIFT * self.mean_weight)

    @cached
    def _errors(self) -> FloatArray:
        """How far each error moves the coefficients: (errors, coefficients). Those of the frailties come last."""
        roots = block_diag(*map(_square_root, self.covariances))
        if len(roots) > _MOST_ERRORS:
            coins = np.random.default_rng(0).choice([-1, 1], (_MOST_ERRORS, len(roots)))
            roots = coins @ roots / np.sqrt(_MOST_ERRORS)
        has_frailty = any(each.design.frailty for each in self.estimates)
        return np.pad(roots, [(0, _FRAILTY_ERRORS * has_frailty), (0, 0)])


def _square_root(covariance: FloatArray) -> FloatArray:
    """Return rows whose outer products sum to the covariance, one for each coefficient that has a variance."""
    free = covariance.diagonal() > 0
    root, scale = np.zeros((free.sum(), len(free))), np.sqrt(covariance.diagonal()[free])
    values, vectors = np.linalg.eigh(covariance[np.ix_(free, free)] / np.outer(scale, scale))
    root[:, free] = (vectors * np.sqrt(values.clip(min=0))).T * scale
    return root
