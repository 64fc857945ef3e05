"""A fitted GLM as a source of rates and of draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from pexreduce._runtime.caching import cached
from pexreduce._runtime.frames import side_by_side
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import listing, warn
from pexreduce.prediction.source import NUDGE, RateSource
from pexreduce.regression.blocks import with_transition
from pexreduce.regression.design import Design
from pexreduce.regression.encoders import Levels
from pexreduce.regression.estimate import Estimate

_MOST_DRAWS = 1000  # more coefficients than these are nudged in random directions
_FRAILTY_DRAWS = 500


@dataclass(frozen=True, eq=False)
class FittedGLM(RateSource):
    """One stacked estimate, or one for each transition."""

    estimates: Sequence[Estimate]
    robust: FloatArray | None  # the cluster-robust covariance of all their coefficients together
    ranges: dict[str, tuple[float, float]]  # of the numeric covariates
    mean_weight: float
    joint: FloatArray | None = None  # the model's covariance of all coefficients, if the estimates are not independent
    sample: dict[int, pd.DataFrame] = field(default_factory=dict)  # by state, covariates on which to compare designs

    @cached
    def spans(self) -> list[slice]:
        """Where each estimate's coefficients lie among all."""
        ends = np.cumsum([len(each.design) for each in self.estimates])
        return [slice(end - len(each.design), end) for each, end in zip(self.estimates, ends, strict=True)]

    def covariance(self, number: int) -> FloatArray:
        """Return the covariance of one estimate's coefficients."""
        return self.full_covariance[self.spans[number], self.spans[number]]

    @cached
    def full_covariance(self) -> FloatArray:
        """The covariance of all coefficients, robust if that was asked for."""
        if self.robust is not None:
            return self.robust
        return block_diag(*(each.covariance for each in self.estimates)) if self.joint is None else self.joint

    @property
    def n_draws(self) -> int:
        """The number of draws of the coefficients."""
        return len(self._errors)

    @property
    def boundary_draws(self) -> BoolArray:
        """These come first."""
        return np.arange(self.n_draws) < len(self._lifts)

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Return the estimated rates."""
        return self._rates(profiles, transitions, None)[:, :, 0]

    def rate_draws(self, profiles: pd.DataFrame, transitions: Sequence[int], draws: range) -> FloatArray:
        """Return the rates with the coefficients nudged."""
        return self._rates(profiles, transitions, draws)

    def check_profiles(self, profiles: pd.DataFrame) -> None:
        """Say which levels of a random effect are new. New subjects are what users expect."""
        encoders = [
            each
            for estimate in self.estimates
            for each in estimate.design.encoders.values()
            if isinstance(each, Levels) and each.factor.is_penalised
        ]
        for name in {each.factor.variables[0] for each in encoders} & set(profiles) - {"id"}:
            is_new = np.all([each.codes(profiles) < 0 for each in encoders if each.factor.variables[0] == name], axis=0)
            if is_new.any():
                warn(
                    f"Column {name!r} has levels that the fit never saw ({listing(profiles[name][is_new])}). Their "
                    "random effect is 0."
                )

    def _rates(self, profiles: pd.DataFrame, transitions: Sequence[int], draws: range | None) -> FloatArray:
        n_cells = self.estimates[0].design.spec.n_cells
        rates = np.empty((len(transitions), n_cells, 1 if draws is None else len(draws), len(profiles)))
        shared = dict[Design, FloatArray]()
        is_lifted = np.zeros((1, 1), dtype=bool) if draws is None else self.boundary_draws[draws, None]
        for out, transition in zip(rates, transitions, strict=True):
            number = next(number for number, each in enumerate(self.estimates) if transition in each.transitions)
            estimate, design = self.estimates[number], self.estimates[number].design
            if design not in shared or design.is_mixed:
                shared[design] = _features(design, transition, profiles)
            rows = _Rows(design, transition, shared[design])
            errors = (
                np.zeros((1, len(design)))
                if draws is None
                else self._errors[draws.start : draws.stop, self.spans[number]]
            )
            frailties = self._frailties(number, profiles, errors, draws)
            rows.rates(estimate.coefficients + errors, frailties, out)

            if estimate.vanished.any():
                point, (events, exposure) = np.empty((n_cells, 1, len(profiles))), estimate.totals
                rows.rates(estimate.coefficients[None], 0.0, point)
                limit = np.where(point * exposure < 1e-5 * max(events, 1), out * is_lifted, np.nan)
                np.copyto(out, limit, where=rows.move_along(estimate.vanished))
            if estimate.eventless.any():
                np.copyto(out, 0, where=rows.move_along(estimate.eventless * 1.0) & ~is_lifted)
            if estimate.aliased.any():
                np.copyto(out, np.nan, where=rows.move_along(estimate.aliased))
        return rates

    def _frailties(
        self, number: int, profiles: pd.DataFrame, errors: FloatArray, draws: range | None
    ) -> FloatArray | float:
        """Return each profile's frailty, drawn given the coefficients: (draws, profiles)."""
        estimate = self.estimates[number]
        if estimate.design.frailty is None:
            return 0.0
        level = estimate.design.frailty.codes(profiles)
        values = estimate.frailties[level] - errors @ estimate.absorbed[level].T
        if draws is not None:
            noise = np.zeros((self.n_draws, len(level)))  # the last draws flip a coin for each level
            noise[-_FRAILTY_DRAWS:].T[:] = [
                np.random.default_rng([number, each + 1]).choice([-1, 1], _FRAILTY_DRAWS) for each in level
            ]
            values += (
                NUDGE * noise[draws.start : draws.stop] / np.sqrt(_FRAILTY_DRAWS * estimate.level_precision[level])
            )
        return np.where(level >= 0, values, 0.0)

    @cached
    def _lifts(self) -> FloatArray:
        return np.asarray(block_diag(*(each.lifts(NUDGE * self.mean_weight) for each in self.estimates)))

    @cached
    def _errors(self) -> FloatArray:
        """The nudges of all coefficients: (draws, coefficients)."""
        are_independent = self.robust is None and self.joint is None
        covariances = [each.covariance for each in self.estimates] if are_independent else [self.full_covariance]
        roots = block_diag(*map(_square_root, covariances))
        if len(roots) > _MOST_DRAWS:
            roots = np.random.default_rng(0).choice([-1, 1], (_MOST_DRAWS, len(roots))) @ roots / np.sqrt(_MOST_DRAWS)
        spare = _FRAILTY_DRAWS if any(each.design.frailty for each in self.estimates) else int(not len(roots))
        return np.vstack([self._lifts, NUDGE * roots, np.zeros((spare, roots.shape[1]))])


