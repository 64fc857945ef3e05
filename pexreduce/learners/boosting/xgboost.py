"""XGBoost as a learner."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import progress
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import require
from pexreduce.learners.boosting.backend import Backend, Growing, SavedBooster, Settings
from pexreduce.learners.boosting.booster import Booster
from pexreduce.learners.boosting.cluster import as_dask_arrays
from pexreduce.learners.boosting.matrix import Columns, Matrix
from pexreduce.learners.boosting.trees import Branch, Split
from pexreduce.learners.boosting.vocabularies import XGBOOST
from pexreduce.table.training_data import feature_names

_LARGEST_STEP = 0.7


@dataclass(frozen=True)
class SavedXGBoost(SavedBooster):
    """XGBoost's JSON format."""

    text: str

    def load(self) -> Any:
        return require("xgboost", "xgboost").Booster(model_file=bytearray(self.text, "utf-8"))


@dataclass
class _GrowingXGBoost(Growing):
    booster: Any
    damping: float
    scores: FloatArray
    matrix: Any

    def add_round(self, gradient: FloatArray, hessian: FloatArray) -> FloatArray:
        self.booster.update(self.matrix, self.booster.num_boosted_rounds(), lambda *_: (gradient, hessian))
        return np.asarray(self.booster.predict(self.matrix, output_margin=True), dtype=float)


class _XGBoost(Backend):
    vocabulary = XGBOOST

    def __init__(self, params: dict[str, Any], settings: Settings, columns: Columns) -> None:
        xgboost = require("xgboost", "xgboost")
        self.library_error = xgboost.core.XGBoostError
        version = tuple(map(int, xgboost.__version__.split(".")[:2]))
        # What multiplies the Poisson Hessian.
        self.damping = damping = np.exp(params.get("max_delta_step", _LARGEST_STEP)) if version < (3, 5) else 1.0
        self.layout = {
            "feature_names": feature_names(columns.names),
            "feature_types": ["c" if each else "q" for each in columns.is_category],
            "enable_categorical": True,
        }
        self.params: dict[str, Any] = {
            "objective": "count:poisson",
            "tree_method": "hist",
            "base_score": 1.0,
            "max_delta_step": _LARGEST_STEP,
            "learning_rate": settings.learning_rate * damping,
            "max_depth": 0 if params.get("max_leaves") else settings.depth,
            "min_child_weight": settings.leaf_events * damping,
            "reg_lambda": settings.ridge_events * damping,
            "colsample_bynode": settings.feature_share,
            "max_bin": max(64, 2 * columns.n_bins),
            "seed": settings.seed,
            "nthread": settings.threads,
        } | {name: value for name, value in params.items() if name not in XGBOOST.restricted}
        if directions := params.get("monotone_constraints"):
            self.params["monotone_constraints"] = tuple(directions)
        if groups := params.get("interaction_constraints"):
            self.params["interaction_constraints"] = json.dumps(groups)

    def losses(self, data: Matrix, offset: FloatArray, held_out: BoolArray) -> Iterator[float]:
        import xgboost

        data = replace(data, offset=offset)
        unseen = data.take(held_out)
        training, testing = self._matrix(data.take(~held_out)), self._matrix(unseen)
        booster = xgboost.Booster(self.params, [training, testing])
        for number in count():
            booster.update(training, number)
            margin = booster.predict(testing, output_margin=True).astype(float)
            loss = np.exp(margin) - unseen.y * margin
            yield loss.sum() if unseen.weight is None else loss @ unseen.weight

    def train(self, data: Matrix, rounds: int) -> Any:
        import xgboost

        booster = xgboost.Booster(self.params, [training := self._matrix(data)])
        for number in progress(range(rounds), "Boosting"):
            booster.update(training, number)
        return booster

    def growing(self, X: np.ndarray) -> Growing:
        import xgboost

        rows = Matrix(X, np.ones(len(X)), np.zeros(len(X)), None, np.empty(0))
        matrix = self._matrix(rows)
        return _GrowingXGBoost(xgboost.Booster(self.params, [matrix]), self.damping, rows.offset, matrix)

    def train_on_cluster(self, data: Parts[Matrix], rounds: int) -> Any:
        from xgboost import dask

        client, X, y, offset, weight = as_dask_arrays(data)
        training = dask.DaskDMatrix(client, X, y, weight=weight, base_margin=offset, **self.layout)
        return dask.train(
            client, {name: value for name, value in self.params.items() if name != "nthread"}, training, rounds
        )["booster"]

    @staticmethod
    def n_rounds(booster: Any) -> int:
        return int(booster.num_boosted_rounds())

    def trees(self, booster: Any) -> list[Branch | float]:
        def read(tree: dict[str, Any], node: int = 0) -> Branch | float:
            value = np.float32(tree["split_conditions"][node])
            if tree["left_children"][node] < 0:
                return float(value)
            left = read(tree, tree["left_children"][node])
            right = read(tree, tree["right_children"][node])
            feature, missing_left = tree["split_indices"][node], bool(tree["default_left"][node])
            gain = 2 * self.params["learning_rate"] * tree["loss_changes"][node]
            if not tree["split_type"][node]:  # a row goes left if it is strictly below the value
                return Branch(
                    Split(feature, float(np.nextafter(value, -np.float32(np.inf))), missing_left), gain, left, right
                )
            position = tree["categories_nodes"].index(node)
            levels = tree["categories"][tree["categories_segments"][position] :][: tree["categories_sizes"][position]]
            return Branch(Split(feature, frozenset(levels), not missing_left), gain, right, left)

        return [
            read(tree) for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        ]

    def saved(self, booster: Any) -> SavedBooster:
        return SavedXGBoost(booster.save_raw("json").decode())

    def _matrix(self, data: Matrix) -> Any:
        import xgboost

        return xgboost.DMatrix(
            data.X, data.y, weight=data.weight, base_margin=data.offset, nthread=self.params["nthread"], **self.layout
        )


class XGBoost(Booster):
    """Poisson boosting with XGBoost, with defaults that need no tuning. It needs the 'xgboost' extra.

    Parameters
    ----------
    early_stopping, thin, additive_start, random_state
        As for `LightGBM`.
    **params
        XGBoost's own, on the same terms as for `LightGBM`.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.XGBoost(max_depth=2), features=["age", "sex", "hgb"]).fit(spells)
    >>> model.boosters_["0->1"].feature_names
    ['time', 'age', 'sex', 'hgb']
    """

    backend = _XGBoost
