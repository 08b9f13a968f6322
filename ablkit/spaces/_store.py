"""Layered decision diagrams: how they are built, reduced and kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ._graph import Graph
from ._table import spans

EMPTY = -1
"""The root of a space with no sequence in it."""


@dataclass(frozen=True)
class Layers:
    """An unreduced diagram with many roots.

    `children[i][node, label]` is the node of the next layer that follows from giving
    position `order[i]` that label, or -1. Below the last layer come the `log_weights`.
    """

    order: Sequence[int]
    roots: Array
    children: list[Array]
    log_weights: Array

    @classmethod
    def of_rows(
        cls, owners: Array, n_roots: int, codes: Array, log_weights: Array, n_labels: int
    ) -> Layers:
        """Build one prefix tree for each root from its distinct rows of `codes`."""
        weights, ends = np.unique(log_weights, return_inverse=True)
        children, nodes, width = [], owners, n_roots
        for position in range(codes.shape[1]):
            layer = np.full(width * n_labels, -1, np.int32)
            cells = nodes.astype(np.int64) * n_labels + codes[:, position]
            layer[cells] = ends
            if position < codes.shape[1] - 1:
                used = np.flatnonzero(layer >= 0)
                layer[used] = np.arange(len(used))
                nodes, width = layer[cells], len(used)
            children.append(layer.reshape(-1, n_labels))
        return cls(range(codes.shape[1]), np.arange(n_roots), children, weights)

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return sum(map(len, self.children))


class _Layer(NamedTuple):
    """Reduced nodes, numbered from the ends upwards, and their edges."""

    nodes: slice
    degrees: Array
    cells: Array
    children: Array


class Store:
    """The nodes of all the diagrams of one knowledge base. It only ever grows."""

    def __init__(self, n_labels: int) -> None:
        self.n_labels = n_labels
        self.n_nodes = self.n_edges = 0
        self._first = np.zeros(1, np.int64)
        self._end_weight = np.zeros(0)
        self._cells = np.zeros(0, np.int32)
        self._children = np.zeros(0, np.int32)
        self._edges_per_example = 64

    def add(self, layers: Layers, allowed: Array | None = None) -> Array:
        """Drop dead ends, merge equal nodes and keep the rest. Returns the roots."""
        weights, ids = np.unique(layers.log_weights, return_inverse=True)
        ids[layers.log_weights == -np.inf] = EMPTY
        count, reduced = len(weights), []
        for position, layer in zip(layers.order[::-1], layers.children[::-1], strict=True):
            rows = np.append(ids, EMPTY).astype(np.int32)[layer]
            if allowed is not None:
                rows[:, ~allowed[position]] = EMPTY
            live = np.flatnonzero(rows.max(axis=1, initial=EMPTY) >= 0)
            keys = rows[live].view(f"V{4 * self.n_labels}").ravel()
            _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
            rows = rows[live[first]]
            node, label = np.nonzero(rows >= 0)
            degrees = np.bincount(node, minlength=len(rows))
            cells = (position * self.n_labels + label).astype(np.int32)
            reduced.append(
                _Layer(slice(count, count + len(rows)), degrees, cells, rows[node, label])
            )
            ids = np.full(len(layer), EMPTY)
            ids[live] = count + inverse
            count += len(rows)
        return self._keep(weights, reduced, np.append(ids, EMPTY)[layers.roots])

    def _keep(self, weights: Array, layers: list[_Layer], roots: Array) -> Array:
        """Store the ends and the layers above them, with the nodes of each root together.

        A training step finds the caches cold, so scattered nodes would cost more than the sweep.
        """
        degrees = np.concatenate([np.zeros(len(weights), int), *(x.degrees for x in layers)])
        owner = np.arange(len(degrees))
        for layer in reversed(layers):
            owner[layer.children] = np.repeat(owner[layer.nodes], layer.degrees)
        order = np.sort(owner * len(owner) + np.arange(len(owner)))[::-1] % len(owner)
        ids = np.full(len(order) + 1, EMPTY)
        ids[order] = self._reserve(degrees[order])
        self._end_weight[ids[: len(weights)]] = weights
        for layer in layers:
            edges = spans(self._first[ids[layer.nodes]], layer.degrees)
            self._cells[edges], self._children[edges] = layer.cells, ids[layer.children]
        return ids[roots]

    def unite(self, first: int, second: int) -> int:
        """Return a root for two spaces that share no sequence."""
        if EMPTY in (first, second):
            return max(first, second)
        edges = np.r_[
            slice(*self._first[first : first + 2]), slice(*self._first[second : second + 2])
        ]
        root = int(self._reserve(np.array([len(edges)]))[0])
        new = slice(self._first[root], self.n_edges)
        self._cells[new], self._children[new] = self._cells[edges], self._children[edges]
        return root

    def _reserve(self, degrees: Array) -> Array:
        """Make room for nodes with so many edges each, and return their numbers."""
        nodes, edges = self.n_nodes + len(degrees), self.n_edges + int(degrees.sum())
        self._first = _grown(self._first, nodes + 1)
        self._end_weight = _grown(self._end_weight, nodes)
        self._cells, self._children = _grown(self._cells, edges), _grown(self._children, edges)
        self._first[self.n_nodes + 1 : nodes + 1] = self.n_edges + np.cumsum(degrees)
        ids = np.arange(self.n_nodes, nodes)
        self.n_nodes, self.n_edges = nodes, edges
        return ids

    def graph(self, roots: Array, starts: Array, priors: Array | None = None) -> Graph:
        """Lay out one diagram for each example, whose first position is at `starts`.

        An example with a row of roots gets their union, each weighted by its log prior.
        """
        from . import _kernels  # Late, because numba is slow to import.

        count = len(roots)
        roots = np.ascontiguousarray(roots, np.int64).reshape(count, -1)
        priors = np.zeros(roots.shape) if priors is None else np.ascontiguousarray(priors)
        ends = np.empty((2, count), np.int64)
        while True:
            room = min(self._edges_per_example, self.n_edges * roots.shape[1] + 1) * count
            edges, weight = np.empty((3, room), np.int64), np.empty(room)
            used = _kernels.gather(
                self._first,
                self._cells,
                self._children,
                self._end_weight,
                roots,
                priors,
                starts * self.n_labels,
                np.empty(self.n_nodes, np.int32),
                np.empty(room + 2 * count, np.int32),
                edges,
                weight,
                ends,
            )
            if used >= 0:
                self._edges_per_example = 64 + 2 * used // count
                source, target, cell = edges[:, :used]
                return Graph(source, target, cell, weight[:used], ends, int(ends[1, -1]) + 1)
            self._edges_per_example = 4 * room // count


def _grown(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    larger = np.empty(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger
