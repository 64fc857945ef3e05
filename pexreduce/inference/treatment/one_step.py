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

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import membership
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.inference.treatment.dropout import CensoringWeights
from pexreduce.inference.treatment.landmarks import Outlook
from pexreduce.inference.treatment.trajectories import Trajectories
from pexreduce.learners.fitted_model import FittedModel
from pexreduce.prediction.condition import Condition
from pexreduce.prediction.path_quantities import StateProbability, TimeInState, WholePath


class Outcome(NamedTuple):
    """A quantity, and its value for a state that has been held since some times ago, 0 or more."""

    kind: type[WholePath]
    worth: Callable[[FloatArray], FloatArray]


OUTCOMES = {"probability": Outcome(StateProbability, np.ones_like), "time_in_state": Outcome(TimeInState, np.asarray)}


@dataclass(frozen=True, eq=False)
class OneStep:
    """The estimator at some sorted times. Its arrays have the shape (states, times, subjects)."""

    outcome: Outcome
    paths: Trajectories
    baseline: float  # the time of assignment; in steps, the first one may begin earlier
    times: FloatArray
    by_treatment: FloatArray  # 1{arm = a} / p_a: (arms, subjects)
    by_censoring: CensoringWeights

    def scores(self, fits: Sequence[FittedModel], fold: IntArray, arms: Sequence[pd.DataFrame]) -> FloatArray:
        """Return the scores for each arm, given everybody's covariates under it."""
        paths, observed = self.paths, self._observed()
        lag = max(self.baseline - paths.start[0], 0)
        origin = Condition([], paths.start[:1], np.zeros(1), extrapolate=True, lag=lag)
        scores = np.empty((len(arms), *observed.shape))
        for out, newdata, weight in zip(scores, arms, self.by_treatment, strict=True):
            for number, fitted in enumerate(fits):
                held_out = newdata[fold == number]
                for outlook in Outlook.batches(self.outcome.kind, paths, origin, self.times, fitted, held_out):
                    own, (plug_in, expected) = outlook.subjects, self._expected(outlook, weight > 0)
                    out[..., own] = plug_in + weight[own] * (observed[..., own] - expected)
        return scores

    def _observed(self) -> FloatArray:
        """Sum what each subject's moves change in Y, weighted by w."""
        paths = self.paths
        rows, n_states = np.flatnonzero(paths.target >= 0), len(paths.spec.states)
        since = self.times - paths.stop[rows, None]
        worth = self.by_censoring.at_stops(paths)[rows, None] * np.where(since >= 0, self.outcome.worth(since), 0)
        first, size = paths.subject[rows] * n_states, (paths.subject[-1] + 1) * n_states
        change = membership(first + paths.target[rows], size) - membership(first + paths.state[rows], size)
        return np.asarray(change @ worth).reshape(-1, n_states, len(self.times)).transpose(1, 2, 0)

    def _expected(self, outlook: Outlook, in_arm: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return M(0) and, for the subjects `in_arm`, F(0) plus the integral of F dw."""
        paths, periods = self.paths, self.by_censoring.periods
        first = np.flatnonzero(paths.is_first)[outlook.subjects]
        at_origin = outlook.forecast(first, paths.start[0])
        expected = _less_staying(at_origin, paths.state[first])

        used = np.flatnonzero(np.isin(paths.subject, outlook.subjects[in_arm[outlook.subjects]])[periods.row])
        for period, landmark in enumerate(periods.landmarks):
            pieces = used[periods.period[used] == period]
            rows = periods.row[pieces]
            terms = _less_staying(outlook.forecast(rows, landmark), paths.state[rows])
            terms *= self.by_censoring.changes(pieces, self.times)
            np.add.at(expected.T, np.searchsorted(outlook.subjects, paths.subject[rows]), terms.T)
        return at_origin, expected


def _less_staying(forecast: FloatArray, state: IntArray) -> FloatArray:
    """Turn forecasts into F. The states share out a constant, all of which goes to a state that is never left."""
    change = forecast.copy()
    change[state, :, np.arange(len(state))] -= forecast.sum(axis=0).T
    return change
