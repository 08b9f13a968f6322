"""Many diagrams of one length, swept together under the probabilities of many examples."""

import numpy as np
from numpy.typing import NDArray as Array

from ._batch import spans
from ._store import EMPTY, Store

_EXAMPLES_AT_ONCE = 64
"""Enough for vector instructions, and few enough for the cache."""


class SharedDiagram:
    """What some roots reach, with each node once, however many roots share it."""

    def __init__(self, store: Store, roots: Array, length: int) -> None:
        self._live = roots != EMPTY
        nodes, self._roots = np.unique(roots[self._live], return_inverse=True)
        layers, self._n_nodes = [], 0
        for _ in range(length):
            degrees = store.first[nodes + 1] - store.first[nodes]
            edges = spans(store.first[nodes], degrees)
            sources = self._n_nodes + np.repeat(np.arange(len(nodes)), degrees)
            self._n_nodes += len(nodes)
            nodes, children = np.unique(store.children[edges], return_inverse=True)
            layers.append((sources, self._n_nodes + children, edges))
        source, target, edges = map(np.concatenate, zip(*layers, strict=True))
        weight = np.exp(store.weights[edges]) if store.weights.size else np.ones(len(edges))
        self._edges = source, target, store.cells[edges], weight

    def totals(self, proba: Array) -> Array:
        """Return (examples, roots) probabilities from (examples, positions, labels) ones."""
        from . import _kernels

        totals = np.zeros((len(proba), len(self._live)))
        for start in range(0, len(proba), _EXAMPLES_AT_ONCE):
            block = proba[start : start + _EXAMPLES_AT_ONCE]
            value = np.zeros((self._n_nodes + 1, len(block)))
            value[-1] = 1.0
            _kernels.sum_paths(*self._edges, block.reshape(len(block), -1).T.copy(), value)
            totals[start : start + len(block), self._live] = value[self._roots].T
        return totals
