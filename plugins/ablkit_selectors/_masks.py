"""The most probable Boolean masks."""

import heapq

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array


def top_masks(p: ArrayLike, k: int) -> Array:
    """Return the `k` likeliest masks, given each position's probability of being True.

    There are fewer rows only if `k` exceeds `2 ** len(p)`. Every mask is the likeliest one
    with some positions flipped. With the flips sorted by cost, a set of flips has two
    successors, which add the next flip or move the last one on; so a heap yields each set
    once, in O(l log l + k log k + l k).

    Examples
    --------
    >>> top_masks([0.1, 0.2, 0.6], 3).astype(int).tolist()
    [[0, 0, 1], [0, 0, 0], [0, 1, 1]]
    """
    chances = np.asarray(p, float)
    if chances.ndim != 1 or not ((chances >= 0) & (chances <= 1)).all() or k < 0:
        raise ValueError("top_masks takes a 1-D array of probabilities, and k >= 0.")
    with np.errstate(divide="ignore"):
        losses = np.abs(np.log(chances) - np.log1p(-chances))
    order = np.argsort(losses, kind="stable")
    costs = losses[order].tolist()
    masks = np.empty((min(k, 2 ** len(costs)), len(costs)), bool)
    masks[:1] = chances > 0.5
    # An entry is its cost, the cost and row of the mask that it extends, and its last flip.
    heap = [(costs[0], 0.0, 0, 0)] if costs else []
    for row in range(1, len(masks)):
        cost, before, parent, last = heapq.heappop(heap)
        masks[row] = masks[parent]
        masks[row, order[last]] ^= True
        if last + 1 < len(costs):
            heapq.heappush(heap, (before + costs[last + 1], before, parent, last + 1))
            heapq.heappush(heap, (cost + costs[last + 1], cost, row, last + 1))
    return masks
