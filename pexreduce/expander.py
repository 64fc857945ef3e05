"""Spells to the Poisson table, and predicted rates back to hazards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from pexreduce._runtime.boundary import any_frame, in_kind, kind_of, to_pandas
from pexreduce._runtime.frames import column_names
from pexreduce._runtime.parts import Parts, local
from pexreduce._runtime.threads import progress
from pexreduce.core.lexis import Lexis
from pexreduce.core.lookups import lookup_frames
from pexreduce.core.observation import Moves
from pexreduce.core.scales import Scale
from pexreduce.core.spec import Spec
from pexreduce.core.stays import SPELL_COLUMNS, Stays
from pexreduce.core.types import Clock, FloatArray, State, Transition
from pexreduce.errors import DataError
from pexreduce.history import Summary
from pexreduce.panel.encoding_visits import freeze_visits
from pexreduce.panel.visits import Visits
from pexreduce.prediction.given_rates import read_grid
from pexreduce.prediction.grid import build_grid
from pexreduce.prediction.hazards import Hazards
from pexreduce.prediction.uncertainty import check_level
from pexreduce.readers.check_spells import check_spells
from pexreduce.storage.archive import Saving
from pexreduce.table.cohort import Cohort
from pexreduce.table.encode import encode
from pexreduce.table.expansion import build_stack, build_table
from pexreduce.table.freeze import freeze
from pexreduce.table.layout import Layout, Thresholds
from pexreduce.table.splitting import read_lexis, with_lexis
from pexreduce.table.totals import person_time


class Expander(Saving, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[misc,call-arg]
    """Split spells at cuts, and stack each piece once for every exit from its state.

    `fit` freezes the states, transitions, cuts and category levels, so that they replay on any new data.

    Parameters
    ----------
    cuts : int, "events" or array-like, default 60
        The largest number of intervals, cut at quantiles of the event times with long ones subdivided; a cut at every
        event; or the boundaries, first and last included. Intervals are ``(left, right]``.
    clock : {"forward", "reset", "both"}, default "forward"
        Whether `cuts` divide the time since the origin or the time in the current state. With "both", `cuts` divide
        the first and `duration_cuts` the second.
    duration_cuts : int, "events" or array-like, optional
        Like `cuts`; 12 by default.
    transitions : list of (from, to), optional
        By default, those observed.
    history : mapping from str to summary, optional
        Columns to compute from the path so far; see `pexreduce.history`.
    step : float or "auto", default "auto"
        The step in which times were recorded, such as 1 for whole years, or 0 for exact times. "auto" finds it, and
        uses it where that changes the results.
    moves : {"auto", "one", "any"}, default "auto"
        Whether a subject makes at most one move in a step, as in snapshots, or any number, as in a rounded log.
    scales : mapping from str to Scale, optional
        Further time scales, such as attained age, as columns of the table.
    lookups : list of DataFrame, optional
        Tables keyed by scales and covariates, such as a life table. Their other columns join the table, which is split
        exactly at their edges. A key on a scale is the left edge of a band, and the last band has no end. A missing key
        or value raises an error.

    Attributes
    ----------
    cuts_, duration_cuts_ : ndarray
        The fitted boundaries.
    states_, transitions_ : list
        The fitted states and (from, to) pairs.
    step_ : float
        The step in use, or 0 for exact times.
    moves_ : {"one", "any"}
        The moves in a step; "any" for exact times.

    Examples
    --------
    >>> spells = px.from_competing_risks(pd.DataFrame({"t": [7, 4], "cause": [1, 0]}), time="t", event="cause")
    >>> px.Expander(cuts=[0, 5, 10]).fit_transform(spells)[["id", "transition", "time", "exposure", "event"]]
       id transition  time  exposure  event
    0   0       0->1   2.5       5.0      0
    1   0       0->1   7.5       2.0      1
    2   1       0->1   2.5       4.0      0
    """

    def __init__(
        self,
        cuts: Any = 60,
        clock: Clock = "forward",
        duration_cuts: Any = None,
        transitions: Any = None,
        history: Mapping[str, Summary] | None = None,
        step: float | Literal["auto"] = "auto",
        moves: Moves | Literal["auto"] = "auto",
        scales: Mapping[str, Scale] | None = None,
        lookups: Sequence[pd.DataFrame] | None = None,
    ) -> None:
        self.cuts = cuts
        self.clock = clock
        self.duration_cuts = duration_cuts
        self.transitions = transitions
        self.history = history
        self.step = step
        self.moves = moves
        self.scales = scales
        self.lookups = lookups

    @any_frame
    def fit(self, spells: pd.DataFrame, y: None = None) -> Self:
        """Freeze the spec from spells, in a pandas or Dask frame. `y` is ignored."""
        stays = check_spells(spells, self.transitions)
        return self._freeze_table(stays, spells)

    @any_frame
    def transform(self, spells: pd.DataFrame) -> pd.DataFrame:
        """Return the table: one row for each piece of a spell and each exit from its state."""
        return self._encode(spells).map(build_table).frame()

    @any_frame
    def fit_transform(self, spells: pd.DataFrame, y: None = None) -> pd.DataFrame:
        """Freeze the spec from spells, and return their table. `y` is ignored."""
        return self._fit_encode(spells).map(build_table).frame()

    def batches(self, spells: pd.DataFrame, rows: int = 1_000_000) -> Iterator[pd.DataFrame]:
        """Yield the table in parts of whole subjects, with about `rows` rows each.

        Examples
        --------
        >>> spells = px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start")
        >>> expander = px.Expander(cuts=20).fit(spells)
        >>> sum(int(table["event"].sum()) for table in expander.batches(spells, rows=200))
        75
        """
        if rows < 1:
            raise DataError(f"rows={rows!r} must be 1 or more.")
        cohort, kind = local(self._encode(to_pandas(spells)), "Expander.batches"), kind_of(spells)
        batches = cohort.batches(rows, cohort.count_rows())
        return (in_kind(build_table(cohort.take(batch)), kind) for batch in progress(batches, "Expanding"))

    @any_frame
    def person_time(
        self,
        spells: pd.DataFrame,
        by: Sequence[str] | str = ("interval",),
        *,
        expected: str | None = None,
        ci: float = 0.95,
    ) -> pd.DataFrame:
        """Sum `event` and `exposure` by transition and other columns of the table, without building it.

        Case weights multiply both. A Poisson model of these columns has the same fit on the sums as on the table.

        Parameters
        ----------
        spells : DataFrame
            From any reader, in a pandas or Dask frame.
        by : str or list of str, default "interval"
            Columns of the table. A scale is summed by band, between its cuts or else the keys of its lookups, and shown
            by the middle of each.
        expected : str, optional
            A looked-up column or a covariate with reference rates, per unit of time. It adds the `expected` events, the
            `ratio` of observed to expected (the SMR or SIR), and its exact Poisson limits `lower` and `upper`. Case
            weights that are not whole numbers count by their effective size.
        ci : float, default 0.95
            The level of those limits.

        Examples
        --------
        >>> spells = px.from_competing_risks(px.datasets.load_heart(), time="stop", event="event", entry="start")
        >>> px.Expander().fit(spells).person_time(spells, by="transplant")[["transplant", "event", "exposure"]]
           transplant  event  exposure
        0           0     30    5955.5
        1           1     45   25998.5
        """
        check_level(ci)
        return person_time(self._encode(spells), self._fitted_spec(), column_names(by), expected, ci)

    @any_frame
    def grid(self, newdata: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the rows to predict rates for: every subject, transition, interval and reachable order summary.

        `exposure` is 1 and `offset` 0, so a predicted count is a rate. Without `newdata` there is one subject.
        With scales or lookups, each subject's time is split as in the table, into rows with a `start` and a `stop`.
        """
        spec = self._usable_spec()
        if not hasattr(self, "spec_") and (lexis := self._read_lexis(newdata)):
            spec = with_lexis(spec, lexis)
        return build_grid(spec, newdata)

    def to_hazards(self, grid: pd.DataFrame) -> Hazards:
        """Read the `rate` column of a grid, in any row order.

        Examples
        --------
        >>> expander = px.Expander(cuts=[0, 10], transitions=[("alive", "dead")])
        >>> expander.grid().assign(rate=0.1).pipe(expander.to_hazards).survival([10])
           id  time  estimate
        0   0  10.0  0.367879
        """
        spec = self._usable_spec()
        is_split = bool(spec.lexis if hasattr(self, "spec_") else self.scales or lookup_frames(self.lookups))
        return Hazards(*read_grid(spec, to_pandas(grid), is_split), frame_kind=kind_of(grid))

    @property
    def cuts_(self) -> FloatArray:
        """The fitted boundaries."""
        return self._fitted_spec().cuts.copy()

    @property
    def duration_cuts_(self) -> FloatArray | None:
        """The fitted boundaries of the duration, with both clocks."""
        axes = self._fitted_spec().axes
        return axes[1].cuts.copy() if len(axes) > 1 else None

    @property
    def states_(self) -> list[State]:
        """The fitted states."""
        return list(self._fitted_spec().states)

    @property
    def transitions_(self) -> list[Transition]:
        """The fitted (from, to) pairs."""
        return list(self._fitted_spec().transitions)

    @property
    def step_(self) -> float:
        """The step in use, or 0 for exact times."""
        steps = self._fitted_spec().steps
        return steps.size if steps else 0.0

    @property
    def moves_(self) -> Moves:
        """The moves that a subject can make in a step."""
        steps = self._fitted_spec().steps
        return steps.moves if steps else "any"

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        settings: str = super().__repr__(N_CHAR_MAX)
        return f"{settings}\n  {self.spec_.describe()}" if hasattr(self, "spec_") else settings

    @property
    def _layout(self) -> Layout:
        return Layout(
            self.cuts, self.clock, self.duration_cuts, self.transitions, self.history or {}, self.step, self.moves
        )

    def _freeze(self, stays: Parts[Stays], thresholds: Thresholds | None = None) -> Self:
        self.spec_: Spec = freeze(stays, replace(self._layout, thresholds=thresholds))
        return self

    def _freeze_table(self, stays: Parts[Stays], spells: pd.DataFrame) -> Self:
        lexis = self._read_lexis(spells)
        self._freeze(stays)
        if lexis:
            self.spec_ = with_lexis(self.spec_, lexis, stays)
        return self

    def _read_lexis(self, frame: pd.DataFrame | None) -> Lexis | None:
        covariates = [name for name in getattr(frame, "columns", ()) if name not in SPELL_COLUMNS]
        return read_lexis(self.scales, self.lookups, covariates, list(self.history or ()))

    def _freeze_visits(self, visits: Parts[Visits], thresholds: Thresholds) -> Self:
        self.spec_ = freeze_visits(visits, replace(self._layout, thresholds=thresholds))
        return self

    def _fit_encode(self, spells: pd.DataFrame) -> Parts[Cohort]:
        stays = check_spells(spells, self.transitions).keep()
        return encode(stays, self._freeze_table(stays, spells).spec_, for_table=True)

    def _encode(self, spells: pd.DataFrame) -> Parts[Cohort]:
        spec = self._fitted_spec()
        return encode(check_spells(spells, spec.transitions), spec, for_table=True)

    def _fitted_spec(self) -> Spec:
        if not hasattr(self, "spec_"):
            raise NotFittedError("This Expander is not fitted. Call fit(spells) first.")
        return self.spec_

    def _usable_spec(self) -> Spec:
        stated = None if hasattr(self, "spec_") else self._layout.stated_spec()
        return stated or self._fitted_spec()


