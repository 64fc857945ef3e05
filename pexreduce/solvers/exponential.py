"""The matrix exponential over one piece, and its mean: the inner loops that `markov` and its adjoint share.

Let A be the generator times the width w: ``A[i, j] = w h`` for an edge from i to j, and each row sums to 0. A row
vector p of state probabilities then has, over the piece,

    mean  m = p (I + A / 2! + A^2 / 3! + ...)        and end  p exp(A) = p + m A.

The series is summed by Horner's rule, to rounding error, over the list of edges. Its length depends on the load.
Subjects lie along the last axis of every array, so that the processor works on several at once.
"""

from math import factorial

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray

# The largest load for which so many terms of the series reach rounding error.
_REACH = np.array([(factorial(terms + 2) * 1e-14) ** (1 / (terms + 1)) / 2 for terms in range(30)])


def n_terms(loads: FloatArray) -> IntArray:
    """Return the highest power of A that the series needs, for loads up to 1."""
    return np.maximum(np.searchsorted(_REACH, loads), 1)


@compiled
def fill_generator(
    source: IntArray,
    target: IntArray,
    values: FloatArray,
    row: int,
    risk: FloatArray,
    width: FloatArray,
    amount: FloatArray,
    total: FloatArray,
) -> None:
    """Write A: `amount` gets w h for each edge, and `total` gets ``-A[i, i]`` for each node."""
    n = len(width)
    for node in range(len(total)):
        for s in range(n):
            total[node, s] = 0.0
    for edge in range(len(source)):
        if values.shape[2] == 1:
            baseline = values[edge, row, 0]
            for s in range(n):
                amount[edge, s] = baseline * risk[edge, s] * width[s]
        else:
            for s in range(n):
                amount[edge, s] = values[edge, row, s] * risk[edge, s] * width[s]
        node = source[edge]
        if node != target[edge]:
            for s in range(n):
                total[node, s] += amount[edge, s]


@compiled
def horner_step(
    source: IntArray,
    target: IntArray,
    amount: FloatArray,
    total: FloatArray,
    factor: float,
    before: FloatArray,
    inner: FloatArray,
    out: FloatArray,
) -> None:
    """Write ``before + factor * inner A`` to `out`, for as many nodes as that has."""
    n = out.shape[1]
    for node in range(len(out)):
        for s in range(n):
            out[node, s] = before[node, s] - factor * total[node, s] * inner[node, s]
    for edge in range(len(source)):
        i, j = source[edge], target[edge]
        if i != j and j < len(out):
            for s in range(n):
                out[j, s] += factor * amount[edge, s] * inner[i, s]


@compiled
def series(
    source: IntArray,
    target: IntArray,
    amount: FloatArray,
    total: FloatArray,
    terms: int,
    n_rows: int,
    before: FloatArray,
    mean: FloatArray,
    after: FloatArray,
) -> None:
    inner = before
    for k in range(terms + 1, 0, -1):
        out = after if k % 2 else mean  # they take turns, and the last two turns are the mean and the end
        horner_step(source, target, amount, total, 1 / k, before, inner, out[: n_rows if k > 1 else len(out)])
        inner = out


@compiled
def square(
    source: IntArray,
    target: IntArray,
    amount: FloatArray,
    total: FloatArray,
    terms: int,
    halvings: int,
    unit: FloatArray,
    matrices: FloatArray,
) -> None:
    """Write the mean M and the end P of the transition matrix. Each doubling maps them to (M + M P) / 2 and P P."""
    mean, end, product = matrices[0], matrices[1], matrices[2]
    size, n = unit.shape
    for i in range(size):
        for j in range(size):
            for s in range(n):
                unit[j, s] = i == j
        series(source, target, amount, total, terms, size, unit, mean[i], end[i])
    for _ in range(halvings):
        for i in range(size):
            multiply(mean[i], end, unit)
            multiply(end[i], end, product[i])
            for j in range(size):
                for s in range(n):
                    mean[i, j, s] = (mean[i, j, s] + unit[j, s]) / 2
        for i in range(size):  # rows are scaled to sum to 1, or their rounding error would double each time
            for j in range(size):
                for s in range(n):
                    unit[0, s] = product[i, j, s] + (unit[0, s] if j else 0.0)
            for j in range(size):
                for s in range(n):
                    end[i, j, s] = product[i, j, s] / unit[0, s]


@compiled
def multiply(vector: FloatArray, matrix: FloatArray, out: FloatArray) -> None:
    size, n = out.shape
    for j in range(size):
        for s in range(n):
            out[j, s] = 0.0
        for i in range(size):
            for s in range(n):
                out[j, s] += vector[i, s] * matrix[i, j, s]
