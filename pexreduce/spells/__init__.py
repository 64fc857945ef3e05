"""Readers that turn event data, as people keep it, into checked spells."""

from pexreduce.spells.audit import find_problems
from pexreduce.spells.competing_risks import from_competing_risks
from pexreduce.spells.event_log import from_event_log
from pexreduce.spells.measurements import add_covariates
from pexreduce.spells.mstate import from_mstate
from pexreduce.spells.recurrent import from_recurrent
from pexreduce.spells.stay_rows import from_spells
from pexreduce.spells.summary import transition_summary
from pexreduce.spells.wide import from_wide

__all__ = [
    "add_covariates",
    "find_problems",
    "from_competing_risks",
    "from_event_log",
    "from_mstate",
    "from_recurrent",
    "from_spells",
    "from_wide",
    "transition_summary",
]
