"""Layered decision diagrams, reduced and kept for later batches."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ._batch import spans
from ._circuit import Circuit, LogWeights

EMPTY = -1
"""The root of a space with no sequence in it."""

_SINK = 0
_LOG_WEIGHTS = LogWeights()


class Layer(NamedTuple):
    """The edges that leave one layer of nodes, those of each node together.

    `degrees` counts each node's edges. An edge's cell is `position * n_labels + label`, and
    its child a node of the next layer. The last layer's children are the sink, whatever they say.
    """

    degrees: Array
    cells: Array
    children: Array
    log_weights: Array | None = None


class Store:
    """The nodes of many diagrams. It only ever grows.

    The edges of node `i` are `first[i]:first[i + 1]`. `weights` is empty while all are 0.
    With a `circuit` it holds numbers of its nodes, and only the `weighed` store can be swept.
    """

    def __init__(self, n_labels: int, circuit: Circuit | None = None) -> None:
        self.n_labels, self.circuit = n_labels, circuit
        self.n_nodes, self.n_edges = 1, 0
        self.first = np.zeros(2, np.int64)
        self.cells = np.zeros(0, np.int32)
        self.children = np.zeros(0, np.int32)
        self.weights = np.zeros(0)
        self.is_ambiguous = False
        """Whether choices were summed out on the way, so that paths may spell the same labels."""
        self.usual_edges = 64
        """How many edges to expect below one root, going by the last batch."""

    @property
    def arithmetic(self) -> LogWeights:
        """What makes the weights of its edges."""
        return self.circuit or _LOG_WEIGHTS

    def weighed(self, values: Array) -> Store:
        """Return the diagrams so far, with the log `values` of the circuit's nodes as weights."""
        other = copy.copy(self)
        other.circuit = None
        other.weights = values[self.weights[: self.n_edges].astype(np.int64)]
        return other

    def add(self, layers: Sequence[Layer], roots: Array) -> Array:
        """Reduce and keep a diagram. Returns the roots, given as nodes of the first layer or -1.

        A training step finds the caches cold, so the nodes of each root are stored together.
        """
        from . import _reduction

        self.is_ambiguous |= any(layer.log_weights is not None for layer in layers[:-1])
        first, cells, children, weights = _flatten(layers)
        same, degrees = _reduction.merge(first, cells, children, weights)
        roots = np.append(same, EMPTY)[roots]
        kept = _reduction.reachable(first, degrees, children, roots)
        ids = np.full(len(same) + 1, EMPTY)
        ids[len(same) - 1] = _SINK
        ids[kept] = self.n_nodes + np.arange(len(kept))
        edges = spans(first[kept], degrees[kept])
        self._append(degrees[kept], cells[edges], ids[children[edges]], weights[edges])
        return ids[roots]

    def add_sequences(self, owners: Array, n_roots: int, codes: Array, log_weights: Array) -> Array:
        """Keep distinct rows of label indices, each under the root that `owners` names."""
        layers, nodes, width = [], owners.astype(np.int64), n_roots
        for position in range(codes.shape[1]):
            edges, nodes = np.unique(
                nodes * self.n_labels + codes[:, position], return_inverse=True
            )
            parents, labels = np.divmod(edges, self.n_labels)
            degrees = np.bincount(parents, minlength=width)
            width = len(edges)
            layers.append(Layer(degrees, position * self.n_labels + labels, np.arange(width)))
        last_weights = np.empty(width)
        last_weights[nodes] = log_weights
        layers[-1] = layers[-1]._replace(log_weights=last_weights)
        return self.add(layers, np.arange(n_roots))

    def unite(self, roots: Array, log_weights: Array | float = 0.0) -> int:
        """Return one root for several weighted spaces that share no sequence."""
        log_weights = np.broadcast_to(log_weights, len(roots))[roots != EMPTY]
        roots = roots[roots != EMPTY]
        if len(roots) < 2 and not log_weights.any():
            return int(roots.max(initial=EMPTY))
        degrees = self.first[roots + 1] - self.first[roots]
        edges = spans(self.first[roots], degrees)
        weights = np.repeat(log_weights, degrees) + (
            self.weights[edges] if self.weights.size else 0
        )
        self._append(np.array([len(edges)]), self.cells[edges], self.children[edges], weights)
        return self.n_nodes - 1

    def _append(self, degrees: Array, cells: Array, children: Array, weights: Array) -> None:
        self.first = _written(self.first, self.n_nodes + 1, self.n_edges + np.cumsum(degrees))
        self.cells = _written(self.cells, self.n_edges, cells)
        self.children = _written(self.children, self.n_edges, children)
        if self.weights.size or weights.any():
            self.weights = _written(self.weights, self.n_edges, weights)
        self.n_nodes += len(degrees)
        self.n_edges += len(cells)


def _flatten(layers: Sequence[Layer]) -> tuple[Array, Array, Array, Array]:
    """Put the nodes of all layers in one run, with the sink last."""
    sizes = [len(layer.cells) for layer in layers]
    next_layers = np.cumsum([len(layer.degrees) for layer in layers])
    first = np.concatenate([[0], *(layer.degrees for layer in layers), [0]]).cumsum()
    cells = np.concatenate([layer.cells for layer in layers]).astype(np.int32)
    children = np.concatenate([layer.children for layer in layers]).astype(np.int32)
    children[len(children) - sizes[-1] :] = 0
    children += np.repeat(next_layers.astype(np.int32), sizes)
    weights = np.zeros(len(cells))
    for layer, stop in zip(layers, np.cumsum(sizes).tolist(), strict=True):
        if layer.log_weights is not None:
            weights[stop - len(layer.cells) : stop] = layer.log_weights
    return first, cells, children, weights


def _written(array: Array, start: int, values: Array) -> Array:
    """Write `values` from `start` on, in a larger array if need be."""
    stop = start + len(values)
    if stop > len(array):
        array, smaller = np.zeros(stop + stop // 2, array.dtype), array
        array[: len(smaller)] = smaller
    array[start:stop] = values
    return array
