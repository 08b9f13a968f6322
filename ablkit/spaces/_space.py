"""What a solver returns for a goal, and how several of those become a batch."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit.exceptions import LimitError

from ._batch import SpaceBatch, spans
from ._diagram import DiagramBatch, Graph
from ._store import EMPTY, Store

_LISTED = 64
"""The fewest candidates that stand in for a space without a diagram, to find the near ones."""

_MOST_LISTED = 1_000_000

_CHANGE = 1e4
"""A score for changing one label that outweighs any difference in log probability."""


@dataclass(frozen=True)
class Request:
    """What is known when a batch of spaces is asked for.

    Attributes
    ----------
    offsets, n_labels
        The layout, as in `SpaceBatch`.
    log_proba
        The model's log probabilities, or None.
    wanted
        How many of the best candidates matter.
    rng
        The generator of a training run, in which a rough answer soon is worth more than the
        best one late; else None.
    memory
        Where a solver keeps what it finds out in the course of one fit.
    """

    offsets: Array
    n_labels: int
    log_proba: Array | None
    wanted: int
    rng: np.random.Generator | None
    memory: dict[Hashable, Any]

    def part(self, examples: Array) -> tuple[Request, Array]:
        """Return the request for some of the examples, and their stacked positions."""
        lengths = np.diff(self.offsets)[examples]
        rows = spans(self.offsets[examples], lengths)
        log_proba = None if self.log_proba is None else self.log_proba[rows]
        return replace(self, offsets=np.append(0, lengths.cumsum()), log_proba=log_proba), rows


class Space:
    """The sequences that entail one goal. Subclass it, and write `sweep` and `top_k`.

    Their `scores` have a row for each position and a column for each label. A sequence scores
    the sum of its labels' scores plus its log weight, and `-inf` rules a label out.
    """

    __slots__ = ()

    exact: bool = True
    """Whether totals, marginals and the best candidates are right, and not estimates."""

    is_empty: bool = False
    """True only if it is certain that no sequence entails the goal."""

    def sweep(self, scores: Array) -> tuple[float, Array]:
        """Return the log of the sum of `exp(score)`, and the posterior of each cell.

        An empty space gives `-inf` and zeros.
        """
        raise NotImplementedError

    def top_k(self, scores: Array, k: int) -> tuple[Array, Array]:
        """Return at most `k` rows of label indices, the best first, and their scores."""
        raise NotImplementedError

    def count(self, allowed: Array) -> int:
        """Return the number of sequences within a mask. Override it if they are many."""
        scores, k = np.where(allowed, 0.0, -np.inf), _LISTED
        while (found := np.count_nonzero(np.isfinite(self.top_k(scores, k)[1]))) == k:
            k *= 8
            if k > _MOST_LISTED:
                raise LimitError(
                    f"{type(self).__name__} needs a count method for so many sequences."
                )
        return int(found)

    @property
    def family(self) -> Any:
        """Spaces of one family can be stacked together."""
        return type(self)

    @classmethod
    def stack(cls, spaces: Sequence[Self], request: Request) -> SpaceBatch:
        """Return spaces of one family as a batch. Override it to answer them all at once."""
        return SpaceList(spaces, request)


@dataclass(frozen=True, slots=True)
class Diagram(Space):
    """An exact space that is a root in a store."""

    store: Store
    root: int

    @property
    def is_empty(self) -> bool:  # type: ignore[override]
        """Whether it has no path."""
        return self.root == EMPTY

    @property
    def family(self) -> Store:
        """Its store."""
        return self.store

    @classmethod
    def stack(cls, spaces: Sequence[Self], request: Request) -> DiagramBatch:
        """Lay the diagrams out side by side."""
        roots = np.array([space.root for space in spaces])
        graph = Graph.gather(spaces[0].store, roots, request.offsets[:-1])
        return DiagramBatch(graph, request.offsets, request.n_labels)


class SpaceList(SpaceBatch):
    """Spaces without diagrams, answered one after another. A restriction masks their scores."""

    def __init__(self, spaces: Sequence[Any], request: Request) -> None:
        super().__init__(request.offsets, request.n_labels, np.array([s.exact for s in spaces]))
        self.spaces, self.request = spaces, request
        self.allowed = np.ones(self.shape, bool)
        self.rows = list(map(slice, self.offsets[:-1].tolist(), self.offsets[1:].tolist()))

    def _checked(self, scores: ArrayLike) -> Array:
        return np.where(self.allowed, super()._checked(scores), -np.inf)

    def _sweep(self, scores: Array) -> tuple[Array, Array]:
        totals, marginals = np.empty(len(self)), np.empty(self.shape)
        for example, rows in enumerate(self.rows):
            totals[example], marginals[rows] = self._sweep_one(example, scores[rows])
        return totals, marginals

    def _top_k(self, scores: Array, k: int) -> tuple[Array, Array]:
        labels, totals = self._no_candidates(k)
        for example, rows in enumerate(self.rows):
            codes, values = self._top_k_one(example, scores[rows], k)
            if count := np.count_nonzero(np.asarray(values) > -np.inf):
                labels[:count, rows], totals[:count, example] = codes[:count], values[:count]
        return labels, totals

    def _sweep_one(self, example: int, scores: Array) -> tuple[float, Array]:
        return self.spaces[example].sweep(scores)

    def _top_k_one(self, example: int, scores: Array, k: int) -> tuple[Array, Array]:
        return self.spaces[example].top_k(scores, k)

    def restrict(self, allowed: Array) -> Self:
        """Narrow the mask."""
        other = copy.copy(self)
        other.allowed = self.allowed & allowed
        return other

    def near(
        self, labels: Array, slack: int | None = 0, limit: ArrayLike | None = None
    ) -> SpaceBatch:
        """List the nearest candidates, the likeliest of equally near ones first."""
        if slack is None and limit is None:
            return self
        penalty = _CHANGE if self.exact.all() else 0.0
        return self._listed(np.where(self.one_hot(labels), 0.0, -penalty)).near(
            labels, slack, limit
        )

    def count(self) -> list[int]:
        """Ask the spaces, or count what a search finds."""
        if not self.exact.all():
            return self._listed(0.0).count()
        return [s.count(self.allowed[rows]) for s, rows in zip(self.spaces, self.rows, strict=True)]

    def _listed(self, bonus: Array | float) -> DiagramBatch:
        """Return the candidates that the model finds likeliest, with a bonus on its scores."""
        guide = self.request.log_proba
        scores = bonus + (np.zeros(self.shape) if guide is None else np.maximum(guide, -_CHANGE))
        labels, totals = self.top_k(scores, max(_LISTED, self.request.wanted))
        store, roots = Store(self.n_labels), []
        for example, rows in enumerate(self.rows):
            found = totals[:, example] > -np.inf
            codes = labels[found, rows]
            own = np.take_along_axis(scores[rows], codes.T, axis=1).sum(axis=0)
            weights = np.round(totals[found, example] - own, 6)
            roots += store.add_sequences(np.zeros(len(codes)), 1, codes, weights).tolist()
        graph = Graph.gather(store, np.array(roots), self.offsets[:-1])
        return DiagramBatch(graph, self.offsets, self.n_labels, np.zeros(len(self), bool))
