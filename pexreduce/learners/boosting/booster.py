"""What LightGBM and XGBoost share: the starting model, thinning, the number of rounds, and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from pexreduce.covariates import distinct_rows
from pexreduce.hazards.source import RateSource
from pexreduce.learners.base import Learner, Separate, Task
from pexreduce.learners.boosting.matrix import Columns, Matrix, build_matrix
from pexreduce.learners.boosting.start import Start, fit_start, sample_features
from pexreduce.learners.boosting.trees import Branch, Trees
from pexreduce.learners.rows import check_expected_events, count_rows
from pexreduce.parts import LocalParts, Parts, local
from pexreduce.resources import in_threads, progress
from pexreduce.types import FloatArray, IntArray

_OWN_DEFAULTS = {"early_stopping": True, "thin": True, "additive_start": True, "random_state": 0}
_WHOLE_ROWS = 30_000  # a transition's table is not thinned below this
_ROWS_PER_EVENT = 6
_FOLD_EVENTS = 1_500  # with fewer events than this, five folds choose the rounds
_HELD_OUT_EVENTS = 10_000
_GROUP_EVENTS, _SMALL_STUDY_EVENTS = 20, 500  # of one transition
_PATIENCE = 15
_LEAST_GAIN = 0.5  # in held-out log-likelihood, for more rounds to count as better
_PARALLEL_ROWS = 1_000_000  # above this, threads do more within one booster than across several


@dataclass(frozen=True)
class Settings:
    """The defaults, in terms that both libraries have."""

    seed: int
    threads: int  # 0 for all
    depth: int
    learning_rate: float = 0.1  # as a share of a full Newton step
    leaf_events: float = 5  # the fewest expected events in a leaf
    ridge_events: float = 100  # a leaf's effect is shrunk as if it had this many more events, all as expected
    feature_share: float = 0.7
    rounds: int | None = None  # None: held-out subjects choose

    @classmethod
    def for_data(cls, events: IntArray, n_patterns: int, seed: int, threads: int) -> "Settings":
        """Choose by the events of each transition, and the number of distinct covariate patterns."""
        to_tell_apart = int(np.ceil(np.log2(len(events))))  # levels of a tree
        if n_patterns > 1 and _GROUP_EVENTS * n_patterns <= events.mean() <= _SMALL_STUDY_EVENTS:
            # Held-out loss is too noisy to tell how a few small groups differ over time. More rounds only lead towards
            # each group's own Aalen-Johansen estimate there, so the trees are let run.
            return cls(seed, threads, 4 + 2 * to_tell_apart, leaf_events=2, ridge_events=5, feature_share=1, rounds=50)
        return cls(seed, threads, int(np.clip(np.log10(events.mean()), 3, 6)) + to_tell_apart)


class Backend(ABC):
    """One library, set up for one booster."""

    most_rounds = 2000
    rounds_given = False

    @abstractmethod
    def losses(self, train: Matrix, held_out: Matrix) -> Iterator[float]:
        """Train a new booster, and yield the total held-out loss after each round."""

    @abstractmethod
    def train(self, data: Matrix, rounds: int) -> tuple[Any, FloatArray]:
        """Return a booster and the events that it expects in each row."""

    @abstractmethod
    def train_on_cluster(self, data: Parts[Matrix], rounds: int) -> Any:
        """Return a booster trained through the library's Dask interface."""

    @abstractmethod
    def trees(self, booster: Any) -> list[Branch | float]:
        """Read a booster's trees, with gains in units of deviance."""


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
        sample = sample_features(task)
        is_constrained = any("constraint" in name or name in ("mc", "monotonic_cst") for name in self.params)
        start = fit_start(task, sample, self.params.get("additive_start", not is_constrained))
        sizes = dict(
            zip(
                task.transitions,
                np.sum(task.cohorts.gather(partial(count_rows, transitions=task.transitions)), axis=0),
                strict=True,
            )
        )
        tasks = [task] if task.stacked is True else [task.only(each) for each in task.transitions]
        is_small = isinstance(task.cohorts, LocalParts) and task.totals[0].sum() * _ROWS_PER_EVENT < _PARALLEL_ROWS
        fit = partial(self._fit_one, start=start, sample=sample, sizes=sizes, threads=int(is_small and len(tasks) > 1))
        fits = in_threads(fit, tasks) if is_small else map(fit, tasks)
        return Separate({each: fitted for own, fitted in zip(tasks, fits, strict=True) for each in own.transitions})

    def _fit_one(
        self, task: Task, start: Start, sample: pd.DataFrame, sizes: dict[int, int], threads: int
    ) -> "FittedBooster":
        own = {name: self.params.get(name, default) for name, default in _OWN_DEFAULTS.items()}
        seed = int(np.random.default_rng(own["random_state"]).integers(2**31 - 1))
        counts = sum(
            task.cohorts.gather(
                lambda cohort: np.bincount(cohort.outcome + 1, minlength=len(task.spec.transitions) + 1)[1:]
            )
        )
        events = np.asarray(counts)[list(task.transitions)]
        per_event = [max(_ROWS_PER_EVENT, _WHOLE_ROWS / count) for count in events]
        wanted = [
            each if own["thin"] and sizes[transition] > 2 * each * count else None
            for transition, each, count in zip(task.transitions, per_event, events, strict=True)
        ]
        columns = Columns(task, sample)
        params = {name: value for name, value in self.params.items() if name not in _OWN_DEFAULTS}
        settings = Settings.for_data(events, len(distinct_rows(sample)[1]), seed, threads)
        backend = self.backend(params, settings, columns)
        built = task.cohorts.map(
            partial(build_matrix, columns=columns, start=start, totals=task.totals, per_event=wanted, seed=seed)
        )
        data = built.map(itemgetter(0)).keep()
        gaps = np.any(data.gather(lambda part: np.isnan(part.X.sum(axis=0))), axis=0)[len(columns.cells) :]

        rounds = backend.most_rounds if backend.rounds_given else settings.rounds or 100
        stops_early = own["early_stopping"] and (settings.rounds is None or backend.rounds_given)
        if isinstance(built, LocalParts):
            (matrix, rows), cohort = built.items[0], local(task.cohorts, "")
            if stops_early:
                rounds = _choose_rounds(backend, matrix, partial(start.held_out_shifts, cohort.covariates, rows))
            booster, expected = backend.train(matrix, rounds)
            check_expected_events(
                task.spec.labels,
                rows.transition,
                matrix.y,
                expected,
                matrix.weight,
                "Lower the learning rate, or use the defaults.",
            )
        else:
            booster = backend.train_on_cluster(
                data, _choose_rounds(backend, _subsample(data, events.sum())) if stops_early else rounds
            )
        typical = (
            pd.DataFrame(columns.of_subjects(sample).T).quantile(0.5, interpolation="lower").to_numpy(dtype=np.float32)
        )
        return FittedBooster(backend, booster, columns, start, np.where(gaps, np.nan, typical))


