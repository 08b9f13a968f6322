"""Weighted draws from a model, which waste nothing on repeats.

Sequences are grown a position at a time, with optimal resampling (Fearnhead and Clifford, 2003).
Of the extensions of the `k` prefixes so far, those heavier than a threshold are kept with their
weight, and the rest are sampled, one from each stratum, and get the threshold as their weight.
So the weighted sum of any function of the draws is an unbiased estimate of its mean. A flat model
gets a stratified sample, a sure one its likeliest sequences, and a small space is listed whole.
"""

import numpy as np
from numpy.typing import NDArray as Array

from ablkit._jit import kernel


@kernel
def draw(proba: Array, luck: Array) -> tuple[Array, Array]:
    """Return at most `k` rows of label indices and their weights, which add up to 1.

    `luck` is a (positions, k) array of uniform variates.
    """
    length, n_labels = proba.shape
    k = luck.shape[1]
    parents, labels = np.empty((length, k), np.int64), np.empty((length, k), np.int64)
    weights, count = np.ones(k), 1
    for position in range(length):
        grown = np.outer(weights[:count], proba[position]).ravel()
        threshold = _threshold(grown, k)
        count, stratum, reach = 0, 0, 0.0
        for child in range(grown.size):
            heavy = grown[child] > threshold
            reach += 0.0 if heavy else grown[child]
            while count < k and (heavy or (stratum + luck[position, stratum]) * threshold < reach):
                parents[position, count], labels[position, count] = divmod(child, n_labels)
                weights[count] = max(grown[child], threshold)
                count += 1
                if heavy:
                    break
                stratum += 1
    codes = np.empty((count, length), np.int64)
    for row in range(count):
        at = row
        for position in range(length - 1, -1, -1):
            codes[row, position], at = labels[position, at], parents[position, at]
    return codes, weights[:count]


@kernel
def _threshold(weights: Array, k: int) -> float:
    """Solve `sum(min(1, weights / threshold)) == k`; 0 if all can be kept."""
    if np.count_nonzero(weights) <= k:
        return 0.0
    threshold = np.inf
    while True:
        light, room = 0.0, k
        for weight in weights:
            if weight > threshold:
                room -= 1
            else:
                light += weight
        if room <= 0 or light / room >= threshold:
            return threshold
        threshold = light / room
