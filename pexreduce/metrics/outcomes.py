"""Predictions beside what was seen, with weights that make up for censoring and late entry."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce.arrays import latest, previous, sum_by
from pexreduce.caching import cached
from pexreduce.errors import DataError, broken_rule, listing
from pexreduce.hazards.condition import read_times
from pexreduce.model import HazardModel
from pexreduce.nonparametric.counting import at_risk, count_events
from pexreduce.parts import local
from pexreduce.spells.readers import check_spells
from pexreduce.spells.states import canonical_state
from pexreduce.spells.stays import Stays
from pexreduce.spells.times import snap_to
from pexreduce.types import BoolArray, FloatArray, State


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Rows of stays as evidence on where subjects are at any time.

    Those absorbed by a time keep their Kaplan-Meier mass, and those seen at it share what remains. With censoring
    alone, these are the inverse-probability-of-censoring weights.
    """

    stays: Stays
    ends: BoolArray  # the rows that end in an absorbing state

    @cached
    def weight(self) -> FloatArray:
        """The case weight of each row."""
        return np.ones(len(self.stays)) if self.stays.weight is None else self.stays.weight

    @cached
    def _curve(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        stays, ends = self.stays, self.ends & (self.weight > 0)
        times = np.unique(stays.stop[ends])
        sizes = at_risk(times, stays.start, stays.stop, self.weight)
        return (
            times,
            sizes,
            np.append(
                1, np.cumprod((1 - count_events(times, stays.stop[ends], self.weight[ends]) / sizes).clip(min=0))
            ),
        )

    @cached
    def mass(self) -> FloatArray:
        """The share of the population that each absorbed row stands for; 0 for other rows."""
        times, sizes, survival = self._curve
        place = np.searchsorted(times, self.stays.stop)
        return np.where(self.ends, self.weight * np.append(survival[:-1] / sizes, 0)[place], 0)

    def survival(self, times: FloatArray) -> FloatArray:
        """Return the share that is not absorbed by these times."""
        return self._curve[2][np.searchsorted(self._curve[0], times, side="right")]

    def at(self, time: float) -> tuple[FloatArray, np.ndarray]:
        """Return each row's weight as evidence at a time, and the state that it shows."""
        stays = self.stays
        absorbed = self.ends & (stays.stop <= time)
        seen = (stays.start < time) & (time <= stays.stop) & ~absorbed
        weight = self.mass * absorbed
        if (size := self.weight @ seen) > 0:
            weight += seen * self.weight * (self.survival(np.array([time]))[0] / size)
        return weight, np.where((stays.stop <= time) & (stays.target >= 0), stays.target, stays.source)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Predicted probabilities of shape (subjects, states, times), and the outcomes."""

    outcomes: Outcomes
    key: str  # "state" or "cause"
    states: list[State]
    times: FloatArray
    predicted: FloatArray

    def codes(self) -> list[int]:
        """Return each predicted state's position among the stays' states, or -2 if nobody is ever in it."""
        known = self.outcomes.stays.states
        return [known.index(state) if state in known else -2 for state in self.states]


def gather_evidence(predicted: Any, spells: pd.DataFrame, times: ArrayLike | None, start: float | None) -> Evidence:
    """Line up a model's predictions, or a frame of them, with the spells."""
    is_model = isinstance(predicted, HazardModel)
    stays = local(check_spells(spells, predicted._fitted_spec().transitions if is_model else None), "A metric")
    if start is not None:  # a landmark: only those seen in a state then
        stays = stays.take(np.isin(stays.subject, stays.subject[(stays.start <= start) & (start < stays.stop)]))
        if not len(stays):
            raise DataError(f"Nobody is under observation at start={start!r}. Choose another.")
    if times is None and is_model:
        raise DataError("Pass times=, the times at which to judge the model's probabilities.")
    asked = np.unique(read_times(predicted["time"] if times is None else times))
    frame = _predict(predicted, stays, asked, start) if is_model else predicted
    key = "cause" if "cause" in frame else "state"
    if absent := [name for name in ("id", key, "time", "estimate") if name not in frame]:
        raise DataError(
            f"The predictions lack {listing(absent)}. Pass a model, or the result of cif or transition_probabilities "
            "without by=."
        )

    if start is not None:
        stays = stays.take(stays.stop > start)
    moved = stays.target >= 0
    if key == "cause":  # only the first exit counts
        stays = stays.take(latest(stays.is_first | previous(moved, False)) == latest(stays.is_first))
        ends = stays.target >= 0
    else:
        left = set(predicted._fitted_spec().sources) if is_model else set()
        transient = {predicted._fitted_spec().states[each] for each in left} | {
            stays.states[each] for each in np.unique(stays.source)
        }
        ends = moved & ~np.array([state in transient for state in stays.states])[stays.target]
    at = snap_to(asked, np.unique(stays.stop))
    outcomes = Outcomes(stays, ends)
    for time in at[at > stays.start.min()]:
        if outcomes.at(time)[0].sum() < 1 - 1e-6:
            who = "these subjects" if start is None else f"the subjects seen at start={start:g}"
            raise DataError(
                f"Nobody is under observation at time {time:g} among {who}, whose follow-up ends at "
                f"{stays.stop.max():g}. Ask for other times."
            )
    return Evidence(outcomes, key, *_as_array(frame, key, stays.ids, asked, at))


def _predict(model: HazardModel, stays: Stays, times: FloatArray, start: float | None) -> pd.DataFrame:
    """Predict from what is known at the start, and nothing later."""
    spec = model._fitted_spec()
    if start is not None and (stays.start < start).any():
        past = stays.take(stays.start < start)
        past = replace(past, target=np.where(past.stop <= start, past.target, -1), stop=np.minimum(past.stop, start))
        if len(past.ids) == len(stays.ids):
            frame = model.forecast(past.to_frame(), times - start, extrapolate=True)
            return frame.assign(time=np.tile(times, len(frame) // len(times)))
    rows = np.flatnonzero(stays.is_first if start is None else (stays.start <= start) & (start < stays.stop))
    begin = min(spec.cuts[0], stays.start.min()) if start is None else start
    states = np.array(stays.states, dtype=object)[stays.source[rows]]
    if (late := stays.start[rows] > begin).any():
        if len(spec.initial_states) > 1:
            rule = "The state at the start is unknown after a late entry, since there are several initial states"
            raise broken_rule(rule, stays.ids[late], "Pass start= to judge only those under observation then.")
        states[late] = spec.initial_states[0]
    newdata = stays.covariates.iloc[rows].assign(id=stays.ids)
    return pd.concat(
        model.predict(newdata[states == state]).transition_probabilities(
            times, start=begin, from_state=state, extrapolate=True
        )
        for state in pd.unique(states)
    )


def _as_array(
    frame: pd.DataFrame, key: str, ids: pd.Index, asked: FloatArray, at: FloatArray
) -> tuple[list[State], FloatArray, FloatArray]:
    state, states = pd.factorize(frame[key], sort=True)
    subject, time = ids.get_indexer(frame["id"]), pd.Index(asked).get_indexer(frame["time"].astype(float))
    used, shape = (subject >= 0) & (time >= 0), (len(ids), len(states), len(asked))
    place = np.ravel_multi_index((subject[used], state[used], time[used]), shape)
    values = sum_by(place, frame["estimate"].to_numpy(dtype=float)[used], math.prod(shape)).reshape(shape)
    if (
        wrong := ((np.bincount(place, minlength=values.size).reshape(shape) != 1) | np.isnan(values)).any(axis=(1, 2))
    ).any():
        raise broken_rule(
            "Each subject needs one prediction for each state and time",
            ids[wrong],
            "Predict for these ids, from one from_state each.",
        )
    return [canonical_state(each) for each in states], at, values
