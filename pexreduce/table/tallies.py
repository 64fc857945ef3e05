"""Events and numbers at risk at each event time of a clock, from which steps and spikes are judged."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, locate, sum_by
from pexreduce._runtime.parts import Parts
from pexreduce.core.observation import Steps
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap, snap_to
from pexreduce.core.types import FloatArray, Transition

MATERIAL = 0.0045  # the error in a probability, from taking tied times as exact, that is worth removing
FEWEST_AT_RISK = 30  # for such an error to be told from chance


@dataclass(frozen=True, eq=False)
class Tally:
    """Arrays of shape (times, transitions)."""

    times: FloatArray
    increments: FloatArray  # Nelson-Aalen's, with case weights
    subjects: FloatArray  # at risk

    def by_step(self, steps: Steps) -> "Tally":
        """Join the times that a reader split within a step."""
        points = steps.ceil(self.times)
        first = np.flatnonzero(~as_before(points))
        staying = np.multiply.reduceat(1 - self.increments, first)
        return Tally(points[first], 1 - staying, np.maximum.reduceat(self.subjects, first))


def subject_counts(stays: Stays) -> FloatArray:
    """Return how many subjects each row stands for: its case weight if all are whole numbers, or else 1."""
    return stays.weight if stays.weight is not None and not (stays.weight % 1).any() else np.ones(len(stays))


def on_clock(stays: Stays, transitions: tuple[Transition, ...], clock: str) -> tuple[FloatArray, FloatArray]:
    """Return each row's start and stop as a time since the origin, or as a duration."""
    if clock == "time":
        return stays.start, stays.stop
    entered = np.nan_to_num(stays.known_entries(transitions))
    return stays.start - entered, stays.stop - entered


def tally(stays: Parts[Stays], transitions: tuple[Transition, ...], clock: str) -> Tally:
    """Count at every event time of a clock."""
    found = stays.gather(lambda part: pd.unique(on_clock(part, transitions, clock)[1][part.target >= 0]))
    times = np.unique(snap(np.concatenate(found))[0])
    events, at_risk, subjects = np.sum(
        stays.gather(partial(_tally_part, transitions=transitions, clock=clock, times=times)), axis=0
    )
    return Tally(times, np.divide(events, at_risk, out=np.zeros_like(events), where=events > 0).clip(0, 1), subjects)


def _tally_part(stays: Stays, transitions: tuple[Transition, ...], clock: str, times: FloatArray) -> FloatArray:
    ends = on_clock(stays, transitions, clock)
    start, stop = (locate(times, each if clock == "time" else snap_to(each, times), "right") for each in ends)
    n_states, n_places = len(stays.states) + 1, len(times) + 1  # a last state for those that these stays lack
    source, target = np.array(
        [
            [stays.states.index(state) if state in stays.states else n_states - 1 for state in pair]
            for pair in transitions
        ]
    ).T

    def at_risk(weight: FloatArray) -> FloatArray:
        entering, leaving = (
            sum_by(each * n_states + stays.source, weight, n_places * n_states) for each in (start, stop)
        )
        return (entering - leaving).reshape(n_places, n_states).cumsum(axis=0)[:-1, source]

    number = np.full((n_states, n_states + 1), len(transitions))
    number[source, target] = np.arange(len(transitions))
    place = stop * (len(transitions) + 1) + number[stays.source, stays.target]
    events = sum_by(place, stays.weights, n_places * (len(transitions) + 1)).reshape(n_places, -1)[1:, :-1]
    weighted = at_risk(stays.weights)
    return np.array([events, weighted, weighted if stays.weight is None else at_risk(subject_counts(stays))])
