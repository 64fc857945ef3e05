"""Predictions lined up with what was seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.arrays import latest, previous, rows_by_group
from pexreduce._runtime.frames import distinct_rows, grouping_columns
from pexreduce.core.states import states_left
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap_to
from pexreduce.core.types import ColumnNames, FloatArray, IntArray, State, Transition
from pexreduce.errors import DataError, column_hint, counted, listing, warn
from pexreduce.inference.cohorts import counted_stays
from pexreduce.inference.early_entrants import FollowUp, too_few_early
from pexreduce.inference.limits import probability_limits
from pexreduce.learners.fitted_model import FittedModel
from pexreduce.metrics.censoring import grow_strata
from pexreduce.metrics.outcomes import Outcomes, Stratum, followed
from pexreduce.metrics.predictions import from_earliest_entry, from_frame, from_landmark
from pexreduce.model import HazardModel
from pexreduce.prediction.condition import read_times
from pexreduce.prediction.long_frames import long_frame, state_keys
from pexreduce.prediction.uncertainty import normal_quantile

_SMALL_STRATUM = 10  # subjects
_RESAMPLES = 200
_TOGETHER, _MOST_WEIGHTS = 16, 2_000_000  # the resamples that are measured at once, and their weights


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predicted probabilities of shape (subjects, states, times), and the outcomes by stratum."""

    strata: list[Stratum]
    key: str  # "state" or "cause"
    states: list[State]
    codes: IntArray  # of each state among the outcomes, or -2 if nobody is ever in it
    times: FloatArray
    predicted: FloatArray

    @classmethod
    def of(
        cls,
        predicted: Any,
        spells: pd.DataFrame,
        times: ArrayLike | None,
        start: float | None,
        strata: ColumnNames,
        censoring: ColumnNames,
    ) -> "HeldOut":
        """Line up a model's predictions, or a frame of them, with the spells."""
        if strata is not None and censoring is not None:
            raise DataError("strata= fixes the strata, and censoring= has them found. Pass only one of the two.")
        model = predicted.fitted_ if isinstance(predicted, HazardModel) else None
        if "horizon" in (columns := getattr(predicted, "columns", ())) and "time" not in columns:
            predicted = _dated(predicted, start, times)
        key = "state" if model else _key_of(predicted)
        if times is None and model:
            raise DataError("Pass times=, the times at which to judge the model's probabilities.")
        stays = counted_stays(spells, "A metric", model.spec.transitions if model else None)
        asked = np.unique(read_times(predicted["time"] if times is None else times))
        at = snap_to(asked, np.unique(stays.stop))
        if start is not None:
            start = snap_to(read_times(start, "start"), np.unique([stays.start, stays.stop]))[0].item()
            stays = _seen_at(stays, start, at)

        ahead = stays if start is None else stays.take(stays.stop > start)
        if key == "cause":  # only the first exit counts
            ahead = ahead.take(latest(ahead.is_first | (previous(ahead.target, -1) >= 0)) == latest(ahead.is_first))
        outcomes = _outcomes(ahead, key, model.spec.transitions if model else ())
        groups = [outcomes.take(rows) for rows in _strata(ahead, strata)] if strata is not None else [outcomes]
        if start is None:
            _refuse_early_entrants([each.follow_up for each in groups], at, model, stays)

        if model is None:
            states, values = from_frame(predicted, key, stays, asked)
        elif start is None:
            states, values = list(model.spec.states), from_earliest_entry(model, stays, asked)
        else:
            states, values = list(model.spec.states), from_landmark(model, stays, asked, start)

        if strata is not None:
            layers = [Stratum.of(each) for each in groups]
        elif censoring is not None:
            layers = grow_strata(outcomes, grouping_columns(ahead.covariates, censoring, "censoring")[ahead.is_first])
        elif model:
            layers = grow_strata(outcomes, ahead.with_covariates(predicted.features_).covariates[ahead.is_first])
        else:
            names = [f"the prediction for {key} {state}" for state in states]
            layers = grow_strata(outcomes, pd.DataFrame(values.mean(axis=2), columns=names))
        _check_follow_up(layers, at[at > ahead.start.min()], start, chosen=strata is not None)
        codes = np.array([stays.states.index(state) if state in stays.states else -2 for state in states])
        return cls(layers, key, states, codes, at, values)

    def with_states(self, positions: IntArray) -> "HeldOut":
        states = [self.states[position] for position in positions]
        return replace(self, states=states, codes=self.codes[positions], predicted=self.predicted[:, positions])

    def report(self, measure: Callable[[list[Stratum]], FloatArray], ci: float | None) -> pd.DataFrame:
        """Lay out a measure of shape (states, times). Its error is that of the Bayesian bootstrap over subjects."""
        return self.report_together(lambda samples: np.array([measure(strata) for strata in samples]), ci)

    def report_together(self, measure: Callable[[list[list[Stratum]]], FloatArray], ci: float | None) -> pd.DataFrame:
        """Do the same with a measure that takes the strata under several weightings at once."""
        (estimate,) = measure([self.strata])
        columns, n = {"estimate": estimate}, len(self.predicted)
        if ci is not None:
            normal_quantile(ci)  # a wrong level fails before the work
            rng, size = np.random.default_rng(0), int(np.clip(_MOST_WEIGHTS // n, 1, _TOGETHER))
            runs = (rng.exponential(size=(min(size, left), n)) for left in range(_RESAMPLES, 0, -size))
            draws = [measure([[each.reweighted(factor) for each in self.strata] for factor in run]) for run in runs]
            se = np.std(np.concatenate(draws), axis=0, ddof=1)
            # A score at its bound is known no better than a share of the subjects with events.
            events = [sum((each.rows.ends & (each.rows.stop <= t)).sum() for each in self.strata) for t in self.times]
            subjects = np.where(np.array(events) > 0, events, n)
            lower, upper = probability_limits(estimate.clip(0, 1), se, subjects, ci)
            columns |= {"se": se, "lower": np.minimum(lower, estimate), "upper": np.maximum(upper, estimate)}
        keys = state_keys(self.states).rename(columns={"state": self.key})
        return long_frame(pd.DataFrame(index=[0]), keys, self.times, columns)


def _dated(forecast: pd.DataFrame, start: float | None, times: ArrayLike | None) -> pd.DataFrame:
    """Put a forecast's horizons on the forward clock."""
    if start is None:
        raise DataError(
            "A forecast's horizons count from the end of each record, which these spells do not show. If all the "
            "records ended at one time, pass it as start=. Otherwise use px.backtest."
        )
    reached = read_times(start, "start")[0] + forecast["horizon"].to_numpy(dtype=float)
    return forecast.assign(time=reached if times is None else snap_to(reached, np.unique(read_times(times))))


def _key_of(frame: Any) -> str:
    columns = list(getattr(frame, "columns", ()))
    key = "cause" if "cause" in columns else "state"
    if absent := [name for name in ("id", key, "time", "estimate") if name not in columns]:
        raise DataError(
            f"The predictions lack {listing(absent)}. Pass a model, or the result of cif or transition_probabilities "
            f"without by=. {column_hint(absent, columns)}"
        )
    return key


def _seen_at(stays: Stays, start: float, times: FloatArray) -> Stays:
    present = stays.subject[(stays.start <= start) & (start < stays.stop)]
    if not len(present):
        raise DataError(f"Nobody is under observation at start={start:g}. Choose another.")
    if (curve := FollowUp.of(stays, np.arange(len(stays)))).is_sparse_after(start):
        raise too_few_early("this measure", curve.better_start(start, times, landmark=True), [curve])
    return stays.take(np.isin(stays.subject, present))


def _refuse_early_entrants(curves: list[FollowUp], times: FloatArray, model: FittedModel | None, stays: Stays) -> None:
    """Raise if a handful decide the weights, or move the model's start back to where it expects a tenth to be lost."""
    begin, everybody = stays.start.min(), FollowUp.of(stays, np.arange(len(stays)))
    found = [(curve, after) for curve in curves if (after := curve.decided_at(begin, times.max())) is not None]
    if model and not found and stays.start[stays.is_first].max() > begin and everybody.is_sparse_after(begin):
        filled = min(everybody.filled_at(6), times.max())
        before, after_gap = from_earliest_entry(model, stays, np.array([begin, filled])).transpose(2, 0, 1)
        if (before * after_gap).sum(axis=1).mean() < 0.9:
            found = [(everybody, begin)]
    if found:
        start = max(curve.better_start(after, times, landmark=True) for curve, after in found)
        raise too_few_early("this measure", start, curves)


def _check_follow_up(strata: list[Stratum], times: FloatArray, start: float | None, chosen: bool) -> None:
    total = sum(each.size for each in strata)
    shares = np.array([sum(each.size for _, each in followed(strata, time)) / total for time in times])
    if (shares == 0).any():
        who = "these subjects" if start is None else f"the subjects seen at start={start:g}"
        raise DataError(
            f"Nobody is under observation at time {times[shares == 0][0]:g} among {who}, whose follow-up ends at "
            f"{max(each.rows.stop.max() for each in strata):g}. Ask for other times."
        )
    if not chosen and (shares < 0.9).any():
        warn(
            f"At time {times[shares.argmin()]:g} this measure covers {shares.min():.0%} of the subjects: nobody like "
            "the others is still followed. To compare models on the same subjects, give each the same censoring=."
        )


def _outcomes(stays: Stays, key: str, transitions: Sequence[Transition]) -> Outcomes:
    moved, times = stays.target >= 0, (stays.subject, stays.start, stays.stop, stays.weights)
    if key == "cause":
        return Outcomes(*times, np.full(len(stays), -1), stays.target, moved)
    is_left = np.array([state in states_left(transitions) for state in stays.states])
    is_left[stays.source] = True
    return Outcomes(*times, stays.source, np.where(moved, stays.target, stays.source), moved & ~is_left[stays.target])


def _strata(stays: Stays, names: ColumnNames) -> list[IntArray]:
    """List the rows of each stratum. A subject's is that of their first row."""
    stratum, _ = distinct_rows(grouping_columns(stays.covariates, names, "strata")[stays.is_first])
    sizes = np.bincount(stratum)
    if len(sizes) > 1 and sizes[sizes < _SMALL_STRATUM].sum() > len(stratum) / 10:
        raise DataError(
            f"strata={names!r} divides {counted(len(stratum), 'subject')} into {len(sizes):,} groups, many of them too "
            "small to estimate weights in. Pass these columns as censoring=, which bands and merges them."
        )
    return rows_by_group(stratum[stays.subject])
