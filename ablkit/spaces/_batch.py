"""The abduction spaces of a batch of examples."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ._graph import Graph


class SpaceBatch:
    """The label sequences that entail each target of a batch.

    The positions of all examples are stacked: example `i` owns rows
    `offsets[i]:offsets[i + 1]` of every (positions, labels) array. A candidate scores the
    sum of its labels' scores, plus its log weight if the knowledge base gives one. A
    score of `-inf` rules a label out.

    Attributes
    ----------
    offsets : ndarray of shape (examples + 1,)
    n_labels : int
    finished : ndarray of bool, shape (examples,)
        False where a search ran out of budget before it proved its best candidate.
    """

    def __init__(self, graph: Graph, offsets: Array, n_labels: int, finished: Array) -> None:
        self._graph = graph
        self.offsets = offsets
        self.n_labels = n_labels
        self.finished = finished

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def owner(self) -> Array:
        """The example that each position belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def count(self) -> list[int]:
        """Return the number of candidates of each example."""
        return self._graph.count()

    def log_count(self) -> Array:
        """Return the natural logarithm of `count`, much faster."""
        zeros = np.zeros((self.offsets[-1], self.n_labels))
        return self._with(self._graph.unweighted()).log_total(zeros)

    def log_total(self, scores: ArrayLike) -> Array:
        """Return the log of the sum of `exp(score)` over each example's candidates."""
        return self._sweep(scores, maximise=False)[0]

    def marginals(self, scores: ArrayLike) -> Array:
        """Return each label's posterior at each position; zeros for an empty space."""
        return self._sweep(scores, maximise=False)[1]

    def best(self, scores: ArrayLike) -> Array:
        """Return each position's label index in the best candidate; -1 for an empty space."""
        chosen = self._sweep(scores, maximise=True)[1]
        return np.where(chosen.any(axis=1), chosen.argmax(axis=1), -1)

    def top_k(self, scores: ArrayLike, k: int) -> tuple[Array, Array]:
        """Return the best candidates' (k, positions) label indices and (k, examples) scores.

        Where an example has fewer than `k` candidates, the rest are -1 and `-inf`.
        """
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}.")
        return self._graph.top_k(self._checked(scores), k, int(np.diff(self.offsets).max()))

    def contains(self, labels: Array) -> Array:
        """Tell for each example whether its label indices are a candidate."""
        if labels.shape != (self.offsets[-1],):
            raise ValueError(
                f"Expected {self.offsets[-1]} label indices, but got shape {labels.shape}."
            )
        return self._graph.contains(labels, self.n_labels)

    def log_weight(self, labels: Array) -> Array:
        """Return the log weight of one sequence per example; `-inf` outside the space."""
        return self.log_total(np.where(self.one_hot(labels), 0.0, -np.inf))

    def one_hot(self, labels: Array) -> Array:
        """Turn label indices into Boolean rows, and -1 into a row of False."""
        return labels[..., None] == np.arange(self.n_labels)

    def mix(self, labels: Array, weights: Array) -> Array:
        """Add up `top_k`'s candidates into soft labels, with (k, examples) weights."""
        size = int(self.offsets[-1]) * self.n_labels
        cells = np.arange(0, size, self.n_labels) + np.maximum(labels, 0)
        return np.bincount(cells.ravel(), weights[:, self.owner].ravel(), size).reshape(
            -1, self.n_labels
        )

    def restrict(self, allowed: Array) -> SpaceBatch:
        """Keep the candidates that use only the allowed (positions, labels) cells."""
        allowed = np.broadcast_to(allowed, (self.offsets[-1], self.n_labels))
        return self._with(self._graph.keeping(allowed.ravel()[self._graph.cell]))

    def near(
        self, labels: Array, slack: int | None = 0, limit: ArrayLike | None = None
    ) -> SpaceBatch:
        """Keep the candidates that revise few of `labels`.

        They change at most `slack` more positions than the fewest possible, and at most
        `limit` in all. None means no bound.
        """
        lengths = np.diff(self.offsets)
        slacks = lengths if slack is None else np.minimum(lengths, slack)
        limits = lengths if limit is None else np.asarray(limit)
        return self._with(self._graph.near(1.0 - self.one_hot(labels), slacks, limits, self.owner))

    def _with(self, graph: Graph) -> SpaceBatch:
        return SpaceBatch(graph, self.offsets, self.n_labels, self.finished)

    def _sweep(self, scores: ArrayLike, maximise: bool) -> tuple[Array, Array]:
        value, flow = self._graph.sweep(self._checked(scores), maximise)
        return value[self._graph.ends[0]], flow

    def _checked(self, scores: ArrayLike) -> Array:
        return check_scores(scores, int(self.offsets[-1]), self.n_labels)


def check_scores(scores: ArrayLike, n_positions: int, n_labels: int) -> Array:
    """Return `scores` as the kernels need them, or say what is wrong with them."""
    array = np.array(scores, np.float64, order="C")
    if array.shape != (n_positions, n_labels):
        raise ValueError(
            f"Expected scores of shape {(n_positions, n_labels)}, a row for each position and "
            f"a column for each label, but got {array.shape}."
        )
    if not array.max() < np.inf:
        raise ValueError("Scores must not hold NaN or +inf.")
    return array
