"""What a fitted `HazardModel` can say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.boundary import any_frame
from pexreduce.core.spec import Spec
from pexreduce.core.states import transition_column
from pexreduce.errors import DataError, listing
from pexreduce.learners.boosting.fitted_boosters import Ensemble, FittedBoosters
from pexreduce.learners.diagnostics.hazard_ratios import hazard_ratios
from pexreduce.learners.diagnostics.lag_effects import lag_effects
from pexreduce.learners.diagnostics.likelihood_ratio import likelihood_ratio
from pexreduce.learners.diagnostics.nesting import estimates_of
from pexreduce.learners.diagnostics.proportionality import proportionality_tests
from pexreduce.learners.diagnostics.residuals import martingale_residuals, score_residuals
from pexreduce.learners.diagnostics.term_tests import term_tests
from pexreduce.learners.fitted_model import FittedModel
from pexreduce.learners.glm import reports, term_effects
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.learners.wrappers.regressor import FittedRegressor
from pexreduce.learners.wrappers.single_event import FittedSingleEvent
from pexreduce.panel.visits import is_panel
from pexreduce.prediction.source import RateSource

F = TypeVar("F", bound=RateSource)

_RESIDUALS = {"martingale": martingale_residuals, "score": score_residuals}


class WrongLearnerError(DataError, AttributeError):
    """The model's learner does not offer what was asked for."""


