"""The diagrams of a batch of examples, laid out for sweeping."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ._batch import SpaceBatch
from ._store import Store


class Graph(NamedTuple):
    """Edges sorted by source, with a root and a sink for each example in `ends`.

    `cell` indexes the batch's flattened (positions, labels) scores. Each path from a
    root to its sink gives every position of that example one label.
    """

    source: Array
    target: Array
    cell: Array
    weight: Array
    ends: Array

    @classmethod
    def gather(cls, store: Store, roots: Array, starts: Array, priors: Array | None = None) -> Self:
        """Lay out one stored diagram for each example, whose first position is at `starts`.

        An example with a row of roots gets their union, each weighted by its log prior.
        """
        from . import _kernels

        count = len(roots)
        roots = np.ascontiguousarray(roots, np.int64).reshape(count, -1)
        priors = np.zeros(roots.shape) if priors is None else np.ascontiguousarray(priors)
        stored = store.first, store.cells, store.children, store.weights
        wanted = roots, priors, starts * store.n_labels
        ends = np.empty((2, count), np.int64)
        while True:
            room = min(store.usual_edges, store.n_edges * roots.shape[1] + 1) * count
            edges, weight = np.empty((3, room), np.int64), np.empty(room)
            scratch = np.empty(store.n_nodes, np.int32), np.empty(room + 2 * count, np.int32)
            used = _kernels.gather(*stored, *wanted, *scratch, edges, weight, ends)
            if used >= 0:
                store.usual_edges = 64 + 2 * used // count
                source, target, cell = edges[:, :used]
                return cls(source, target, cell, weight[:used], ends)
            store.usual_edges = 4 * room // count

    @classmethod
    def of_everything(cls, offsets: Array, n_labels: int) -> Self:
        """Build the graph of all label sequences."""
        shift = np.arange(len(offsets) - 1)
        nodes = np.arange(offsets[-1]) + np.repeat(shift, np.diff(offsets))
        source = np.repeat(nodes, n_labels)
        ends = np.stack([offsets[:-1] + shift, offsets[1:] + shift])
        return cls(source, source + 1, np.arange(len(source)), np.zeros(len(source)), ends)

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return int(self.ends[1, -1]) + 1

    def keeping(self, edges: Array) -> Graph:
        """Return the graph with only the marked edges."""
        source, target = self.source[edges], self.target[edges]
        return Graph(source, target, self.cell[edges], self.weight[edges], self.ends)

    def unweighted(self) -> Graph:
        """Return the graph with every path at weight one."""
        return self._replace(weight=np.zeros_like(self.weight))

    def sweep(self, scores: Array, maximise: bool) -> tuple[Array, Array, Array]:
        """Return the value of each node, and the flow through each cell and each edge.

        A value is the node's best score if `maximise`. If not, a root's is its log total.
        """
        from . import _kernels

        value, share = np.full(self.n_nodes, -np.inf), np.empty(len(self.source))
        flow, out = np.zeros(len(value)), np.zeros(scores.size)
        _kernels.sweep(*self, scores.ravel(), maximise, value, share, flow, out)
        return value, out.reshape(scores.shape), share

    def at_roots(self) -> Array:
        """Mark the roots among the nodes."""
        marks = np.zeros(self.n_nodes, bool)
        marks[self.ends[0]] = True
        return marks


class DiagramBatch(SpaceBatch):
    """Spaces in which each candidate is a path of a graph."""

    def __init__(self, graph: Graph, offsets: Array, n_labels: int, exact: Array | None = None):
        super().__init__(
            offsets, n_labels, np.ones(len(offsets) - 1, bool) if exact is None else exact
        )
        self.graph = graph

    def _with(self, graph: Graph) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), graph=graph)
        return other

    def _sweep(self, scores: Array) -> tuple[Array, Array]:
        value, flow, _ = self.graph.sweep(scores, maximise=False)
        return value[self.graph.ends[0]], flow

    def best(self, scores: ArrayLike) -> Array:
        """Follow the flow of one sweep with maxima."""
        chosen = self.graph.sweep(self._checked(scores), maximise=True)[1]
        return np.where(chosen.any(axis=1), chosen.argmax(axis=1), -1)

    def _top_k(self, scores: Array, k: int) -> tuple[Array, Array]:
        from . import _kernels

        source, target, cell, weight, ends = graph = self.graph
        value = graph.sweep(scores, maximise=True)[0]
        reach = scores.ravel()[cell] + weight + value[target]
        regret = np.full(len(reach), np.inf)
        np.subtract(value[source], reach, out=regret, where=reach > -np.inf)
        first = np.searchsorted(source, np.arange(graph.n_nodes + 1))
        labels, loss = np.full((k, len(scores)), -1), np.full((k, len(self)), np.inf)
        paths = np.empty((k, self.lengths.max()), np.int64)
        _kernels.best_paths(first, target, cell, regret, ends, self.n_labels, labels, loss, paths)
        return labels, value[ends[0]] - loss

    def sample(self, scores: ArrayLike, rng: np.random.Generator) -> Array:
        """Walk down from each root, by the shares of one sweep."""
        from . import _kernels

        graph, labels = self.graph, np.full(self.offsets[-1], -1)
        share = graph.sweep(self._checked(scores), maximise=False)[2]
        luck = rng.exponential(size=len(share))
        _kernels.draw(*graph[:3], share, luck, self.n_labels, graph.at_roots(), labels)
        return labels

    def contains(self, labels: Array) -> Array:
        """Tell for each example whether its labels form a path."""
        from . import _kernels

        graph, reached = self.graph, self.graph.at_roots()
        _kernels.follow(*graph[:3], self._checked_labels(labels), self.n_labels, reached)
        return reached[graph.ends[1]]

    def log_weight(self, labels: Array) -> Array:
        """Add up the paths that spell the labels, of which there is one in each world."""
        return self.log_total(np.where(self.one_hot(labels), 0.0, -np.inf))

    def count(self) -> list[int]:
        """Count each example's paths exactly."""
        source, target, *_, ends = self.graph
        paths = [0] * self.graph.n_nodes
        for sink in ends[1].tolist():
            paths[sink] = 1
        for node, child in zip(source[::-1].tolist(), target[::-1].tolist(), strict=True):
            paths[node] += paths[child]
        return [paths[root] for root in ends[0].tolist()]

    def log_count(self) -> Array:
        """Sweep with every path at weight one."""
        return self._with(self.graph.unweighted()).log_size()

    def restrict(self, allowed: Array) -> Self:
        """Drop the edges of the other cells."""
        allowed = np.broadcast_to(allowed, self.shape).ravel()
        return self._with(self.graph.keeping(allowed[self.graph.cell]))

    def near(self, labels: Array, slack: int | None = 0, limit: ArrayLike | None = None) -> Self:
        """Split each node by the number of changes by which a path is over the fewest."""
        graph, changes = self.graph, 1.0 - self.one_hot(labels)
        fewest = -graph.unweighted().sweep(-changes, maximise=True)[0]
        most = self.lengths if limit is None else np.minimum(self.lengths, limit)
        slacks = np.minimum(most - fewest[graph.ends[0]], np.inf if slack is None else slack)
        width = int(slacks.max(initial=0)) + 1
        live = graph.keeping(np.isfinite(fewest[graph.target]))
        extra = changes.ravel()[live.cell] + fewest[live.target] - fewest[live.source]
        room = slacks[self.owner[live.cell // self.n_labels]] - extra
        edge, over = np.nonzero(np.arange(width) <= room[:, None])
        source = live.source[edge] * width + over
        order = np.argsort(source, kind="stable")
        edge, over = edge[order], over[order]
        at_sink = np.zeros(graph.n_nodes, bool)
        at_sink[graph.ends[1]] = True
        target = live.target[edge]
        target = target * width + np.where(at_sink[target], 0, over + extra[edge].astype(np.int64))
        cell, weight = live.cell[edge], live.weight[edge]
        return self._with(Graph(source[order], target, cell, weight, graph.ends * width))
