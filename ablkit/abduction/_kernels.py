"""The sweeps, as loops over a flat list of edges.

Edges are sorted by source, and every edge leads to a later node. An edge scores
`scores[cell] + weight`, and a path the sum of its edges. One backward pass, in either
the log-sum-exp or the max-sum semiring, gives each node the total of the paths below it
and each edge its share of that total. Pushing a unit of flow from the root along those
shares then gives the marginals, or, under max-sum, the indicator of the best path.
"""

import heapq

import numpy as np
from numba import njit
from numpy.typing import NDArray as Array


@njit(cache=True, nogil=True)
def gather(
    first: Array,
    cells: Array,
    children: Array,
    end_weight: Array,
    roots: Array,
    priors: Array,
    base: Array,
    slot: Array,
    origin: Array,
    edges: Array,
    weight: Array,
    ends: Array,
) -> int:
    """Copy what each row of `roots` reaches in a store into `edges`, breadth first.

    Returns the number of edges, or -1 if they do not fit. `slot` needs no clearing: an
    entry counts only if `origin` points back at it.
    """
    n_edges = n_nodes = 0
    for example in range(roots.shape[0]):
        root = node = n_nodes
        origin[root] = sink = -1
        n_nodes += 1
        while node < n_nodes and node != sink:
            for option in range(roots.shape[1] if node == root else 1):
                source = roots[example, option] if node == root else origin[node]
                if source < 0:
                    continue
                if n_edges + first[source + 1] - first[source] > weight.size:
                    return -1
                for edge in range(first[source], first[source + 1]):
                    child = children[edge]
                    weight[n_edges] = priors[example, option] if node == root else 0.0
                    if first[child] == first[child + 1]:
                        if sink < 0:
                            sink = n_nodes
                            origin[sink] = -1
                            n_nodes += 1
                        target = sink
                        weight[n_edges] += end_weight[child]
                    else:
                        target = slot[child]
                        if target < root or target >= n_nodes or origin[target] != child:
                            slot[child] = target = n_nodes
                            origin[target] = child
                            n_nodes += 1
                    edges[0, n_edges] = node
                    edges[1, n_edges] = target
                    edges[2, n_edges] = base[example] + cells[edge]
                    n_edges += 1
            node += 1
        if sink < 0:
            sink = n_nodes
            n_nodes += 1
        ends[0, example] = root
        ends[1, example] = sink
    return n_edges


@njit(cache=True, nogil=True)
def sweep(
    source: Array,
    target: Array,
    cell: Array,
    weight: Array,
    ends: Array,
    scores: Array,
    maximise: bool,
    value: Array,
    share: Array,
    flow: Array,
    out: Array,
) -> None:
    """Fill `value` (given as -inf) and add the flow through each cell to `out`."""
    for example in range(ends.shape[1]):
        flow[ends[0, example]] = 1.0
        value[ends[1, example]] = 0.0
    stop = source.size
    while stop > 0:
        node = source[stop - 1]
        start, top, best = stop, -np.inf, -1
        while start > 0 and source[start - 1] == node:
            start -= 1
            share[start] = scores[cell[start]] + weight[start] + value[target[start]]
            if share[start] >= top:
                top, best = share[start], start
        value[node] = top
        if maximise or top == -np.inf or stop - start == 1:
            for edge in range(start, stop):
                share[edge] = 1.0 if edge == best and top > -np.inf else 0.0
        else:
            total = 0.0
            for edge in range(start, stop):
                share[edge] = np.exp(share[edge] - top)
                total += share[edge]
            for edge in range(start, stop):
                share[edge] /= total
            value[node] += np.log(total)
        stop = start
    for edge in range(source.size):
        amount = flow[source[edge]] * share[edge]
        flow[target[edge]] += amount
        out[cell[edge]] += amount


@njit(cache=True, nogil=True)
def follow(
    source: Array, target: Array, cell: Array, labels: Array, n_labels: int, reached: Array
) -> None:
    """Spread `reached` along the edges that agree with one label for each position."""
    for edge in range(source.size):
        if reached[source[edge]] and labels[cell[edge] // n_labels] == cell[edge] % n_labels:
            reached[target[edge]] = True


@njit(cache=True, nogil=True)
def best_paths(
    first: Array,
    target: Array,
    cell: Array,
    regret: Array,
    ends: Array,
    n_labels: int,
    labels: Array,
    loss: Array,
    paths: Array,
) -> None:
    """Write each example's best paths into the rows of `labels`, best first.

    `regret` is what taking an edge loses against the best edge of its node. A path is an
    earlier path up to some depth, one other edge, and then best edges to the end.
    """
    for example in range(ends.shape[1]):
        heap = [(0.0, 0, 0, -1)]
        for rank in range(labels.shape[0]):
            if len(heap) == 0:
                break
            lost, parent, depth, turn = heapq.heappop(heap)
            node, step = ends[0, example], 0
            while node != ends[1, example]:
                edge = paths[parent, step] if step < depth else turn
                if step > depth or turn < 0:
                    edge = -1
                    for other in range(first[node], first[node + 1]):
                        if edge < 0 and regret[other] == 0.0:
                            edge = other
                        elif regret[other] < np.inf:
                            heapq.heappush(heap, (lost + regret[other], rank, step, other))
                    if edge < 0:
                        break
                paths[rank, step] = edge
                labels[rank, cell[edge] // n_labels] = cell[edge] % n_labels
                node, step = target[edge], step + 1
            if node == ends[1, example]:
                loss[rank, example] = lost
