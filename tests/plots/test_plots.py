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


def test_step_functions_are_drawn_as_steps(model):
    def style(frame, **options):
        return np.ravel(px.plot(frame, **options))[0].get_lines()[0].get_drawstyle()

    curves = px.aalen_johansen(prothr(), DAYS, from_state=1, ci=0.95).query("state == 3")
    assert (style(curves), style(curves, steps=False)) == ("steps-post", "default")
    assert style(model.predict(ARMS).survival(np.arange(0, 900, 9), from_state=1)) == "default"
    data = pd.DataFrame({"t": [1, 1, 2, 3, 4], "dead": [1, 1, 1, 1, 0]})
    yearly = px.HazardModel(px.GLM("1"), px.Expander(step=1)).fit(px.from_competing_risks(data, time="t", event="dead"))
    assert style(yearly.predict().survival(np.linspace(0, 4, 17))) == "steps-post"


def test_numbers_at_risk_stand_under_their_own_panel():
    counts = px.numbers_at_risk(prothr(), DAYS, by="treat").query("state == 1")
    axes = px.plot(px.aalen_johansen(prothr(), DAYS, by="treat", from_state=1), facet="treat", at_risk=counts)
    for ax, (_, own) in zip(axes, counts.groupby("treat", observed=True), strict=True):
        written = [[text.xy[0], int(text.get_text())] for text in ax.texts if text.get_text().isdigit()]
        assert written == own[["time", "at_risk"]].to_numpy().tolist()
        assert list(ax.get_xticks()) == DAYS


@pytest.mark.parametrize(("link", "null", "scale"), [(np.asarray, 0, "linear"), (np.exp, 1, "log")])
def test_a_contrast_shows_its_line_of_no_effect(link, null, scale):
    middle = np.array([0.5, 0.6, 0.7])
    limits = {"estimate": link(middle), "lower": link(middle - 0.1), "upper": link(middle + 0.1)}
    frame = pd.DataFrame({"time": [1, 2, 3], **limits, "se": 0.05, "p_value": [1e-3, 1e-4, 1e-5]})
    ax, forest = px.plot(frame), px.plot_forest(frame)
    assert [list(line.get_ydata()) for line in ax.get_lines()] == [list(link(middle)), [null, null]]
    assert ax.get_ylim()[0] < null > forest.get_xlim()[0]
    assert ax.get_yscale() == forest.get_xscale() == scale


def test_no_wide_band_flattens_a_panel():
    frame = pd.DataFrame({"time": range(5), "estimate": [1, 2, 3, 4, 5], "lower": 0.5, "upper": [6, 6, 6, 1e9, np.inf]})
    for low, high in (px.plot(frame).get_ylim(), px.plot_forest(frame).get_xlim()):
        assert -1 < low < 0.5 and 6 < high < 15


def test_a_forest_of_hazard_ratios(model):
    ax, ratios = px.plot_forest(model.summary()), model.summary().dropna(subset="hazard_ratio")
    assert [label.get_text() for label in ax.get_yticklabels()][:3] == ["1->2", "treat[T.Prednisone]", "1->3"]
    assert_allclose(ax.get_lines()[0].get_xdata(), ratios["hazard_ratio"])
    assert_allclose([each[:, 0] for each in ax.collections[0].get_segments()], ratios[["lower", "upper"]])
    assert ax.texts[0].get_text() == "{:.2f} ({:.2f} to {:.2f})".format(
        *ratios[["hazard_ratio", "lower", "upper"]].iloc[0]
    )
