"""Moves whose time is known only to lie in a window: a step, or the interval of a heap.

The spells that meet in one window form a *path*. Each ends there, and has been at risk for an unknown share u of it.
Given the rates, `core.simplex` has the moments of the shares and the path's integral F. The log-likelihood of the
recorded data is the Poisson one with any shares u, plus for each path

    log F(z) + u . z + (moves) log(width),

where z is each spell's total exit rate times the width. Its score is the Poisson score with the expected shares.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following, previous, rows_by_group, sum_by
from pexreduce._runtime.frames import distinct_rows
from pexreduce.core.simplex import Shares, share_step
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.table.cell_rates import Rates, total_rates
from pexreduce.table.cohort import Cohort
from pexreduce.table.excess_events import background_of_state, with_excess_events

_SAMPLED = 16  # one window in so many shows whether they are alike


def with_windows(cohort: Cohort) -> Cohort:
    """Mark the last stretch of each spell, if its end is not exact. All of that stretch is at risk for now."""
    spec, moved = cohort.spec, cohort.moved
    if spec.steps:
        follows = np.zeros(len(cohort), dtype=bool) if cohort.follows is None else cohort.follows
        follows = follows & previous(moved, False) & as_before(cohort.stop) & as_before(cohort.subject)
        window = spec.steps.size * (moved | follows)
        return replace(cohort, window=window, spent=np.ones(len(cohort)), follows=follows)
    window = np.full(len(cohort), np.inf)
    for axis in (axis for axis in spec.axes if axis.heaps):
        start, stop = cohort.on(axis)
        interval = np.searchsorted(axis.cuts, stop) - 1
        width = stop - np.maximum(start, axis.cuts.take(interval, mode="clip"))
        window = np.minimum(window, np.where(moved & np.isin(interval, axis.heaps), width, np.inf))
    if np.isinf(window).all():
        return cohort
    window[np.isinf(window)] = 0
    return replace(cohort, window=window, spent=np.ones(len(cohort)), follows=np.zeros(len(cohort), dtype=bool))


class Passages(NamedTuple):
    """The paths through so many stays, with alike ones merged."""

    kinds: IntArray  # (stays, distinct paths)
    spells: IntArray  # (stays, all paths)
    twin: IntArray  # the distinct path of each
    weight: FloatArray  # of each distinct path
    ends_in_move: bool  # after which the rest of the window is not at risk

    def shares(self, z: FloatArray) -> Shares:
        size = len(self.kinds)
        loads = np.zeros((size + self.ends_in_move, len(self.weight)))
        loads[:size] = z[self.kinds]
        found = share_step(loads)
        return Shares(found.log_integral, found.mean[:size], found.covariance[:size, :size])


@dataclass(frozen=True, eq=False)
class Windows:
    """The spells of a cohort that end in a window. Those of one *kind* have the same rates there.

    The kinds are in the order of their states, and then of their cells.
    """

    cohort: Cohort
    spell: IntArray  # one of each kind
    cell: IntArray
    width: FloatArray
    at_risk: FloatArray  # the weighted shares that the cohort now has, by kind
    paths: list[Passages]

    @classmethod
    def of(cls, cohort: Cohort, by_covariates: bool = True) -> "Windows":
        """Sort the windows into kinds, by their cell and state and, unless no rate depends on them, the covariates."""
        none = np.zeros(len(cohort))
        window, spent = (none, none) if cohort.window is None else (cohort.window, cohort.spent)
        assert spent is not None
        spells, segments = np.flatnonzero(window), cohort.segments
        last = spells if len(cohort.spec.axes) == 1 else np.searchsorted(segments.spell, spells, side="right") - 1
        cell = cohort.spec.cell(segments.last[last], segments.duration_interval[last])
        place = cohort.state[spells] * cohort.spec.n_cells + cell
        covariates = cohort.covariates if by_covariates else cohort.covariates[[]]
        kind, first = _kinds(
            place, covariates if cohort.spec.steps else covariates.assign(**{"width ": window}), spells
        )
        weight = cohort.weights[spells]
        at_risk = sum_by(kind, weight * spent[spells], len(first))
        leads = np.ones(len(spells), dtype=bool) if cohort.follows is None else ~cohort.follows[spells]
        paths = _paths(spells, kind, leads, cohort.moved[spells], weight, are_distinct=len(first) == len(spells))
        return cls(cohort, spells[first], cell[first], window[spells[first]], at_risk, paths)

    @property
    def state(self) -> IntArray:
        """The state of each kind."""
        return self.cohort.state[self.spell]

    def loads(self, rates: Rates, transitions: Sequence[int]) -> FloatArray:
        """Return z for each kind: the sum of the rates of these transitions, times the width."""
        spec, z = self.cohort.spec, np.zeros(len(self.spell))
        for state in np.unique(spec.sources[list(transitions)]):
            exits, kinds = (
                [each for each in transitions if spec.sources[each] == state],
                np.flatnonzero(self.state == state),
            )
            covariates = self.cohort.covariates.iloc[self.spell[kinds]]
            z[kinds] = total_rates(rates, exits, covariates, self.cell[kinds], spec.n_cells)
        return z * self.width

    @property
    def background_loads(self) -> FloatArray:
        """What the known background rates add to z."""
        if not self.cohort.spec.background:
            return np.zeros(len(self.spell))
        return background_of_state(self.cohort.spec, self.cohort.covariates.iloc[self.spell], self.state) * self.width

    def shares(self, z: FloatArray) -> list[Shares]:
        """Share out the window of each distinct path."""
        z = np.fmax(np.minimum(z, 1e12), 0)  # an unknown rate counts as 0
        return [paths.shares(z) for paths in self.paths]

    @property
    def log_widths(self) -> list[FloatArray]:
        """The moves times the logarithm of the width, for each distinct path."""
        return [(len(each.kinds) + each.ends_in_move - 1) * np.log(self.width[each.kinds[0]]) for each in self.paths]

    def by_kind(self, values: Iterable[FloatArray]) -> FloatArray:
        """Sum, with the paths' weights, values for each stay of each distinct path."""
        total = np.zeros(len(self.spell))
        for paths, own in zip(self.paths, values, strict=True):
            np.add.at(total, paths.kinds.ravel(), (own * paths.weight).ravel())
        return total

    def expected(self, z: FloatArray) -> tuple[Cohort, float]:
        """Put each spell at risk for its expected share of its window. Also return how many expected events move."""
        cohort = self.cohort
        if cohort.window is None or cohort.spent is None:
            return cohort, 0.0
        spent, means = cohort.spent.copy(), [each.mean for each in self.shares(z)]
        for paths, mean in zip(self.paths, means, strict=True):
            spent[paths.spells] = mean.clip(min=1e-6).take(paths.twin, axis=1)  # no spell may lose its last cell
        return cohort.with_spent(spent), float(np.nan_to_num(z) @ np.abs(self.by_kind(means) - self.at_risk))

    def log_likelihood(self, z: FloatArray) -> FloatArray:
        """Return what the windows add to the cohort's Poisson log-likelihood, by spell and without its weight."""
        added, spent = np.zeros(len(self.cohort)), self.cohort.spent
        for paths, shares, log_width in zip(self.paths, self.shares(z), self.log_widths, strict=True):
            assert spent is not None
            loads = z[paths.kinds[:, paths.twin]] * spent[paths.spells]
            added[paths.spells[0]] = (shares.log_integral + log_width)[paths.twin] + loads.sum(axis=0)
        return added


