"""`HazardModel`: spells in, hazards out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import column_names
from pexreduce._runtime.parts import LocalParts, Parts
from pexreduce.core.lags import window_columns
from pexreduce.core.stays import PANEL_COLUMN, SPELL_COLUMNS, Stays
from pexreduce.core.types import ColumnNames
from pexreduce.errors import DataError, column_hint, listing
from pexreduce.expander import Expander
from pexreduce.explanation import Explanation
from pexreduce.inspection import Inspection
from pexreduce.learners.boosting import LightGBM
from pexreduce.learners.fitted_model import FittedModel, refuse_at_visits
from pexreduce.learners.plan import Plan
from pexreduce.learners.typical import Unseen, check_unseen, typical_subject
from pexreduce.panel.encoding_visits import encode_visits
from pexreduce.panel.following_up import SUBJECT
from pexreduce.panel.visits import check_visits, is_panel
from pexreduce.prediction.background import with_background
from pexreduce.prediction.condition import read_times
from pexreduce.prediction.contrasts import Contrast
from pexreduce.prediction.expected_value import Amount, Valuation
from pexreduce.prediction.future import check_future
from pexreduce.prediction.hazards import Hazards
from pexreduce.prediction.quantities import TOLERANCE
from pexreduce.prediction.standardisation import Arms
from pexreduce.readers.check_spells import check_spells
from pexreduce.storage.archive import Saving
from pexreduce.table.encode import encode
from pexreduce.table.expansion import build_table
from pexreduce.table.splitting import read_lexis, with_lexis

Background = Literal["total", "crude", "net"]


class HazardModel(Inspection, Explanation, Saving, BaseEstimator):  # type: ignore[misc]
    """Transition rates from spells, by any learner.

    Parameters
    ----------
    learner : learner or mapping from transition to learner, optional
        `GLM`, `LightGBM` (the default), `XGBoost`, `SingleEvent`, or any scikit-learn regressor or Pipeline.
    expander : Expander, optional
        The cuts, clocks, transitions and order summaries.
    features : list of str or "all", optional
        The covariates to use. A learner without a formula needs this whenever there are any, so that a column such as
        a death date cannot leak in. The clocks, scales, transition and order summaries are always used.
    stacked : bool or "auto", default "auto"
        One model for all transitions, or one for each. "auto" fits one for each, unless a formula or a Pipeline names
        `transition`, `cause` or `from_state`.
    background : mapping from transition to str, optional
        A looked-up column or a covariate with a known rate, per unit of time, such as the population's mortality. The
        learner then fits the excess over it, which is what `summary` and the other reports describe.
    unseen : {"auto", "typical", "raise"}, default "auto"
        What predictions make of a level that the fit never saw. "typical" gives it the mean rate of the known levels,
        and "raise" refuses it. "auto" is "typical" for a column such as postcodes, with 20 levels or more and some in
        only one subject. Only "typical" takes a missing value in a column that had none: a number becomes the median.

    Attributes
    ----------
    expander_ : Expander
        Fitted, on the covariates in use.
    features_ : list of str
        The covariates and order summaries in use.

    Examples
    --------
    >>> data = px.datasets.load_abortion()
    >>> spells = px.from_competing_risks(data, time="exit", event="cause", entry="entry", censored=[])
    >>> model = px.HazardModel(px.GLM("s(time) + group")).fit(spells)
    >>> model.predict(pd.DataFrame({"group": [0, 1]})).cif([40], by="group").query("cause == 3").round(1)
       group cause  time  estimate
    2      0     3  40.0       0.2
    5      1     3  40.0       0.4
    """

    def __init__(
        self,
        learner: Any = None,
        expander: Expander | None = None,
        features: ColumnNames = None,
        stacked: bool | Literal["auto"] = "auto",
        background: Mapping[Any, str] | None = None,
        unseen: Unseen = "auto",
    ) -> None:
        self.learner = learner
        self.expander = expander
        self.features = features
        self.stacked = stacked
        self.background = background
        self.unseen = unseen

    def set_params(self, **params: Any) -> Self:
        """Set parameters, also those of the default learner and expander, as in ``expander__cuts``."""
        for name, default in (("learner", LightGBM), ("expander", Expander)):
            if getattr(self, name) is None and any(key.startswith(f"{name}__") for key in params):
                params.setdefault(name, default())
        super().set_params(**params)
        return self

    @any_frame
    def fit(self, spells: pd.DataFrame, y: None = None) -> Self:
        """Fit to spells or to panel data, in a pandas or Dask frame. `y` is ignored."""
        if not isinstance(self.expander, Expander | None):
            raise DataError(f"expander must be a px.Expander, not {self.expander!r}. Covariates go in features=.")
        check_unseen(self.unseen)
        expander = Expander() if self.expander is None else clone(self.expander)
        covariates = [name for name in getattr(spells, "columns", ()) if name not in (*SPELL_COLUMNS, PANEL_COLUMN)]
        checked = (check_visits if is_panel(spells) else check_spells)(spells, expander.transitions)
        summaries = list(expander.history or ())
        lexis = read_lexis(expander.scales, expander.lookups, covariates, summaries)
        scales = list(lexis.scales) if lexis else []
        covariates += lexis.columns[len(scales) :] if lexis else ()
        plan = Plan.of(self.learner, self.features, self.stacked, covariates, [*summaries, *scales])
        used = [*plan.features, *self._background_columns(covariates)]
        lexis = lexis and lexis.only(used)
        parts: Parts[Any] = checked.map(methodcaller("with_covariates", [*used, *(lexis.inputs if lexis else ())]))
        if is_panel(spells):
            refuse_at_visits(lexis, self.background)
            parts = parts.map(attrgetter("pairs")).keep()
            spec = plan.adapt(expander._freeze_visits(parts, plan.thresholds).spec_)
            cohorts, parts = parts.map(partial(encode_visits, spec=spec)).keep(), parts.map(attrgetter("stays"))
        else:
            spec = expander._freeze(parts := parts.keep(), plan.thresholds).spec_
            if lexis:
                expander.spec_ = spec = with_lexis(spec, lexis, parts, plan.thresholds)
                kept = {name: each for name, each in spec.covariates.items() if name in (*used, *summaries)}
                spec = replace(spec, covariates=kept)
            spec = with_background(plan.adapt(spec), self.background or {})
            cohorts = encode(parts, spec)
        plan = plan.expecting(self.unseen, spec, cohorts, typical_subject(parts))
        self.fitted_ = FittedModel(spec, plan, plan.fit(spec, cohorts))
        self.expander_, self.features_ = expander, plan.features
        return self

    def _background_columns(self, covariates: list[str]) -> list[str]:
        background = {} if self.background is None else self.background
        if not isinstance(background, Mapping) or not all(isinstance(name, str) for name in background.values()):
            raise DataError("background must map transitions to names of columns, as in {(0, 1): 'population'}.")
        if absent := [name for name in background.values() if name not in covariates]:
            raise DataError(
                f"background names {listing(absent)}, which neither a lookup nor the spells have. "
                f"{column_hint(absent, covariates)}"
            )
        return list(background.values())

    def predict(
        self, newdata: pd.DataFrame | None = None, *, lookups: Any = None, background: Background = "total"
    ) -> Hazards:
        """Return the hazards of some subjects, to be queried.

        Parameters
        ----------
        newdata : DataFrame, optional
            One row a subject, named by its `id` column or else its index. Repeated ids with `start` and `stop`
            columns are a covariate path. A model without covariates needs none. A scale needs its value at time 0.
        lookups : list of DataFrame, optional
            Another scenario. Each takes the place of the fit's lookup with the same columns of values.
        background : {"total", "crude", "net"}, default "total"
            Add the background to the learner's rate; keep it apart, as an exit to the state "<state> (background)",
            for crude probabilities; or leave it out, for net survival.
        """
        return self.fitted_.under(lookups, background).hazards(newdata)

    def standardize(
        self, newdata: pd.DataFrame, values: Mapping[str, Any], *, lookups: Any = None, background: Background = "total"
    ) -> Hazards:
        """Return hazards whose queries average over all of `newdata`, with everybody at each of some values in turn.

        Intervals include the sampling of these subjects.

        Parameters
        ----------
        newdata : DataFrame
            As in `predict`. Of spells, only each subject's first row counts.
        values : dict
            For some covariates, a list of values, which becomes a column of the results, or one value to hold. Lists
            are crossed. `contrast=` compares with the first value of the last list.
        lookups, background : optional
            As in `predict`.

        Examples
        --------
        >>> data = px.datasets.load_mgus2()
        >>> spells = px.from_competing_risks(data, time="futime", event="death")
        >>> model = px.HazardModel(px.GLM("s(time) + age + sex")).fit(spells)
        >>> standardized = model.standardize(spells, {"sex": ["F", "M"]})
        >>> standardized.survival([120], contrast="difference", ci=0.95).round(2)
          sex   time  estimate    se  lower  upper  p_value
        0   M  120.0     -0.11  0.02  -0.15  -0.07      0.0
        """
        fitted = self.fitted_.under(lookups, background)
        return fitted.hazards(newdata, Arms.of(values, fitted.inputs))

    @any_frame
    def forecast(
        self,
        spells: pd.DataFrame,
        horizons: ArrayLike,
        extrapolate: bool = False,
        *,
        future: pd.DataFrame | None = None,
        lookups: Any = None,
        background: Background = "total",
        rewards: Mapping[Any, Amount] | None = None,
        payments: Mapping[Any, Amount] | None = None,
        discount: Amount = 0.0,
        by: ColumnNames = None,
        contrast: str | None = None,
        ci: float | None = None,
        tolerance: float = TOLERANCE,
    ) -> pd.DataFrame:
        """Continue each subject from the end of their own record: its state, time in it, path and latest covariates.

        Parameters
        ----------
        spells : DataFrame
            The records so far, in a pandas or Dask frame.
        horizons : array-like or str
            Times after the end of each record, or a column with each subject's own.
        extrapolate : bool, default False
            Hold the last rates beyond the cuts, instead of raising an error.
        future : DataFrame, optional
            Changes of covariates to come: `id`, `start` on the forward clock, and the new values. For windows of lag,
            give further amounts under the exposure's own name.
        lookups, background : optional
            As in `predict`.
        rewards, payments, discount : optional
            Return the value of what is to come, as at the end of the record. See `Hazards.expected_value`.
        by, contrast, ci, tolerance : optional
            As in `Hazards`. Columns are read from each subject's last row.

        Returns
        -------
        DataFrame
            ``id, state, horizon, estimate, extrapolated``. A value has no `state`.

        Examples
        --------
        >>> data = pd.DataFrame({"t": [2, 6, 8, 4], "dead": [1, 1, 0, 0]})
        >>> spells = px.from_competing_risks(data, time="t", event="dead")
        >>> px.HazardModel(px.GLM("1")).fit(spells).forecast(spells.tail(1), [3])
           id state  horizon  estimate  extrapolated
        0   3     0      3.0  0.740818         False
        1   3     1      3.0  0.259182         False
        """
        fitted = self.fitted_.under(lookups, background)
        groups = column_names(by)
        comparison, is_value = Contrast.named(contrast, groups), rewards is not None or payments is not None or discount
        forecaster = fitted.forecaster(
            horizons if isinstance(horizons, str) else read_times(horizons, "horizons"),
            future=future,
            ci=ci,
            extrapolate=extrapolate,
            tolerance=tolerance,
            valuation=Valuation.read(fitted.spec, rewards, payments, discount) if is_value else None,
        )
        spec, used = (
            self.fitted_.spec,
            [*fitted.inputs, *groups, *forecaster.columns, *window_columns(getattr(spells, "columns", ()))],
        )
        if is_panel(spells):
            stays, is_mixture = self.fitted_.last_states(spells, used, weighted=by is not None)
        else:
            stays = check_spells(spells, spec.transitions, closing=True).map(partial(Stays.with_covariates, names=used))
            is_mixture = False
        if future is not None:
            if is_mixture:
                raise DataError(
                    "future= needs each subject's last state. Leave out those whose last visit is censored."
                )
            check_future(future, stays, fitted.inputs)
        forecaster = forecaster.checked(stays)
        if by is not None:
            return forecaster.averaged(stays, groups, comparison)
        if is_mixture:
            return stays.map(
                lambda part: forecaster.averaged(LocalParts([part]), [SUBJECT]).rename(columns={SUBJECT: "id"})
            ).frame()
        return stays.map(forecaster.per_subject).frame()

    @any_frame
    def expected_table(self, visits: pd.DataFrame) -> pd.DataFrame:
        """Return the Poisson table with the events and the exposure that the fit expects, given the data.

        For panel data it has a row for each pair of visits, interval and transition that may have been at risk. For
        times in steps, exposure in the step of a move is the expected share of it.
        """
        return self.fitted_.expected_cohorts(visits).map(build_table).frame()

    @any_frame
    def score(self, spells: pd.DataFrame, y: None = None) -> float:
        """Return the log-likelihood per subject over all follow-up, with the edge rates held outside the cuts."""
        if self.fitted_.source.jump_times is not None:
            raise DataError(
                "Step-function hazards give new data no likelihood. Use scoring=px.metrics.brier_scorer(times)."
            )
        total, weight = np.sum(
            self.fitted_.measure(spells).gather(lambda fit: (fit.log_likelihood.sum(), fit.weight.sum())), axis=0
        )
        return float(total / weight)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        settings: str = BaseEstimator.__repr__(self, N_CHAR_MAX)
        return (
            f"{settings}\n  fitted: {self.fitted_.spec.describe()}; features {self.features_}"
            if hasattr(self, "fitted_")
            else settings
        )

    @property
    def fitted_(self) -> FittedModel:
        """The fit as plain data."""
        if not hasattr(self, "_fitted"):
            raise NotFittedError("This HazardModel is not fitted. Call fit(spells) first.")
        return self._fitted

    @fitted_.setter
    def fitted_(self, fitted: FittedModel) -> None:
        self._fitted = fitted
