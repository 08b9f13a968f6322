"""What all plots share."""

import contextlib
from collections.abc import Iterator

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


@contextlib.contextmanager
def literal_text() -> Iterator[None]:
    """Show a label such as "$5 or $10" as it is, and do not read it as TeX."""
    with plt.rc_context({"text.parse_math": False, "text.usetex": False}):
        yield


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax
