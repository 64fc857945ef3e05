"""Markov, semi-Markov and order-dependent models, compared on held-out subjects."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.parts import local
from pexreduce._runtime.threads import progress
from pexreduce.core.features import select_features
from pexreduce.core.observation import Moves
from pexreduce.core.states import states_left
from pexreduce.core.stays import SPELL_COLUMNS
from pexreduce.core.types import Clock
from pexreduce.expander import Expander
from pexreduce.history import Order, Previous, Summary
from pexreduce.inference.folds import SubjectKFold
from pexreduce.learners.glm import GLM
from pexreduce.model import HazardModel
from pexreduce.readers.check_spells import check_spells
from pexreduce.table.freeze import observed_transitions


@any_frame
def compare_specifications(
    spells: pd.DataFrame,
    features: Sequence[str] | str = (),
    *,
    order: Summary | None = None,
    learner: Any = None,
    cuts: Any = 30,
    step: float | Literal["auto"] = "auto",
    cv: Any = 5,
) -> pd.DataFrame:
    """Compare four accounts of what rates depend on, by the likelihood of held-out subjects.

    "Markov" uses the time since the origin. "semi-Markov" uses the time in the state instead; "recent transition" adds
    the previous state to that, and "event order" adds `order`.

    Parameters
    ----------
    spells : DataFrame
        From any reader.
    features : list of str or "all", optional
        Covariates for all four; by default none.
    order : summary, optional
        By default, the order of first visits to the states that can be both entered and left.
    learner : learner, optional
        One without a formula. By default a GLM for each transition, with a smooth clock, linear features and the
        summary as a random effect.
    cuts : int, default 30
        As in `Expander`.
    step : float or "auto", default "auto"
        As in `Expander`. It is found once, so that all the likelihoods are of the same observations.
    cv : int or SubjectKFold, default 5
        The folds.

    Returns
    -------
    DataFrame
        Best first: `specification`, `log_likelihood` per subject, its `difference` from the best, and the `se` of that.

    Examples
    --------
    >>> spells = px.from_mstate(px.datasets.load_prothr().query("Tstart < Tstop"))
    >>> list(px.compare_specifications(spells, ["treat"], cv=3))
    ['specification', 'log_likelihood', 'difference', 'se']
    """
    transitions = observed_transitions(check_spells(spells))
    names = select_features(features, [name for name in spells if name not in SPELL_COLUMNS])
    passed_through = dict.fromkeys(target for _, target in transitions if target in states_left(transitions))
    specifications: dict[str, tuple[Clock, dict[str, Summary]]] = {
        "Markov": ("forward", {}),
        "semi-Markov": ("reset", {}),
        "recent transition": ("reset", {"path_summary": Previous()}),
        "event order": ("reset", {"path_summary": order or Order(*passed_through)}),
    }
    recorded = Expander(1, transitions=transitions, step=step).fit(spells.filter(SPELL_COLUMNS))
    moves: Moves | Literal["auto"] = recorded.moves_ if recorded.step_ else "auto"
    folds, scores = list((SubjectKFold(cv) if isinstance(cv, int) else cv).split(spells)), {}
    for name, (clock, history) in progress(specifications.items(), "Comparing"):
        terms = [
            "s(time)" if clock == "forward" else "s(duration)",
            *(f"`{each}`" for each in names),
            *(f"re({each})" for each in history),
        ]
        model = HazardModel(
            GLM(" + ".join(terms)) if learner is None else learner,
            Expander(cuts, clock, None, transitions, history, step=recorded.step_, moves=moves),
            names,
        )
        fits = [
            local(model.fit(spells.iloc[train]).fitted_.measure(spells.iloc[test]), "compare_specifications")
            for train, test in folds
        ]
        scores[name] = (
            np.concatenate([fit.log_likelihood for fit in fits]) / np.concatenate([fit.weight for fit in fits]).mean()
        )
    table = pd.DataFrame(scores)
    means = table.mean().sort_values(ascending=False)
    differences = table[means.index].sub(table[means.index[0]], axis=0)
    return (
        pd.DataFrame({"log_likelihood": means, "difference": differences.mean(), "se": differences.sem()})
        .rename_axis("specification")
        .reset_index()
    )
