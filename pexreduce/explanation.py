"""Why a model gives a subject their rates, and how its probabilities depend on a covariate.

Let v(S) be the log-rate of somebody with the subject's values of the covariates in S, and a reference's values of the
others. The contribution of covariate j is its Shapley value: the mean of v(S + j) - v(S) over orders in which to change
the covariates, with S those that come before j. Along any order these changes add up to v(all) - v(none).

With few covariates every order counts. With more, a few orders and their reverses stand for all, which is still exact
for effects that involve at most two covariates.
"""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import permutations
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.parts import by_subject, is_dask
from pexreduce._runtime.threads import progress
from pexreduce.core.covariates import plain_column
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, DataWarning, column_hint, ensure_fits, listing
from pexreduce.learners.diagnostics.hazard_ratios import usual_times
from pexreduce.learners.fitted_model import FittedModel
from pexreduce.prediction.hazards import Hazards

BASELINE = "baseline"

_EVERY_ORDER = 6  # covariates
_ORDERS = 4  # and their reverses
_GRID_POINTS = 20


class Explanation(ABC):
    """The part of `HazardModel` that explains its predictions."""

    @property
    @abstractmethod
    def fitted_(self) -> FittedModel:
        """The fit as plain data."""

    @abstractmethod
    def standardize(
        self, newdata: pd.DataFrame, values: Mapping[str, Any], *, lookups: Any = None, background: Any = "total"
    ) -> Hazards:
        """Return hazards that average over `newdata`, with everybody at each of some values."""

    @any_frame
    def explain(
        self,
        newdata: pd.DataFrame,
        times: ArrayLike | None = None,
        *,
        reference: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> pd.DataFrame:
        """Split each log-rate into a baseline and a contribution of each covariate, for any learner of rates.

        The baseline is the log-rate of a reference subject at the same time. The contributions are Shapley values
        against that subject: log hazard ratios, with interactions shared out. A booster's start is in them.

        Parameters
        ----------
        newdata : DataFrame
            As in `predict`.
        times : array-like, optional
            By default, the midpoints of the intervals.
        reference : dict, optional
            Covariates of the reference subject. The others are the median or the commonest level in training.
        **keywords
            As in `Hazards`, except `by` and `ci`; and `lookups` and `background` as in `predict`.

        Returns
        -------
        DataFrame
            ``id, transition, time, feature, estimate``. Summed over `feature`, it is the log of `Hazards.hazard`.

        Examples
        --------
        >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
        >>> model = px.HazardModel(px.GLM("s(time) + age + sex")).fit(spells)
        >>> model.explain(pd.DataFrame({"age": [85], "sex": "F"}), [60]).round(1)
           id transition  time   feature  estimate
        0   0       0->1  60.0  baseline      -4.8
        1   0       0->1  60.0       age       0.8
        2   0       0->1  60.0       sex      -0.4
        """
        fitted = self.fitted_.under(keywords.pop("lookups", None), keywords.pop("background", "total"))
        if is_dask(newdata) or keywords.get("by") is not None or keywords.get("ci") is not None:
            raise DataError("explain takes no by=, ci= or Dask frame. Explain a sample, and average the result.")
        names = [name for name in fitted.inputs if name in newdata]
        if BASELINE in names:
            raise DataError(f"The covariate {BASELINE!r} is named like a row of the result. Rename it.")
        values = {**fitted.plan.typical, **_checked_reference(reference, fitted)}
        times = usual_times(fitted) if times is None else times
        result = fitted.hazards(newdata).hazard(times, **keywords)
        ensure_fits(60.0 * len(result) * (len(names) + 1), "The explanation", "Ask for fewer times or subjects.")

        def log_rates(own: frozenset[str]) -> FloatArray:
            frame = _with_values(newdata, {name: values.get(name) for name in names if name not in own})
            with warnings.catch_warnings(action="ignore", category=DataWarning), np.errstate(divide="ignore"):
                return np.asarray(np.log(fitted.hazards(frame).hazard(times, **keywords)["estimate"]))

        parts = {BASELINE: log_rates(frozenset())} | {name: np.zeros(len(result)) for name in names}
        for own, weights in progress(list(_weights(names).items()), "Explaining"):
            with np.errstate(invalid="ignore"):
                value = log_rates(own)
                change = np.where(value == parts[BASELINE], 0, value - parts[BASELINE])  # also where both rates are 0
                for name, weight in weights.items():
                    parts[name] += weight * change
        keys = result.drop(columns="estimate").take(np.arange(len(result)).repeat(len(parts))).reset_index(drop=True)
        feature = pd.Categorical.from_codes(np.tile(np.arange(len(parts)), len(result)), list(parts))
        return keys.assign(feature=feature, estimate=np.column_stack(list(parts.values())).ravel())

    @any_frame
    def partial_dependence(
        self, newdata: pd.DataFrame, feature: str, times: ArrayLike, *, values: Any = None, **keywords: Any
    ) -> pd.DataFrame:
        """Average the probability of each state over `newdata`, with everybody at each value of one covariate in turn.

        Parameters
        ----------
        newdata : DataFrame
            As in `standardize`.
        feature : str
            The covariate, which is held at each value throughout.
        times : array-like
            On the forward clock.
        values : list, optional
            By default its values in `newdata` or, if there are over 20, the commonest levels or 20 quantiles from 5%
            to 95%.
        **keywords
            As in `Hazards`, and `lookups` and `background` as in `predict`.

        Returns
        -------
        DataFrame
            The covariate, and ``from_state, state, time, estimate``.

        Examples
        --------
        >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
        >>> model = px.HazardModel(px.GLM("s(time) + age + sex")).fit(spells)
        >>> model.partial_dependence(spells, "age", [120], values=[60, 80]).query("state == 1").round(1)
           age from_state state   time  estimate
        1   60          0     1  120.0       0.4
        3   80          0     1  120.0       0.8
        """
        if not isinstance(feature, str) or feature not in self.fitted_.inputs:
            hint = column_hint([feature], self.fitted_.inputs, "covariates")
            raise DataError(f"feature must name one of the model's covariates, unlike {feature!r}. {hint}")
        values = _grid(newdata, feature, self.fitted_) if values is None else values
        rates = {name: keywords.pop(name) for name in ("lookups", "background") if name in keywords}
        return self.standardize(newdata, {feature: list(values)}, **rates).transition_probabilities(times, **keywords)


def _grid(newdata: pd.DataFrame, name: str, fitted: FittedModel) -> list[Any]:
    if name not in newdata:
        raise DataError(f"newdata lacks {name!r}, from which its values would come. Pass values=.")
    column = plain_column(pd.concat(by_subject(newdata, None).gather(itemgetter(name)))).dropna()
    if name in fitted.spec.covariates and (levels := fitted.spec.covariates[name].levels) is not None:
        counts = column.astype(object).value_counts().reindex(levels.astype(object)).dropna()
        return list(counts.index[counts.index.isin(counts.nlargest(_GRID_POINTS).index)])
    if column.nunique() > _GRID_POINTS:
        column = column.quantile(np.linspace(0.05, 0.95, _GRID_POINTS), interpolation="nearest")
    return list(column.drop_duplicates().sort_values())


def _checked_reference(reference: Any, fitted: FittedModel) -> Mapping[str, Any]:
    if not isinstance(reference, Mapping | None):
        raise DataError("reference must be a dict of covariates and their values.")
    if unknown := [name for name in reference or () if name not in fitted.inputs or name == "id"]:
        raise DataError(f"reference cannot set {listing(unknown)}. {column_hint(unknown, fitted.inputs, 'covariates')}")
    return reference or {}


def _with_values(newdata: pd.DataFrame, values: Mapping[str, Any]) -> pd.DataFrame:
    """Give everybody these values. For a frailty that is a new id each, in the order of the old ones."""
    frame = newdata.copy(deep=False)
    for name, value in values.items():
        frame[name] = [f"new {k:012}" for k in pd.factorize(frame["id"], sort=True)[0]] if name == "id" else value
    return frame


def _weights(names: list[str]) -> dict[frozenset[str], Counter[str]]:
    """Return, for each set S that is needed, the weight of v(S) - v(none) in the contribution of each covariate."""
    ordered, rng = sorted(names, key=str), np.random.default_rng(0)
    if len(names) <= _EVERY_ORDER:
        orders = [list(each) for each in permutations(ordered)]
    else:
        drawn = [[ordered[each] for each in rng.permutation(len(names))] for _ in range(_ORDERS)]
        orders = [*drawn, *(each[::-1] for each in drawn)]
    weights = defaultdict[frozenset[str], Any](Counter)
    for order in orders:
        for position, name in enumerate(order):
            weights[frozenset(order[: position + 1])][name] += 1 / len(orders)
            weights[frozenset(order[:position])][name] -= 1 / len(orders)
    return {own: each for own, each in weights.items() if own}
