"""Tensor product smooths, as mgcv's ``te()`` with "cr" margins.

A margin is a natural cubic spline, known by its values at k knots. Its roughness matrix has orthogonal eigenvectors:
the constant and the line, with eigenvalue 0, and k - 2 curves with the eigenvalues d. With these as the bases a_i and
b_j of two margins, and a_0 = b_0 = 1,

    f(x, z) = sum_ij beta_ij a_i(x) b_j(z),    penalty = sum_ij (lambda_x d_i + lambda_z d_j) beta_ij^2.

The intercept stands for i = j = 0, so f averages 0 over the grid of knots. The other columns fall into *blocks*: the
main effect of x (j = 0), that of z (i = 0), and their interaction. Each block is an ordinary product of factors, so a
margin that is a clock stays a function of the cell.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
import pandas as pd

from pexreduce.core.spec import CLOCK_COLUMNS
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError
from pexreduce.regression.encoders import Encoder
from pexreduce.regression.formula import Factor, Term
from pexreduce.regression.penalties import Penalty
from pexreduce.regression.splines import Asinh, Spline

_INTERVALS = dict(zip(CLOCK_COLUMNS[2:], CLOCK_COLUMNS[:2], strict=True))


@dataclass(frozen=True, eq=False)
class Margin(Encoder):
    """The line and the curves of one margin, on a stretched scale if its values are very unevenly spread."""

    name: str
    inner: Encoder
    spline: Spline
    scale: Asinh | None
    roughness: FloatArray  # d, as multiples of the smoothest curve's

    @classmethod
    def of(cls, factor: Factor, inner: Encoder, distinct: pd.DataFrame) -> "Margin":
        """Place the knots among the distinct values."""
        if not inner.is_number:
            raise DataError(
                f"te() needs numbers, and {factor.name} is not one. Use 'time' for the clock, and a category in by=."
            )
        values = np.unique(inner(distinct, False))
        scale = Asinh.of(values)
        spline = Spline.of(scale(values) if scale else values, factor.size)
        size = len(spline.knots)
        basis, triangle = np.linalg.qr(np.column_stack([np.ones(size), spline.values]))
        rotation, amplitudes, _ = np.linalg.svd(triangle[2:, 2:])  # of the curves whose roughness is 1
        at_knots = np.sqrt(size) * np.column_stack([basis[:, 1], basis[:, 2:] @ rotation])
        roughness = np.append(0, (amplitudes[:1] / amplitudes) ** 2)
        return cls(factor.name, inner, replace(spline, values=at_knots), scale, roughness)

    def names(self, reduced: bool) -> list[str]:
        """Number the basis functions."""
        return [f"te({self.name})[{number}]" for number in range(len(self.roughness))]

    def __call__(self, frame: pd.DataFrame, reduced: bool) -> FloatArray:
        """Evaluate the basis."""
        values = self.inner(frame, False)[:, 0]
        return self.spline(self.scale(values) if self.scale else values)


def tensor_blocks(term: Term, terms: Sequence[Term], encoders: Mapping[Factor, Encoder]) -> list[Term]:
    """List the blocks of a term with a tensor, margins first. A main effect that the formula has already is left out.

    It has one in a smooth of the margin, in a free baseline for a clock, and in an earlier tensor.
    """
    tensor, by = _parted(term)

    def has_main_effect(other: Term, margin: Factor) -> bool:
        for factor in other:
            rest = set(other) - {factor}
            if set(by) <= rest and all(each in encoders and encoders[each].spans_intercept for each in rest - set(by)):
                is_earlier = not factor.margins or terms.index(other) < terms.index(term)
                if is_earlier and any(_spans(each, margin) for each in factor.parts):
                    return True
        return False

    mains = [(each,) for each in tensor.margins if not any(has_main_effect(other, each) for other in terms)]
    interactions = (each for size in range(2, len(tensor.margins) + 1) for each in combinations(tensor.margins, size))
    return [(*margins, *by) for margins in (*mains, *interactions)]


def tensor_penalties(term: Term, blocks: Sequence[Term], encoders: Mapping[Factor, Encoder]) -> Iterator[Penalty]:
    """Yield a penalty for each margin and each level of ``by=``, on the term's columns numbered from 0."""
    tensor, by = _parted(term)
    margins = {each: encoder for each in tensor.margins if isinstance(encoder := encoders[each], Margin)}
    # In a product of factors, the first varies fastest.
    levels = [each[::-1] for each in product(*(encoders[factor].names(False) for factor in by[::-1]))]
    roughness = [
        np.array(list(product(*(margins[each].roughness if each in block else [0] for each in tensor.margins[::-1]))))
        for block in blocks
    ]
    level = np.concatenate([np.arange(len(levels)).repeat(len(each)) for each in roughness])
    diagonals = np.vstack(roughness)[:, ::-1]
    is_shrunk = diagonals.any(axis=1)
    for number, labels in enumerate(levels):
        columns = np.flatnonzero(level == number)
        for diagonal in (each for each in diagonals[is_shrunk].T if each.any()):
            yield Penalty(":".join([tensor.name, *labels]), columns, columns[is_shrunk], False, np.diag(diagonal))


def _parted(term: Term) -> tuple[Factor, Term]:
    return next(each for each in term if each.margins), tuple(each for each in term if not each.margins)


def _spans(factor: Factor, margin: Factor) -> bool:
    """Tell whether a factor can follow any smooth curve in a margin."""
    if factor.kind in ("smooth", "margin"):
        return (factor.variables, factor.code) == (margin.variables, margin.code)
    return factor.code in ("", "C(_0)") and factor.variables == tuple(map(_INTERVALS.get, margin.variables))
