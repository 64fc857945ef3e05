"""Observed against expected prevalence, for panel data."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.arrays import as_before, previous
from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.parts import local
from pexreduce.core.states import states_left
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.inference.nonparametric import aalen_johansen
from pexreduce.model import HazardModel
from pexreduce.panel.visits import Visits, check_visits, is_panel
from pexreduce.prediction.condition import read_times
from pexreduce.readers.from_event_log import from_event_log


@any_frame
def prevalence(model: HazardModel, visits: pd.DataFrame, times: ArrayLike) -> pd.DataFrame:
    """Compare the share of the subjects seen in each state with the share that a model expects.

    `observed` is Aalen-Johansen's estimate with each change of state put midway between its visits, or at its date. It
    is only a guide where moves are quick beside the gaps. Visits that leave the state open are passed over. `expected`
    is the mean forecast from each subject's first visit, with the covariates of that visit.

    Parameters
    ----------
    model : HazardModel
        Fitted.
    visits : DataFrame
        From `from_visits` or `from_intervals`.
    times : array-like
        Since each subject's first visit.

    Returns
    -------
    DataFrame
        ``state, time, observed, expected``.

    Examples
    --------
    >>> moves = {1: [2, 4], 2: [1, 3, 4], 3: [2, 4]}
    >>> visits = px.from_visits(px.datasets.load_cav(), id="PTNUM", time="years", transitions=moves, exact=4)
    >>> px.metrics.prevalence(px.HazardModel(px.GLM("1")).fit(visits), visits, [5]).round(1)
       state  time  observed  expected
    0      1   5.0       0.6       0.5
    ...
    """
    if not is_panel(visits):
        raise DataError("prevalence needs panel data. For dated moves, compare the model with px.aalen_johansen.")
    at = np.unique(read_times(times))
    pairs = local(check_visits(visits, model.fitted_.spec.transitions), "prevalence").pairs
    stays = pairs.stays
    has_state = pairs.seen[stays.is_first, 0].sum(axis=1) == 1
    first = visits[visits["id"].isin(stays.ids[has_state])].sort_values("start").drop_duplicates("id")
    expected = model.forecast(first.assign(stop=first["start"], to_state=None), at, extrapolate=True, by=[])
    observed = _observed(pairs, has_state, at).reindex(expected["state"].unique(), fill_value=0.0)
    frame = expected[["state", "horizon"]].rename(columns={"horizon": "time"})
    return frame.assign(observed=observed.to_numpy().ravel(), expected=expected["estimate"])


def _observed(pairs: Visits, has_state: np.ndarray, times: FloatArray) -> pd.DataFrame:
    """Return the share in each state (rows) at each time (columns)."""
    stays, (began, ended, dated) = pairs.stays, pairs.seen.swapaxes(0, 1)
    is_certain, is_first = (
        (ended.sum(axis=1) == 1) & has_state[stays.subject],
        stays.is_first & has_state[stays.subject],
    )
    row = np.append(np.flatnonzero(is_first), np.flatnonzero(is_certain))
    seen = np.append(stays.start[is_first], stays.stop[is_certain]) - stays.start[stays.is_first][stays.subject[row]]
    state = np.append(began[is_first].argmax(axis=1), ended[is_certain].argmax(axis=1))
    order = np.lexsort((seen, stays.subject[row]))
    row, seen, state = row[order], seen[order], state[order]
    is_midway = as_before(stays.subject[row]) & ~dated[row, state]
    log = pd.DataFrame(
        {
            "id": stays.subject[row],
            "time": np.where(is_midway, (previous(seen, 0) + seen) / 2, seen),
            "state": state,
            "weight": stays.weights[row],
        }
    )
    log["end"] = pd.Series(seen).groupby(log["id"]).transform("max")
    leaving = [stays.states.index(each) for each in states_left(pairs.transitions)]
    moves = [(source, target) for source in leaving for target in range(len(stays.states)) if source != target]
    spells = from_event_log(log, end="end", repeats="continue", transitions=moves, case_weight="weight")
    initial = log[~as_before(log["id"].to_numpy())].groupby("state")["weight"].sum()
    found = aalen_johansen(spells, times).astype({"from_state": int, "state": int})
    found["estimate"] *= found["from_state"].map(initial / initial.sum()).fillna(0)
    return found.pivot_table("estimate", "state", "time", "sum").rename(index=dict(enumerate(stays.states)))
