"""A formula as terms of factors, each factor with the columns that it reads."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from math import inf, prod
from typing import Any, Literal

from pexreduce.core.features import refuse_outcomes
from pexreduce.core.lags import closed_windows
from pexreduce.core.spec import CLOCK_COLUMNS, OUTCOME_COLUMNS, TRANSITION_COLUMNS
from pexreduce.errors import DataError, column_hint, ensure_fits, listing

BASIS_SIZE = 10
MARGIN_SIZE = 5
_SPECIALS = ("s", "te", "lagged", "re", "offset")
_SMOOTH = "Write s(x) for a penalised spline, and s(x, by=z) for one that varies with z."
_CATEGORY = "Write C(x), or C(x, contr.treatment('a')) to choose the reference level."
_FROM_R = {
    **dict.fromkeys(("ns", "rcs", "nsk"), f"Write cr(x, df=4, constraints='center') for a natural spline. {_SMOOTH}"),
    **dict.fromkeys(("pspline", "lo"), _SMOOTH),
    "ti": "Write s(x) + s(z) + te(x, z). Beside those smooths, te() is the interaction alone.",
    "cumulative": "Make windows with px.add_covariates(spells, exposures, lags=[0, 7, 30]), and write lagged(x).",
    "t2": "Write te(x, z).",
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.ordered", "relevel", "as.character"), _CATEGORY),
    **dict.fromkeys(("frailty", "frailty.gaussian", "frailty.gamma"), "Write re(group), a log-normal frailty."),
    **dict.fromkeys(("as.numeric", "as.integer"), "Write x.astype(float)."),
    "strata": "Write s(time, by=g), or C(g) * interval, for a baseline in each stratum of g.",
    "cluster": "Pass cluster=True to GLM for robust standard errors by subject, or write re(group).",
    "tt": "Write s(time, by=x) or x:np.log(time) for an effect that varies with time.",
    "Surv": "Give the right side of the formula alone; the spells hold the times and events.",
    "interaction": "Write a:b, or a * b with the main effects.",
    "cut": "Write pd.cut(x, [0, 5, np.inf]).",
    "c": "Write a list, as in [1, 2].",
    "ifelse": "Write np.where(condition, a, b).",
    "pmin": "Write np.minimum(a, b).",
    "pmax": "Write np.maximum(a, b).",
    "is.na": "Fill the missing values beforehand, and add a column that marks them.",
    **{name: f"Write np.{name}(x)." for name in ("sqrt", "log1p", "floor", "sin", "cos")},
}


@dataclass(frozen=True)
class Factor:
    """A column, a transform of columns, or a call of ``s``, ``te``, ``lagged``, ``re`` or ``offset``."""

    name: str
    kind: Literal["column", "transform", "smooth", "margin", "lagged", "random", "offset", "centred", "groups"]
    variables: tuple[str, ...]
    code: str = ""  # Python in which variable i is called `_i`; empty for a bare column
    size: int = BASIS_SIZE
    margins: tuple["Factor", ...] = ()  # of a tensor

    @property
    def parts(self) -> tuple["Factor", ...]:
        """The factors that are encoded: a tensor's margins, or else itself."""
        return self.margins or (self,)

    @property
    def is_penalised(self) -> bool:
        """Whether its coefficients are shrunk."""
        return self.kind in ("smooth", "lagged", "random")

    @property
    def is_offset(self) -> bool:
        """Whether its coefficient is held at 1."""
        return self.kind == "offset"

    @property
    def is_by_cell(self) -> bool:
        """Whether it reads the clocks and the transition alone."""
        return all(name in (*CLOCK_COLUMNS, *TRANSITION_COLUMNS) for name in self.variables)

    @property
    def is_mixed(self) -> bool:
        """Whether it reads both those and a covariate, as ``I(age + time)`` does."""
        return not self.is_by_cell and any(name in (*CLOCK_COLUMNS, *TRANSITION_COLUMNS) for name in self.variables)


Term = tuple[Factor, ...]


def term_name(term: Term) -> str:
    """Name a term as the formula does."""
    return ":".join(factor.name for factor in term) or "Intercept"


def parse(formula: str, columns: Collection[str]) -> list[Term]:
    """List the terms. A smooth that varies by something brings that thing's own effect along."""
    if not isinstance(formula, str):
        raise DataError(f"The formula must be text, as in 's(time) + age', not {formula!r}.")
    _refuse_r(formula)
    terms: dict[frozenset[Factor], Term] = {}
    for each in _read(formula):
        term = tuple(dict.fromkeys(factor for part in each.factors for factor in _factors(part, columns)))
        penalised = [factor for factor in term if factor.is_penalised]
        if len(term) > 1 and any(factor.is_offset for factor in term):
            raise DataError(f"{term_name(term)} multiplies an offset. Put the product inside offset().")
        if len(penalised) > 1:
            raise DataError(f"{term_name(term)} multiplies two smooths or random effects. Use te(), or bs() for one.")
        if penalised and penalised[0].kind == "smooth" and len(term) > 1:
            others = tuple(factor for factor in term if not factor.is_penalised)
            terms.setdefault(frozenset(others), others)
        terms.setdefault(frozenset(term), term)
    if not terms:
        raise DataError("The formula has no terms. Use '1' for a constant rate.")
    return sorted(terms.values(), key=len)


