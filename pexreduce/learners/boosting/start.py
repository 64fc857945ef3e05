"""The additive model that boosting starts from. Trees are slow to learn lines and smooth curves; this is not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce.learners.base import Task
from pexreduce.learners.boosting.bases import Bends, ByInterval, Lines
from pexreduce.learners.glm.blocks import Blocks
from pexreduce.learners.glm.design import Design, Penalty
from pexreduce.learners.glm.encoders import Encoder
from pexreduce.learners.glm.formula import Factor, Term
from pexreduce.learners.glm.likelihood import Likelihood
from pexreduce.learners.glm.newton import Estimate, maximise
from pexreduce.learners.glm.splines import Spline
from pexreduce.learners.rows import Rows
from pexreduce.table.cohort import Cohort
from pexreduce.types import BoolArray, FloatArray, IntArray

_SAMPLE = 20_000
_MOST_CURVES = 40
_TIME_BASIS = 12
_MOST_STEPS = 250
_MOST_DRIFT_WORK = 5e9  # products in one pass; on more data, the trees find the drift
_OWN_PENALTY = Factor("own penalty", "column", ("interval",))


@dataclass(frozen=True, eq=False)
class Start:
    """A fitted starting model for each transition."""

    estimates: Mapping[int, Estimate]

    @property
    def n_cells(self) -> int:
        """The number of cells."""
        return next(iter(self.estimates.values())).design.spec.n_cells

    def features(self, profiles: pd.DataFrame) -> FloatArray:
        """Encode subjects, alike for all transitions."""
        return next(iter(self.estimates.values())).design.features(profiles)

    def log_rates(self, features: FloatArray, transition: int) -> tuple[FloatArray, FloatArray]:
        """Return the factors of a transition's log-rates: (cells, rank) and (rank, subjects)."""
        estimate = self.estimates[transition]
        return _factors(estimate.design, transition, features, estimate.coefficients)

    def held_out_shifts(
        self, covariates: pd.DataFrame, rows: Rows, residuals: FloatArray, folds: Sequence[BoolArray]
    ) -> FloatArray:
        """Return how each row's log-rate changes if a fold is left out of this fit, by one Newton step: (folds, rows).

        Without it, the folds' residuals would mirror each other, and every tree would seem to do harm.
        """
        shifts, features = np.zeros((len(folds), len(rows))), self.features(covariates)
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
                score = (columns.by_cell * (lost @ features)[:, columns.feature]).sum(axis=0)
                shift[own] = at_rows(
                    _factors(estimate.design, transition, features, -estimate.covariance[:, columns.columns] @ score),
                    cell,
                    spell,
                )
        return shifts

    def deviance_explained(self, transition: int) -> dict[str, float]:
        """Return each feature's Wald statistic."""
        estimate, explained = self.estimates[transition], {}
        names = np.array(estimate.design.names, dtype=object)
        for term, columns in estimate.design.terms.items():
            if len(term) == 2:  # these count towards the feature
                names[columns] = [name.removesuffix(":interval") for name in names[columns]]
        for name in dict.fromkeys(names[1:]):
            own = np.flatnonzero((names == name) & estimate.fitted)
            values = estimate.coefficients[own]
            explained[name] = float(values @ np.linalg.pinv(estimate.covariance[np.ix_(own, own)]) @ values)
        return explained


def _factors(
    design: Design, transition: int, features: FloatArray, coefficients: FloatArray
) -> tuple[FloatArray, FloatArray]:
    fixed, varying = design.effects(transition, coefficients[None])
    return np.column_stack([np.ones(varying.shape[2]), varying[0].T]), np.vstack(
        [features @ fixed[0], features.T[design.linked]]
    )


def at_rows(factors: tuple[FloatArray, FloatArray], cell: IntArray, profile: IntArray) -> FloatArray:
    """Evaluate factored log-rates for pairs of a cell and a profile."""
    return np.asarray(
        sum(by_cell[cell] * by_profile[profile] for by_cell, by_profile in zip(factors[0].T, factors[1], strict=True))
    )


def sample_features(task: Task) -> pd.DataFrame:
    """Return the features of evenly spaced spells."""
    step = 1 + sum(task.cohorts.gather(len)) // _SAMPLE

    def of_part(cohort: Cohort) -> pd.DataFrame:
        return cohort.covariates[list(task.features)].iloc[::step]

    return pd.concat(task.cohorts.gather(of_part), ignore_index=True)


def fit_start(task: Task, sample: pd.DataFrame, with_features: bool) -> Start:
    """Fit smooth clocks and, if asked, shrunken additive effects that may drift over time, for each transition."""
    spec, encoders = task.spec, dict[Factor, Encoder]()
    for name, cuts in zip(spec.cell_frame, spec.clock_cuts.values(), strict=False):
        numbers = np.arange(len(cuts) - 1.0)
        if len(numbers) > 1:
            encoders[Factor(name, "smooth", (name,))] = ByInterval(
                name, Spline.of(numbers, _TIME_BASIS)(numbers), shrunk=True
            )
        if 2 < len(numbers) <= _MOST_STEPS:  # for spikes, such as those of scheduled visits
            encoders[Factor(name, "random", (name,))] = ByInterval(name, np.eye(len(numbers)), shrunk=True)
    terms: list[Term] = [()]
    if with_features and (lines := Lines(spec.covariates, sample)).names(False):
        encoders[straight := Factor("lines", "random", task.features)] = lines
        curved = [name for name in lines.numbers if sample[name].nunique() > 5]
        curved = curved if len(curved) <= _MOST_CURVES else []
        encoders |= {Factor(name, "smooth", (name,)): Bends(lines, name, sample) for name in curved}
        width = len(lines.names(False))
        work = sum(task.cohorts.gather(len)) * spec.n_cells * width * (width + 2 * len(curved))
        if spec.n_intervals > 2 and width <= _MOST_CURVES and work < _MOST_DRIFT_WORK:
            place = np.linspace(-1, 1, spec.n_intervals)
            encoders[drift := Factor("interval", "column", ("interval",))] = ByInterval(
                "interval", np.column_stack([place, 0.75 * place**2 - 0.25]), shrunk=False
            )
            terms.append((straight, drift))
        if 1 < width <= _MOST_CURVES:  # each line again, with its own penalty, so that a few strong ones stand out
            encoders[_OWN_PENALTY] = ByInterval("interval", np.ones((spec.n_intervals, 1)), shrunk=False)
            terms.append((straight, _OWN_PENALTY))
    terms += [(factor,) for factor in encoders if factor.is_penalised]

    estimates: dict[int, Estimate] = {}
    for state in np.unique(spec.sources[list(task.transitions)]):
        exits = [each for each in task.transitions if spec.sources[each] == state]
        design = Design(spec, exits, terms, encoders)
        for columns in (columns for term, columns in design.terms.items() if _OWN_PENALTY in term):
            design.penalties = [each for each in design.penalties if each.columns[0] not in columns]
            design.penalties += [Penalty("", each, each, True) for each in columns[:, None]]
        blocks = task.cohorts.map(partial(Blocks, design=design)).keep()
        estimates |= {
            each: maximise(Likelihood(design, blocks, [each]), task.totals[:, [each]], enough=1e-2) for each in exits
        }
    return Start(estimates)
