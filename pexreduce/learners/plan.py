"""Which learner fits which transitions, on which features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import Parts
from pexreduce.core.covariates import Covariate, cast_covariates
from pexreduce.core.features import check_values
from pexreduce.core.spec import Spec
from pexreduce.errors import DataError, listing, warn
from pexreduce.learners.base import Learner, Task
from pexreduce.learners.boosting import LightGBM
from pexreduce.learners.crude_start import CrudeRates
from pexreduce.learners.separate import Constant, Separate
from pexreduce.learners.typical import NewLevels, Unseen, mixtures, with_unseen
from pexreduce.learners.wrappers.regressor import Regressor
from pexreduce.prediction.profiles import Profiles
from pexreduce.prediction.source import RateSource
from pexreduce.table.cohort import Cohort
from pexreduce.table.excess_events import expected_background
from pexreduce.table.windows import with_windows

_TURNS = 3
_MANY_PAIRS = 50_000


@dataclass(frozen=True)
class Assignment:
    """A learner with its features, for one transition as the user named it, or for all."""

    transition: Any
    learner: Learner
    features: tuple[str, ...]

    def transitions(self, spec: Spec) -> list[int]:
        """Return the positions of its transitions."""
        return (
            list(range(len(spec.transitions)))
            if self.transition is None
            else [spec.transition_position(self.transition)]
        )


@dataclass(frozen=True)
class Plan:
    """The arguments of `HazardModel`, checked against the columns of the spells."""

    assignments: list[Assignment]
    stacked: bool | Literal["auto"]
    typical: Mapping[str, Any] = field(default_factory=dict)  # the covariates of the typical subject
    at_prediction: Mapping[str, Covariate] = field(default_factory=dict)  # those that `unseen` gives another rule

    @classmethod
    def of(
        cls, learner: Any, features: Any, stacked: Any, covariates: Sequence[str], summaries: Sequence[str]
    ) -> "Plan":
        """Read the arguments."""
        if stacked not in (True, False, "auto") or (stacked is True and isinstance(learner, Mapping)):
            raise DataError(
                f"stacked={stacked!r} does not apply. Use True, False or 'auto'; with a learner for each transition, "
                "not True."
            )
        learners = {
            key: _as_learner(each)
            for key, each in (learner if isinstance(learner, Mapping) else {None: learner}).items()
        }
        return cls(
            [
                Assignment(key, each, tuple(each.choose_features(covariates, summaries, features)))
                for key, each in learners.items()
            ],
            stacked,
        )

    @property
    def features(self) -> list[str]:
        """The columns that any learner uses."""
        return list(dict.fromkeys(name for each in self.assignments for name in each.features))

    def thresholds(self, ranges: Mapping[str, tuple[float, float]]) -> dict[str, list[float]]:
        """List, by clock, the times at which any learner needs a cut."""
        found = [each.learner.thresholds(each.features, ranges) for each in self.assignments]
        return {clock: [time for own in found for time in own.get(clock, ())] for clock in ranges}

    def adapt(self, spec: Spec) -> Spec:
        """Mark the columns that only random effects use, and check that each transition has one learner."""
        positions = [position for each in self.assignments for position in each.transitions(spec)]
        if odd := [label for position, label in enumerate(spec.labels) if positions.count(position) != 1]:
            raise DataError(
                f"Each transition needs one learner, unlike {listing(odd)}. Give the mapping a key for each of "
                f"{listing(spec.labels, 30)}."
            )
        strict = {
            name
            for each in self.assignments
            for name in set(each.features) - set(each.learner.grouping_features(each.features))
        }
        covariates = dict(spec.covariates) | (
            {"id": Covariate(np.dtype(object), False)} if "id" in self.features else {}
        )
        return replace(
            spec,
            covariates={
                name: replace(each, is_grouping=name in self.features and name not in strict)
                for name, each in covariates.items()
            },
        )

    def expecting(self, unseen: Unseen, spec: Spec, cohorts: Parts[Cohort], typical: Mapping[str, Any]) -> "Plan":
        """Decide what becomes of values that these data do not have."""
        names = [name for name in self.features if name in typical and name not in spec.background.values()]
        covariates = {name: spec.covariates[name] for name in names}
        return replace(self, typical=typical, at_prediction=with_unseen(unseen, covariates, cohorts, typical))

    def predicting(self, spec: Spec) -> Spec:
        """Return the spec that reads new data for predictions."""
        return replace(spec, covariates={**spec.covariates, **self.at_prediction}) if self.at_prediction else spec

    def fit(self, spec: Spec, cohorts: Parts[Cohort]) -> Separate:
        """Fit all transitions."""
        cohorts = cohorts.map(partial(self.checked, spec=spec)).keep()
        _check_background(spec, cohorts)
        task, crude = self._first_task(spec, cohorts)
        events, exposure = task.totals.sum(axis=2)
        fits: dict[int, RateSource] = {}
        # Competing exits share their exposure, so where that is not exact, separate learners take turns too.
        take_turns = len(self.assignments) > 1 and not spec.is_exact
        for each in self.assignments * (_TURNS if take_turns else 1):
            transitions = [
                k
                for k in each.transitions(spec)
                if events[k] or (exposure[k] and events.any() and each.learner.fits_eventless_transitions)
            ]
            if transitions:
                own = replace(task, transitions=tuple(transitions), features=each.features)
                if take_turns:
                    rivals = {
                        k: fits[k] if k in fits and fits[k].jump_times is None else crude for k in task.transitions
                    }
                    own = replace(own, rivals=Separate(rivals), is_last=each is self.assignments[-1])
                fitted = each.learner.fit_observed(own)
                fits |= fitted.fits if isinstance(fitted, Separate) else dict.fromkeys(transitions, fitted)
        jump_times = Separate(fits).jump_times
        size = spec.n_cells if jump_times is None else len(jump_times)
        open_names = [name for name, each in self.at_prediction.items() if each.takes_new]
        return Separate(
            {k: fits.get(k) or Constant(0.0 if exposure[k] else np.nan, size) for k in range(len(events))},
            task.totals / task.mean_weight,
            NewLevels(mixtures(spec, task.cohorts, open_names)) if open_names else None,
        )

    def _first_task(self, spec: Spec, cohorts: Parts[Cohort]) -> tuple[Task, RateSource]:
        """Return the task of all transitions, with the exposure that crude rates expect, and those rates."""
        task = Task(spec, cohorts, tuple(range(len(spec.transitions))), (), self.stacked, np.empty(0))
        if spec.is_exact:
            return task.with_cohorts(cohorts), Constant(np.nan, spec.n_cells)
        if spec.at_visits:
            crude = CrudeRates.at_visits(spec, cohorts)
            is_large = sum(cohorts.gather(len)) > _MANY_PAIRS  # these spells only say where to begin
            return replace(task, visits=cohorts).given_visits(crude, condensed=is_large)[0], crude
        task = task.with_cohorts(cohorts.map(with_windows))
        return task.given(crude := CrudeRates.of(task))[0], crude

    def checked(self, cohort: Cohort, spec: Spec) -> Cohort:
        """Drop the spells of weight 0, and refuse values that a learner would misread."""
        cohort = cohort.take(cohort.weights > 0)
        for each in self.assignments:
            is_at_risk = np.isin(cohort.state, spec.sources[each.transitions(spec)])
            own = cohort if cohort.seen is not None else cohort.take(is_at_risk)  # between visits, any state may be
            check_values(
                own.covariates[list(each.features)],
                spec.covariates,
                own.row_ids,
                each.learner.accepts_missing,
            )
        return cohort

    def encode(self, profiles: Profiles, spec: Spec) -> Profiles:
        """Attach the checked features of new subjects."""
        known = {name: each for name, each in spec.given_covariates.items() if name not in spec.history}
        known |= self.at_prediction
        features: pd.DataFrame = cast_covariates(profiles.frame, known, profiles.row_ids)
        for each in self.assignments:
            own = [name for name in each.features if name in features]
            used = features if len(own) == features.shape[1] else features[own]
            check_values(used, known, profiles.row_ids, each.learner.accepts_missing)
        if spec.lexis:
            features = spec.lexis.with_inputs(features, profiles.frame, profiles.row_ids)
        return profiles.with_features(features)


def _check_background(spec: Spec, cohorts: Parts[Cohort]) -> None:
    """Warn of a background that expects far more events than there are, and refuse one in another unit."""
    for transition, name in spec.background.items():
        expected = sum(cohorts.gather(partial(expected_background, transition=transition)))
        observed = np.sum(cohorts.gather(Cohort.event_totals), axis=0)[transition]
        message = (
            f"The background {name!r} alone expects {expected:,.4g} events of {spec.labels[transition]}, and there "
            f"are {observed:,.4g}. An excess cannot be negative. Give rates per unit of the spells' time."
        )
        if expected > 10 * (observed + 3):
            raise DataError(message)
        if expected > 2 * observed:
            warn(message)


def _as_learner(learner: Any) -> Learner:
    if learner is None or isinstance(learner, Learner):
        return learner or LightGBM()
    if isinstance(learner, str | type) or not hasattr(learner, "fit"):
        raise DataError(
            f"{learner!r} is not a learner. Use px.GLM(formula), px.LightGBM(), or an instance of a scikit-learn "
            "regressor."
        )
    final = learner[-1] if hasattr(learner, "steps") else learner
    if type(final).__module__.partition(".")[0] in ("sksurv", "lifelines"):
        raise DataError(f"{type(final).__name__} is a survival model. Wrap it: px.SingleEvent(estimator).")
    return Regressor(learner)
