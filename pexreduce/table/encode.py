"""Replaying a spec on spells."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pexreduce._runtime.parts import Parts
from pexreduce.core.covariates import cast_covariates
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap_to
from pexreduce.errors import DataError, counted, warn
from pexreduce.table.cohort import Cohort
from pexreduce.table.paths import with_summaries


@dataclass(frozen=True)
class _Encoded:
    cohort: Cohort
    kept: int
    lost_events: int
    lost_time: float
    stranded: int  # rows in a state with no exit


def encode(stays: Parts[Stays], spec: Spec) -> Parts[Cohort]:
    """Encode checked stays, leaving out and reporting what lies outside the cuts."""
    encoded = stays.map(partial(_encode_inside, spec=spec)).keep()
    counts = encoded.gather(lambda part: (part.kept, part.lost_events, part.lost_time, part.stranded))
    kept, events, time, stranded = map(sum, zip(*counts, strict=True))
    spans = " and ".join(f"{axis.name} {axis.cuts[0]:g} to {axis.cuts[-1]:g}" for axis in spec.axes)
    if not kept:
        raise DataError(f"No follow-up lies inside the cuts ({spans}). Give cuts in the unit of the spells.")
    if events or time:
        warn(f"Left out {counted(events, 'event')} and {time:g} time units of follow-up outside the cuts ({spans}).")
    if stranded:
        warn(
            f"Left out {counted(stranded, 'row')} in states that nobody leaves. Declare their exits in transitions= "
            "to keep them."
        )
    return encoded.map(lambda part: part.cohort)


def encode_whole(stays: Stays, spec: Spec) -> Cohort:
    """Encode all follow-up, wherever the cuts lie."""
    state = np.array([spec.states.index(each) if each in spec.states else -1 for each in stays.states])
    exit = np.full((len(spec.states) + 1, len(spec.states) + 1), -1)
    exit[spec.sources, spec.targets] = spec.exit_numbers
    source, target = state[stays.source], np.append(state, -1)[stays.target]
    start, stop = stays.start, stays.stop
    if spec.forward:
        start, stop = snap_to(start, spec.cuts), snap_to(stop, spec.cuts)
    entered = stays.known_entries(spec.transitions) if spec.reset else np.zeros(len(stays))
    columns = with_summaries(stays, spec.transitions, spec.history)
    if "id" in spec.covariates:  # for a frailty
        columns = columns.assign(id=stays.ids.take(stays.subject))
    covariates = cast_covariates(columns, spec.covariates, stays.row_ids)
    n_exits = spec.exit_table.shape[1]
    events = np.eye(n_exits + 1, n_exits, dtype=np.int8).take(exit[source, target], axis=0)
    cohort = Cohort(spec, stays.ids, stays.subject, source, events, start, stop, entered, stays.weight, covariates)
    return cohort.take(stays.at_risk(spec.transitions))


def _encode_inside(stays: Stays, spec: Spec) -> _Encoded:
    whole = cohort = encode_whole(stays, spec)
    for axis in spec.axes:
        cuts, origin = axis.cuts, axis.origin(cohort.entered)
        start, stop = cohort.on(axis)
        early, late = start < cuts[0], stop > cuts[-1]
        if early.any() or late.any():
            cohort = replace(
                cohort,
                start=np.where(early, origin + cuts[0], cohort.start),
                stop=np.where(late, origin + cuts[-1], cohort.stop),
                events=cohort.events * ~late[:, None],
            ).take((stop > cuts[0]) & (start < cuts[-1]))
    lost_events = np.count_nonzero(whole.events) - np.count_nonzero(cohort.events)
    lost_time = 0.0 if cohort is whole else float((whole.stop - whole.start).sum() - (cohort.stop - cohort.start).sum())
    return _Encoded(cohort, len(cohort), lost_events, lost_time, len(stays) - len(whole))
