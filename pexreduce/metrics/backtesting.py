"""Backtests: what a model would have said on some past dates, beside what followed.

On a date D, a subject whose time 0 fell on the date o has reached the time c = D - o. The fit and the forecast get the
records up to c. The scores get those from c to c plus the longest horizon, with time counted from c.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import as_floats, differs
from pexreduce._runtime.parts import local
from pexreduce._runtime.threads import progress
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap_to
from pexreduce.core.types import ColumnNames, FloatArray
from pexreduce.errors import DataError, broken_rule, column_hint, listing
from pexreduce.metrics.brier import brier_of
from pexreduce.metrics.concordance import auc_of
from pexreduce.metrics.held_out import HeldOut
from pexreduce.metrics.outcomes import sample_at
from pexreduce.model import HazardModel
from pexreduce.panel.visits import is_panel
from pexreduce.prediction.condition import read_times
from pexreduce.readers.check_spells import check_spells
from pexreduce.readers.parsing import time_kind, to_dates
from pexreduce.readers.units import DAY, CalendarUnit, read_unit


@any_frame
def backtest(
    model: HazardModel,
    spells: pd.DataFrame,
    dates: Any,
    horizons: ArrayLike,
    *,
    origin: str | None = None,
    unit: str | None = None,
    censoring: ColumnNames = None,
) -> pd.DataFrame:
    """Fit a model as of each date, forecast those then at risk, and score the forecasts against what followed.

    Each fit starts afresh from the records as they stood: its cuts, levels and transitions too. Covariates keep the
    values that they had on the date, and the last rates are held for subjects who outlast all earlier ones.

    Parameters
    ----------
    model : HazardModel
        Only its settings are used.
    spells : DataFrame
        All the records.
    dates : array-like
        Dates, or numbers in the unit of the spells. Without `origin` they are times on the spells' own clock.
    horizons : array-like
        Times after each date.
    origin : str, optional
        The column with the date or number at which each subject's time is 0. A reader uses up its own `origin`
        column, so give it a copy to keep.
    unit : str, optional
        For dates: the unit that the reader was given. A calendar period is known once its last day is reached.
    censoring : str or list of str, optional
        The covariates on which censoring after the date may depend. By default the forecasts stand in for them.

    Returns
    -------
    DataFrame
        ``date, state, horizon, at_risk, predicted, observed, brier_score, auc, extrapolated``. `predicted` and
        `observed` are shares of the subjects at risk on the date, and `extrapolated` is the share for whom rates were
        held. Case weights count in the shares and the scores.

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> spells["diagnosed"] = 12 * spells["dxyr"]
    >>> model = px.HazardModel(px.GLM("s(time) + age"))
    >>> result = px.backtest(model, spells, dates=[12 * 1990], horizons=[60], origin="diagnosed")
    >>> result[["state", "predicted", "observed", "auc"]].round(1)
      state  predicted  observed  auc
    0     0        0.6       0.7  0.7
    1     1        0.4       0.3  0.7
    """
    if not isinstance(model, HazardModel):
        raise DataError(f"backtest needs a px.HazardModel first, and then the spells, not {type(model).__name__}.")
    if is_panel(spells):
        raise DataError("Visits do not show the state at a horizon. Compare model.score on later visits instead.")
    ahead = np.unique(read_times(horizons, "horizons"))
    if ahead[0] <= 0:
        raise DataError("horizons count from each date, so they must be above 0.")
    stays = local(check_spells(spells, getattr(model.expander, "transitions", None), closing=True), "backtest")
    stays = stays.take(stays.weights > 0)
    asked = pd.Series(dates if pd.api.types.is_list_like(dates) else [dates])
    reached = _times_reached(stays, asked, origin, unit)

    frames = []
    for date, now in zip(asked, progress(reached, "Backtest", len(asked)), strict=True):
        try:
            frames.append(_as_of(model, stays, _without_rounding(stays, now), ahead, censoring))
        except DataError as error:
            raise DataError(f"As of {date}: {error}") from error
    result = pd.concat(frames, ignore_index=True)
    seen = pd.Index([state for state in stays.states if state in set(result["state"])])
    result["state"] = pd.Categorical(result["state"], seen)
    result.insert(0, "date", asked.repeat([len(each) for each in frames]).reset_index(drop=True))
    return result


def _times_reached(stays: Stays, dates: pd.Series, origin: str | None, unit: str | None) -> list[FloatArray]:
    """Return, for each date, the time that the subject of each row has reached."""
    origins = pd.Series(np.zeros(len(stays)))
    if origin is not None:
        if not isinstance(origin, str) or origin not in stays.covariates:
            raise DataError(
                "origin= must name a covariate of the spells. A reader uses up its own origin column, so copy that "
                f"under another name before reading. {column_hint([str(origin)], stays.covariates, 'covariates')}"
            )
        origins = stays.covariates[origin]
        first_rows = np.flatnonzero(stays.is_first)[stays.subject]
        if (bad := origins.isna().to_numpy() | differs(origins, np.arange(len(stays)), first_rows)).any():
            raise broken_rule(f"Column {origin!r} needs one value for each subject", stays.row_ids(bad), "Correct it.")
    kind = "number" if unit is None else "date"
    if dates.empty or dates.hasnans or time_kind(dates) != kind or time_kind(origins) != kind:
        raise DataError(
            f"dates ({listing(dates.astype(str)) or 'none'}) and origin= must both be numbers, or both be dates. For "
            "dates pass origin=, the column with each subject's date at time 0, and unit=, as given to the reader."
        )
    if unit is None:
        return [date - as_floats(origins) for date in read_times(dates.to_numpy(), "dates")]

    measure = read_unit(unit)
    in_periods = isinstance(measure, CalendarUnit)
    (zeros, origin_zoned), (moments, zoned) = to_dates(origins, in_periods), to_dates(dates, False)
    if zoned != origin_zoned or np.isnan(moments).any() or np.isnan(zeros).any():
        raise DataError(
            f"dates and column {origin!r} must be like '2024-06-30', with a time zone in both or in neither."
        )
    if in_periods:  # the last period that is over
        return [measure.whole(measure.between(zeros, np.array([each + DAY]))) - 1 for each in moments]
    return [measure.between(zeros, each) for each in moments]


def _without_rounding(stays: Stays, now: FloatArray) -> FloatArray:
    """Let a subject's time on the date be one of their recorded times, if only rounding error tells them apart."""
    own = now[stays.is_first]
    for times in (stays.start, stays.stop):
        is_close = np.isclose(times, now, rtol=1e-10, atol=0)
        own[stays.subject[is_close]] = times[is_close]
    return own[stays.subject]


