"""Predicting with order summaries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from pexreduce.history import Order, Path, Previous, Visits
from tests.support import RECOVERY, read, simulated, stated, values

UNEVEN = np.array([0, 0.013, 0.2, 0.9, 1.1, 3.7, 10])


def expander_for(clock, transitions, cuts=UNEVEN, history=None):
    return px.Expander(cuts, clock, cuts if clock == "both" else None, transitions, history)


def test_histories_must_be_bounded_and_named():
    with pytest.raises(px.DataError, match=r"Previous\(k\)"):
        px.HazardModel(px.GLM("1"), px.Expander(history={"path": Path()})).fit(simulated(30)).predict()
    hazards = stated(expander_for("forward", RECOVERY, history={"n": Visits(1, 2)}), lambda grid: 0.1 + grid["n"])
    with pytest.raises(px.DataError, match="path="):
        hazards.cif([5], start=2, from_state=1)
    with pytest.raises(px.DataError, match="must end in"):
        hazards.cif([5], from_state=0, path=[0, 1])
    assert_allclose(values(hazards.hazard([5], start=2, path=[0, 1, 0, 1])), 2.1)


def test_an_order_that_nobody_took_is_not_predicted():
    spells = read("a,0,1,0,1 a,1,2,1,2 a,2,3,2,3 b,0,2,0,1 b,2,1,1,2 c,0,1,0,2 c,1,3,2,4 d,0,2,0,3 d,2,cens,3,4")
    hazards = px.HazardModel(None, px.Expander(1, history={"order": Order(1, 2)})).fit(spells).predict()
    assert len(hazards.cif([3], start=2, path=[0, 1, 2])) == 2
    with pytest.raises(px.DataError, match="cannot estimate"):
        hazards.transition_probabilities([3])


def test_previous_state_makes_a_second_order_chain_exact():
    hazards = stated(
        px.Expander([0, 5], transitions=[(0, 1), (0, 2), (1, 2), (2, 3)], history={"back": Previous()}),
        lambda g: np.where(g["back"] == 1, 2.0, 0.5),
    )
    split = stated(px.Expander([0, 5], transitions=[(0, 1), (0, 2), (1, 4), (2, 3), (4, 3)]), [0.5, 0.5, 0.5, 0.5, 2.0])
    expected = values(split.transition_probabilities([3], from_state=0))
    assert_allclose(
        values(hazards.transition_probabilities([3])),
        [*expected[:2], expected[2] + expected[4], expected[3]],
        rtol=1e-12,
    )
