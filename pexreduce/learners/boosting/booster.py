"""Poisson gradient boosting from a fitted start: what LightGBM and XGBoost share.

A row of the table with events d and exposure e adds  d log(rate) - e rate  to the log-likelihood, and

    log rate = start(cell, x) + f(cell, x).

A fit has three stages. `Booster.prepare` fixes all that depends only on the features. `Preparation.fit_start` fits a
penalised GLM to a risk set. `Preparation.grow_trees` fits the sum of trees f, with log e + start as the offset.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import LocalParts, local
from pexreduce._runtime.threads import n_cores
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.boosting.backend import Backend, Settings
from pexreduce.learners.boosting.cluster import subsample
from pexreduce.learners.boosting.fitted_boosters import Ensemble, FittedBoosters
from pexreduce.learners.boosting.keywords import Keywords
from pexreduce.learners.boosting.matrix import Columns, Matrix, build_matrix
from pexreduce.learners.boosting.ranges import Range, training_ranges
from pexreduce.learners.boosting.rounds import choose_rounds, make_folds
from pexreduce.learners.boosting.start import Start
from pexreduce.learners.boosting.start_fitting import StartTerms, refit_start, settle_start
from pexreduce.learners.boosting.trees import Trees
from pexreduce.learners.boosting.turns import Turns
from pexreduce.learners.boosting.weights import weights_are_counts
from pexreduce.learners.level_check import check_level
from pexreduce.learners.thinning import count_events_and_rows
from pexreduce.prediction.source import RateSource
from pexreduce.table.cohort import Cohort

_SAMPLE = 20_000
_WHOLE_ROWS = 30_000  # a transition's table is not thinned below this
_ROWS_PER_EVENT = 6
_PARALLEL_EVENTS = 60_000
_TREES_SETTLED = 0.012  # the relative error in the rates that is not worth growing the trees again


class Booster(Learner):
    """A learner whose keyword arguments go to a boosting library."""

    backend: ClassVar[type[Backend]]
    _chosen_rounds: Mapping[tuple[int, ...], int] = {}  # by the transitions of a booster

    def __init__(self, **params: Any) -> None:
        self.params = params

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the keyword arguments."""
        return dict(self.params)

    def set_params(self, **params: Any) -> Self:
        """Add or change keyword arguments."""
        self.params = self.params | params
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.params.items())})"

    @property
    def accepts_missing(self) -> bool:
        """Trees learn which way a missing value goes."""
        return True

    def prepare(self, task: Task) -> "Preparation":
        """Read the keywords, and encode the features from a sample of the spells."""
        keywords = Keywords.of(self.backend.vocabulary.read(self.params), task)
        share = _SAMPLE / sum(task.cohorts.gather(len))
        parts = task.cohorts.gather(partial(_sample, features=list(task.features), share=share))
        sample = pd.concat(parts, ignore_index=True)
        ranges = training_ranges(task, sample)
        start_terms = StartTerms.of(task, sample, ranges, keywords)
        return Preparation(self.backend, keywords, sample, ranges, start_terms, self._chosen_rounds)

    def for_refits(self, fits: Sequence[RateSource]) -> Self:
        """Keep the numbers of rounds that early stopping chose."""
        learner = copy(self)
        ensembles = {each for fit in fits if isinstance(fit, FittedBoosters) for each in fit.ensembles}
        learner._chosen_rounds = {each.columns.transitions: self.backend.n_rounds(each.booster) for each in ensembles}
        return learner

    def with_first_shares(self, task: Task) -> Task:
        """Share out the events between any background and its excess, as the starting model does."""
        if not task.has_background:
            return task
        prepared = self.prepare(task)
        return task.given(FittedBoosters(prepared.fit_start(task), [], prepared.ranges))[0]

    def fit_rates(self, task: Task) -> RateSource:
        """Fit the starting model, and then one booster for each transition or one for all."""
        task = replace(task, cohorts=task.cohorts.map(Cohort.merged).keep())
        task = self.with_first_shares(task.with_whole_weights(weights_are_counts(task)))
        prepared = self.prepare(task)

        def start_alone(expected: Task, last: FittedBoosters | None) -> FittedBoosters:
            return FittedBoosters(prepared.fit_start(expected, last.start if last else None), [], prepared.ranges)

        def with_trees(expected: Task, last: FittedBoosters | None) -> FittedBoosters:
            return prepared.grow_trees(expected, first.start if last is None else start_alone(expected, last).start)

        if task.visits is not None:
            visits = local(task.visits, "Boosting on panel data")
            fitted = prepared.grow_at_visits(task, visits, prepared.fit_start(task, prepared.fit_start(task)))
            check_level(
                replace(task.given(fitted)[0], visits=None), fitted, "Lower the learning rate, or use the defaults."
            )
            return fitted

        # Where times are not exact, the cheap start settles the exposure first, and the trees seldom move it.
        if task.spec.is_exact or task.has_background:
            task, first = task.alternate(start_alone)
        elif not task.seems_settled(first := start_alone(task, None)):
            task, start = settle_start(task, first.start)
            first = replace(first, start=start)
        task, fitted = task.alternate(with_trees, _TREES_SETTLED)
        check_level(task, fitted, "Lower the learning rate, or use the defaults.")
        return fitted

    def fit_observed(self, task: Task) -> RateSource:
        """`fit_rates` takes its own turns."""
        return self.fit_rates(task)