def _until(stays: Stays, end: FloatArray) -> Stays:
    """Censor each row at its `end`. One that starts just then is left as a closing row, with its covariates."""
    censored = replace(stays, target=np.where(stays.stop <= end, stays.target, -1), stop=np.minimum(stays.stop, end))
    return censored.take(stays.start <= end)


def _following(stays: Stays, now: FloatArray, horizons: FloatArray) -> pd.DataFrame:
    """Return the spells from the date to the last horizon, of those at risk on the date."""
    start, stop = (snap_to((times - now).clip(min=0), horizons) for times in (stays.start, stays.stop))
    is_at_risk = np.isin(stays.subject, stays.subject[(start == 0) & (stop > 0)])
    later = _until(replace(stays, start=start, stop=stop, entered=None), np.full(len(stays), horizons[-1]))
    is_kept = is_at_risk[start <= horizons[-1]] & (later.start < later.stop)
    if not is_kept.any():
        raise DataError("Nobody is at risk and followed further. Check the date, origin= and unit=.")
    return later.take(is_kept).to_frame()


def _as_of(
    model: HazardModel, stays: Stays, now: FloatArray, horizons: FloatArray, censoring: ColumnNames
) -> pd.DataFrame:
    later, known = _following(stays, now, horizons), _until(stays, now).to_frame()
    fitted = clone(model).fit(known)
    forecast = fitted.forecast(known[known["id"].isin(later["id"])], horizons, extrapolate=True)
    forecast = forecast.rename(columns={"horizon": "time"}).astype({"state": object})

    # A state that nobody had reached by the date was given no chance.
    unforeseen = set(later["to_state"].dropna()) - set(forecast["state"])
    blank = forecast.drop_duplicates(["id", "time"]).assign(estimate=0.0)
    predicted = pd.concat([forecast, *(blank.assign(state=state) for state in unforeseen)])

    held_out = HeldOut.of(predicted, later, horizons, None, None, censoring)
    first = later.drop_duplicates("id")
    weights = first["case_weight"].to_numpy() if "case_weight" in first else None
    observed = []
    for horizon in horizons:
        _, shares, outcome = sample_at(held_out.strata, horizon)
        observed.append(shares @ (outcome[:, None] == held_out.codes))
    outside = np.average(blank["extrapolated"].to_numpy().reshape(len(first), -1), axis=0, weights=weights)
    scores = held_out.report(lambda _: np.average(held_out.predicted, axis=0, weights=weights), None)
    return pd.DataFrame(
        {
            "state": scores["state"].astype(object),
            "horizon": scores["time"],
            "at_risk": len(first),
            "predicted": scores["estimate"],
            "observed": np.transpose(observed).ravel(),
            "brier_score": brier_of(held_out, None)["estimate"],
            "auc": auc_of(held_out, None)["estimate"],
            "extrapolated": np.tile(outside, len(held_out.states)),
        }
    )
