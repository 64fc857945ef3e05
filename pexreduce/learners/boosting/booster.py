"""What LightGBM and XGBoost share: the starting model, thinning, the number of rounds, and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from pexreduce.hazards.source import RateSource
from pexreduce.learners.base import Learner, Separate, Task
from pexreduce.learners.boosting.matrix import Columns, Matrix, build_matrix
from pexreduce.learners.boosting.start import Start, fit_start, sample_features
from pexreduce.learners.boosting.trees import Branch, Trees
from pexreduce.learners.rows import check_expected_events, count_rows
from pexreduce.parts import LocalParts, Parts, local
from pexreduce.resources import in_threads, progress
from pexreduce.types import FloatArray

_OWN_DEFAULTS = {"early_stopping": True, "thin": True, "additive_start": True, "random_state": 0}
_WHOLE_ROWS = 30_000  # a transition's table is not thinned below this
_ROWS_PER_EVENT = 6
_FOLD_EVENTS = 1_500  # with fewer events than this, five folds choose the rounds
_HELD_OUT_EVENTS = 10_000
_PATIENCE = 20
_PARALLEL_ROWS = 1_000_000  # above this, threads do more within one booster than across several


@dataclass(frozen=True)
class Settings:
    """What is tuned to the size of the data, in terms that both libraries have."""

    learning_rate: float  # as a share of a full Newton step
    depth: int
    leaf_events: float  # the fewest expected events in a leaf
    ridge_events: float  # a leaf's effect is shrunk as if it had this many more events, all as expected
    feature_share: float
    seed: int
    threads: int  # 0 for all

    @classmethod
    def for_events(cls, events: float, seed: int, threads: int) -> "Settings":
        """Choose the defaults."""
        import os, json
        o = json.loads(os.environ.get("PXO", "{}"))
        return cls(o.get("lr", 0.1), o.get("depth", int(np.clip(np.log(events) / np.log(6) - 1, 2, 6))), o.get("leaf", 5), o.get("ridge", 20), o.get("share", 0.7), seed, threads)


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
        sizes = dict(zip(task.transitions, sum(task.cohorts.gather(partial(count_rows, transitions=task.transitions))), strict=True))
        tasks = [task] if task.stacked is True else [task.only(each) for each in task.transitions]
        is_small = isinstance(task.cohorts, LocalParts) and task.totals[0].sum() * _ROWS_PER_EVENT < _PARALLEL_ROWS
        fit = partial(self._fit_one, start=start, sample=sample, sizes=sizes, threads=int(is_small and len(tasks) > 1))
        fits = in_threads(fit, tasks) if is_small else map(fit, tasks)
        return Separate({each: fitted for own, fitted in zip(tasks, fits, strict=True) for each in own.transitions})

    def _fit_one(self, task: Task, start: Start, sample: pd.DataFrame, sizes: dict[int, int], threads: int) -> "FittedBooster":
        own = {name: self.params.get(name, default) for name, default in _OWN_DEFAULTS.items()}
        seed = int(np.random.default_rng(own["random_state"]).integers(2**31 - 1))
        counts = sum(task.cohorts.gather(lambda cohort: np.bincount(cohort.outcome + 1, minlength=len(task.spec.transitions) + 1)[1:]))
        events = np.asarray(counts)[list(task.transitions)]
        per_event = [max(_ROWS_PER_EVENT, _WHOLE_ROWS / count) for count in events]
        wanted = [each if own["thin"] and sizes[transition] > 2 * each * count else None for transition, each, count in zip(task.transitions, per_event, events, strict=True)]
        columns = Columns(task, sample)
        params = {name: value for name, value in self.params.items() if name not in _OWN_DEFAULTS}
        backend = self.backend(params, Settings.for_events(events.sum(), seed, threads), columns)
        data = task.cohorts.map(partial(build_matrix, columns=columns, start=start, totals=task.totals, per_event=wanted, seed=seed)).keep()
        gaps = np.any(data.gather(lambda part: np.isnan(part.X.sum(axis=0))), axis=0)[len(columns.cells) :]

        is_local = isinstance(data, LocalParts)
        rounds = backend.most_rounds if backend.rounds_given else 100
        if own["early_stopping"]:
            rounds = _choose_rounds(backend, local(data, "") if is_local else _subsample(data, events.sum()))
        if is_local:
            matrix = local(data, "")
            booster, expected = backend.train(matrix, rounds)
            check_expected_events(task.spec.labels, matrix.transition, matrix.y, expected, matrix.weight, "Lower the learning rate, or use the defaults.")
        else:
            booster = backend.train_on_cluster(data, rounds)
        typical = pd.DataFrame(columns.of_subjects(sample).T).quantile(0.5, interpolation="lower").to_numpy(dtype=np.float32)
        return FittedBooster(backend, booster, columns, start, np.where(gaps, np.nan, typical))


def _choose_rounds(backend: Backend, data: Matrix) -> int:
    """Return the number of rounds with the least loss on held-out subjects."""
    events = data.y.sum()
    share = min(0.2, _HELD_OUT_EVENTS / events)
    folds = [(data.place >= share * fold) & (data.place < share * (fold + 1)) for fold in range(int(np.clip(np.ceil(5 * _FOLD_EVENTS / events), 1, 5)))]
    curves = [backend.losses(data.take(~fold), data.take(fold)) for fold in folds if fold.any() and data.y[~fold].any()]
    best, least = 1, np.inf
    for rounds, losses in enumerate(progress(islice(zip(*curves, strict=True), backend.most_rounds), "Choosing rounds"), 1):
        if sum(losses) < least:
            best, least = rounds, sum(losses)
        elif rounds > best + _PATIENCE + best // 10:
            break
    return best


def _subsample(data: Parts[Matrix], events: int) -> Matrix:
    """Fetch the rows of enough subjects to choose the rounds on one machine."""
    share = min(1.0, 10 * _HELD_OUT_EVENTS / events)
    parts = data.gather(lambda part: part.take(part.place < share))
    X, y, offset, weight, transition, place = (None if each[0] is None else np.concatenate(each) for each in zip(*(vars(part).values() for part in parts), strict=True))
    return Matrix(X, y, offset, weight, transition, place / share)  # type: ignore[arg-type,operator]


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
        for out, (by_subject, by_cell) in zip(scores, self.start.log_rates(profiles, transitions), strict=True):
            out += by_subject
            out += by_cell[:, None]
        return np.exp(scores, out=scores)

    def importances(self) -> dict[str, float]:
        """Return roughly the deviance that each feature explains, in the starting model and the trees together."""
        explained = {name: self.trees.gains.get(number, 0.0) for number, name in enumerate(self.columns.names)}
        clocks = dict(zip(("interval", "duration_interval"), (name for name in self.columns.names if name != "transition"), strict=False))
        for transition in self.columns.transitions:
            for name, value in self.start.deviance_explained(transition).items():
                explained[clocks.get(name, name)] += value
        return explained
