"""The times at which a formula jumps, such as 6.1 in ``C(time > 6.1)``.

A formula sees an interval's midpoint. With a cut at each jump, the midpoint is on the same side as all of the interval.
Each part of an expression that takes steps is evaluated along its clock, and its jumps are located by bisection.
"""

import ast
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import warn
from pexreduce.regression.formula import Factor, Term
from pexreduce.regression.transforms import functions

_CLOCKS = ("time", "duration")
_STEP_FUNCTIONS = {
    *("gt", "ge", "lt", "le", "greater", "greater_equal", "less", "less_equal", "sign", "heaviside"),
    *("between", "cut", "digitize", "searchsorted"),
    *("floor", "ceil", "round", "around", "rint", "trunc", "fix", "floor_divide", "floordiv"),
}
_LEARNED = {"center", "scale", "standardize", "poly"}  # these depend on the cuts
_MOST_JUMPS = 500  # beyond these, steps are as good as a line
_WIDE = np.geomspace(1e-9, 1e12, 2000)


def find_thresholds(terms: Collection[Term], ranges: Mapping[str, tuple[float, float]]) -> dict[str, list[float]]:
    """List the jumps on each clock, and on each scale with a range. Endless steps, as in ``time // 365``, need one."""
    found, clocks = dict[str, set[float]](), {*_CLOCKS, *ranges}
    for factor in dict.fromkeys(factor for term in terms for factor in term if factor.code):
        for node in filter(_takes_steps, ast.walk(ast.parse(factor.code))):
            used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            names = [name for number, name in enumerate(factor.variables) if f"_{number}" in used]
            if len(names) == 1 and names[0] in clocks and not used & _LEARNED:
                found.setdefault(names[0], set()).update(_jumps(factor, node, names[0], ranges.get(names[0])))
            elif any(name in clocks for name in names):
                warn(
                    f"{factor.name} does not jump at one fixed time, so no cut can match it, and it is read at the "
                    "middle of each interval. Compare the clock with a number, or split the spells where it jumps "
                    "with px.add_covariates."
                )
    return {clock: sorted(times) for clock, times in found.items() if times}


def _takes_steps(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        to_whole = node.func.attr == "astype" and any(kind in ast.unparse(node) for kind in ("int", "bool"))
        return to_whole or node.func.attr in _STEP_FUNCTIONS
    return isinstance(node, ast.Compare) or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv))


def _jumps(factor: Factor, node: ast.AST, clock: str, limits: tuple[float, float] | None) -> list[float]:
    code = compile(ast.unparse(node), "<formula>", "eval")

    def differ(first: FloatArray, second: FloatArray) -> BoolArray:
        times = {f"_{factor.variables.index(clock)}": pd.Series(np.concatenate([first, second]))}
        with np.errstate(all="ignore"):
            codes = pd.factorize(pd.Series(eval(code, {}, functions(True) | times)))[0]
        return np.asarray(codes[: len(first)] != codes[len(first) :])

    constants: list[Any] = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
    written = np.array([each for each in constants if isinstance(each, int | float)], dtype=float)
    written = np.concatenate([written, -written, [0]])
    grid = np.union1d(written, np.concatenate([-_WIDE, _WIDE]) if limits is None else np.linspace(*limits, 5000))
    if limits is not None:
        grid = grid[(limits[0] <= grid) & (grid <= limits[1])]
    try:
        changes = differ(grid[:-1], grid[1:])
    except (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError):
        return []  # the fit says what is wrong with the formula
    if not 0 < changes.sum() <= _MOST_JUMPS:
        return []
    low, high = _bisect(differ, grid[:-1][changes], grid[1:][changes])
    # A jump at a number in the formula is exactly there; any other is rid of its rounding error.
    return [
        float(exact[0] if len(exact := written[(left <= written) & (written <= right)]) else f"{right:.13g}")
        for left, right in zip(low, high, strict=True)
    ]


def _bisect(
    differ: Callable[[FloatArray, FloatArray], BoolArray], low: FloatArray, high: FloatArray
) -> tuple[FloatArray, FloatArray]:
    for _ in range(48):
        middle = (low + high) / 2
        is_before = differ(low, middle)
        low, high = np.where(is_before, low, middle), np.where(is_before, middle, high)
    return low, high
