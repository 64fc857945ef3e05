"""Crude rates: the first look at any spells."""

import numpy as np
import pandas as pd

from pexreduce.core.states import transition_column, transition_label
from pexreduce.core.stays import Stays
from pexreduce.core.types import State
from pexreduce.readers.check_spells import check_spells


def transition_summary(spells: pd.DataFrame) -> pd.DataFrame:
    """Count the events and the time at risk of each observed transition.

    Parameters
    ----------
    spells : DataFrame
        From any reader.

    Returns
    -------
    DataFrame
        ``transition, events, exposure, subjects, rate``. `subjects` counts those who were ever
        at risk. Case weights multiply events and exposure.

    Examples
    --------
    >>> spells = px.from_competing_risks(pd.DataFrame({"t": [2, 3, 5], "cause": [1, 2, 0]}), time="t", event="cause")
    >>> px.transition_summary(spells)
      transition  events  exposure  subjects  rate
    0       0->1       1      10.0         3   0.1
    1       0->2       1      10.0         3   0.1
    """
    return totals_by_transition(spells).reset_index(drop=True)


def totals_by_transition(spells: pd.DataFrame) -> pd.DataFrame:
    """Return `transition_summary`, indexed by the (from, to) pairs."""
    parts = check_spells(spells).gather(_totals)
    states = parts[0][0]
    events, exposure, subjects = (np.sum(each, axis=0) for each in list(zip(*parts, strict=True))[1:])
    source, target = np.nonzero(events)
    pairs = [(states[a], states[b]) for a, b in zip(source, target, strict=True)]
    return pd.DataFrame(
        {
            "transition": transition_column(map(transition_label, pairs), pairs),
            "events": events[source, target],
            "exposure": exposure[source],
            "subjects": subjects[source],
            "rate": events[source, target] / exposure[source],
        },
        index=pd.Index(pairs, tupleize_cols=False),
    )


def _totals(stays: Stays) -> tuple[tuple[State, ...], np.ndarray, np.ndarray, np.ndarray]:
    size, moved = len(stays.states), stays.target >= 0
    weight = stays.weight
    events = np.bincount(
        (stays.source * size + stays.target)[moved], None if weight is None else weight[moved], size**2
    )
    exposure = np.bincount(stays.source, (stays.stop - stays.start) * stays.weights, size)
    subjects = np.bincount(pd.unique(stays.subject * size + stays.source) % size, minlength=size)
    return stays.states, events.reshape(size, size), exposure, subjects
