"""Pictures, one call each. They need the 'plot' extra."""

from pexreduce.plots.checks import plot_calibration, plot_overlap
from pexreduce.plots.contributions import plot_explanation, plot_partial_dependence
from pexreduce.plots.curves import plot, plot_occupation
from pexreduce.plots.diagram import plot_transitions
from pexreduce.plots.effects import plot_effect
from pexreduce.plots.forest import plot_forest

__all__ = [
    "plot",
    "plot_calibration",
    "plot_effect",
    "plot_explanation",
    "plot_forest",
    "plot_occupation",
    "plot_overlap",
    "plot_partial_dependence",
    "plot_transitions",
]
