"""Fitting a model without each fold of the subjects, so that no prediction has seen its own outcome."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from pexreduce._runtime.parts import LocalParts, local
from pexreduce.core.stays import Stays
from pexreduce.core.types import BoolArray, IntArray
from pexreduce.errors import DataError, DataWarning
from pexreduce.learners.fitted_model import FittedModel
from pexreduce.model import HazardModel


def assign_folds(stays: Stays, arm: IntArray, n_folds: int, random_state: Any) -> IntArray:
    """Deal the subjects out at random, with each arm, and each outcome within it, spread evenly."""
    smaller = np.bincount(arm).min()
    if not isinstance(n_folds, int | np.integer) or not 1 <= n_folds <= smaller:
        raise DataError(f"folds={n_folds!r} must be a whole number from 1 to the size of the smaller arm, {smaller:,}.")
    last = np.append(stays.is_first[1:], True)
    outcome = pd.factorize(stays.source[last] * (len(stays.states) + 1) + stays.target[last])[0]
    order = np.lexsort((np.random.default_rng(random_state).random(len(arm)), outcome, arm != arm[0]))
    return np.argsort(order) % n_folds


def training_sets(fold: IntArray) -> list[BoolArray]:
    """Mark who is fitted to predict for each fold: the others or, with a single fold, everybody."""
    return [(fold != number) | (fold.max() == 0) for number in range(fold.max() + 1)]


def cross_fit(model: HazardModel, spells: pd.DataFrame, fold: pd.Series) -> list[FittedModel]:
    """Return the fit for each fold, where `fold` is indexed by id.

    All share the cuts, levels and numbers of rounds of a fit to the whole data.
    """
    whole: FittedModel = clone(model).fit(spells).fitted_
    if not fold.any():
        return [whole]
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # repeats, and what only a fold lacks
        cohort, plan = local(whole.cohorts(spells), "treatment_effect"), whole.refit_plan
        row = fold.index.get_indexer(cohort.ids)[cohort.subject]
        samples = (cohort.take(is_used[row]) for is_used in training_sets(fold.to_numpy()))
        return [replace(whole, source=plan.fit(whole.spec, LocalParts([sample]))) for sample in samples]
