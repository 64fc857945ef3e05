"""The table as numbers for a booster or another regressor."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.boundary import any_frame, to_pandas
from pexreduce._runtime.frames import as_floats
from pexreduce.core.counting import ratio
from pexreduce.core.covariates import Covariate, cast_covariates
from pexreduce.core.features import check_values, select_features
from pexreduce.core.spec import TABLE_COLUMNS
from pexreduce.core.types import BoolArray, ColumnNames, FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, listing

_MOST_NUMBERED_LEVELS = 8
_BURST, _BURST_EVENTS = 50, 5  # times the crude rate, and the fewest events that show it


def feature_names(names: Sequence[Any]) -> list[str]:
    """Return the user's names, with an underscore for each character that a booster refuses."""
    safe = [re.sub(r'[][{}<":,\s]', "_", str(name)) for name in names]
    return [name if safe.count(name) == 1 else f"{name}_{position}" for position, name in enumerate(safe)]


def centring_rates(events: FloatArray, exposure: FloatArray, with_bursts: bool = True) -> FloatArray:
    """Return each transition's crude rate in all of its cells, but for bursts, which keep their own.

    At the overall rate a burst expects next to nothing, so a learner would lose its events or overshoot them.
    """
    overall, own = ratio(events.sum(axis=1), exposure.sum(axis=1))[:, None], ratio(events, exposure)
    return np.where(with_bursts & (own > _BURST * overall) & (events >= _BURST_EVENTS), own, overall)


class TrainingData:
    """A table as the inputs of your own booster.

    The table's plain offset misleads boosters: they start from a rate of 1 per time unit and never reach the true
    level. This offset adds the log of each transition's crude rate, which also makes the fit free of the time unit.
    An interval with a burst of over 50 times that rate is centred on its own.

    Parameters
    ----------
    table : DataFrame
        From `Expander` or `expand`.
    features : list of str or "all", optional
        The covariates and order summaries to use; needed if the table has any. The transition and the clocks are
        always used.

    Attributes
    ----------
    X : DataFrame
        The features. Intervals and levels are numbered; a column with over 8 levels stays categorical.
    y, offset, groups, weight : ndarray
        The events; LightGBM's `init_score` or XGBoost's `base_margin`; the subject, for splitting; the case weights.
    features : list of str
        The table's name for each column of `X`.

    Examples
    --------
    >>> import lightgbm as lgb
    >>> data = px.datasets.load_abortion()
    >>> spells = px.from_competing_risks(data, time="exit", event="cause", entry="entry", censored=[])
    >>> expander = px.Expander(cuts=10)
    >>> data = px.TrainingData(expander.fit_transform(spells), features=["group"])
    >>> rows = lgb.Dataset(data.X, data.y, init_score=data.offset)
    >>> booster = lgb.train({"objective": "poisson", "verbose": -1}, rows)
    >>> grid = expander.grid(pd.DataFrame({"group": [0, 1]}))
    >>> grid["rate"] = data.to_rate(booster.predict(data.encode(grid), raw_score=True), grid)
    >>> expander.to_hazards(grid).cif([42]).shape
    (6, 4)
    """

    @any_frame
    def __init__(self, table: pd.DataFrame, features: ColumnNames = None) -> None:
        if absent := [name for name in ("id", "transition", "exposure", "event") if name not in table]:
            raise DataError(f"The table lacks {listing(absent)}. Pass the result of px.expand with these columns kept.")
        table = table.reset_index(drop=True)
        chosen = select_features(features, [name for name in table if name not in TABLE_COLUMNS], required=True)
        exposure, self.y = (as_floats(table[name]) for name in ("exposure", "event"))
        self.weight = table["case_weight"].to_numpy(dtype=float) if "case_weight" in table else np.ones(len(table))
        if (
            bad := ~((exposure > 0) & (self.y >= 0) & (self.weight >= 0) & np.isfinite(exposure + self.y + self.weight))
        ).any():
            rule = "Exposure must be positive, and events and weights 0 or more"
            raise broken_rule(rule, table["id"][bad], "Expand the spells again.")
        if not self.y.any():
            raise DataError("The table has no events, so there is nothing to learn. Check the cuts and censored=.")

        self._clocks = {name: np.unique(table[name]) for name in ("time", "duration") if name in table}
        self._covariates = {name: Covariate.of(table[name]) for name in ("transition", *chosen)}
        self.features = ["transition", *self._clocks, *chosen]
        self.X = self.encode(table)
        self.groups = pd.factorize(table["id"], sort=True)[0]
        cell, n_transitions = self._cell(table), len(self._covariates["transition"].dtype.categories)
        size = n_transitions * prod(map(len, self._clocks.values()))
        totals = (np.bincount(cell, each * self.weight, size) / self.weight.mean() for each in (self.y, exposure))
        self._rates = centring_rates(*(each.reshape(n_transitions, -1) for each in totals)).ravel()
        floor = 1e-6 / (exposure @ self.weight)  # keeps the offset finite for a transition without events
        self.offset = np.log(exposure * np.maximum(self._rates, floor)[cell])

    def encode(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Encode a grid or another table exactly like `X`, in pandas. A level that `X` lacks is an error."""
        frame = to_pandas(frame).reset_index(drop=True)

        def ids(rows: BoolArray) -> Any:
            return frame.get("id", frame.index)[rows]

        columns = cast_covariates(frame, self._covariates, ids)
        check_values(columns, self._covariates, ids, accepts_missing=True)
        encoded = {name: _for_booster(column) for name, column in columns.items()} | self._intervals(frame)
        return pd.DataFrame(dict(zip(feature_names(self.features), map(encoded.get, self.features), strict=True)))

    @any_frame
    def to_rate(self, raw_score: ArrayLike, frame: pd.DataFrame) -> FloatArray:
        """Turn raw scores for the rows of `frame`, predicted without any offset, into rates.

        With XGBoost, train with ``base_score=1`` and predict with ``output_margin=True``, or pass a margin of zeros.
        """
        score = np.asarray(raw_score, dtype=float)
        if score.shape != (len(frame),):
            raise DataError(f"Expected one raw score for each of {len(frame):,} rows, not shape {score.shape}.")
        rates: FloatArray = self._rates[self._cell(frame)] * np.exp(score)
        return rates

    def _intervals(self, frame: pd.DataFrame) -> dict[str, IntArray]:
        if absent := [name for name in self._clocks if name not in frame]:
            raise DataError(f"The data lack {listing(absent)}. Pass the expander's grid.")
        return {name: np.searchsorted((seen[1:] + seen[:-1]) / 2, frame[name]) for name, seen in self._clocks.items()}

    def _cell(self, frame: pd.DataFrame) -> IntArray:
        """Number the combinations of the transition and each clock's interval."""
        only = {"transition": self._covariates["transition"]}
        cell = np.asarray(cast_covariates(frame, only, frame.index.__getitem__)["transition"].cat.codes, dtype=int)
        for name, interval in self._intervals(frame).items():
            cell = cell * len(self._clocks[name]) + interval
        return cell


def _for_booster(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.rename_categories(range(len(column.cat.categories)))
        if len(column.cat.categories) > _MOST_NUMBERED_LEVELS:
            return column
        column = column.astype(float)
    return as_floats(column)
