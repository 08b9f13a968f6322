"""Label smoothing, and its removal from what a net predicts.

These run once a step on small arrays, where each NumPy call would cost more than its work.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray as Array


@njit(cache=True, nogil=True)
def unsmooth(log_proba: Array, smoothing: float, out: Array) -> None:
    """Take out the floor that smoothing has taught a net, but leave a tenth of any probability.

    Otherwise an example that says nothing would be smoothed again at every visit, and weak
    targets such as Booleans could never make the net sure.
    """
    rows, width = out.shape
    for i in range(rows):
        total = 0.0
        for j in range(width):
            proba = np.exp(np.float64(log_proba[i, j]))
            out[i, j] = proba - min(smoothing / width, 0.9 * proba) + 1e-300
            total += out[i, j]
        for j in range(width):
            out[i, j] = np.log(out[i, j] / total)


@njit(cache=True, nogil=True)
def smooth(labels: Array, smoothing: float, scale: float, out: Array) -> None:
    """Spread a share of each row over all labels, and multiply by `scale`."""
    rows, width = out.shape
    for i in range(rows):
        total = 0.0
        for j in range(width):
            total += labels[i, j]
        for j in range(width):
            out[i, j] = scale * ((1 - smoothing) * labels[i, j] + smoothing * total / width)