class Inspection(ABC):
    """The part of `HazardModel` that reports on the fit."""

    @property
    @abstractmethod
    def fitted_(self) -> FittedModel:
        """The fit as plain data."""

    def summary(self, ci: float = 0.95) -> pd.DataFrame:
        """Tabulate a GLM's coefficients, apart from those of smooths and random effects.

        Returns
        -------
        DataFrame
            ``transition, term, estimate, se, z, p_value, hazard_ratio, lower, upper, note, estimate_scale,
            estimate_lower, estimate_upper``. `estimate`, its `se` and its own limits are on the log scale, and
            `estimate_scale` says of what: "log hazard ratio", "log baseline rate" or "centring constant". Only the
            first has a `hazard_ratio`, whose limits are `lower` and `upper`. `transition` is "all" for a stacked model.
            `note` says why a coefficient has no estimate.
        """
        return self._joined(reports.coefficient_table(fit, ci) for fit in self._glms("summary()"))

    def smooth_summary(self) -> pd.DataFrame:
        """Tabulate a GLM's smooths and random effects: ``transition, term, edf, penalty, sd``."""
        return self._joined(reports.smooth_table(fit) for fit in self._glms("smooth_summary()"))

    def term_effects(self, term: str, ci: float = 0.95) -> pd.DataFrame:
        """Return a GLM term's share of the log-rate over the range of its columns.

        Returns
        -------
        DataFrame
            `transition`, the term's columns, and ``estimate, se, lower, upper``. A smooth is centred; a number that
            multiplies it is held at 1.
        """
        fits = self._glms("term_effects()")
        frames = [frame for fit in fits if len(frame := term_effects.term_effects(fit, term, ci))]
        if not frames:
            raise DataError(
                f"There is no term {term!r}. Use one of "
                f"{listing([name for fit in fits for name in term_effects.term_names(fit)], 30)}."
            )
        return self._joined(frames)

    @any_frame
    def hazard_ratio(
        self, profile: Any, reference: Any, times: ArrayLike | None = None, **keywords: Any
    ) -> pd.DataFrame:
        """Divide one subject's hazards by another's, over time.

        Parameters
        ----------
        profile, reference : dict, Series or DataFrame
            Their covariates, or whole rows of the data. `profile` needs only those in which it differs from
            `reference`. With a GLM, neither needs a covariate that cancels: one that shares no term with those that
            differ. For a grid of profiles against the one reference, give lists in a dict, or several rows.
        times : array-like, optional
            By default, the midpoints of the intervals.
        **keywords
            As in `Hazards`. `ci` is 0.95 if the model has intervals.

        Returns
        -------
        DataFrame
            The covariates of any grid, ``transition, time, estimate``, and any limits.

        Examples
        --------
        >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
        >>> model = px.HazardModel(px.GLM("s(time) + age + sex")).fit(spells)
        >>> model.hazard_ratio({"age": [60, 80]}, {"age": 70}, times=[60])[["age", "estimate"]].round(1)
           age  estimate
        0   60       0.5
        1   80       1.8
        """
        return hazard_ratios(self.fitted_, profile, reference, times, keywords)

    def test_terms(self) -> pd.DataFrame:
        """Test that each term of a GLM has no effect, given the others, in each transition.

        These are Wald tests, robust with ``cluster=True`` or case weights. A smooth is tested as a whole, on degrees of
        freedom that do not depend on its fit. Test a random effect with `likelihood_ratio_test`.

        Returns
        -------
        DataFrame
            ``transition, term, statistic, df, p_value``. `transition` is "all" for a term that transitions share.

        Examples
        --------
        >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
        >>> tests = px.HazardModel(px.GLM("s(time) + s(age) + sex")).fit(spells).test_terms()
        >>> tests.query("p_value < 0.001")["term"].tolist()
        ['s(time)', 's(age)', 'sex']
        """
        return self._joined(map(term_tests, self._glms("test_terms()")))

    @any_frame
    def test_proportionality(self, spells: pd.DataFrame) -> pd.DataFrame:
        """Test that each term of a GLM has the same effect at all times, as R's ``cox.zph`` does.

        These are score tests of a trend along the clock of the cuts, robust with ``cluster=True`` or case weights.
        Terms that the formula already lets vary with time are left out.

        Parameters
        ----------
        spells : DataFrame
            Those that the model was fitted to, in a pandas or Dask frame.

        Returns
        -------
        DataFrame
            ``transition, term, statistic, df, p_value``. The term "global" tests all the others together.

        Examples
        --------
        >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
        >>> model = px.HazardModel(px.GLM("s(time) + age + sex")).fit(spells)
        >>> model.test_proportionality(spells).query("p_value < 0.05")["term"].tolist()
        ['age', 'global']
        """
        if is_panel(spells):
            raise DataError("Visits do not date the moves. Test s(time, by=x) by px.likelihood_ratio_test instead.")
        fits, cohorts = self._glms("test_proportionality()"), self.fitted_.expected_cohorts(spells)
        return self._joined(proportionality_tests(fit, cohorts, self.fitted_.source.rates) for fit in fits)

    @any_frame
    def residuals(self, spells: pd.DataFrame, kind: Literal["martingale", "score"] = "martingale") -> pd.DataFrame:
        """Return a GLM's residuals for each subject, without case weights.

        Parameters
        ----------
        spells : DataFrame
            From any reader, in a pandas or Dask frame.
        kind : {"martingale", "score"}, default "martingale"
            Observed less expected events, or each subject's share of the score of each coefficient of a covariate.

        Returns
        -------
        DataFrame
            ``id, transition, observed, expected, residual``, or ``id, transition, term, residual``.

        Examples
        --------
        >>> spells = px.from_competing_risks(pd.DataFrame({"t": [2, 6], "dead": [1, 0]}), time="t", event="dead")
        >>> px.HazardModel(px.GLM("1")).fit(spells).residuals(spells)
           id transition  observed  expected  residual
        0   0       0->1       1.0      0.25      0.75
        1   1       0->1       0.0      0.75     -0.75
        """
        if kind not in _RESIDUALS:
            raise DataError(f"kind={kind!r} is unknown. Use {listing(_RESIDUALS)}.")
        estimates, spec = estimates_of(self._glms("residuals()")), self.fitted_.spec
        return (
            self.fitted_.expected_cohorts(spells)
            .map(lambda cohort: _joined((_RESIDUALS[kind](cohort, each) for each in estimates), spec))
            .frame()
        )

    @property
    def log_likelihood_(self) -> float:
        """A GLM's survival log-likelihood. Unlike the Poisson one, it does not depend on how rows are split."""
        return reports.fit_statistics(self._glms("log_likelihood_"))[0]

    @property
    def edf_(self) -> float:
        """A GLM's effective degrees of freedom."""
        return reports.fit_statistics(self._glms("edf_"))[1]

    @property
    def aic_(self) -> float:
        """A GLM's AIC, from `log_likelihood_` and `edf_`."""
        return 2 * (self.edf_ - self.log_likelihood_)

    @property
    def results_(self) -> Any:
        """An unpenalised GLM as statsmodels results, for `t_test`, `wald_test` and the like."""
        fits = self._glms("results_")
        if len(fits) > 1 or len(self.smooth_summary()):
            raise WrongLearnerError(
                "results_ needs one formula without s() or re(). Use summary() and smooth_summary()."
            )
        return reports.statsmodels_results(fits[0])

    @any_frame
    def lag_effects(self, spells: pd.DataFrame, exposure: str, amount: float = 1.0) -> pd.DataFrame:
        """Return the effect of some more exposure in each window of lag, for any learner.

        Parameters
        ----------
        spells : DataFrame
            With windows from ``add_covariates(lags=)``. The effect is averaged over their follow-up.
        exposure : str
            The name of the measurement.
        amount : float, default 1
            What is added to one window at a time. Trees need an amount like those in the data.

        Returns
        -------
        DataFrame
            ``transition, lag, estimate``: the window's midpoint, and the log of the ratio of expected events. For a
            GLM's ``lagged()`` term, `term_effects` gives the same with intervals.
        """
        return self._joined([lag_effects(self.fitted_, spells, exposure, amount)])

    def feature_importances(self) -> pd.DataFrame:
        """Rank a booster's features by the share of deviance that they explain, in its start and its trees together.

        Returns
        -------
        DataFrame
            ``transition, feature, importance``, largest first within each transition ("all" if stacked).
        """
        frames = []
        for label, (fit, ensemble) in self._ensembles("feature_importances()").items():
            explained = pd.Series(fit.importances(ensemble)).sort_values(ascending=False)
            frames.append(
                pd.DataFrame(
                    {
                        "transition": label,
                        "feature": explained.index,
                        "importance": explained.to_numpy() / (explained.sum() or 1),
                    }
                )
            )
        return self._joined(frames)

    @property
    def boosters_(self) -> dict[str, Any]:
        """The library's own boosters, by transition ("all" if stacked). They add to the starting model."""
        return {label: ensemble.booster for label, (_, ensemble) in self._ensembles("boosters_").items()}

    @property
    def estimators_(self) -> dict[str, Any]:
        """The fitted copies of a regressor or a `SingleEvent` estimator, by transition ("all" if stacked)."""
        fits: dict[str, Any] = self._fits(
            (FittedRegressor, FittedSingleEvent), "estimators_", "a regressor or px.SingleEvent"
        )
        return {label: fit.estimator for label, fit in fits.items()}

    def _joined(self, frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return _joined(frames, self.fitted_.spec)

    def _ensembles(self, asked: str) -> dict[str, tuple[FittedBoosters, Ensemble]]:
        fits = self._fits(FittedBoosters, asked, "px.LightGBM or px.XGBoost").values()
        spec = self.fitted_.spec
        return {spec.label_of(each.columns.transitions): (fit, each) for fit in fits for each in fit.ensembles}

    def _glms(self, asked: str) -> list[FittedGLM]:
        return list(self._fits(FittedGLM, asked, "px.GLM").values())

    def _fits(self, kind: type[F] | tuple[type[F], ...], asked: str, needed: str) -> dict[str, F]:
        spec, owners = self.fitted_.spec, dict[F, list[int]]()
        for transition, fit in self.fitted_.source.fits.items():
            if isinstance(fit, kind):
                owners.setdefault(fit, []).append(transition)
        if not owners:
            raise WrongLearnerError(f"{asked} needs a model fitted with {needed}, on data with events.")
        return {spec.label_of(own): fit for fit, own in owners.items()}


def _joined(frames: Iterable[pd.DataFrame], spec: Spec) -> pd.DataFrame:
    """Join the tables of several fits, in the order of the transitions."""
    tables = list(frames)
    table = pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)
    table["transition"] = transition_column(table["transition"], spec.transitions)
    return table.sort_values("transition", kind="stable", ignore_index=True)


def likelihood_ratio_test(first: Inspection, second: Inspection) -> pd.Series:
    """Test a GLM against a larger one that contains it.

    The larger may add terms, smooths and random effects. Models that are not nested are refused.

    Parameters
    ----------
    first, second : HazardModel
        Fitted to the same spells, in either order.

    Returns
    -------
    Series
        `lr_statistic`, `df` and `p_value`. With smooths or random effects, `df` is the mean of the statistic where the
        smaller model is true.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start")
    >>> small = px.HazardModel(px.GLM("interval"), px.Expander(cuts=5)).fit(spells)
    >>> large = px.HazardModel(px.GLM("interval + age"), px.Expander(cuts=5)).fit(spells)
    >>> px.likelihood_ratio_test(small, large).round(1).to_dict()
    {'lr_statistic': 5..., 'df': 1.0, 'p_value': 0.0}
    """
    return likelihood_ratio(first._glms("A likelihood-ratio test"), second._glms("A likelihood-ratio test"))
