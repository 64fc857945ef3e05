"""Names that every docstring example may use."""

import numpy as np
import pandas as pd
import pytest

import pexreduce as px


@pytest.fixture(autouse=True)
def _example_names(doctest_namespace):
    doctest_namespace.update(np=np, pd=pd, px=px)
