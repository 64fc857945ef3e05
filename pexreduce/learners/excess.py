"""The likelihood of an excess rate h = exp(x' beta) over a known background b (Esteve's model).

An event adds log(b + h) to the log-likelihood. If the risk set holds a share p0 of it, the Poisson likelihood has
p0 log h already. With p = h / (b + h), the event therefore adds

    to the score          (p - p0) x,
    to the information    -p (1 - p) x x',

the information that is lost because its cause is unknown. The likelihood need not be concave away from its maximum.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pexreduce._runtime.arrays import membership
from pexreduce._runtime.parts import Parts
from pexreduce.core.types import FloatArray
from pexreduce.learners.design_rows import DesignRows, design_rows
from pexreduce.regression.blocks import Blocks
from pexreduce.regression.design import Design
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.objective import Derivatives
from pexreduce.table.cohort import Cohort
from pexreduce.table.excess_events import Events, expected_background

_LEAST_LEVEL_SHARE = 0.02  # of its information, that a level of the frailty keeps


def likelihoods_of(
    design: Design, cohorts: Parts[Cohort], models: Iterable[list[int]], copies: FloatArray | None = None
) -> Iterator[Likelihood]:
    """Yield the likelihood of each list of transitions: of their excess rates, if any has a background."""
    blocks = cohorts.map(partial(Blocks, design=design)).keep()
    for transitions in models:
        poisson = Likelihood(design, blocks, transitions, copies)
        shared = [each for each in transitions if each in design.spec.background]
        yield ExcessLikelihood(poisson, cohorts, shared) if shared else poisson


class ExcessLikelihood(Likelihood):
    """A Poisson likelihood, corrected for the events of the `shared` transitions."""

    def __init__(self, poisson: Likelihood, cohorts: Parts[Cohort], shared: list[int]) -> None:
        vars(self).update(vars(poisson))
        self.events = cohorts.map(partial(_Part.of, design=self.design, transitions=shared)).keep()

    def derivatives(self, coefficients: FloatArray, frailties: FloatArray) -> Derivatives:
        poisson = super().derivatives(coefficients, frailties)
        parts = self.events.gather(partial(_Part.sums, coefficients=coefficients, frailties=frailties))
        log_likelihood, score, lost, by_level = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        level_score, cross = poisson.level_score + by_level[:, 0], poisson.cross - by_level[:, 2:]
        least = np.maximum(_LEAST_LEVEL_SHARE * poisson.level_information, -level_score)
        level_information = np.maximum(poisson.level_information - by_level[:, 1], least)
        information = poisson.information - lost
        if np.isfinite(information).all():
            profiled = information - cross.T / level_information.clip(min=1e-300) @ cross
            information -= 2 * _negative_part(profiled, poisson.information)
        return replace(
            poisson,
            log_likelihoods=poisson.log_likelihoods + log_likelihood,
            score=poisson.score + score,
            information=information,
            level_score=level_score,
            level_information=level_information,
            cross=cross,
        )


def _negative_part(matrix: FloatArray, metric: FloatArray) -> FloatArray:
    """Return the part of a symmetric matrix that has negative eigenvalues, relative to a semi-definite `metric`."""
    scale = np.sqrt(metric.diagonal().clip(min=1e-300))
    sizes, axes = np.linalg.eigh(metric / scale / scale[:, None])
    kept = sizes > 1e-10
    whitening, root = axes[:, kept] / np.sqrt(sizes[kept]), axes[:, kept] * np.sqrt(sizes[kept])
    values, vectors = np.linalg.eigh(whitening.T @ (matrix / scale / scale[:, None]) @ whitening)
    directions = scale[:, None] * (root @ vectors)
    return np.asarray(directions * values.clip(max=0) @ directions.T)


@dataclass(frozen=True, eq=False)
class _Part:
    """The events of one part of the data, with the design's rows there."""

    rows: list[tuple[Events, DesignRows]]
    expected: float  # by the background

    @classmethod
    def of(cls, cohort: Cohort, design: Design, transitions: list[int]) -> "_Part":
        def encoded(transition: int) -> list[tuple[Events, DesignRows]]:
            events = Events.of(cohort, transition)
            found = design_rows([(design, [transition])], lambda _: (events.covariates, events.cell))
            return [(events, rows) for rows in found]

        expected = sum(expected_background(cohort, each) for each in transitions)
        return cls([pair for each in transitions for pair in encoded(each)], expected)

    def sums(self, coefficients: FloatArray, frailties: FloatArray) -> tuple[float, FloatArray, FloatArray, FloatArray]:
        """Return the log-likelihood, score and lost information, and by level the score, and its own and cross loss."""
        size, log_likelihood = len(coefficients), -self.expected
        score, lost, by_level = np.zeros(size), np.zeros((size, size)), np.zeros((len(frailties), 2 + size))
        for events, rows in self.rows:
            log_excess = rows.times(coefficients) + (0 if rows.level is None else frailties[rows.level])
            with np.errstate(divide="ignore"):
                log_total = np.logaddexp(log_excess, np.log(events.background))
            share = np.exp(log_excess - log_total)
            gained, variance = events.weight * (share - events.share), events.weight * share * (1 - share)
            log_likelihood += events.weight @ (log_total - events.share * log_excess)
            score += rows.summed(gained)
            lost += rows.cross(variance, rows)
            if rows.level is not None:
                members = membership(rows.level, len(frailties))
                cross = rows.summed_by(rows.level, len(frailties), variance)
                by_level += np.column_stack([members @ gained, members @ variance, cross])
        return log_likelihood, score, lost, by_level
