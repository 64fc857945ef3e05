"""Monotone and interaction constraints, moved from the user's features to the booster's columns."""

from ast import literal_eval
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from pexreduce.errors import DataError, listing
from pexreduce.learners.base import Task


@dataclass(frozen=True)
class Constraints:
    """Constraints by name. A clock that no group names may interact with everything."""

    directions: dict[str, int]  # -1 or 1, for each monotone feature
    groups: list[set[str]]  # of features that may interact; empty if all may

    @classmethod
    def of(cls, monotone: Any, interaction: Any, task: Task) -> "Constraints":
        """Read the forms that either library documents."""
        return cls(_directions(monotone, task), _groups(interaction, task))

    def params(self, columns: Sequence[str], features: Sequence[str]) -> dict[str, list[Any]]:
        """Return the constraints by the positions of the booster's columns."""
        params = dict[str, list[Any]]()
        if self.directions:
            params["monotone_constraints"] = [self.directions.get(name, 0) for name in columns]
        if self.groups:
            unnamed = [name for name in columns if not self.names_in_group(name)]
            free = {name for name in unnamed if name not in features}
            groups = [*self.groups, *({name} for name in unnamed if name in features)]
            params["interaction_constraints"] = [
                [position for position, name in enumerate(columns) if name in group | free] for group in groups
            ]
        return params

    def names_in_group(self, name: str) -> bool:
        """Tell whether any group names this column."""
        return any(name in group for group in self.groups)


def _directions(given: Any, task: Task) -> dict[str, int]:
    keyword = "monotone_constraints"
    if isinstance(given, Mapping | pd.Series):
        directions = dict(given.items())
        _check_names(keyword, list(directions), task.features)
    else:
        values = _items(keyword, given, depth=1)
        if values and len(values) != len(_positioned(keyword, task)):
            raise DataError(
                f"{keyword} has {len(values)} values for the features [{listing(task.features, 30)}]. "
                "Give one for each, or a dict by name."
            )
        directions = dict(zip(task.features, values, strict=False))
    if any(is_list_like(each) or each not in (-1, 0, 1) for each in directions.values()):
        raise DataError(f"{keyword} takes -1, 0 or 1 for a feature, unlike {given!r}.")
    directions = {name: int(each) for name, each in directions.items() if each}
    if categories := [name for name in directions if task.spec.covariates[name].levels is not None]:
        raise DataError(f"{keyword} needs numbers, unlike {listing(categories)}. Code the levels as numbers, in order.")
    return directions


def _groups(given: Any, task: Task) -> list[set[str]]:
    keyword, groups = "interaction_constraints", []
    for group in _items(keyword, given, depth=2):
        if not is_list_like(group):
            raise DataError(f"{keyword} takes a list of lists of features, such as [['age', 'sex'], ['dose']].")
        names = [_feature_at(keyword, int(each), task) if isinstance(each, Integral) else each for each in group]
        _check_names(keyword, names, [*task.features, *(axis.name for axis in task.spec.axes)])
        groups += [set(names)] if names else []
    return groups


def _items(keyword: str, given: Any, depth: int) -> list[Any]:
    """List a sequence of this depth. As text, LightGBM writes it without the outer brackets and XGBoost with them."""
    if isinstance(given, str):
        try:
            items = literal_eval(f"[{given}]")
        except (ValueError, SyntaxError) as error:
            raise DataError(f"Cannot read {keyword}={given!r}. Give a list.") from error
        is_wrapped = len(items) == 1 and is_list_like(items[0]) and (depth == 1 or all(map(is_list_like, items[0])))
        return list(items[0] if is_wrapped else items)
    if not is_list_like(given, allow_sets=False):
        raise DataError(f"Cannot read {keyword}={given!r}. Give a list.")
    return list(given)


def _feature_at(keyword: str, position: int, task: Task) -> str:
    features = _positioned(keyword, task)
    if not 0 <= position < len(features):
        raise DataError(f"{keyword} has position {position}, but the features are [{listing(features, 30)}].")
    return features[position]


def _positioned(keyword: str, task: Task) -> Sequence[str]:
    if task.spec.history:
        raise DataError(
            f"Positions in {keyword} are ambiguous, since the order summaries join the features. Use names."
        )
    return task.features


def _check_names(keyword: str, names: Sequence[Any], known: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise DataError(f"{keyword} names {listing(unknown)}. It takes [{listing(known, 30)}].")
