"""The columns of the starting model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import as_floats
from pexreduce.core.covariates import Covariate
from pexreduce.core.types import FloatArray
from pexreduce.regression.encoders import Encoder

_MOST_LEVELS = 30  # rarer ones are left to the trees


class ByInterval(Encoder):
    """Functions of a clock's interval number, which is free of the unit and finest where events are dense."""

    def __init__(self, name: str, basis: FloatArray, shrunk: bool) -> None:
        self.name, self.basis, self.n_unpenalised = name, basis, 0 if shrunk else None

    def names(self, reduced: bool) -> list[str]:
        """Name each column after its feature or clock."""
        return [self.name] * self.basis.shape[1]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the columns."""
        return self.basis.take(np.asarray(frame[self.name].cat.codes), axis=0)


class Lines(Encoder):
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
        """Name each column after its feature or clock."""
        return [*self.numbers, *(name for name, levels in self.levels.items() for _ in levels), *self.gaps]

    def standardised(self, frame: pd.DataFrame, name: str) -> FloatArray:
        """Return a number, clipped and scaled, with 0 for its gaps."""
        low, high, centre, scale = self.numbers[name]
        values = (as_floats(frame[name]).clip(low, high) - centre) / scale
        return np.where(np.isnan(values), 0, values) if frame[name].hasnans else values

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the columns."""
        return np.vstack(
            [
                *(self.standardised(frame, name) for name in self.numbers),
                *(np.equal.outer(levels, frame[name].cat.codes.to_numpy()) for name, levels in self.levels.items()),
                *(frame[name].isna().to_numpy() for name in self.gaps),
            ],
            dtype=float,
        ).T


class Bends(Encoder):
    """Two smooth departures from a line for one number."""

    n_unpenalised = 0

    def __init__(self, lines: Lines, name: str, sample: pd.DataFrame) -> None:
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
        """Name each column after its feature or clock."""
        return [self.name] * 2

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the columns."""
        return self._raw(self.lines.standardised(frame, self.name)) @ self.mixing
