"""The sequences that a model finds likely, whatever the rules say."""

import functools

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.spaces import DiagramBatch, Graph


def likeliest(scores: Array, count: int) -> tuple[Array, Array]:
    """Return up to `count` rows of label indices, the best first, and their scores."""
    offsets, n_labels = np.array([0, len(scores)]), scores.shape[1]
    everything = DiagramBatch(Graph.of_everything(offsets, n_labels), offsets, n_labels)
    codes, totals = everything.top_k(scores, count)
    found = totals[:, 0] > -np.inf
    return codes[found], totals[found, 0]


def weighted_draws(
    proba: Array, count: int, rng: np.random.Generator | None = None
) -> tuple[Array, Array]:
    """Return at most `count` rows of label indices, with weights that keep every mean unbiased.

    Without `rng`, the same probabilities always give the same rows.
    """
    from ._draws import draw

    shape = len(proba), count
    return draw(proba, _fixed_luck(shape) if rng is None else rng.random(shape))


@functools.lru_cache(maxsize=8)
def _fixed_luck(shape: tuple[int, int]) -> Array:
    return np.random.default_rng(0).random(shape)


def score_of(scores: Array, codes: Array) -> Array:
    """Return the sum of the scores of each row of label indices."""
    return scores[np.arange(len(scores)), codes].sum(axis=-1)
