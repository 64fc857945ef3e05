"""The expressions that a stored formula may hold.

Formulas are the only code in a file. They are held to arithmetic on columns and to a list of functions, none of which
reads or writes anything else.
"""

import ast
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from pexreduce.core.spec import CLOCK_COLUMNS, TRANSITION_COLUMNS
from pexreduce.errors import DataError
from pexreduce.regression.formula import parse

_FUNCTIONS = {
    *("I", "C", "bs", "cr", "cs", "cc", "poly", "center", "scale", "standardize", "hashed"),
    *("log", "log10", "log2", "exp", "exp10", "exp2", "int", "float", "str", "bool"),
    *("Treatment", "Poly", "Sum", "Helmert", "Diff"),
}
_MODULES = {
    "np": {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    | {"where", "select", "clip", "round", "isin", "digitize", "interp", "nan_to_num", "array", "asarray", "sinc"}
    | {"arange", "linspace", "column_stack", "inf", "nan", "pi", "e", "float64", "int64"},
    "pd": {"cut"},
    "contr": {"treatment", "SAS", "sum", "helmert", "diff", "poly", "custom"},
}
_METHODS = {
    *("astype", "abs", "between", "clip", "isin", "round", "fillna", "isna", "notna"),
    *("eq", "ne", "lt", "le", "gt", "ge", "pow", "values", "to_numpy", "cat", "codes"),
    *("str", "startswith", "endswith", "contains", "lower", "upper", "strip", "len"),
}
_SYNTAX = (
    *(ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.List, ast.Tuple, ast.Subscript, ast.Slice),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)
_QUOTING = re.compile(r'[{}`"\\\n\r#]')  # formulaic pastes an expression into other text, which these could end


def check_formula(formula: str, covariates: Iterable[Any]) -> None:
    """Check a formula as the user wrote it, which a new fit would run. No column may pass for a part of a module."""
    columns = [name for name in covariates if not re.search(r"^(np|pd|contr)\.|\._", str(name))]
    for term in parse(formula, [*TRANSITION_COLUMNS, *CLOCK_COLUMNS, *columns]):
        for part in (part for factor in term for part in factor.parts):
            check_expression(part.code)


def check_expression(code: Any) -> None:
    """Refuse a factor's code, in which the columns are `_0`, `_1` and so on, unless all its parts are listed."""
    if code == "":
        return
    found = _QUOTING.search(code)
    if odd := found[0] if found else _unlisted(ast.parse(code, mode="eval").body):
        raise DataError(
            f"The formula holds {odd!r}, and a file may hold only arithmetic and formula functions, such as np.log, "
            "bs or C. Compute that term as a column beforehand, and fit again."
        )


def _unlisted(node: ast.AST) -> str | None:
    """Return the first part of an expression that is not allowed."""
    match node:
        case ast.Name(id=name):
            return None if name in _FUNCTIONS or re.fullmatch(r"_\d+", name) else name
        case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
            return None if name in _MODULES[module] else f"{module}.{name}"
        case ast.Attribute(attr=name) if name not in _METHODS:
            return f".{name}"
        case ast.Call(func=called) if not isinstance(called, ast.Attribute) and ast.unparse(called) not in _FUNCTIONS:
            return ast.unparse(node)
        case ast.keyword(arg=name) if name is None or name.startswith("_"):
            return ast.unparse(node)
        case _ if not isinstance(node, (*_SYNTAX, ast.Attribute, ast.keyword)):
            return ast.unparse(node)
    return next(filter(None, map(_unlisted, ast.iter_child_nodes(node))), None)
