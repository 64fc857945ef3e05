"""A GLM's residuals by subject.

With N a subject's count of a transition and A its fitted cumulative hazard while at risk, the martingale residual is
M = N - A. The score residual of a column x is the integral of (x - mean of x) dM, where the mean is the regression of x
on the baseline's columns, weighted by the expected events. With a free baseline that is the mean over the risk set, as
in Cox's model.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pexreduce.learners.glm.sandwich import subject_scores
from pexreduce.regression.blocks import Blocks
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.likelihood import Point
from pexreduce.table.cohort import Cohort


def martingale_residuals(cohort: Cohort, estimate: Estimate) -> pd.DataFrame:
    """Tabulate the observed and expected events of each subject who was at risk of each transition."""
    design, spec, size = estimate.design, estimate.design.spec, len(cohort.ids)
    point = Point.of(design, estimate.transitions, estimate.coefficients, estimate.frailties)
    counts = {each: np.zeros((2, size)) for each in estimate.transitions}
    for block in Blocks(replace(cohort, weight=None), design, merge=False):
        for transition in (each for each in block.transitions if each in counts):
            row, _, events = block.events[transition]
            counts[transition][0] += np.bincount(block.subject[row], events, size)
            counts[transition][1] += np.bincount(block.subject, point.expected(block, transition).totals, size)
    frames = []
    for transition, (observed, expected) in counts.items():
        columns = {"observed": observed, "expected": expected, "residual": observed - expected}
        frame = pd.DataFrame({"id": cohort.ids, "transition": spec.labels[transition], **columns})
        frames.append(frame.iloc[np.unique(cohort.subject[cohort.state == spec.sources[transition]])])
    return pd.concat(frames, ignore_index=True)


def score_residuals(cohort: Cohort, estimate: Estimate) -> pd.DataFrame:
    """Tabulate each subject's residual for each unpenalised column that involves a covariate."""
    design = estimate.design
    cohort = cohort.take(np.isin(cohort.state, design.spec.sources[estimate.transitions]))
    scores = subject_scores(replace(cohort, weight=None), estimate)
    # The scores sum to the pull of the penalty, which is shared out among the events.
    events = (cohort.events * np.isin(design.spec.exit_table[cohort.state], estimate.transitions)).sum(axis=1)
    shares = np.bincount(np.unique(cohort.subject, return_inverse=True)[1], events) / (estimate.totals[0] or 1)
    scores -= np.outer(shares, estimate.penalty @ estimate.coefficients)
    is_baseline = design.feature == 0
    baseline = is_baseline & estimate.fitted
    in_smooth = np.isin(np.arange(len(design)), [column for each in design.penalties for column in each.columns])
    shown = ~is_baseline & ~in_smooth & ~design.is_offset
    precision = (estimate.information + estimate.penalty)[baseline]
    scale = np.sqrt(precision[:, baseline].diagonal())[:, None]
    means = np.linalg.lstsq(precision[:, baseline] / scale / scale.T, precision / scale, rcond=None)[0] / scale
    residuals = (scores - scores[:, baseline] @ means) * ~is_baseline
    if design.written:
        residuals = np.linalg.solve(design.written[1].T, residuals.T).T
    residuals = residuals[:, shown]
    return pd.DataFrame(
        {
            "id": cohort.ids.take(np.unique(cohort.subject)).repeat(shown.sum()),
            "transition": estimate.label,
            "term": np.tile(np.array(design.names)[shown], len(residuals)),
            "residual": residuals.ravel(),
        }
    )
