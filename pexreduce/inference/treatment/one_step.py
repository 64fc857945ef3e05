"""The one-step (augmented inverse probability weighted) estimator of a mean outcome under each arm.

Let Y be the indicator of a state at time t, or the time spent in it by then, and M_a(u) what the fitted rates expect
of Y given the path up to u, under arm a. With p_a the propensity of that arm and w the censoring weights, the mean of

    score_a = M_a(0) + 1{arm = a} / p_a * (w(t-) Y - integral over [0, t) of M_a dw - M_a(0))

estimates the mean of Y if everybody had arm a, and the scores' spread gives its standard error. The bracket is the
integral of w against M_a, so it has mean 0 if the rates are right. If instead p and w are right, every term with M_a
cancels on average.

Write M(u) as the outcome of staying for good in the state held at u, plus the change F(u) that is expected of the
moves to come. Summing by parts turns the bracket into

    sum over the moves at s <= t of w(s-) (what the move changes in Y) - integral of F dw - F(0).

Within each period of `Periods`, F is a forecast from the period's landmark. That leaves the scores unbiased if w is
right, and otherwise adds an error of second order in the length of the periods.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pexreduce._runtime.arrays import membership
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.inference.treatment.dropout import CensoringWeights
from pexreduce.inference.treatment.landmarks import Outlook
from pexreduce.inference.treatment.trajectories import Trajectories
from pexreduce.prediction.path_quantities import StateProbability, TimeInState, WholePath


class Outcome(NamedTuple):
    """A quantity, and its value for a state that has been held since some times ago, 0 or more."""

    kind: type[WholePath]
    worth: Callable[[FloatArray], FloatArray]


OUTCOMES = {"probability": Outcome(StateProbability, np.ones_like), "time_in_state": Outcome(TimeInState, np.asarray)}


def observed_changes(outcome: Outcome, paths: Trajectories, at_stops: FloatArray, times: FloatArray) -> FloatArray:
    """Sum each subject's moves, weighted by w: (states, times, subjects)."""
    rows, n_states = np.flatnonzero(paths.target >= 0), len(paths.spec.states)
    since = times - paths.stop[rows, None]
    worth = at_stops[rows, None] * np.where(since >= 0, outcome.worth(since), 0)
    size = (paths.subject[-1] + 1) * n_states
    gained, lost = (
        membership(paths.subject[rows] * n_states + each[rows], size) for each in (paths.target, paths.state)
    )
    return np.asarray((gained - lost) @ worth).reshape(-1, n_states, len(times)).transpose(1, 2, 0)


def expectations(outlook: Outlook, weights: CensoringWeights, in_arm: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return M(0) and, for the subjects `in_arm`, F(0) plus the integral of F dw: (states, times, subjects)."""
    paths, periods = outlook.paths, weights.periods
    first = np.flatnonzero(paths.is_first)[outlook.subjects]
    at_origin = outlook.forecast(first, paths.start[0])
    expected = _less_staying(at_origin, paths.state[first])

    is_used = np.zeros(len(in_arm), dtype=bool)
    is_used[outlook.subjects] = in_arm[outlook.subjects]
    used = np.flatnonzero(is_used[paths.subject[periods.row]])
    for period, landmark in enumerate(periods.landmarks):
        pieces = used[periods.period[used] == period]
        rows = periods.row[pieces]
        terms = _less_staying(outlook.forecast(rows, landmark), paths.state[rows])
        terms *= weights.changes(pieces, outlook.times)
        np.add.at(expected.T, np.searchsorted(outlook.subjects, paths.subject[rows]), terms.T)
    return at_origin, expected


def _less_staying(forecast: FloatArray, state: IntArray) -> FloatArray:
    """Turn forecasts into F. The states share out a constant, all of which goes to a state that is never left."""
    change = forecast.copy()
    change[state, :, np.arange(len(state))] -= forecast.sum(axis=0).T
    return change
