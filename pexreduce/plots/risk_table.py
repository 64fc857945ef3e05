"""The numbers at risk, written under a panel."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pexreduce.errors import DataError
from pexreduce.plots.canvas import describe, groups

_TOP, _LINE = 48, 12  # points below the axis, and between lines
_MOST_TIMES, _MOST_LINES = 15, 12


def write_numbers_at_risk(
    panel: Any, at_risk: pd.DataFrame, facets: Mapping[str, Any], colours: Mapping[str, Any], may_grow: bool
) -> None:
    """Write a line for each of the panel's groups and each state at risk, in the colour of the group's curve."""
    if not {"time", "at_risk"} <= set(getattr(at_risk, "columns", ())):
        raise DataError("at_risk= takes the result of px.numbers_at_risk(spells, times, by=...).")
    for name in set(facets) & set(at_risk) - {"state"}:  # a panel's state is an outcome, not the state at risk
        at_risk = at_risk[at_risk[name].astype(str) == str(facets[name])]
    keys = [name for name in at_risk if name not in ("time", "at_risk", "weight") and at_risk[name].nunique() > 1]
    lines, times = groups(at_risk, keys), at_risk["time"].unique()
    if len(times) > _MOST_TIMES or len(lines) > _MOST_LINES:
        raise DataError(
            f"{len(lines):,} lines of {len(times):,} numbers at risk do not fit under a panel. Count at no more than "
            f"{_MOST_TIMES} times, for no more than {_MOST_LINES} groups and states."
        )

    def write(text: str, x: float, along: str, offset: tuple[float, float], **style: Any) -> None:
        place = {"xycoords": (along, "axes fraction"), "textcoords": "offset points", "annotation_clip": False}
        panel.annotate(text, (x, 0), offset, fontsize="small", **place, **style)

    panel.set_xticks(times)
    place = panel.get_subplotspec()
    is_labelled = place is None or place.is_first_col()
    if is_labelled:
        write("Number at risk", 0, "axes fraction", (0, -_TOP), fontweight="bold")
    by = [name for name in keys if name != "state"]
    for number, (key, line) in enumerate(lines, start=1):
        colour, y = colours.get(describe(by, line[by].iloc[0].tolist()) or "-", "black"), -_TOP - _LINE * number
        if is_labelled:
            write(describe(keys, key), 0, "axes fraction", (-14, y), ha="right", color=colour)
        for time, count in zip(line["time"], line["at_risk"], strict=True):
            write(f"{count:,}", time, "data", (0, y), ha="center", color=colour)
    if may_grow and is_labelled:  # once for each row of panels
        panel.figure.set_figheight(panel.figure.get_figheight() + _LINE * (len(lines) + 2) / 72)
        panel.figure.get_layout_engine().set(w_pad=0.12)
