"""The additive model that boosting starts from. Trees are slow to learn lines and smooth curves; this is not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pexreduce.covariates import Covariate
from pexreduce.learners.base import Task
from pexreduce.learners.glm.blocks import Blocks
from pexreduce.learners.glm.design import Design
from pexreduce.learners.glm.encoders import Encoder
from pexreduce.learners.glm.formula import Factor, Term
from pexreduce.learners.glm.likelihood import Likelihood
from pexreduce.learners.glm.newton import Estimate, maximise
from pexreduce.learners.glm.splines import Spline
from pexreduce.table.cohort import Cohort
from pexreduce.types import FloatArray

_SAMPLE = 20_000
_MOST_LEVELS = 30  # rarer ones are left to the trees
_MOST_CURVES = 40
_TIME_BASIS = 12


class _Curve(Encoder):
    """A smooth of a clock's interval number, which is free of the unit and finest where events are dense."""

    def __init__(self, name: str, n_intervals: int) -> None:
        self.name, self.n_unpenalised = name, 0
        basis = Spline.of(np.arange(n_intervals, dtype=float), _TIME_BASIS)(np.arange(n_intervals, dtype=float))
        self.basis = basis

    def names(self, reduced: bool) -> list[str]:
        return [self.name] * self.basis.shape[1]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        return self.basis[frame[self.name].cat.codes]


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
                self.levels[name] = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_LEVELS)])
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
        return np.vstack([
            *(self.standardised(frame, name) for name in self.numbers),
            *(np.equal.outer(levels, frame[name].cat.codes.to_numpy()) for name, levels in self.levels.items()),
            *(frame[name].isna().to_numpy() for name in self.gaps),
        ], dtype=float).T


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
    """For each transition, a log-rate that is a function of the subject plus a function of the cell."""

    estimates: Mapping[int, Estimate]

    def log_rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> list[tuple[FloatArray, FloatArray]]:
        """Return both parts for each transition."""
        estimates = [self.estimates[each] for each in transitions]
        features = {design: design.features(profiles) for design in {each.design for each in estimates}}
        effects = [each.design.effects(transition, each.coefficients[None]) for transition, each in zip(transitions, estimates, strict=True)]
        return [(features[each.design] @ fixed[0], varying[0, 0]) for each, (fixed, varying) in zip(estimates, effects, strict=True)]

    def deviance_explained(self, transition: int) -> dict[str, float]:
        """Return each feature's Wald statistic."""
        estimate, explained = self.estimates[transition], {}
        names = np.array(estimate.design.names, dtype=object)
        for name in dict.fromkeys(names[1:]):
            own = np.flatnonzero((names == name) & estimate.fitted)
            values = estimate.coefficients[own]
            explained[name] = float(values @ np.linalg.pinv(estimate.covariance[np.ix_(own, own)]) @ values)
        return explained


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
    """Fit smooth clocks and, if asked, shrunken additive effects, for each transition."""
    spec, encoders = task.spec, dict[Factor, Encoder]()
    for name, cuts in zip(spec.cell_frame, spec.clock_cuts.values(), strict=False):
        if len(cuts) > 2:
            encoders[Factor(name, "smooth", (name,))] = _Curve(name, len(cuts) - 1)
    if with_features and (lines := _Lines(spec.covariates, sample)).names(False):
        encoders[Factor("lines", "random", task.features)] = lines
        curved = [name for name in lines.numbers if sample[name].nunique() > 5]
        for name in curved if len(curved) <= _MOST_CURVES else []:
            encoders[Factor(name, "smooth", (name,))] = _Bends(lines, name, sample)
    terms: list[Term] = [(), *((factor,) for factor in encoders)]

    estimates = {}
    for state in np.unique(spec.sources[list(task.transitions)]):
        exits = [each for each in task.transitions if spec.sources[each] == state]
        design = Design(spec, exits, terms, encoders)
        blocks = task.cohorts.map(partial(Blocks, design=design)).keep()
        estimates |= {each: maximise(Likelihood(design, blocks, [each]), task.totals[:, [each]], enough=1e-2) for each in exits}
    return Start(estimates)
