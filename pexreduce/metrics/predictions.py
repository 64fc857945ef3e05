"""Predicted probabilities as an array of shape (subjects, states, times)."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import sum_by
from pexreduce.core.lags import lag_windows
from pexreduce.core.states import canonical_state
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap_to
from pexreduce.core.types import FloatArray, State
from pexreduce.errors import DataError, broken_rule
from pexreduce.learners.fitted_model import FittedModel


def from_earliest_entry(model: FittedModel, stays: Stays, times: FloatArray) -> FloatArray:
    """Predict from each subject's first state and covariates. Whoever enters later was in the initial state."""
    spec, begin, first = model.spec, stays.start.min(), stays.take(stays.is_first)
    source, times = (
        np.array([spec.state_position(state) for state in stays.states])[first.source],
        times.clip(min=begin),
    )
    if (late := first.start > begin).any():
        repair = "Pass start= to judge only those under observation then."
        if len(spec.initial_states) > 1:
            rule = "The state at the start is unknown after a late entry, since there are several initial states"
            raise broken_rule(rule, stays.ids[late], repair)
        if lag_windows(spec.covariates):
            raise broken_rule("The windows of lag at the start are unknown after a late entry", stays.ids[late], repair)
        source[late] = spec.state_position(spec.initial_states[0])

    now = np.full(len(first), begin)
    entered = np.fmin(first.entry_times(spec.transitions), begin) if spec.reset else now
    if entered.min() < begin or lag_windows(spec.covariates):  # a forecast carries time in state and past exposures on
        record = replace(first, states=spec.states, source=source, start=entered, stop=now, entered=entered)
        return _forecast(model, replace(record, target=np.full(len(first), -1)), times - begin)

    newdata, values = first.covariates.assign(id=stays.ids), np.empty((len(first), len(spec.states), len(times)))
    for position in np.unique(source):
        state, own = spec.states[position], source == position
        path = [state] if state in spec.initial_states else None
        frame = model.hazards(newdata if own.all() else newdata[own]).transition_probabilities(
            times, start=begin, from_state=state, path=path, extrapolate=True
        )
        values[own] = frame["estimate"].to_numpy().reshape(-1, *values.shape[1:])
    return values


def from_landmark(model: FittedModel, stays: Stays, times: FloatArray, start: float) -> FloatArray:
    """Predict from each subject's record up to a time, and nothing later."""
    if (horizons := snap_to(times, np.array([start])) - start)[0] < 0:
        raise DataError(f"Time {times[0]:g} lies before the start, {start:g}. Ask for later times.")
    past = stays.take(stays.start <= start)
    past = replace(past, target=np.where(past.stop <= start, past.target, -1), stop=np.minimum(past.stop, start))
    return _forecast(model, past, horizons)


def _forecast(model: FittedModel, record: Stays, horizons: FloatArray) -> FloatArray:
    frame = model.forecaster(horizons, extrapolate=True).per_subject(record)
    values: FloatArray = frame["estimate"].to_numpy().reshape(len(record.ids), -1, len(horizons))
    return values


def from_frame(frame: pd.DataFrame, key: str, stays: Stays, times: FloatArray) -> tuple[list[State], FloatArray]:
    """Return the frame's states, in the order of the spells', and their probabilities."""
    state, labels = pd.factorize(frame[key], sort=True)
    subject = stays.ids.get_indexer(frame["id"])
    time = pd.Index(times).get_indexer(frame["time"].astype(float))
    used, shape = (subject >= 0) & (time >= 0), (len(stays.ids), len(labels), len(times))
    place = np.ravel_multi_index((subject[used], state[used], time[used]), shape)
    values = sum_by(place, frame["estimate"].to_numpy(dtype=float)[used], math.prod(shape))
    if (wrong := (np.bincount(place, minlength=len(values)) != 1) | np.isnan(values)).any():
        rule = "Each subject needs one prediction for each state and time"
        ids = stays.ids[wrong.reshape(shape).any(axis=(1, 2))]
        raise broken_rule(rule, ids, "Predict for these ids, from one from_state each.")
    states = [canonical_state(each) for each in labels]
    if not set(states) <= set(stays.states):
        return states, values.reshape(shape)
    order = np.argsort([stays.states.index(each) for each in states])
    return [states[position] for position in order], values.reshape(shape)[:, order]
