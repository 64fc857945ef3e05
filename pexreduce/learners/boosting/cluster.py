"""Training rows that lie on a cluster."""

from operator import attrgetter
from typing import Any

import numpy as np

from pexreduce._runtime.parts import DaskParts, Parts
from pexreduce.errors import DataError, require
from pexreduce.learners.boosting.matrix import Matrix

_FETCHED_EVENTS = 100_000


def as_dask_arrays(data: Parts[Matrix]) -> tuple[Any, ...]:
    """Return the client, and the features, events, offsets and weights (or None), without the empty parts."""
    array = require("dask.array", "dask")
    try:
        client = require("distributed", "dask").get_client()
    except ValueError as error:
        raise DataError(
            "Boosting on a Dask DataFrame needs a cluster. Create a dask.distributed.Client first."
        ) from error

    def joined(name: str) -> Any:
        parts = data.map(attrgetter(name))
        assert isinstance(parts, DaskParts)
        layouts = parts.gather(lambda values: None if values is None else (values.shape, values.dtype))
        chunks = [
            array.from_delayed(item, *layout)
            for item, layout in zip(parts.items, layouts, strict=True)
            if layout and layout[0][0]
        ]
        return array.concatenate(chunks) if chunks else None

    return client, *map(joined, ("X", "y", "offset", "weight"))


def subsample(data: Parts[Matrix], events: int) -> Matrix:
    """Fetch the rows of enough subjects to choose the rounds on one machine."""
    share = min(1.0, _FETCHED_EVENTS / events)
    parts = data.gather(lambda part: part.take(part.place < share))
    X, y, offset, weight, place = (
        None if each[0] is None else np.concatenate(each)
        for each in zip(*(vars(part).values() for part in parts), strict=True)
    )
    return Matrix(X, y, offset, weight, place / share)  # type: ignore[arg-type,operator]
