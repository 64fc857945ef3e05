"""`GLM`: from a formula and a cohort to fitted estimates."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from pexreduce.errors import DataError, listing
from pexreduce.features import select_features
from pexreduce.frames import distinct_rows, sorted_rows
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.glm.blocks import Blocks, table_rows, with_transition
from pexreduce.learners.glm.design import Design, cell_table
from pexreduce.learners.glm.encoders import make_encoder
from pexreduce.learners.glm.fitted import FittedGLM
from pexreduce.learners.glm.formula import Factor, Term, parse, variables_of
from pexreduce.learners.glm.likelihood import Likelihood, Point, subject_scores
from pexreduce.learners.glm.newton import Estimate, maximise
from pexreduce.spec import CLOCK_COLUMNS, TRANSITION_COLUMNS
from pexreduce.table.cohort import Cohort
from pexreduce.types import ColumnNames, FloatArray, IntArray

_MIXED_SAMPLE = 300_000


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
            design = _design(task, transitions, terms, sampled=transitions if stacked else transitions[:1])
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
        low, high = np.min([each[1] for each in surveys], axis=0), np.max([each[2] for each in surveys], axis=0)
        robust = _sandwich(task, estimates, points) if self.cluster or surveys[0][0] else None
        return FittedGLM(estimates, robust, dict(zip(numeric, zip(low, high, strict=True), strict=True)))

    def _terms(self, columns: Sequence[str]) -> list[Term]:
        return parse(self.formula, [*TRANSITION_COLUMNS, *CLOCK_COLUMNS, *columns])


def _design(task: Task, transitions: list[int], terms: list[Term], sampled: list[int]) -> Design:
    cells = cell_table(task.spec, transitions)
    dtypes = pd.Series(
        dict(cells.dtypes) | {name: each.dtype for name, each in task.spec.covariates.items()}, dtype=object
    )

    def sample(factor: Factor) -> tuple[pd.DataFrame, IntArray]:
        frames, counts = zip(*task.cohorts.gather(partial(_inputs, factor=factor, transitions=sampled)), strict=True)
        frame, counts = _count_distinct(pd.concat(frames, ignore_index=True), np.concatenate(counts))
        order = sorted_rows(frame)
        return frame.iloc[order], counts[order]

    factors = dict.fromkeys(factor for term in terms for factor in term)
    return Design(
        task.spec,
        transitions,
        terms,
        {each: make_encoder(each, dtypes, cells, cache(partial(sample, each))) for each in factors},
    )


def _inputs(cohort: Cohort, factor: Factor, transitions: list[int]) -> tuple[pd.DataFrame, IntArray]:
    """Return the distinct values of a factor's columns, and how many rows of the table have each."""
    spec, names, segments = cohort.spec, list(factor.variables), cohort.segments
    n_exits = np.bincount(spec.sources[transitions], minlength=len(spec.states))[cohort.state]
    if factor.is_by_cell:
        group = cohort.state[segments.spell] * spec.n_duration_intervals + segments.duration_interval
        rows = segments.rows(group, len(spec.states) * spec.n_duration_intervals).reshape(
            len(spec.states), -1, spec.n_intervals
        )
        return _count_distinct(
            cell_table(spec, transitions)[names], rows.swapaxes(1, 2)[spec.sources[transitions]].ravel().astype(int)
        )
    pieces = cohort.count_pieces()
    if not factor.is_mixed:
        return _count_distinct(cohort.covariates[names], pieces * n_exits)
    chosen = np.arange(len(cohort)) % (1 + pieces @ n_exits // _MIXED_SAMPLE) == 0
    parts = [cohort.take(chosen & (cohort.state == spec.sources[each])) for each in transitions]
    frame = pd.concat(
        [
            with_transition(table_rows(part, part.segments)[2], spec, each)[names]
            for part, each in zip(parts, transitions, strict=True)
        ]
    )
    return _count_distinct(frame, np.ones(len(frame), dtype=int))


def _count_distinct(frame: pd.DataFrame, counts: IntArray) -> tuple[pd.DataFrame, IntArray]:
    number, first = distinct_rows(frame)
    counts = np.bincount(number, counts, len(first)).astype(int)
    return frame.iloc[first[counts > 0]].reset_index(drop=True), counts[counts > 0]


def _survey(cohort: Cohort, numeric: list[str]) -> tuple[bool, list[float], list[float]]:
    columns = [cohort.covariates[name].to_numpy(dtype=float) for name in numeric]
    return (
        cohort.weight is not None,
        [each.min(initial=np.inf) for each in columns],
        [each.max(initial=-np.inf) for each in columns],
    )


def _sandwich(task: Task, estimates: list[Estimate], points: list[Point]) -> FloatArray:
    """Return the covariance clustered by subject, with no small-sample factor. A penalty counts as data."""

    def meat_of(cohort: Cohort) -> FloatArray:
        size = sum(len(each.design) for each in estimates)
        meat = np.zeros((size, size))
        for batch in map(cohort.take, cohort.batches(max(2_000_000 // max(size, 1), 1000))):
            subjects = np.unique(batch.subject)
            scores = np.hstack(
                [
                    subject_scores(batch, each.design, point, each.absorbed, subjects)
                    for each, point in zip(estimates, points, strict=True)
                ]
            )
            meat += scores.T @ scores
        return meat

    prior = block_diag(
        *(np.diag(each.ridge) + each.smoothness[-1] * each.absorbed.T @ each.absorbed for each in estimates)
    )
    bread = block_diag(*(each.covariance for each in estimates))
    covariance: FloatArray = bread @ (sum(task.cohorts.gather(meat_of)) + prior) @ bread
    return covariance
