"""Predictions lined up with what was seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.arrays import latest, previous, rows_by_group, sum_by
from pexreduce._runtime.frames import distinct_rows, grouping_columns
from pexreduce._runtime.parts import local
from pexreduce.core.states import canonical_state, states_left
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap_to
from pexreduce.core.types import ColumnNames, FloatArray, IntArray, State, Transition
from pexreduce.errors import DataError, broken_rule, counted, listing
from pexreduce.metrics.censoring import warn_of_dependent_censoring
from pexreduce.metrics.outcomes import Outcomes, followed
from pexreduce.model import HazardModel
from pexreduce.prediction.condition import read_times
from pexreduce.readers.check_spells import check_spells

_SMALL_STRATUM = 10  # subjects


@dataclass(frozen=True, eq=False)
class Evidence:
    """Predicted probabilities of shape (subjects, states, times), and the outcomes by stratum."""

    strata: list[Outcomes]
    key: str  # "state" or "cause"
    states: list[State]
    codes: IntArray  # of each state among the outcomes, or -2 if nobody is ever in it
    times: FloatArray
    predicted: FloatArray


def gather_evidence(
    predicted: Any, spells: pd.DataFrame, times: ArrayLike | None, start: float | None, strata: ColumnNames
) -> Evidence:
    """Line up a model's predictions, or a frame of them, with the spells."""
    transitions = predicted._fitted_spec().transitions if isinstance(predicted, HazardModel) else None
    stays = local(check_spells(spells, transitions), "A metric")
    if times is None and transitions:
        raise DataError("Pass times=, the times at which to judge the model's probabilities.")
    asked = np.unique(read_times(predicted["time"] if times is None else times))
    if start is not None:
        start = snap_to(read_times(start, "start"), np.unique([stays.start, stays.stop]))[0].item()
        stays = _seen_at(stays, start)
    frame = predicted
    if transitions:
        frame = (
            _from_origin(predicted, stays, asked) if start is None else _from_landmark(predicted, stays, asked, start)
        )
    key = "cause" if "cause" in frame else "state"
    if absent := [name for name in ("id", key, "time", "estimate") if name not in frame]:
        raise DataError(
            f"The predictions lack {listing(absent)}. Pass a model, or the result of cif or transition_probabilities "
            "without by=."
        )
    if start is not None:
        stays = stays.take(stays.stop > start)
    if key == "cause":  # only the first exit counts
        stays = stays.take(latest(stays.is_first | (previous(stays.target, -1) >= 0)) == latest(stays.is_first))

    outcomes = _outcomes(stays, key, transitions or ())
    if transitions and strata is None:
        warn_of_dependent_censoring(outcomes, stays.with_covariates(predicted.features_).covariates[stays.is_first])
    by_stratum = [outcomes.take(rows) for rows in _strata(stays, strata)]
    at = snap_to(asked, np.unique(stays.stop))
    for time in at[at > stays.start.min()]:
        if not followed(by_stratum, time):
            who = "these subjects" if start is None else f"the subjects seen at start={start:g}"
            raise DataError(
                f"Nobody is under observation at time {time:g} among {who}, whose follow-up ends at "
                f"{stays.stop.max():g}. Ask for other times."
            )
    states, values = _as_array(frame, key, stays.ids, asked)
    codes = np.array([stays.states.index(state) if state in stays.states else -2 for state in states])
    return Evidence(by_stratum, key, states, codes, at, values)


def _seen_at(stays: Stays, start: float) -> Stays:
    present = stays.subject[(stays.start <= start) & (start < stays.stop)]
    if not len(present):
        raise DataError(f"Nobody is under observation at start={start:g}. Choose another.")
    return stays.take(np.isin(stays.subject, present))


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
            "small to estimate weights in. Merge them, or band a number with pd.qcut."
        )
    return rows_by_group(stratum[stays.subject])


def _from_origin(model: HazardModel, stays: Stays, times: FloatArray) -> pd.DataFrame:
    """Predict from each subject's first state and covariates."""
    spec, first = model._fitted_spec(), stays.is_first
    begin = min(spec.cuts[0], stays.start.min())
    states = np.array(stays.states, dtype=object)[stays.source[first]]
    if (late := stays.start[first] > begin).any():
        if len(spec.initial_states) > 1:
            rule = "The state at the start is unknown after a late entry, since there are several initial states"
            raise broken_rule(rule, stays.ids[late], "Pass start= to judge only those under observation then.")
        states[late] = spec.initial_states[0]
    newdata = stays.covariates[first].assign(id=stays.ids)
    return pd.concat(
        model.predict(newdata[states == state]).transition_probabilities(
            times, start=begin, from_state=state, extrapolate=True
        )
        for state in pd.unique(states)
    )


def _from_landmark(model: HazardModel, stays: Stays, times: FloatArray, start: float) -> pd.DataFrame:
    """Predict from each subject's record up to a time, and nothing later."""
    if (horizons := snap_to(times, np.array([start])) - start)[0] < 0:
        raise DataError(f"Time {times[0]:g} lies before the start, {start:g}. Ask for later times.")
    past = stays.take(stays.start <= start)
    past = replace(past, target=np.where(past.stop <= start, past.target, -1), stop=np.minimum(past.stop, start))
    frame = model._forecaster(horizons, extrapolate=True).per_subject(past)
    return frame.assign(time=np.tile(times, len(frame) // len(times)))


def _as_array(frame: pd.DataFrame, key: str, ids: pd.Index, asked: FloatArray) -> tuple[list[State], FloatArray]:
    state, states = pd.factorize(frame[key], sort=True)
    subject = ids.get_indexer(frame["id"])
    time = pd.Index(asked).get_indexer(frame["time"].astype(float))
    used, shape = (subject >= 0) & (time >= 0), (len(ids), len(states), len(asked))
    place = np.ravel_multi_index((subject[used], state[used], time[used]), shape)
    values = sum_by(place, frame["estimate"].to_numpy(dtype=float)[used], math.prod(shape)).reshape(shape)
    wrong = ((np.bincount(place, minlength=values.size).reshape(shape) != 1) | np.isnan(values)).any(axis=(1, 2))
    if wrong.any():
        rule = "Each subject needs one prediction for each state and time"
        raise broken_rule(rule, ids[wrong], "Predict for these ids, from one from_state each.")
    return [canonical_state(each) for each in states], values
