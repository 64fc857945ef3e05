"""`GLM`: from a formula and a cohort to fitted estimates."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pexreduce.core.features import select_features
from pexreduce.core.spec import CLOCK_COLUMNS, TRANSITION_COLUMNS
from pexreduce.core.types import ColumnNames
from pexreduce.errors import DataError, listing
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.learners.glm.freeze_design import freeze_design
from pexreduce.learners.glm.sandwich import sandwich
from pexreduce.regression.blocks import Blocks
from pexreduce.regression.formula import Term, parse, variables_of
from pexreduce.regression.likelihood import Likelihood
from pexreduce.regression.newton import maximise
from pexreduce.table.cohort import Cohort


class GLM(Learner):
    """A Poisson regression on the table, fitted without building it.

    Parameters
    ----------
    formula : str, default "s(time)"
        The right side of a formulaic formula over the table's columns. ``s(x, by=z, k=10)`` is a penalised spline, one
        for each level of a category `z` or multiplied by a number `z`, and brings along the effect of `z` itself.
        ``re(x)`` is a random intercept. REML chooses how much both are shrunk.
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

    def fit_rates(self, task: Task) -> FittedGLM:
        """Fit one model for all transitions if the formula tells them apart, or else one for each."""
        spec = task.spec
        terms = parse(
            self.formula, [*spec.transition_frame, *spec.cell_frame, *(name for name in task.features if name != "id")]
        )
        if any(factor.is_penalised for term in terms for factor in term):
            task = task.with_whole_weights()
        names_transitions = any(name in TRANSITION_COLUMNS for name in variables_of(terms))
        stacked = names_transitions if task.stacked == "auto" else task.stacked
        # Separate models for the exits of one state have the same rows, so they share a design and its blocks.
        sharing: dict[int, list[int]] = {}
        for each in task.transitions:
            sharing.setdefault(0 if stacked else each if names_transitions else int(spec.sources[each]), []).append(
                each
            )

        estimates, points = [], []
        for transitions in sharing.values():
            design = freeze_design(task, transitions, terms, sampled=transitions if stacked else transitions[:1])
            blocks = task.cohorts.map(partial(Blocks, design=design)).keep()
            for group in [transitions] if stacked else [[each] for each in transitions]:
                likelihood = Likelihood(design, blocks, group)
                estimates.append(estimate := maximise(likelihood, task.totals[:, group]))
                points.append(likelihood.point(estimate.coefficients, estimate.frailties, with_slices=True))

        numeric = [
            name
            for name in task.features
            if spec.covariates[name].levels is None and not spec.covariates[name].is_grouping
        ]
        surveys = task.cohorts.gather(partial(_survey, numeric=numeric))
        low = np.min([each[1] for each in surveys], axis=0)
        high = np.max([each[2] for each in surveys], axis=0)
        robust = sandwich(task, estimates, points) if self.cluster or surveys[0][0] else None
        return FittedGLM(
            estimates, robust, dict(zip(numeric, zip(low, high, strict=True), strict=True)), task.mean_weight
        )

    def _terms(self, columns: Sequence[str]) -> list[Term]:
        return parse(self.formula, [*TRANSITION_COLUMNS, *CLOCK_COLUMNS, *columns])


def _survey(cohort: Cohort, numeric: list[str]) -> tuple[bool, list[float], list[float]]:
    columns = [cohort.covariates[name].to_numpy(dtype=float) for name in numeric]
    return (
        cohort.weight is not None,
        [each.min(initial=np.inf) for each in columns],
        [each.max(initial=-np.inf) for each in columns],
    )
