"""The diagrams of a batch of examples, laid out for sweeping."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray as Array


@dataclass(frozen=True)
class Graph:
    """Edges sorted by source, with a root and a sink for each example in `ends`.

    `cell` indexes the batch's flattened (positions, labels) scores. Each path from a
    root to its sink gives every position of that example one label.
    """

    source: Array
    target: Array
    cell: Array
    weight: Array
    ends: Array
    n_nodes: int

    @classmethod
    def of_chains(cls, cells: list[Array], weights: list[Array]) -> Graph:
        """Build a graph from each example's (candidates, length) array of cells."""
        sources, targets, flat, edge_weights = [], [], [], []
        ends = np.empty((2, len(cells)), np.int64)
        n_nodes = 0
        for example, (chains, weight) in enumerate(zip(cells, weights, strict=True)):
            count, length = chains.shape
            inner = np.arange(n_nodes + 1, n_nodes + 1 + count * (length - 1))
            sink = n_nodes + 1 + len(inner)
            sources += [np.full(count, n_nodes), inner]
            targets += [inner, np.full(count, sink)]
            flat.append(chains.T.ravel())
            edge_weights += [weight, np.zeros(len(inner))]
            ends[:, example] = n_nodes, sink
            n_nodes = sink + 1
        source, target, cell = (
            np.concatenate(x).astype(np.int64) for x in (sources, targets, flat)
        )
        return cls(source, target, cell, np.concatenate(edge_weights), ends, n_nodes)

    @classmethod
    def of_everything(cls, offsets: Array, n_labels: int) -> Graph:
        """Build the graph of all label sequences."""
        shift = np.arange(len(offsets) - 1)
        nodes = np.arange(offsets[-1]) + np.repeat(shift, np.diff(offsets))
        source = np.repeat(nodes, n_labels)
        ends = np.stack([offsets[:-1] + shift, offsets[1:] + shift])
        cell = np.arange(len(source))
        return cls(source, source + 1, cell, np.zeros(len(source)), ends, int(ends[1, -1]) + 1)

    def replacing(self, examples: Array, other: Graph) -> Graph:
        """Return this graph with the diagrams of `examples` taken from `other`."""
        ends = self.ends.copy()
        ends[:, examples] = other.ends + self.n_nodes
        return Graph(
            np.concatenate([self.source, other.source + self.n_nodes]),
            np.concatenate([self.target, other.target + self.n_nodes]),
            np.concatenate([self.cell, other.cell]),
            np.concatenate([self.weight, other.weight]),
            ends,
            self.n_nodes + other.n_nodes,
        )

    def keeping(self, edges: Array) -> Graph:
        """Return the graph with only the marked edges."""
        source, target = self.source[edges], self.target[edges]
        return Graph(source, target, self.cell[edges], self.weight[edges], self.ends, self.n_nodes)

    def unweighted(self) -> Graph:
        """Return the graph with every path at weight one."""
        return replace(self, weight=np.zeros_like(self.weight))

    def sweep(self, scores: Array, maximise: bool) -> tuple[Array, Array]:
        """Return the value of each node, and the flow through each cell of `scores`.

        A value is the node's best score if `maximise`. If not, a root's is its log total.
        """
        from . import _kernels  # Late, because numba is slow to import.

        value, out = np.full(self.n_nodes, -np.inf), np.zeros(scores.size)
        _kernels.sweep(
            self.source,
            self.target,
            self.cell,
            self.weight,
            self.ends,
            scores.ravel(),
            maximise,
            value,
            np.empty(len(self.source)),
            np.zeros(self.n_nodes),
            out,
        )
        return value, out.reshape(scores.shape)

    def contains(self, labels: Array, n_labels: int) -> Array:
        """Tell for each example whether its labels form a path."""
        from . import _kernels  # Late, because numba is slow to import.

        reached = np.zeros(self.n_nodes, bool)
        reached[self.ends[0]] = True
        _kernels.follow(self.source, self.target, self.cell, labels, n_labels, reached)
        return reached[self.ends[1]]

    def top_k(self, scores: Array, k: int, longest: int) -> tuple[Array, Array]:
        """Return (k, positions) labels and (k, examples) scores, padded with -1 and -inf."""
        from . import _kernels  # Late, because numba is slow to import.

        value = self.sweep(scores, True)[0]
        reach = scores.ravel()[self.cell] + self.weight + value[self.target]
        regret = np.full(len(reach), np.inf)
        np.subtract(value[self.source], reach, out=regret, where=reach > -np.inf)
        first = np.searchsorted(self.source, np.arange(self.n_nodes + 1))
        labels = np.full((k, len(scores)), -1)
        loss = np.full((k, self.ends.shape[1]), np.inf)
        paths = np.empty((k, longest), np.int64)
        _kernels.best_paths(
            first, self.target, self.cell, regret, self.ends, scores.shape[1], labels, loss, paths
        )
        return labels, value[self.ends[0]] - loss

    def count(self) -> list[int]:
        """Count each example's paths exactly."""
        paths = [0] * self.n_nodes
        for sink in self.ends[1].tolist():
            paths[sink] = 1
        for node, child in zip(self.source[::-1].tolist(), self.target[::-1].tolist(), strict=True):
            paths[node] += paths[child]
        return [paths[root] for root in self.ends[0].tolist()]

    def near(self, cost: Array, slack: Array, limit: Array, owner: Array) -> Graph:
        """Keep the paths that cost at most `slack` above the least, and `limit` in all.

        A node becomes one node for each whole amount by which a path may be over the
        least. `owner` maps positions to examples.
        """
        least = -self.unweighted().sweep(-cost, True)[0]
        slack = np.minimum(slack, limit - least[self.ends[0]])
        width = int(slack.max(initial=0)) + 1
        live = self.keeping(np.isfinite(least[self.target]))
        extra = cost.ravel()[live.cell] + least[live.target] - least[live.source]
        room = slack[owner[live.cell // cost.shape[1]]] - extra
        edge, over = np.nonzero(np.arange(width) <= room[:, None])
        source = live.source[edge] * width + over
        order = np.argsort(source, kind="stable")
        edge, over = edge[order], over[order]
        at_sink = np.zeros(self.n_nodes, bool)
        at_sink[self.ends[1]] = True
        target = live.target[edge]
        target = target * width + np.where(at_sink[target], 0, over + extra[edge].astype(np.int64))
        cell, weight = live.cell[edge], live.weight[edge]
        return Graph(source[order], target, cell, weight, self.ends * width, self.n_nodes * width)
