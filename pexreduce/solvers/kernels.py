"""The kernel of `galerkin`: when the stays that begin in one cell of a mesh end.

K[e, l, a, b] is moment b (0 for mass, 1 for tilt) of the exits along edge e that come l cells after an entry with a
unit of moment a. In arrays, a and b share the index ``2 a + b``.

If rates depend on the duration alone and the mesh is even, all cells share one kernel, which is exact. A stay of
``l + 1 - r`` cells, with r in (0, 1), ends l cells after its entry if that is at x < r, and otherwise one cell later.
Integrating over x gives cubics in r, so K follows from the `exit_moments` of orders 0 to 3 at the lags l and l - 1.

With cuts on the forward clock, K depends on the cell of entry too, and is found by quadrature over the time of entry.
"""

from typing import NamedTuple

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray

_GAUSS = np.array(np.polynomial.legendre.leggauss(3)).T / 2 + [0.5, 0]  # points and weights on (0, 1)

# The coefficients of 1, r, r^2 / 2 and r^3 / 6 in each moment of the kernel: at the lag before, and at its own.
_CUBICS = np.array(
    [
        [[1, -1, 0, 0], [0, 1, 0, 0]],
        [[0, 1 / 2, -1, 0], [0, -1 / 2, 1, 0]],
        [[0, -6, 12, 0], [0, 6, -12, 0]],
        [[1, -3, 0, 12], [0, -3, 12, -12]],
    ]
)


def kernel_weights(width: float) -> FloatArray:
    """Return the weights of a stay's moments in the exact kernel: (2 a + b, the lag before and its own, orders)."""
    weights: FloatArray = _CUBICS / width ** np.arange(4)
    return weights


@compiled
def exact_kernel(weights: FloatArray, moments: FloatArray, kernel: FloatArray) -> None:
    """Write the kernel, from moments whose first bin is empty."""
    for edge in range(len(kernel)):
        for lag in range(kernel.shape[1]):
            for ab in range(kernel.shape[2]):
                for s in range(kernel.shape[3]):
                    total = 0.0
                    for k in range(8):
                        total += weights[ab, k // 4, k % 4] * moments[edge, lag + k // 4, k % 4, s]
                    kernel[edge, lag, ab, s] = total


class EntryRule(NamedTuple):
    """A quadrature rule over the time of entry in each cell, for one mesh after another.

    The points of cell c, counted through all the meshes, are ``first[c]:first[c + 1]``.
    """

    first: IntArray  # (meshes x cells + 1,)
    time: FloatArray  # (points,)
    weights: FloatArray  # (points, 2): for a unit of mass, and of tilt

    @classmethod
    def of(cls, mesh: FloatArray, duration_cuts: FloatArray, fastest: float) -> "EntryRule":
        """Use Gauss's three points. If stays are short, only late entries outlast a cell, so panels shrink there."""
        ends, widths = mesh[1:].T.reshape(-1, 1), np.diff(mesh, axis=0).T.reshape(-1, 1)
        doublings = 2.0 ** np.arange(np.log2(max(fastest * widths.max(), 1))) / (fastest or 1)
        before_end = np.concatenate([[0], np.union1d(doublings, duration_cuts[duration_cuts < widths.max()]), [np.inf]])
        bounds = np.where((fastest * widths > 2) | (before_end == 0), np.minimum(before_end, widths), widths)
        cell, panel = np.nonzero(np.diff(bounds))
        begin, size = bounds[cell, panel, None], np.diff(bounds)[cell, panel, None]
        remaining = begin + size * _GAUSS[:, 0]
        mass = size * _GAUSS[:, 1] / widths[cell]
        weights = np.stack([mass, mass * 12 * (remaining / widths[cell] - 1 / 2)], axis=-1)
        first = len(_GAUSS) * np.searchsorted(cell, np.arange(len(widths) + 1))
        return cls(first, (ends[cell] - remaining).ravel(), weights.reshape(-1, 2))
