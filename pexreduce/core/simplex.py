"""How a step is shared among the stays that lie in it.

A subject passes through m + 1 stays within one step, whose total exit rates times the step are z_0, ..., z_m. Given
that path, the shares u of the step that the stays take have a density in proportion to exp(-u . z) on the simplex.
Its integral is a divided difference of the exponential (Hermite-Genocchi),

    F(z) = (F(z_0, ..., z_(m-1)) - F(z_1, ..., z_m)) / (z_m - z_0),    F(z_0) = exp(-z_0),

and repeating nodes gives the moments: F(z) E[u_i u_j] = (1 + [i = j]) F(z, z_i, z_j). Since the shares sum to 1, these
sum over j to F(z) E[u_i], and over both to F(z). Nodes that lie close together take a series of positive terms,

    F(z) = exp(-top) sum over r of h_r(top - z) / (r + m)!,

with top the largest node and h_r the complete symmetric polynomial of degree r. For one move, with d = z_0 - z_1,

    F = exp(-z_1) (1 - exp(-d)) / d,        E[u_0] = 1 / d - 1 / (exp(d) - 1).
"""

from itertools import count
from math import factorial
from typing import NamedTuple

import numpy as np

from pexreduce.core.types import FloatArray

_SERIES_SPREAD = 10  # nodes further apart than this take the recursion, which then cancels little
_NEGLIGIBLE = 1e-12  # a term of the series, whose first is 1
_SMALL = 0.02  # below this d the closed forms cancel, and three terms of their series do


class Shares(NamedTuple):
    """For paths with the same number of stays, which lie along the last axis."""

    log_integral: FloatArray  # log F
    mean: FloatArray  # (stays, paths)
    covariance: FloatArray  # (stays, stays, paths)


def share_step(z: FloatArray) -> Shares:
    """Return log F and the moments of the shares, for z of shape (stays, paths)."""
    least = z.min(axis=0)
    if len(z) == 2:
        return _one_move(z[0] - z[1], least)
    products = _products(z - least)
    by_stay = products.sum(axis=0)
    total = by_stay.sum(axis=0)
    mean = by_stay / total
    return Shares(np.log(total) - least, mean, products / total - mean[:, None] * mean)


def _one_move(difference: FloatArray, least: FloatArray) -> Shares:
    d = np.maximum(np.abs(difference), 1e-100)
    leaves = -np.expm1(-d)
    inverse, odds = 1 / d, 1 / leaves - 1
    faster, variance = inverse - odds, inverse * inverse - odds / leaves
    if len(at := np.flatnonzero(d < _SMALL)):
        square = d[at] ** 2
        faster[at], variance[at] = 1 / 2 - d[at] * (1 / 12 - square / 720), 1 / 12 - square * (1 / 240 - square / 6048)
    mean = np.array([faster, 1 - faster])
    if (is_reversed := difference < 0).any():
        mean = np.where(is_reversed, mean[::-1], mean)
    return Shares(np.log(leaves * inverse) - least, mean, np.multiply.outer([[1.0, -1.0], [-1.0, 1.0]], variance))


def _products(z: FloatArray) -> FloatArray:
    """Return F E[u u']: (stays, stays, paths). The recursion for it is that for F, differentiated twice."""
    if not (is_wide := np.ptp(z, axis=0) > _SERIES_SPREAD).any():
        return _series(z)
    order = np.argsort(z[:, is_wide], axis=0)
    nodes, ends = np.take_along_axis(z[:, is_wide], order, axis=0), np.r_[-1, np.zeros(len(z) - 2), 1][:, None]
    spread, difference = nodes[-1] - nodes[0], np.zeros((len(z), *nodes.shape))
    difference[:-1, :-1] = _products(nodes[:-1])
    difference[1:, 1:] -= _products(nodes[1:])
    by_stay = (difference.sum(axis=0) + ends * difference.sum(axis=(0, 1)) / spread) / spread
    wide = (difference + ends[:, None] * by_stay + by_stay[:, None] * ends) / spread

    products, rank = np.empty((len(z), *z.shape)), np.argsort(order, axis=0)
    products[..., is_wide] = wide[rank[:, None], rank, np.arange(len(spread))]
    products[..., ~is_wide] = _series(z[:, ~is_wide])
    return products


def _series(z: FloatArray) -> FloatArray:
    """Sum the series for every pair of repeated nodes. A node b more adds b times the term before to each h_r."""
    size, order = len(z), np.argsort(np.ptp(z, axis=0))
    top = z.max(axis=0)[order]
    below = top - z.take(order, axis=1)
    spread, (first, second) = below.max(axis=0), np.triu_indices(size)
    pairs = below[second]
    plain, once, twice, total = np.ones_like(z), np.ones_like(z), np.ones_like(pairs), np.ones_like(pairs)
    for degree in count(1):
        # A term is at most spread^r / r!, so the paths with the least spread finish first.
        done = np.searchsorted(spread, (_NEGLIGIBLE * factorial(degree)) ** (1 / degree))
        if done == len(spread):
            break
        going = np.s_[:, done:]
        plain[going] *= below[going]
        for stay in range(1, size):
            plain[stay, done:] += plain[stay - 1, done:]
        once[going] *= below[going]
        once[going] += plain[-1, done:]
        twice[going] *= pairs[going]
        twice[going] += once[first, done:]
        total[going] += twice[going] * (factorial(size + 1) / factorial(degree + size + 1))
    total *= np.exp(-top) / factorial(size + 1) * (1 + (first == second))[:, None]
    place, products = np.empty((size, size), dtype=int), np.empty_like(total)
    place[first, second] = place[second, first] = np.arange(len(first))
    products[:, order] = total
    return np.asarray(products[place])
