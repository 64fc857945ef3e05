"""Fits for single transitions, joined into one source of rates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pexreduce._runtime.caching import cached
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.prediction.source import RateSource, move_jumps
from pexreduce.prediction.uncertainty import DeltaMethod


@dataclass(frozen=True)
class Constant(RateSource):
    """The rate of a transition with nothing to learn from: 0 without events, NaN without exposure."""

    value: float
    n_cells: int

    def rates(self, profiles: pd.DataFrame, transitions: Sequence[int]) -> FloatArray:
        """Return the value for everybody."""
        return np.full((len(transitions), self.n_cells, len(profiles)), self.value)


@dataclass(frozen=True)
class Separate(RateSource):
    """Fits that each answer for some of the transitions."""

    fits: Mapping[int, RateSource]  # by transition; several may share one fit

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
        """Ask each fit for its transitions."""
        answers: dict[int, FloatArray] = {}
        for transition in transitions:
            if transition not in answers:
                fit = self.fits[transition]
                own = [other for other in transitions if self.fits[other] is fit]
                values = move_jumps(fit.rates(profiles, own), fit.jump_times, self.jump_times)
                if len(own) == len(transitions):
                    return values
                answers.update(zip(own, values, strict=True))
        return np.stack([answers[transition] for transition in transitions])

    @property
    def n_draws(self) -> int:
        return int(all(fit.linearisation for fit in self.distinct))

    @cached
    def delta_method(self) -> DeltaMethod:
        """The errors of the fits that know theirs."""
        known = [(fit, errors) for fit in self.distinct if (errors := fit.linearisation) is not None]
        return DeltaMethod([([k for k, each in self.fits.items() if each is fit], errors) for fit, errors in known])

    def check_profiles(self, profiles: pd.DataFrame) -> None:
        """Let each fit look at new subjects."""
        for fit in self.distinct:
            fit.check_profiles(profiles)

    @property
    def distinct(self) -> list[RateSource]:
        """Each fit that learned something, once."""
        return list({id(fit): fit for fit in self.fits.values() if not isinstance(fit, Constant)}.values())
