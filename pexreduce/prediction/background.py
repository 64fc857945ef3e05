"""Rates with a known background: their total, the excess alone, or the two as competing exits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, listing
from pexreduce.prediction.source import RateSource
from pexreduce.table.excess_events import known_rates


def plus_background(spec: Spec, rates: FloatArray, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
    """Add the background to rates of shape (transitions, any, profiles)."""
    if not any(each in spec.background for each in transitions):
        return rates
    none = np.zeros(len(profiles))
    added = [known_rates(profiles, spec.background[each]) if each in spec.background else none for each in transitions]
    return np.asarray(rates + np.expand_dims(added, tuple(range(1, rates.ndim - 1))))


@dataclass(frozen=True, eq=False)
class TotalRates(RateSource):
    """Excess rates plus their background."""

    spec: Spec
    excess: RateSource

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        return plus_background(self.spec, self.excess.rates(profiles, transitions), profiles, transitions)


def with_background(spec: Spec, background: Mapping[Any, str]) -> Spec:
    """Read the user's columns by transition."""
    columns = {spec.transition_position(transition): name for transition, name in background.items()}
    if len(columns) < len(background):
        raise DataError(f"background names a transition twice, among {listing(background)}. Keep one.")
    return replace(spec, background=columns)


def without_background(spec: Spec, features: Sequence[str]) -> Spec:
    """Leave the background out, with all that only it needs."""
    unused = set(spec.background.values()) - set(features)
    covariates = {name: each for name, each in spec.covariates.items() if name not in unused}
    return replace(spec, background={}, covariates=covariates, lexis=spec.lexis and spec.lexis.only(covariates))


def background_apart(spec: Spec) -> Spec:
    """Make each background a further transition, into a state of its own."""
    if going_on := [spec.labels[each] for each in spec.background if spec.targets[each] in spec.sources]:
        raise DataError(
            f"background='crude' needs transitions into states without exits, unlike {listing(going_on)}. Use 'total' "
            "or 'net'."
        )
    added = [(source, f"{target} (background)") for source, target in (spec.transitions[k] for k in spec.background)]
    return replace(
        spec,
        states=(*spec.states, *dict.fromkeys(target for _, target in added)),
        transitions=(*spec.transitions, *added),
        background=dict(enumerate(spec.background.values(), len(spec.transitions))),
    )
