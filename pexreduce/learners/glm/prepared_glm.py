"""A GLM whose designs are frozen, ready to be fitted to the task's data or to other versions of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import Parts
from pexreduce.core.spec import TRANSITION_COLUMNS
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.learners.base import Task
from pexreduce.learners.excess import likelihoods_of
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.learners.glm.freeze_design import Learned, freeze_design
from pexreduce.learners.glm.sandwich import sandwich
from pexreduce.regression.design import Design
from pexreduce.regression.encoders import Levels
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.formula import Term, variables_of
from pexreduce.regression.likelihood import Likelihood
from pexreduce.table.cohort import Cohort
from pexreduce.table.excess_events import with_excess_events

_SAMPLED_SPELLS = 300


@dataclass(frozen=True, eq=False)
class PreparedGLM:
    """One design for all transitions if they are stacked, or else designs that separate models share."""

    task: Task
    designs: Sequence[Design]
    stacked: bool

    @classmethod
    def of(cls, task: Task, terms: list[Term], learned: Learned) -> "PreparedGLM":
        """Stack the transitions if the task says so or, by default, if the formula tells them apart."""
        if any(factor.is_penalised for term in terms for factor in term):
            has_fractions = (task.visits or task.cohorts).gather(lambda cohort: bool((cohort.weights % 1).any()))
            task = task.with_whole_weights(are_counts=not any(has_fractions))
        names_transitions = any(name in TRANSITION_COLUMNS for name in variables_of(terms))
        if names_transitions if task.stacked == "auto" else task.stacked:
            return cls(
                task, [freeze_design(task, list(task.transitions), terms, list(task.transitions), learned)], True
            )
        # Separate models for the exits of one state have the same rows, so they share a design and its blocks.
        sharing: dict[int, list[int]] = {}
        for each in task.transitions:
            sharing.setdefault(each if names_transitions else int(task.spec.sources[each]), []).append(each)
        return cls(task, [freeze_design(task, each, terms, each[:1], learned) for each in sharing.values()], False)

    def likelihoods(self, cohorts: Parts[Cohort]) -> Iterator[Likelihood]:
        """Yield the likelihood of each model on these data."""
        for design in self.designs:
            copies = self._subject_weights(design.frailty) if design.frailty and design.has_subject_frailty else None
            models = [list(design.slices)] if self.stacked else [[each] for each in design.slices]
            yield from likelihoods_of(design, cohorts, models, copies)

    def finish(self, estimates: list[Estimate], cluster: bool, joint: FloatArray | None = None) -> FittedGLM:
        """Make the fitted GLM. `joint` is the covariance of estimates that were fitted jointly."""
        task, covariates = self.task, self.task.spec.covariates
        numeric = [
            name for name in task.features if covariates[name].levels is None and not covariates[name].is_grouping
        ]
        is_weighted, lows, highs = zip(*task.cohorts.gather(partial(_survey, numeric=numeric)), strict=True)
        ranges = dict(zip(numeric, zip(np.min(lows, axis=0), np.max(highs, axis=0), strict=True), strict=True))
        is_robust = cluster or any(is_weighted)
        robust, subjects = sandwich(self._scored(estimates), estimates, joint) if is_robust else (None, None)
        return FittedGLM(estimates, robust, ranges, task.mean_weight, joint, self._sample(), subjects)

    def _scored(self, estimates: list[Estimate]) -> Parts[Cohort]:
        """Return the data whose Poisson scores are those of the fit."""
        rates, transitions = FittedGLM(estimates, None, {}, 1.0).rates, self.task.transitions
        return self.task.cohorts.map(lambda cohort: with_excess_events(cohort, rates, transitions)[0])

    def _sample(self) -> dict[int, pd.DataFrame]:
        """Take the covariates of some spells in each state. They are chosen by position, so alike for any formula."""
        task = self.task
        names = [name for name in task.features if not task.spec.covariates[name].is_grouping]
        states = np.unique(task.spec.sources[list(task.transitions)]).tolist()

        def of_part(cohort: Cohort) -> list[pd.DataFrame]:
            return [cohort.covariates.iloc[_spread(np.flatnonzero(cohort.state == each))][names] for each in states]

        frames = (pd.concat(parts) for parts in zip(*task.cohorts.gather(of_part), strict=True))
        return {
            state: frame.iloc[_spread(np.arange(len(frame)))].reset_index(drop=True)
            for state, frame in zip(states, frames, strict=True)
        }

    def _subject_weights(self, frailty: Levels) -> FloatArray:
        """Return each subject's mean case weight. A weight of 2 is two subjects, and each has its own frailty."""

        def sums(cohort: Cohort) -> FloatArray:
            if cohort.weight is None:
                return np.ones((2, size))
            level = frailty.codes(cohort.covariates) + 1
            return np.array([np.bincount(level, each, size + 1)[1:] for each in (cohort.weights, None)], dtype=float)

        size = len(frailty.levels)
        weights, spells = np.sum(self.task.cohorts.gather(sums), axis=0)
        return np.asarray(weights / spells)


def _survey(cohort: Cohort, numeric: list[str]) -> tuple[bool, list[float], list[float]]:
    columns = [cohort.covariates[name].to_numpy(dtype=float) for name in numeric]
    return (
        cohort.weight is not None,
        [each.min(initial=np.inf) for each in columns],
        [each.max(initial=-np.inf) for each in columns],
    )


def _spread(rows: IntArray) -> IntArray:
    places: IntArray = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLED_SPELLS)).round().astype(int)
    return rows[places]
