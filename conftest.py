"""Names that every docstring example may use, and figures that need no screen."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import pexreduce as px

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _examples(doctest_namespace):
    doctest_namespace.update(np=np, pd=pd, px=px)
    yield
    pyplot.close("all")
