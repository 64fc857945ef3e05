"""When two times are the same time."""

import numpy as np

from pexreduce._runtime.arrays import locate
from pexreduce.core.types import FloatArray

_OF_VALUE = 2e-13  # a thousand roundings, or a round trip through 15 digits of text
_OF_TYPICAL = 1e-11  # what subtracting two large numbers, such as dates, leaves near zero


def tolerance(times: FloatArray, scale: FloatArray | None = None) -> FloatArray:
    """Return the largest difference from each time that counts as rounding error.

    `scale` gives the size of the numbers that the times were computed from, if not their own.
    """
    size = np.abs(times if scale is None else scale)
    sample = size.ravel()[:: 1 + size.size // 1000]
    sample = np.sort(sample[sample > 0])
    middle = len(sample) // 2  # np.median would take several times as long
    typical = min((sample[middle] + sample[~middle]) / 2, sample[-1] - sample[0]) if len(sample) else 0.0
    return np.maximum(_OF_VALUE * size, _OF_TYPICAL * typical)


def snap_to(times: FloatArray, anchors: FloatArray, scale: FloatArray | None = None) -> FloatArray:
    """Move each time onto one of the sorted anchors, if only rounding error separates them."""
    slack = tolerance(times, scale)
    nearest = anchors.take(locate(anchors, times - slack), mode="clip")
    return np.where(np.abs(nearest - times) <= slack, nearest, times)


def snap(*columns: FloatArray) -> list[FloatArray]:
    """Make times equal, within and across columns, that differ by rounding error alone."""
    ordered = np.concatenate([*(column.ravel() for column in columns if column.any()), [0.0]])
    ordered.sort()
    distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    close = np.diff(distinct) <= tolerance(distinct)[1:]
    if not close.any():
        return list(columns)

    # Each cluster takes the value that is shortest to write: 0.3 rather than 0.30000000000000004.
    involved = np.append(close, False) | np.append(False, close)
    values, cluster = distinct[involved], np.cumsum(~np.append(False, close)[involved]) - 1
    by_length = np.lexsort((np.strings.str_len(values.astype(str)), cluster))
    chosen = values[by_length[np.searchsorted(cluster, cluster)]]
    positions = (np.searchsorted(values, column).clip(max=len(values) - 1) for column in columns)
    return [np.where(values[at] == column, chosen[at], column) for at, column in zip(positions, columns, strict=True)]


def time_resolution(times: FloatArray) -> float:
    """Return the smallest gap between distinct times, kept well clear of rounding error."""
    distinct = np.unique(times[np.isfinite(times)])
    if len(distinct) < 2:
        return 1.0
    return max(float(np.diff(distinct).min()), 100 * float(tolerance(distinct).max()))
