"""The effect of the order of earlier events on one transition."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import LocalParts, local
from pexreduce.core.states import canonical_state, canonical_states, find_transition, transition_label
from pexreduce.core.stays import Stays
from pexreduce.core.types import Transition
from pexreduce.errors import DataError, counted, listing, warn
from pexreduce.history import Summary
from pexreduce.learners.glm import GLM, reports
from pexreduce.learners.glm.fitted_glm import FittedGLM
from pexreduce.learners.plan import Plan
from pexreduce.readers.check_spells import check_spells
from pexreduce.regression.formula import parse, variables_of
from pexreduce.table.cohort import Cohort
from pexreduce.table.cuts import choose_cuts, given_cuts
from pexreduce.table.encode import encode
from pexreduce.table.freeze import freeze, observed_transitions
from pexreduce.table.layout import Layout, check_history
from pexreduce.table.paths import Paths
from pexreduce.table.totals import cell_totals

_GROUP = "is_first_order"


@dataclass(frozen=True, repr=False)
class OrderEffect:
    """The result of `order_effect`: the first value of the contrast against the second.

    Attributes
    ----------
    log_hazard_ratio, se, hazard_ratio, lower, upper : float
        The effect, with the limits of the ratio.
    lr_statistic, p_value : float
        The likelihood-ratio test of no effect. With case weights, the p-value is the robust Wald test's.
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


def order_effect(
    spells: pd.DataFrame,
    summary: Summary,
    transition: Transition,
    contrast: tuple[Hashable, Hashable],
    formula: str | None = None,
    cuts: Any = None,
    *,
    ci: float = 0.95,
) -> OrderEffect:
    """Compare the rate of one transition between two values of an order summary, at equal time in the state.

    The result is a rate ratio among those who reached the state and are still in it. It is not a ratio of
    probabilities, and not a causal effect: subjects are not randomised to their paths.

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
        Terms to adjust for; `entry_time` is when the state was entered. The baseline has a free rate in each interval,
        unless the formula names `duration` or `interval` itself.
    cuts : int, "events" or array-like, optional
        On the reset clock, as in `Expander`. By default, an interval for every 15 events, up to 20.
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
      rate ratio 1.62 (1.15 to 2.27), p = 0.006
      change with duration: p = 0.73
    """
    stays = local(check_spells(spells), "order_effect")
    transitions = observed_transitions(LocalParts([stays]))
    pair = transitions[find_transition(transition, transitions)]
    check_history({"summary": summary}, stays.states)
    stays = _compared(stays, summary, pair, contrast, transitions)

    columns = [*stays.covariates, "interval", "duration"]
    named = variables_of(parse(formula or "1", columns))
    base = " + ".join(filter(None, ["" if {"interval", "duration"} & set(named) else "interval", formula]))
    stays = stays.with_covariates([*named, _GROUP])
    assert stays.entered is not None
    durations, moved = stays.stop - stays.entered, stays.target == stays.states.index(pair[1])
    cuts = int(np.clip(moved.sum() // 15, 1, 20)) if cuts is None else cuts
    if given_cuts(cuts, "cuts") is None:
        cuts = choose_cuts(cuts, 0.0, durations.max(), durations[moved], np.ones(moved.sum()))
    spec = freeze(
        LocalParts([stays]), Layout(cuts, "reset", None, [each for each in transitions if each[0] == pair[0]], {})
    )
    cohort = local(encode(LocalParts([stays]), spec), "order_effect")
    cohort = replace(
        cohort,
        spec=replace(spec, transitions=(pair,)),
        outcome=np.where(cohort.outcome == spec.transitions.index(pair), 0, -1),
    )
    overlap = _overlap(cohort, contrast)

    def fit(terms: str) -> Any:
        plan = Plan.of(GLM(terms), None, False, list(cohort.covariates), [])
        return plan.fit(plan.adapt(cohort.spec), LocalParts([cohort])).fits[0]

    def test(small: FittedGLM, large: FittedGLM, term: str) -> tuple[pd.Series, float, float]:
        row = reports.coefficient_table(large, ci).set_index("term").loc[term]
        ratio = reports.likelihood_ratio([small], [large], df=1)
        is_aliased = row["note"] == "aliased"
        p_value = row["p_value"] if is_aliased or large.robust is not None else ratio["p_value"]
        return row, np.nan if is_aliased else float(ratio["lr_statistic"]), float(p_value)

    trend = f"{_GROUP}:np.log(duration)"
    null, constant, changing = fit(base), fit(f"{base} + {_GROUP}"), fit(f"{base} + {_GROUP} + {trend}")
    row, statistic, p_value = test(null, constant, _GROUP)
    if row["note"] == "aliased":
        raise DataError(
            "The two groups are never at risk at the same duration and covariates, so they cannot be compared. Use "
            "fewer cuts or terms."
        )
    _, duration_statistic, duration_p_value = test(constant, changing, trend)
    return OrderEffect(
        transition=transition_label(pair),
        contrast=contrast,
        log_hazard_ratio=float(row["estimate"]),
        **{name: float(row[name]) for name in ("se", "hazard_ratio", "lower", "upper")},
        lr_statistic=statistic,
        p_value=p_value,
        duration_statistic=duration_statistic,
        duration_p_value=duration_p_value,
        overlap=overlap,
    )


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


def _overlap(cohort: Cohort, contrast: tuple[Hashable, Hashable]) -> pd.DataFrame:
    """Tabulate the groups by interval, and say so if they have little in common."""
    spec, group = cohort.spec, 1 - cohort.covariates[_GROUP].to_numpy()
    events, exposure = cell_totals(cohort, group, 2)[:, 0]
    if not events.any():
        raise DataError("Neither group has an event of this transition, so they cannot be compared.")
    spell, interval, _, _ = cohort.segments.pieces()
    seen = np.unique((cohort.subject[spell] * 2 + group[spell]) * spec.n_intervals + interval)
    subjects = np.bincount(seen % exposure.size, minlength=exposure.size)
    shared = (exposure / exposure.sum(axis=1, keepdims=True).clip(min=1e-300)).min(axis=0).sum()
    if shared < 0.25 or events.sum(axis=1).min() < 5:
        warn(
            f"The groups barely overlap: they share {shared:.0%} of their exposure by duration, and have "
            f"{events[0].sum():g} and {events[1].sum():g} events. The estimate rests on little; see its overlap table."
        )
    labels = pd.Categorical.from_codes(np.repeat([0, 1], spec.n_intervals), list(contrast))
    cells = pd.concat([spec.cell_frame] * 2, ignore_index=True)
    return pd.DataFrame(
        {"group": labels, **cells, "subjects": subjects, "events": events.ravel(), "exposure": exposure.ravel()}
    )
