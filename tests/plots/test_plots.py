import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import pexreduce as px
from tests.support import ARMS, prothr, simulated, values

DAYS = [0, 300, 900]


@pytest.fixture(scope="module")
def model():
    return px.HazardModel(px.GLM("s(time) + treat"), px.Expander(10)).fit(prothr())


def test_curves_bands_and_reference_hold_the_frame_s_values(model):
    frame = model.predict(ARMS).cif(DAYS, from_state=1, by="treat", ci=0.9)
    reference = px.aalen_johansen(prothr(), DAYS, by="treat", from_state=1)
    axes = px.plot(frame, reference=reference)
    assert [ax.get_title() for ax in axes] == ["cause 2", "cause 3"]
    assert [text.get_text() for text in axes[0].get_legend().get_texts()] == ["Placebo", "Prednisone", "Aalen-Johansen"]
    lines = axes[1].get_lines()
    assert_allclose(
        np.ravel([line.get_ydata() for line in lines]),
        [*values(frame.query("cause == 3")), *values(reference.query("state == 3"))],
    )
    assert [line.get_color() for line in lines[:2]] == [line.get_color() for line in lines[2:]]
    assert len(axes[1].collections) == 2


@pytest.mark.parametrize(
    "query", ["hazard", "survival", "transition_probabilities", "time_in_state", "expected_transitions"]
)
def test_any_result_goes_in_the_given_axes(model, query):
    frame, ax = getattr(model.predict(ARMS), query)(DAYS, from_state=2), pyplot.subplots()[1]
    assert px.plot(frame, ax=ax) is ax
    assert len(ax.get_lines()) == len(frame) // 3


def test_labels_are_literal():
    names = {0: r"$5 \ $x^{", 1: "_hidden", 2: "gone"}
    spells = simulated(40).assign(
        from_state=lambda d: d["from_state"].map(names), to_state=lambda d: d["to_state"].map(names)
    )
    frame = px.aalen_johansen(spells, [1, 2], from_state=names[0])
    for ax in (px.plot_transitions(spells), px.plot_occupation(frame), px.plot(frame)):
        ax.figure.canvas.draw()  # as mathematics, the first name would fail to parse
    assert "_hidden" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_effects_and_ratios(model):
    assert len(px.plot_effect(model.term_effects("s(time)"))) == 4
    assert [label.get_text() for label in px.plot_effect(model.term_effects("treat"))[0].get_xticklabels()] == [
        "Placebo",
        "Prednisone",
    ]
    assert px.plot_effect(model.hazard_ratio(ARMS.iloc[1], ARMS.iloc[0]), ratio=True)[0].get_yscale() == "log"


def test_frames_that_cannot_be_drawn(model):
    with pytest.raises(px.DataError, match="by="):
        px.plot(model.predict(pd.DataFrame({"treat": ["Placebo"] * 600})).survival(DAYS, from_state=1))
    with pytest.raises(px.DataError, match="estimate"):
        px.plot(prothr())


def test_plots_keep_the_order_of_the_transitions():
    names = {0: "well", 1: "ill", 2: "dead"}
    frame = simulated(60)
    frame = frame.assign(from_state=frame["from_state"].map(names), to_state=frame["to_state"].map(names))
    spells = px.from_spells(frame, transitions=[("well", "ill"), ("well", "dead"), ("ill", "well"), ("ill", "dead")])
    hazards = px.HazardModel(px.GLM("1")).fit(spells).predict()
    for result in (hazards.transition_probabilities([1, 2], from_state="well"), px.aalen_johansen(spells, [1, 2])):
        ax = px.plot(result.query("from_state == 'well'"))
        assert [text.get_text() for text in ax.get_legend().get_texts()] == ["well", "ill", "dead"]
    titles = [ax.get_title() for ax in px.plot(px.nelson_aalen(spells, [1, 2], by="g"))]
    assert titles == ["well->ill", "well->dead", "ill->well", "ill->dead"]
