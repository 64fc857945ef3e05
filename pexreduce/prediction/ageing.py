"""Scales and looked-up values in predictions, as covariate paths."""

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following
from pexreduce._runtime.frames import values_of
from pexreduce.core.spec import Spec
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.prediction.profiles import Profiles


def along_scales(
    spec: Spec, profiles: Profiles, subjects: IntArray, begin: FloatArray, end: FloatArray, extrapolate: bool = False
) -> Profiles:
    """Return the path of each of these subjects between two times, with the features that the rates depend on."""
    assert spec.lexis is not None
    rows, counts = profiles.rows_of(subjects)
    subject = np.arange(len(subjects)).repeat(counts)
    start, stop = (np.broadcast_to(each, len(subjects))[subject] for each in (begin, end))
    if profiles.start is not None:  # a row holds until the next, and the first from the beginning
        changes = profiles.start[rows] if spec.steps is None else spec.steps.ceil(profiles.start[rows])
        since = np.where(as_before(subject), changes, -np.inf)
        until = following(np.where(as_before(subject), changes, np.inf), np.inf)
        holds = (until > start) & (until > since) & ((since < stop) | (since <= start))
        rows, subject = rows[holds], subject[holds]
        start, stop = np.maximum(start, since)[holds], np.minimum(stop, until)[holds]
    features, ids = profiles.features.take(rows), profiles.ids.take(subjects)
    pieces = spec.lexis.split(features, start, stop, lambda marked: ids.take(subject[marked]), spec.steps)
    if not extrapolate:
        spec.lexis.check_reach(features, stop, lambda marked: ids.take(subject[marked]))
    carried = {name: values_of(column).take(pieces.row) for name, column in features.items()}
    frame = pd.DataFrame(carried | pieces.columns, copy=False)
    return Profiles(ids, frame, frame, subject[pieces.row], pieces.start, pieces.stop)
