"""The protocol: what training, prediction and the loss may ask of a batch of spaces."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array


class SpaceBatch(ABC):
    """The label sequences that entail each target of a batch.

    The positions of all examples are stacked: example `i` owns rows
    `offsets[i]:offsets[i + 1]` of every (positions, labels) array. A candidate scores the
    sum of its labels' scores, plus its log weight if the knowledge base gives one. A
    score of `-inf` rules a label out.

    Where a space is not `exact`, totals and marginals are estimates, and `best` may not be
    the best. A sequence that is returned always entails its target.

    Attributes
    ----------
    offsets : ndarray of shape (examples + 1,)
    n_labels : int
    exact : ndarray of bool, shape (examples,)
    finished : ndarray of bool, shape (examples,)
        False where the last call did not prove its best candidate to be the best.
    effective_size : ndarray of shape (examples,)
        The number of equally weighted draws that the last estimate was worth; infinite if it
        rests on no draws.
    """

    def __init__(self, offsets: Array, n_labels: int, exact: Array) -> None:
        self.offsets, self.n_labels = offsets, n_labels
        self.exact, self.finished = exact, exact.copy()
        self.effective_size = np.full(len(exact), np.inf)

    # What an implementation writes. Its scores have been checked.

    @abstractmethod
    def _sweep(self, scores: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def _top_k(self, scores: Array, k: int) -> tuple[Array, Array]: ...

    @abstractmethod
    def restrict(self, allowed: Array) -> SpaceBatch:
        """Keep the candidates that use only the allowed (positions, labels) cells."""

    @abstractmethod
    def near(
        self, labels: Array, slack: int | None = 0, limit: ArrayLike | None = None
    ) -> SpaceBatch:
        """Keep the candidates that revise few of `labels`.

        They change at most `slack` more positions than the fewest possible, and at most
        `limit` in all. None means no bound.
        """

    @abstractmethod
    def count(self) -> list[int]:
        """Return the number of candidates of each example; if it is not exact, of those found."""

    # What follows from that, unless an implementation knows better

    def sweep(self, scores: ArrayLike) -> tuple[Array, Array]:
        """Return `log_total` and `marginals`, from one pass."""
        return self._sweep(self._checked(scores))

    def log_total(self, scores: ArrayLike) -> Array:
        """Return the log of the sum of `exp(score)` over each example's candidates."""
        return self.sweep(scores)[0]

    def marginals(self, scores: ArrayLike) -> Array:
        """Return each label's posterior at each position; zeros for an empty space."""
        return self.sweep(scores)[1]

    def top_k(self, scores: ArrayLike, k: int) -> tuple[Array, Array]:
        """Return the best candidates' (k, positions) label indices and (k, examples) scores.

        Where an example has fewer than `k` candidates, the rest are -1 and `-inf`.
        """
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}.")
        return self._top_k(self._checked(scores), k)

    def best(self, scores: ArrayLike) -> Array:
        """Return each position's label index in the best candidate; -1 for an empty space."""
        return self.top_k(scores, 1)[0][0]

    def sample(self, scores: ArrayLike, rng: np.random.Generator) -> Array:
        """Draw one candidate for each example from its posterior; -1 for an empty space.

        Where that is not exact, the draw is the best candidate under Gumbel noise.
        """
        scores = self._checked(scores)
        noise = rng.gumbel(size=scores.shape)
        if not self.exact.all():
            return self.best(scores + noise)
        for position in range(self.lengths.max()):
            rows = self.offsets[:-1][self.lengths > position] + position
            labels = (self.marginals(scores) * np.exp(noise))[rows].argmax(axis=1)
            scores[rows] = np.where(self.one_hot(labels), scores[rows], -np.inf)
        return self.best(scores)

    def log_count(self) -> Array:
        """Return the natural logarithm of `count`, much faster; an estimate if not exact."""
        return self.log_total(np.zeros(self.shape))

    def log_size(self) -> Array:
        """Return the log of each space's total weight."""
        return self.log_total(np.zeros(self.shape))

    def log_weight(self, labels: Array) -> Array:
        """Return the log weight of one sequence per example; `-inf` outside the space."""
        return self.top_k(np.where(self.one_hot(labels), 0.0, -np.inf), 1)[1][0]

    def contains(self, labels: Array) -> Array:
        """Tell for each example whether its label indices are a candidate."""
        return self.log_weight(self._checked_labels(labels)) > -np.inf

    # Layout

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the scores: (positions, labels)."""
        return int(self.offsets[-1]), self.n_labels

    @cached_property
    def lengths(self) -> Array:
        """The number of positions of each example."""
        return np.diff(self.offsets)

    @cached_property
    def owner(self) -> Array:
        """The example that each position belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def one_hot(self, labels: Array) -> Array:
        """Turn label indices into Boolean rows, and -1 into a row of False."""
        return labels[..., None] == np.arange(self.n_labels)

    def mix(self, labels: Array, weights: Array) -> Array:
        """Add up `top_k`'s candidates into soft labels, with (k, examples) weights."""
        size = int(self.offsets[-1]) * self.n_labels
        cells = np.arange(0, size, self.n_labels) + np.maximum(labels, 0)
        return np.bincount(cells.ravel(), weights[:, self.owner].ravel(), size).reshape(self.shape)

    def _no_candidates(self, k: int) -> tuple[Array, Array]:
        return np.full((k, self.offsets[-1]), -1), np.full((k, len(self)), -np.inf)

    def _checked(self, scores: ArrayLike) -> Array:
        return check_scores(scores, self.shape)

    def _checked_labels(self, labels: Array) -> Array:
        if labels.shape != (self.offsets[-1],):
            raise ValueError(
                f"Expected {self.offsets[-1]} label indices, but got shape {labels.shape}."
            )
        return labels


def check_scores(scores: ArrayLike, shape: tuple[int, int]) -> Array:
    """Return a copy of `scores` as the kernels need them, or say what is wrong with them."""
    array = np.array(scores, np.float64, order="C")
    if array.shape != shape:
        raise ValueError(
            f"Expected scores of shape {shape}, a row for each position and "
            f"a column for each label, but got {array.shape}."
        )
    if not array.max() < np.inf:
        raise ValueError("Scores must not hold NaN or +inf.")
    return array


def offsets_of(lengths: ArrayLike) -> Array:
    """Return where each of some stacked examples starts, and where the last one ends."""
    offsets = np.zeros(np.size(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: Array, lengths: Array) -> Array:
    """Concatenate `arange(start, start + length)` over both arrays."""
    stops = np.cumsum(lengths)
    return np.repeat(starts - stops + lengths, lengths) + np.arange(stops[-1] if len(stops) else 0)
