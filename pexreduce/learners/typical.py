"""The typical subject, and what stands in for values that the fit never saw.

A new level of a category gets the mean rate of the known levels l, at the subject's other covariates x:

    rate_k(x, new) = sum over l of w_kl rate_k(x, l),

where w_kl is the level's share of the exposure to transition k. So a new level expects as many events as the known ones
had on average. Many levels are represented by a few: one from each band of their crude rates.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import rows_by_group
from pexreduce._runtime.parts import Parts
from pexreduce.core.covariates import NEW_LEVEL, Covariate, plain_column
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError
from pexreduce.prediction.source import Linearisation, RateSource, Slopes
from pexreduce.table.cohort import Cohort

Unseen = Literal["auto", "typical", "raise"]

_MANY_LEVELS = 20
_BANDS = 40
_SAMPLE = 10_000  # rows of each part
_BATCH = 1_000  # rows


def typical_subject(parts: Parts[Stays]) -> dict[str, Any]:
    """Return the median of each number and the commonest level of each category, among the subjects' first rows."""

    def first_rows(part: Stays) -> pd.DataFrame:
        rows = np.flatnonzero(part.is_first)
        drawn = rows if len(rows) <= _SAMPLE else np.random.default_rng(0).choice(rows, _SAMPLE, replace=False)
        return part.covariates.iloc[drawn]

    typical = {}
    for name, column in pd.concat(parts.gather(first_rows)).items():
        if len(known := plain_column(column).dropna()):
            is_number = known.dtype.kind in "iufbmM"
            typical[name] = (
                known.sort_values().iloc[(len(known) - 1) // 2]
                if is_number
                else known.value_counts(sort=False).idxmax()
            )
    return typical


def with_unseen(
    unseen: Unseen, covariates: Mapping[str, Covariate], cohorts: Parts[Cohort], typical: Mapping[str, Any]
) -> dict[str, Covariate]:
    """Return the covariates that take other values at prediction than the fit did, each with its rule."""
    changed = {}
    for name, covariate in covariates.items():
        if covariate.is_grouping:
            if unseen == "raise":
                seen = Covariate.merge(cohorts.gather(partial(_as_category, name=name)))
                changed[name] = replace(seen, is_grouping=True, refuses_new=True)
            elif unseen == "typical":
                changed[name] = replace(covariate, fill=NEW_LEVEL)
        elif unseen == "typical":
            fill = None if covariate.has_missing else typical[name] if covariate.levels is None else NEW_LEVEL
            changed[name] = replace(covariate, takes_new=covariate.levels is not None, fill=fill)
        elif unseen == "auto" and _is_open_ended(covariate, cohorts, name):
            changed[name] = replace(covariate, takes_new=True)
    return changed


def check_unseen(unseen: Any) -> None:
    if not isinstance(unseen, str) or unseen not in ("auto", "typical", "raise"):
        raise DataError(f"unseen={unseen!r} is unknown. Use 'auto', 'typical' or 'raise'.")


def _as_category(cohort: Cohort, name: str) -> Covariate:
    return Covariate.of(cohort.covariates[name].astype("category"))


def _is_open_ended(covariate: Covariate, cohorts: Parts[Cohort], name: str) -> bool:
    """Tell whether more subjects would have brought more levels."""
    if covariate.levels is None or len(covariate.levels) < _MANY_LEVELS:
        return False
    return 1 in np.sum(cohorts.gather(partial(_subjects_by_level, name=name)), axis=0)


def _subjects_by_level(cohort: Cohort, name: str) -> IntArray:
    column = cohort.covariates[name].array
    size = len(column.categories) + 1
    return np.bincount(pd.unique(cohort.subject.astype(np.int64) * size + column.codes + 1) % size, minlength=size)[1:]


@dataclass(frozen=True, eq=False)
class Mixture:
    """The levels that stand for a new one, as a quantile function: `codes[i]` holds up to the share `ends[i]`."""

    dtype: pd.CategoricalDtype
    codes: IntArray
    ends: FloatArray

    @classmethod
    def of(cls, dtype: pd.CategoricalDtype, events: FloatArray, exposure: FloatArray, seed: int) -> "Mixture":
        if not exposure.any():
            return cls(dtype, np.zeros(1, dtype=int), np.ones(1))
        crude = events / exposure.clip(min=1e-300)
        codes = np.lexsort((exposure, crude))
        codes = codes[exposure[codes] > 0]
        shares = exposure[codes] / exposure.sum()
        if len(codes) > _BANDS:
            # A band has a small share both of the exposure and of the events.
            size = (shares + (events[codes] / events.sum() if events.any() else shares)) / 2
            number = np.unique(((np.cumsum(size) - size / 2) * _BANDS).astype(int), return_inverse=True)[1]
            bands = [codes[rows] for rows in rows_by_group(number)]
            codes = np.array([_middle(band, exposure) for band in bands])
            shares = np.bincount(number, shares)
        order = np.random.default_rng(seed).permutation(len(codes))  # so that two columns vary independently
        return cls(dtype, codes[order], np.append(np.cumsum(shares[order])[:-1], 1.0))


def _middle(band: IntArray, exposure: FloatArray) -> int:
    """Return the level that holds the middle of a band's exposure."""
    reached = np.cumsum(exposure[band])
    return int(band[np.searchsorted(reached, reached[-1] / 2)])


def mixtures(spec: Spec, cohorts: Parts[Cohort], names: Sequence[str]) -> dict[int, dict[str, Mixture]]:
    """Return, by transition, the mixture of each of these categories."""
    found: dict[int, dict[str, Mixture]] = {}
    for seed, name in enumerate(names):
        totals = np.sum(cohorts.gather(partial(_totals_by_level, name=name)), axis=0)
        for transition, (events, exposure) in enumerate(totals):
            found.setdefault(transition, {})[name] = Mixture.of(spec.covariates[name].dtype, events, exposure, seed)
    return found


def _totals_by_level(cohort: Cohort, name: str) -> FloatArray:
    """Return events and exposure: (transitions, 2, levels)."""
    spec, column = cohort.spec, cohort.covariates[name].array
    exposure = (cohort.stop - cohort.start) * cohort.weights * (1 if cohort.share is None else cohort.share)
    totals = np.empty((len(spec.transitions), 2, len(column.categories)))
    for out, source, exit in zip(totals, spec.sources, spec.exit_numbers, strict=True):
        own = (cohort.state == source) & (column.codes >= 0)
        for row, values in zip(out, (cohort.events[:, exit] * cohort.weights, exposure), strict=True):
            row[:] = np.bincount(column.codes[own], values[own], len(row))
    return totals


@dataclass(frozen=True, eq=False)
class NewLevels:
    """Turns any function of known levels into one that takes new levels too."""

    by_transition: Mapping[int, Mapping[str, Mixture]]

    def are_in(self, profiles: pd.DataFrame) -> bool:
        return bool(self._marks(profiles))

    def averaged(
        self,
        function: Callable[[pd.DataFrame, Sequence[int]], FloatArray],
        profiles: pd.DataFrame,
        transitions: Sequence[int],
    ) -> FloatArray:
        """Evaluate a function of shape (transitions, any, profiles). Levels without a known rate do not count."""
        if not (marks := self._marks(profiles)):
            return function(profiles, transitions)
        values = function(self.known(profiles), transitions)
        for out, transition in zip(values, transitions, strict=True):
            for rows, copies, shares in self._copies(profiles, marks, transition):
                each = function(copies, [transition])[0].reshape(*out.shape[:-1], len(rows), len(shares))
                with np.errstate(invalid="ignore"):
                    out[..., rows] = np.nan_to_num(each) @ shares / (~np.isnan(each) @ shares)
        return values

    def slopes(self, fit: RateSource, errors: Linearisation, profiles: pd.DataFrame, transition: int) -> Slopes:
        """Average the slopes of the levels, each by its share of the mean rate."""
        (slopes,) = errors.slopes(self.known(profiles), [transition])
        mixed = {
            name: np.array(each)
            for name in ("linked", "features", "own")
            if (each := getattr(slopes, name)) is not None
        }
        for rows, copies, shares in self._copies(profiles, self._marks(profiles), transition):
            weights = np.nansum(fit.rates(copies, [transition])[0], axis=0).reshape(len(rows), -1) * shares + 1e-300
            (own,) = errors.slopes(copies, [transition])
            for name, out in mixed.items():
                if (each := getattr(own, name)) is not None:
                    out[:, rows] = (each.reshape(-1, *weights.shape) * weights).sum(axis=2) / weights.sum(axis=1)
        return slopes._replace(**mixed)

    def known(self, profiles: pd.DataFrame) -> pd.DataFrame:
        """Put any known level in place of the new ones."""
        own = self.by_transition[0]
        return profiles.assign(
            **{name: _filled(profiles[name], is_new, own[name], 0) for name, is_new in self._marks(profiles).items()}
        )

    def _marks(self, profiles: pd.DataFrame) -> dict[str, Any]:
        """Mark the rows with a new level, in the columns that may have one."""
        columns = {name: profiles[name].array for name in self.by_transition.get(0, ()) if name in profiles}
        return {
            name: column.codes == len(column.categories) - 1
            for name, column in columns.items()
            if column.categories[-1] == NEW_LEVEL
        }

    def _copies(
        self, profiles: pd.DataFrame, marks: Mapping[str, Any], transition: int
    ) -> Iterator[tuple[IntArray, pd.DataFrame, FloatArray]]:
        """Yield some rows with new levels, a copy of each for every draw of known ones, and the draws' shares."""
        own = self.by_transition.get(transition, self.by_transition[0])  # a background kept apart has none
        ends = np.unique(np.concatenate([own[name].ends for name in marks]))
        new = np.flatnonzero(np.any(list(marks.values()), axis=0))
        size = max(len(profiles), _BATCH) // len(ends) + 1
        for rows in (new[first : first + size] for first in range(0, len(new), size)):
            repeated = rows.repeat(len(ends))
            copies = profiles.take(repeated).reset_index(drop=True)
            for name, is_new in marks.items():
                draws = np.tile(np.searchsorted(own[name].ends, ends), len(rows))
                copies[name] = _filled(copies[name], is_new[repeated], own[name], draws)
            yield rows, copies, np.diff(ends, prepend=0)


def _filled(column: pd.Series, is_new: Any, mixture: Mixture, draws: Any) -> pd.Categorical:
    return pd.Categorical.from_codes(np.where(is_new, mixture.codes[draws], column.array.codes), dtype=mixture.dtype)


@dataclass(frozen=True, eq=False)
class MixedErrors(Linearisation):
    """A fit's errors, for profiles that may have new levels."""

    fit: RateSource
    errors: Linearisation
    new_levels: NewLevels

    @property
    def n_errors(self) -> int:
        return self.errors.n_errors

    @property
    def n_places(self) -> int:
        return self.errors.n_places

    @property
    def has_slopes(self) -> bool:
        return self.errors.has_slopes

    def errors_of(self, transitions: Sequence[int]) -> IntArray:
        return self.errors.errors_of(transitions)

    def perturbed(
        self, profiles: pd.DataFrame, transitions: Sequence[int], errors: IntArray, size: float
    ) -> FloatArray:
        return self.new_levels.averaged(partial(self.errors.perturbed, errors=errors, size=size), profiles, transitions)

    def lifted(self, profiles: pd.DataFrame, transitions: Sequence[int], places: range) -> FloatArray:
        return self.new_levels.averaged(partial(self.errors.lifted, places=places), profiles, transitions)

    def slopes(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> list[Slopes]:
        if not self.new_levels.are_in(profiles):
            return self.errors.slopes(profiles, transitions)
        return [self.new_levels.slopes(self.fit, self.errors, profiles, each) for each in transitions]
