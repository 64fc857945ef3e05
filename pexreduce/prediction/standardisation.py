"""Standardisation (the g-formula): everybody gets each value in turn, and their results are averaged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from pexreduce._runtime.frames import differs, values_of
from pexreduce._runtime.parts import Parts
from pexreduce.errors import DataError, broken_rule, column_hint, listing
from pexreduce.prediction.profiles import Profiles

ARM = "<arm>"  # the column that numbers the copies of `newdata`


@dataclass(frozen=True, eq=False)
class Arms:
    """The values that everybody is given. An *arm* is one combination of them."""

    values: pd.DataFrame  # one row an arm
    shown: list[str]  # the columns that were given as lists, and so appear in results

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, values: Mapping[str, Any], covariates: Sequence[str]) -> "Arms":
        """Cross the values that the user listed, in their order."""
        if not isinstance(values, Mapping):
            raise DataError(f"Give the values as a dict, such as {{'treat': [0, 1]}}, not {type(values).__name__}.")
        if unused := [name for name in values if name not in covariates]:
            raise DataError(
                f"The model has no covariate {listing(unused)}, so setting it would change nothing. "
                f"{column_hint(unused, covariates, 'covariates')}"
            )
        if unordered := [name for name, each in values.items() if isinstance(each, set | frozenset)]:
            raise DataError(f"Give the values of {listing(unordered)} as a list: the first is the reference.")
        lists = {name: list(each) if is_list_like(each) else [each] for name, each in values.items()}
        if bad := [name for name, each in lists.items() if not each or pd.Index(each).has_duplicates]:
            raise DataError(f"The values of {listing(bad)} must be distinct, and one or more.")
        frame = pd.DataFrame(list(product(*lists.values())), columns=list(lists))
        return cls(frame, [name for name, each in values.items() if is_list_like(each)])

    def profiles(self, newdata: Parts[pd.DataFrame], covariates: Sequence[str]) -> Parts[Profiles]:
        """Read `newdata`, with one copy of each part's subjects for each arm, arm after arm."""
        given = newdata.map(Profiles.of).keep()
        entries = [entry for entry in given.gather(_first_entry) if entry is not None]
        if entries:
            free = [name for name in covariates if name not in self.values]
            changing = {name for names in given.gather(lambda part: _changing(part, free)) for name in names}
            given = given.map(lambda part: _at_baseline(part, min(entries), sorted(changing)))
        return given.map(self._copies)

    def columns(self, by: Sequence[str]) -> list[str]:
        """Return the columns to group by."""
        return [*(name for name in by if name not in self.shown), ARM]

    def labelled(self, groups: pd.DataFrame) -> pd.DataFrame:
        """Replace the arms' numbers by their values."""
        own = self.values[self.shown].take(groups[ARM].to_numpy()).reset_index(drop=True)
        return pd.concat([groups.drop(columns=ARM).reset_index(drop=True), own], axis=1)

    def numbered(self) -> pd.DataFrame:
        """Return the shown columns, with each value's place in the user's list."""
        return self.values[self.shown].apply(lambda column: pd.factorize(column, use_na_sentinel=False)[0])

    def _copies(self, part: Profiles) -> Profiles:
        arm, rows = np.divmod(np.arange(len(self) * len(part.frame)), max(len(part.frame), 1))
        frame = part.frame.take(rows).reset_index(drop=True)
        for name, column in (*self.values.items(), (ARM, pd.Series(range(len(self))))):
            frame[name] = values_of(column).take(arm)
        ids = part.ids.take(np.tile(np.arange(len(part)), len(self)))
        if part.subject is None or part.start is None or part.stop is None:
            return Profiles(ids, frame, frame[[]])
        return Profiles(ids, frame, frame[[]], part.subject[rows] + arm * len(part), part.start[rows], part.stop[rows])


def _first_entry(part: Profiles) -> float | None:
    """Return when follow-up begins, if these are spells."""
    are_spells = all(name in part.frame for name in ("from_state", "to_state", "start", "stop"))
    return part.frame["start"].min() if are_spells and len(part) else None


def _changing(part: Profiles, names: Sequence[str]) -> list[str]:
    if part.subject is None:
        return []
    rows, first = np.arange(len(part.frame)), part.first_rows(part.subject)
    return [name for name in names if name in part.frame and differs(part.frame[name], rows, first).any()]


def _at_baseline(part: Profiles, origin: float, changing: Sequence[str]) -> Profiles:
    """Keep each subject's first spell. Later values may be effects of the treatment, and tell of survival so far."""
    frame = part.frame.take(part.first_rows(np.arange(len(part)))).reset_index(drop=True)
    if changing and (is_late := frame["start"].to_numpy() > origin).any():
        raise broken_rule(
            f"{listing(changing)} changes over time, so its value at time {origin:g} is unknown after a late entry",
            part.ids[is_late],
            "Leave these subjects out, or pass one row a subject with the values to use.",
        )
    return Profiles(part.ids, frame, frame[[]])
