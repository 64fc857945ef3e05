"""Time and peak memory at registry scale. Each job runs in a new process, whose workers count too."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
from harness import read_a, show
from workloads import END, workload_a

import pexreduce as px

EXPANDER = px.Expander(np.linspace(0, END, 201))


def formula(frame):
    return px.GLM("s(time) + " + " + ".join(name for name in frame.columns if name.startswith("x")))


def stages(frame, learner, read=read_a, **condition):
    marks = [time.perf_counter()]
    spells = read(frame)
    marks.append(time.perf_counter())
    model = px.HazardModel(learner, EXPANDER, "all").fit(spells)
    marks.append(time.perf_counter())
    hazards = model.predict(frame if read is read_a else spells.drop_duplicates("id"))
    (hazards.transition_probabilities if condition else hazards.cif)(np.arange(1.0, 11), by=[], **condition)
    return dict(
        zip(["Read (s)", "Fit (s)", "Mean probabilities (s)"], np.diff([*marks, time.perf_counter()]), strict=True)
    )


def many_states(n):
    """Twenty states on a ring, each with three exits."""
    expander = px.Expander(
        [0, END], transitions=[(state, (state + step) % 20) for state in range(20) for step in (1, 2, 7)]
    )
    grid = expander.grid(workload_a(n).drop(columns=["duration", "event"]))
    return expander.to_hazards(grid.assign(rate=0.15 * np.exp(0.3 * grid["x0"]))).sample(
        END, random_state=0, from_state=0
    )


def on_dask(n):
    import dask.dataframe as dd
    from distributed import Client

    with tempfile.TemporaryDirectory() as folder:
        for part, ids in enumerate(np.split(np.random.default_rng(0).permutation(n), n // 250_000)):
            workload_a(len(ids), seed=part).assign(id=ids).to_parquet(f"{folder}/{part}.parquet")
        with Client(
            host="127.0.0.1", n_workers=2, threads_per_worker=1, memory_limit="3.5GiB", dashboard_address="127.0.0.1:0"
        ):
            frame = dd.read_parquet(folder)
            return stages(frame, formula(frame))


JOBS = {
    "GLM": (lambda n: stages(frame := workload_a(n), formula(frame)), [100_000, 1_000_000]),
    "Default booster": (lambda n: stages(workload_a(n), None), [100_000, 1_000_000]),
    "GLM, from Parquet through Dask": (on_dask, [1_000_000, 10_000_000]),
    "GLM, 200 covariates": (lambda n: stages(frame := workload_a(n, 200), formula(frame)), [100_000]),
    "Default booster, 200 covariates": (lambda n: stages(workload_a(n, 200), None), [100_000]),
    "GLM, 20 states and 60 transitions": (
        lambda n: stages(spells := many_states(n), formula(spells), px.from_spells, from_state=0),
        [100_000],
    ),
    "Default booster, 20 states and 60 transitions": (
        lambda n: stages(many_states(n), None, px.from_spells, from_state=0),
        [100_000],
    ),
}


def measure(name, n):
    job, peak = psutil.Popen([sys.executable, __file__, name, str(n)], stdout=subprocess.PIPE, text=True), 0
    while job.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [job, *job.children(recursive=True)]))
        time.sleep(0.1)
    return (
        {"Job": name, "Subjects": f"{n:,}"}
        | json.loads(job.stdout.read().splitlines()[-1])
        | {"Peak (GiB)": peak / 2**30}
    )


def main():
    show(
        "200 intervals, from the frame to mean probabilities at 10 times",
        [measure(name, n) for name, (_, sizes) in JOBS.items() for n in sizes],
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        px.HazardModel(px.GLM("s(time) + x0")).fit(read_a(workload_a(200)))  # imports are not part of the job
        print(json.dumps(JOBS[sys.argv[1]][0](int(sys.argv[2]))))
    else:
        main()
