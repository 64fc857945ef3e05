"""From the user's frame to a pandas table."""

import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from harness import race, read_a, show, timed
from workloads import END, TUNING, workload_a

import pexreduce as px
from pexreduce._runtime.threads import in_threads, n_cores

CUTS = np.linspace(0, END, 51)
INTERVALS = pd.DataFrame(
    {
        "interval": np.arange(50, dtype=np.int8),
        "start": CUTS[:-1],
        "right": CUTS[1:],
        "time": (CUTS[:-1] + CUTS[1:]) / 2,
    }
)
CAUSES = pd.DataFrame({"cause": np.int8([1, 2, 3])})


def by_pandas(frame):
    repeated = frame.loc[frame.index.repeat(np.searchsorted(CUTS, frame["duration"]))]
    pieces = repeated.assign(interval=repeated.groupby("id").cumcount()).merge(INTERVALS, on="interval")
    pieces["stop"] = np.minimum(pieces["right"], pieces["duration"])
    pieces["exposure"] = pieces["stop"] - pieces["start"]
    pieces["offset"] = np.log(pieces["exposure"])
    pieces["event"] *= pieces.pop("duration") <= pieces.pop("right")
    table = pieces.merge(CAUSES, how="cross")
    return table.assign(event=(table["event"] == table["cause"]).astype(np.int8))


def by_polars(frame):
    width, column = END / 50, pl.col
    pieces = (
        pl.from_pandas(frame)
        .lazy()
        .with_columns(interval=pl.int_ranges((column("duration") / width).ceil(), dtype=pl.Int8))
        .explode("interval")
    )
    pieces = pieces.with_columns(start=column("interval") * width).with_columns(
        time=column("start") + width / 2, stop=pl.min_horizontal(column("start") + width, "duration")
    )
    pieces = pieces.with_columns(exposure=column("stop") - column("start")).with_columns(
        offset=column("exposure").log()
    )
    ended = column("stop") >= column("duration") - 1e-12
    stacked = [
        pieces.with_columns(cause=pl.lit(k, pl.Int8), event=(ended & (column("event") == k)).cast(pl.Int8))
        for k in (1, 2, 3)
    ]
    return pl.concat(stacked).drop("duration").collect().to_pandas()


def by_duckdb(frame):
    database = duckdb.connect()
    for name, table in {"subjects": frame, "intervals": INTERVALS, "causes": CAUSES}.items():
        database.register(name, table)
    return database.sql("""
        select subjects.* exclude (duration, event), cause, "interval", time, start, least("right", duration) as stop,
            stop - start as exposure, ln(exposure) as "offset",
            (event = cause and duration <= "right")::tinyint as event
        from subjects join intervals on start < duration cross join causes
    """).df()


def fill(n_bytes):
    """Write a constant to new memory: the least that any route to a table of this size must do."""
    memory = np.empty(n_bytes // 8)
    in_threads(lambda part: part.fill(1), np.array_split(memory, n_cores()))
    return memory


def main():
    frame = workload_a()
    routes = {
        "pexreduce": lambda d: px.expand(read_a(d), cuts=CUTS),
        "polars, to pandas": by_polars,
        "DuckDB": by_duckdb,
        "pandas": by_pandas,
    }
    seconds = {}
    for name, route in routes.items():
        seconds[name], table = timed(lambda route=route: route(frame), 15)
        assert table["event"].sum() == (frame["event"] > 0).sum()
        assert np.isclose(table["exposure"].sum(), 3 * frame["duration"].sum())
    tracemalloc.start()
    table = routes["pexreduce"](frame)
    peak, size = tracemalloc.get_traced_memory()[1], table.memory_usage().sum()
    tracemalloc.stop()
    seconds["Filling as many bytes, on all cores"] = timed(lambda: fill(size), 15)[0]
    race(f"Expanding workload A ({len(table):,} rows; peak memory {peak / size:.2f} times the table)", seconds)

    spells = TUNING["multi-state"].draw(20_000, 0)
    spells = (
        pd.concat([spells.assign(id=spells["id"] + 20_000 * copy) for copy in range(5)])
        .groupby("id")
        .filter(lambda own: own["start"].min() == 0)
    )
    histories = {
        "None": None,
        "Previous": {"a": px.history.Previous()},
        "Order, Previous and Visits": {
            "a": px.history.Order(0, 1),
            "b": px.history.Previous(),
            "c": px.history.Visits(1, 3),
        },
    }
    times = {
        name: timed(lambda history=history: px.expand(spells, cuts=CUTS, history=history))[0]
        for name, history in histories.items()
    }
    show(
        f"Expanding with order summaries ({len(spells):,} spells)",
        [{"Summaries": name, "Seconds": each, "Ratio": each / times["None"]} for name, each in times.items()],
    )


if __name__ == "__main__":
    main()
