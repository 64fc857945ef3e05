"""LightGBM as a learner."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pexreduce._runtime.parts import Parts
from pexreduce._runtime.threads import progress
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError
from pexreduce.learners.boosting.backend import Backend, Growing, SavedBooster, Settings
from pexreduce.learners.boosting.booster import Booster
from pexreduce.learners.boosting.cluster import as_dask_arrays
from pexreduce.learners.boosting.matrix import Columns, Matrix
from pexreduce.learners.boosting.trees import Branch, Split
from pexreduce.learners.boosting.vocabularies import LIGHTGBM
from pexreduce.table.training_data import feature_names


def checked_params(params: dict[str, Any]) -> dict[str, Any]:
    """Give an `LGBMRegressor`'s parameters their main names, and refuse those that would not give Poisson rates."""
    main = LIGHTGBM.main_names
    if any(main.get(name, name) == "objective" and value not in (None, "poisson") for name, value in params.items()):
        raise DataError("LightGBM's objective must be 'poisson' here. Leave it out.")
    params = {main.get(name, name): value for name, value in params.items() if value is not None}
    if params.get("boosting") in ("rf", "random_forest"):
        raise DataError("LightGBM's random forest cannot take an offset. Use boosting, or scikit-learn's forest.")
    return params


@dataclass(frozen=True)
class SavedLightGBM(SavedBooster):
    """LightGBM's text format."""

    text: str

    def load(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)


@dataclass
class _GrowingLightGBM(Growing):
    booster: Any
    damping: float
    scores: FloatArray

    def add_round(self, gradient: FloatArray, hessian: FloatArray) -> FloatArray:
        scores: list[FloatArray] = []

        def keep(predicted: FloatArray, _: Any) -> tuple[str, float, bool]:
            scores.append(predicted.copy())
            return "kept", 0.0, False

        self.booster.reset_parameter({"verbosity": self.booster.params["verbosity"]})  # each thread has its own
        self.booster.update(fobj=lambda *_: (gradient, hessian))
        self.booster.eval_train(keep)
        return scores[0]


