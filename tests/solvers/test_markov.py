"""The Markov solver, against the matrix exponential."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import pexreduce as px
from tests.prediction.rates_at_random import CUTS, GRAPH, QUERIES, random_hazards
from tests.support import stated, values


def by_expm(rates, start, time):
    """Return the probabilities, times in state and flows of one subject, from a matrix with counters."""
    total = np.eye(8 + len(GRAPH))
    for rate, width in zip(rates.T, np.diff(CUTS.clip(start, time)), strict=True):
        generator = np.zeros_like(total)
        generator[range(4), range(4, 8)] = 1
        for number, (a, b) in enumerate(GRAPH):
            generator[a, a] -= rate[number]
            generator[a, b] += rate[number]
            generator[a, 8 + number] = rate[number]
        total = total @ expm(generator * width)
    return total[:4, :4], total[:4, 4:8], total[:4, 8:]


@pytest.mark.parametrize(("low", "high"), [(-3, -1), (-2, 1), (-3, 3)])
@pytest.mark.parametrize("start", [0, 1.2])
def test_markov_results_equal_expm(low, high, start):
    (expander, grid), times = random_hazards(6, 0, low, high), [1.2, 1.5, 3.3, 6]
    hazards = expander.to_hazards(grid)
    expected = [
        [by_expm(rates, start, time) for time in times] for rates in values(grid, "rate").reshape(6, len(GRAPH), -1)
    ]
    for part, query in enumerate(QUERIES[4:]):
        for state in (0, 1, 3):
            found = values(getattr(hazards, query)(times, start=start, from_state=state)).reshape(6, -1, len(times))
            assert_allclose(
                found,
                np.swapaxes([[each[part][state] for each in own] for own in expected], 1, 2),
                rtol=1e-10,
                atol=1e-11,
            )


@pytest.mark.parametrize(("low", "high"), [(-12, 6), (-12, -10), (4, 6)])
def test_probabilities_are_proper_for_extreme_rates(low, high):
    (expander, grid), times = random_hazards(200, 1, low, high), np.append(np.geomspace(1e-9, 5, 30), 6)
    hazards = expander.to_hazards(grid)
    found = values(hazards.transition_probabilities(times)).reshape(200, 3, 4, -1)
    assert ((found >= 0) & (found <= 1)).all()
    assert_allclose(found.sum(axis=2), 1, atol=1e-12)
    assert np.diff(found[:, :, 2]).min() > -1e-15
    incidence = values(hazards.cif(times, from_state=1)).reshape(200, 4, -1)
    assert (np.diff(incidence) >= 0).all()
    assert_allclose(incidence.sum(axis=1).ravel() + values(hazards.survival(times, from_state=1)), 1, atol=1e-12)


def test_tiny_probabilities_keep_their_digits():
    hazards = stated(px.Expander([0, 2], transitions=[(0, 1), (1, 2)]), [1e-12, 1e6])
    assert_allclose(values(hazards.transition_probabilities([2], from_state=0))[1:], [1e-18, 2e-12 - 1e-18], rtol=1e-9)
    assert_allclose(values(hazards.cif([2], from_state=0)), 2e-12, rtol=1e-9)
