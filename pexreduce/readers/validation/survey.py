"""What only all the parts of a frame together can tell."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pexreduce.core.states import lookalikes
from pexreduce.core.types import State
from pexreduce.errors import listing
from pexreduce.readers.draft import Censoring, Default, Draft
from pexreduce.readers.records import NOTHING
from pexreduce.readers.validation.problems import Problem


@dataclass(frozen=True)
class Survey:
    """What one part knows that concerns the whole."""

    size: int
    has_weight: bool
    labels: list[State]
    left: set[State]  # states that somebody leaves
    state_order: Sequence[State]
    censoring: Censoring | None
    has_censored: bool
    unreached: Counter[State]


def survey_of(draft: Draft) -> Survey:
    labels = list(draft.records.labels)
    left = {
        labels[code] for code in np.flatnonzero(np.bincount(draft.source[(draft.target >= 0) & (draft.source >= 0)]))
    }
    return Survey(
        len(draft.records),
        draft.weight is None or bool(draft.weight.any()),
        labels,
        left,
        draft.state_order,
        draft.censoring,
        bool((draft.target == NOTHING).any()),
        Counter(draft.unreached),
    )


def label_problems(labels: list[State], initial: State, surveys: list[Survey]) -> list[Problem]:
    """Find unmarked censoring, and labels that are too alike."""
    problems, censoring = [], surveys[0].censoring
    named = [label for label in labels if label is not Default.INITIAL]
    if censoring and censoring.is_default and not any(survey.has_censored for survey in surveys):
        default = "a blank" if censoring.labels == [None] else "0 or False"
        rule = (
            f"No row of column {censoring.column!r} has {default}, the default mark of censoring; the states are "
            f"{listing(named, 20)}"
        )
        problems.append(
            Problem(rule, "Pass censored=<the value>, or censored=[] if nobody is censored.", censoring.column)
        )
    if twins := lookalikes(
        dict.fromkeys([*named, *(label for label in (censoring.labels if censoring else ()) if label is not None)])
    ):
        where = f" (column {censoring.column!r})" if censoring else ""
        problems.append(
            Problem(
                f"State labels{where} differ only in case, spaces or spelling: {listing(twins, 20)}",
                "Spell each state one way.",
            )
        )
    if Default.INITIAL in labels and initial in named:
        problems.append(
            Problem(f"A cause has the initial state's default label, {initial!r}", "Pass another as initial=.")
        )
    return problems