def _square_root(covariance: FloatArray) -> FloatArray:
    """Return rows whose outer products sum to the covariance, one for each coefficient that has a variance."""
    free = covariance.diagonal() > 0
    root, scale = np.zeros((free.sum(), len(free))), np.sqrt(covariance.diagonal()[free])
    values, vectors = np.linalg.eigh(covariance[np.ix_(free, free)] / np.outer(scale, scale))
    root[:, free] = (vectors * np.sqrt(values.clip(min=0))).T * scale
    return root


def _features(design: Design, transition: int, profiles: pd.DataFrame) -> FloatArray:
    """Return the features: (1 or, if they mix in time, cells; features; profiles)."""
    if not design.is_mixed:
        return design.features(profiles).T[None]
    cell, row = np.divmod(np.arange(design.spec.n_cells * len(profiles)), len(profiles))
    frame = with_transition(side_by_side((design.spec.cell_frame, cell), (profiles, row)), design.spec, transition)
    return design.features(frame).reshape(design.spec.n_cells, len(profiles), -1).swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class _Rows:
    """The design's rows for one transition, all cells and some profiles. Results are (cells, sets, profiles)."""

    design: Design
    transition: int
    features: FloatArray

    def rates(self, coefficients: FloatArray, frailties: FloatArray | float, out: FloatArray) -> None:
        fixed, varying = self.design.effects(self.transition, coefficients)
        by_row, by_cell = fixed @ self.features + frailties, varying.transpose(2, 0, 1)
        shift = by_row[0, :, :1]
        if len(self.design.linked) == 1 and np.abs(by_row - shift).max() < 300:
            # One product does in place of an exponential.
            np.multiply(np.exp(np.minimum(by_cell + shift, 300)), np.exp(by_row - shift), out=out)
        else:
            np.exp(np.minimum(by_cell @ self.features[:, self.design.linked] + by_row, 600), out=out)

    def move_along(self, direction: FloatArray) -> BoolArray:
        """Mark the rows whose log-rate changes in this direction by more than rounding error."""

        def change(absolute: bool) -> FloatArray:
            features = np.abs(self.features) if absolute else self.features
            fixed, varying = self.design.effects(
                self.transition, (np.abs(direction) if absolute else direction)[None], absolute
            )
            return fixed @ features + varying.transpose(2, 0, 1) @ features[:, self.design.linked]

        return np.abs(change(False)) > 1e-6 * change(True)