def variables_of(terms: Collection[Term]) -> list[str]:
    """List the columns that terms read."""
    return list(dict.fromkeys(name for term in terms for factor in term for name in factor.variables))


def _refuse_r(formula: str) -> None:
    """Name our equivalent of what users of R would write."""
    text = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "_", formula)
    for name in re.findall(r"(?<![\w.])([A-Za-z][\w.]*)\s*\(", text.replace("::", " ")):
        if name in _FROM_R:
            raise DataError(f"{name}() is not a function in these formulas. {_FROM_R[name]}")
    if match := re.search(r"\(\s*1\s*\|\s*(\w+)\s*\)|\bs\(\s*(\w+)\s*,\s*bs\s*=\s*['\"]re", formula):
        raise DataError(f"Write a random intercept as re({match[1] or match[2]}).")
    if re.search(r"\bI\([^()]*\^", text):
        raise DataError("Inside I(), a power is written **, as in I(x**2).")


@lru_cache
def _read(formula: str) -> Any:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    if "~" in re.sub(r"`[^`]*`|\(.*\)", "", formula).strip().removeprefix("~"):
        raise DataError(f"Give the right side of the formula alone, as in 's(time) + age', not {formula!r}.")
    try:
        return Formula(re.sub(r"`([^`]*)`", lambda match: f"Q({match[1]!r})", formula))
    except (FormulaicError, SyntaxError) as error:
        raise DataError(f"The formula cannot be read: {error}") from error


def _factors(part: Any, columns: Collection[str]) -> list[Factor]:
    method = part.eval_method.value
    if method == "literal":
        if part.expr != "1":
            raise DataError(f"The formula has the bare value {part.expr}. Put arithmetic inside I(...).")
        return []
    if method == "lookup":
        return [Factor(part.expr, "column", (_checked(part.expr, columns),))]

    call = ast.parse(part.expr, mode="eval").body
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id in _SPECIALS):
        return [_expression(call, _text(call), "transform", columns)]
    if call.func.id == "offset":
        if len(call.args) != 1 or call.keywords:
            raise DataError(f"{part.expr} is not understood. Write offset(np.log(x)) to multiply the rate by x.")
        return [_expression(call.args[0], _text(call), "offset", columns)]
    if call.func.id == "te":
        return _tensor(call, columns)
    if call.func.id == "lagged":
        return _lagged(call, columns)
    is_smooth, options = call.func.id == "s", {keyword.arg: keyword.value for keyword in call.keywords}
    size = getattr(options.get("k"), "value", None if "k" in options else BASIS_SIZE)
    if (
        len(call.args) != 1
        or not set(options) <= ({"by", "k"} if is_smooth else set())
        or not (isinstance(size, int) and size >= 3)
    ):
        raise DataError(
            f"{part.expr} is not understood. Write s(x), s(x, by=z, k=10) with k of 3 or more, or re(group). "
            "A smooth of two numbers is te(x, z)."
        )
    ensure_fits(48.0 * size**2, f"A smooth with k={size:,}", "Use a smaller k=.")
    name = f"{call.func.id}({_text(call.args[0])})"
    return [_expression(call.args[0], name, "smooth" if is_smooth else "random", columns, size), *_by(call, columns)]


def _tensor(call: ast.Call, columns: Collection[str]) -> list[Factor]:
    names, options = [_text(each) for each in call.args], {keyword.arg: keyword.value for keyword in call.keywords}
    given = options.get("k", ast.Constant(MARGIN_SIZE))
    sizes: list[Any] = [getattr(each, "value", None) for each in getattr(given, "elts", [given] * len(names))]
    if not (
        2 <= len(set(names)) == len(names) == len(sizes) <= 3
        and set(options) <= {"by", "k"}
        and all(isinstance(each, int) and each >= 3 for each in sizes)
    ):
        raise DataError(
            f"{_text(call)} is not understood. Write te(x, z) or te(x, z, by=g, k=[5, 8]), with two or three "
            "different numbers and each k 3 or more."
        )
    ensure_fits(48.0 * prod(sizes) ** 2, f"A smooth with {prod(sizes):,} coefficients", "Use a smaller k=.")
    margins = tuple(
        _expression(node, name, "margin", columns, size)
        for node, name, size in zip(call.args, names, sizes, strict=True)
    )
    tensor = Factor(f"te({', '.join(names)})", "smooth", tuple(variables_of([margins])), margins=margins)
    return [tensor, *_by(call, columns)]


