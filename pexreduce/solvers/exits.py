"""The exits from one stay, in closed form: the inner loops that single stays, renewal and simulation share.

The cuts of both clocks split a stay into pieces with constant rates h[e] and total rate a. If the chance of no exit is
S at the start of a piece of width w, exits along e have the density ``S h[e] exp(-a v)`` at v into the piece, and S
becomes ``S exp(-z)``, with ``z = a w``. Integrals of that density against powers of time come from

    phi[0](z) = exp(-z),        phi[m + 1](z) = integral over (0, 1) of (1 - x)^m / m! exp(-z x) dx.

Where cumulative hazards jump, ``S h[e]`` leaves at the end of the piece instead, and S becomes ``S (1 - a)``.
"""

from math import factorial
from typing import Literal

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray

# The columns of the table of pieces.
INTERVAL, DURATION_INTERVAL, BIN, ENDS_AT_CUT = range(4)

# None for subjects who must be taken one at a time. numba then compiles a version without the loops over subjects.
Together = Literal[True] | None

_SMALL = 0.25  # up to here, the series of phi[4] below reaches rounding error
_SERIES = tuple(1 / factorial(order) for order in range(13, 3, -1))


def room_for_pieces(rates: FloatArray, n_bins: int) -> tuple[IntArray, FloatArray]:
    """Return arrays that `split_stay` can fill, for rates of shape (edges, intervals, duration intervals, any)."""
    most = rates.shape[1] + rates.shape[2] + n_bins
    return np.empty((most, 4), dtype=np.int64), np.empty(most + 1)


@compiled
def split_stay(
    cuts: FloatArray,
    duration_cuts: FloatArray,
    entry: float,
    duration: float,
    ends: FloatArray,
    pieces: IntArray,
    knots: FloatArray,
) -> int:
    """Split the time from `entry`, when the stay has lasted `duration`, at the cuts and at the sorted `ends` of bins.

    Piece p runs from ``knots[p]`` to ``knots[p + 1]``, and each bin has one at least. Returns their number.
    """
    interval = duration_interval = bin = count = 0
    knots[0] = entry
    while bin < len(ends):
        cut = cuts[interval] if interval < len(cuts) else np.inf
        duration_cut = np.inf
        if duration_interval < len(duration_cuts):
            duration_cut = entry + (duration_cuts[duration_interval] - duration)
        first_cut = cut if cut <= duration_cut else duration_cut
        ends_at_cut = first_cut <= ends[bin]
        if not ends_at_cut or first_cut > knots[count]:
            pieces[count, INTERVAL], pieces[count, DURATION_INTERVAL] = interval, duration_interval
            pieces[count, BIN], pieces[count, ENDS_AT_CUT] = bin, ends_at_cut
            count += 1
            knots[count] = first_cut if ends_at_cut else ends[bin]
        if not ends_at_cut:
            bin += 1
        elif cut <= duration_cut:
            interval += 1
        else:
            duration_interval += 1
    return count


@compiled
def _phi_of_small(z: float) -> tuple[float, float, float, float, float]:
    """Use ``phi[m] = 1 / m! - z phi[m + 1]``, which is stable downwards for small z, from the series of phi[4]."""
    phi4 = 0.0
    for coefficient in _SERIES:
        phi4 = coefficient - z * phi4
    phi3 = 1 / 6 - z * phi4
    phi2 = 1 / 2 - z * phi3
    phi1 = 1 - z * phi2
    return 1 - z * phi1, phi1, phi2, phi3, phi4


@compiled
def phi(z: float) -> tuple[float, float, float, float, float]:
    """Return phi[0] to phi[4]. For large z the recurrence is stable upwards."""
    if z <= _SMALL:
        return _phi_of_small(z)
    phi0, inverse = np.exp(-z), 1 / z
    phi1 = (1 - phi0) * inverse
    phi2 = (1 - phi1) * inverse
    phi3 = (1 / 2 - phi2) * inverse
    return phi0, phi1, phi2, phi3, (1 / 6 - phi3) * inverse


@compiled
def exit_moments(
    rates: FloatArray,  # (exits, intervals, duration intervals, subjects)
    jumps: bool,
    pieces: IntArray,
    knots: FloatArray,
    ends: FloatArray,
    work: FloatArray,  # (7, subjects)
    moments: FloatArray,  # (exits, bins or more, up to 4 orders, subjects)
    together: Together,
) -> None:
    """Write the integrals of ``(end - u)^m / m!`` against the exits at times u in each bin. Order 0 is their chance."""
    n = 1 if together is None else rates.shape[3]
    for s in range(n):
        work[5, s] = 1.0  # S
    for edge in range(len(rates)):
        for bin in range(len(ends)):
            for order in range(moments.shape[2]):
                for s in range(n):
                    moments[edge, bin, order, s] = 0.0

    for piece in range(len(pieces)):
        i, d, bin = pieces[piece, INTERVAL], pieces[piece, DURATION_INTERVAL], pieces[piece, BIN]
        width, rest = knots[piece + 1] - knots[piece], ends[bin] - knots[piece + 1]
        if width <= 0 or (jumps and not pieces[piece, ENDS_AT_CUT]):
            continue
        for s in range(n):
            work[6, s] = 0.0  # a
        for edge in range(len(rates)):
            for s in range(n):
                work[6, s] += rates[edge, i, d, s]

        # Rows 0 to 4 become the share that stays, and the moments of orders 0 to 3 about the end of the piece.
        if jumps:
            for s in range(n):
                work[0, s] = 1 - work[6, s] if work[6, s] < 1 else 0.0
                work[1, s], work[2, s], work[3, s], work[4, s] = 1 / width, 0.0, 0.0, 0.0
        else:
            n_large = 0
            for s in range(n):  # free of branches, and so done for several subjects at once
                z = work[6, s] * width
                n_large += z > _SMALL
                work[0, s], work[1, s], work[2, s], work[3, s], work[4, s] = _phi_of_small(z)
            for s in range(n if n_large else 0):
                work[0, s], work[1, s], work[2, s], work[3, s], work[4, s] = phi(work[6, s] * width)

        for s in range(n):  # Taylor's formula moves the moments to the end of the bin
            scale = work[5, s] * width
            m0, m1 = scale * work[1, s], scale * width * work[2, s]
            m2, m3 = scale * width * width * work[3, s], scale * width * width * width * work[4, s]
            work[1, s], work[2, s] = m0, m1 + rest * m0
            work[3, s] = m2 + rest * (m1 + rest / 2 * m0)
            work[4, s] = m3 + rest * (m2 + rest / 2 * (m1 + rest / 3 * m0))
            work[5, s] *= work[0, s]
        for edge in range(len(rates)):
            for order in range(moments.shape[2]):
                for s in range(n):
                    moments[edge, bin, order, s] += rates[edge, i, d, s] * work[order + 1, s]
