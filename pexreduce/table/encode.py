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
from pexreduce.table.splitting import split_cohort
from pexreduce.table.timing import timed


@dataclass(frozen=True)
class _Encoded:
    cohort: Cohort
    kept: int
    lost_events: int
    lost_time: float
    stranded: int  # rows in a state with no exit
    unwatched: int  # events in a step that began before the subject's entry


def encode(stays: Parts[Stays], spec: Spec, for_table: bool = False) -> Parts[Cohort]:
    """Encode checked stays, leaving out and reporting what lies outside the cuts.

    In steps, the moves that share one each get all of it, for a fit to share out, unless this is `for_table`.
    """
    encoded = stays.map(partial(_encode_inside, spec=spec, for_table=for_table)).keep()
    counts = encoded.gather(lambda part: (part.kept, part.lost_events, part.lost_time, part.stranded, part.unwatched))
    kept, events, time, stranded, unwatched = map(sum, zip(*counts, strict=True))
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
    if unwatched:
        warn(
            f"Left out {counted(unwatched, 'event')} in steps that began before the subject's entry, since only whole "
            "steps are at risk. To count those steps, round the times of entry down."
        )
    return encoded.map(lambda part: part.cohort)


def encode_whole(stays: Stays, spec: Spec, for_table: bool = False) -> Cohort:
    """Encode all follow-up, wherever the cuts lie."""
    return split_cohort(_unsplit(stays, spec, for_table), for_table)


def _unsplit(stays: Stays, spec: Spec, for_table: bool) -> Cohort:
    state = np.array([spec.states.index(each) if each in spec.states else -1 for each in stays.states])
    exit = np.full((len(spec.states) + 1, len(spec.states) + 1), -1)
    exit[spec.sources, spec.targets] = spec.exit_numbers
    stays, times = timed(stays, spec.transitions, spec.steps, spec.reset is not None, for_table)
    source, target = state[stays.source[times.row]], np.append(state, -1)[times.target]
    start, stop = times.start, times.stop
    if spec.forward:
        start, stop = snap_to(start, spec.cuts), snap_to(stop, spec.cuts)
    columns = with_summaries(stays, spec.transitions, spec.history)
    if "id" in spec.covariates:  # for a frailty
        columns = columns.assign(id=stays.ids.take(stays.subject))
    covariates = cast_covariates(columns, spec.given_covariates, stays.row_ids)
    if spec.lexis:
        covariates = spec.lexis.with_inputs(covariates, columns, stays.row_ids)
    if spec.steps:
        covariates = covariates.iloc[times.row].reset_index(drop=True)
    n_exits = spec.exit_table.shape[1]
    events = np.eye(n_exits + 1, n_exits, dtype=np.int8).take(exit[source, target], axis=0)
    subject, weight = stays.subject[times.row], None if stays.weight is None else stays.weight[times.row]
    cohort = Cohort(
        spec, stays.ids, subject, source, events, start, stop, times.entered, weight, covariates, follows=times.follows
    )
    return cohort.take(stays.at_risk(spec.transitions)[times.row])


def _encode_inside(stays: Stays, spec: Spec, for_table: bool) -> _Encoded:
    whole = cohort = _unsplit(stays, spec, for_table)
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
    stranded = np.count_nonzero(~stays.at_risk(spec.transitions))
    unwatched = np.count_nonzero(stays.target >= 0) - np.count_nonzero(whole.events)
    cohort = split_cohort(cohort, for_table)
    return _Encoded(cohort, len(cohort), int(lost_events), lost_time, int(stranded), int(unwatched))
