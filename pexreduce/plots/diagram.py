"""The states and transitions as a diagram."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.core.states import states_left, states_of
from pexreduce.core.types import FloatArray, State, Transition
from pexreduce.errors import DataError
from pexreduce.inference.crude_rates import totals_by_transition
from pexreduce.plots.canvas import colour, literal, panels


@any_frame
def plot_transitions(spells: pd.DataFrame, *, ax: Any = None) -> Any:
    """Draw the states as boxes, absorbing ones in grey, and the transitions as arrows with their counts.

    Parameters
    ----------
    spells : DataFrame
        From any reader.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = px.plot_transitions(px.from_mstate(px.datasets.load_prothr().query("Tstart < Tstop")))
    >>> "274" in [text.get_text() for text in ax.texts]
    True
    """
    summary = totals_by_transition(spells)
    if summary.empty:
        raise DataError("Nobody has an event, so there are no transitions to draw.")
    pairs = list(summary.index)
    places, ax = _places(pairs), panels(ax, 1)[0]
    boxes = {}
    for state, place in places.items():
        fill = colour(0) if state in states_left(pairs) else "grey"
        box = {"boxstyle": "round,pad=0.6", "facecolor": fill, "edgecolor": "none"}
        boxes[state] = ax.text(
            *place, literal(state), ha="center", va="center", color="white", bbox=box
        ).get_bbox_patch()
    for (source, target), events in zip(pairs, summary["events"], strict=True):
        tail, head = places[source], places[target]
        arrow: dict[str, Any] = {
            "arrowstyle": "-|>",
            "color": "0.3",
            "linewidth": 0.7 + 1.8 * events / summary["events"].max(),
        }
        if source == target:
            tail, head, label = tail + (-0.05, 0.08), head + (0.05, 0.08), tail + (0, 0.26)  # noqa: RUF005
            arrow["connectionstyle"] = "arc3,rad=-1.6"
        else:
            bend = 0.15 if (target, source) in pairs else 0.0
            share = 0.3  # along the curve, and off centre, where crossing arrows meet
            label = tail + share * (head - tail) + 2 * share * (1 - share) * bend * (head - tail)[::-1] * (1, -1)
            arrow |= {
                "connectionstyle": f"arc3,rad={bend}",
                "patchA": boxes[source],
                "patchB": boxes[target],
                "shrinkA": 3,
                "shrinkB": 3,
            }
        ax.annotate("", head, tail, arrowprops=arrow)
        ax.text(
            *label,
            f"{events:,.0f}",
            ha="center",
            va="center",
            fontsize="small",
            zorder=4,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        )
    corners = np.array(list(places.values()))
    low, high = corners.min(axis=0) - (0.35, 0.2), corners.max(axis=0) + (0.35, 0.35)  # noqa: RUF005
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    return ax


def _places(pairs: list[Transition]) -> dict[State, FloatArray]:
    """Put the states on an ellipse, where no arrow passes through a box: early ones left, absorbing ones right."""
    entries = Counter(target for source, target in pairs if source != target)
    exits = Counter(source for source, target in pairs if source != target)
    states = sorted(states_of(pairs), key=lambda state: (not exits[state], entries[state]))
    steps = np.arange(1, len(states) + 1) // 2 * (-1) ** np.arange(len(states))
    angles = np.pi + 2 * np.pi * steps / len(states)
    return {
        state: np.array([1.5 * np.cos(angle), np.sin(angle)]).round(9)
        for state, angle in zip(states, angles, strict=True)
    }
