"""The additive model that boosting starts from. Trees are slow to learn lines and smooth curves; this is not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from pexreduce.covariates import Covariate
from pexreduce.learners.base import Task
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
_MOST_LEVELS = 30  # rarer ones are left to the trees
_MOST_CURVES = 40
_TIME_BASIS = 12
_MOST_STEPS = 250
_MOST_DRIFT_WORK = 5e9  # products in one pass; on more data, the trees find the drift
_OWN_PENALTY = Factor("own penalty", "column", ("interval",))


class _ByInterval(Encoder):
    """Functions of a clock's interval number, which is free of the unit and finest where events are dense."""

    def __init__(self, name: str, basis: FloatArray, shrunk: bool) -> None:
        self.name, self.basis, self.n_unpenalised = name, basis, 0 if shrunk else None

    def names(self, reduced: bool) -> list[str]:
        return [self.name] * self.basis.shape[1]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        return self.basis.take(np.asarray(frame[self.name].cat.codes), axis=0)


class _Lines(Encoder):
    """Every feature at once: numbers clipped and standardised, and indicators of common levels and of gaps."""

    n_unpenalised = 0

    def __init__(self, covariates: Mapping[str, Covariate], sample: pd.DataFrame) -> None:
        self.numbers: dict[str, tuple[float, float, float, float]] = {}
        self.levels: dict[str, np.ndarray] = {}
        self.gaps = [name for name in sample if sample[name].hasnans]
        for name, column in sample.items():
            if covariates[name].levels is not None:
                counts = np.bincount(column.cat.codes.astype(int) + 1, minlength=1)[1:]
                self.levels[name] = np.sort(
                    np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_LEVELS)]
                )
            elif len(values := as_floats(column.dropna())) and np.ptp(values):
                low, high = np.quantile(values, [0.002, 0.998])
                low, high = (low, high) if low < high else (values.min(), values.max())
                inside = values.clip(low, high)
                self.numbers[name] = low, high, inside.mean(), max(inside.std(), (high - low) / 10)

    def names(self, reduced: bool) -> list[str]:
        return [*self.numbers, *(name for name, levels in self.levels.items() for _ in levels), *self.gaps]

    def standardised(self, frame: pd.DataFrame, name: str) -> FloatArray:
        low, high, centre, scale = self.numbers[name]
        values = (as_floats(frame[name]).clip(low, high) - centre) / scale
        return np.where(np.isnan(values), 0, values) if frame[name].hasnans else values

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        return np.vstack(
            [
                *(self.standardised(frame, name) for name in self.numbers),
                *(np.equal.outer(levels, frame[name].cat.codes.to_numpy()) for name, levels in self.levels.items()),
                *(frame[name].isna().to_numpy() for name in self.gaps),
            ],
            dtype=float,
        ).T


class _Bends(Encoder):
    """Two smooth departures from a line for one number."""

    n_unpenalised = 0

    def __init__(self, lines: _Lines, name: str, sample: pd.DataFrame) -> None:
        self.lines, self.name = lines, name
        values = lines.standardised(sample, name)
        self.knots = np.quantile(values, [0.05, 0.35, 0.65, 0.95])
        self.mixing = np.eye(4)[:, 2:]
        raw = self._raw(values)
        triangle = np.linalg.qr(raw, mode="r") / np.sqrt(len(raw))
        self.mixing = np.linalg.pinv(triangle, rcond=1e-8)[:, 2:] * [1, 0.5]

    def _raw(self, values: FloatArray) -> FloatArray:
        first, second, third, last = (np.maximum(values - knot, 0) for knot in self.knots)
        cubes = [each * each * each for each in (first, second, third, last)]
        gaps = np.maximum(self.knots[-1] - self.knots[:3], 1e-9)
        parts = [(cube - cubes[3]) / gap for cube, gap in zip(cubes, gaps, strict=False)]
        return np.column_stack([np.ones_like(values), values, parts[0] - parts[2], parts[1] - parts[2]])

    def names(self, reduced: bool) -> list[str]:
        return [self.name] * 2

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        return self._raw(self.lines.standardised(frame, self.name)) @ self.mixing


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


def as_floats(column: pd.Series) -> FloatArray:
    """Return a numeric column of any type, with NaN for its gaps."""
    values: FloatArray = column.to_numpy(dtype=float, na_value=np.nan)
    return values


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
            encoders[Factor(name, "smooth", (name,))] = _ByInterval(
                name, Spline.of(numbers, _TIME_BASIS)(numbers), shrunk=True
            )
        if 2 < len(numbers) <= _MOST_STEPS:  # for spikes, such as those of scheduled visits
            encoders[Factor(name, "random", (name,))] = _ByInterval(name, np.eye(len(numbers)), shrunk=True)
    terms: list[Term] = [()]
    if with_features and (lines := _Lines(spec.covariates, sample)).names(False):
        encoders[straight := Factor("lines", "random", task.features)] = lines
        curved = [name for name in lines.numbers if sample[name].nunique() > 5]
        curved = curved if len(curved) <= _MOST_CURVES else []
        encoders |= {Factor(name, "smooth", (name,)): _Bends(lines, name, sample) for name in curved}
        width = len(lines.names(False))
        work = sum(task.cohorts.gather(len)) * spec.n_cells * width * (width + 2 * len(curved))
        if spec.n_intervals > 2 and width <= _MOST_CURVES and work < _MOST_DRIFT_WORK:
            place = np.linspace(-1, 1, spec.n_intervals)
            encoders[drift := Factor("interval", "column", ("interval",))] = _ByInterval(
                "interval", np.column_stack([place, 0.75 * place**2 - 0.25]), shrunk=False
            )
            terms.append((straight, drift))
        if 1 < width <= _MOST_CURVES:  # each line again, with its own penalty, so that a few strong ones stand out
            encoders[_OWN_PENALTY] = _ByInterval("interval", np.ones((spec.n_intervals, 1)), shrunk=False)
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
