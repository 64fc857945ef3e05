"""Timing, and the Markdown tables that the benchmarks print."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import pexreduce as px

RELEASE = "7a2d7d1"  # the commit of 0.2.0

warnings.simplefilter("ignore", px.DataWarning)


def timed(work, repeats=5):
    """Return the least time of some runs, and the last result."""
    seconds = []
    for _ in range(repeats):
        result = None  # free the last one first
        begin = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - begin)
    return min(seconds), result


def timed_in_r(frame, setup, work, repeats=3):
    """Time R code on a data frame `d`, leaving out its start and the reading of the data."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "d.csv"), index=False)
        script = (
            f"d <- read.csv('{path}'); suppressMessages({{{setup}}}); cat(min(replicate({repeats}, "
            f"system.time({{{work}}})[['elapsed']])))"
        )
        return float(subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True).stdout)


def in_release(function, *args):
    """Return the result of a benchmark's module-level function under release 0.2.0, which git supplies."""
    here, module = Path(__file__).parent, Path(function.__code__.co_filename).stem
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(f"git archive {RELEASE} pexreduce | tar -xC {folder}", shell=True, check=True, cwd=here.parent)
        code = f"import pickle, {module}; pickle.dump({module}.{function.__name__}(*{args!r}), open('result', 'wb'))"
        paths = os.environ | {"PYTHONPATH": os.pathsep.join([folder, str(here)])}
        subprocess.run([sys.executable, "-c", code], check=True, cwd=folder, env=paths)
        return pickle.loads(Path(folder, "result").read_bytes())


def read_a(frame):
    return px.from_competing_risks(frame, time="duration", event="event")


def show(title, rows):
    """Print a list of dicts as a Markdown table."""
    frame = pd.DataFrame(rows).map(
        lambda value: ("" if np.isnan(value) else f"{float(f'{value:.3g}'):g}") if isinstance(value, float) else value
    )
    lines = [list(frame), ["---"] * frame.shape[1], *frame.to_numpy()]
    print(f"\n### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)


def race(title, seconds, **columns):
    """Show times beside the first, which is pexreduce's."""
    own = next(iter(seconds.values()))
    show(
        title,
        [
            {"Route": name, "Seconds": value, "Ratio": value / own}
            | {column: values.get(name, np.nan) for column, values in columns.items()}
            for name, value in seconds.items()
        ],
    )
