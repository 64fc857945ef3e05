"""The cluster-robust (sandwich) covariance, which allows for dependence within a subject.

With V the model's covariance, U_i the score of subject i and S the penalty, it is V (sum_i U_i U_i' + S) V.

That sum is noisy where a few subjects make up most of it. With h_i = U_i' V U_i as the influence of subject i, it rests
on (sum_i h_i)^2 / sum_i h_i^2 *effective subjects* (Kish's formula). Wald tests take these as their degrees of freedom.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from pexreduce._runtime.arrays import membership
from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import in_threads_lazily
from pexreduce.core.counting import ratio
from pexreduce.core.types import FloatArray
from pexreduce.regression.blocks import Blocks
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.likelihood import Point
from pexreduce.table.cohort import Cohort

_BATCH_VALUES = 400_000  # of the spells' scores, which then stay in the cache


def sandwich(
    cohorts: Parts[Cohort], estimates: Sequence[Estimate], joint: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the covariance clustered by subject, with no small-sample factor. A penalty counts as data.

    With it come the actual and the effective number of subjects behind each estimate: (estimates, 2).
    """
    # The frailty's variance is held fixed in the sandwich, and its error is added afterwards.
    from_variance = block_diag(*(np.outer(each.variance_error, each.variance_error) for each in estimates))
    bread = (block_diag(*(each.covariance for each in estimates)) if joint is None else joint) - from_variance
    penalty = block_diag(*(each.penalty for each in estimates))
    meat, (count, total, squares) = _score_sums(cohorts, estimates)
    return bread @ (meat + penalty) @ bread + from_variance, np.column_stack([count, ratio(total**2, squares)])


def score_variance(cohorts: Parts[Cohort], estimates: Sequence[Estimate]) -> FloatArray:
    """Return sum_i U_i U_i', and what the prior of the frailties adds to it."""
    return _score_sums(cohorts, estimates, with_influence=False)[0]


def _score_sums(
    cohorts: Parts[Cohort], estimates: Sequence[Estimate], with_influence: bool = True
) -> tuple[FloatArray, FloatArray]:
    """Return the variance of the score and, for each estimate, the count, sum and sum of squares of the influences."""
    size = sum(len(each.design) for each in estimates)

    def of_subjects(cohort: Cohort) -> tuple[FloatArray, FloatArray]:
        by_estimate, sums = [subject_scores(cohort, each) for each in estimates], np.zeros((3, len(estimates)))
        for number, own in enumerate(by_estimate if with_influence else ()):
            influence = np.einsum("ij,ij->i", own @ estimates[number].covariance, own)
            sums[:, number] = np.count_nonzero(influence), influence.sum(), influence @ influence
        scores = np.hstack(by_estimate)
        return scores.T @ scores, sums

    def of_part(cohort: Cohort) -> tuple[FloatArray, FloatArray]:
        products, sums = np.zeros((size, size)), np.zeros((3, len(estimates)))
        batches = cohort.batches(max(_BATCH_VALUES // max(size, 1), 1000))
        for more in in_threads_lazily(lambda rows: of_subjects(cohort.take(rows)), batches):
            products, sums = products + more[0], sums + more[1]
        return products, sums

    prior = block_diag(*((shares := _absorbed(each)).T * each.level_prior @ shares for each in estimates))
    products, sums = zip(*cohorts.gather(of_part), strict=True)
    return np.asarray(sum(products) + prior), np.asarray(sum(sums))


def _absorbed(estimate: Estimate) -> FloatArray:
    """Return the share of the scores that the frailties absorb.

    A subject's own frailty absorbs none: with it integrated out, the subject's residuals give its exact score.
    """
    return estimate.absorbed * (not estimate.design.has_subject_frailty)


def subject_scores(cohort: Cohort, estimate: Estimate) -> FloatArray:
    """Return the score of each subject with a spell here, in order, less the share that the frailties absorb."""
    design, subjects, absorbed = estimate.design, np.unique(cohort.subject), _absorbed(estimate)
    point = Point.of(design, estimate.transitions, estimate.coefficients, estimate.frailties)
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
