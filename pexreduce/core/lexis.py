"""Follow-up on several time scales at once: the Lexis diagram.

At time t, a scale with the origin x shows  x + t / per.  The edges of its bands, which are its own cuts and the keys of
lookups, divide a spell into pieces. So do the *ticks*, a grid on the forward clock. Within a piece, a looked-up value
is constant, and a scale is read in the middle of the stretch between the nearest edges and ticks. That stretch does not
depend on when the spell ends, so the value cannot leak the outcome.

Scales and looked-up values are thus covariates that change along a spell, for fits and predictions alike.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import locate, runs
from pexreduce._runtime.caching import cached
from pexreduce._runtime.frames import values_of
from pexreduce.core.covariates import Covariate, cast_covariates
from pexreduce.core.lookups import Lookup
from pexreduce.core.observation import Steps
from pexreduce.core.scales import Scale, scale_values
from pexreduce.core.times import snap_to, tolerance
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, column_hint, ensure_fits, listing, warn

Ids = Callable[[BoolArray], Any]  # names the subjects of the marked rows

_SERIES = 5  # edges, from which a lookup is taken for a series with an end


class Pieces(NamedTuple):
    """Spells split at edges and ticks, in their order."""

    row: IntArray  # the spell of each
    start: FloatArray
    stop: FloatArray
    columns: dict[Any, Any]


@dataclass(frozen=True, eq=False)
class Lexis:
    """Scales and lookups, and which of their columns are in use."""

    scales: Mapping[str, Scale]
    lookups: Sequence[Lookup]  # of two with the same column, the later one counts
    columns: tuple[str, ...]
    ticks: FloatArray
    span: tuple[float, float] = (0.0, 0.0)  # of the follow-up, on the forward clock

    @cached
    def edges(self) -> dict[str, FloatArray]:
        """The edges of each scale that is in use, or is a key of a lookup that is."""
        keys = {name for lookup in self._supplies for name in lookup.edges}
        return {
            name: np.unique(np.concatenate([scale.cuts or (), *(each.edges.get(name, ()) for each in self.lookups)]))
            for name, scale in self.scales.items()
            if name in self.columns or name in keys
        }

    @property
    def moving(self) -> list[str]:
        """The scales that are columns themselves."""
        return [name for name in self.columns if name in self.scales]

    @cached
    def inputs(self) -> list[str]:
        """The covariates that the columns follow from."""
        keys = [name for lookup in self._supplies for name in lookup.levels]
        return list(dict.fromkeys([*(self.scales[name].column for name in self.edges), *keys]))

    @cached
    def covariates(self) -> dict[str, Covariate]:
        """The type of each column. No value is ever missing."""
        looked_up = {name: lookup.values[name] for lookup, names in self._supplies.items() for name in names}
        return {name: Covariate.of(looked_up.get(name, pd.Series([0.0])).dropna()) for name in self.columns}

    def with_scenario(self, frames: Sequence[pd.DataFrame]) -> "Lexis":
        """Put other lookups in place of those with the same columns of values."""
        keys = {name for lookup in self.lookups for name in lookup.levels}
        known = [name for lookup in self.lookups for name in lookup.values]
        others = [Lookup.of(frame, self.scales, keys) for frame in frames]
        given = [name for lookup in others for name in lookup.values]
        if odd := [name for name in given if name not in known or given.count(name) > 1]:
            raise DataError(
                f"The lookups repeat {listing(odd)}, or the fit had no such column. {column_hint(odd, known, 'values')}"
            )
        if not set(given) & set(self.columns):
            raise DataError(f"The model does not use {listing(given)}, so these lookups would change nothing.")
        return replace(self, lookups=[*self.lookups, *others]).with_types(self.covariates)

    def with_types(self, covariates: Mapping[str, Covariate]) -> "Lexis":
        """Cast the values of the lookups."""

        def cast(lookup: Lookup) -> Lookup:
            own, values = {name: each for name, each in covariates.items() if name in lookup.values}, lookup.values
            return replace(lookup, values=values.assign(**cast_covariates(values, own, values.index.__getitem__)))

        return replace(self, lookups=[cast(lookup) for lookup in self.lookups])

    def with_inputs(self, covariates: pd.DataFrame, frame: pd.DataFrame, ids: Ids) -> pd.DataFrame:
        """Add to some covariates the columns of a frame that the scales and lookups need."""
        if absent := [name for name in self.inputs if name not in frame]:
            raise DataError(
                f"The data lack {listing(absent)}, from which {listing(self.columns)} follow over time. "
                f"{column_hint(absent, frame)}"
            )
        self.origins(frame, ids)
        return pd.concat([covariates, frame[[name for name in self.inputs if name not in covariates]]], axis=1)

    def only(self, names: Collection[str]) -> "Lexis | None":
        """Keep these columns in use, if any of them is."""
        columns = tuple(name for name in self.columns if name in names)
        return replace(self, columns=columns) if columns else None

    def origins(self, frame: pd.DataFrame, ids: Ids) -> dict[str, FloatArray]:
        """Return what each scale shows at time 0."""
        origins = {name: scale_values(frame[self.scales[name].column]) for name in self.edges}
        for name, origin in origins.items():
            if (bad := ~np.isfinite(origin)).any():
                rule = f"Column {self.scales[name].column!r} is missing or infinite, and the scale {name!r} needs it"
                raise broken_rule(rule, ids(bad), "Fill it in, or drop these subjects.")
        return origins

    def check_reach(self, frame: pd.DataFrame, stop: FloatArray, ids: Ids) -> None:
        """Warn where spells go on past the end of a series, by more than half of its widest band."""
        origins = self.origins(frame, ids)
        for lookup, names in self._supplies.items():
            for name, edges in lookup.edges.items():
                reached = (origins[name] + stop / self.scales[name].per).max(initial=-np.inf)
                if len(edges) >= _SERIES and reached > edges[-1] + 1.5 * np.diff(edges).max():
                    warn(
                        f"The lookup of {listing(names)} ends with {name}={edges[-1]:.7g}, and its last values are "
                        "held beyond that. Add rows for later bands. In a query, extrapolate=True accepts this."
                    )

    def most_pieces(self, length: float) -> int:
        """Bound the number of pieces in a spell of this length."""
        grids = [edges * self.scales[name].per for name, edges in self.edges.items()] + [self.ticks] * bool(self.moving)
        within = (np.searchsorted(grid, grid + length) - np.arange(len(grid)) for grid in grids)
        return 1 + sum(int(each.max(initial=0)) for each in within)

    def split(
        self, frame: pd.DataFrame, start: FloatArray, stop: FloatArray, ids: Ids, steps: Steps | None = None
    ) -> Pieces:
        """Split spells, one for each row of covariates. With `steps`, a step goes whole to the band of its middle."""
        origins = self.origins(frame, ids)
        pieces = Pieces(np.arange(len(frame)), start, stop, {})
        for name, edges in self.edges.items():
            pieces = self._divided(pieces, name, edges, origins[name], self.scales[name].per, steps)
        found = [self._find(*each, pieces, frame, origins, ids) for each in self._supplies.items()]
        pieces.columns.update(enumerate(found))
        if self.moving:
            pieces = self._divided(pieces, None, self.ticks, None, 1.0, steps)

        numbers, columns = pieces.columns, dict[str, Any]()
        for number, (lookup, names) in enumerate(self._supplies.items()):
            columns |= {name: values_of(lookup.values[name]).take(numbers[number]) for name in names}
        for name in self.moving:
            origin, per = origins[name][pieces.row], self.scales[name].per
            low, high = (origin + each[numbers[None]] for each in _bounds(self.ticks / per))
            if len(self.edges[name]):
                lows, highs = _bounds(self.edges[name])
                low, high = np.maximum(low, lows[numbers[name]]), np.minimum(high, highs[numbers[name]])
            columns[name] = (low + high) / 2
        return pieces._replace(columns={name: columns[name] for name in self.columns})

    def in_bands(self, frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
        """Move these scales to the middle of their bands: between their own cuts, or else the keys of lookups."""
        middles = {}
        for name in (name for name in names if len(self.edges.get(name, ()))):
            edges = np.array(self.scales[name].cuts or self.edges[name])
            first, last = np.diff(edges)[[0, -1]] if len(edges) > 1 else (1, 1)
            closed = np.r_[edges[0] - first, edges, edges[-1] + last]
            middles[name] = ((closed[:-1] + closed[1:]) / 2)[locate(edges, frame[name].to_numpy(), "right")]
        return frame.assign(**middles)

    @cached
    def _supplies(self) -> dict[Lookup, list[str]]:
        """The columns in use that each lookup gives."""
        supplier = {name: lookup for lookup in self.lookups for name in lookup.values if name in self.columns}
        return {each: [name for name in supplier if supplier[name] is each] for each in supplier.values()}

    def _divided(
        self, pieces: Pieces, key: Any, edges: FloatArray, origin: FloatArray | None, per: float, steps: Steps | None
    ) -> Pieces:
        """Split at the edges of one scale, and note under `key` how many of them each piece has passed."""
        if not len(edges) or not len(pieces.row):
            return pieces._replace(columns=pieces.columns | {key: np.zeros_like(pieces.row)})
        zero = np.zeros(1) if origin is None else origin[pieces.row]
        begin, end = zero + pieces.start / per, zero + pieces.stop / per
        if steps:
            half, slack = steps.size / per / 2, steps.slack * steps.size / per
            begin, end = begin + (half - slack), end - (half + slack)
        else:
            rounding = tolerance(end, np.abs(zero) + np.abs(end - zero))
            begin, end = begin + rounding, end - rounding
        first = locate(edges, begin, "right")
        counts = (locate(edges, end, "right") - first).clip(min=0) + 1
        size = counts.sum()
        ensure_fits(size * 120.0, f"{size:,} pieces of follow-up", "Use fewer cuts on the scales, and check per=.")

        piece, band, last = np.arange(len(counts)).repeat(counts), runs(first, counts), counts.cumsum() - 1
        stop = edges.take(band, mode="clip")
        if origin is not None:
            stop = (stop - zero[piece]) * per
        if steps:
            stop = steps.nearest(stop)
        elif origin is not None:  # an edge may fall on a cut of the clock
            stop = snap_to(stop, self.ticks, np.abs(edges[[0, -1]]).max(keepdims=True) * per)
        stop[last] = pieces.stop
        start = np.roll(stop, 1)
        start[last - counts + 1] = pieces.start
        if (is_empty := stop <= start).any():  # between edges that share a step
            kept = ~is_empty | (pieces.stop <= pieces.start)[piece]
            piece, band, start, stop = piece[kept], band[kept], start[kept], stop[kept]
        numbers = {name: each[piece] for name, each in pieces.columns.items()}
        return Pieces(pieces.row[piece], start, stop, numbers | {key: band})

    def _find(
        self,
        lookup: Lookup,
        names: list[str],
        pieces: Pieces,
        frame: pd.DataFrame,
        origins: Mapping[str, FloatArray],
        ids: Ids,
    ) -> IntArray:
        """Return the lookup's row for each piece."""
        bands = {
            name: (np.searchsorted(edges, _bounds(self.edges[name])[0], "right") - 1)[pieces.columns[name]]
            for name, edges in lookup.edges.items()
        }
        found = lookup.find(bands, frame, pieces.row)
        if (lacking := np.append(lookup.values[names].isna().any(axis=1), True)[found]).any():
            row, time = pieces.row[lacking.argmax()], pieces.start[lacking.argmax()]
            key = [f"{name}={origins[name][row] + time / self.scales[name].per:.7g}" for name in lookup.edges]
            key += [f"{name}={listing(frame[name].iloc[[row]])}" for name in lookup.levels]
            raise broken_rule(
                f"The lookup of {listing(names)} is missing keys that are needed, such as {', '.join(key)}",
                ids(np.isin(np.arange(len(frame)), pieces.row[lacking])),
                "Add rows for them. A key on a scale is the left edge of a band.",
            )
        return found


def _bounds(edges: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return where each band begins and ends, by the number of edges before it."""
    return np.append(-np.inf, edges), np.append(edges, np.inf)
