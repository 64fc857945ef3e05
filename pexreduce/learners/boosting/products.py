"""Interactions for the starting model.

Once the additive effects are fitted, no single split of a tree gains from a pure interaction, so trees find one only by
luck. A score test looks at all products of two additive columns at once instead. For columns u and v, with O and E a
spell's observed and expected events under the additive model,

    z = sum of u v (O - E) / sqrt(sum of (u v)^2 (O + E) / 2).

The variance counts O and E alike, so that one event far out cannot pass for an effect. A product joins the model if |z|
passes a Bonferroni bound.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import itemgetter

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pexreduce._runtime.arrays import rows_by_group, sum_by
from pexreduce._runtime.threads import in_threads_lazily
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.learners.boosting.bases import Linear
from pexreduce.regression.blocks import Block, Blocks
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.formula import Factor
from pexreduce.regression.likelihood import Likelihood, Point
from pexreduce.regression.newton import Estimate

_MOST_PRODUCTS = 120
_MOST_VALUES = 3e7  # spells times products
_FALSE_FINDS = 0.01  # expected for each transition, among products of lines and again among the rest
_MANY_SPELLS = 10_000
_STRONG = 10  # the mean squared score of a category's levels
_STEEPNESS = 3


@dataclass(frozen=True, eq=False)
class Candidates:
    """The columns of the additive model, standardised, and a soft step at the mean of each number."""

    encoders: Mapping[Factor, Encoder]
    centres: FloatArray
    scales: FloatArray
    stepped: IntArray  # the columns that get a step
    owners: np.ndarray  # the feature behind each candidate
    is_line: BoolArray

    @classmethod
    def of(cls, encoders: Mapping[Factor, Encoder], sample: pd.DataFrame) -> "Candidates":
        owners = np.array([name for each in encoders.values() for name in each.names(False)], dtype=object)
        is_line = np.array([isinstance(each, Linear) for each in encoders.values() for _ in each.names(False)], bool)
        stepped = np.flatnonzero(is_line & np.isin(owners, owners[~is_line]))
        additive = _additive(encoders, sample)
        centres, scales = additive.mean(axis=0), additive.std(axis=0).clip(min=1e-6)
        return cls(
            encoders, centres, scales, stepped, np.append(owners, owners[stepped]), np.pad(is_line, (0, len(stepped)))
        )

    def __call__(self, frame: pd.DataFrame) -> FloatArray:
        """Return the candidates: (rows, columns)."""
        return self._derive(_additive(self.encoders, frame))

    def scores(self, likelihood: Likelihood, estimate: Estimate) -> FloatArray:
        """Return the score statistic of each product, in standard errors: (columns, columns)."""
        design = estimate.design
        positions = [design.feature[column] for factor in self.encoders for column in design.terms[factor,]]
        point = likelihood.point(estimate.coefficients, estimate.frailties)
        score, variance = np.sum(likelihood.blocks.gather(partial(self._sums, point, positions)), axis=0)
        return np.asarray(np.abs(score) / np.sqrt(variance.clip(min=1e-12)))

    def choose(self, scores: Mapping[int, FloatArray], n_spells: int) -> tuple[IntArray, list[int]]:
        """Return the pairs of columns whose product stands out, and the transitions for which one does."""
        first, second = np.nonzero(np.triu(self.owners[:, None] != self.owners))
        of_lines = (self.is_line[first] & self.is_line[second]).astype(int)
        threshold = -ndtri(_FALSE_FINDS / 2 / np.bincount(of_lines)[of_lines])
        excess = np.array([each[first, second] - threshold for each in scores.values()])
        found = np.argsort(-excess.max(axis=0), kind="stable")[: (excess > 0).any(axis=0).sum()]
        features = _pair_of_features(self.owners[[first[found], second[found]]])
        turns = pd.Series(features).groupby(features).cumcount().to_numpy()

        pairs = set[tuple[int, int]]()
        kept = list[int]()
        room = min(_MOST_PRODUCTS, _MOST_VALUES / n_spells)
        for turn, each in sorted(zip(turns, found, strict=True), key=itemgetter(0)):  # each pair's best comes first
            left, right = self._with_levels(first[each]), self._with_levels(second[each])
            # A product for every level costs many coefficients, where a tree would pool the levels.
            strength = max((own[np.ix_(left, right)] ** 2).mean() for own in scores.values())
            is_costly = len(left) * len(right) > 1 and (turn > 0 or (n_spells < _MANY_SPELLS and strength < _STRONG))
            if not is_costly and len(more := pairs.union(product(left, right))) <= room:
                pairs, kept = more, [*kept, each]
        concerned = [transition for transition, own in zip(scores, excess, strict=True) if (own[kept] > 0).any()]
        return np.array(sorted(pairs)).T, concerned

    def _with_levels(self, column: int) -> list[int]:
        """Return a column or, if it is one of over two levels, all of them."""
        levels = np.flatnonzero(self.is_line & (self.owners == self.owners[column]))
        return levels.tolist() if len(levels) > 2 else [column]

    def _derive(self, additive: FloatArray) -> FloatArray:
        standardised = (additive - self.centres) / self.scales
        return np.hstack([standardised, np.tanh(_STEEPNESS * standardised[:, self.stepped])])

    def _sums(self, point: Point, positions: list[int], blocks: Blocks) -> FloatArray:
        """Return the scores and their variances: (2, columns, columns)."""
        (transition,) = point.effects

        def of_block(block: Block) -> FloatArray:
            row, _, weight = block.events[transition]
            observed = sum_by(row, weight, len(block.features))
            expected = point.expected(block, transition).totals
            columns = self._derive(block.features[:, positions])
            score = columns.T * (observed - expected) @ columns
            columns *= columns
            return np.array([score, columns.T * ((observed + expected) / 2) @ columns])

        return sum(in_threads_lazily(of_block, list(blocks)), np.zeros((2, len(self.owners), len(self.owners))))


@dataclass(frozen=True, eq=False)
class Products(Encoder):
    """Products of two candidates each, held within the range that the sample has."""

    candidates: Candidates
    pairs: IntArray  # (2, products)
    low: FloatArray
    high: FloatArray
    n_unpenalised = 0

    @classmethod
    def of(cls, candidates: Candidates, pairs: IntArray, sample: pd.DataFrame) -> "Products":
        products = candidates(sample)[:, pairs].prod(axis=1)
        return cls(candidates, pairs, products.min(axis=0), products.max(axis=0))

    @property
    def owners(self) -> np.ndarray:
        """The features behind each column: (products, 2)."""
        return self.candidates.owners[self.pairs.T]

    @property
    def groups(self) -> Sequence[IntArray]:
        """The columns of each pair of features, which share a penalty."""
        return rows_by_group(_pair_of_features(self.owners.T))

    def names(self, reduced: bool) -> list[str]:
        return [f"{first}:{second}" for first, second in self.owners]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        products: FloatArray = self.candidates(frame)[:, self.pairs].prod(axis=1)
        return products.clip(self.low, self.high)


def _additive(encoders: Mapping[Factor, Encoder], frame: pd.DataFrame) -> FloatArray:
    return np.hstack([np.empty((len(frame), 0)), *(each(frame, False) for each in encoders.values())])


def _pair_of_features(owners: np.ndarray) -> IntArray:
    """Number the unordered pairs in an array of shape (2, pairs)."""
    numbers: IntArray = pd.factorize(pd.Series(list(map(frozenset, owners.T)), dtype=object))[0]
    return numbers
