"""The likelihood of panel data, for Newton's method.

`panel.smoothing` gives the log-likelihood, and each piece's expected events d and exposure e. The score is that of the
Poisson table with these values, the sum of (d - e h) x. Steps use the outer product of the subjects' scores
(Berndt-Hall-Hall-Hausman), damped at first by the information of that table. The observed information, from
differences of the score, takes the last step and gives the covariance.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.linalg import eigh

from pexreduce._runtime.arrays import as_before
from pexreduce._runtime.threads import in_threads, n_cores
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, listing, warn
from pexreduce.learners.base import Task
from pexreduce.learners.design_rows import Model, design_rows
from pexreduce.panel.smoothing import Pieces
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.newton import maximise_jointly
from pexreduce.regression.objective import Derivatives, Parameters
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort

_BATCH_PAIRS = 2_000, 20_000  # enough to be worth a thread, and few enough to bound the subjects' scores
_DAMPING = 0.3, 0.003  # at the first evaluation and at least; it halves with each
_LONGEST_STEP = 3  # in the log of a rate, roughly; further down it could not come back
_DIFFERENCE = 1e-6  # in the log of a typical rate
_UNIDENTIFIED = 1e-4  # the share of a direction's complete information below which the visits tell nothing of it


def maximise_at_visits(
    task: Task, likelihoods: Sequence[Likelihood], enough: float = 1e-8, with_errors: bool = True
) -> tuple[list[Estimate], FloatArray]:
    """Fit models jointly, and return them with their joint covariance. `likelihoods` give the first values."""
    assert task.visits is not None
    if any(each.design.frailty for each in likelihoods):
        raise DataError("Visits cannot tell a random intercept from the unseen moves. Leave re() out, or use C().")
    models = [(each.design, each.transitions) for each in likelihoods]
    parts = task.visits.map(partial(_batches, models=models, rivals=task.rival_rates)).keep()
    is_indicator = np.concatenate([each.is_indicator for each in likelihoods])
    damping, first = _DAMPING[0], None

    def summed(coefficients: FloatArray, in_full: bool) -> list[FloatArray]:
        sums = partial(_Batch.sums, coefficients=coefficients, in_full=in_full)
        found = (each for part in parts.gather(partial(in_threads, sums)) for each in part)
        return [np.sum(each, axis=0) for each in zip(*found, strict=True)]

    def objective(parameters: Sequence[Parameters], _: Derivatives | None) -> Derivatives:
        nonlocal damping, first
        coefficients = np.concatenate([each for each, _ in parameters])
        score, log_likelihood, total, expected, complete, products = summed(coefficients, in_full=True)
        first = complete.diagonal() if first is None else first
        complete = complete + 1e-12 * np.diag(first)  # which stays definite where rates run to 0
        typical = np.where(is_indicator, 1, np.sqrt(complete.diagonal() / total))  # the size of each column's values
        information, damping = (
            products + damping * complete + np.diag(np.abs(score) * typical / _LONGEST_STEP),
            max(damping / 2, _DAMPING[1]),
        )

        @cache
        def observed() -> FloatArray:
            matrix = complete.copy()
            for column in np.flatnonzero(complete.diagonal() > 1e-7 * first):  # the others' rates have run to 0
                step = _DIFFERENCE / typical[column]
                moved = coefficients + step * (np.arange(len(score)) == column)
                matrix[column] = matrix[:, column] = (score - summed(moved, in_full=False)[0]) / step
            return _positive(matrix, complete)

        none = np.empty(0)
        shares = np.full(len(models), log_likelihood / len(models))
        cross, exact = np.empty((0, len(score))), observed if with_errors else None
        return Derivatives(
            shares, score, information, none, none, cross, expected, float(total), lambda: complete, exact
        )

    return maximise_jointly(likelihoods, [task.totals[:, each.transitions] for each in likelihoods], objective, enough)


def with_unidentified(estimate: Estimate) -> Estimate:
    """Deal with the directions in which the likelihood of the visits is flat.

    If they only move events between intervals, the probabilities at the visits are still known. If not, no query may
    depend on them.
    """
    estimate = replace(estimate, rise=0 * estimate.rise)
    directions = np.abs(estimate.certain) + np.abs(estimate.vanished)
    in_time = any(directions[each.columns[each.varies]].any() for each in estimate.design.slices.values())
    is_flat = estimate.certain.any()
    if in_time:  # as in Turnbull's estimate, many intervals may get no events; their tiny rates serve as they are
        estimate = replace(estimate, certain=directions, vanished=0 * directions)
    if not is_flat:
        return estimate
    terms = listing(np.array(estimate.design.names)[estimate.certain != 0])
    repair = (
        "Use fewer cuts, or s(time)."
        if in_time
        else "Drop the transition or some terms, or share terms among transitions."
    )
    warn(f"The visits cannot identify {terms} for the rate of {estimate.label}. {repair}")
    return estimate if in_time else replace(estimate, aliased=estimate.aliased + estimate.certain)


def _positive(information: FloatArray, complete: FloatArray) -> FloatArray:
    """Make an information matrix symmetric and semi-definite, with next to none in the directions that are flat."""
    scale = np.sqrt(complete.diagonal()).clip(min=1e-150)
    scales = np.outer(scale, scale)
    metric = complete / scales + 1e-9 * np.eye(len(scale))
    shares, directions = eigh((information + information.T) / 2 / scales, metric)
    shares = np.where(np.abs(shares) < _UNIDENTIFIED, 1e-9, np.abs(shares))
    return np.asarray((metric @ directions * shares) @ (metric @ directions).T * scales)


def _batches(cohort: Cohort, models: list[Model], rivals: Rates | None) -> list["_Batch"]:
    size = np.clip(len(cohort) // n_cores() + 1, *_BATCH_PAIRS)
    return [_Batch(cohort.take(rows), models, rivals) for rows in cohort.batches(size)] if len(cohort) else []


class _Batch:
    """Some subjects' pairs of visits, with the designs' rows for each piece."""

    def __init__(self, cohort: Cohort, models: list[Model], rivals: Rates | None) -> None:
        designs = [design for design, _ in models]
        varies = any(design.is_mixed or any(each.varies.any() for each in design.slices.values()) for design in designs)
        self.pieces = pieces = Pieces.of(cohort, split=varies or rivals is not None)
        self.rival_rates = pieces.rates(rivals) if rivals else None
        covariates = cohort.covariates.iloc[pieces.pair]
        self.rows = design_rows(models, lambda _: (covariates, pieces.cell))
        ends = np.cumsum([0, *map(len, designs)])
        self.columns = [slice(*ends[number : number + 2]) for number in range(len(models))]
        self.subject = np.cumsum(~as_before(cohort.subject)) - 1

    def sums(self, coefficients: FloatArray, in_full: bool) -> list[FloatArray]:
        """Return the score. In full, add the log-likelihood, the expected events' moments and the outer product."""
        pieces, cohort, size = self.pieces, self.pieces.cohort, len(coefficients)
        rates = (
            np.zeros((len(pieces.cell), len(cohort.spec.transitions)))
            if self.rival_rates is None
            else self.rival_rates.copy()
        )
        for rows in self.rows:
            rates[:, rows.transition] = np.exp(rows.times(coefficients[self.columns[rows.model]]).clip(max=300))
        smoothed, weight, width = pieces.smooth(rates), cohort.weights[pieces.pair], pieces.stop - pieces.start

        score, expected, complete = np.zeros(size), np.zeros(size), np.zeros((size, size))
        total, n_subjects = 0.0, self.subject[-1] + 1
        by_subject = np.zeros((n_subjects * in_full, size))
        for rows in self.rows:
            columns, mean = (
                self.columns[rows.model],
                weight * width * smoothed.share[:, rows.state] * rates[:, rows.transition],
            )
            residuals = weight * smoothed.events[:, rows.transition] - mean
            score[columns] += rows.summed(residuals)
            if in_full:
                total += mean.sum()
                expected[columns] += rows.summed(mean)
                complete[columns, columns] += rows.cross(mean, rows)
                by_subject[:, columns] += rows.summed_by(self.subject[pieces.pair], n_subjects, residuals)
        if not in_full:
            return [score]
        by_subject /= np.sqrt(np.bincount(self.subject, cohort.weights) / np.bincount(self.subject))[:, None]
        log_likelihood = np.asarray(cohort.weights @ smoothed.log_likelihood)
        return [score, log_likelihood, np.asarray(total), expected, complete, by_subject.T @ by_subject]
