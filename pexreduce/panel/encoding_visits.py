"""A spec for panel data, and panel data under a spec."""

from dataclasses import replace

import numpy as np

from pexreduce._runtime.parts import Parts
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.panel.visits import Visits
from pexreduce.table.cohort import Cohort
from pexreduce.table.cuts import DEFAULT_INTERVALS, choose_cuts
from pexreduce.table.encode import encode_whole
from pexreduce.table.freeze import freeze
from pexreduce.table.layout import Layout


def freeze_visits(visits: Parts[Visits], layout: Layout) -> Spec:
    """Fix the transitions, the cuts and the covariates' types, from pairs of visits."""
    if list(layout.rules) != ["time"] or layout.history:
        raise DataError(
            "Visits do not show when a state was entered or by which path, so rates cannot depend on either. Use "
            "clock='forward' and no history=."
        )
    if layout.step not in ("auto", 0) or layout.moves == "one":
        raise DataError("step= and moves= describe dated moves, and visits have none. Leave them out.")
    found = visits.gather(_changes)
    start, stop, weight, ends, undated = (np.concatenate(each) for each in zip(*found, strict=True))
    if not len(start):
        raise DataError("Nobody is seen to change state, so no rate can be estimated. Check the states and the times.")
    cuts = layout.given["time"]
    if cuts is None:
        cuts = _default_cuts(layout.cuts, start, stop, weight, np.unique(snap(ends)[0]), undated)
    elif snap(np.array([cuts[0], ends.min()]))[0].argmin() or snap(np.array([cuts[-1], ends.max()]))[0].argmax():
        raise DataError(
            f"The visits span {ends.min():g} to {ends.max():g}, and a pair of them cannot be cut short. Give cuts that "
            "span them, or drop the visits outside."
        )
    transitions = visits.gather(lambda part: part.transitions)[0]
    spec = freeze(
        visits.map(lambda part: part.stays), replace(layout, cuts=cuts, transitions=transitions, step=0, moves="auto")
    )
    return replace(spec, at_visits=True)


def encode_visits(visits: Visits, spec: Spec) -> Cohort:
    """Encode pairs of visits that were checked against the spec's transitions."""
    if spec.reset or spec.history or spec.steps:
        raise DataError(
            "Only a model on the forward clock, without steps or order summaries, gives visits a likelihood."
        )
    seen = visits.seen[..., [visits.stays.states.index(state) for state in spec.states]]
    return replace(encode_whole(visits.stays, spec), seen=np.ascontiguousarray(seen), follows=visits.stays.adjoins)


def _changes(visits: Visits) -> tuple[FloatArray, ...]:
    """Return the earliest and latest time and the weight of each change of state, then all and the undated times."""
    stays, (began, ended, dated) = visits.stays, visits.seen.swapaxes(0, 1)
    changes = (began != ended).any(axis=1) & (stays.weights > 0)
    is_undated = (ended & ~dated).any(axis=1)
    earliest, times = np.where(is_undated, stays.start, stays.stop), np.unique([stays.start, stays.stop])
    return earliest[changes], stays.stop[changes], stays.weights[changes], times, np.unique(stays.stop[is_undated])


def _default_cuts(
    rule: int | str, start: FloatArray, stop: FloatArray, weight: FloatArray, times: FloatArray, undated: FloatArray
) -> FloatArray:
    """Cut at the visits if they follow one schedule, or else as finely as the gaps between them allow."""
    first, last, is_dated = times[0], times[-1], start == stop
    seen_at = np.unique(snap(np.concatenate([[first, last], undated]))[0])
    if isinstance(rule, str):
        return times
    if len(seen_at) <= rule + 1 and (~is_dated).sum() >= max(5 * len(seen_at), is_dated.sum() / 4):
        return seen_at
    if rule == DEFAULT_INTERVALS:
        gaps = (last - first) / np.median(stop - start).clip(min=(last - first) / rule)
        rule = int(np.clip(max(gaps, len(start) ** (1 / 3)), 1, np.clip(len(start) / 10, 1, rule)))
    return choose_cuts(rule, first, last, (start + stop) / 2, weight)
