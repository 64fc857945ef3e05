"""How a step is shared among the stays that lie in it.

A subject passes through m + 1 stays within one step, whose total exit rates times the step are z_0, ..., z_m. Given
that path, the shares u of the step that the stays take have a density in proportion to exp(-u . z) on the simplex.
Its integral is a divided difference of the exponential (Hermite-Genocchi),

    F(z) = (F(z_0, ..., z_(m-1)) - F(z_1, ..., z_m)) / (z_m - z_0),    F(z_0) = exp(-z_0),

and repeating a node gives the moments: E[u_i] = F(z, z_i) / F(z) and E[u_i u_j] = (1 + [i = j]) F(z, z_i, z_j) / F(z).
For one move, with d = z_0 - z_1, these are F = exp(-z_1) (1 - exp(-d)) / d and E[u_0] = 1 / d - 1 / (exp(d) - 1).
"""

from math import factorial
from typing import NamedTuple

import numpy as np

from pexreduce.core.types import FloatArray

_SERIES_SPREAD = 30  # nodes further apart than this take the recursion, which then cancels little


class Shares(NamedTuple):
    """For paths with the same number of stays, which lie along the last axis."""

    log_integral: FloatArray  # log F
    mean: FloatArray  # (stays, paths)
    covariance: FloatArray  # (stays, stays, paths)


def share_step(z: FloatArray) -> Shares:
    """Return log F and the moments of the shares, for z of shape (stays, paths)."""
    if len(z) == 2:
        return _one_move(z)
    least = z.min(axis=0)
    z, n_stays = z - least, len(z)
    first, second = np.triu_indices(n_stays)

    def integrals(*repeated: np.ndarray) -> FloatArray:
        nodes = np.concatenate([np.broadcast_to(z[:, None], (n_stays, len(repeated[0]), z.shape[1])), z[[*repeated]]])
        return _integral(np.sort(nodes.reshape(len(nodes), -1), axis=0)).reshape(nodes.shape[1:])

    by_stay = integrals(np.arange(n_stays))
    total = by_stay.sum(axis=0)  # since the shares sum to 1
    mean, products = by_stay / total, np.empty((n_stays, *z.shape))
    products[first, second] = products[second, first] = integrals(first, second) * (1 + (first == second)[:, None])
    return Shares(np.log(total) - least, mean, products / total - mean[:, None] * mean)


def _one_move(z: FloatArray) -> Shares:
    difference = z[0] - z[1]
    d = np.abs(difference).clip(min=1e-300)
    leaves, small = -np.expm1(-d), d.clip(max=0.02)
    inverse = 1 / d.clip(min=0.02)
    odds = (1 - leaves) / leaves.clip(min=0.01)
    is_small, square = d < 0.02, small * small  # there the closed forms cancel, and three terms of a series do
    faster = np.where(is_small, 1 / 2 - small * (1 / 12 - square / 720), inverse - odds)
    variance = np.where(is_small, 1 / 12 - square * (1 / 240 - square / 6048), inverse * inverse - odds * (1 + odds))
    mean = np.where(difference >= 0, [faster, 1 - faster], [1 - faster, faster])
    return Shares(np.log(leaves / d) - z.min(axis=0), mean, np.multiply.outer([[1, -1], [-1, 1]], variance))


def _integral(nodes: FloatArray) -> FloatArray:
    """Return F for sorted nodes of shape (nodes, cases)."""
    spread = nodes[-1] - nodes[0]
    if (is_wide := spread > _SERIES_SPREAD).any():
        result, wide = np.empty(len(spread)), nodes[:, is_wide]
        result[is_wide] = (_integral(wide[:-1]) - _integral(wide[1:])) / spread[is_wide]
        result[~is_wide] = _integral(nodes[:, ~is_wide])
        return result
    # F = exp(-z_m) sum_r h_r / (r + m)!, with h_r the complete symmetric polynomials in z_m - z_i: all are positive.
    below, order = nodes[-1] - nodes[:-1], len(nodes) - 1
    terms, total = np.ones_like(below), np.ones(len(spread))
    for degree in range(1, 17 + int(3 * spread.max(initial=0)) if order else 1):
        terms = np.cumsum(below * terms, axis=0) / (degree + order)
        total += terms[-1]
    integral: FloatArray = np.exp(-nodes[-1]) * total / factorial(order)
    return integral
