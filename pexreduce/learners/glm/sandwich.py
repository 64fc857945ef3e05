"""The cluster-robust (sandwich) covariance, which allows for dependence within a subject.

With V the model's covariance, U_i the score of subject i and S the penalty, it is V (sum_i U_i U_i' + S) V.
"""

import numpy as np
from scipy.linalg import block_diag

from pexreduce._runtime.arrays import membership
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.learners.base import Task
from pexreduce.regression.blocks import Blocks
from pexreduce.regression.design import Design
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.likelihood import Point
from pexreduce.table.cohort import Cohort


def sandwich(task: Task, estimates: list[Estimate], points: list[Point], joint: FloatArray | None = None) -> FloatArray:
    """Return the covariance clustered by subject, with no small-sample factor. A penalty counts as data."""

    def meat_of(cohort: Cohort) -> FloatArray:
        size = sum(len(each.design) for each in estimates)
        meat = np.zeros((size, size))
        for batch in map(cohort.take, cohort.batches(max(2_000_000 // max(size, 1), 1000))):
            subjects = np.unique(batch.subject)
            scores = np.hstack(
                [
                    _subject_scores(batch, each.design, point, _absorbed(each), subjects)
                    for each, point in zip(estimates, points, strict=True)
                ]
            )
            meat += scores.T @ scores
        return meat

    prior = block_diag(
        *(each.penalty + (shares := _absorbed(each)).T * each.level_prior @ shares for each in estimates)
    )
    # The frailty's variance is held fixed in the sandwich, and its error is added afterwards.
    from_variance = block_diag(*(np.outer(each.variance_error, each.variance_error) for each in estimates))
    bread = (block_diag(*(each.covariance for each in estimates)) if joint is None else joint) - from_variance
    covariance: FloatArray = bread @ (sum(task.cohorts.gather(meat_of)) + prior) @ bread + from_variance
    return covariance


def _absorbed(estimate: Estimate) -> FloatArray:
    """Return the share of the scores that the frailties absorb.

    A subject's own frailty absorbs none: with it integrated out, the subject's residuals give its exact score.
    """
    return estimate.absorbed * (not estimate.design.has_subject_frailty)


def _subject_scores(
    cohort: Cohort, design: Design, point: Point, absorbed: FloatArray, subjects: IntArray
) -> FloatArray:
    """Return the score of each of these sorted subjects, less the share that the frailties absorb."""
    scores, blocks = np.zeros((len(subjects), len(design))), Blocks(cohort, design, merge=False)
    for block in blocks:
        members = membership(np.searchsorted(subjects, block.subject), len(subjects))
        for transition in (each for each in block.transitions if each in point.effects):
            own = design.slices[transition]
            expected = point.expected(block, transition)
            row, cell, weight = block.events[transition]
            residuals = -point.row_sums(block, transition, expected)
            residuals[row] += weight[:, None] * own.by_cell[cell] * block.features[row][:, own.feature]
            scores[:, own.columns] += members @ residuals
            if block.level is not None:
                scores -= members @ (
                    (np.bincount(row, weight, len(residuals)) - expected.totals)[:, None] * absorbed[block.level]
                )
    return scores
