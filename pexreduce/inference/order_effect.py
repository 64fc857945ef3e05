"""The effect of the order of earlier events on one transition.

Among the stays with either of two values of an order summary, the rate at duration d of a stay entered at time e is

    log rate = a(d) + f(e) + g(e + d) + beta * [first value] + the user's terms,

with a free in each interval, and f and g natural splines. Without f and g, an order that merely takes longer to
complete would seem to matter wherever rates change with the time since the origin.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.parts import LocalParts, local
from pexreduce.core.states import canonical_state, canonical_states, find_transition, transition_label
from pexreduce.core.stays import Stays
from pexreduce.core.types import Transition
from pexreduce.errors import DataError, counted, listing, warn
from pexreduce.expander import Expander
from pexreduce.history import Summary
from pexreduce.inspection import likelihood_ratio_test
from pexreduce.learners.glm import GLM
from pexreduce.model import HazardModel
from pexreduce.readers.check_spells import check_spells
from pexreduce.regression.formula import parse, variables_of
from pexreduce.table.freeze import observed_transitions
from pexreduce.table.layout import check_history
from pexreduce.table.paths import Paths

_FORWARD_INTERVALS = 20
_GROUP = "is_first_order"
_TREND = f"{_GROUP}:np.log(duration)"


@dataclass(frozen=True, repr=False)
class OrderEffect:
    """The result of `order_effect`: the first value of the contrast against the second.

    Attributes
    ----------
    log_hazard_ratio, se, hazard_ratio, lower, upper : float
        The effect, with the limits of the ratio.
    lr_statistic, p_value : float
        The likelihood-ratio test of no effect or, with repeated stays, case weights or times in steps, that of
        `test_terms`.
    duration_statistic, duration_p_value : float
        The same for a log-ratio that changes with the log of the duration; missing with a single interval.
    overlap : DataFrame
        ``group, interval, duration, subjects, events, exposure``.

    Examples
    --------
    >>> spells = px.from_mstate(px.datasets.load_prothr().query("Tstart < Tstop"))
    >>> effect = px.order_effect(spells, px.history.Previous(), (2, 3), contrast=(1, "none"))
    >>> int(effect.overlap["events"].sum()), effect.lower < effect.hazard_ratio < effect.upper
    (181, True)
    """

    transition: str
    contrast: tuple[Hashable, Hashable]
    log_hazard_ratio: float
    se: float
    hazard_ratio: float
    lower: float
    upper: float
    lr_statistic: float
    p_value: float
    duration_statistic: float
    duration_p_value: float
    overlap: pd.DataFrame

    def __repr__(self) -> str:
        events = self.overlap.groupby("group", observed=True)["events"].sum()
        return (
            f"Order effect on {self.transition}: {self.contrast[0]!r} ({events.iloc[0]:g} events) against "
            f"{self.contrast[1]!r} ({events.iloc[1]:g})\n  rate ratio {self.hazard_ratio:.3g} ({self.lower:.3g} to "
            f"{self.upper:.3g}), p = {self.p_value:.2g}\n  change with duration: p = {self.duration_p_value:.2g}"
        )


@any_frame
def order_effect(
    spells: pd.DataFrame,
    summary: Summary,
    transition: Transition,
    contrast: tuple[Hashable, Hashable],
    formula: str | None = None,
    cuts: Any = None,
    *,
    adjust_entry: bool = True,
    step: float | Literal["auto"] = "auto",
    ci: float = 0.95,
) -> OrderEffect:
    """Compare the rate of one transition between two values of an order summary, at equal time in the state.

    The result is a rate ratio among those who reached the state and are still in it. It is not a ratio of
    probabilities, and not a causal effect: subjects are not randomised to their paths. Where subjects have
    several stays, the errors are robust to dependence between them, unless the formula has ``re(id)``.

    Parameters
    ----------
    spells : DataFrame
        From any reader.
    summary : summary
        From `pexreduce.history`.
    transition : (from, to)
        The transition.
    contrast : pair
        Two values of the summary. Spells with any other value are left out.
    formula : str, optional
        Terms to adjust for; `entry_time` is when the state was entered, and `time` is the forward clock. The baseline
        has a free rate in each interval of duration, unless the formula names `duration` or `interval` itself.
    cuts : int, "events" or array-like, optional
        On the reset clock, as in `Expander`. By default, an interval for every 15 events, up to 20.
    adjust_entry : bool, default True
        Compare stays that began at equal times, through splines of `entry_time` and `time`. Where the formula names
        one of these columns, its own terms take the place of that spline.
    step : float or "auto", default "auto"
        As in `Expander`.
    ci : float, default 0.95
        The level of the limits.

    Returns
    -------
    OrderEffect

    Examples
    --------
    >>> columns = dict(zip(range(2, 7), ["rec", "ae", "recae", "rel", "srv"]))
    >>> spells = px.from_wide(
    ...     px.datasets.load_ebmt4(),
    ...     transitions={1: [2, 3, 5, 6], 2: [4, 5, 6], 3: [4, 5, 6], 4: [5, 6]},
    ...     times=columns,
    ...     events={state: f"{name}.s" for state, name in columns.items()},
    ... )
    >>> px.order_effect(spells, px.history.Previous(), (4, 6), contrast=(2, 3), cuts=[0, 90, 180, 365, 730, 7000])
    Order effect on 4->6: 2 (60 events) against 3 (77)
      rate ratio 1.5... (1.1... to 2.2...), p = 0.0...
      change with duration: p = 0.7...
    """
    stays = local(check_spells(spells), "order_effect")
    transitions = observed_transitions(LocalParts([stays]))
    pair = transitions[find_transition(transition, transitions)]
    check_history({"summary": summary}, stays.states)
    stays = _compared(stays, summary, pair, contrast, transitions)

    named = variables_of(parse(formula or "1", [*stays.covariates, "interval", "duration", "time"]))
    terms = [formula or "1"] if {"interval", "duration"} & set(named) else ["interval", formula or "1"]
    n_events = int((stays.target == stays.states.index(pair[1])).sum())
    adjusts = adjust_entry and stays.covariates["entry_time"].nunique() > 1
    terms += [_spline(name, n_events) for name in ("entry_time", "time") if adjusts and name not in named]
    base = " + ".join(terms)
    compared = stays.with_covariates([*named, "entry_time", _GROUP]).to_frame()
    is_repeated = compared.drop_duplicates(["id", "entered"])["id"].duplicated().any()
    is_robust = bool(is_repeated and "id" not in named) or "case_weight" in compared

    cuts = min(max(n_events // 15, 1), 20) if cuts is None else cuts
    expander = Expander(cuts, "reset", transitions=transitions, step=step)
    label = transition_label(pair)
    overlap = _overlap(expander, compared, label, contrast)
    intervals = "interval"
    if adjusts or "time" in named:
        expander = Expander(_FORWARD_INTERVALS, "both", expander.cuts_, transitions, step=step)
        intervals = "duration_interval"

    @cache
    def fit(terms: str) -> HazardModel:
        # Competing exits matter where times are in steps. All three models describe them alike.
        learners = dict.fromkeys(transitions, GLM(f"{intervals} + {_GROUP}"))
        learners[pair] = GLM(
            re.sub(r"`[^`]*`|\binterval\b", lambda word: intervals if word[0] == "interval" else word[0], terms),
            is_robust,
        )
        return HazardModel(learners, expander).fit(compared)

    def test(terms: str, term: str) -> tuple[pd.Series, float, float]:
        larger = fit(f"{terms} + {term}")
        row = larger.summary(ci).set_index(["transition", "term"]).loc[(label, term)]
        if row["note"] == "aliased":
            return row, np.nan, np.nan
        if is_robust or larger.expander_.step_:
            wald = larger.test_terms().set_index(["transition", "term"]).loc[(label, term)]
            return row, float(wald["statistic"]), float(wald["p_value"])
        ratio = likelihood_ratio_test(fit(terms), larger)
        return row, float(ratio["lr_statistic"]), float(ratio["p_value"])

    row, statistic, p_value = test(base, _GROUP)
    if row["note"] == "aliased":
        raise DataError(
            "The two groups are never at risk at the same duration, time of entry and covariates, so they cannot be "
            "compared. Use fewer cuts or terms, or adjust_entry=False."
        )
    _, duration_statistic, duration_p_value = test(f"{base} + {_GROUP}", _TREND)
    return OrderEffect(
        transition=label,
        contrast=contrast,
        log_hazard_ratio=float(row["estimate"]),
        **{name: float(row[name]) for name in ("se", "hazard_ratio", "lower", "upper")},
        lr_statistic=statistic,
        p_value=p_value,
        duration_statistic=duration_statistic,
        duration_p_value=duration_p_value,
        overlap=overlap,
    )


def _spline(name: str, n_events: int) -> str:
    """Write a natural spline that grows with the events. A penalty would leave some of the confounding in."""
    df = min(round(n_events**0.25), n_events // 20, 12)
    return f"cr({name}, df={df}, constraints='center')" if df > 1 else name


def _compared(
    stays: Stays,
    summary: Summary,
    pair: Transition,
    contrast: tuple[Hashable, Hashable],
    transitions: tuple[Transition, ...],
) -> Stays:
    """Keep the stays at risk that have one of the two values, and mark those with the first."""
    wanted = canonical_states(contrast)
    if len(wanted) != 2 or wanted[0] == wanted[1]:
        raise DataError(f"contrast={contrast!r} must be two different values of the summary, such as ('1>2', '2>1').")
    at_risk = stays.source == stays.states.index(pair[0])
    codes, values = pd.factorize(Paths.of(stays, transitions).column(summary))
    first, second = (
        at_risk & np.array([*(canonical_state(each) == value for each in values), False])[codes] for value in wanted
    )
    for value, rows in zip(contrast, (first, second), strict=True):
        if not rows.any():
            found = listing(values[np.unique(codes[at_risk & (codes >= 0)])], 20)
            raise DataError(f"Nobody is in state {pair[0]!r} with the value {value!r}. The values there are [{found}].")
    if (unknown := at_risk & (codes < 0)).any():
        warn(
            f"Left out {counted(unknown.sum(), 'row')} whose path is unknown after a late entry or a gap (id "
            f"{listing(stays.row_ids(unknown))})."
        )
    entered = stays.entry_times(transitions)
    covariates = stays.covariates.assign(
        **{"entry_time": stays.covariates.get("entry_time", entered), _GROUP: first * 1}
    )
    return replace(stays, entered=entered, covariates=covariates).take(first | second)


def _overlap(expander: Expander, spells: pd.DataFrame, label: str, contrast: tuple[Hashable, Hashable]) -> pd.DataFrame:
    """Tabulate the groups by interval, and say so if they have little in common."""
    table = expander.fit_transform(spells).query("transition == @label")
    if not table["event"].any():
        raise DataError("Neither group has an event of this transition, so they cannot be compared.")
    weight = table.get("case_weight", 1.0)
    overlap = (
        table.assign(
            group=pd.Categorical.from_codes(1 - table[_GROUP], list(contrast)),
            events=table["event"] * weight,
            exposure=table["exposure"] * weight,
        )
        .groupby(["group", "interval"], observed=False)
        .agg(subjects=("id", "nunique"), events=("events", "sum"), exposure=("exposure", "sum"))
        .reset_index()
    )
    cuts = expander.cuts_
    overlap.insert(2, "duration", np.tile((cuts[:-1] + cuts[1:]) / 2, 2))

    events, exposure = (overlap[name].to_numpy().reshape(2, -1) for name in ("events", "exposure"))
    shared = (exposure / exposure.sum(axis=1, keepdims=True).clip(min=1e-300)).min(axis=0).sum()
    if shared < 0.25 or events.sum(axis=1).min() < 5:
        warn(
            f"The groups barely overlap: they share {shared:.0%} of their exposure by duration, and have "
            f"{events[0].sum():g} and {events[1].sum():g} events. The estimate rests on little; see its overlap table."
        )
    return overlap
