"""Events that a known background rate may have caused.

Where a transition's rate is b + h, with the background b known, an event is due to the excess h with the chance
p = h / (b + h). With p in place of each event, the risk set has the Poisson likelihood of h alone, whose score is that
of the data (the EM algorithm).
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import as_floats
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, listing
from pexreduce.table.cell_rates import Rates, total_rates
from pexreduce.table.cohort import Cohort

LEAST_SHARE = 1e-30  # keeps an event in the risk set, however little of it is the excess's


def known_rates(covariates: pd.DataFrame, name: str) -> FloatArray:
    """Read a column of background or expected rates."""
    column = covariates[name]
    rates = as_floats(column) if column.dtype.kind in "iuf" else np.full(len(column), np.nan)
    if (bad := ~((rates >= 0) & (rates < np.inf))).any():
        raise DataError(f"Column {name!r} must hold rates, finite and 0 or more, not {listing(column[bad])}.")
    return rates


def background_of_state(spec: Spec, covariates: pd.DataFrame, state: IntArray) -> FloatArray:
    """Return the sum of the background rates out of each row's state."""
    total = np.zeros(len(state))
    for transition, name in spec.background.items():
        at_risk = state == spec.sources[transition]
        total[at_risk] += known_rates(covariates.loc[at_risk, [name]], name)
    return total


def expected_background(cohort: Cohort, transition: int) -> float:
    """Return the events that the background of a transition expects."""
    name, weight = cohort.spec.background[transition], cohort.exposure_weights
    at_risk = cohort.state == cohort.spec.sources[transition]
    exposure = (cohort.stop - cohort.start) * (1 if weight is None else weight)
    return float(known_rates(cohort.covariates.loc[at_risk, [name]], name) @ exposure[at_risk])


@dataclass(frozen=True, eq=False)
class Events:
    """The events of one transition with a background."""

    spell: IntArray
    cell: IntArray
    covariates: pd.DataFrame
    background: FloatArray
    weight: FloatArray
    share: FloatArray  # of each, that the risk set now holds

    @classmethod
    def of(cls, cohort: Cohort, transition: int) -> "Events":
        spec, segments, exit = cohort.spec, cohort.segments, cohort.spec.exit_numbers[transition]
        ended = np.flatnonzero(segments.events[:, exit])
        ended = ended[cohort.state[segments.spell[ended]] == spec.sources[transition]]
        spell, cell = segments.spell[ended], spec.cell(segments.last[ended], segments.duration_interval[ended])
        covariates = cohort.covariates.iloc[spell].reset_index(drop=True)
        background = known_rates(covariates, spec.background[transition])
        return cls(spell, cell, covariates, background, cohort.weights[spell], cohort.events[spell, exit] * 1.0)


def with_excess_events(cohort: Cohort, rates: Rates, transitions: Collection[int]) -> tuple[Cohort, float]:
    """Give the excess of these transitions its expected share of each event. Also return by how many that moves."""
    spec = cohort.spec
    if not (shared := [each for each in spec.background if each in transitions]):
        return cohort, 0.0
    shares, change = cohort.events.astype(float), 0.0
    for transition in shared:
        events = Events.of(cohort, transition)
        excess = np.nan_to_num(total_rates(rates, [transition], events.covariates, events.cell, spec.n_cells))
        share = np.divide(excess, excess + events.background, out=np.ones_like(excess), where=events.background > 0)
        shares[events.spell, spec.exit_numbers[transition]] = share.clip(min=LEAST_SHARE)
        change += float(events.weight @ np.abs(share - events.share))
    return replace(cohort, events=shares), change
