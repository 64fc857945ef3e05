"""Reading a booster's keywords. Each one is honoured or refused."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import numpy as np

from pexreduce.errors import DataError
from pexreduce.learners.base import Task
from pexreduce.learners.boosting.constraints import Constraints

_SWITCHES = ("early_stopping", "thin", "additive_start")


@dataclass(frozen=True)
class Vocabulary:
    """A library's keywords."""

    learner: str
    spellings: str  # a line for each keyword: the name used here, then its aliases
    restricted: Mapping[str, tuple[tuple[Any, ...], str]]  # the only values that a keyword may have, and why
    refused: str  # the library's other keywords

    @property
    def main_names(self) -> dict[str, str]:
        """The name used here for each spelling."""
        lines = map(str.split, self.spellings.splitlines())
        return {name: name for name in (*_SWITCHES, *self.restricted)} | {
            alias: line[0] for line in lines for alias in line
        }

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Give keywords their main names, without those that are None."""
        main_names, spelt, params = self.main_names, dict[str, str](), dict[str, Any]()
        for name, value in given.items():
            if name not in main_names and name not in self.refused.split():
                near = "".join(f" Did you mean {each!r}?" for each in get_close_matches(name, main_names, 1))
                raise DataError(f"{self.learner} has no keyword {name!r}.{near}")
            if value is None:
                continue
            if name not in main_names:
                raise DataError(
                    f"{self.learner} does not take {name}. The library's keywords about files, networks, prediction, "
                    "single columns, other objectives and other ways to train do not apply. Leave it out."
                )
            main = main_names[name]
            if main in spelt:
                raise DataError(f"{spelt[main]!r} and {name!r} are one setting of {self.learner}. Give only one.")
            if main in self.restricted:
                allowed, reason = self.restricted[main]
                if str(value).strip("[']").lower() not in [str(each).lower() for each in allowed]:
                    raise DataError(f"{self.learner} does not take {name}={value!r}. {reason} Leave it out.")
            spelt[main], params[main] = name, value
        return params


@dataclass(frozen=True)
class Keywords:
    """What the user asked for."""

    early_stopping: bool
    thin: bool
    additive_start: bool
    seed: int
    rounds: int  # with early stopping, the most
    patience: int | None  # the rounds without gain after which to stop
    constraints: Constraints
    library: dict[str, Any]  # the rest, for the library

    @classmethod
    def of(cls, params: Mapping[str, Any], task: Task) -> "Keywords":
        """Take what is handled here out of keywords that have their main names."""
        rest = dict(params)
        for name in _SWITCHES:
            if rest.get(name, True) not in (True, False):
                raise DataError(f"{name} must be True or False, not {rest[name]!r}.")
        for name, least in (("n_estimators", 1), ("early_stopping_rounds", 0)):
            if not isinstance(rest.get(name, least), Integral) or rest.get(name, least) < least:
                raise DataError(f"{name} must be a whole number, at least {least}, not {rest[name]!r}.")
        patience = rest.pop("early_stopping_rounds", None)
        early_stopping = bool(rest.pop("early_stopping", patience != 0))
        if patience is not None and early_stopping != (patience > 0):
            raise DataError(f"early_stopping={early_stopping} contradicts early_stopping_rounds={patience}. Give one.")
        return cls(
            early_stopping=early_stopping,
            thin=bool(rest.pop("thin", True)),
            additive_start=bool(rest.pop("additive_start", True)),
            seed=int(np.random.default_rng(rest.pop("random_state", 0)).integers(2**31 - 1)),
            rounds=int(rest.pop("n_estimators", 2000 if early_stopping else 100)),
            patience=patience,
            constraints=Constraints.of(
                rest.pop("monotone_constraints", ()), rest.pop("interaction_constraints", ()), task
            ),
            library=rest,
        )