def _lagged(call: ast.Call, columns: Collection[str]) -> list[Factor]:
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    size, low, high = (
        getattr(options[name], "value", None) if name in options else default
        for name, default in (("k", BASIS_SIZE), ("low", 0), ("high", inf))
    )
    if not (
        len(call.args) == 1
        and set(options) <= {"by", "k", "low", "high"}
        and (isinstance(size, int) and size >= 3)
        and (isinstance(low, int | float) and isinstance(high, int | float) and low < high)
    ):
        raise DataError(f"{_text(call)} is not understood. Write lagged(x), or lagged(x, by=g, k=10, low=7, high=90).")
    exposure = _text(call.args[0])
    windows = [each for each in closed_windows(exposure, columns) if low <= each.low and each.high <= high]
    if not windows or low not in (0, windows[0].low) or high not in (inf, windows[-1].high):
        raise DataError(f"low= and high= in {_text(call)} must be edges of the windows that px.add_covariates made.")
    if any(first.high != second.low for first, second in pairwise(windows)):
        raise DataError(f"The windows of {exposure!r} overlap or have a gap. Keep those of one px.add_covariates.")
    limits = "".join(f", {name}={_text(options[name])}" for name in ("low", "high") if name in options)
    factor = Factor(f"lagged({exposure}{limits})", "lagged", tuple(each.name for each in windows), size=size)
    return [factor, *_by(call, columns)]


def _by(call: ast.Call, columns: Collection[str]) -> list[Factor]:
    given = (keyword.value for keyword in call.keywords if keyword.arg == "by")
    return [_expression(each, _text(each), "transform", columns) for each in given]


def _expression(node: ast.expr, name: str, kind: Any, columns: Collection[str], size: int = BASIS_SIZE) -> Factor:
    renamer = _Renamer([*columns, "id"] if kind == "random" else columns)
    code = ast.unparse(renamer.visit(node))
    if _chooses_text(node):
        code = f"C({code})"
    if not renamer.variables:
        raise DataError(f"{name} in the formula reads no column. The columns are {listing(columns, 30)}.")
    if code == "_0" and kind == "transform":
        return Factor(renamer.variables[0], "column", tuple(renamer.variables))
    return Factor(name, kind, tuple(renamer.variables), "" if code == "_0" else code, size)


def _chooses_text(node: ast.expr) -> bool:
    """Tell whether this is like ``np.where(x > 0, 'high', 'low')``, which formulaic does not take for a category."""
    if not (isinstance(node, ast.Call) and ast.unparse(node.func) in ("np.where", "np.select")):
        return False
    return any(isinstance(getattr(each, "value", None), str) or _chooses_text(each) for each in node.args[1:])


def _text(node: ast.expr) -> str:
    return re.sub(r"Q\('([^']*)'\)", r"\1", ast.unparse(node))


def _checked(name: str, columns: Collection[str]) -> str:
    refuse_outcomes([name])
    if name not in columns:
        hint = " Each clock's columns exist only with that clock." if name in CLOCK_COLUMNS else ""
        raise DataError(f"The formula names {name!r}, which is not a column. {column_hint([name], columns)}{hint}")
    return name


class _Renamer(ast.NodeTransformer):
    """Gives columns plain names, so that `ph.ecog`, `from` or a column called `C` work anywhere."""

    def __init__(self, columns: Collection[str]) -> None:
        self.columns, self.variables = columns, list[str]()

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name):
            if node.func.id == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
                return self._alias(str(node.args[0].value))
            if node.func.id in _SPECIALS:
                raise DataError(f"{node.func.id}() cannot stand inside another function. Make it a term of its own.")
            refuse_outcomes([node.func.id])
            function, node.func = node.func, ast.Constant(None)
            self.generic_visit(node)
            node.func = function
            return node
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Write ``a < x < b``, which columns do not allow, as ``(a < x) & (x < b)``."""
        self.generic_visit(node)
        sides = pairwise([node.left, *node.comparators])
        parts: list[ast.expr] = [ast.Compare(a, [op], [b]) for op, (a, b) in zip(node.ops, sides, strict=True)]
        return reduce(lambda left, right: ast.BinOp(left, ast.BitAnd(), right), parts)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._alias(ast.unparse(node)) if ast.unparse(node) in self.columns else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        from formulaic.transforms import TRANSFORMS

        is_built_in = node.id in (*TRANSFORMS, "pd", "int", "float", "str", "bool") and node.id not in (
            *self.columns,
            *OUTCOME_COLUMNS,
        )
        return node if is_built_in else self._alias(node.id)

    def _alias(self, name: str) -> ast.Name:
        if _checked(name, self.columns) not in self.variables:
            self.variables.append(name)
        return ast.Name(f"_{self.variables.index(name)}")
