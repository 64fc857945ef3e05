"""The check that a fit has found the level of the rates."""

from collections.abc import Sequence

import numpy as np

from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, warn


def check_expected_events(
    labels: Sequence[str],
    transitions: IntArray,
    events: FloatArray,
    expected: FloatArray,
    weight: FloatArray | None,
    advice: str,
) -> None:
    """Compare the events that a fit expects on its training rows with those observed, by transition."""
    weight = np.ones(1) if weight is None else weight
    fitted, observed = (np.bincount(transitions, each * weight) for each in (expected, events))
    for transition in np.flatnonzero(observed).tolist():
        ratio = fitted[transition] / observed[transition]
        message = f"The fit expects {ratio:.3g} times the observed events of {labels[transition]}. {advice}"
        if not 0.5 < ratio < 2:
            raise DataError(message)
        if abs(np.log(ratio)) > 0.1 + (observed[transition] / weight.mean()) ** -0.5:
            warn(message)
