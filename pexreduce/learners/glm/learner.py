"""`GLM`: from a formula and a cohort to fitted estimates."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from types import MappingProxyType
from typing import Self

from pexreduce.core.features import select_features
from pexreduce.core.spec import CLOCK_COLUMNS, TRANSITION_COLUMNS
from pexreduce.core.types import ColumnNames
from pexreduce.errors import DataError, listing
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.learners.glm.freeze_design import Learned
from pexreduce.learners.glm.prepared_glm import PreparedGLM
from pexreduce.learners.grouped_likelihood import GroupedLikelihood
from pexreduce.learners.visit_likelihood import maximise_at_visits, with_unidentified
from pexreduce.prediction.source import RateSource
from pexreduce.regression.formula import Term, parse, variables_of
from pexreduce.regression.newton import maximise
from pexreduce.regression.thresholds import find_thresholds
from pexreduce.regression.transforms import Transform


class GLM(Learner):
    """A Poisson regression on the table, fitted without building it.

    Parameters
    ----------
    formula : str, default "s(time)"
        The right side of a formulaic formula over the table's columns. ``s(x, by=z, k=10)`` is a penalised spline, one
        for each level of a category `z` or multiplied by a number `z`, and brings along the effect of `z` itself.
        ``re(x)`` is a random intercept. REML chooses how much both are shrunk. A threshold in time, such as
        ``time > 90``, becomes a cut.
    cluster : bool, default False
        Use standard errors that are robust to dependence within a subject. Case weights imply them.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start")
    >>> model = px.HazardModel(px.GLM("s(time) + age + surgery")).fit(spells)
    >>> model.summary()[["term", "hazard_ratio", "lower", "upper"]].tail(2).round(1)
          term  hazard_ratio  lower  upper
    1      age           1.0    1.0    1.1
    2  surgery           0.5    0.2    0.9
    """

    _learned: Learned = MappingProxyType({})

    def __init__(self, formula: str = "s(time)", cluster: bool = False) -> None:
        self.formula = formula
        self.cluster = cluster

    @property
    def fits_eventless_transitions(self) -> bool:
        """They count, because effects may be shared between transitions."""
        return True

    def choose_features(self, covariates: Sequence[str], summaries: Sequence[str], features: ColumnNames) -> list[str]:
        """Use the columns that the formula names."""
        columns = [*summaries, *covariates]
        used = [name for name in variables_of(self._terms(columns)) if name in (*columns, "id")]
        if features is not None and (
            barred := [name for name in used if name not in (*select_features(features, columns), *summaries, "id")]
        ):
            raise DataError(
                f"The formula names {listing(barred)}, which features= leaves out. A GLM needs no features=."
            )
        return used

    def grouping_features(self, columns: Sequence[str]) -> list[str]:
        """List the columns that only random effects read."""
        factors = [factor for term in self._terms([name for name in columns if name != "id"]) for factor in term]
        return [
            name for name in columns if {factor.kind for factor in factors if name in factor.variables} == {"random"}
        ]

    def thresholds(
        self, columns: Sequence[str], ranges: Mapping[str, tuple[float, float]] | None = None
    ) -> dict[str, list[float]]:
        """List the times at which the formula jumps, by clock, within the clocks' ranges if those are known."""
        return find_thresholds(self._terms([name for name in columns if name != "id"]), ranges or {})

    def for_refits(self, fits: Sequence[RateSource]) -> Self:
        """Keep the knots and levels of ``bs()``, ``C()`` and the like, so that a refit takes every subject."""
        learner = copy(self)
        designs = [each.design for fit in fits if isinstance(fit, FittedGLM) for each in fit.estimates]
        learner._learned = {
            (transition, factor): encoder
            for design in designs
            for transition in design.slices
            for factor, encoder in design.encoders.items()
            if isinstance(encoder, Transform)
        }
        return learner

    def fit_rates(self, task: Task) -> FittedGLM:
        """Fit one model for all transitions if the formula tells them apart, or else one for each."""
        prepared = self.prepare(task)
        likelihoods = prepared.likelihoods(prepared.task.cohorts)
        estimates = [maximise(each, prepared.task.totals[:, each.transitions]) for each in likelihoods]
        return prepared.finish(estimates, self.cluster)

    def fit_observed(self, task: Task) -> FittedGLM:
        """Where times are not exact, take Newton steps on the likelihood of the times as they were recorded."""
        if task.spec.is_exact:
            return self.fit_rates(task)
        prepared = self.prepare(task)
        task = prepared.task
        likelihoods = list(prepared.likelihoods(task.cohorts))
        has_sandwich = self.cluster or any((task.visits or task.cohorts).gather(lambda part: part.weight is not None))
        if task.visits is None:
            grouped = GroupedLikelihood(task.cohorts, likelihoods, task.rival_rates)
            estimates, joint = grouped.maximise(task.totals, task.is_last)
            if has_sandwich:
                task = task.with_cohorts(grouped.expected(estimates))
        else:
            estimates, joint = maximise_at_visits(task, likelihoods)
            if has_sandwich:
                task = task.given(FittedGLM(estimates, None, {}, 1.0))[0]
            estimates = list(map(with_unidentified, estimates))
        return replace(prepared, task=task).finish(estimates, self.cluster, joint)

    def prepare(self, task: Task) -> PreparedGLM:
        """Freeze the designs, with their knots and levels."""
        spec = task.spec
        columns = [*spec.transition_frame, *spec.cell_frame, *(name for name in task.features if name != "id")]
        return PreparedGLM.of(task, parse(self.formula, columns), self._learned)

    def _terms(self, columns: Sequence[str]) -> list[Term]:
        return parse(self.formula, [*TRANSITION_COLUMNS, *CLOCK_COLUMNS, *columns])
