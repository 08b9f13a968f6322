"""What all plots share."""

from __future__ import annotations

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

LITERAL = {"text.parse_math": False, "text.usetex": False}
"""Settings under which a label such as "$5 or $10" is shown as it is, and not read as TeX."""


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax
