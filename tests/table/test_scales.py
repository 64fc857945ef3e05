"""Tables on several time scales, with values that are looked up."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

import pexreduce as px
from tests.support import reference

ATTAINED = {"attained": px.Scale("age")}
BANDS = pd.DataFrame({"attained": [0, 60, 62], "population": [0.01, 0.02, 0.04]})


def people(**columns):
    data = pd.DataFrame({"t": [3.3, 5.1], "dead": [1, 0], "age": [59.5, 61.0], "sex": ["F", "M"]} | columns)
    return px.from_competing_risks(data, time="t", event="dead", case_weight="w" if "w" in columns else None)


def registry():
    data = px.datasets.load_mgus2()
    data = data.assign(age=data["age"] + data["id"] % 7 / 7, dxyr=data["dxyr"] + data["id"] % 11 / 11)
    life = px.datasets.load_survexp_us().rename(columns={"age": "attained"})
    scales = {"attained": px.Scale("age", 12, cuts=range(0, 121, 20)), "year": px.Scale("dxyr", 12)}
    expander = px.Expander([0, 12, 60, 480], scales=scales, lookups=[life.assign(rate=life["rate"] * 365.25 / 12)])
    return px.from_competing_risks(data, time="futime", event="death"), expander


@pytest.mark.parametrize("step", [0, 1])
def test_person_time_and_expected_deaths_equal_split_lexis(step):
    spells, expander = registry()
    keys, columns = ["interval", "attained", "sex"], ["event", "exposure", "expected"]
    truth = reference("lexis_mgus2").sort_values(keys)
    sums = expander.set_params(step=step).fit(spells).person_time(spells, keys, expected="rate")
    assert_allclose(sums[columns], truth[columns], rtol=1e-11)
    assert_allclose(sums["attained"], truth["attained"] + 10)
    table = expander.transform(spells).eval("expected = rate * exposure")
    table["attained"] //= 20
    assert_allclose(table.groupby(keys, observed=True)[columns].sum(), truth[columns], rtol=1e-11)
    assert table["exposure"].min() > 1e-6


def test_dask_gives_the_same_sums():
    dd = pytest.importorskip("dask.dataframe")
    spells, expander = registry()
    parts = dd.from_pandas(spells, npartitions=3)
    whole = expander.fit(spells).person_time(spells, "sex", expected="rate")
    assert_allclose(expander.fit(parts).person_time(parts, "sex", expected="rate")["ratio"], whole["ratio"])


def test_a_scale_without_cuts_adds_no_row_and_does_not_reveal_the_stop():
    table = px.expand(people(), cuts=[0, 2, 4, 6], scales={"attained": px.Scale("age", per=2)})
    assert len(table) == len(px.expand(people(), cuts=[0, 2, 4, 6]))
    assert_allclose(table["attained"], table["age"] + table["time"] / 2)


@pytest.mark.parametrize("clock", ["forward", "reset", "both"])
def test_a_lookup_splits_at_its_edges_on_every_clock(clock):
    table = px.expand(people(), cuts=[0, 6], clock=clock, scales=ATTAINED, lookups=[BANDS])
    assert_allclose(table.groupby("population")["exposure"].sum(), [0.5, 2 + 1, 0.8 + 4.1])
    assert table.query("event == 1")[["stop", "population"]].to_numpy().tolist() == [[3.3, 0.04]]


def test_dates_key_a_series_by_calendar_month():
    data = pd.DataFrame({"t": [45], "dead": [1], "opened": pd.to_datetime(["2020-01-22"])})
    series = pd.DataFrame({"month": pd.period_range("2020-01", periods=4, freq="M"), "jobless": [3.0, 4, 5, 6]})
    spells, scales = (
        px.from_competing_risks(data, time="t", event="dead", censored=[]),
        {"month": px.Scale("opened", 365.25)},
    )
    table = px.expand(spells, cuts=[0, 50], scales=scales, lookups=[series])
    assert_allclose(table[["exposure", "jobless"]], [[10, 3], [29, 4], [6, 5]], rtol=1e-9)
    with pytest.raises(px.DataError, match="Dates are read as years"):
        px.expand(spells.assign(stop=450.0), scales={"month": px.Scale("opened")})


def test_a_series_that_could_be_misread_is_refused():
    data = pd.DataFrame({"t": 400.5, "dead": 0, "opened": pd.date_range("2020-02-01", periods=12).date})
    spells, months = px.from_competing_risks(data, time="t", event="dead"), pd.date_range("2020", "2022", freq="MS")

    def exposure(months, per=365.25):
        series, scales = pd.DataFrame({"month": months, "jobless": 4.0}), {"month": px.Scale("opened", per)}
        table = px.expand(spells, cuts=[0, 500], transitions=[(0, 1)], scales=scales, lookups=[series])
        return table["exposure"].sum()

    assert exposure(months) == pytest.approx(exposure(months.delete(20))) == 12 * 400.5  # nobody reaches that hole
    for message, arguments in {
        "missing keys": [months.delete(5)],
        "ends of months": [months - pd.Timedelta(days=1)],
        "read as years": [months, 30.44],
    }.items():
        with pytest.raises(px.DataError, match=message):
            exposure(*arguments)


def test_observed_over_expected_has_exact_limits():
    expander = px.Expander([0, 6], scales=ATTAINED, lookups=[BANDS]).fit(people())
    row = expander.person_time(people(w=[3, 1]), [], expected="population", ci=0.9).iloc[0]
    expected = 3 * (0.005 + 0.04 + 0.032) + 0.02 + 0.164
    limits = chi2.ppf([0.05, 0.95], [6, 8]) / 2
    assert_allclose(row[["ratio", "lower", "upper"]].astype(float), np.r_[3, limits] / expected)
    halves, ones = (expander.person_time(people(w=[w, w]), "sex", expected="population") for w in (0.5, 1))
    assert_allclose(halves[["ratio", "lower", "upper"]], ones[["ratio", "lower", "upper"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lookups": [BANDS[1:]]}, "missing keys.*attained=59.5"),
        ({"lookups": [BANDS.assign(sex="F")]}, "missing keys.*sex='M'"),
        ({"lookups": [BANDS.assign(population=[0.1, 0.1, None])]}, "missing keys.*attained=62"),
        ({"lookups": [pd.concat([BANDS, BANDS])]}, "several rows"),
        ({"lookups": [BANDS.rename(columns={"attained": "age"})]}, "stays at its value at time 0"),
        ({"lookups": [BANDS.rename(columns={"attained": "band"})]}, "needs rows, keys"),
        ({"lookups": [BANDS.astype({"attained": str})]}, "numbers or dates"),
        ({"lookups": [BANDS, BANDS]}, "named like other columns"),
        ({"scales": {"age": px.Scale("age")}}, "named like other columns"),
        ({"scales": {"attained": px.Scale("Age")}}, "Did you mean 'age'"),
        ({"scales": {"attained": "age"}}, "scales must map"),
    ],
)
def test_bad_scales_and_lookups_are_refused(options, message):
    with pytest.raises(px.DataError, match=message):
        px.expand(people(), **{"cuts": [0, 6], "scales": ATTAINED} | options)


def test_a_missing_origin_and_bad_settings_are_refused():
    with pytest.raises(px.DataError, match="'age' is missing"):
        px.expand(people(age=[60, None]), scales=ATTAINED)
    for options in ({"per": 0}, {"cuts": 5}, {"cuts": [2, 1]}):
        with pytest.raises(px.DataError):
            px.Scale("age", **options)
