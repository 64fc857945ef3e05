"""The GLM that boosting starts from. Trees are slow to learn lines, smooth curves and products; this is not."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from operator import attrgetter

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce._runtime.caching import cached
from pexreduce._runtime.threads import in_threads
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.learners.boosting.products import Products
from pexreduce.learners.thinning import Rows
from pexreduce.regression.design import Design
from pexreduce.regression.formula import Term
from pexreduce.regression.newton import Estimate

_TOGETHER = 32_768  # subjects whose columns stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Start:
    """A fitted starting model for each transition."""

    estimates: Mapping[int, Estimate]

    @property
    def n_cells(self) -> int:
        """The number of cells."""
        return next(iter(self.estimates.values())).design.spec.n_cells

    def features(self, profiles: pd.DataFrame) -> FloatArray:
        """Encode subjects for all transitions. Any products come last, and only some designs read them."""
        design = max((each.design for each in self.estimates.values()), key=attrgetter("n_features"))
        if len(profiles) <= _TOGETHER:
            return design.features(profiles)
        features = np.empty((len(profiles), design.n_features), order="F")

        def encode(first: int) -> None:
            features[first : first + _TOGETHER] = design.features(profiles.iloc[first : first + _TOGETHER])

        in_threads(encode, range(0, len(profiles), _TOGETHER))
        return features

    def log_rates(self, features: FloatArray, transition: int) -> tuple[FloatArray, FloatArray]:
        """Return the factors of a transition's log-rates: (cells, rank) and (rank, subjects)."""
        return _factors(self.estimates[transition].design, features, self._effects[transition])

    @cached
    def _effects(self) -> dict[int, tuple[FloatArray, FloatArray]]:
        return {k: each.design.effects(k, each.coefficients[None]) for k, each in self.estimates.items()}

    def held_out_shifts(
        self, features: FloatArray, rows: Rows, residuals: FloatArray, folds: Sequence[BoolArray]
    ) -> FloatArray:
        """Return how each row's log-rate changes if a fold is left out of this fit, by one Newton step: (folds, rows).

        The coefficients change by -V U, with V their covariance and U the score that is lost with the fold. Without
        this, the folds' residuals would mirror each other, and every tree would seem to do harm.
        """
        shifts = np.zeros((len(folds), len(rows)))
        for transition in np.unique(rows.transition):
            estimate, own = self.estimates[transition], np.flatnonzero(rows.transition == transition)
            columns = estimate.design.slices[transition]
            spell, cell = rows.spell[own], rows.cell[own]
            for shift, fold in zip(shifts, folds, strict=True):
                share = fold.mean()
                lost = sparse.coo_array(
                    (residuals[own] * (fold[own] - share) / (1 - share), (cell, spell)),
                    (len(columns.by_cell), len(features)),
                )
                by_cell = np.column_stack([lost @ feature for feature in features.T])
                score = (columns.by_cell * by_cell[:, columns.feature]).sum(axis=0)
                change = estimate.design.effects(transition, -(estimate.covariance[:, columns.columns] @ score)[None])
                shift[own] = at_rows(_factors(estimate.design, features, change), cell, spell)
        return shifts

    def deviance_explained(self, transition: int) -> dict[str, float]:
        """Return each feature's Wald statistic, with half that of each product that it is in."""
        estimate, explained = self.estimates[transition], defaultdict[str, float](float)
        design, groups = estimate.design, defaultdict[tuple[str, ...], list[int]](list)
        for term, columns in design.terms.items():
            for column, owners in zip(columns, _owners(design, term), strict=False):
                groups[owners] += [column] if estimate.fitted[column] else []
        for owners, own in groups.items():
            values = estimate.coefficients[own]
            statistic = float(values @ np.linalg.pinv(estimate.covariance[np.ix_(own, own)]) @ values)
            for name in owners:
                explained[name] += statistic / len(owners)
        return explained


def _owners(design: Design, term: Term) -> Iterable[tuple[str, ...]]:
    """Name the features or the clock behind each column of a term."""
    if not term:
        return []
    if isinstance(encoder := design.encoders[term[0]], Products):
        return map(tuple, encoder.owners)
    return cycle((name,) for name in encoder.names(False))


def _factors(
    design: Design, features: FloatArray, effects: tuple[FloatArray, FloatArray]
) -> tuple[FloatArray, FloatArray]:
    fixed, varying = effects
    by_subject = np.vstack([features[:, : design.n_features] @ fixed[0], features.T[design.linked]])
    return np.column_stack([np.ones(varying.shape[2]), varying[0].T]), by_subject


def at_rows(factors: tuple[FloatArray, FloatArray], cell: IntArray, profile: IntArray) -> FloatArray:
    """Evaluate factored log-rates for pairs of a cell and a profile."""
    return np.asarray(
        sum(by_cell[cell] * by_profile[profile] for by_cell, by_profile in zip(factors[0].T, factors[1], strict=True))
    )
