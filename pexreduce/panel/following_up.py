"""What fitted rates say of the subjects of panel data: their likelihood, and the state that each is in at the end."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import following, sum_by
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.types import FloatArray
from pexreduce.errors import broken_rule
from pexreduce.panel.encoding_visits import encode_visits
from pexreduce.panel.smoothing import Pieces, Smoothed
from pexreduce.panel.visits import Visits
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort

SUBJECT = "subject "  # the column that names the subject behind each of their possible states


def smooth_visits(cohort: Cohort, rates: Rates) -> tuple[Pieces, FloatArray, Smoothed]:
    """Return the pieces, their rates and what the visits then imply."""
    pieces = Pieces.of(cohort)
    values = pieces.rates(rates)
    if (unknown := np.isnan(values).any(axis=1)).any():
        rule = "The fit cannot estimate the rates between these visits"
        raise broken_rule(
            rule, cohort.ids.take(cohort.subject[np.unique(pieces.pair[unknown])]), "Use a simpler model."
        )
    return pieces, values, pieces.smooth(values)


def subject_totals(cohort: Cohort, rates: Rates) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the weighted log-likelihood by subject, and the events that the visits and that the rates imply."""
    pieces, values, smoothed = smooth_visits(cohort, rates)
    weight = cohort.weights[pieces.pair]
    expected = (weight * (pieces.stop - pieces.start)) @ (values * smoothed.share[:, cohort.spec.sources])
    log_likelihood = sum_by(cohort.subject, cohort.weights * smoothed.log_likelihood, len(cohort.ids))
    return log_likelihood, weight @ smoothed.events, expected


def last_states(visits: Visits, spec: Spec, rates: Rates) -> tuple[Stays, FloatArray]:
    """Return a row of no length for each state that a subject may be in at the last visit, with its probability."""
    stays = visits.stays
    last = np.flatnonzero(following(stays.is_first, True))
    chances = visits.seen[last, 1] * 1.0
    if (is_open := chances.sum(axis=1) > 1).any():
        own = is_open[stays.subject]
        cohort = encode_visits(replace(visits, stays=stays.take(own), seen=visits.seen[own]).pairs, spec)
        ends = np.flatnonzero(following(cohort.subject, -1) != cohort.subject)
        subject = stays.ids.get_indexer(cohort.ids[cohort.subject[ends]])
        filtered = smooth_visits(cohort, rates)[2].last_state[ends][
            :, [spec.states.index(each) for each in stays.states]
        ]
        is_newest = cohort.stop[ends] >= stays.start[last[subject]]
        chances[subject[is_newest]] = filtered[is_newest]
        if (unknown := chances.sum(axis=1) > 1.5).any():
            rule = "The last visit leaves the state open, and no visit before it tells"
            raise broken_rule(rule, stays.ids[unknown], "Give these subjects a state, or leave them out.")
    subject, state = np.nonzero(chances)
    row = last[subject]
    rows = Stays(
        stays.ids,
        subject,
        stays.states,
        state,
        np.full(len(row), -1),
        stays.stop[row],
        stays.stop[row],
        None,
        None if stays.weight is None else stays.weight[row],
        stays.covariates.iloc[row].reset_index(drop=True),
    )
    return rows, chances[subject, state]


def as_mixture(rows: Stays, chances: FloatArray, weighted: bool) -> Stays:
    """Make each possible state a subject, so that a weighted mean over `SUBJECT` is that subject's forecast."""
    return replace(
        rows,
        ids=pd.RangeIndex(len(rows)),
        subject=np.arange(len(rows)),
        weight=chances * rows.weights if weighted else chances,
        covariates=rows.covariates.assign(**{SUBJECT: rows.ids.take(rows.subject)}),
    )
