"""Plots. They need matplotlib, draw on `ax` if it is given, and return the axes."""

from ._diagram import plot_diagram
from ._fits import (
    plot_concept_curves,
    plot_confusion,
    plot_dependencies,
    plot_history,
    plot_search,
    plot_space_size,
)

__all__ = [
    "plot_concept_curves",
    "plot_confusion",
    "plot_dependencies",
    "plot_diagram",
    "plot_history",
    "plot_search",
    "plot_space_size",
]
