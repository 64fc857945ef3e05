"""Factors as columns of numbers, with all that they learned from the data frozen."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import level_codes
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, listing
from pexreduce.regression.formula import Factor
from pexreduce.regression.penalties import Penalty
from pexreduce.regression.splines import Spline

Sampler = Callable[[], tuple[pd.DataFrame, IntArray]]  # a factor's sorted distinct inputs, and their rows in the table

_EXACT_ROWS = 250_000  # up to here, knots and centres come from the very rows of the table
_SAMPLE_ROWS = 5_000


class Encoder(ABC):
    """The columns of one factor. The reduced coding leaves out what an intercept spans."""

    spans_intercept = False
    n_unpenalised: int | None = None  # the leading columns that are not shrunk; None for all

    @abstractmethod
    def names(self, reduced: bool) -> list[str]:
        """Name the columns."""

    @abstractmethod
    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the columns: (rows, names)."""

    def penalties(self, factor: Factor) -> list[Penalty]:
        """List the penalties on its columns, which are numbered from 0. Unless overridden, one ridge or none."""
        if self.n_unpenalised is None:
            return []
        columns = np.arange(len(self.names(False)))
        return [Penalty(factor.name, columns, columns[self.n_unpenalised :], factor.kind == "random")]


@dataclass(frozen=True)
class Number(Encoder):
    """A numeric column as it is."""

    name: str

    def names(self, reduced: bool) -> list[str]:
        """Use the column's name."""
        return [self.name]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the column."""
        return np.asarray(frame[self.name].to_numpy(dtype=float))[:, None]


class Levels(Encoder):
    """One indicator for each level. A random effect's are shrunk, and all 0 for a new level."""

    def __init__(self, factor: Factor, levels: pd.Index) -> None:
        self.factor, self.levels = factor, levels
        self.spans_intercept, self.n_unpenalised = (False, 0) if factor.is_penalised else (True, None)

    def names(self, reduced: bool) -> list[str]:
        """Name the levels as formulaic does."""
        return [f"{self.factor.name}[{'T.' * reduced}{level}]" for level in self.levels[int(reduced) :]]

    def codes(self, frame: pd.DataFrame) -> IntArray:
        """Return each row's level, or -1."""
        if self.factor.variables[0] not in frame:
            return np.full(len(frame), -1)
        return level_codes(frame[self.factor.variables[0]], self.levels)

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Return the indicators."""
        return np.equal.outer(self.codes(frame), np.arange(int(reduced), len(self.levels))).astype(float)


class Transform(Encoder):
    """Anything that formulaic evaluates."""

    def __init__(self, factor: Factor, sample: pd.DataFrame) -> None:
        self.factor, self.specs = factor, {}
        full = self._run(f"0 + {{{factor.code}}}", sample)
        self.specs[False] = full.model_spec
        if "include_intercept" in factor.code or any(
            kind.value == "categorical" for kind, _ in full.model_spec.encoder_state.values()
        ):
            self.specs[True] = self._run(f"1 + {{{factor.code}}}", sample).model_spec
            self.spans_intercept = len(self.specs[True].column_names) <= full.shape[1]
        for row in (0, len(sample) - 1):
            if not np.allclose(
                self(sample.iloc[[row]], False)[0], full[row], rtol=1e-9, atol=1e-12 * np.abs(full[row]).max()
            ):
                raise DataError(
                    f"{factor.name} depends on other rows, so it would change on new data. "
                    "Use center() or scale(), or compute the column beforehand."
                )

    def names(self, reduced: bool) -> list[str]:
        """Use formulaic's names, with the user's own text."""
        code = self.specs[False].formula[0].factors[0].expr
        return [self.factor.name + name.removeprefix(code) for name in self.specs[reduced].column_names[int(reduced) :]]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Evaluate the factor."""
        return np.asarray(self._run(self.specs[reduced], frame), dtype=float)[:, int(reduced) :]

    def _run(self, formula: Any, frame: pd.DataFrame) -> Any:
        from formulaic import ModelSpec
        from formulaic.errors import FormulaicError

        inputs = (frame[name].reset_index(drop=True) for name in self.factor.variables)
        data = pd.DataFrame(
            {f"_{number}": _plain(column, self.factor.code.startswith("C(")) for number, column in enumerate(inputs)}
        )
        spec = ModelSpec(formula, output="numpy", na_action="raise") if isinstance(formula, str) else formula
        try:
            with np.errstate(all="ignore"):
                matrix = spec.get_model_matrix(data, context=_context(self.factor.is_by_cell))
        except (FormulaicError, ValueError) as error:
            cause = error.__cause__ or error
            reason = "It gives missing values." if "null values" in str(cause) else cause
            raise DataError(
                f"{self.factor.name} cannot be evaluated on these data. {reason} Correct the values or the formula; "
                "s(x) takes any number."
            ) from error
        if not np.isfinite(np.asarray(matrix, dtype=float)).all():
            raise DataError(
                f"{self.factor.name} is infinite for some rows, as the log of 0 is. Correct the values or the formula."
            )
        return matrix


