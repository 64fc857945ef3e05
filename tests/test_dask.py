"""The same calls on a cluster of two worker processes."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pexreduce as px
from tests.support import EBMT, quietly, simulated, values

dd, distributed = pytest.importorskip("dask.dataframe"), pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("cluster")

HISTORY = {"back": px.history.Previous(), "n": px.history.Visits(1, 2), "order": px.history.Order(0, 1)}
NEW = pd.DataFrame({"id": range(30), "x": np.linspace(-2, 2, 30), "z": 2.0, "g": list("abc") * 10})


@pytest.fixture(scope="module", autouse=True)
def client():
    with (
        # Or every attempt to reach a lost worker waits for 30 seconds.
        pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "3s"}),
        distributed.LocalCluster(
            host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0", silence_logs=50
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def scattered(frame, n=3):
    """Shuffle the rows over partitions, of which two are empty."""
    frame = frame.sample(frac=1, random_state=0)
    parts = [frame.head(0), *(frame.iloc[each::n] for each in range(n)), frame.head(0)]
    return dd.from_map(lambda number: parts[number], range(len(parts)), meta=parts[0])


def assert_same(found, expected, **options):
    assert isinstance(found, dd.DataFrame)
    found, expected = (each.sort_values("id", kind="stable", ignore_index=True) for each in (found.compute(), expected))
    text = [name for name, dtype in expected.dtypes.items() if dtype != "category" and dtype.kind == "O"]
    assert_frame_equal(
        found.astype(dict.fromkeys(text, object)), expected.astype(dict.fromkeys(text, object)), **options
    )


def test_readers():
    log = pd.DataFrame({"id": [1, 1, 2], "time": [0, 2, 0], "state": ["in", "out", "in"]})
    for reader, frame, options in [
        (px.from_mstate, px.datasets.load_prothr(), {}),
        (px.from_wide, px.datasets.load_ebmt4(), EBMT),
        (px.from_spells, simulated(), {}),
        (px.from_event_log, log, {"end": 5}),
        (px.from_recurrent, px.datasets.load_cgd(), {"start": "tstart", "stop": "tstop", "event": "status"}),
        (
            px.from_competing_risks,
            log.assign(id=[1, 2, 3], time=[1, 2, 3], state=["0", "died", "left"]),
            {"time": "time", "event": "state"},
        ),
    ]:
        assert_same(quietly(reader, scattered(frame), **options), quietly(reader, frame, **options))
    with pytest.warns(px.DataWarning, match="8 stays"):
        spells = px.from_mstate(scattered(px.datasets.load_prothr()))
    assert px.transition_summary(spells)["events"].sum() == 880


@pytest.mark.parametrize(("clock", "n"), [("forward", 300), ("both", 300), ("reset", 3)])
def test_tables(clock, n):
    spells, expander = simulated(n), px.Expander(10, clock, history=HISTORY)
    expected = expander.fit_transform(spells)
    sums = expander.person_time(spells, ["interval", "g"])
    assert_same(expander.fit_transform(scattered(spells)), expected, check_categorical=False)
    assert_frame_equal(expander.person_time(scattered(spells), ["interval", "g"]), sums, check_categorical=False)


@pytest.mark.parametrize("formula", ["s(time) + s(x) + g + n", "transition * bs(time, df=4) + center(z):time + re(g)"])
def test_glm(formula):
    spells = simulated()
    local, spread = (
        px.HazardModel(px.GLM(formula, cluster=True), px.Expander(10, history=HISTORY)).fit(each)
        for each in (spells, scattered(spells))
    )
    assert_frame_equal(spread.summary(), local.summary(), rtol=1e-7)
    assert_same(
        spread.predict(scattered(NEW)).transition_probabilities([1, 4]),
        local.predict(NEW).transition_probabilities([1, 4]),
        atol=1e-8,
        rtol=0,
    )
    assert_allclose(
        values(spread.predict(scattered(NEW)).cif([3], from_state=0, by="g")),
        values(local.predict(NEW).cif([3], from_state=0, by="g")),
        atol=1e-8,
    )
    assert_same(spread.forecast(scattered(spells), [1], True), local.forecast(spells, [1], True), atol=1e-8, rtol=0)
    assert_allclose(spread.score(scattered(spells)), local.score(spells))


@pytest.mark.parametrize("kind", [px.LightGBM, px.XGBoost])
def test_boosters_are_as_accurate_as_locally(kind):
    newdata = pd.DataFrame(np.random.default_rng(0).normal(size=(6000, 2)), columns=["x", "z"]).assign(
        g=list("abc") * 2000
    )
    expander = px.Expander([0, 4], transitions=[(0, 1)])
    truth = expander.to_hazards(
        expander.grid(newdata).assign(
            rate=lambda d: 0.2 * np.exp((d["x"] * d["z"] > 0) + (d["g"] == "b") * (d["x"] > 0) * 1.0)
        )
    )
    spells = truth.sample(4, random_state=0)
    models = [px.HazardModel(kind(), px.Expander(10), "all").fit(each) for each in (spells, scattered(spells))]
    local, spread = (
        np.abs(values(each.predict(newdata).cif([1, 3])) - values(truth.cif([1, 3]))).mean() for each in models
    )
    assert spread < 1.2 * local < 0.06


def test_a_glm_on_visits():
    cav, options = (
        px.datasets.load_cav(),
        {"id": "PTNUM", "time": "years", "transitions": {1: [2, 4], 2: [1, 3, 4], 3: [2, 4]}, "exact": 4},
    )
    local, spread = (px.from_visits(each, **options) for each in (cav, scattered(cav)))
    first, second = (px.HazardModel(px.GLM("1")).fit(each) for each in (local, spread))
    assert_frame_equal(first.summary(), second.summary(), atol=1e-4, rtol=1e-3)
    assert second.score(spread) == pytest.approx(first.score(local))


def test_a_data_error_on_a_worker_arrives_intact():
    spells = simulated(50)
    with pytest.raises(px.DataError, match=r"stops before it starts: 1 row \(id 7"):
        px.expand(scattered(spells.assign(stop=spells["stop"].mask((spells["id"] == 7) & (spells["start"] == 0), -1))))
    with pytest.raises(px.DataError, match=r"'x' has missing values.*id 7"):
        px.HazardModel(px.GLM("x")).fit(scattered(spells.assign(x=spells["x"].mask(spells["id"] == 7))))
    with pytest.raises(px.DataError, match="compute"):
        px.aalen_johansen(scattered(spells), [1])


def test_parquet(tmp_path):
    spells = simulated(40)
    table = px.expand(scattered(spells), cuts=[0, 1, 9, 20], history=HISTORY)
    px.to_parquet(table, tmp_path / "table")
    assert_frame_equal(
        px.read_parquet(tmp_path / "table", dask=True).compute().reset_index(drop=True),
        table.compute().reset_index(drop=True),
    )


@pytest.mark.parametrize("work", ["expand", "fit"])
def test_losing_a_worker_changes_nothing(client, work, tmp_path):
    spells, marker = simulated(), tmp_path / "lost"
    expander, model = px.Expander(10, history=HISTORY), px.HazardModel(px.GLM("s(time) + x"), px.Expander(10))

    class Crash(distributed.WorkerPlugin):
        """Ends one of this cluster's workers once it holds some results."""

        finished = 0

        def transition(self, key, start, finish, **kwargs):
            self.finished += finish == "memory"
            if self.finished == (40 if work == "expand" else 120) and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(Crash(), name="crash")
    try:
        if work == "expand":
            assert_same(
                expander.fit_transform(scattered(spells)),
                px.Expander(10, history=HISTORY).fit_transform(spells),
                check_categorical=False,
            )
        else:
            assert_frame_equal(model.fit(scattered(spells)).summary(), model.fit(spells).summary(), rtol=1e-8)
    finally:
        client.wait_for_workers(2, timeout=60)
        client.unregister_worker_plugin("crash")
    assert marker.exists()


def test_lightgbm_refuses_interaction_constraints_before_they_reach_a_worker():
    learner = px.LightGBM(interaction_constraints=[["x"], ["z"]], early_stopping=False)
    with pytest.raises(px.DataError, match="on a cluster"):
        px.HazardModel(learner, px.Expander(2), ["x", "z"]).fit(scattered(simulated(60), 1))
