"""`Hazards`: the questions that fitted rates can answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.boundary import in_kind
from pexreduce._runtime.caching import cached
from pexreduce._runtime.frames import column_names
from pexreduce._runtime.parts import Parts, local
from pexreduce.core.spec import Spec
from pexreduce.core.times import snap_to
from pexreduce.core.types import ColumnNames, FloatArray, State, Transition
from pexreduce.errors import DataError, broken_rule, counted, listing
from pexreduce.prediction.averages import Averages
from pexreduce.prediction.condition import Condition, read_times
from pexreduce.prediction.contrasts import Contrast
from pexreduce.prediction.evaluation import Evaluation
from pexreduce.prediction.expected_value import Amount, Valuation
from pexreduce.prediction.hazard_quantities import CumulativeHazard, Hazard
from pexreduce.prediction.long_frames import Columns, drawn_as_steps, long_frame, named
from pexreduce.prediction.own_times import AtOwnTime
from pexreduce.prediction.path_quantities import ExpectedTransitions, StateProbability, TimeInState
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.quantiles import Quantiles
from pexreduce.prediction.quantities import TOLERANCE, CumulativeIncidence, Kind, Quantity, Survival
from pexreduce.prediction.reachable import whole_graph
from pexreduce.prediction.sampling import sample_paths
from pexreduce.prediction.source import RateSource
from pexreduce.prediction.standardisation import Arms
from pexreduce.prediction.uncertainty import Uncertainty

_NOT_CONDITIONS = ("by", "contrast", "ci", "tolerance")


class Keywords(TypedDict, total=False):
    """The keywords of every query; `Hazards` describes them."""

    start: float | None
    from_state: State | None
    duration: float
    path: Sequence[State] | None
    by: ColumnNames
    contrast: str | None
    ci: float | None
    extrapolate: bool
    method: str
    tolerance: float


class Hazards:
    """Rates for some subjects, from `HazardModel.predict`, `HazardModel.standardize` or `Expander.to_hazards`.

    Rates are predicted in batches when a query needs them. Each query takes `times` on the forward clock and the
    keywords below, and returns a long frame with the value in `estimate`. `times` may also name a column of `newdata`
    with each subject's own time; averages then have no `time` column.

    Other Parameters
    ----------------
    start : float, optional
        When the subject is known to be in `from_state`; by default the first cut.
    from_state : label, optional
        The state at `start`. By default every state with exits or, with order summaries, every initial state.
    duration : float, default 0
        The time already spent in that state.
    path : list of states, optional
        The states from the first to the current one, where order summaries depend on them.
    by : str or list of str, optional
        Average over the subjects within these columns of `newdata`, which replace `id`. ``[]`` averages over all.
        A `case_weight` column counts. A group's hazard and cumulative hazard are those of its survival curve.
    contrast : {"difference", "ratio"}, optional
        Compare each value of the standardised, or else the last `by`, column with the first, which gets no row.
    ci : float, optional
        Add `lower` and `upper` at this level, from a GLM's covariance or the refits of `bootstrap`. A contrast also
        gets `se` and `p_value`.
    extrapolate : bool, default False
        Hold the edge rates outside the cuts, instead of raising an error.
    method : {"auto", "exact", "product"}, default "auto"
        "product" takes each interval's hazard as one jump at its end, as Aalen-Johansen does; "auto" uses it for
        step-function hazards. Times in steps need no choice here.
    tolerance : float, default 1e-4
        The largest error of a probability, where rates depend on the time in state. Other results are exact.

    Examples
    --------
    >>> expander = px.Expander(cuts=[0, 2], transitions=[(0, 1), (0, 2), (1, 2)])
    >>> hazards = expander.grid().assign(rate=[1.0, 0.5, 1.5]).pipe(expander.to_hazards)
    >>> hazards.transition_probabilities([2], from_state=0)
       id from_state state  time  estimate
    0   0          0     0   2.0  0.049787
    1   0          0     1   2.0  0.099574
    2   0          0     2   2.0  0.850639
    """

    def __init__(
        self,
        spec: Spec,
        source: RateSource,
        profiles: Parts[Profiles],
        uncertainty: Uncertainty | None = None,
        frame_kind: str | None = None,
        arms: Arms | None = None,
    ) -> None:
        if spec.history:
            whole_graph(spec)  # refuses unbounded order summaries at once
        self._spec, self._source, self._profiles, self._uncertainty = spec, source, profiles, uncertainty
        self._frame_kind = frame_kind  # of `newdata`, and so of the results, if not pandas
        self._arms = arms  # if `profiles` hold a copy of the subjects for each

    def __repr__(self) -> str:
        n, arms = sum(self._profiles.gather(len)), self._arms
        who = (
            f"for {counted(n, 'subject')}" if arms is None else f"standardised to {counted(n // len(arms), 'subject')}"
        )
        return f"Hazards {who}: {self._spec.describe()}"

    def hazard(self, times: ArrayLike, **keywords: Unpack[Keywords]) -> pd.DataFrame:
        """Return the rate of each transition for a subject still in its state: ``id, transition, time, estimate``."""
        return self._answer(Hazard, times, keywords)

    def cumulative_hazard(self, times: ArrayLike, **keywords: Unpack[Keywords]) -> pd.DataFrame:
        """Return the integral of `hazard` from `start`: ``id, transition, time, estimate``."""
        return self._answer(CumulativeHazard, times, keywords)

    def survival(self, times: ArrayLike, **keywords: Unpack[Keywords]) -> pd.DataFrame:
        """Return the probability of not having left `from_state`: ``id, time, estimate``."""
        return self._answer(Survival, times, keywords)

    def cif(self, times: ArrayLike, **keywords: Unpack[Keywords]) -> pd.DataFrame:
        """Return the probability that the next exit has happened, by each cause: ``id, cause, time, estimate``."""
        return self._answer(CumulativeIncidence, times, keywords)

    def transition_probabilities(self, times: ArrayLike, **keywords: Unpack[Keywords]) -> pd.DataFrame:
        """Return the probability of being in each state: ``id, from_state, state, time, estimate``."""
        return self._answer(StateProbability, times, keywords)

    def time_in_state(self, times: ArrayLike, **keywords: Unpack[Keywords]) -> pd.DataFrame:
        """Return the expected time in each state since `start`: ``id, from_state, state, time, estimate``."""
        return self._answer(TimeInState, times, keywords)

    def expected_transitions(self, times: ArrayLike, **keywords: Unpack[Keywords]) -> pd.DataFrame:
        """Return the expected number of each transition since `start`: ``id, transition, time, estimate``.

        It needs `from_state` if subjects can begin in several states.
        """
        return self._answer(ExpectedTransitions, times, keywords)

    def expected_value(
        self,
        times: ArrayLike,
        rewards: Mapping[State, Amount] | None = None,
        payments: Mapping[Transition | str, Amount] | None = None,
        discount: Amount = 0.0,
        **keywords: Unpack[Keywords],
    ) -> pd.DataFrame:
        """Return the expected sum of rewards and payments since `start`: ``id, time, estimate``.

        Each amount is a number or names a column of `newdata`. It needs `from_state` if subjects can begin in several
        states.

        Parameters
        ----------
        times : array-like or str
            Where the sum ends, or a column with each subject's own end.
        rewards : dict, optional
            For some states, the amount for each unit of time in them.
        payments : dict, optional
            For some transitions, as ``(from, to)``, the amount each time they happen.
        discount : float or str, default 0
            An amount that comes t units of time after `start` counts ``(1 + discount) ** -t`` times.

        Examples
        --------
        >>> expander = px.Expander(cuts=[0, 10], transitions=[("paying", "default")])
        >>> loans = pd.DataFrame({"loss": [100, 500], "term": [10, 2]})
        >>> hazards = expander.grid(loans).assign(rate=0.1).pipe(expander.to_hazards)
        >>> hazards.expected_value("term", payments={("paying", "default"): "loss"}, discount=0.05).round(1)
           id  time  estimate
        0   0  10.0      52.0
        1   1   2.0      86.5
        """
        valuation = Valuation.read(self._spec, rewards, payments, discount)
        return self._answer(valuation.checked(lambda name: self._extremes(name)[0]), times, keywords)

    def quantile(self, q: ArrayLike = 0.5, **keywords: Unpack[Keywords]) -> pd.DataFrame:
        """Return the time by which each share `q` has left `from_state`: ``id, quantile, estimate``.

        A group's is that of its survival curve. A share that is not reached within the data gives ``inf``, as does a
        limit, and no contrast. With ``extrapolate=True`` the search goes on, at the last rates.

        Examples
        --------
        >>> expander = px.Expander(cuts=[0, 10], transitions=[("alive", "dead")])
        >>> expander.grid().assign(rate=0.1).pipe(expander.to_hazards).quantile([0.5, 0.9]).round(2)
           id  quantile  estimate
        0   0       0.5      6.93
        1   0       0.9       inf
        """
        shares = np.atleast_1d(np.asarray(q))
        if shares.dtype.kind != "f" or shares.ndim > 1 or not len(shares) or not ((shares > 0) & (shares < 1)).all():
            raise DataError(
                f"q must be shares between 0 and 1, such as [0.5], not {listing(shares.ravel()) or 'empty'}."
            )
        condition = self._condition(keywords).single(self._spec, "quantile")
        by, contrast = self._grouping(keywords)
        quantiles = Quantiles.of(self._evaluation(Survival(self._spec, condition, np.zeros(1)), keywords), shares)

        def of_subjects(part: Profiles) -> pd.DataFrame:
            columns = quantiles.per_subject(part)
            _check_paths(part, condition, quantiles.needed(columns["estimate"]))
            return long_frame({"id": part.ids}, {}, shares, columns, "quantile")

        if by is None:
            return in_kind(self._profiles.map(of_subjects).frame(), self._frame_kind)
        groups, columns, last = quantiles.averaged(
            lambda each: Averages.of(each, self._profiles, by, self._arms), contrast
        )
        self._check_paths(condition, lambda part: last)
        return in_kind(long_frame(groups, {}, shares, columns, "quantile"), self._frame_kind)

    def sample(
        self,
        end: float,
        random_state: Any = None,
        *,
        start: float | None = None,
        from_state: State | None = None,
        duration: float = 0.0,
        path: Sequence[State] | None = None,
        extrapolate: bool = False,
    ) -> pd.DataFrame:
        """Draw one path for each subject, censored at `end`, as spells with the covariates of `newdata`.

        It needs `from_state` if subjects can begin in several states.

        Examples
        --------
        >>> expander = px.Expander(cuts=[0, 10], transitions=[("alive", "dead")])
        >>> hazards = expander.grid(pd.DataFrame(index=range(10_000))).assign(rate=0.1).pipe(expander.to_hazards)
        >>> px.transition_summary(hazards.sample(10, random_state=0))["rate"].round(2).item()
        0.1
        """
        if self._arms is not None:
            raise DataError("Standardised hazards are averages. Sample from model.predict(newdata.assign(...)).")
        spec = self._spec
        condition = Condition.of(spec, start, from_state, duration, path, extrapolate).single(
            spec, "sample", prefer_initial=True
        )
        ends = read_times(end, "end")
        if (
            len(ends) > 1
            or ends[0] <= condition.start[0] + condition.lag
            or not len(spec.exits(condition.roots[0].state))
        ):
            raise DataError("sample needs one end after the start, and a from_state that has exits.")
        predictor = Evaluation(self._quantity(StateProbability, condition, ends), self._source).predictor
        return in_kind(
            sample_paths(predictor, local(self._profiles, "sample"), ends[0], random_state), self._frame_kind
        )

    def _ratio(self, times: ArrayLike, keywords: Keywords) -> pd.DataFrame:
        """Divide the first subject's hazards by the second's."""
        at = np.unique(read_times(times))
        evaluation = self._evaluation(self._quantity(Hazard, self._condition(keywords), at), keywords)
        rates = evaluation.replicated(local(self._profiles, "hazard_ratio"), np.arange(2))
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = evaluation.summarise(rates[..., :1] / rates[..., 1:])
        return long_frame(pd.DataFrame(index=[0]), evaluation.quantity.keys, at, named(ratios))

    def _answer(self, kind: Kind, times: ArrayLike, keywords: Keywords) -> pd.DataFrame:
        condition, tolerance = self._condition(keywords), keywords.get("tolerance", TOLERANCE)
        by, contrast = self._grouping(keywords)
        if isinstance(times, str):
            asked, place, quantity = None, None, self._at_own_times(kind, condition, times, tolerance)
        else:
            distinct, order = np.unique(asked := read_times(times), return_inverse=True)
            place = None if np.array_equal(asked, distinct) else order
            quantity = self._quantity(kind, condition, distinct, tolerance)
        evaluation = self._evaluation(quantity, keywords)

        def to_frame(subjects: Columns, columns: dict[str, FloatArray], at: FloatArray | None) -> pd.DataFrame:
            in_order = columns if place is None else {name: values[..., place] for name, values in columns.items()}
            return drawn_as_steps(long_frame(subjects, quantity.keys, at, in_order), evaluation.is_stepped)

        def of_subjects(part: Profiles) -> pd.DataFrame:
            at = part.numbers(times, np.arange(len(part)))[:, None] if isinstance(times, str) else asked
            return to_frame({"id": part.ids}, named(evaluation.per_subject(part)), at)

        if by is None:
            return in_kind(self._profiles.map(of_subjects).frame(), self._frame_kind)
        averages = Averages.of(evaluation, self._profiles, by, self._arms)
        return in_kind(to_frame(*averages.results(contrast), asked), self._frame_kind)

    def _grouping(self, keywords: Keywords) -> tuple[list[str] | None, Contrast | None]:
        """Return the columns to average within, or None for each subject's own results, and any contrast."""
        by, arms = column_names(keywords.get("by")), self._arms
        if arms is None:
            return None if keywords.get("by") is None else by, Contrast.named(keywords.get("contrast"), by)
        if keywords.get("contrast") is not None and (not arms.shown or arms.values[arms.shown[-1]].nunique(False) < 2):
            raise DataError("contrast= compares the values of the last standardised column. List two or more.")
        return by, Contrast.named(keywords.get("contrast"), arms.shown)

    def _condition(self, keywords: Keywords) -> Condition:
        if unknown := set(keywords) - set(Keywords.__annotations__):
            raise TypeError(f"Unknown keywords {sorted(unknown)}. Queries take {list(Keywords.__annotations__)}.")
        own: dict[str, Any] = {name: value for name, value in keywords.items() if name not in _NOT_CONDITIONS}
        return Condition.of(self._spec, **own)

    def _evaluation(self, quantity: Quantity, keywords: Keywords) -> Evaluation:
        return Evaluation(quantity, self._source, self._uncertainty, keywords.get("ci"))

    def _quantity(self, kind: Kind, condition: Condition, times: FloatArray, tolerance: float = TOLERANCE) -> Quantity:
        """Return the quantity at sorted times, if the rates and the covariates reach that far."""
        quantity = self._within_reach(kind, condition, times, tolerance)
        last = min(times[-1], condition.start[0] + quantity.times[-1])
        self._check_paths(condition, lambda part: last)
        return quantity

    def _at_own_times(self, kind: Kind, condition: Condition, column: str, tolerance: float) -> Quantity:
        both = self._within_reach(kind, condition, np.array(self._extremes(column)), tolerance)
        self._check_paths(condition, lambda part: part.numbers(column, np.arange(len(part))))
        return AtOwnTime.like(replace(both, elapsed=both.elapsed[1:]), column, condition.start[0])

    def _within_reach(self, kind: Kind, condition: Condition, times: FloatArray, tolerance: float) -> Quantity:
        """Count sorted times from the start, and check that the rates reach that far."""
        spec, start, steps = self._spec, condition.start[0], self._spec.steps
        condition = kind.narrow(condition, spec)
        elapsed: FloatArray = snap_to(times, condition.start) - start
        if elapsed[0] < (-steps.slack * steps.size if steps else 0):
            raise DataError(
                f"Time {times[0]:g} lies before the start, {start:g}. Times count from the origin: ask for later "
                "ones, or set start=."
            )
        quantity = kind.of(spec, condition, elapsed.clip(min=0), tolerance)
        condition.check_reach(spec, quantity.times)
        return quantity

    def _check_paths(self, condition: Condition, ends: Callable[[Profiles], FloatArray | float]) -> None:
        if self._has_paths and not condition.extrapolate:
            self._profiles.gather(lambda part: _check_paths(part, condition, ends(part)))

    def _extremes(self, column: str) -> tuple[float, float]:
        least, greatest = zip(*self._profiles.gather(lambda part: part.extremes(column)), strict=True)
        return min(least), max(greatest)

    @cached
    def _has_paths(self) -> bool:
        return any(self._profiles.gather(lambda profiles: profiles.subject is not None))


def _check_paths(profiles: Profiles, condition: Condition, end: FloatArray | float) -> None:
    """Refuse covariate paths that do not last from the start to this end, or to each subject's own."""
    first = condition.start[0] + condition.lag
    if not condition.extrapolate and (short := profiles.uncovered(first, end)).any():
        raise broken_rule(
            f"Covariate paths do not cover time {first:g} to {np.broadcast_to(end, len(short))[short].max():g}",
            profiles.ids[short],
            "Extend them, or pass extrapolate=True to carry the nearest values on.",
        )
