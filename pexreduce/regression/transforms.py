"""Factors that formulaic evaluates, such as ``np.log(x)``, ``bs(x, df=4)`` or ``C(k)``."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, listing
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.formula import Factor


@dataclass(frozen=True, eq=False)
class Transform(Encoder):
    """An expression, with what its functions learned from the training data."""

    factor: Factor
    state: Mapping[str, Any]  # knots, centres and the like, by call
    categories: list[Any] | None
    labels: tuple[list[str], ...]  # of the full coding and, if there is one, of the reduced

    @classmethod
    def of(cls, factor: Factor, sample: pd.DataFrame) -> "Transform":
        """Learn from rows like the table's."""
        full = _evaluate(factor, _new_spec(factor, False), sample)
        specs, code = [full.model_spec], full.model_spec.formula[0].factors[0].expr
        categories = full.model_spec.encoder_state[code][1].get("categories")
        if categories is not None or "include_intercept" in factor.code:
            specs.append(_evaluate(factor, _new_spec(factor, True), sample).model_spec)
        labels = tuple(
            [factor.name + name.removeprefix(code) for name in spec.column_names[reduced:]]
            for reduced, spec in enumerate(specs)
        )
        transform = cls(factor, dict(full.model_spec.transform_state), categories and list(categories), labels)
        for row in (0, len(sample) - 1):
            alone = transform(sample.iloc[[row]], False)[0]
            if not np.allclose(alone, full[row], rtol=1e-9, atol=1e-12 * np.abs(full[row]).max()):
                raise DataError(
                    f"{factor.name} depends on other rows, so it would change on new data. "
                    "Use center() or scale(), or compute the column beforehand."
                )
        return transform

    def reaching(self, rows: pd.DataFrame) -> "Transform":
        """Let each ``bs()`` take the values in these rows too. Beyond its own knots, it is held at the edge."""
        state, spec = dict(self.state), _evaluate(self.factor, _new_spec(self.factor, False), rows).model_spec
        for call, wider in spec.transform_state.items():
            if call.startswith("bs("):
                state[call] = state[call] | {"reach": [wider["lower_bound"], wider["upper_bound"]]}
        return replace(self, state=state)

    @property
    def spans_intercept(self) -> bool:
        """Whether an intercept takes the place of one of its columns."""
        return len(self.labels[-1]) < len(self.labels[0])

    def names(self, reduced: bool) -> list[str]:
        """Use formulaic's names, with the user's own text."""
        return self.labels[reduced]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Evaluate the factor."""
        return np.asarray(_evaluate(self.factor, self._specs[reduced], frame), dtype=float)[:, int(reduced) :]

    @cached
    def _specs(self) -> list[Any]:
        from formulaic.parser.types import Factor as FormulaicFactor

        specs = [_new_spec(self.factor, bool(reduced)) for reduced in range(len(self.labels))]
        code, levels = specs[0].formula[0].factors[0].expr, {"categories": self.categories}
        encodings = {} if self.categories is None else {code: (FormulaicFactor.Kind.CATEGORICAL, levels)}
        return [each.update(transform_state=dict(self.state), encoder_state=dict(encodings)) for each in specs]


@cache
def functions(is_by_cell: bool) -> dict[str, Any]:
    """Return the only names that a formula sees besides its columns. The caller's variables are not among them."""
    from formulaic.transforms import TRANSFORMS, stateful_transform

    # formulaic passes a function what it learned in an argument called `_state`.
    def categorical(data: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
        values = pd.Series(data)
        seen = _state.setdefault("seen", values.unique())
        if not isinstance(values.dtype, pd.CategoricalDtype) and not (known := values.isin(seen)).all():
            raise DataError(f"It has levels that the fit never saw ({listing(values[~known])}).")
        data = values.astype(object) if isinstance(data, np.ndarray) and data.dtype.kind == "U" else data
        return TRANSFORMS["C"](data, *args, **kwargs)

    def b_spline(x: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
        if is_by_cell:  # a transition can lack exposure in the first or last intervals, and needs a rate there too
            kwargs = {"extrapolation": "clip"} | kwargs
        elif "reach" in _state and "extrapolation" not in kwargs:
            is_reached = (x >= _state["reach"][0]) & (x <= _state["reach"][1])
            x = np.where(is_reached, np.clip(x, _state["lower_bound"], _state["upper_bound"]), x)
        return TRANSFORMS["bs"](x, *args, **kwargs, _state=_state)

    own = {"C": stateful_transform(categorical), "bs": stateful_transform(b_spline), "pd": SimpleNamespace(cut=pd.cut)}
    return {**TRANSFORMS, **own}


def _new_spec(factor: Factor, reduced: bool) -> Any:
    from formulaic import ModelSpec

    return ModelSpec(f"{int(reduced)} + {{{factor.code}}}", output="numpy", na_action="raise")


def _evaluate(factor: Factor, spec: Any, frame: pd.DataFrame) -> Any:
    from formulaic.errors import FormulaicError

    inputs = (frame[name].reset_index(drop=True) for name in factor.variables)
    keep_integers = factor.code.startswith("C(")
    data = pd.DataFrame({f"_{number}": _plain(column, keep_integers) for number, column in enumerate(inputs)})
    try:
        with np.errstate(all="ignore"):
            matrix = spec.get_model_matrix(data, context=functions(factor.is_by_cell))
    except (FormulaicError, ValueError) as error:
        cause = error.__cause__ or error
        reason = "It gives missing values." if "null values" in str(cause) else cause
        raise DataError(
            f"{factor.name} cannot be evaluated on these data. {reason} Correct the values or the formula; "
            "s(x) takes any number."
        ) from error
    if not np.isfinite(np.asarray(matrix, dtype=float)).all():
        repair = (
            "An offset of -inf allows no event: drop these rows, or give them a small positive rate."
            if factor.is_offset
            else "Correct the values or the formula."
        )
        raise DataError(f"{factor.name} is infinite for some rows, as the log of 0 is. {repair}")
    return matrix


def _plain(column: pd.Series, keep_integers: bool) -> pd.Series:
    """Replace nullable and Arrow types, which formulaic misreads, and integers, whose powers overflow."""
    kind = column.dtype.kind
    if kind not in "biuf":
        return column
    return column.astype(bool if kind == "b" else int if kind in "iu" and keep_integers else float)
