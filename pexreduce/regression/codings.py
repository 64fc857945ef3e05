"""Which categories of a term lose their first level, so that the terms together have full rank."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from pexreduce.regression.encoders import Encoder
from pexreduce.regression.formula import Factor, Term
from pexreduce.regression.tensors import tensor_blocks

Coding = tuple[tuple[Factor, bool], ...]  # factors to multiply, each with whether its coding is reduced


def choose_codings(terms: Sequence[Term], encoders: Mapping[Factor, Encoder]) -> dict[Term, list[Coding]]:
    """Ask formulaic which factors to reduce, by showing it stand-ins of the same kinds."""
    from formulaic import Formula

    codings = {term: [tuple((factor, False) for factor in term)] for term in terms}
    for term in (term for term in terms if any(factor.margins for factor in term)):
        codings[term] = [tuple((factor, False) for factor in each) for each in tensor_blocks(term, terms, encoders)]
    plain = [term for term in terms if not any(factor.is_penalised for factor in term)]
    # A centred number stands where the number itself would.
    names = [factor.name for term in plain for factor in term]
    alias = {factor: f"x{names.index(factor.name)}" for term in plain for factor in term}
    if any(encoders[factor].spans_intercept for factor in alias):
        stand_ins = {
            name: pd.Categorical([0, 1]) if encoders[factor].spans_intercept else [0.0, 1.0]
            for factor, name in alias.items()
        }
        formula = Formula([":".join(alias[factor] for factor in term) or "1" for term in plain], _ordering="none")
        spec = formula.get_model_matrix(pd.DataFrame(stand_ins), output="numpy").model_spec
        for term, columns in zip(plain, spec.term_indices.values(), strict=True):
            factors = {alias[factor]: factor for factor in term}
            # A column is named like "x0[T.1]:x1[0]:x2", where "T." marks a reduced coding.
            parts = (re.findall(r"(x\d+)(\[T)?", spec.column_names[each]) for each in columns)
            found = (tuple((factors[name], bool(mark)) for name, mark in each) for each in parts)
            codings[term] = list(dict.fromkeys(found))
    return codings
