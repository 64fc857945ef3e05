"""Fits for single transitions, joined into one source of rates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.learners.typical import MixedErrors, NewLevels
from pexreduce.prediction.source import Linearisation, RateSource, move_jumps


@dataclass(frozen=True)
class Constant(RateSource):
    """The rate of a transition with nothing to learn from: 0 without events, NaN without exposure."""

    value: float
    n_cells: int

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        return np.full((len(transitions), self.n_cells, len(profiles)), self.value)

    @property
    def is_factored(self) -> bool:
        return not np.isnan(self.value)

    def factors(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> tuple[FloatArray, FloatArray]:
        return np.full((len(transitions), self.n_cells), self.value), np.ones((len(transitions), len(profiles)))


@dataclass(frozen=True, eq=False)
class Separate(RateSource):
    """Fits that each answer for some of the transitions."""

    fits: Mapping[int, RateSource]  # by transition; several may share one fit
    totals: FloatArray | None = None  # events and exposure in units of the mean case weight: (2, transitions, cells)
    new_levels: NewLevels | None = None  # if any category takes them

    def __post_init__(self) -> None:
        if len({fit.jump_times is None for fit in self.distinct}) > 1:
            raise DataError(
                "SingleEvent gives step functions, which cannot be combined with rates. Use it for all transitions "
                "or none."
            )

    @cached
    def jump_times(self) -> FloatArray | None:
        """The jump times of all the fits."""
        times = [fit.jump_times for fit in self.fits.values() if fit.jump_times is not None]
        return np.unique(np.concatenate(times)) if times else None

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        if self.new_levels:
            return self.new_levels.averaged(self._rates, profiles, transitions)
        return self._rates(profiles, transitions)

    def _rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        answers: dict[int, FloatArray] = {}
        for fit, own in self._share_out(transitions):
            values = move_jumps(fit.rates(profiles, own), fit.jump_times, self.jump_times)
            if len(own) == len(transitions):
                return values
            answers.update(zip(own, values, strict=True))
        return np.stack([answers[transition] for transition in transitions])

    @cached
    def is_factored(self) -> bool:
        return all(fit.is_factored for fit in self.fits.values())

    def factors(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> tuple[FloatArray, FloatArray]:
        if self.new_levels and self.new_levels.are_in(profiles):
            means = self.new_levels.averaged(lambda *asked: self.factors(*asked)[1], profiles, transitions)
            return self.factors(self.new_levels.known(profiles.iloc[:1]), transitions)[0], means
        answers: dict[int, tuple[FloatArray, FloatArray]] = {}
        for fit, own in self._share_out(transitions):
            baseline, risk = fit.factors(profiles, own)
            baseline = move_jumps(baseline, fit.jump_times, self.jump_times)
            answers.update(zip(own, zip(baseline, risk, strict=True), strict=True))
        baselines, risks = zip(*(answers[each] for each in transitions), strict=True)
        return np.array(baselines), np.array(risks)

    @cached
    def linearisations(self) -> list[tuple[list[int], Linearisation]]:
        """The transitions and the errors of each fit that knows them."""
        return [
            (own, MixedErrors(fit, errors, self.new_levels) if self.new_levels else errors)
            for fit, own in self._share_out(list(self.fits))
            if (errors := fit.linearisation) is not None
        ]

    def check_profiles(self, profiles: pd.DataFrame) -> None:
        """Let each fit look at new subjects."""
        for fit in self.distinct:
            fit.check_profiles(profiles)

    @property
    def distinct(self) -> list[RateSource]:
        """Each fit that learned something, once."""
        return [fit for fit, _ in self._share_out(list(self.fits)) if not isinstance(fit, Constant)]

    def _share_out(self, transitions: Sequence[int]) -> list[tuple[RateSource, list[int]]]:
        """List the fits that answer for these transitions, each with its own."""
        owners: dict[int, tuple[RateSource, list[int]]] = {}
        for transition in transitions:
            fit = self.fits[transition]
            owners.setdefault(id(fit), (fit, []))[1].append(transition)
        return list(owners.values())
