"""A batch whose examples were answered in several ways, or in several worlds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ._batch import SpaceBatch


class Part(NamedTuple):
    """Spaces, with the example, the stacked positions and the log prior that each has."""

    spaces: SpaceBatch
    examples: Array
    rows: Array
    log_priors: Array


class Union(SpaceBatch):
    """Gives each example the candidates of all its parts. An example with none is empty."""

    def __init__(self, parts: Sequence[Part], offsets: Array, n_labels: int) -> None:
        super().__init__(offsets, n_labels, np.ones(len(offsets) - 1, bool))
        self._parts = parts
        self.exact = self._everywhere(lambda spaces: spaces.exact)
        self.finished = self.exact.copy()

    def _everywhere(self, flags: Callable[[SpaceBatch], Array]) -> Array:
        result = np.ones(len(self), bool)
        for part in self._parts:
            np.logical_and.at(result, part.examples, flags(part.spaces))
        return result

    def _added(self, log_totals: Sequence[Array]) -> Array:
        result = np.full(len(self), -np.inf)
        for part, totals in zip(self._parts, log_totals, strict=True):
            np.logaddexp.at(result, part.examples, totals)
        return result

    def _sweep(self, scores: Array) -> tuple[Array, Array]:
        sweeps = [part.spaces.sweep(scores[part.rows]) for part in self._parts]
        own = [part.log_priors + sweep[0] for part, sweep in zip(self._parts, sweeps, strict=True)]
        totals, marginals = self._added(own), np.zeros(self.shape)
        for part, values, (_, posterior) in zip(self._parts, own, sweeps, strict=True):
            shares = np.exp(values - np.nan_to_num(totals[part.examples], neginf=0.0))
            np.add.at(marginals, part.rows, posterior * shares[part.spaces.owner, None])
        for part in self._parts:
            self.effective_size[part.examples] = part.spaces.effective_size
        self.finished = self._everywhere(lambda spaces: spaces.finished)
        return totals, marginals

    def _top_k(self, scores: Array, k: int) -> tuple[Array, Array]:
        labels, totals = self._no_candidates(k)
        for spaces, examples, rows, log_priors in self._parts:
            codes, values = spaces.top_k(scores[rows], k)
            blocks = np.split(codes, spaces.offsets[1:-1], axis=1)
            for example, block, own in zip(examples, blocks, (values + log_priors).T, strict=True):
                columns = slice(*self.offsets[example : example + 2])
                both = np.append(totals[:, example], own)
                order = np.argsort(-both, kind="stable")[:k]
                labels[:, columns] = np.vstack([labels[:, columns], block])[order]
                totals[:, example] = both[order]
        self.finished = self._everywhere(lambda spaces: spaces.finished)
        return labels, totals

    def log_weight(self, labels: Array) -> Array:
        """Add up the weights in all parts."""
        return self._added(
            [p.log_priors + p.spaces.log_weight(labels[p.rows]) for p in self._parts]
        )

    def log_count(self) -> Array:
        """Add up the counts of all parts."""
        return self._added([part.spaces.log_count() for part in self._parts])

    def log_size(self) -> Array:
        """Add up the sizes of all parts."""
        return self._added([part.log_priors + part.spaces.log_size() for part in self._parts])

    def count(self) -> list[int]:
        """Add up the counts of all parts."""
        counts = [0] * len(self)
        for part in self._parts:
            for example, count in zip(part.examples, part.spaces.count(), strict=True):
                counts[example] += count
        return counts

    def restrict(self, allowed: Array) -> Union:
        """Restrict each part."""
        allowed = np.broadcast_to(allowed, self.shape)
        return self._each(lambda part: part.spaces.restrict(allowed[part.rows]))

    def near(self, labels: Array, slack: int | None = 0, limit: ArrayLike | None = None) -> Union:
        """Bound each part by the fewest changes in any part of its example."""
        most = self.lengths if limit is None else np.minimum(self.lengths, limit)
        nearest = self._each(lambda p: p.spaces.near(labels[p.rows], slack, most[p.examples]))
        if slack is None:
            return nearest
        closest = nearest._each(lambda part: part.spaces.near(labels[part.rows], 0))
        for spaces, examples, rows, _ in closest._parts:
            codes = spaces.best(np.zeros(spaces.shape))
            changes = np.add.reduceat(codes != labels[rows], spaces.offsets[:-1], dtype=np.int64)
            np.minimum.at(most := most.copy(), examples, changes + slack)
        return nearest._each(lambda p: p.spaces.near(labels[p.rows], None, most[p.examples]))

    def _each(self, change: Callable[[Part], SpaceBatch]) -> Union:
        parts = [part._replace(spaces=change(part)) for part in self._parts]
        return Union(parts, self.offsets, self.n_labels)
