"""The check of spells at every step that takes them."""

from typing import Any

from pexreduce._runtime.boundary import to_pandas
from pexreduce._runtime.parts import Parts
from pexreduce.core.stays import PANEL_COLUMN, SPELL_COLUMNS, Stays
from pexreduce.errors import DataError, column_hint
from pexreduce.readers.draft import Censoring
from pexreduce.readers.from_spells import stay_drafter
from pexreduce.readers.pipeline import Options, read


def check_spells(spells: Any, transitions: Any = None, *, closing: bool = False) -> Parts[Stays]:
    """Check spells again, since users edit them between steps.

    With `closing`, a subject's last row, or only row, may be censored and have no length. It holds the newest
    covariates, which only a forecast may see.
    """
    spells = to_pandas(spells)
    columns = getattr(spells, "columns", SPELL_COLUMNS)  # `read` refuses what is no frame
    if absent := [name for name in ("id", "from_state", "to_state", "start", "stop") if name not in columns]:
        raise DataError(
            f"These are not spells: they lack the columns {absent}. Read the data with px.from_spells or another "
            f"reader. {column_hint(absent, columns)}"
        )
    if PANEL_COLUMN in columns:
        raise DataError(
            "These are pairs of visits, and this call would read the times of the visits as the times of the moves. "
            "Fit a px.HazardModel to them, and use its queries, score or expected_table."
        )
    entered, case_weight = (name if name in columns else None for name in ("entered", "case_weight"))
    drafter = stay_drafter("from_state", "to_state", "start", "stop", Censoring("to_state", [None], False), "event")
    options = Options(entered=entered, case_weight=case_weight, transitions=transitions)
    return read(spells, "id", drafter, options, closing=closing, is_recheck=True)
