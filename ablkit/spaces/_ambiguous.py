"""Diagrams in which many paths may spell one sequence, which weighs their sum.

Totals, marginals and draws are exact as they are. But the best path need not spell the best
sequence, and to find that is NP-hard. So likely sequences are proposed, and weighed exactly.
"""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit.exceptions import LimitError

from ._diagram import DiagramBatch

_DRAWS = 16
_COUNTED_EDGES = 20_000_000


class AmbiguousBatch(DiagramBatch):
    """The best candidate is `finished` if it outweighs all that were not proposed together."""

    def best(self, scores: ArrayLike) -> Array:
        """Return the best of the proposals."""
        return self.top_k(scores, 1)[0][0]

    def _top_k(self, scores: Array, k: int) -> tuple[Array, Array]:
        totals, marginals = self._sweep(scores)
        # A sequence with over half the posterior has the likeliest label at every position.
        proposals = [marginals.argmax(axis=1), *super()._top_k(scores, k)[0]]
        values = self._weighed(scores, proposals, totals)
        if k > 1 or not self.finished.all():
            rng = np.random.default_rng(0)
            proposals += [self.sample(scores, rng) for _ in range(_DRAWS)]
            values = self._weighed(scores, proposals, totals)
        order = np.argsort(-values, axis=0, kind="stable")[:k]
        values = np.take_along_axis(values, order, axis=0)
        labels = np.take_along_axis(np.array(proposals), order[:, self.owner], axis=0)
        return np.where(values[:, self.owner] > -np.inf, labels, -1), values

    def _weighed(self, scores: Array, proposals: list[Array], totals: Array) -> Array:
        """Return the (proposals, examples) scores, with `-inf` for repeats."""
        rows, values = np.array(proposals), np.empty((len(proposals), len(self)))
        for rank, labels in enumerate(rows):
            is_repeat = np.logical_and.reduceat(rows[:rank] == labels, self.offsets[:-1], axis=1)
            is_wanted = self.one_hot(labels) & ~is_repeat[:, self.owner, None].any(axis=0)
            values[rank] = self._sweep(np.where(is_wanted, scores, -np.inf))[0]
        shares = np.exp(values - np.nan_to_num(totals, neginf=0.0))
        self.finished = (shares.max(axis=0) >= 1 - shares.sum(axis=0)) | (totals == -np.inf)
        return values

    def count(self) -> list[int]:
        """Count sequences, by following the sets of nodes that each prefix reaches."""
        source, target, cell, _, ends = self.graph
        first = np.searchsorted(source, np.arange(self.graph.n_nodes + 1)).tolist()
        edges, counts = list(zip(cell.tolist(), target.tolist(), strict=True)), []
        for root, length in zip(ends[0].tolist(), self.lengths.tolist(), strict=True):
            prefixes, work = Counter([frozenset([root])]), 0
            for _ in range(length):
                earlier, prefixes = prefixes, Counter()
                for nodes, count in earlier.items():
                    reached = defaultdict(set)
                    for node in nodes:
                        work += first[node + 1] - first[node]
                        for label, child in edges[first[node] : first[node + 1]]:
                            reached[label].add(child)
                    for children in reached.values():
                        prefixes[frozenset(children)] += count
                    if work > _COUNTED_EDGES:
                        raise LimitError("The sequences share too many paths to be counted.")
            counts.append(prefixes.total())
        return counts
