"""One term's share of the log-rate, over the range of its columns.

With x a row of the design in which all other terms are 0, the share is x' beta and its variance x' V x.
"""

import re
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import side_by_side
from pexreduce.core.spec import CLOCK_COLUMNS, TRANSITION_COLUMNS
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, listing
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.learners.glm.written import as_written
from pexreduce.prediction.uncertainty import normal_quantile
from pexreduce.regression.blocks import with_transition
from pexreduce.regression.encoders import Centred, Levels, TwoGroups
from pexreduce.regression.estimate import Estimate
from pexreduce.regression.formula import Term, term_name, variables_of
from pexreduce.regression.lagged import Lagged

_POINTS = {0: 100, 2: 40, 3: 12}  # along each number, by the margins of a tensor


def term_effects(fit: FittedGLM, name: str, ci: float) -> pd.DataFrame:
    """Evaluate one term's share of the log-rate over the range of its columns."""
    frames, written = [], as_written(fit)
    for number, estimate in enumerate(fit.estimates):
        design, covariance = estimate.design, fit.covariance(number)
        if design.frailty is not None and _same_name((design.frailty.factor,), name):
            variance = 1 / estimate.level_precision + (estimate.absorbed @ covariance * estimate.absorbed).sum(axis=1)
            frame = pd.DataFrame({design.frailty.factor.variables[0]: design.frailty.levels})
            frames.append(_with_limits(frame, estimate.label, estimate.frailties, variance, ci))
        estimate, covariance = written.estimates[number], written.covariance(number)
        for term in (each for each in design.terms if _same_name(each, name)):
            varies = any(variable in TRANSITION_COLUMNS for variable in variables_of([term]))
            for transition in estimate.transitions if varies else estimate.transitions[:1]:
                frame, rows = _term_rows(fit, estimate, term, transition)
                unknown = rows[:, ~(estimate.fitted | design.is_offset) | (estimate.vanished != 0)].any(axis=1)
                values = np.where(
                    unknown & (not any(factor.is_penalised for factor in term)), np.nan, rows @ estimate.coefficients
                )
                label = design.spec.labels[transition] if varies else estimate.label
                frames.append(_with_limits(frame, label, values, (rows @ covariance * rows).sum(axis=1), ci))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def term_names(fit: FittedGLM) -> list[str]:
    """List the terms."""
    design = fit.estimates[0].design
    return [*map(term_name, design.terms), *([design.frailty.factor.name] if design.frailty else [])]


def _same_name(term: Term, name: str) -> bool:
    """Match a term as it is listed or, for a smooth, as it was written with by= and k=."""
    names = [term_name(term)]
    if len(term) == 2 and term[0].kind in ("smooth", "lagged"):
        names.append(f"{term[0].name[:-1]},by={term[1].name})")
    without_size = re.sub(r",k=(\d+|[\[(][\d,]*[\])])(?=[,)])", "", name.replace(" ", ""))
    return without_size in (each.replace(" ", "") for each in names)


def _term_rows(fit: FittedGLM, estimate: Estimate, term: Term, transition: int) -> tuple[pd.DataFrame, FloatArray]:
    """Return values of a term's columns, and the design's rows there with all other terms 0."""
    design, spec = estimate.design, estimate.design.spec
    lagged = next((each for each in map(design.encoders.get, term) if isinstance(each, Lagged)), None)
    windows = lagged.factor.variables if lagged else ()
    variables = [each for each in variables_of([term]) if each not in (*TRANSITION_COLUMNS, *windows)]
    clocks = [each for each in variables if each in CLOCK_COLUMNS]
    cells = spec.cell_frame[clocks].drop_duplicates().index if clocks else [0]
    values: dict[str, Any] = {}
    units = []  # a bare number that multiplies something else is shown for one unit
    for variable in (each for each in variables if each not in clocks):
        whole = next(each for each in term if variable in each.variables)
        factor = next(each for each in whole.parts if variable in each.variables)
        encoder = design.encoders[factor]
        if isinstance(encoder, Levels) or spec.covariates[variable].levels is not None:
            values[variable] = encoder.levels if isinstance(encoder, Levels) else spec.covariates[variable].levels
        elif isinstance(encoder, TwoGroups) and not factor.code:
            values[variable] = [encoder.low, encoder.high]
        elif encoder.spans_intercept:
            raise DataError(
                f"{factor.name} makes a category of a number. Read its effects in summary(), or make the column "
                "categorical."
            )
        elif not factor.code and not whole.is_penalised and len(variables) + len(windows) > 1:
            units.append(variable)
            values[variable] = [1.0 + (encoder.centre if isinstance(encoder, Centred) else 0)]
        else:
            values[variable] = np.linspace(*fit.ranges[variable], _POINTS[len(whole.margins)])
    grid = pd.DataFrame(product(*values.values(), cells), columns=[*values, "cell "])
    cell = grid.pop("cell ").to_numpy()
    frame = side_by_side((spec.cell_frame, cell), (grid, np.arange(len(grid))))
    frame = frame.astype(
        {name: spec.covariates[name].dtype for name in values if spec.covariates[name].levels is not None}
    )
    if lagged:  # one unit of exposure, in each window in turn
        row, window = np.divmod(np.arange(len(frame) * len(windows)), len(windows))
        unit = pd.DataFrame(np.eye(len(windows)), columns=windows).assign(lag=lagged.lags)
        frame, cell, variables = side_by_side((frame, row), (unit, window)), cell[row], [*variables, "lag"]
    own, rows = design.slices[transition], np.zeros((len(frame), len(design)))
    features = design.features(with_transition(frame, spec, transition), only=term)
    rows[:, own.columns] = own.by_cell[cell] * features[:, own.feature] * np.isin(own.columns, design.terms[term])
    return frame[variables].assign(**dict.fromkeys(units, 1.0)), rows


def _with_limits(
    frame: pd.DataFrame, transition: str, values: FloatArray, variance: FloatArray, ci: float
) -> pd.DataFrame:
    if clashes := [name for name in ("estimate", "se", "lower", "upper") if name in frame]:
        raise DataError(f"The covariate {listing(clashes)} is named like a column of the result. Rename it.")
    se = np.sqrt(variance.clip(min=0))
    limits = {"lower": values - normal_quantile(ci) * se, "upper": values + normal_quantile(ci) * se}
    return frame.assign(transition=transition, estimate=values, se=se, **limits)[
        ["transition", *frame, "estimate", "se", *limits]
    ]
