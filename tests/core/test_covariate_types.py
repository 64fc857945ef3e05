"""Covariates as pandas, Arrow and database drivers deliver them."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import pexreduce as px


def arrow(column, stored, cast=True):
    values = pa.array(column, from_pandas=True).cast(stored) if cast else pa.array(list(with_none(column)), stored)
    return pd.Series(pd.arrays.ArrowExtensionArray(values))


def with_none(column):
    return column.astype(object).where(column.notna(), None)


def decimals(column):
    return with_none(column.map(lambda value: Decimal(str(value)), na_action="ignore"))


def whole_objects(column):
    return pd.Series([None if np.isnan(each) else int(each) for each in column], dtype=object)


def bands(column):
    return pd.cut(column.map(ord, na_action="ignore"), [0, 97, 98, 200])


KINDS = {
    "decimal": ("number", decimals),
    "arrow decimal": ("number", lambda column: arrow(decimals(column), pa.decimal128(9, 2))),
    "objects": ("number", with_none),
    "whole objects": ("number", whole_objects),
    "objects with NA": ("number", lambda column: column.astype("Int64").astype(object)),
    "small": ("number", lambda column: column.astype("Int8")),
    "unsigned": ("number", lambda column: arrow(column, pa.uint8())),
    "half": ("number", lambda column: column.astype("float16")),
    "sparse": ("number", lambda column: column.astype(pd.SparseDtype(float, 0))),
    "truth objects": ("truth", lambda column: with_none(column.astype("boolean"))),
    "arrow truth": ("truth", lambda column: arrow(column, pa.bool_())),
    "dictionary": ("text", lambda column: arrow(column, pa.dictionary(pa.int8(), pa.string()))),
    "view": ("text", lambda column: arrow(column, pa.string_view(), cast=False)),
    "bytes": ("text", lambda column: column.map(str.encode, na_action="ignore")),
    "arrow bytes": ("text", lambda column: arrow(column, pa.binary())),
    "intervals": ("text", lambda column: bands(column).astype("interval")),
    "bands": ("text", bands),
}


def cohort(gaps):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 30, 150).astype(float)
    frame = pd.DataFrame({"number": x, "truth": (x > 12) * 1.0, "text": np.array(list("abc"))[(x // 10).astype(int)]})
    frame = frame.mask(np.tile(rng.random((150, 1)) < gaps, 3))
    return frame.assign(t=rng.exponential(np.exp(-x / 20)), e=(rng.random(150) < 0.8) * 1)


def risks(learner, frame, x, new):
    spells = px.from_competing_risks(frame[["t", "e"]].assign(x=x), time="t", event="e")
    model = px.HazardModel(learner, px.Expander(2), ["x"]).fit(spells)
    return model.predict(new.to_frame("x")).survival([0.3])["estimate"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_gives_the_same_fit_however_it_is_stored(kind):
    name, convert = KINDS[kind]
    formula = "x + I(x**2)" if name == "number" else "x"
    for learner, frame in ((px.GLM(formula), cohort(0)), (px.LightGBM(n_estimators=3), cohort(0.1))):
        plain, other = frame[name], convert(frame[name])
        assert_allclose(risks(learner, frame, other, other), risks(learner, frame, plain, plain), rtol=1e-5)


def test_a_partition_without_values_does_not_decide_the_type():
    frame = cohort(0).assign(id=range(150), x=decimals(pd.Series([1.5, 2.5] + [np.nan] * 148)))
    with pytest.importorskip("dask").config.set({"dataframe.convert-string": False}):
        spells = px.from_competing_risks(dd.from_pandas(frame, npartitions=4), time="t", event="e")
        assert px.expand(spells, cuts=1).compute()["x"].sum() == 4


def test_dates_from_a_driver_are_refused_like_those_of_pandas():
    days = pd.Series(pd.date_range("2020-01-01", periods=150))
    for column in (days, days.dt.date):
        spells = px.from_competing_risks(cohort(0).assign(x=column), time="t", event="e")
        with pytest.raises(px.DataError, match="Convert it to numbers or categories"):
            px.HazardModel(px.GLM("x")).fit(spells)


def test_a_near_match_is_named():
    frame = cohort(0).rename(columns={"number": "Age "})
    with pytest.raises(px.DataError, match="Did you mean 't' for 'T'"):
        px.from_competing_risks(frame, time="T", event="e")
    with pytest.raises(px.DataError, match="Did you mean 'Age ' for 'age'"):
        px.HazardModel(features=["age"]).fit(px.from_competing_risks(frame, time="t", event="e"))
