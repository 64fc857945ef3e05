"""Standard errors that allow for dependence within a subject."""

import numpy as np
from scipy.linalg import block_diag

from pexreduce._runtime.arrays import membership
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.learners.base import Task
from pexreduce.regression.blocks import Blocks
from pexreduce.regression.design import Design
from pexreduce.regression.likelihood import Point
from pexreduce.regression.newton import Estimate
from pexreduce.table.cohort import Cohort


def sandwich(task: Task, estimates: list[Estimate], points: list[Point]) -> FloatArray:
    """Return the covariance clustered by subject, with no small-sample factor. A penalty counts as data."""

    def meat_of(cohort: Cohort) -> FloatArray:
        size = sum(len(each.design) for each in estimates)
        meat = np.zeros((size, size))
        for batch in map(cohort.take, cohort.batches(max(2_000_000 // max(size, 1), 1000))):
            subjects = np.unique(batch.subject)
            scores = np.hstack(
                [
                    _subject_scores(batch, each.design, point, each.absorbed, subjects)
                    for each, point in zip(estimates, points, strict=True)
                ]
            )
            meat += scores.T @ scores
        return meat

    prior = block_diag(
        *(np.diag(each.ridge) + each.smoothness[-1] * each.absorbed.T @ each.absorbed for each in estimates)
    )
    bread = block_diag(*(each.covariance for each in estimates))
    covariance: FloatArray = bread @ (sum(task.cohorts.gather(meat_of)) + prior) @ bread
    return covariance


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
