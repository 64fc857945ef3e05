"""A quick slice of benchmarks/sweep.py."""

from dataclasses import replace

import pytest

import pexreduce as px
from benchmarks import sweep_steps
from benchmarks.sweep import LEARNERS, MOST_ERRORS, SHAPES, worst

BY_NAME = {shape.name: replace(shape, n=min(shape.n, 3000)) for shape in SHAPES}


@pytest.mark.parametrize(
    ("shape", "learner"),
    [
        ("zeros", "LightGBM"),
        ("early burst", "XGBoost"),
        ("far censoring", "LightGBM"),
        ("heavy tail", "GLM"),
        ("coded x", "GLM"),
        ("age scale", "XGBoost"),
        ("case-cohort", "LightGBM"),
        ("tiny", "GLM"),
    ],
)
def test_defaults_find_the_truth(shape, learner):
    assert worst(BY_NAME[shape], LEARNERS[learner])[0] <= MOST_ERRORS


@pytest.mark.parametrize(
    ("name", "learner"), [("chance 0.9", "LightGBM"), ("chain, rounded log", "GLM"), ("renewals", "GLM")]
)
def test_defaults_find_the_truth_in_steps(name, learner):
    (shape,) = (each for each in sweep_steps.SHAPES if each.name == name)
    assert sweep_steps.error(shape, sweep_steps.LEARNERS[learner]) <= sweep_steps.MOST_ERROR


def test_a_wrong_model_fails():
    assert worst(BY_NAME["heavy tail"], px.GLM("time + x + g"))[0] > MOST_ERRORS
