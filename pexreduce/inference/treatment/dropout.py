"""The inverse probability of censoring weights ``w(u) = 1{still observed after u} / G(u)``.

G is the chance of still being observed along the subject's own path. Its hazard is ``r dL(u)``. The relative risk r
comes from a model of the baseline covariates, the current state and time, fitted to the other folds. The baseline L
is free in each arm and state. At a time when subjects with the total weight d and the total risk D are censored, out
of a risk set with the total risk R, it jumps by

    dL = -(d / D) log(1 - D / R).

That is Kalbfleisch and Prentice's estimator, with tied subjects given their mean risk. It is Kaplan and Meier's
if r is constant, and so it follows censoring at fixed dates, which no smooth model would.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from pexreduce._runtime.arrays import as_before, latest, rows_by_group, runs, sum_by
from pexreduce.core.counting import RiskSets, ratio, running_sum
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, DataWarning
from pexreduce.expander import Expander
from pexreduce.inference.treatment.cross_fitting import cross_fit
from pexreduce.inference.treatment.trajectories import Trajectories
from pexreduce.learners.glm import GLM
from pexreduce.model import HazardModel

_PERIODS = 16
_INTERVALS = 12  # of the model of censoring, unless the user gives an expander
_INSTANT = 1e-6  # of the horizon


@dataclass(frozen=True, eq=False)
class Periods:
    """Trajectories split into *pieces* by periods that each hold about as many censorings.

    Positions count the distinct censoring times before the horizon.
    """

    times: FloatArray  # the distinct censoring times
    bounds: IntArray  # the position at which each period begins, and at which the last one ends
    landmarks: FloatArray  # the median censoring time of each period
    row: IntArray  # of each piece, in the trajectories
    period: IntArray
    risk_sets: RiskSets  # of the pieces
    is_lost: BoolArray  # whether a piece ends by censoring

    @classmethod
    def of(cls, paths: Trajectories, horizon: float) -> "Periods":
        is_lost = (paths.target < 0) & (paths.stop < horizon)
        times, counts = np.unique(paths.stop[is_lost], return_counts=True)
        before = np.append(0, counts.cumsum())
        bounds = np.unique(np.searchsorted(before, np.linspace(0, before[-1], _PERIODS + 1)))
        landmarks = times[np.searchsorted(before, (before[bounds[:-1]] + before[bounds[1:]]) / 2) - 1]
        entered, left = np.searchsorted(times, paths.start), np.searchsorted(times, paths.stop) + is_lost
        first = np.searchsorted(bounds, entered, side="right") - 1
        sizes = np.where(left > entered, np.searchsorted(bounds, left) - first, 0)
        row, period = np.repeat(np.arange(len(paths)), sizes), runs(first, sizes)
        pieces = RiskSets(times, np.maximum(entered[row], bounds[period]), np.minimum(left[row], bounds[period + 1]))
        return cls(times, bounds, landmarks, row, period, pieces, is_lost[row] & (pieces.left == left[row]))


@dataclass(frozen=True, eq=False)
class CensoringWeights:
    """The function w of each subject, piece by piece."""

    periods: Periods
    stratum: IntArray  # of each piece
    baseline: FloatArray  # L: (positions, strata)
    risk: FloatArray  # r of each piece
    earlier: FloatArray  # -log G at the beginning of each piece
    largest: float  # at which 1 / G is held

    @classmethod
    def of(
        cls, paths: Trajectories, periods: Periods, risk: FloatArray, arm: IntArray, weight: FloatArray, largest: float
    ) -> "CensoringWeights":
        subject, pieces = paths.subject[periods.row], periods.risk_sets
        stratum = 2 * paths.state[periods.row] + arm[subject]
        jumps = np.zeros((len(periods.times), 2 * len(paths.spec.states)))
        for number, own in enumerate(rows_by_group(stratum)):
            risk_sets, case_weight = pieces.take(own), weight[subject[own]]
            lost, total = case_weight * periods.is_lost[own], risk_sets.sizes(case_weight * risk[own])
            share = ratio(risk_sets.events(lost * risk[own]), total).clip(1e-12, 1 - 1e-12)
            jumps[:, number] = ratio(risk_sets.events(lost), total) * -np.log1p(-share) / share
        baseline = running_sum(jumps)
        summed = running_sum(risk * (baseline[pieces.left, stratum] - baseline[pieces.entered, stratum]))[:-1]
        return cls(periods, stratum, baseline, risk, summed - summed[latest(~as_before(subject))], largest)

    def changes(self, pieces: IntArray, times: FloatArray) -> FloatArray:
        """Return by how much w changes within some pieces, before each time: (times, pieces)."""
        own, stratum = self.periods.risk_sets.take(pieces), self.stratum[pieces]
        reached = np.searchsorted(own.times, times)[:, None].clip(own.entered, own.left)
        added = self.risk[pieces] * (self.baseline[reached, stratum] - self.baseline[own.entered, stratum])
        first, last = (np.exp(np.minimum(self.earlier[pieces] + each, np.log(self.largest))) for each in (0, added))
        changes: FloatArray = last * ~(self.periods.is_lost[pieces] & (reached == own.left)) - first
        return changes

    def at_stops(self, paths: Trajectories) -> FloatArray:
        """Return w at the end of each row, or just before the horizon if that comes first."""
        (changes,) = self.changes(np.arange(len(self.risk)), np.array([np.inf]))
        summed = running_sum(sum_by(self.periods.row, changes, len(paths)))
        return 1 + summed[1:] - summed[latest(paths.is_first)]


def read_censoring_model(given: Any, covariates: list[str]) -> HazardModel:
    """Read the user's model or learner."""
    model = clone(given) if isinstance(given, HazardModel) else HazardModel(given)
    model.expander = expander = model.expander or Expander(_INTERVALS)
    if model.features is None and not isinstance(model.learner, GLM):  # whose formula names them
        model.set_params(features=covariates)
    if expander.clock != "forward" or expander.history or expander.transitions or expander.scales or expander.lookups:
        raise DataError(
            "Censoring may depend on time, the current state and baseline covariates. Give the expander of "
            "censoring_model only cuts."
        )
    return model


