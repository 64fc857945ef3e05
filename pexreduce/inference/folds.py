"""Cross-validation that keeps each subject on one side."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import local
from pexreduce.core.types import IntArray
from pexreduce.errors import DataError
from pexreduce.panel.visits import check_visits, is_panel
from pexreduce.readers.check_spells import check_spells


class SubjectKFold:
    """Split the rows of spells into folds of whole subjects, with rare transitions spread evenly.

    Parameters
    ----------
    n_splits : int, default 5
        The number of folds.
    random_state : int, default 0
        The seed. The folds do not depend on the order of the rows.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> spells = px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start")
    >>> search = GridSearchCV(px.HazardModel(px.GLM("s(time)")), {"expander__cuts": [1, 10]}, cv=px.SubjectKFold(3))
    >>> search.fit(spells).best_params_
    {'expander__cuts': 10}
    """

    def __init__(self, n_splits: int = 5, *, random_state: Any = 0) -> None:
        self.n_splits = n_splits
        self.random_state = random_state

    def __repr__(self) -> str:
        return f"SubjectKFold(n_splits={self.n_splits}, random_state={self.random_state!r})"

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return self.n_splits

    def split(self, X: pd.DataFrame, y: Any = None, groups: Any = None) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the positions of the training and the test rows of the spells `X`. `y` and `groups` are ignored."""
        if is_panel(X):  # a change between two visits counts as a transition
            visits = local(check_visits(X), "SubjectKFold")
            changes = (visits.seen[:, 0] != visits.seen[:, 1]).any(axis=1)
            stays = replace(visits.stays, target=np.where(changes, visits.seen[:, 1].argmax(axis=1), -1))
        else:
            stays = local(check_spells(X), "SubjectKFold")
        if not 2 <= self.n_splits <= len(stays.ids):
            raise DataError(
                f"n_splits={self.n_splits!r} must lie between 2 and the number of subjects, {len(stays.ids):,}."
            )
        moved = stays.target >= 0
        transition = (stays.source * len(stays.states) + stays.target)[moved]
        rarest = np.full(len(stays.ids), len(stays) + 1)
        np.minimum.at(rarest, stays.subject[moved], np.bincount(transition)[transition])
        order = np.lexsort((np.random.default_rng(self.random_state).random(len(rarest)), rarest))
        fold = (np.argsort(order) % self.n_splits)[stays.ids.get_indexer(X["id"])]
        for number in range(self.n_splits):
            yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)