@any_frame
def expand(spells: pd.DataFrame, **options: Any) -> pd.DataFrame:
    """Expand spells into the Poisson table in one call.

    Parameters
    ----------
    spells : DataFrame
        From any reader, in a pandas or Dask frame.
    **options
        The arguments of `Expander`.

    Returns
    -------
    DataFrame
        The table.

    Examples
    --------
    >>> spells = px.from_competing_risks(pd.DataFrame({"t": [7, 4, 9], "cause": [1, 2, 0]}), time="t", event="cause")
    >>> spells.pipe(px.expand, cuts=[0, 5, 10]).groupby("transition", observed=True)["exposure"].sum().to_dict()
    {'0->1': 20.0, '0->2': 20.0}
    """
    return Expander(**options).fit_transform(spells)


@any_frame
def stack(
    spells: pd.DataFrame,
    *,
    clock: Clock = "forward",
    transitions: Any = None,
    history: Mapping[str, Summary] | None = None,
) -> pd.DataFrame:
    """Repeat each spell for every exit from its state, without cutting time: the data of Cox models and forests.

    Parameters
    ----------
    spells : DataFrame
        From any reader, in a pandas or Dask frame.
    clock : {"forward", "reset"}, default "forward"
        The clock of `start` and `stop`.
    transitions, history : optional
        As in `Expander`.

    Returns
    -------
    DataFrame
        The table's columns, without intervals.

    Examples
    --------
    >>> data = pd.DataFrame({"t": [7, 4], "cause": [1, 2]})
    >>> spells = px.from_competing_risks(data, time="t", event="cause", censored=[])
    >>> px.stack(spells)[["id", "transition", "start", "stop", "event"]]
       id transition  start  stop  event
    0   0       0->1    0.0   7.0      1
    1   1       0->1    0.0   4.0      0
    2   0       0->2    0.0   7.0      0
    3   1       0->2    0.0   4.0      1
    """
    if clock == "both":
        raise DataError("Uncut data have one clock. Use clock='forward' or 'reset'.")
    return Expander(1, clock, None, transitions, history, step=0)._fit_encode(spells).map(build_stack).frame()
