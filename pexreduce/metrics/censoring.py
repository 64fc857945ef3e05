"""Strata within which censoring and entry do not depend on the features: a survival tree with log-rank splits.

In a node, let h(t) be the Nelson-Aalen hazard of being censored. Each subject has a martingale residual and a variance,

    M_i = (1 if censored) - sum of h(t),        V_i = sum of h(t) (1 - h(t)),

over their times at risk. A split into two sides has the log-rank statistic (sum of M on one side)^2 (1/V_left +
1/V_right). Late entry is tested in the same way in reversed time, where entering is an event. The candidates are the
quantiles of each number, the levels of each category in order of M / V, and a linear index of all the numbers, which
catches many small effects. A node splits only on clear evidence, so under independent censoring the tree is its root.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pexreduce._runtime.arrays import following, locate, sum_by
from pexreduce._runtime.frames import as_floats
from pexreduce.core.counting import RiskSets, ratio
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import warn
from pexreduce.metrics.outcomes import Leaf, Outcomes, Stratum

_LEVEL = 0.01
_BANDS = 32  # of a number; also the most levels of a category, and about the most leaves
_SMALLEST_LEAF = 40  # subjects
_TRIES = 10  # splits of a node that may fail for lack of early entrants
_UNSEEN = 0.1  # the share that may be absorbed between the study's first entrants and a leaf's


@dataclass(frozen=True, eq=False)
class _Process:
    """Censoring, or entry in reversed time."""

    risk_sets: RiskSets
    happens: BoolArray

    def residuals(self, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return M and V of each of a node's rows."""
        risk_sets, happens = self.risk_sets.take(rows), self.happens[rows].astype(float)
        hazard = ratio(risk_sets.events(happens), risk_sets.sizes())
        return happens - risk_sets.accumulated(hazard), risk_sets.accumulated(hazard * (1 - hazard))


@dataclass(frozen=True, eq=False)
class _Feature:
    name: str
    band: IntArray  # of each row
    is_ordered: bool


