"""Products of a number with a smooth or a random effect, made independent of where the number has its 0."""

import numpy as np

from pexreduce.core.spec import CLOCK_COLUMNS
from pexreduce.learners.glm.table_sample import TableSample
from pexreduce.regression.encoders import Centred, Encoder, TwoGroups
from pexreduce.regression.formula import Factor, Term, variables_of


def free_of_origins(terms: list[Term], encoders: dict[Factor, Encoder], sample: TableSample) -> list[Term]:
    """Rewrite the terms, and add the encoders of any new factors."""
    offsets = [term for term in terms if term and term[0].is_offset]
    terms = _with_baselines([term for term in terms if term not in offsets], encoders, sample)
    return [tuple(_centred(factor, term, terms, encoders, sample) for factor in term) for term in terms] + offsets


def _with_baselines(terms: list[Term], encoders: dict[Factor, Encoder], sample: TableSample) -> list[Term]:
    """Give everybody a curve where ``s(x, by=z)`` of a number z is the only term in x.

    As written, those with z = 0 would have none. If z has two values, each gets a curve, as the levels of a category
    do. Otherwise a smooth of a clock brings along the plain smooth.
    """
    completed = []
    for term in terms:
        smooth, numbers = _smooth_of(term), [each for each in term if _is_number(each, encoders)]
        if smooth is None or not numbers or _margins(terms, encoders, smooth.variables):
            completed.append(term)
            continue
        values = np.unique(encoders[numbers[0]](sample.distinct(numbers[0])[0], False))
        if len(numbers) == 1 and len(values) == 2 and sum(smooth in each for each in terms) == 1:
            groups = Factor(numbers[0].name, "groups", numbers[0].variables, numbers[0].code)
            encoders[groups] = TwoGroups(groups.name, encoders[numbers[0]], *values)
            completed.append(tuple(groups if each in numbers else each for each in term))
        else:
            baseline = tuple(each for each in term if each not in numbers)
            completed += [baseline, term] if smooth.is_by_cell and baseline not in completed else [term]
    return sorted(completed, key=len)


def _centred(
    factor: Factor, term: Term, terms: list[Term], encoders: dict[Factor, Encoder], sample: TableSample
) -> Factor:
    """Centre a number in a product whose other factors also act alone through a penalised term.

    Shifting the number would shift that term, and its penalty would make this a different model. The centre is the mean
    of its distinct values or, of two, the lower, which leaves an indicator as it is.
    """
    rest = tuple(each for each in term if not _is_number(each, encoders))
    if not _is_number(factor, encoders) or not rest:
        return factor
    margins = _margins(terms, encoders, tuple(variables_of([rest])))
    is_free = any(set(each) == set(rest) and not any(one.is_penalised for one in each) for each in margins)
    if is_free or not (margins and any(one.is_penalised for each in (term, *margins) for one in each)):
        return factor
    values = np.unique(encoders[factor](sample.distinct(factor)[0], False))
    centre = values[0] if len(values) <= 2 else values.mean()
    if centre == 0:
        return factor
    centred = Factor(factor.name, "centred", factor.variables, factor.code)
    encoders[centred] = Centred(encoders[factor], float(centre))
    return centred


def _margins(terms: list[Term], encoders: dict[Factor, Encoder], variables: tuple[str, ...]) -> list[Term]:
    """List the terms that read these variables, or their clocks' intervals, and have no other number in them."""
    clock_of = dict(zip(CLOCK_COLUMNS[:2], CLOCK_COLUMNS[2:], strict=True))
    wanted = {clock_of.get(name, name) for name in variables}
    return [
        term
        for term in terms
        if wanted <= {clock_of.get(name, name) for name in variables_of([term])}
        and not any(_is_number(each, encoders) and not set(each.variables) <= wanted for each in term)
    ]


def _smooth_of(term: Term) -> Factor | None:
    return next((each for each in term if each.kind == "smooth"), None)


def _is_number(factor: Factor, encoders: dict[Factor, Encoder]) -> bool:
    """Tell whether a factor is one number that belongs to the subject."""
    return not factor.is_penalised and not factor.is_by_cell and encoders[factor].is_number
