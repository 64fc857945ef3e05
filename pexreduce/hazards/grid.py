"""The prediction grid: out to the user's own model, and back with its rates."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.covariates import cast_covariates
from pexreduce.errors import DataError, broken_rule, listing
from pexreduce.frames import distinct_rows, sorted_rows, values_of
from pexreduce.hazards.graph import Slot, whole_graph
from pexreduce.hazards.profiles import Profiles
from pexreduce.hazards.source import RateSource
from pexreduce.parts import LocalParts, Parts
from pexreduce.resources import ensure_fits
from pexreduce.spec import TABLE_COLUMNS, Spec
from pexreduce.spells.states import canonical_state
from pexreduce.table.paths import summary_values
from pexreduce.types import FloatArray, IntArray

_REBUILD = "Keep every row and column of expander.grid(newdata), and add a rate column."


def _slots(spec: Spec) -> list[Slot]:
    return sorted(dict.fromkeys(whole_graph(spec).slots), key=lambda slot: slot.transition)


def build_grid(spec: Spec, newdata: pd.DataFrame | None) -> pd.DataFrame:
    """Cross the subjects with all transitions, reachable order summaries and cells."""
    if not isinstance(newdata, pd.DataFrame | None):
        raise DataError(f"newdata must be a pandas DataFrame with one row a subject, not {type(newdata).__name__}.")
    profiles, slots = Profiles.of(pd.DataFrame(index=[0]) if newdata is None else newdata), _slots(spec)
    frame = profiles.frame.drop(columns=[*TABLE_COLUMNS, *spec.history], errors="ignore")
    known = {name: covariate for name, covariate in spec.covariates.items() if name in frame}
    carried = dict(frame.items()) | dict(cast_covariates(frame, known, profiles.row_ids).items())
    if profiles.subject is not None:
        carried = {"start": profiles.start, "stop": profiles.stop} | carried
    per_row = len(slots) * spec.n_cells
    n_rows = len(frame) * per_row
    ensure_fits(
        n_rows * (50 + 8 * len(carried)),
        f"A grid of {n_rows:,} rows",
        "Predict for fewer subjects at a time, or use HazardModel.",
    )

    slot, cell = np.divmod(np.arange(per_row), spec.n_cells)
    of_slot = dict(spec.transition_frame.iloc[[each.transition for each in slots]].items())
    summaries = {
        name: _summary_column(spec, name, [each.values[k] for each in slots]) for k, name in enumerate(spec.history)
    }

    def tiled(columns: dict[str, Any], rows: IntArray) -> dict[str, Any]:
        return {name: values_of(column).take(np.tile(rows, len(frame))) for name, column in columns.items()}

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


def _summary_column(spec: Spec, name: str, values: list[Hashable]) -> pd.Series:
    """Hold a summary's values with the table's levels, followed by any that the table lacks."""
    levels = spec.covariates[name].levels if name in spec.covariates else None
    if levels is None:
        return pd.Series(summary_values(spec.history[name], values))
    return pd.Series(pd.Categorical(values, categories=list(dict.fromkeys([*levels, *values]))))


@dataclass(frozen=True, eq=False)
class GivenRates(RateSource):
    """Rates that the user supplied. A profile's one feature is its position among them."""

    slots: list[Slot]
    values: FloatArray  # (profiles, slots, cells)

    def summary_column(self, spec: Spec, name: str, value: Hashable, size: int) -> Any:
        """Take any value of a summary, as it is."""
        return np.full(size, value, dtype=object)

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Look the rates up; NaN for summary values that the grid lacks."""
        values = tuple(profiles.iloc[0, 1:])
        rates = np.full((len(transitions), self.values.shape[2], len(profiles)), np.nan)
        rows = profiles.iloc[:, 0].to_numpy()
        for each, transition in zip(rates, transitions, strict=True):
            if (slot := Slot(transition, values)) in self.slots:
                each[:] = self.values[rows, self.slots.index(slot)].T
        return rates


def read_grid(spec: Spec, grid: pd.DataFrame) -> tuple[Spec, RateSource, Parts[Profiles]]:
    """Check a grid's rates, and return what `Hazards` is made of."""
    numbers = list(spec.cell_frame)[: len(spec.clock_cuts)]
    if absent := [name for name in ("id", "transition", *numbers, *spec.history, "rate") if name not in grid]:
        raise DataError(f"The grid lacks {listing(absent)}. {_REBUILD}")
    if "event" in grid or grid.empty:
        raise DataError(f"This is a table, or empty, and not a grid. {_REBUILD}")
    rate = pd.to_numeric(grid["rate"], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if not (rate.min() >= 0 and rate.max() < np.inf):
        bad = ~((rate >= 0) & (rate < np.inf))
        rule = f"Rates must be finite and 0 or more, not {listing(rate[bad])}"
        raise broken_rule(rule, grid["id"][bad], "Predict rates, not their logs, with a model that cannot go negative.")

    slots = _slots(spec)
    slot = _positions(grid["transition"], spec.labels)
    if spec.history:
        combination, first = distinct_rows(grid[["transition", *spec.history]])
        named = [(each.transition, *map(canonical_state, each.values)) for each in slots]
        found = [(slot[row], *(canonical_state(grid[name].iloc[row]) for name in spec.history)) for row in first]
        slot = np.array([named.index(each) if each in named else -1 for each in found])[combination]
    place, is_known = slot.astype(np.int64), slot.min() >= 0
    for name, cuts in zip(numbers, spec.clock_cuts.values(), strict=True):
        interval = _positions(grid[name], range(len(cuts) - 1))
        place *= len(cuts) - 1
        place += interval
        is_known &= interval.min() >= 0
    if not is_known:
        raise DataError(f"The grid has transitions, intervals or summaries that this expander lacks. {_REBUILD}")

    keys = ["id", "start"] if "start" in grid and "stop" in grid else ["id"]
    values, first = _arrange(grid[keys], place, rate, len(slots) * spec.n_cells)
    own = [name for name in grid if name in (*keys, "stop") or name not in (*TABLE_COLUMNS, *spec.history, "rate")]
    subjects = pd.DataFrame({name: values_of(grid[name]).take(first) for name in own})
    order = sorted_rows(subjects[keys])
    subjects = subjects.iloc[order].assign(**{"row ": order})
    profiles = Profiles.of(subjects)
    source = GivenRates(slots, values.reshape(len(first), len(slots), spec.n_cells))
    return spec, source, LocalParts([profiles.with_features(profiles.frame.pop("row ").to_frame())])


def _arrange(keys: pd.DataFrame, place: IntArray, rate: FloatArray, per_profile: int) -> tuple[FloatArray, IntArray]:
    """Order the rates by profile and place. Return them, with one row of the grid for each profile."""
    if len(place) % per_profile == 0 and (place.reshape(-1, per_profile) == np.arange(per_profile)).all():
        blocks = (np.asarray(values_of(column)).reshape(-1, per_profile) for _, column in keys.items())
        if (
            all((block == block[:, :1]).all() for block in blocks) and not keys.iloc[::per_profile].duplicated().any()
        ):  # as build_grid left it
            return rate.copy(), np.arange(0, len(place), per_profile)
    profile, first = distinct_rows(keys)
    flat = profile * per_profile + place
    if (wrong := (np.bincount(flat, minlength=len(first) * per_profile) != 1).reshape(len(first), -1)).any():
        ids = keys["id"].iloc[first[np.nonzero(wrong)[0]]]
        raise broken_rule("Rows of the grid are missing or repeated", ids, _REBUILD)
    values = np.empty_like(rate)
    values[flat] = rate
    return values, first


def _positions(column: pd.Series, known: Sequence[Any]) -> IntArray:
    """Find each value among the known ones, or -1."""
    column = column.astype("category")
    found = pd.Index(known).get_indexer([canonical_state(level) for level in column.cat.categories])
    codes: IntArray = column.array.codes
    return codes if np.array_equal(found, np.arange(len(found))) else np.append(found, -1)[codes]
