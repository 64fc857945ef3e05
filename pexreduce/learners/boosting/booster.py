"""What LightGBM and XGBoost share: the starting model, thinning, and the number of rounds."""

from abc import abstractmethod
from functools import partial
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import distinct_rows
from pexreduce._runtime.parts import LocalParts
from pexreduce.core.types import BoolArray
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.boosting.backend import Backend, Settings
from pexreduce.learners.boosting.cluster import subsample
from pexreduce.learners.boosting.fitted_boosters import Ensemble, FittedBoosters
from pexreduce.learners.boosting.matrix import Columns, Matrix, build_matrix
from pexreduce.learners.boosting.rounds import choose_rounds
from pexreduce.learners.boosting.start import Start
from pexreduce.learners.boosting.start_fitting import fit_start, sample_features
from pexreduce.learners.boosting.trees import Trees
from pexreduce.learners.level_check import check_expected_events
from pexreduce.learners.thinning import Rows, count_events_and_rows
from pexreduce.prediction.source import RateSource
from pexreduce.table.cohort import Cohort

_OWN_DEFAULTS = {"early_stopping": True, "thin": True, "additive_start": True, "random_state": 0}
_WHOLE_ROWS = 30_000  # a transition's table is not thinned below this
_ROWS_PER_EVENT = 6
_PARALLEL_EVENTS = 60_000


class Booster(Learner):
    """A learner whose keyword arguments go to a boosting library."""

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

    @abstractmethod
    def backend(self, params: dict[str, Any], settings: Settings, columns: Columns) -> Backend:
        """Translate the settings, and let the user's parameters override them."""

    def fit_rates(self, task: Task) -> RateSource:
        """Fit the starting model, and then one booster for each transition or one for all."""
        task = task.with_whole_weights()
        sample = sample_features(task)
        is_constrained = any("constraint" in name or name in ("mc", "monotonic_cst") for name in self.params)
        start = fit_start(task, sample, self.params.get("additive_start", not is_constrained), not is_constrained)
        stacked = task.stacked is True or len(task.transitions) == 1
        # Small boosters run side by side, on a thread each. Large ones do more with all threads, and hold more.
        in_parallel = (
            not stacked and isinstance(task.cohorts, LocalParts) and task.totals[0].sum(axis=1).max() < _PARALLEL_EVENTS
        )
        fit = partial(self._fit_one, start=start, sample=sample, threads=int(in_parallel))
        return FittedBoosters(start, task.each(fit, stacked, in_parallel))

    def _fit_one(self, task: Task, start: Start, sample: pd.DataFrame, threads: int) -> Ensemble:
        own = {name: self.params.get(name, default) for name, default in _OWN_DEFAULTS.items()}
        params = {name: value for name, value in self.params.items() if name not in _OWN_DEFAULTS}
        seed = int(np.random.default_rng(own["random_state"]).integers(2**31 - 1))
        counts = task.cohorts.gather(partial(count_events_and_rows, transitions=task.transitions))
        events, sizes = np.sum(counts, axis=0)
        per_event = np.maximum(_ROWS_PER_EVENT, _WHOLE_ROWS / events)
        wanted = np.where(own["thin"] & (sizes > 2 * per_event * events), per_event, np.inf).tolist()

        columns = Columns.of(task, sample)
        settings = Settings.for_data(events, len(distinct_rows(sample)[1]), seed, threads)
        backend = self.backend(params, settings, columns)
        stops_early = own["early_stopping"] and (settings.rounds is None or backend.rounds_given)
        rounds = None if stops_early else backend.most_rounds if backend.rounds_given else settings.rounds or 100
        build = partial(build_matrix, columns=columns, start=start, totals=task.totals, per_event=wanted, seed=seed)

        if isinstance(task.cohorts, LocalParts):
            cohort = task.cohorts.items[0]
            booster, gaps = _train_here(backend, cohort, start, *build(cohort), rounds)
        else:
            data = task.cohorts.map(build).map(itemgetter(0)).keep()
            rounds = choose_rounds(backend, subsample(data, events.sum())) if rounds is None else rounds
            booster = backend.train_on_cluster(data, rounds)
            gaps = np.any(data.gather(Matrix.gaps), axis=0)
        typical = pd.DataFrame(columns.of_subjects(sample).T).quantile(0.5, interpolation="lower")
        fill = np.where(gaps[len(columns.cells) :], np.nan, typical.to_numpy(dtype=np.float32))
        trees = Trees.of(backend.trees(booster), columns.cells, len(columns.names))
        return Ensemble(backend.saved(booster), columns, trees, fill)


def _train_here(
    backend: Backend, cohort: Cohort, start: Start, matrix: Matrix, rows: Rows, rounds: int | None
) -> tuple[Any, BoolArray]:
    """Return the booster, and which of its columns have gaps."""
    if rounds is None:
        rounds = choose_rounds(backend, matrix, partial(start.held_out_shifts, cohort.covariates, rows))
    booster, expected = backend.train(matrix, rounds)
    advice = "Lower the learning rate, or use the defaults."
    check_expected_events(cohort.spec.labels, rows.transition, matrix.y, expected, matrix.weight, advice)
    return booster, matrix.gaps()