class _LightGBM(Backend):
    vocabulary = LIGHTGBM

    def __init__(self, params: dict[str, Any], settings: Settings, columns: Columns) -> None:
        from lightgbm.basic import LightGBMError

        self.library_error = LightGBMError
        self.damping = damping = float(
            np.exp(params.get("poisson_max_delta_step", 0.7))
        )  # what multiplies the Poisson Hessian
        self.datasets = dict[Matrix, Any]()
        self.names = feature_names(columns.names)
        self.categories = np.flatnonzero(columns.is_category).tolist()
        bins = int(params.get("max_bin", 63))
        self.params = (
            {
                "verbosity": -1,
                "learning_rate": settings.learning_rate * damping,
                "max_depth": -1 if "num_leaves" in params else settings.depth,
                "num_leaves": 2 ** min(params["max_depth"] if params.get("max_depth", -1) > 0 else settings.depth, 10),
                "min_data_in_leaf": 0,
                "min_sum_hessian_in_leaf": settings.leaf_events * damping,
                "lambda_l2": settings.ridge_events * damping,
                "max_delta_step": 1.0,
                "feature_fraction_bynode": settings.feature_share,
                "min_data_in_bin": 1,
                "bin_construct_sample_cnt": 50_000,
                "feature_pre_filter": False,
                "max_bin_by_feature": [
                    max(bins, columns.n_bins) if number < len(columns.cells) else bins
                    for number in range(len(self.names))
                ],
                "seed": settings.seed,
                "deterministic": True,
                "force_col_wise": not params.get("force_row_wise"),
                "bagging_freq": int("bagging_fraction" in params),  # or the fraction would have no effect
                "num_threads": settings.threads,
            }
            | params
            | {"objective": "poisson", "metric": "poisson"}
        )

    def losses(self, data: Matrix, offset: FloatArray, held_out: BoolArray) -> Iterator[float]:
        import lightgbm

        training, testing = (
            self._dataset(data).subset(np.flatnonzero(rows).tolist()).construct().set_init_score(offset[rows])
            for rows in (~held_out, held_out)
        )
        booster = lightgbm.Booster(self.params, training).add_valid(testing, "held out")
        size = held_out.sum() if data.weight is None else data.weight[held_out].sum()
        while True:
            booster.update()
            yield booster.eval_valid()[0][2] * size

    def train(self, data: Matrix, rounds: int) -> Any:
        import lightgbm

        booster = lightgbm.Booster(self.params, self._dataset(data))
        for _ in progress(range(rounds), "Boosting"):
            booster.update()
        return booster

    def growing(self, X: np.ndarray) -> Growing:
        import lightgbm

        rows = Matrix(X, np.ones(len(X)), np.zeros(len(X)), None, np.empty(0))
        return _GrowingLightGBM(
            lightgbm.Booster(self.params | {"objective": "none", "metric": "none"}, self._dataset(rows)),
            self.damping,
            rows.offset,
        )

    def train_on_cluster(self, data: Parts[Matrix], rounds: int) -> Any:
        from lightgbm import DaskLGBMRegressor

        if "interaction_constraints" in self.params:  # LightGBM's distributed learner crashes its workers on them
            raise DataError(
                "LightGBM cannot train with interaction_constraints on a cluster. Use px.XGBoost, or a pandas frame."
            )
        client, X, y, offset, weight = as_dask_arrays(data)
        spelling = {LIGHTGBM.main_names.get(name): name for name in DaskLGBMRegressor().get_params()}
        params = {spelling.get(name, name): value for name, value in self.params.items() if name != "num_threads"}
        model = DaskLGBMRegressor(client=client, n_estimators=rounds, tree_learner="data", **params)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Parameter n_jobs will be ignored")  # it says so even if there is none
            return model.fit(
                X,
                y,
                sample_weight=weight,
                init_score=offset,
                feature_name=self.names,
                categorical_feature=self.categories,
            ).booster_

    @staticmethod
    def n_rounds(booster: Any) -> int:
        return int(booster.current_iteration())

    def trees(self, booster: Any) -> list[Branch | float]:
        def read(node: dict[str, Any]) -> Branch | float:
            if "split_feature" not in node:
                return float(node["leaf_value"])
            is_set = node["decision_type"] == "=="
            test = frozenset(map(int, str(node["threshold"]).split("||"))) if is_set else float(node["threshold"])
            split = Split(
                node["split_feature"], test, not is_set and node["missing_type"] == "NaN" and node["default_left"]
            )
            return Branch(
                split,
                2 * self.params["learning_rate"] * node["split_gain"],
                read(node["left_child"]),
                read(node["right_child"]),
            )

        return [read(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]] or [0.0]

    def saved(self, booster: Any) -> SavedBooster:
        return SavedLightGBM(booster.model_to_string())

    def _dataset(self, data: Matrix) -> Any:
        """Bin the features once, for the folds and the final booster alike."""
        import lightgbm

        if data not in self.datasets:
            self.datasets[data] = lightgbm.Dataset(
                data.X,
                data.y,
                weight=data.weight,
                init_score=data.offset,
                feature_name=self.names,
                categorical_feature=self.categories,
                params=self.params,
            )
        return self.datasets[data]


class LightGBM(Booster):
    """Poisson boosting with LightGBM, with defaults that need no tuning.

    Trees start from a shrunken model of each transition, which is additive but for the interactions that stand out.
    Held-out subjects choose the number of rounds.

    Parameters
    ----------
    early_stopping : bool, default True
        Choose the rounds, up to `n_estimators`. If False, run exactly `n_estimators`.
    thin : bool, default True
        On large data, train on an unbiased sample of the table that keeps every event.
    additive_start : bool, default True
        Include the features in the starting model, apart from those with a monotone constraint.
    random_state : int, default 0
        The seed.
    **params
        LightGBM's own, under any alias. One that is unknown or cannot apply raises, and None means the default.
        `monotone_constraints` and `interaction_constraints` take the names of features, or their positions in
        `features`.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.LightGBM(learning_rate=0.1), features=["age", "sex", "hgb"]).fit(spells)
    >>> model.feature_importances()["feature"].iloc[0]
    'age'
    """

    backend = _LightGBM
