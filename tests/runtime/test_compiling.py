"""Compiled functions: lazy, cached, and safe to call from anywhere."""

import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pexreduce._runtime.compiling import compiled
from pexreduce.solvers.exits import phi
from tests.support import ROOT


@compiled
def total(values):
    found = 0.0
    for value in values:
        found += value
    return found


def test_any_array_is_taken_from_any_thread_and_nan_keeps_its_meaning():
    frozen = np.arange(4.0)
    frozen.flags.writeable = False
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(total, [frozen, np.arange(8.0)[::2], np.array([1, np.nan]), np.array([np.inf])]))
    np.testing.assert_equal(found, [6, 12, np.nan, np.inf])
    assert gc.isenabled()
    assert pickle.loads(pickle.dumps(phi)) is phi


def test_numba_loads_on_first_use_and_needs_no_writable_folder(tmp_path):
    header = "from pexreduce._runtime.compiling import compiled\n@compiled\n"
    (tmp_path / "kernel.py").write_text(f"{header}def double(x):\n    return 2 * x\n")
    (tmp_path / "__pycache__").touch()  # a file in the place of each folder stops even the administrator
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "__pycache__"))
    code = "import sys, kernel; print('numba' in sys.modules, kernel.double(2))"
    env = os.environ | blocked | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path, env=env)
    assert run.stdout.split() == ["False", "4"], run.stderr