class Smooth(Encoder):
    """A penalised spline of a number."""

    n_unpenalised = 1

    def __init__(self, factor: Factor, inner: Encoder, distinct: pd.DataFrame) -> None:
        if inner.spans_intercept or len(inner.names(False)) != 1:
            raise DataError(
                f"{factor.name} needs one number. Use 'time' for the clock, and a category as a term or in by=."
            )
        self.name, self.inner = factor.name, inner
        self.spline = Spline.of(np.unique(inner(distinct, False)), factor.size)

    def names(self, reduced: bool) -> list[str]:
        """Number the basis functions."""
        return [f"{self.name}[{number}]" for number in range(self.spline.curve.c.shape[-1])]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Evaluate the basis."""
        return self.spline(self.inner(frame, False)[:, 0])


def make_encoder(factor: Factor, dtypes: pd.Series, cells: pd.DataFrame, sampler: Sampler) -> Encoder:
    """Freeze a factor. `cells` has a row for each transition and cell of the fit."""
    column = factor.variables[0]
    if factor.kind == "random":
        if factor.code:
            raise DataError(f"{factor.name} needs a bare column. Compute it beforehand.")
        return Levels(factor, pd.Index(np.asarray(sampler()[0][column])))
    inner: Encoder
    if not factor.code:
        is_category = isinstance(dtypes[column], pd.CategoricalDtype)
        inner = (
            Levels(Factor(column, "column", (column,)), dtypes[column].categories) if is_category else Number(column)
        )
    elif factor.is_by_cell and factor.code.startswith("C("):  # every cell is a level, also one without exposure
        inner = Transform(factor, cells)
    else:
        inner = Transform(factor, _table_rows(*sampler()))
    return Smooth(factor, inner, sampler()[0]) if factor.kind == "smooth" else inner


def _table_rows(distinct: pd.DataFrame, counts: IntArray) -> pd.DataFrame:
    """Repeat values as the table does or, if it is large, take an even sample of it with its extremes."""
    if counts.sum() > _EXACT_ROWS:
        counts = np.diff(np.round(np.cumsum(counts) * (_SAMPLE_ROWS / counts.sum())), prepend=0).astype(int)
        always = slice(None) if len(counts) <= _SAMPLE_ROWS else [0, -1]
        counts[always] = counts[always].clip(min=1)
    return distinct.iloc[np.repeat(np.arange(len(counts)), counts)]


def _plain(column: pd.Series, keep_integers: bool) -> pd.Series:
    """Replace nullable and Arrow types, which formulaic misreads, and integers, whose powers overflow."""
    kind = column.dtype.kind
    return (
        column.astype(bool if kind == "b" else int if kind in "iu" and keep_integers else float)
        if kind in "biuf"
        else column
    )


@cache
def _context(is_by_cell: bool) -> dict[str, Any]:
    """Return the only names that a formula sees besides formulaic's own. The caller's variables are not among them."""
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.stateful_transforms import stateful_transform

    def categorical(data: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
        values = pd.Series(data)
        seen = _state.setdefault("seen", values.unique())
        if not isinstance(values.dtype, pd.CategoricalDtype) and not (known := values.isin(seen)).all():
            raise DataError(f"It has levels that the fit never saw ({listing(values[~known])}).")
        return TRANSFORMS["C"](data, *args, **kwargs)

    def held_at_the_edges(*args: Any, _state: Any = None, **kwargs: Any) -> Any:
        return TRANSFORMS["bs"](*args, **({"extrapolation": "clip"} | kwargs), _state=_state)

    # A transition can lack exposure in the first or last intervals, and its rate is needed there all the same.
    return {"C": stateful_transform(categorical)} | (
        {"bs": stateful_transform(held_at_the_edges)} if is_by_cell else {}
    )
