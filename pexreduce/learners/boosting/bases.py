"""The columns of the starting model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import as_floats
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.learners.boosting.ranges import Range
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.splines import Spline

_MOST_LEVELS = 30  # rarer ones are left to the trees
_KNOTS = (0.05, 0.35, 0.65, 0.95)  # quantiles
_PRIOR_SCALES = (1, 0.5)  # of the smoother and the rougher column of a curve


@dataclass(frozen=True, eq=False)
class ByInterval(Encoder):
    """Functions of a clock's interval number, which is free of the unit and finest where events are dense."""

    name: str
    basis: FloatArray
    n_unpenalised: int | None = None

    def names(self, reduced: bool) -> list[str]:
        return [self.name] * self.basis.shape[1]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        return self.basis.take(np.asarray(frame[self.name].cat.codes), axis=0)


@dataclass(frozen=True)
class Standardised:
    """A numeric feature, bounded, centred and scaled, with 0 where it is missing."""

    name: str
    range: Range
    centre: float
    scale: float

    @classmethod
    def of(cls, name: str, known: Range, sample: pd.DataFrame) -> "Standardised":
        values = known.bounded(as_floats(sample[name].dropna()))
        return cls(name, known, float(values.mean()), max(float(values.std()), known.width / 10))

    def __call__(self, frame: pd.DataFrame) -> FloatArray:
        values = (self.range.bounded(as_floats(frame[self.name])) - self.centre) / self.scale
        return np.where(np.isnan(values), 0, values)


@dataclass(frozen=True, eq=False)
class Linear(Encoder):
    """The linear terms of all features: standardised numbers, and indicators of common levels and missing values."""

    numbers: list[Standardised]
    levels: dict[str, IntArray]
    incomplete: list[str]
    n_unpenalised = 0

    @classmethod
    def of(cls, sample: pd.DataFrame, ranges: Mapping[str, Range]) -> "Linear":
        numbers, levels = [], dict[str, IntArray]()
        for name, column in sample.items():
            if isinstance(column.dtype, pd.CategoricalDtype):
                counts = np.bincount(column.cat.codes.astype(int) + 1, minlength=1)[1:]
                commonest = np.argsort(-counts, kind="stable")
                levels[name] = np.sort(commonest[: min(np.count_nonzero(counts), _MOST_LEVELS)])
            elif column.nunique() > 1:
                numbers.append(Standardised.of(name, ranges[name], sample))
        return cls(numbers, levels, [name for name in sample if sample[name].hasnans])

    def names(self, reduced: bool) -> list[str]:
        """Name each column after its feature."""
        of_levels = [name for name, levels in self.levels.items() for _ in levels]
        return [*(each.name for each in self.numbers), *of_levels, *self.incomplete]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        columns = [
            *(each(frame) for each in self.numbers),
            *(np.equal.outer(levels, frame[name].cat.codes.to_numpy()) for name, levels in self.levels.items()),
            *(frame[name].isna().to_numpy() for name in self.incomplete),
        ]
        return np.vstack(columns, dtype=float).T


@dataclass(frozen=True, eq=False)
class Curvature(Encoder):
    """The non-linear part of a natural cubic spline with four knots, in the Demmler-Reinsch basis.

    Its two columns are uncorrelated with each other and with the line. The first is roughly quadratic and the second
    roughly cubic.
    """

    number: Standardised
    spline: Spline
    centre: FloatArray
    rotation: FloatArray
    n_unpenalised = 0

    @classmethod
    def of(cls, number: Standardised, sample: pd.DataFrame) -> "Curvature":
        values = number(sample)
        knots = np.quantile(values, _KNOTS)
        if np.diff(knots).min() < 1e-6:  # many values are tied
            knots = np.quantile(np.unique(values), _KNOTS)
        spline = Spline.of(knots, len(knots))
        basis = spline(values)
        centre = basis.mean(axis=0)
        basis -= centre
        line = basis[:, 0]
        without_line = np.vstack([-(line @ basis[:, 1:]) / (line @ line), np.eye(2)])
        _, sizes, directions = np.linalg.svd(basis @ without_line, full_matrices=False)
        scales = np.sqrt(len(values)) / sizes.clip(min=1e-6 * sizes[0]) * _PRIOR_SCALES
        return cls(number, spline, centre, without_line @ directions.T * scales)

    def names(self, reduced: bool) -> list[str]:
        return [self.number.name] * 2

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        return (self.spline(self.number(frame)) - self.centre) @ self.rotation
