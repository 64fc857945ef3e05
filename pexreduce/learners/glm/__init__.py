"""Formula models, fitted without the table."""

from pexreduce.learners.glm.learner import GLM

__all__ = ["GLM"]
