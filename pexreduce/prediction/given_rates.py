"""A grid with the rates of the user's own model, as a source of rates."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import rows_by_group
from pexreduce._runtime.frames import as_floats, distinct_rows, sorted_rows, values_of
from pexreduce._runtime.parts import LocalParts, Parts
from pexreduce.core.spec import CLOCK_COLUMNS, Spec
from pexreduce.core.states import canonical_state
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, column_hint, listing
from pexreduce.prediction.grid import OWN_COLUMNS, cells_within, grid_slots
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.source import RateSource
from pexreduce.solvers.graph import Slot

_REBUILD = "Keep every row and column of expander.grid(newdata), and add a rate column."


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
        values = tuple(profiles.iloc[0, 1:]) if profiles.shape[1] > 1 else ()
        rows = profiles.iloc[:, 0].to_numpy()
        is_run = len(rows) > 0 and (np.diff(rows) == 1).all()
        own = self.values[rows[0] : rows[-1] + 1] if is_run else self.values[rows]
        rates = np.empty((len(transitions), self.values.shape[2], len(profiles)))
        for each, transition in zip(rates, transitions, strict=True):
            slot = Slot(transition, values)
            each[:] = own[:, self.slots.index(slot)].T if slot in self.slots else np.nan
        return rates


def read_grid(spec: Spec, grid: pd.DataFrame, is_split: bool = False) -> tuple[Spec, RateSource, Parts[Profiles]]:
    """Check a grid's rates, and return what `Hazards` is made of.

    In a grid that `is_split` by scales or lookups, each piece of a subject's time has only the cells that it reaches.
    """
    numbers = [*CLOCK_COLUMNS[: len(spec.axes)], *(("start", "stop") if is_split else ())]
    if absent := [name for name in ("id", "transition", *numbers, *spec.history, "rate") if name not in grid]:
        raise DataError(f"The grid lacks {listing(absent)}. {_REBUILD} {column_hint(absent, grid.columns)}")
    if "event" in grid or grid.empty:
        raise DataError(f"This is a table, or empty, and not a grid. {_REBUILD}")
    given = grid["rate"]
    rate = as_floats(given if given.dtype.kind == "f" else pd.to_numeric(given, errors="coerce"))
    if not (rate.min() >= 0 and rate.max() < np.inf):
        bad = ~((rate >= 0) & (rate < np.inf))
        rule = f"Rates must be finite and 0 or more, not {listing(rate[bad])}"
        raise broken_rule(rule, grid["id"][bad], "Predict rates, not their logs, with a model that cannot go negative.")

    slots = grid_slots(spec)
    slot = _positions(grid["transition"], spec.labels)
    if spec.history:
        combination, first = distinct_rows(grid[["transition", *spec.history]])
        named = [(each.transition, *map(canonical_state, each.values)) for each in slots]
        found = [(slot[row], *(canonical_state(grid[name].iloc[row]) for name in spec.history)) for row in first]
        slot = np.array([named.index(each) if each in named else -1 for each in found])[combination]
    n_places = len(slots) * spec.n_cells
    place, is_known = slot.astype(np.min_scalar_type(n_places)), slot.min() >= 0
    for name, axis in zip(numbers, spec.axes, strict=False):
        interval = _positions(grid[name], range(axis.n_intervals))
        place *= axis.n_intervals
        place += interval.astype(place.dtype)
        is_known &= interval.min() >= 0
    if not is_known:
        raise DataError(f"The grid has transitions, intervals or summaries that this expander lacks. {_REBUILD}")

    keys = {name: values_of(grid[name]) for name in (["id", "start"] if "start" in grid and "stop" in grid else ["id"])}

    def wanted(rows: IntArray) -> BoolArray | bool:
        ends = (as_floats(grid[name].iloc[rows]) for name in ("start", "stop"))
        return np.tile(cells_within(spec, *ends), len(slots)) if is_split else True

    values, first = _arrange(keys, place, rate, n_places, wanted)
    derived = (*OWN_COLUMNS, *spec.history, *(spec.lexis.columns if spec.lexis else ()), "rate")
    own = [name for name in grid if name in (*keys, "stop") or name not in derived]
    order = sorted_rows(pd.DataFrame({name: key.take(first) for name, key in keys.items()}, copy=False))
    # Profiles sorts paths by id and start too, so its rows keep this order.
    profiles = Profiles.of(pd.DataFrame({name: values_of(grid[name]).take(first[order]) for name in own}, copy=False))
    source = GivenRates(slots, _as_rates(spec, slots, values.reshape(len(first), len(slots), spec.n_cells)))
    return (
        replace(spec, lexis=None) if spec.lexis else spec,
        source,
        LocalParts([profiles.with_features(pd.DataFrame(order))]),
    )


def _as_rates(spec: Spec, slots: list[Slot], values: FloatArray) -> FloatArray:
    """Convert, in place, the cells where a fit to the table gives the chance in a step over the step.

    If the chances out of a state sum to q, its total rate is ``-log(1 - q) / step``. A sum over 1 counts as 1.
    """
    if spec.is_exact:
        return values
    step = np.full(spec.n_cells, spec.steps.size if spec.steps else np.inf)
    for axis, interval in zip(spec.axes, np.divmod(np.arange(spec.n_cells), spec.n_duration_intervals), strict=False):
        if not spec.steps:  # a heap among exact times is one step
            step = np.minimum(step, np.where(np.isin(interval, axis.heaps), np.diff(axis.cuts)[interval], np.inf))
    step[np.isinf(step)] = 0
    rivals = pd.factorize(pd.Series([(spec.sources[slot.transition], slot.values) for slot in slots]))[0]
    for own in rows_by_group(rivals):
        chance = values[:, own].sum(axis=1, keepdims=True) * step
        total = -np.log1p(-chance.clip(max=1 - np.finfo(float).eps))
        values[:, own] *= np.divide(total, chance, out=np.ones_like(chance), where=chance > 0)
    return values


def _arrange(
    keys: dict[str, Any],
    place: IntArray,
    rate: FloatArray,
    per_profile: int,
    wanted: Callable[[IntArray], BoolArray | bool],
) -> tuple[FloatArray, IntArray]:
    """Order the rates by profile and place. Return them, with one row of the grid for each profile."""
    in_order = np.arange(per_profile, dtype=place.dtype)
    if len(place) % per_profile == 0 and (place.reshape(-1, per_profile) == in_order).all():
        blocks = [np.asarray(key).reshape(-1, per_profile) for key in keys.values()]
        is_as_built = all((block == block[:, :1]).all() for block in blocks)
        heads = [block[:, 0] for block in blocks]
        if is_as_built and (pd.Index(heads[0]).is_unique or pd.MultiIndex.from_arrays(heads).is_unique):
            return rate.copy(), np.arange(0, len(place), per_profile)
    profile, first = distinct_rows(pd.DataFrame(keys, copy=False))
    flat = profile * per_profile + place
    if (wrong := np.bincount(flat, minlength=len(first) * per_profile).reshape(len(first), -1) != wanted(first)).any():
        ids = keys["id"].take(first[np.nonzero(wrong)[0]])
        raise broken_rule("Rows of the grid are missing or repeated", ids, _REBUILD)
    values = np.full(len(first) * per_profile, np.nan)
    values[flat] = rate
    return values, first


def _positions(column: pd.Series, known: Sequence[Any]) -> IntArray:
    """Find each value among the known ones, or -1."""
    values, position = pd.Categorical(column.array), {each: number for number, each in enumerate(known)}
    found = np.array([position.get(canonical_state(level), -1) for level in values.categories.tolist()], dtype=int)
    codes: IntArray = values.codes
    return codes if np.array_equal(found, np.arange(len(found))) else np.append(found, -1)[codes]
