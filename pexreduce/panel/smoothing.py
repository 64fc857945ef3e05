"""The likelihood of visits, and the events and exposure that they imply: the forward-backward algorithm.

The cuts split each pair of visits into *pieces* with constant rates. Over a piece of width w, with A the generator
times w, the row vector a of state probabilities becomes a exp(A). At a visit, a is set to 0 outside the states that it
allows, and its sum is the visit's likelihood. A dated entry into j gives the density sum_i a_i h_ij instead, and no
undated move can enter j. The column vector b, the likelihood of the visits to come, runs backwards in the same way.
With a . b = 1 and G_ij the mean of a_i b_j over a piece,

    expected time in i = w G_ii,        expected moves from i to j = w h_ij G_ij.

Both come from uniformisation. With L the largest total rate times w, R = I + A / L and Poisson weights
p_k = exp(-L) L^k / k!,

    a exp(A) = sum_k p_k v_k,  v_k = a R^k;        G_ij = sum_k v_k[i] c_(k+1)[j] / L,  c_k = p_k b + R c_(k+1).

No term is negative, so a small likelihood keeps its digits, which the solvers' alternating series would not.
"""

from dataclasses import dataclass, replace
from math import exp, log
from typing import NamedTuple

import numpy as np

from pexreduce._runtime.arrays import locate, runs
from pexreduce._runtime.compiling import compiled
from pexreduce._runtime.frames import distinct_rows
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.table.cell_rates import Rates
from pexreduce.table.cohort import Cohort

_MOST_LOAD = 300.0  # a state that is left faster than this within a piece is as good as left at once
_MOST_TERMS = 480
_BATCH_VALUES = 2_000_000


class Smoothed(NamedTuple):
    """What the visits imply, without case weights."""

    log_likelihood: FloatArray  # by pair
    events: FloatArray  # (pieces, transitions)
    share: FloatArray  # of each piece that is spent in each state: (pieces, states)
    last_state: FloatArray  # the probabilities at each second visit, given the visits so far: (pairs, states)


