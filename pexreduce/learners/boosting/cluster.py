"""Training rows as the Dask arrays that the boosters' own Dask interfaces take."""

from operator import attrgetter
from typing import Any

from pexreduce.errors import DataError, require
from pexreduce.learners.boosting.matrix import Matrix
from pexreduce.parts import DaskParts, Parts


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