def relative_risks(
    model: HazardModel, paths: Trajectories, periods: Periods, subjects: pd.DataFrame, fold: IntArray, horizon: float
) -> FloatArray:
    """Return r for each piece. `subjects` has a row of covariates and any `case_weight` for each."""
    risk = np.ones(len(periods.row))
    if not len(risk):
        return risk
    # Censoring at a time is an event of the step, or the instant, that follows it. Each stay is a record of its own.
    step = paths.spec.steps.size if paths.spec.steps else 0.0
    delay, origin = step or _INSTANT * (horizon - paths.start[0]), paths.start[0]
    is_lost = (paths.target < 0) & (paths.stop < horizon)
    stop = np.minimum(paths.stop, horizon) + delay * is_lost
    rows = np.flatnonzero((stop > paths.start) & np.isin(paths.state, states := np.unique(paths.state[is_lost])))
    labels = np.array(paths.spec.states, dtype=object)
    spells = subjects.iloc[paths.subject[rows]].assign(
        id=rows,
        from_state=labels[paths.state[rows]],
        to_state=np.array([None, "lost to follow-up"])[is_lost[rows] * 1],
        start=paths.start[rows],
        stop=stop[rows],
    )
    model = clone(model).set_params(expander__step=step, expander__moves="one" if step else "auto")
    edges = np.append(origin, periods.times[periods.bounds[1:] - 1] + delay)
    subject, state = paths.subject[periods.row], paths.state[periods.row]
    for number, fitted in enumerate(cross_fit(model, spells, pd.Series(fold[paths.subject]))):
        held_out = np.flatnonzero(fold == number)
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # of values beyond the other folds'
            hazards = fitted.hazards(subjects.iloc[held_out])
        for each in states:
            cumulative = hazards.cumulative_hazard(edges, start=origin, from_state=labels[each], extrapolate=True)
            rates = np.diff(cumulative["estimate"].to_numpy().reshape(len(held_out), -1))
            # The baseline is estimated afresh, so the folds' own must not differ.
            relative = np.where(rates.any(axis=0), ratio(rates, rates.mean(axis=0)), 1)
            own = (fold[subject] == number) & (state == each)
            risk[own] = relative[np.searchsorted(held_out, subject[own]), periods.period[own]]
    return risk
