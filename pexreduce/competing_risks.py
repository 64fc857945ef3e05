"""A competing-risks estimator with scikit-learn's ``fit(X, y)``."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pexreduce._runtime.boundary import to_pandas
from pexreduce.core.spec import TABLE_COLUMNS
from pexreduce.core.stays import SPELL_COLUMNS
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, column_hint, listing
from pexreduce.expander import Expander
from pexreduce.metrics import integrated_brier_score
from pexreduce.model import HazardModel
from pexreduce.prediction.condition import read_times
from pexreduce.readers.from_competing_risks import from_competing_risks


class CompetingRisks(BaseEstimator):  # type: ignore[misc]
    """`HazardModel` with arrays in and out, for Pipelines and for code written for hazardous.

    Every column of `X` is a feature, matched by name in any frame and by position in an array.
    Times outside the training data hold the edge rates.

    Parameters
    ----------
    learner, expander, stacked
        As in `HazardModel`.

    Attributes
    ----------
    model_ : HazardModel
        The fitted model.
    event_ids_ : ndarray
        0 and then the causes, in the order of the predictions.
    time_grid_ : ndarray
        The default times: up to 100 quantiles of the event times.

    Examples
    --------
    >>> data = px.datasets.load_abortion().rename(columns={"cause": "event", "exit": "duration"})
    >>> estimator = px.CompetingRisks().fit(data[["group"]], data[["event", "duration", "entry"]])
    >>> estimator.predict_cumulative_incidence(data[["group"]], times=[20, 40]).shape
    (1186, 4, 2)
    """

    def __init__(self, learner: Any = None, expander: Expander | None = None, stacked: Any = "auto") -> None:
        self.learner = learner
        self.expander = expander
        self.stacked = stacked

    def set_params(self, **params: Any) -> Self:
        """Set parameters, also those of the default learner and expander, as in ``expander__cuts``."""
        model = HazardModel(self.learner, self.expander, stacked=self.stacked)
        if unknown := [name for name in params if name.partition("__")[0] not in self.get_params(deep=False)]:
            raise DataError(f"CompetingRisks has no parameter {listing(unknown)}. Use learner, expander or stacked.")
        model.set_params(**params)
        self.learner, self.expander, self.stacked = model.learner, model.expander, model.stacked
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Fit. `y` is a frame, dict or record array with `event` (0 if censored), `duration` and perhaps `entry`."""
        X = to_pandas(X)
        features = _as_frame(X)
        self._is_named = _has_names(X)
        spells = _as_spells(features, y)
        self.model_ = HazardModel(self.learner, self.expander, "all", self.stacked).fit(spells)
        self.n_features_in_, self._columns = features.shape[1], list(features)
        self.event_ids_ = np.array([0, *(target for _, target in self.model_.expander_.transitions_)])
        self.time_grid_ = np.unique(np.quantile(spells["stop"][spells["to_state"].notna()], np.linspace(0, 1, 100)))
        return self

    def predict_cumulative_incidence(self, X: Any, times: ArrayLike | None = None) -> FloatArray:
        """Return the survival and then each cause's cumulative incidence: (subjects, 1 + causes, times)."""
        features = self._features(X)
        at = read_times(self.time_grid_ if times is None else times)
        start = self.model_.expander_.cuts_[0]
        frame = self.model_.predict(features).cif(np.maximum(at, start), extrapolate=True)
        incidence = frame["estimate"].to_numpy().reshape(len(features), -1, len(at))
        return np.concatenate([(1 - incidence.sum(axis=1, keepdims=True)).clip(0, 1), incidence], axis=1)

    def predict_survival_function(self, X: Any, times: ArrayLike | None = None) -> FloatArray:
        """Return the probability of no event: (subjects, times)."""
        return self.predict_cumulative_incidence(X, times)[:, 0]

    def predict_proba(self, X: Any, time_horizon: float) -> FloatArray:
        """Return the probabilities at one time: (subjects, 1 + causes)."""
        return self.predict_cumulative_incidence(X, [time_horizon])[..., 0]

    def predict(self, X: Any, times: ArrayLike | None = None) -> FloatArray:
        """Do as `predict_cumulative_incidence`, under the name that a Pipeline passes on."""
        return self.predict_cumulative_incidence(X, times)

    def score(self, X: Any, y: Any) -> float:
        """Return minus the integrated Brier score, averaged over survival and the causes."""
        spells = _as_spells(self._features(X), y)
        times = self.time_grid_[(self.time_grid_ > spells["start"].min()) & (self.time_grid_ <= spells["stop"].max())]
        return -float(integrated_brier_score(self.model_, spells, times)["estimate"].mean())

    def _features(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        X = to_pandas(X)
        features = _as_frame(X)
        if _has_names(X) and (self._is_named or set(self._columns) <= set(features)):
            if absent := [name for name in self._columns if name not in features]:
                raise DataError(f"X lacks {listing(absent)}, which the fit used. {column_hint(absent, features)}")
            return features[self._columns]
        if features.shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {features.shape[1]} columns, and the fit had {self.n_features_in_}. Pass the same features."
            )
        return features.set_axis(self._columns, axis=1)


def _has_names(X: Any) -> bool:
    is_records = getattr(getattr(X, "dtype", None), "names", None) is not None
    return is_records or isinstance(X, pd.DataFrame | Mapping)


def _as_frame(X: Any) -> pd.DataFrame:
    """Name the features, with an underscore after any name that the table uses."""
    frame = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X).reset_index(drop=True)
    taken = (*TABLE_COLUMNS, *SPELL_COLUMNS, "entry")
    return frame.rename(
        columns=lambda name: f"x{name}" if not isinstance(name, str) else f"{name}_" if name in taken else name
    )


def _as_spells(features: pd.DataFrame, y: Any) -> pd.DataFrame:
    outcome = pd.DataFrame(to_pandas(y)).reset_index(drop=True)
    if "event" not in outcome or "duration" not in outcome or len(outcome) != len(features):
        raise DataError(
            f"y needs the columns 'event' and 'duration', and a row for each of X's {len(features):,}. "
            + column_hint([name for name in ("event", "duration") if name not in outcome], outcome)
        )
    if outcome["event"].dtype.kind not in "iufb":
        raise DataError(
            "y's event must be numbers, with 0 for censoring. For named causes, use px.from_competing_risks."
        )
    data = pd.concat([features, outcome[[name for name in ("event", "duration", "entry") if name in outcome]]], axis=1)
    return from_competing_risks(
        data, time="duration", event="event", entry="entry" if "entry" in outcome else None, censored=0
    )
