"""The exits from one stay, in closed form: the inner loops that single stays, renewal and simulation share.

The cuts of both clocks split a stay into pieces with constant rates h[e] and total rate a. If the chance of no exit is
S at the start of a piece of width w, exits along e have the density ``S h[e] exp(-a v)`` at v into the piece, and S
becomes ``S exp(-z)``, with ``z = a w``. Integrals of that density against powers of time come from

    phi[0](z) = exp(-z),        phi[m + 1](z) = integral over (0, 1) of (1 - x)^m / m! exp(-z x) dx.

Where cumulative hazards jump, ``S h[e]`` leaves at the end of the piece instead, and S becomes ``S (1 - a)``.
"""

from math import factorial

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.core.types import FloatArray, IntArray

# The columns of the table of pieces.
INTERVAL, DURATION_INTERVAL, BIN, ENDS_AT_CUT = range(4)

_Four = tuple[float, float, float, float]

_SMALL = 0.25  # up to here, the series of phi[5] below reaches rounding error
_SERIES = tuple(1 / factorial(order) for order in range(13, 4, -1))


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

    Piece p runs from ``knots[p]`` to ``knots[p + 1]``, and is never empty. Returns their number.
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
        end = first_cut if ends_at_cut else ends[bin]
        if end > knots[count]:
            pieces[count, INTERVAL], pieces[count, DURATION_INTERVAL] = interval, duration_interval
            pieces[count, BIN], pieces[count, ENDS_AT_CUT] = bin, ends_at_cut
            count += 1
            knots[count] = end
        if not ends_at_cut:
            bin += 1
        elif cut <= duration_cut:
            interval += 1
        else:
            duration_interval += 1
    return count


@compiled
def _phi_of_small(z: float) -> tuple[float, float, float, float, float, float]:
    """Use ``phi[m] = 1 / m! - z phi[m + 1]``, which is stable downwards for small z, from the series of phi[5]."""
    phi5 = 0.0
    for coefficient in _SERIES:
        phi5 = coefficient - z * phi5
    phi4 = 1 / 24 - z * phi5
    phi3 = 1 / 6 - z * phi4
    phi2 = 1 / 2 - z * phi3
    phi1 = 1 - z * phi2
    return 1 - z * phi1, phi1, phi2, phi3, phi4, phi5


@compiled
def phi(z: float) -> tuple[float, float, float, float, float, float]:
    """Return phi[0] to phi[5]. For large z the recurrence is stable upwards."""
    if z <= _SMALL:
        return _phi_of_small(z)
    phi0, inverse = np.exp(-z), 1 / z
    phi1 = (1 - phi0) * inverse
    phi2 = (1 - phi1) * inverse
    phi3 = (1 / 2 - phi2) * inverse
    phi4 = (1 / 6 - phi3) * inverse
    return phi0, phi1, phi2, phi3, phi4, (1 / 24 - phi4) * inverse


@compiled
def about_end(scale: float, factors: _Four, width: float, rest: float) -> _Four:
    """Move moments about the end of a piece, ``scale factors[m] width^m``, to the time `rest` later (Taylor)."""
    m0, m1 = scale * factors[0], scale * factors[1] * width
    m2, m3 = scale * factors[2] * width * width, scale * factors[3] * width * width * width
    return m0, m1 + rest * m0, m2 + rest * (m1 + rest / 2 * m0), m3 + rest * (m2 + rest / 2 * (m1 + rest / 3 * m0))


@compiled
def exit_moments(
    exits: IntArray,  # (stays, 2): the first edge out of each, and the one after its last
    rates: FloatArray,  # (edges, intervals, duration intervals, subjects)
    jumps: bool,
    pieces: IntArray,
    knots: FloatArray,
    ends: FloatArray,
    work: FloatArray,  # (7, subjects)
    moments: FloatArray,  # (edges, bins or more, up to 4 orders, subjects)
) -> None:
    """Add the integrals of ``(end - u)^m / m!`` against the exits at times u in each bin. Order 0 is their chance."""
    n = rates.shape[3]
    for stay in range(len(exits)):
        low, high = exits[stay, 0], exits[stay, 1]
        for s in range(n):
            work[5, s], work[6, s] = 1.0, 0.0  # S and a
        for piece in range(len(pieces)):
            i, d, bin = pieces[piece, INTERVAL], pieces[piece, DURATION_INTERVAL], pieces[piece, BIN]
            width, rest = knots[piece + 1] - knots[piece], ends[bin] - knots[piece + 1]
            if jumps and not pieces[piece, ENDS_AT_CUT]:
                continue
            size, spread = (1.0, 0.0) if jumps else (width, width)  # a jump has a size, but takes no time
            for edge in range(low, high):
                for s in range(n):
                    work[6, s] += rates[edge, i, d, s]

            # Rows 0 to 4 become the share that stays, and phi[1] to phi[4].
            n_large = 0
            for s in range(n):  # free of branches, and so done for several subjects at once
                z = work[6, s] * spread
                n_large += z > _SMALL
                _, phi1, work[2, s], work[3, s], work[4, s], _ = _phi_of_small(z)
                stays = 1 - work[6, s] * size * phi1
                work[0, s], work[1, s] = 0.0 if stays < 0 else stays, phi1
            for s in range(n if n_large else 0):
                if work[6, s] * spread > _SMALL:
                    work[0, s], work[1, s], work[2, s], work[3, s], work[4, s], _ = phi(work[6, s] * spread)

            for s in range(n):
                factors = (work[1, s], work[2, s], work[3, s], work[4, s])
                work[1, s], work[2, s], work[3, s], work[4, s] = about_end(work[5, s] * size, factors, spread, rest)
                work[5, s], work[6, s] = work[5, s] * work[0, s], 0.0
            for edge in range(low, high):
                for order in range(moments.shape[2]):
                    for s in range(n):
                        moments[edge, bin, order, s] += rates[edge, i, d, s] * work[order + 1, s]
