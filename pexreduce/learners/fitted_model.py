"""What a fit leaves behind, and all that the rest of the package may ask of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.boundary import kind_of, to_pandas
from pexreduce._runtime.parts import Parts, by_subject
from pexreduce.core.lookups import lookup_frames
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.learners.plan import Plan
from pexreduce.learners.separate import Constant, Separate
from pexreduce.panel.encoding_visits import encode_visits
from pexreduce.panel.following_up import as_mixture, last_states, smooth_visits
from pexreduce.panel.visits import Visits, check_visits, is_panel
from pexreduce.prediction.background import TotalRates, background_apart, without_background
from pexreduce.prediction.forecast import Forecaster
from pexreduce.prediction.hazards import Hazards
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.scoring import Fit, measure_fit
from pexreduce.prediction.source import hold_known
from pexreduce.prediction.standardisation import Arms
from pexreduce.prediction.uncertainty import Bootstrap, DeltaMethod, Uncertainty
from pexreduce.prediction.unseen_events import UnseenEvents
from pexreduce.readers.check_spells import check_spells
from pexreduce.table.cohort import Cohort
from pexreduce.table.encode import encode, encode_whole
from pexreduce.table.windows import expected_cohort


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A fitted `HazardModel` as plain data: its `fitted_`."""

    spec: Spec
    plan: Plan  # the learners' settings and features
    source: Separate  # the fit of each transition
    refits: Sequence[Separate] = ()  # to resampled subjects

    @property
    def uncertainty(self) -> Uncertainty | None:
        """Where intervals come from: refits or else, if every fit knows its errors, the delta method."""
        fits = self.source.linearisations
        unseen = UnseenEvents(fits, self.source.totals)
        if self.refits:
            return Bootstrap(self.refits, unseen)
        return DeltaMethod(fits, unseen) if len(fits) == len(self.source.distinct) > 0 else None

    @property
    def has_intervals(self) -> bool:
        """Whether queries take `ci=`."""
        return self.uncertainty is not None

    @property
    def inputs(self) -> list[str]:
        """The columns that new subjects need, or may have."""
        spec = self.spec
        given = [name for name in spec.given_covariates if name not in spec.history]
        return list(dict.fromkeys([*given, *(spec.lexis.inputs if spec.lexis else ())]))

    @property
    def refit_plan(self) -> Plan:
        """The plan for samples of the same subjects, which keeps such choices as knots and numbers of rounds."""
        fits = self.source.fits
        tuned = [
            replace(each, learner=each.learner.for_refits([fits[k] for k in each.transitions(self.spec)]))
            for each in self.plan.assignments
        ]
        return replace(self.plan, assignments=tuned)

    def under(self, lookups: Any, background: str) -> "FittedModel":
        """Return the model with other lookups, and with its background added, apart or left out."""
        if background not in ("total", "crude", "net"):
            raise DataError(f"background={background!r} is unknown. Use 'total', 'crude' or 'net'.")
        if background != "total" and not self.spec.background:
            raise DataError(f"background={background!r} needs a model fitted with HazardModel(background=).")
        spec = without_background(self.spec, self.plan.features) if background == "net" else self.spec
        if frames := lookup_frames(lookups):
            if spec.lexis is None:
                raise DataError("These rates use nothing that is looked up, so lookups= would change nothing.")
            spec = replace(spec, lexis=spec.lexis.with_scenario(frames))
        if background != "crude":
            return self if spec is self.spec else replace(self, spec=spec)
        spec = background_apart(spec)

        def widened(source: Separate) -> Separate:
            assert source.totals is not None
            totals = np.pad(source.totals, [(0, 0), (0, len(spec.background)), (0, 0)])
            fits = {**source.fits, **dict.fromkeys(spec.background, Constant(0.0, spec.n_cells))}
            return replace(source, fits=fits, totals=totals)

        return replace(self, spec=spec, source=widened(self.source), refits=[*map(widened, self.refits)])

    def hazards(self, newdata: pd.DataFrame | None, arms: Arms | None = None) -> Hazards:
        """Return the hazards of the subjects in `newdata`, or those standardised to them."""
        parts = by_subject(pd.DataFrame(index=[0]) if newdata is None else to_pandas(newdata), "id")
        given = parts.map(Profiles.of) if arms is None else arms.profiles(parts, self.inputs)
        profiles = given.map(partial(self.plan.encode, spec=self.spec)).keep()
        source = self.source

        def checked_size(part: Profiles) -> int:
            source.check_profiles(part.features)
            return len(part)

        if not sum(profiles.gather(checked_size)):
            raise DataError("newdata has no rows. Give one for each subject to predict for.")
        return Hazards(self.spec, source, profiles, self.uncertainty, kind_of(newdata), arms)

    def hazard_ratio(self, pair: pd.DataFrame, times: ArrayLike, **keywords: Any) -> pd.DataFrame:
        """Divide the hazards of the first of two subjects by those of the second."""
        return self.hazards(pair)._ratio(times, keywords)  # type: ignore[arg-type]

    def forecaster(self, horizons: FloatArray | str, **options: Any) -> Forecaster:
        """Prepare forecasts, for any checked spells."""
        return Forecaster(
            self.spec, self.source, self.uncertainty, partial(self.plan.encode, spec=self.spec), horizons, **options
        )

    def measure(self, spells: pd.DataFrame) -> Parts[Fit]:
        """Compare spells with the rates: their log-likelihood, and observed and expected events."""
        spec, plan = self.plan.predicting(self.spec), self.plan
        source = TotalRates(spec, self.source) if spec.background else self.source
        if is_panel(spells):
            cohorts = replace(self, spec=spec).cohorts(spells)
            return cohorts.map(lambda cohort: measure_fit(plan.checked(cohort, spec), source))
        return check_spells(spells, spec.transitions).map(
            lambda stays: measure_fit(plan.checked(encode_whole(stays, spec), spec), source)
        )

    def cohorts(self, spells: pd.DataFrame) -> Parts[Cohort]:
        """Encode spells or panel data as the fit did."""
        spec = self.spec
        if is_panel(spells):
            refuse_at_visits(spec.lexis, spec.background)
            return check_visits(spells, spec.transitions).map(lambda visits: encode_visits(visits.pairs, spec))
        return encode(check_spells(spells, spec.transitions), spec)

    def expected_cohorts(self, spells: pd.DataFrame) -> Parts[Cohort]:
        """Encode them with the events and the exposure that the fit expects, where these were not seen exactly."""
        spec, plan, rates = self.spec, self.plan, self._held_rates

        def expected(cohort: Cohort) -> Cohort:
            cohort = plan.checked(cohort, spec)
            if cohort.seen is None:
                return expected_cohort(cohort, rates)
            pieces, _, smoothed = smooth_visits(cohort, rates)
            return pieces.expected(smoothed)

        return self.cohorts(spells).map(expected).keep()

    def last_states(self, visits: pd.DataFrame, columns: Sequence[str], weighted: bool) -> tuple[Parts[Stays], bool]:
        """Return where panel data leave each subject, and whether anybody's state is open.

        If so, each possible state is a subject of its own, with its probability as a weight.
        """
        refuse_at_visits(self.spec.lexis, self.spec.background)
        checked = check_visits(visits, self.spec.transitions).map(partial(Visits.with_covariates, names=columns))
        parts = checked.map(partial(last_states, spec=self.plan.predicting(self.spec), rates=self._held_rates)).keep()
        if not any(parts.gather(lambda part: len(part[0]) > len(part[0].ids))):
            return parts.map(itemgetter(0)), False
        return parts.map(lambda part: as_mixture(*part, weighted)), True

    def _held_rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        return hold_known(self.spec, self.source.rates(profiles, transitions))


def refuse_at_visits(lexis: Any, background: Any) -> None:
    """Refuse what needs to know when each spell is at risk."""
    if lexis or background:
        raise DataError(
            "Scales, lookups and background= need spells, and these are panel data. Give such values as covariates at "
            "each visit, or use age as the time."
        )