def grow_strata(outcomes: Outcomes, features: pd.DataFrame) -> list[Stratum]:
    """Divide the subjects by their features, which have a row for each."""
    pooled, smallest = Stratum.of(outcomes), max(_SMALLEST_LEAF, len(features) // (_BANDS + 8))
    if not features.shape[1] or len(features) < 2 * smallest or not (processes := _processes(outcomes)):
        return [pooled]
    columns = [_banded(name, column, outcomes.subject) for name, column in features.items()]
    columns += _indices([each for each in columns if each.is_ordered], processes)
    tree = _Tree(pooled, processes, columns, smallest)
    leaves = tree.leaves(np.arange(len(outcomes.subject)))
    return [Leaf.of(outcomes.take(rows)) for rows in leaves] if len(leaves) > 1 else [pooled]


@dataclass(frozen=True, eq=False)
class _Tree:
    pooled: Stratum
    processes: list[_Process]
    features: list[_Feature]
    smallest: int

    def leaves(self, rows: IntArray) -> list[IntArray]:
        is_root = len(rows) == len(self.pooled.weight)
        splits = sorted(self._splits(rows, is_root), key=lambda split: split[:2])
        for _, _, feature, bands in splits[:_TRIES]:
            side = np.isin(feature.band[rows], bands)
            if self._is_seen_early(rows[side]) and self._is_seen_early(rows[~side]):
                return [*self.leaves(rows[side]), *self.leaves(rows[~side])]
        if splits and is_root:
            warn(
                f"Entry or censoring depends on {splits[0][2].name}, but too few enter early at some of its values to "
                "allow for that, so this measure can favour a wrong model. Pass a later start=."
            )
        return [rows]

    def _splits(self, rows: IntArray, is_root: bool) -> Iterator[tuple[float, float, _Feature, IntArray]]:
        """Yield the p-value, minus the statistic, the feature and one side's bands, for each significant split."""
        is_first = self.pooled.rows.is_first[rows].astype(float)
        if is_first.sum() < 2 * self.smallest:
            return
        for residual, variance in (process.residuals(rows) for process in self.processes):
            for feature in self.features:
                band = feature.band[rows]
                m, v, n = (sum_by(band, each, _BANDS + 1) for each in (residual, variance, is_first))
                order = np.flatnonzero(n)
                if not feature.is_ordered:
                    order = order[np.argsort(ratio(m, v)[order], kind="stable")]
                m, v, n = (each[order].cumsum() for each in (m, v, n))
                statistic = ratio(m**2 * v[-1], v * (v[-1] - v) * (np.minimum(v, v[-1] - v) > 1))
                cuts = np.flatnonzero(np.minimum(n, n[-1] - n) >= self.smallest)
                # Scheffe's bound covers every division of the levels. Bonferroni's, for the cuts, guards the root.
                p = chdtrc(1 if feature.is_ordered else max(len(order) - 1, 1), statistic)
                p *= len(self.features) * len(self.processes) * (len(cuts) if feature.is_ordered and is_root else 1)
                yield from ((p[cut], -statistic[cut], feature, order[: cut + 1]) for cut in cuts[p[cuts] < _LEVEL])

    def _is_seen_early(self, rows: IntArray) -> bool:
        """Tell whether enough of these rows enter early to show what happens from the start."""
        everybody = self.pooled.rows
        if everybody.start[rows[everybody.is_first[rows]]].max() == everybody.start.min():
            return True
        own = everybody.take(rows).follow_up
        first, later = (self.pooled.survival(each.filled_at(5)) for each in (everybody.follow_up, own))
        return bool(later >= (1 - _UNSEEN) * first and own.decided_at(everybody.start.min(), np.inf) is None)


def _processes(outcomes: Outcomes) -> list[_Process]:
    start, stop, processes = outcomes.start, outcomes.stop, []
    if (is_lost := following(outcomes.is_first, True) & ~outcomes.ends).any():
        # A row that is absorbed at a time cannot be censored then.
        last = np.where(outcomes.ends, np.nextafter(stop, -np.inf), stop)
        processes.append(_Process(RiskSets.of(np.unique(stop[is_lost]), start, last), is_lost))
    if (is_late := outcomes.is_first & (start > start.min())).any():
        processes.append(_Process(RiskSets.of(np.unique(-start[is_late]), -stop, -start), is_late))
    return processes


def _banded(name: object, column: pd.Series, subject: IntArray) -> _Feature:
    """Number a column's quantile bands or common levels. Missing values, and rare levels, get the last number."""
    if column.dtype.kind in "iufb":
        return _Feature(repr(name), _quantile_bands(as_floats(column))[subject], True)
    level = pd.factorize(column, use_na_sentinel=False)[0]
    counts = np.bincount(level)
    common = np.argsort(-counts, kind="stable")[: min(_BANDS, (counts >= 10).sum())]
    band = np.full(len(counts), _BANDS)
    band[common] = range(len(common))
    return _Feature(repr(name), band[level[subject]], False)


def _quantile_bands(values: FloatArray) -> IntArray:
    is_known = np.isfinite(values)
    ordered = np.sort(values[is_known])
    edges = np.unique(ordered[np.arange(1, _BANDS) * len(ordered) // _BANDS]) if len(ordered) else ordered
    # A value that many share ends a band. Where it is also the largest, the band before must end below it.
    edges = (
        np.unique(np.minimum(edges, ordered[ordered < ordered[-1]].max(initial=ordered[0]))) if len(edges) else edges
    )
    return np.where(is_known, locate(edges, np.where(is_known, values, 0)), _BANDS)


def _indices(numbers: list[_Feature], processes: list[_Process]) -> list[_Feature]:
    """Return the linear predictors of one Newton step of a Cox model, where its score test is significant."""
    if len(numbers) < 2:
        return []
    design, indices = np.column_stack([each.band for each in numbers]).astype(float), []
    for process in processes:
        residual, variance = process.residuals(np.arange(len(design)))
        centred = design - variance @ design / max(variance.sum(), 1)
        score = residual @ centred
        slopes = np.linalg.lstsq((centred.T * variance) @ centred, score)[0]
        if chdtrc(len(numbers), max(score @ slopes, 0)) < _LEVEL / 10:
            indices.append(_Feature("several features", _quantile_bands(design @ slopes), True))
    return indices
