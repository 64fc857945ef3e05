"""Everything that is wrong with an input, collected so that it can be mended in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from pexreduce.errors import DataError, counted, listing

PROBLEM_COLUMNS = ["row", "id", "column", "value", "rule", "repair"]


@dataclass(frozen=True, eq=False)
class Problem:
    """A broken rule, with the `row`, `id` and `value` of each case; no cases if it concerns the whole frame."""

    rule: str
    repair: str
    column: str | None = None
    cases: pd.DataFrame = field(default_factory=pd.DataFrame)


class ProblemsError(DataError):
    """A `DataError` that keeps every problem behind its message."""

    problems: pd.DataFrame


def raise_problems(problems: Sequence[Problem]) -> None:
    """Raise one error for all the problems, if there are any."""
    by_rule: dict[tuple[str, str, str | None], list[pd.DataFrame]] = {}
    for problem in problems:
        by_rule.setdefault((problem.rule, problem.repair, problem.column), []).append(problem.cases)
    if not by_rule:
        return
    lines, tables = [], []
    for (rule, repair, column), parts in by_rule.items():
        cases = pd.concat(parts, ignore_index=True)
        lines.append(f"{rule}{_describe(cases)}. {repair}")
        cases = cases.reindex(range(max(len(cases), 1)), columns=PROBLEM_COLUMNS).astype(object)
        tables.append(cases.assign(column=column, rule=rule, repair=repair))
    if len(lines) > 1:
        lines = [*lines[:4], f"{counted(len(lines), 'rule')} broken in all; px.find_problems lists every case."]
    error = ProblemsError("\n".join(lines))
    error.problems = pd.concat(tables, ignore_index=True)
    raise error


def _describe(cases: pd.DataFrame) -> str:
    if cases.empty:
        return ""
    shown = [f"{name} {listing(cases[name].dropna())}" for name in ("value", "id", "row") if cases[name].notna().any()]
    return f": {counted(len(cases), 'row')} ({'; '.join(shown)})"
