"""The sample of the table that boosters train on."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pexreduce as px
from pexreduce._runtime.parts import local
from pexreduce.learners.thinning import training_rows
from pexreduce.readers.check_spells import check_spells
from pexreduce.table.encode import encode
from pexreduce.table.totals import cell_totals
from tests.support import simulated, truncated


def sampled(spells, expander):
    cohort = local(encode(check_spells(spells), expander.fit(spells).spec_), "test")
    totals = cell_totals(cohort)[:, :, 0]
    return (
        cohort,
        totals,
        training_rows(cohort, totals, dict.fromkeys(range(totals.shape[1]), 2), np.random.default_rng(0)),
    )


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_every_cell_keeps_its_events_and_exposure(clock):
    spells = simulated(300).assign(case_weight=lambda d: 1 + d["id"] % 3 / 2)
    cuts = np.r_[0, 1e-6, 1e-3, np.linspace(0.1, 1, 30), 1 + 1e-7, 2, 8]
    cohort, totals, rows = sampled(truncated(spells) if clock == "forward" else spells, px.Expander(cuts, clock))
    found = np.zeros_like(totals)
    for out, values in zip(found, (rows.event, rows.exposure), strict=True):
        np.add.at(out, (rows.transition, rows.cell), values * cohort.weights[rows.spell])
    assert_allclose(found, totals, rtol=1e-7)
    assert len(rows) < cohort.count_rows().sum() / 3


def test_a_row_for_each_month_is_thinned_too():
    tape = pd.DataFrame({"id": np.repeat(range(300), 40), "start": np.tile(range(40), 300)})
    tape = tape.assign(stop=tape["start"] + 1, event=(tape["start"] == 39) & (tape["id"] % 3 == 0))
    spells = px.from_competing_risks(tape, time="stop", event="event", entry="start")
    assert len(sampled(spells, px.Expander(step=0))[2]) < len(tape) / 10
