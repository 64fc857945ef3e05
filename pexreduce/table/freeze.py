"""Fitting a spec to spells."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pexreduce._runtime.parts import Parts
from pexreduce.core.covariates import Covariate
from pexreduce.core.spec import TABLE_COLUMNS, Spec
from pexreduce.core.states import canonical_transitions, state_order
from pexreduce.core.stays import Stays
from pexreduce.core.types import FloatArray, State, Transition
from pexreduce.errors import DataError, listing
from pexreduce.table.cuts import choose_cuts
from pexreduce.table.layout import Layout
from pexreduce.table.paths import with_summaries


@dataclass(frozen=True)
class _Evidence:
    """What one part adds to the spec."""

    ranges: dict[str, tuple[float, float]]
    events: dict[str, FloatArray]
    weights: FloatArray
    covariates: dict[str, Covariate]
    initial_states: set[State]


def observed_transitions(stays: Parts[Stays]) -> tuple[Transition, ...]:
    """List the transitions that occur anywhere."""
    pairs = set().union(*stays.gather(lambda part: part.transitions))
    if not pairs:
        raise DataError("Nobody has an event, so the transitions are unknown. Pass transitions=[(from, to), ...].")
    return tuple(sorted(pairs, key=lambda pair: tuple(map(state_order, pair))))


def freeze(stays: Parts[Stays], layout: Layout) -> Spec:
    """Fix the transitions, the cuts and the covariates' types."""
    transitions = (
        observed_transitions(stays) if layout.transitions is None else canonical_transitions(layout.transitions)
    )
    parts = stays.gather(partial(_evidence, layout=layout, transitions=transitions))
    followed = {
        clock: (min(part.ranges[clock][0] for part in parts), max(part.ranges[clock][1] for part in parts))
        for clock in layout.rules
    }
    if any(first >= last for first, last in followed.values()):
        raise DataError("Nobody is at risk of any transition. Check the times, the weights and transitions=.")
    cuts = []
    for clock, given in layout.given.items():
        events = np.concatenate([part.events[clock] for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        cuts.append(choose_cuts(layout.rules[clock], *followed[clock], events, weights) if given is None else given)
    covariates = {name: Covariate.merge([part.covariates[name] for part in parts]) for name in parts[0].covariates}
    for name, covariate in covariates.items():
        covariate.check_text(name)
    spec = layout.spec(transitions, cuts)
    seen = set().union(*(part.initial_states for part in parts))
    initial_states = tuple(state for state in spec.states if state in seen) or spec.initial_states
    axes = tuple(replace(axis, followed=followed[axis.name]) for axis in spec.axes)
    return replace(spec, axes=axes, covariates=covariates, initial_states=initial_states)


def _evidence(stays: Stays, layout: Layout, transitions: tuple[Transition, ...]) -> _Evidence:
    names = [*layout.history, *stays.covariates]
    if clashes := [name for name in names if name in TABLE_COLUMNS or names.count(name) > 1]:
        raise DataError(
            f"Covariates or summaries are named like other columns of the table ({listing(clashes)}). Rename or drop "
            "them."
        )
    at_risk = stays.at_risk(transitions)
    clocks = {"time": (stays.start, stays.stop)}
    if "duration" in layout.rules:
        clocks["duration"] = (np.zeros(len(stays)), stays.stop - stays.known_entries(transitions))
    moved = at_risk & (stays.target >= 0)
    first_states = np.bincount(stays.source[stays.is_first & at_risk & stays.path_is_known(transitions)])
    return _Evidence(
        {
            name: (start.min(initial=np.inf, where=at_risk), stop.max(initial=-np.inf, where=at_risk))
            for name, (start, stop) in clocks.items()
        },
        {name: stop[moved] for name, (_, stop) in clocks.items()},
        stays.weights[moved],
        {name: Covariate.of(column) for name, column in with_summaries(stays, transitions, layout.history).items()},
        {stays.states[code] for code in np.flatnonzero(first_states)},
    )
