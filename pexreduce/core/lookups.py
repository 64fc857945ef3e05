"""Tables to look values up in, such as a life table or an economic series."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import to_pandas
from pexreduce._runtime.frames import level_codes
from pexreduce._runtime.parts import is_dask
from pexreduce.core.covariates import plain_column
from pexreduce.core.scales import Scale, dates_of, scale_values
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, listing

_REGULAR = 0.9  # the share of a series' bands that must be alike for a wider one to count as a hole


@dataclass(frozen=True, eq=False)
class Lookup:
    """Values by band of some scales and by level of some covariates. The last band of a scale has no end."""

    edges: Mapping[str, np.ndarray]  # by scale, the sorted left edges
    levels: Mapping[str, pd.Index]  # by covariate
    places: pd.Index  # of each row, among all combinations of bands and levels
    values: pd.DataFrame

    @classmethod
    def of(cls, frame: pd.DataFrame, scales: Mapping[str, Scale], covariates: Collection[str]) -> "Lookup":
        """Take the columns named like scales or covariates as keys, and the others as values."""
        on_scales = {name: scale_values(frame[name]) for name in frame if name in scales}
        keys = pd.DataFrame(on_scales | {name: plain_column(frame[name]) for name in frame if name in covariates})
        values = pd.DataFrame({name: plain_column(frame[name]) for name in frame if name not in keys})
        if keys.empty or values.empty:
            raise DataError(
                f"A lookup needs rows, keys named like scales ({listing(scales)}) or covariates, and other columns "
                f"with values. This one has {len(frame):,} rows, the keys [{listing(keys)}] and the values "
                f"[{listing(values)}]. Rename its columns, or drop from the spells what is to be looked up."
            )
        for name, scale in scales.items():
            if scale.column in keys and name not in keys:
                raise DataError(
                    f"A lookup is keyed by {scale.column!r}, which stays at its value at time 0. Rename that column "
                    f"of the lookup to {name!r}, the scale that moves on, or merge it into the spells."
                )
            dates = dates_of(plain_column(frame[name])) if name in on_scales else None
            if dates is not None and dates.nunique() > 2 and dates.is_month_end.all():
                raise DataError(
                    f"The key {name!r} of a lookup holds the ends of months, but a key is the left edge of a band. "
                    "For values that describe the period up to then, use .dt.to_period('M'), or 'Q' or 'Y'. For "
                    "values that hold from then on, add a day."
                )
        if gaps := [name for name in keys if keys[name].hasnans]:
            raise DataError(f"The key {listing(gaps)} of a lookup has missing values. Drop those rows.")
        if (repeated := keys.duplicated()).any():
            raise DataError(
                f"A lookup has several rows for {keys[repeated].iloc[:1].to_dict('records')[0]}. Its keys are the "
                f"columns named like scales or covariates: {listing(keys)}. Should one of {listing(values)} be too?"
            )
        edges = {name: _with_holes(np.unique(own)) for name, own in on_scales.items()}
        numbered = {name: (np.searchsorted(own, keys[name]), own) for name, own in edges.items()}
        numbered |= {name: pd.factorize(keys[name]) for name in keys if name not in edges}
        if prod(sizes := [len(levels) for _, levels in numbered.values()]) > 2**62:
            raise DataError(f"A lookup has too many keys ({listing(keys)}). Drop those that the others determine.")
        return cls(
            edges,
            {name: levels.astype(object) for name, (_, levels) in numbered.items() if name not in scales},
            pd.Index(np.ravel_multi_index([codes for codes, _ in numbered.values()], sizes)),
            values,
        )

    def find(self, bands: Mapping[str, IntArray], frame: pd.DataFrame, row: IntArray) -> IntArray:
        """Return the row of the values, or -1, for some bands (-1 before the first) and rows of covariates."""
        codes = [(bands[name], len(edges)) for name, edges in self.edges.items()]
        codes += [(level_codes(frame[name], levels)[row], len(levels)) for name, levels in self.levels.items()]
        place = np.zeros(len(row), dtype=np.int64)
        for code, size in codes:
            place *= size
            place += code
        found: IntArray = self.places.get_indexer(place)
        for code, _ in codes:
            if code.min(initial=0) < 0:
                found[code < 0] = -1
        return found


def _with_holes(edges: FloatArray) -> FloatArray:
    """Add an edge, which has no row, where an evenly spaced series skips some. Months vary by a tenth."""
    if len(widths := np.diff(edges)) < 3:
        return edges
    width = np.median(widths)
    is_usual = np.abs(widths / width - 1) < 0.11
    skips = (widths[1:-1] > 1.8 * width) & is_usual[:-2] & is_usual[2:] & (is_usual.mean() >= _REGULAR)
    return np.union1d(edges, edges[1:-2][skips] + widths[is_usual].max(initial=0))


def lookup_frames(lookups: Any) -> list[pd.DataFrame]:
    """Read the argument `lookups`: one frame, a list of them, or none."""
    given = [] if lookups is None else lookups if isinstance(lookups, list | tuple) else [lookups]
    frames = [to_pandas(each) for each in given]
    for frame in frames:
        if not isinstance(frame, pd.DataFrame):
            repair = "Call .compute() on a Dask frame." if is_dask(frame) else f"One is a {type(frame).__name__}."
            raise DataError(f"lookups must be a list of frames in memory. {repair}")
        if frame.columns.has_duplicates:
            raise DataError(f"A lookup repeats the column {listing(frame.columns[frame.columns.duplicated()])}.")
    return [frame.reset_index(drop=not any(frame.index.names) or frame.index.name in frame) for frame in frames]
