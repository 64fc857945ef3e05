"""The prediction grid: the rows for which the user's own model gives rates."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import values_of
from pexreduce.core.covariates import cast_covariates
from pexreduce.core.spec import TABLE_COLUMNS, Spec
from pexreduce.core.times import snap_to
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, ensure_fits
from pexreduce.prediction.ageing import along_scales
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.reachable import whole_graph
from pexreduce.solvers.graph import Slot
from pexreduce.table.paths import summary_values

OWN_COLUMNS = [name for name in TABLE_COLUMNS if name != "case_weight"]  # the rest comes from `newdata`


def grid_slots(spec: Spec) -> list[Slot]:
    """List the transitions, each with every reachable value of the order summaries."""
    return sorted(dict.fromkeys(whole_graph(spec).slots), key=lambda slot: slot.transition)


def build_grid(spec: Spec, newdata: pd.DataFrame | None) -> pd.DataFrame:
    """Cross the subjects with all transitions, reachable order summaries and cells."""
    if not isinstance(newdata, pd.DataFrame | None):
        raise DataError(f"newdata must be a pandas DataFrame with one row a subject, not {type(newdata).__name__}.")
    profiles = Profiles.of(pd.DataFrame(index=[0]) if newdata is None else newdata)
    slots = grid_slots(spec)
    frame = profiles.frame.drop(columns=[*OWN_COLUMNS, *spec.history], errors="ignore")
    known = {name: covariate for name, covariate in spec.given_covariates.items() if name in frame}
    carried = dict(frame.items()) | dict(cast_covariates(frame, known, profiles.row_ids).items())
    n_places, wanted = len(slots) * spec.n_cells, None
    if spec.lexis:
        features = spec.lexis.with_inputs(pd.DataFrame(carried), frame, profiles.row_ids)
        begin, end = np.array(spec.lexis.span)[:, None]
        profiles = along_scales(spec, profiles.with_features(features), np.arange(len(profiles)), begin, end, True)
        assert profiles.start is not None and profiles.stop is not None
        frame, carried = profiles.frame, dict(profiles.frame.items())
        wanted = np.tile(cells_within(spec, profiles.start, profiles.stop), len(slots))
    if profiles.subject is not None:
        carried = {"start": profiles.start, "stop": profiles.stop} | carried
    per_row = n_places if wanted is None else wanted.sum(axis=1)
    n_rows = len(frame) * n_places if wanted is None else int(wanted.sum())
    ensure_fits(
        n_rows * (50 + 8 * len(carried)),
        f"A grid of {n_rows:,} rows",
        "Predict for fewer subjects at a time, or use HazardModel.",
    )

    slot, cell = np.divmod(np.arange(n_places), spec.n_cells)
    of_slot = dict(spec.transition_frame.iloc[[each.transition for each in slots]].items())
    summaries = {
        name: _summary_column(spec, name, [each.values[k] for each in slots]) for k, name in enumerate(spec.history)
    }

    def tiled(columns: dict[str, Any], rows: IntArray) -> dict[str, Any]:
        rows = np.tile(rows, len(frame)) if wanted is None else rows[wanted.nonzero()[1]]
        return {name: values_of(column).take(rows) for name, column in columns.items()}

    return pd.DataFrame(
        {
            "id": values_of(profiles.row_ids(np.ones(len(frame), dtype=bool))).repeat(per_row),
            **tiled(of_slot, slot),
            **tiled(dict(spec.cell_frame.items()), cell),
            "exposure": np.ones(n_rows),
            "offset": np.zeros(n_rows),
            **tiled(summaries, slot),
            **{name: values_of(column).repeat(per_row) for name, column in carried.items()},
        },
        copy=False,
    )


def cells_within(spec: Spec, start: FloatArray, stop: FloatArray) -> BoolArray:
    """Mark the cells that each stretch of forward time reaches: (stretches, cells)."""
    if spec.forward is None:
        return np.ones((len(start), spec.n_cells), dtype=bool)
    start, stop = (snap_to(each, spec.cuts)[:, None] for each in (start, stop))
    return ((start < spec.cuts[1:]) & (stop > spec.cuts[:-1])).repeat(spec.n_duration_intervals, axis=1)


def _summary_column(spec: Spec, name: str, values: list[Hashable]) -> pd.Series:
    """Hold a summary's values with the table's levels, followed by any that the table lacks."""
    levels = spec.covariates[name].levels if name in spec.covariates else None
    if levels is None:
        return pd.Series(summary_values(spec.history[name], values))
    return pd.Series(pd.Categorical(values, categories=list(dict.fromkeys([*levels, *values]))))
