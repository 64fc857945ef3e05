"""Threads and memory."""

import threading

import numpy as np
import pytest
import sklearn

from pexreduce import errors
from pexreduce._runtime.threads import in_threads, n_cores

GIB = 2**30


def test_scikit_learns_config_reaches_the_threads():
    for wanted in ("pandas", "default"):
        with sklearn.config_context(transform_output=wanted):
            assert in_threads(lambda _: sklearn.get_config()["transform_output"], range(4)) == [wanted] * 4


def test_one_variable_limits_the_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert n_cores() == 1
    assert set(in_threads(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}


@pytest.mark.parametrize(
    ("own", "files", "free"),
    [
        ("0::/", {"memory.max": "max", "memory.current": GIB}, np.inf),
        ("0::/", {"memory.max": 4 * GIB, "memory.current": 3 * GIB, "memory.stat": f"a 1\ninactive_file {GIB}"}, 2),
        ("0::/job/step", {"job/memory.max": 3 * GIB, "job/memory.current": GIB, "job/step/memory.max": "max"}, 2),
        ("4:memory:/box", {"memory/memory.limit_in_bytes": 2 * GIB, "memory/memory.usage_in_bytes": GIB}, 1),
        ("", {}, np.inf),
    ],
)
def test_a_containers_limit_is_read(tmp_path, own, files, free):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": own}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert errors.container_memory(tmp_path) == free * GIB


def test_the_guard_heeds_the_container(monkeypatch):
    monkeypatch.setattr(errors, "container_memory", lambda: GIB / 100)
    with pytest.raises(errors.TooLargeError):
        errors.ensure_fits(GIB / 50, "This", "Ask for less.")
