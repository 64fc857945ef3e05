import pytest

import pexreduce as px
from tests.support import simulated


@pytest.mark.parametrize(
    ("formula", "ours"),
    [
        ("ns(x, 3)", r"cr\(x"),
        ("splines::ns(x, df=3)", r"cr\(x"),
        ("x + strata(g)", r"s\(time, by=g\)"),
        ("factor(g)", r"C\(x\)"),
        ("s(time, by=as.factor(g))", r"C\(x\)"),
        ("x + frailty(id)", r"re\(group\)"),
        ("x + (1 | g)", r"re\(g\)"),
        ("s(g, bs='re')", r"re\(g\)"),
        ("x + cluster(id)", "cluster=True"),
        ("I(x^2)", r"\*\*"),
        ("ifelse(x > 0, 1, 0)", "np.where"),
        ("s(x, k=10000000)", "smaller k"),
        ("X + z", "Did you mean 'x'"),
    ],
)
def test_the_error_names_our_spelling(formula, ours):
    with pytest.raises((px.DataError, MemoryError), match=ours):
        px.HazardModel(px.GLM(formula)).fit(simulated())


def test_a_column_may_have_the_name_of_a_function_of_r():
    spells = simulated().rename(columns={"x": "factor", "z": "ns(z)"})
    assert {"factor", "ns(z)"} < set(px.HazardModel(px.GLM("factor + `ns(z)`")).fit(spells).summary()["term"])