def _choose_rounds(backend: Backend, data: Matrix, held_out_shifts: Callable[..., FloatArray] | None = None) -> int:
    """Return the number of rounds with the least loss on held-out subjects."""
    events = data.y.sum()
    share = min(0.2, _HELD_OUT_EVENTS / events)
    folds = [
        (data.place >= share * fold) & (data.place < share * (fold + 1))
        for fold in range(int(np.clip(np.ceil(5 * _FOLD_EVENTS / events), 1, 5)))
    ]
    folds = [fold for fold in folds if fold.any() and data.y[~fold].any()]
    residuals = (data.y - np.exp(data.offset)) * (1 if data.weight is None else data.weight)
    shifts = [0] * len(folds) if held_out_shifts is None else held_out_shifts(residuals, folds)
    shifted = (replace(data, offset=data.offset + shift) for shift in shifts)
    curves = [backend.losses(own.take(~fold), own.take(fold)) for own, fold in zip(shifted, folds, strict=True)]
    best, least, gain = 1, np.inf, _LEAST_GAIN * (1 if data.weight is None else data.weight.mean())
    for rounds, losses in enumerate(
        progress(islice(zip(*curves, strict=True), backend.most_rounds), "Choosing rounds"), 1
    ):
        if sum(losses) < least - gain:
            best, least = rounds, sum(losses)
        elif rounds > best + _PATIENCE + best // 10:
            break
    return best


def _subsample(data: Parts[Matrix], events: int) -> Matrix:
    """Fetch the rows of enough subjects to choose the rounds on one machine."""
    share = min(1.0, 10 * _HELD_OUT_EVENTS / events)
    parts = data.gather(lambda part: part.take(part.place < share))
    X, y, offset, weight, place = (
        None if each[0] is None else np.concatenate(each)
        for each in zip(*(vars(part).values() for part in parts), strict=True)
    )
    return Matrix(X, y, offset, weight, place / share)  # type: ignore[arg-type,operator]


@dataclass(frozen=True, eq=False)
class FittedBooster(RateSource):
    """The starting model times the exponential of a sum of trees."""

    backend: Backend
    booster: Any
    columns: Columns
    start: Start
    fill: np.ndarray  # what a missing value counts as, for features that had none in these rows

    @cached_property
    def trees(self) -> Trees:
        """The booster's trees."""
        return Trees(self.backend.trees(self.booster), self.columns.cells)

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Predict in double precision."""
        features = self.columns.of_subjects(profiles)
        scores = self.trees(np.where(np.isnan(features), self.fill[:, None], features))
        scores = scores.reshape(len(self.columns.transitions), -1, len(profiles))
        if tuple(transitions) != self.columns.transitions:
            scores = scores[[self.columns.transitions.index(each) for each in transitions]]
        for out, transition in zip(scores, transitions, strict=True):
            out += np.matmul(*self.start.log_rates(profiles, transition))
        return np.exp(scores, out=scores)

    def importances(self) -> dict[str, float]:
        """Return roughly the deviance that each feature explains, in the starting model and the trees together."""
        explained = {name: self.trees.gains.get(number, 0.0) for number, name in enumerate(self.columns.names)}
        clocks = dict(
            zip(
                ("interval", "duration_interval"),
                (name for name in self.columns.names if name != "transition"),
                strict=False,
            )
        )
        for transition in self.columns.transitions:
            for name, value in self.start.deviance_explained(transition).items():
                explained[clocks.get(name, name)] += value
        return explained