@dataclass(frozen=True, eq=False)
class Pieces:
    """Pairs of visits, split at the cuts. The edge rates hold outside them."""

    cohort: Cohort
    first: IntArray  # the first piece of each pair, and last their number
    pair: IntArray
    cell: IntArray
    start: FloatArray
    stop: FloatArray

    @classmethod
    def of(cls, cohort: Cohort, split: bool = True) -> "Pieces":
        """Without `split`, for rates that are constant in time, each pair is one piece in the first cell."""
        cuts = np.concatenate([[-np.inf], cohort.spec.cuts[1:-1] if split else [], [np.inf]])
        first, last = locate(cuts[1:-1], cohort.start, "right"), locate(cuts[1:-1], cohort.stop)
        counts = (last - first + 1).clip(min=1)
        pair, cell = np.repeat(np.arange(len(cohort)), counts), runs(first, counts)
        start, stop = np.maximum(cuts[cell], cohort.start[pair]), np.minimum(cuts[cell + 1], cohort.stop[pair])
        return cls(cohort, np.append(0, np.cumsum(counts)), pair, cell, start, stop)

    def rates(self, rates: Rates) -> FloatArray:
        """Look up the rates of each piece: (pieces, transitions)."""
        spec, covariates = self.cohort.spec, self.cohort.covariates
        every, (profile, first) = list(range(len(spec.transitions))), distinct_rows(covariates)
        found, size = np.empty((len(self.cell), len(every))), max(_BATCH_VALUES // (len(every) * spec.n_cells), 1)
        batch, place = np.divmod(profile[self.pair], size)
        for number, begin in enumerate(range(0, len(first), size)):
            values, own = (
                rates(covariates.iloc[first[begin : begin + size]].reset_index(drop=True), every),
                batch == number,
            )
            found[own] = values[:, self.cell[own], place[own]].T
        return found

    def smooth(self, rates: FloatArray) -> Smoothed:
        """Run the algorithm, given rates of shape (pieces, transitions)."""
        cohort, spec = self.cohort, self.cohort.spec
        assert cohort.seen is not None and cohort.follows is not None
        n_states = len(spec.states)
        found = Smoothed(
            np.zeros(len(cohort)),
            np.zeros_like(rates),
            np.zeros((len(rates), n_states)),
            np.zeros((len(cohort), n_states)),
        )
        work = (
            np.zeros((_MOST_TERMS + 1, n_states)),
            np.zeros(_MOST_TERMS + 1),
            np.zeros((4, n_states)),
            np.zeros(len(spec.sources)),
        )
        _forward_backward(
            spec.sources,
            spec.targets,
            rates,
            self.stop - self.start,
            self.first,
            cohort.seen,
            cohort.follows,
            *found,
            *work,
        )
        loads = rates @ np.equal.outer(spec.sources, np.arange(n_states)) * (self.stop - self.start)[:, None]
        if loads.max(initial=0) > _MOST_LOAD:  # the stays that were slowed down are shorter than they came out
            found.share[:] /= np.maximum(loads / _MOST_LOAD, 1)
        return found

    def condensed(self, smoothed: Smoothed) -> Cohort:
        """Return fewer spells than `expected`: one piece of each pair takes all its events and its likelier states."""
        cohort, width = self.cohort, self.stop - self.start
        point = cohort.start + (cohort.stop - cohort.start) * np.random.default_rng(0).random(len(cohort))
        chosen = self.first[:-1] + np.add.reduceat(self.stop < point[self.pair], self.first[:-1], dtype=int)
        events, time = (
            np.add.reduceat(each, self.first[:-1]) for each in (smoothed.events, smoothed.share * width[:, None])
        )
        pieces = Pieces(
            cohort,
            np.arange(len(cohort) + 1),
            self.pair[chosen],
            self.cell[chosen],
            self.start[chosen],
            self.stop[chosen],
        )
        return pieces.expected(smoothed._replace(events=events, share=time / width[chosen, None]), least=0.1)

    def expected(self, smoothed: Smoothed, least: float = 1e-12) -> Cohort:
        """Return a spell for each piece and each state with exits that has over `least` of its time or of a move."""
        cohort, spec = self.cohort, self.cohort.spec
        leaving = smoothed.events @ np.equal.outer(spec.sources, np.arange(len(spec.states)))
        is_kept = (
            (smoothed.share > 0) & (spec.exit_table[:, 0] >= 0) & ((smoothed.share > least) | (leaving > least / 10))
        )
        piece, state = np.nonzero(is_kept)
        exits = spec.exit_table[state]
        return replace(
            replace(cohort, seen=None, follows=None).take(self.pair[piece]),
            state=state,
            events=np.where(exits >= 0, smoothed.events[piece[:, None], exits], 0),
            start=self.start[piece],
            stop=self.stop[piece],
            share=smoothed.share[piece, state],
        )


@compiled
def _forward_backward(
    source: IntArray,
    target: IntArray,
    rates: FloatArray,
    width: FloatArray,
    first: IntArray,
    seen: BoolArray,
    follows: BoolArray,
    log_likelihood: FloatArray,
    events: FloatArray,
    share: FloatArray,  # holds a at the start of each piece until the pass backwards reaches it
    last_state: FloatArray,
    v: FloatArray,
    poisson: FloatArray,
    vectors: FloatArray,
    move: FloatArray,
) -> None:
    n_pairs, size = last_state.shape
    a, b, c, stay = vectors[0], vectors[1], vectors[2], vectors[3]
    opening = 0  # of the run of pairs whose states depend on each other
    for pair in range(n_pairs):
        began, ended, dated = seen[pair, 0], seen[pair, 1], seen[pair, 2]
        for i in range(size):
            a[i] = began[i] * (last_state[pair - 1, i] if pair > opening else 1.0)
        for piece in range(first[pair], first[pair + 1]):
            for i in range(size):
                share[piece, i] = a[i]
            terms, load = _powers(source, target, rates[piece], width[piece], dated, a, v, poisson, stay, move)
        after, total, n_possible = last_state[pair], 0.0, 0
        for i in range(size):
            after[i] = 0.0 if not ended[i] or (dated[i] and not began[i]) else a[i]
        for edge in range(len(source)):
            if ended[target[edge]] and dated[target[edge]] and not began[target[edge]]:
                after[target[edge]] += a[source[edge]] * rates[piece, edge]
        for i in range(size):
            total += after[i]
            n_possible += ended[i]
        log_likelihood[pair] = log(total) if total > 0 else -np.inf
        for i in range(size):
            after[i] = after[i] / total if total > 0 else ended[i] / n_possible
        if n_possible > 1 and pair + 1 < n_pairs and follows[pair + 1]:
            continue

        for i in range(size):
            b[i] = 1.0
        for back in range(pair, opening - 1, -1):
            began, ended, dated = seen[back, 0], seen[back, 1], seen[back, 2]
            scale = exp(-log_likelihood[back]) if log_likelihood[back] > -700 else 0.0
            for piece in range(first[back + 1] - 1, first[back] - 1, -1):
                if piece != first[pair + 1] - 1:  # for the last piece, a, v and the weights are still at hand
                    for i in range(size):
                        a[i] = share[piece, i]
                    terms, load = _powers(source, target, rates[piece], width[piece], dated, a, v, poisson, stay, move)
                if piece == first[back + 1] - 1:
                    for i in range(size):
                        c[i] = b[i] * ended[i] * scale
                        b[i] = 0.0 if dated[i] and not began[i] else c[i]
                    for edge in range(len(source)):
                        if dated[target[edge]] and not began[target[edge]]:
                            b[source[edge]] += rates[piece, edge] * c[target[edge]]
                            events[piece, edge] = a[source[edge]] * rates[piece, edge] * c[target[edge]]
                _backwards(source, target, terms, load, v, poisson, stay, move, b, c, a, events[piece], share[piece])
            for i in range(size):
                b[i] *= began[i]
        opening = pair + 1


@compiled
def _powers(
    source: IntArray,
    target: IntArray,
    rates: FloatArray,
    width: float,
    dated: BoolArray,
    a: FloatArray,
    v: FloatArray,
    poisson: FloatArray,
    stay: FloatArray,
    move: FloatArray,
) -> tuple[int, float]:
    """Write R to `stay` and `move`, then v and the p_k, and replace a by a exp(A). Return the last k and L."""
    size, load = len(a), 1e-9
    for i in range(size):
        stay[i] = 0.0
    for edge in range(len(source)):
        stay[source[edge]] += rates[edge] * width
    for i in range(size):
        load = max(load, min(stay[i], _MOST_LOAD))
    for edge in range(len(source)):
        move[edge] = 0.0 if dated[target[edge]] else rates[edge] * width / max(load, stay[source[edge]])
    weight, k = exp(-load), 0
    poisson[0] = weight
    for i in range(size):
        stay[i] = max(1 - stay[i] / load, 0.0)
        v[0, i] = a[i]
        a[i] *= weight
    while k < _MOST_TERMS and (k <= size or k < load or weight > 1e-12):
        k += 1
        weight *= load / k
        poisson[k] = weight
        for i in range(size):
            v[k, i] = v[k - 1, i] * stay[i]
        for edge in range(len(source)):
            v[k, target[edge]] += v[k - 1, source[edge]] * move[edge]
        for i in range(size):
            a[i] += weight * v[k, i]
    return k, load


@compiled
def _backwards(
    source: IntArray,
    target: IntArray,
    terms: int,
    load: float,
    v: FloatArray,
    poisson: FloatArray,
    stay: FloatArray,
    move: FloatArray,
    b: FloatArray,
    c: FloatArray,
    earlier: FloatArray,
    events: FloatArray,
    share: FloatArray,
) -> None:
    """Add a piece's expected moves to `events`, write its `share`, and replace b by exp(A) b."""
    size = len(b)
    for i in range(size):
        c[i], share[i] = poisson[terms] * b[i], 0.0
    for k in range(terms - 1, -1, -1):
        for i in range(size):
            share[i] += v[k, i] * c[i]
            earlier[i] = poisson[k] * b[i] + stay[i] * c[i]
        for edge in range(len(source)):
            onward = move[edge] * c[target[edge]]
            events[edge] += v[k, source[edge]] * onward
            earlier[source[edge]] += onward
        for i in range(size):
            c[i] = earlier[i]
    for i in range(size):
        b[i] = c[i]
        share[i] /= load