@dataclass(frozen=True, eq=False)
class Preparation:
    """What stays the same when the same spells are fitted again, with other events or exposure."""

    backend: type[Backend]
    keywords: Keywords
    sample: pd.DataFrame
    ranges: dict[str, Range]
    start_terms: StartTerms
    chosen_rounds: Mapping[tuple[int, ...], int]

    def fit_start(self, task: Task, previous: Start | None = None) -> Start:
        return self.start_terms.fit(task) if previous is None else refit_start(task, previous)

    def grow_trees(self, task: Task, start: Start) -> FittedBoosters:
        stacked = task.stacked is True or len(task.transitions) == 1
        # Small boosters run side by side, on a thread each. Large ones do more with all threads, and hold more.
        is_small = isinstance(task.cohorts, LocalParts) and task.totals[0].sum(axis=1).max() < _PARALLEL_EVENTS
        in_parallel = is_small and not stacked
        grow = partial(self._grow, start=start, threads=1 if in_parallel else n_cores())
        return FittedBoosters(start, task.each(grow, stacked, in_parallel), self.ranges)

    def grow_at_visits(self, task: Task, visits: Cohort, start: Start) -> FittedBoosters:
        groups = [task.transitions] if task.stacked is True else [(each,) for each in task.transitions]
        boosters = []
        for group in groups:
            columns, events = (
                Columns.of(replace(task, transitions=group), self.sample),
                task.totals[0, [*group]].sum(axis=1),
            )
            boosters.append(
                (self._backend(columns, events / task.mean_weight, n_cores() if len(groups) == 1 else 1), columns)
            )
        turns = Turns(visits, start, task.rival_rates, boosters)
        with boosters[0][0].reporting_errors():
            grown = zip(boosters, turns.train(self.keywords), turns.matrices, strict=True)
        ensembles = [self._ensemble(*pair, booster, np.isnan(X.sum(axis=0))) for pair, booster, X in grown]
        return FittedBoosters(start, ensembles, self.ranges)

    def _backend(self, columns: Columns, events: np.ndarray, threads: int) -> Backend:
        keywords = self.keywords
        params = keywords.library | keywords.constraints.params(columns.names, columns.features)
        return self.backend(params, Settings.for_events(events, keywords.seed, threads), columns)

    def _grow(self, task: Task, start: Start, threads: int) -> Ensemble:
        keywords, columns = self.keywords, Columns.of(task, self.sample)
        counts = task.cohorts.gather(partial(count_events_and_rows, transitions=task.transitions))
        events, sizes = np.sum(counts, axis=0)
        per_event = np.maximum(_ROWS_PER_EVENT, _WHOLE_ROWS / events)
        wanted = np.where(keywords.thin & (sizes > 2 * per_event * events), per_event, np.inf).tolist()
        build = partial(
            build_matrix, columns=columns, start=start, totals=task.totals, per_event=wanted, seed=keywords.seed
        )
        backend = self._backend(columns, events, threads)
        chosen = self.chosen_rounds.get(task.transitions) if keywords.early_stopping else None
        rounds, stops_early = chosen or keywords.rounds, keywords.early_stopping and not chosen

        with backend.reporting_errors():
            if isinstance(task.cohorts, LocalParts):
                (cohort,) = task.cohorts.items
                matrix, shifts = build(cohort)
                folds = make_folds(matrix, shifts) if stops_early else []
                del shifts  # which holds all the columns of the starting model
                if stops_early:
                    rounds = choose_rounds(backend, matrix, folds, rounds, keywords.patience)
                booster, incomplete = backend.train(matrix, rounds), matrix.incomplete_columns()
            else:
                data = task.cohorts.map(build).map(itemgetter(0)).keep()
                if stops_early:
                    sample = subsample(data, events.sum())
                    rounds = choose_rounds(backend, sample, make_folds(sample), rounds, keywords.patience)
                booster = backend.train_on_cluster(data, rounds)
                incomplete = np.any(data.gather(Matrix.incomplete_columns), axis=0)
        return self._ensemble(backend, columns, booster, incomplete)

    def _ensemble(self, backend: Backend, columns: Columns, booster: Any, incomplete: np.ndarray) -> Ensemble:
        medians = pd.DataFrame(columns.of_subjects(self.sample).T).quantile(0.5, interpolation="lower")
        fill = np.where(incomplete[len(columns.cells) :], np.nan, medians.to_numpy(dtype=np.float32))
        trees = Trees.of(backend.trees(booster), columns.cells, len(columns.names))
        return Ensemble(backend.saved(booster), columns, trees, fill)


def _sample(cohort: Cohort, features: list[str], share: float) -> pd.DataFrame:
    """Draw at random, since even spacing could miss one arm of alternating subjects. Seed 0 may have made the data."""
    return cohort.covariates[features].iloc[np.random.default_rng(len(cohort)).random(len(cohort)) < share]