def expected_cohort(cohort: Cohort, rates: Rates) -> Cohort:
    """Return spells as they were recorded with the exposure, and the excess events, that some rates expect."""
    every = range(len(cohort.spec.transitions))
    if not cohort.spec.is_exact:
        windows = Windows.of(with_windows(cohort))
        cohort = windows.expected(windows.loads(rates, every) + windows.background_loads)[0]
    return with_excess_events(cohort, rates, every)[0]


def _kinds(place: IntArray, covariates: pd.DataFrame, spells: IntArray) -> tuple[IntArray, IntArray]:
    """Number the kinds in the order of their places, and return one spell's position for each."""
    profile, n_profiles = 0 * place, 1
    if len(covariates.columns):
        sample = covariates.iloc[spells[::_SAMPLED]]
        if len(distinct_rows(sample)[1]) > 0.9 * len(sample):  # too few are alike for the search to pay
            order = np.concatenate(rows_by_group(place))
            profile[order] = np.arange(len(order))
            return profile, order
        profile, first = distinct_rows(covariates.iloc[spells])
        n_profiles = len(first)
    kind, distinct = pd.factorize(place * n_profiles + profile, sort=True)
    first = np.empty(len(distinct), dtype=int)
    first[kind] = np.arange(len(kind))
    return kind, first


def _paths(
    spells: IntArray, kind: IntArray, leads: BoolArray, moved: BoolArray, weight: FloatArray, are_distinct: bool
) -> list[Passages]:
    first, last = np.flatnonzero(leads), np.flatnonzero(following(leads, True))
    shapes, found = 2 * (last - first + 1) + moved[last], []
    for shape in np.flatnonzero(np.bincount(shapes)).tolist():
        size, ends_in_move = divmod(shape, 2)
        rows = first[shapes == shape] + np.arange(size)[:, None]
        kinds = kind[rows]
        twin: IntArray = np.arange(rows.shape[1])
        if not are_distinct:
            twin, distinct = distinct_rows(pd.DataFrame(kinds.T, copy=False))
            kinds = kinds[:, distinct]
        weights = sum_by(twin, weight[rows[0]], kinds.shape[1])
        found.append(Passages(kinds, spells[rows], twin, weights, bool(ends_in_move)))
    return found
