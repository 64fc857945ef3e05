"""Log-normal frailties, integrated out by adaptive Gauss-Hermite quadrature.

A level with d events, which would expect L events at a frailty of 0, adds to the marginal log-likelihood

    log integral exp(d u - L exp(u)) normal(u; 0, v) du.

Write E, Var and Cov for the posterior of u. The score of the coefficients is then that of a Poisson model with the
offset w = log E exp(u). Their observed information is that of a Poisson model in which w is a parameter, with a normal
prior of precision

    t = Cov(u, exp(u)) E exp(u) / (v Var exp(u)).

So one Newton search over the coefficients and w maximises the exact marginal likelihood, if each step renews this
*working prior*. Penalised quasi-likelihood takes the mode for w and 1 / v for t, which is biased when d is small.

The variance v takes Newton steps on the profile likelihood. Its score is sum(E u^2 - v) / (2 v^2), and REML adds to
E u^2 the variance that E u inherits from the coefficients.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import wrightomega

from pexreduce.core.types import FloatArray
from pexreduce.regression.estimability import inverse
from pexreduce.regression.reml import Quadratic

FIRST_VARIANCE = 0.1
_LARGEST_VARIANCE = 25.0
_SMALLEST_VARIANCE = 1e-7  # for levels with one event or fewer; below it, rounding hides the score
_NODES, _WEIGHTS = hermegauss(24)
_POWERS = np.vander(_NODES, 5, increasing=True) * _WEIGHTS[:, None]
_CHUNK = 4096


@dataclass(frozen=True, eq=False)
class Posterior:
    """Moments of each level's u, given its events. A level stands for `copies` equal and independent ones."""

    variance: float  # v
    copies: FloatArray
    expected: FloatArray  # L E exp(u)
    offset: FloatArray  # w
    log_integral: FloatArray  # less the log-likelihood at u = w
    mean: FloatArray  # E u
    square: FloatArray  # E u^2
    square_variance: FloatArray  # Var u^2
    rate_variance: FloatArray  # Var exp(u) / (E exp(u))^2
    with_rate: FloatArray  # Cov(u, exp(u)) / E exp(u)
    square_with_rate: FloatArray  # Cov(u^2, exp(u)) / E exp(u)

    @classmethod
    def of(cls, events: FloatArray, expected: FloatArray, copies: FloatArray, variance: float) -> "Posterior":
        """Integrate, given d and L summed over the copies."""
        events, expected = events / copies, expected.clip(min=1e-300) / copies
        chunks = (slice(first, first + _CHUNK) for first in range(0, max(len(events), 1), _CHUNK))
        moments = np.hstack([_moments(events[each], expected[each], variance) for each in chunks])
        return cls(variance, copies, expected * np.exp(moments[0]), *moments)

    @property
    def precision(self) -> FloatArray:
        """The precision t of the working prior."""
        return self.copies * self.with_rate / (self.variance * self.rate_variance)

    @property
    def centre(self) -> FloatArray:
        """The mean of the working prior, which puts the maximum at w: there the Poisson score is E u / v."""
        return self.offset - self.mean * self.rate_variance / self.with_rate

    def next_variance(self, cross: FloatArray, local: Quadratic, step: FloatArray) -> float:
        """Take a Newton step in v, given the step that the coefficients would take if v stayed.

        The step is in log(v + a level's sampling variance), in which the likelihood is nearly a parabola.
        """
        v, covariance = self.variance, inverse(local.factor)
        slopes = cross * (self.with_rate / self.copies)[:, None]
        inherited = (slopes @ covariance * slopes).sum(axis=1)
        mixed, information = self._information(cross, covariance)
        score = self.copies @ (self.square - v) / (2 * v**2) - mixed @ step
        shifted = v + self._sampling_variance
        curvature = information * shifted - score
        score += self.copies @ inherited / (2 * v**2)
        if curvature > 0:
            proposal = float(v + shifted * np.expm1(np.minimum(score / curvature, 2)))
        else:
            proposal = v * (2 if score > 0 else 0.25)
        return float(np.clip(np.clip(proposal, v / 30, 5 * v), self._floor, _LARGEST_VARIANCE))

    def variance_error(self, cross: FloatArray, covariance: FloatArray) -> FloatArray:
        """Return how far the coefficients move when v moves by its standard error; nowhere if v is at a bound."""
        mixed, information = self._information(cross, covariance)
        if information <= 0 or not 100 * self._floor < self.variance < _LARGEST_VARIANCE:
            return np.zeros(len(covariance))
        return np.asarray(covariance @ mixed / np.sqrt(information))

    def _information(self, cross: FloatArray, covariance: FloatArray) -> tuple[FloatArray, float]:
        """Return the information between the coefficients and v, and that of v with them profiled out."""
        v = self.variance
        mixed = self.square_with_rate @ cross / (2 * v**2)
        own = self.copies @ (self.square * v - v**2 / 2 - self.square_variance / 4) / v**4
        return mixed, float(own - mixed @ covariance @ mixed)

    @property
    def _sampling_variance(self) -> float:
        """One over the events that a typical level expects."""
        return 1 / max(float(np.average(self.expected, weights=self.copies)), 1e-12)

    @property
    def _floor(self) -> float:
        return _SMALLEST_VARIANCE * min(self._sampling_variance, 1)


def _moments(events: FloatArray, expected: FloatArray, variance: float) -> FloatArray:
    """Return the rows of `Posterior` from `offset` on. The nodes are u = mode + x, with x = scale * node."""
    omega = wrightomega(np.log(expected * variance) + events * variance)  # v L exp(mode)
    mode, scale = events * variance - omega, np.sqrt(variance / (1 + omega))
    x = np.outer(scale, _NODES)
    rise = np.expm1(x)
    density = np.exp((x + x * x / 2 - rise) * (omega / variance)[:, None])  # over that of Laplace's approximation
    mass = density @ _WEIGHTS
    density /= mass[:, None]
    scales = np.vander(scale, 5, increasing=True)
    _, x1, x2, x3, x4 = (density @ _POWERS * scales).T
    density *= rise
    rise1, rise_x, rise_x2 = (density @ _POWERS[:, :3] * scales[:, :3]).T
    rise2 = (density * rise) @ _WEIGHTS
    with_rate = (rise_x - rise1 * x1) / (1 + rise1)
    at_mode = omega / variance * rise1 - events * np.log1p(rise1)  # the log-likelihood there, less that at w
    return np.array(
        [
            mode + np.log1p(rise1),
            at_mode - mode**2 / (2 * variance) + np.log(mass * scale / np.sqrt(2 * np.pi * variance)),
            mode + x1,
            mode**2 + 2 * mode * x1 + x2,
            4 * mode**2 * (x2 - x1**2) + 4 * mode * (x3 - x1 * x2) + x4 - x2**2,
            (rise2 - rise1**2) / (1 + rise1) ** 2,
            with_rate,
            2 * mode * with_rate + (rise_x2 - rise1 * x2) / (1 + rise1),
        ]
    )
