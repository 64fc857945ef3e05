"""A fitted GLM as a source of rates and of draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from pexreduce.caching import cached
from pexreduce.errors import listing, warn
from pexreduce.hazards.source import RateSource
from pexreduce.learners.glm.blocks import with_transition
from pexreduce.learners.glm.design import Design
from pexreduce.learners.glm.encoders import Levels
from pexreduce.learners.glm.newton import Estimate
from pexreduce.types import BoolArray, FloatArray

N_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class FittedGLM(RateSource):
    """One stacked estimate, or one for each transition."""

    estimates: Sequence[Estimate]
    robust: FloatArray | None  # the cluster-robust covariance of all their coefficients together
    ranges: dict[str, tuple[float, float]]  # of the numeric covariates

    @cached
    def spans(self) -> list[slice]:
        """Where each estimate's coefficients lie among all."""
        ends = np.cumsum([len(each.design) for each in self.estimates])
        return [slice(end - len(each.design), end) for each, end in zip(self.estimates, ends, strict=True)]

    def covariance(self, number: int) -> FloatArray:
        """Return the covariance of one estimate's coefficients."""
        return (
            self.estimates[number].covariance
            if self.robust is None
            else self.robust[self.spans[number], self.spans[number]]
        )

    @property
    def n_draws(self) -> int:
        """The number of draws of the coefficients."""
        return N_DRAWS

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Return the estimated rates."""
        return self._rates(profiles, transitions, None)[:, :, 0]

    def rate_draws(self, profiles: pd.DataFrame, transitions: Sequence[int], draws: range) -> FloatArray:
        """Return the rates for draws from the normal approximation of the coefficients."""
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
        rates, shared = (
            np.empty((len(transitions), n_cells, 1 if draws is None else len(draws), len(profiles))),
            dict[Design, FloatArray](),
        )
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
            excess = 0.0 if draws is None else _excess(estimate, transition, errors)
            rows.rates(estimate.coefficients + errors, frailties, out, excess)

            if estimate.vanished.any():
                point, (events, exposure) = np.empty((n_cells, 1, len(profiles))), estimate.totals.sum(axis=(1, 2))
                rows.rates(estimate.coefficients[None], 0.0, point)
                np.copyto(
                    out,
                    np.where(point * exposure < 1e-5 * max(events, 1), 0, np.nan),
                    where=rows.move_along(estimate.vanished),
                )
            if estimate.eventless.any():
                np.copyto(out, 0, where=rows.move_along(estimate.eventless * 1.0))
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
            noise = [
                np.random.default_rng([number, each + 1]).standard_normal(N_DRAWS)[draws.start : draws.stop]
                for each in level
            ]
            values += np.transpose(noise) / np.sqrt(estimate.level_precision[level])
        return np.where(level >= 0, values, 0.0)

    @cached
    def _errors(self) -> FloatArray:
        """Fixed draws in opposite pairs. If there are enough, their covariance is exactly the estimated one."""
        covariances = [each.covariance for each in self.estimates] if self.robust is None else [self.robust]
        free = np.concatenate([each.diagonal() > 0 for each in covariances])
        half = np.random.default_rng(0).standard_normal((N_DRAWS // 2, free.sum()))
        if 0 < free.sum() <= len(half):
            left, _, right = np.linalg.svd(half, full_matrices=False)
            half = left @ right * np.sqrt(len(half))
        errors, first = np.zeros((len(half), len(free))), 0
        errors[:, free] = half
        for covariance in covariances:
            own = np.flatnonzero(covariance.diagonal() > 0)
            if len(own):
                scale = np.sqrt(covariance.diagonal()[own])
                values, vectors = eigh(covariance[np.ix_(own, own)] / np.outer(scale, scale))
                errors[:, first + own] = (
                    errors[:, first + own] @ (vectors * np.sqrt(values.clip(min=0)) @ vectors.T) * scale
                )
            first += len(covariance)
        return np.vstack([errors, -errors])


def _excess(estimate: Estimate, transition: int, errors: FloatArray) -> FloatArray:
    """Return by how much each draw's log-rate in each cell is more than the data allow: (draws, cells).

    Far from any event a smooth is barely held, and normal draws would put countless events where none was seen. A
    draw may expect 20 times the fit's events in a cell, and 4 more that the cells which need them share.
    """
    position, columns = estimate.transitions.index(transition), estimate.design.slices[transition].columns
    (events, exposure), rows = estimate.totals[:, position], estimate.mean_rows[position]
    one_event = events[events > 0].min() if events.any() else 1.0  # with case weights
    fitted = rows @ estimate.coefficients[columns] + np.log(np.where(exposure > 0, exposure, 1))
    rises, allowance = errors[:, columns] @ rows.T, np.log(4 * one_event) - fitted
    sharing = (rises > np.logaddexp(allowance, np.log(20))).sum(axis=1, keepdims=True).clip(min=1)
    return np.asarray(rises - np.logaddexp(allowance - np.log(sharing), np.log(20))).clip(min=0)


def _features(design: Design, transition: int, profiles: pd.DataFrame) -> FloatArray:
    """Return the features: (1 or, if they mix in time, cells; features; profiles)."""
    if not design.is_mixed:
        return design.features(profiles).T[None]
    cell, row = np.divmod(np.arange(design.spec.n_cells * len(profiles)), len(profiles))
    frame = pd.concat(
        [design.spec.cell_frame.iloc[cell].reset_index(drop=True), profiles.iloc[row].reset_index(drop=True)], axis=1
    )
    return (
        design.features(with_transition(frame, design.spec, transition))
        .reshape(design.spec.n_cells, len(profiles), -1)
        .swapaxes(1, 2)
    )


@dataclass(frozen=True, eq=False)
class _Rows:
    """The design's rows for one transition, all cells and some profiles. Results are (cells, sets, profiles)."""

    design: Design
    transition: int
    features: FloatArray

    def rates(
        self, coefficients: FloatArray, frailties: FloatArray | float, out: FloatArray, excess: FloatArray | float = 0.0
    ) -> None:
        fixed, varying = self.design.effects(self.transition, coefficients)
        varying[:, 0] -= excess
        by_row, by_cell = fixed @ self.features + frailties, varying.transpose(2, 0, 1)
        shift = by_row[0, :, :1]
        if (
            len(self.design.linked) == 1 and np.abs(by_row - shift).max() < 300
        ):  # one product in place of an exponential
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
