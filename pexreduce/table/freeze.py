"""Fitting a spec to spells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import Parts
from pexreduce.core.axes import Axis
from pexreduce.core.covariates import Covariate
from pexreduce.core.observation import Steps
from pexreduce.core.spec import TABLE_COLUMNS, Spec
from pexreduce.core.states import canonical_transitions, states_of
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap, snap_to
from pexreduce.core.types import FloatArray, State, Transition
from pexreduce.errors import DataError, listing
from pexreduce.table.cuts import choose_cuts, most_spikes, usable_cuts
from pexreduce.table.layout import Layout
from pexreduce.table.paths import with_summaries
from pexreduce.table.recording import Recording, find_recording
from pexreduce.table.spikes import find_spikes, is_large, lead_in
from pexreduce.table.tallies import Tally, subject_counts, tally
from pexreduce.table.timing import timed


@dataclass(frozen=True)
class _Findings:
    """What one part adds to the spec."""

    ranges: dict[str, tuple[float, float]]  # by clock
    events: dict[str, FloatArray]
    weights: FloatArray
    counts: FloatArray  # the subjects that each event stands for
    covariates: dict[str, Covariate]
    initial_states: set[State]


def observed_transitions(stays: Parts[Stays]) -> tuple[Transition, ...]:
    """List the transitions that occur anywhere, in the order of the spells' states."""
    orders, found = zip(*stays.gather(lambda part: (part.states, part.transitions)), strict=True)
    if not (pairs := set().union(*found)):
        raise DataError("Nobody has an event, so the transitions are unknown. Pass transitions=[(from, to), ...].")
    return tuple(sorted(pairs, key=lambda pair: tuple(map(orders[0].index, pair))))


def freeze(stays: Parts[Stays], layout: Layout) -> Spec:
    """Fix the transitions, the step, the cuts and the covariates' types."""
    if layout.transitions is None:
        transitions = observed_transitions(stays)
        states = tuple(state for state in stays.gather(attrgetter("states"))[0] if state in states_of(transitions))
    else:
        transitions = canonical_transitions(layout.transitions)
        states = tuple(states_of(transitions))
    tallies = cache(partial(tally, stays, transitions))
    recording = find_recording(stays, transitions, layout, tallies)
    parts = stays.gather(partial(_findings, layout=layout, transitions=transitions, steps=recording.steps))
    axes = tuple(_axis(clock, tallies, parts, layout, recording) for clock in layout.rules)
    if (steps := recording.steps) and steps.opening is not None:  # readers put its events in the first half step
        axes = tuple(axis if axis.restarts else replace(axis, earliest=steps.opening + steps.size / 4) for axis in axes)
    covariates = {name: Covariate.merge([part.covariates[name] for part in parts]) for name in parts[0].covariates}
    for name, covariate in covariates.items():
        covariate.check_text(name)
    spec = layout.spec(states, transitions, axes, recording.steps)
    seen = set().union(*(part.initial_states for part in parts))
    initial_states = tuple(state for state in spec.states if state in seen) or spec.initial_states
    return replace(spec, covariates=covariates, initial_states=initial_states)


def _axis(
    clock: str, tallies: Callable[[str], Tally], parts: list[_Findings], layout: Layout, recording: Recording
) -> Axis:
    first, last = min(part.ranges[clock][0] for part in parts), max(part.ranges[clock][1] for part in parts)
    if first >= last:
        raise DataError("Nobody is at risk of any transition. Check the times, the weights and transitions=.")
    needed = layout.thresholds({clock: (first, last)}).get(clock, ()) if layout.thresholds else ()
    if layout.given[clock] is not None:
        return replace(layout.given_axis(clock, recording.steps, needed), followed=(first, last))
    rule, restarts = layout.rules[clock], clock == "duration"
    lattice = recording.lattice.of_durations() if recording.lattice and restarts else recording.lattice
    events = np.concatenate([part.events[clock] for part in parts])
    none: FloatArray = np.empty(0)
    spikes = heaps = fixed = none
    if len(events) and (recording.has_ties or (restarts and len(np.unique(snap(events)[0])) + 2 < len(events))):
        counts = tallies(clock)
        counts = counts.by_step(lattice) if lattice and recording.in_steps else counts
        typical_count = float(np.median(np.concatenate([part.counts for part in parts]))) or 1.0
        spikes = find_spikes(counts, lattice, (first, last), typical_count)
        if lattice and recording.in_steps:
            opening = [] if lattice.opening is None else [lattice.opening]
            spikes = pd.unique(lattice.ceil([*opening, *spikes]))[: most_spikes(rule)]
            spikes = spikes[(spikes > first) & (spikes <= last)]
            fixed = np.append(spikes, spikes - lattice.size)
        elif not isinstance(rule, str):
            spikes = spikes[: most_spikes(rule)]
            fixed = np.append(spikes, lead_in(spikes, counts.times, first, lattice))
            heaps = spikes[is_large(spikes, counts)] if layout.step else heaps
    if lattice and recording.in_steps:
        if isinstance(rule, str):  # each step with events gets an interval, as it does a jump of Aalen-Johansen's
            fixed = np.append(fixed, pd.unique(events) - lattice.size)
        elif (last - first) / lattice.size < rule + 0.5:
            fixed = np.arange(first, last, lattice.size)
    weights = np.concatenate([part.weights for part in parts])
    cuts = choose_cuts(rule, first, last, events, weights, lattice, fixed)
    cuts = usable_cuts(clock, cuts, recording.steps, needed)

    def intervals(ends: FloatArray) -> tuple[int, ...]:
        return tuple(sorted((np.searchsorted(cuts, snap_to(ends, cuts)) - 1).tolist()))

    return Axis(clock, cuts, restarts, (first, last), intervals(spikes), intervals(heaps))


def _findings(stays: Stays, layout: Layout, transitions: tuple[Transition, ...], steps: Steps | None) -> _Findings:
    names = [*layout.history, *stays.covariates]
    if clashes := [name for name in names if name in TABLE_COLUMNS or names.count(name) > 1]:
        raise DataError(
            f"Covariates or summaries are named like other columns of the table ({listing(clashes)}). Rename or drop "
            "them."
        )
    is_initial = stays.is_first & stays.at_risk(transitions) & stays.path_is_known(transitions)
    initial_states = {stays.states[code] for code in np.flatnonzero(np.bincount(stays.source[is_initial]))}
    stays, times = timed(stays, transitions, steps, needs_entries="duration" in layout.rules)
    at_risk = stays.at_risk(transitions)[times.row]
    clocks = {"time": (times.start, times.stop)}
    if "duration" in layout.rules:
        clocks["duration"] = (np.zeros(len(at_risk)), times.stop - times.entered)
    moved = at_risk & (times.target >= 0)
    return _Findings(
        {
            name: (start.min(initial=np.inf, where=at_risk), stop.max(initial=-np.inf, where=at_risk))
            for name, (start, stop) in clocks.items()
        },
        {name: stop[moved] for name, (_, stop) in clocks.items()},
        stays.weights[times.row][moved],
        subject_counts(stays)[times.row][moved],
        {name: Covariate.of(column) for name, column in with_summaries(stays, transitions, layout.history).items()},
        initial_states,
    )
