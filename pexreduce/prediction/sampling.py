"""Drawing paths, for a whole batch of subjects at each step."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, previous
from pexreduce._runtime.threads import progress
from pexreduce.core.observation import Steps
from pexreduce.core.stays import SPELL_COLUMNS, Stays
from pexreduce.core.times import snap_to
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import broken_rule
from pexreduce.prediction.evaluation import BATCH_VALUES
from pexreduce.prediction.predictor import Predictor
from pexreduce.prediction.profiles import Profiles
from pexreduce.readers.add_covariates import add_covariates
from pexreduce.readers.draft import Draft
from pexreduce.readers.records import Records
from pexreduce.readers.validation.instants import widen_instants
from pexreduce.solvers.schedule import Schedule
from pexreduce.solvers.simulation import STAYS, UNKNOWN, draw_stays


def sample_paths(predictor: Predictor, profiles: Profiles, end: float, random_state: Any) -> pd.DataFrame:
    """Return one path for each subject as spells. A seed gives an id the same path whoever else is in the frame."""
    seed, condition = int(np.random.default_rng(random_state).integers(2**63)), predictor.condition
    rank, ids = pd.factorize(profiles.ids, sort=True)
    order, size = np.argsort(rank), max(BATCH_VALUES // predictor.values_per_subject, 1)
    keys = pd.util.hash_array(np.asarray(ids), categorize=False)
    steps: list[tuple[np.ndarray, ...]] = []
    for first in progress(range(0, len(order), size), "Sampling"):
        schedule = predictor.schedule(profiles, order[first : first + size])
        steps += _walk(predictor, schedule, seed, first, ids, keys)
    columns = [np.concatenate(each) for each in zip(*steps, strict=True)]
    subject, source, target, start, stop = (each[np.argsort(columns[0], kind="stable")] for each in columns)
    start, stop = condition.start + start, condition.start + stop
    if lattice := predictor.spec.steps:
        subject, source, target, start, stop = _as_recorded(predictor, lattice, subject, source, target, stop, end)
    else:
        stop = np.where(target < 0, end, np.minimum(stop, end))
    if (jump_times := predictor.source.jump_times) is not None and not predictor.spec.reset and not lattice:
        start, stop = snap_to(start, jump_times), snap_to(stop, jump_times)

    entered = None
    if predictor.spec.reset and (condition.start[0] + condition.lag or condition.duration[0]):
        entered = np.where(as_before(subject), start, condition.start - condition.duration)
    covariates = profiles.frame.drop(columns=list(SPELL_COLUMNS), errors="ignore")
    own = covariates.iloc[profiles.first_rows(order[subject])].reset_index(drop=True)
    spells = Stays(ids, subject, predictor.spec.states, source, target, start, stop, entered, None, own).to_frame()
    if profiles.subject is None or profiles.start is None:
        return spells
    changes = as_before(profiles.subject)  # the first row holds from the start
    since = np.where(changes, profiles.start, profiles.start[changes].min(initial=start.min()) - 1)
    path = covariates.assign(id=profiles.ids.take(profiles.subject), start=lattice.ceil(since) if lattice else since)
    return add_covariates(spells, path[path["start"] < end].drop_duplicates(["id", "start"], keep="last"), "start")


def _as_recorded(
    predictor: Predictor,
    steps: Steps,
    subject: IntArray,
    source: IntArray,
    target: IntArray,
    stop: FloatArray,
    end: float,
) -> tuple[Any, ...]:
    """Date each move at the end of its step. Spells need some length, so moves that share one part as in a reader."""
    first = predictor.condition.start[0] + predictor.condition.lag
    recorded = np.maximum(steps.ceil(stop), steps.ceil(predictor.condition.start + steps.size / 2))
    stop = np.where(target < 0, end, np.minimum(recorded, end))
    start = np.where(as_before(subject), previous(stop, np.nan), first)
    rows = np.flatnonzero((start < stop) | (target >= 0))
    subject, source, target, start, stop = subject[rows], source[rows], target[rows], start[rows], stop[rows]
    if (start == stop).any():
        draft = Draft(Records(pd.DataFrame({"id": subject}), "id"), np.arange(len(rows)), source, target, start, stop)
        draft = widen_instants(draft, steps.size)
        start, stop = draft.start, draft.stop
    return subject, source, target, start, stop


def _walk(
    predictor: Predictor, schedule: Schedule, seed: int, first: int, ids: pd.Index, keys: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the subjects, states and times of each round of stays."""
    graph, horizon, n = predictor.graph, predictor.elapsed[-1], schedule.n_subjects
    state = np.array([node.state for node in graph.nodes])
    node, now, active = np.full(n, graph.roots[0]), np.zeros(n), np.arange(n)
    for stay in count():
        if not len(active):
            return
        uniform = _uniforms(seed, stay, keys[first + active])
        stop, edge = draw_stays(graph, schedule, horizon, active, node[active], now[active], uniform, stay == 0)
        if (unknown := edge == UNKNOWN).any():
            raise broken_rule(
                "Paths reach rates that the data cannot estimate",
                ids[first + active[unknown]],
                "Use a simpler model, or extrapolate=True.",
            )
        reached = graph.target[edge]
        yield first + active, state[node[active]], np.where(edge == STAYS, -1, state[reached]), now[active], stop
        node[active], now[active] = reached, stop
        active = active[(now[active] < horizon) & (node[active] < graph.n_transient)]


def _uniforms(seed: int, stay: int, keys: np.ndarray) -> FloatArray:
    """Return two numbers in (0, 1] for each subject, by hashing its key with two that belong to this round of stays."""
    salts = np.random.SeedSequence([seed, stay]).generate_state(2, np.uint64)
    return np.array([((pd.util.hash_array(keys ^ salt) >> 11) + 1) / 2.0**53 for salt in salts])
