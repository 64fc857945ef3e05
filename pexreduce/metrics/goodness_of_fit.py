"""Measures of the rates themselves. They need no weights for censoring or late entry."""

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.model import HazardModel


@any_frame
def log_likelihood(model: HazardModel, spells: pd.DataFrame, y: None = None) -> float:
    """Return the log-likelihood per subject, as `HazardModel.score` does. Higher is better.

    Parameters
    ----------
    model : HazardModel
        Fitted.
    spells : DataFrame
        Held-out spells.
    y : None
        Ignored, so that this function is a scorer.

    Examples
    --------
    >>> data = pd.DataFrame({"t": [1, 1], "dead": [1, 1]})
    >>> spells = px.from_competing_risks(data, time="t", event="dead", censored=[])
    >>> round(px.metrics.log_likelihood(px.HazardModel(px.GLM("1")).fit(spells), spells), 6)
    -1.0
    """
    return model.score(spells)


@any_frame
def observed_expected(model: HazardModel, spells: pd.DataFrame) -> pd.DataFrame:
    """Compare the events of each transition with those that the model expects over the same follow-up.

    Parameters
    ----------
    model : HazardModel
        Fitted.
    spells : DataFrame
        Held-out or training spells.

    Returns
    -------
    DataFrame
        ``transition, observed, expected, ratio``; the ratio is observed over expected.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start")
    >>> px.metrics.observed_expected(px.HazardModel(px.GLM("s(time)")).fit(spells), spells).round(3)
      transition  observed  expected  ratio
    0       0->1      75.0      75.0    1.0
    """
    observed, expected = np.sum(model.fitted_.measure(spells).gather(lambda fit: (fit.observed, fit.expected)), axis=0)
    frame = pd.DataFrame(
        {"transition": model.fitted_.spec.transition_frame["transition"], "observed": observed, "expected": expected}
    )
    return frame.assign(ratio=frame["observed"] / frame["expected"])
