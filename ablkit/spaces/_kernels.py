"""The sweeps, as loops over a flat list of edges.

Edges are sorted by source, and every edge leads to a later node. An edge scores
`scores[cell] + weight`, and a path the sum of its edges. One backward pass, in either
the log-sum-exp or the max-sum semiring, gives each node the total of the paths below it
and each edge its share of that total. Pushing a unit of flow from the root along those
shares then gives the marginals, or, under max-sum, the indicator of the best path.

An `exp` for each edge would be most of the cost. So a total is kept as `mass * exp(value)`,
and `value` changes only where `mass` would leave a safe range. Edges of equal `value`, as
nearly all are, then take one product and one sum. Indices are cast to unsigned, which
spares numba's test for negative ones.
"""

import heapq

import numpy as np
from numba import uintp
from numpy.typing import NDArray as Array

from ablkit._jit import kernel

_SAFE_SCORE = 100.0
_SAFE_MASS = 1e100


@kernel
def gather(
    first: Array,
    cells: Array,
    children: Array,
    weights: Array,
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
    entry counts only if `origin` points back at it. An example's last node is its sink.
    """
    n_edges = n_nodes = 0
    for example in range(roots.shape[0]):
        root = node = n_nodes
        start = base[example]
        origin[root] = -1
        n_nodes += 1
        while node < n_nodes:
            for option in range(roots.shape[1] if node == root else 1):
                source = roots[example, option] if node == root else origin[node]
                if source < 0:
                    continue
                if n_edges + first[source + 1] - first[source] > weight.size:
                    return -1
                prior = priors[example, option] if node == root else 0.0
                for edge in range(uintp(first[source]), uintp(first[source + 1])):
                    child, at = uintp(children[edge]), uintp(n_edges)
                    target = slot[child]
                    if not (root <= target < n_nodes and uintp(origin[uintp(target)]) == child):
                        slot[child] = target = n_nodes
                        origin[target] = child
                        n_nodes += 1
                    edges[0, at] = node
                    edges[1, at] = target
                    edges[2, at] = start + cells[edge]
                    weight[at] = prior + weights[edge] if weights.size else prior
                    n_edges += 1
            node += 1
        if n_nodes == root + 1:
            origin[n_nodes] = -1
            n_nodes += 1
        ends[0, example] = root
        ends[1, example] = n_nodes - 1
    return n_edges


@kernel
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
    """Fill `value` (given as -inf) and add the flow through each cell to `out`.

    `share` ends as the flow through each edge.
    """
    cell_value, cell_mass = np.empty(scores.size), np.empty(scores.size)
    for i in range(scores.size):
        safe = not maximise and abs(scores[i]) < _SAFE_SCORE
        cell_value[i], cell_mass[i] = (0.0, np.exp(scores[i])) if safe else (scores[i], 1.0)
    mass, scale = np.ones(value.size), np.empty(value.size)
    for example in range(ends.shape[1]):
        flow[ends[0, example]] = 1.0
        value[ends[1, example]] = 0.0
    stop = source.size
    while stop > 0:
        node = uintp(source[stop - 1])
        start, top, best, total, level = stop, -np.inf, -1, 0.0, True
        while start > 0 and uintp(source[uintp(start - 1)]) == node:
            start -= 1
            at, child = uintp(cell[uintp(start)]), uintp(target[uintp(start)])
            reach = cell_value[at] + weight[uintp(start)] + value[child]
            level &= reach == top or best < 0
            if reach >= top:
                top, best = reach, start
            share[uintp(start)] = product = cell_mass[at] * mass[child]
            total += product
        if maximise or top == -np.inf:
            total = 1.0
            for edge in range(uintp(start), uintp(stop)):
                share[edge] = 1.0 if edge == best and top > -np.inf else 0.0
        elif not level:
            total = 0.0
            for edge in range(start, stop):
                reach = cell_value[cell[edge]] + weight[edge] + value[target[edge]]
                share[edge] *= np.exp(reach - top)
                total += share[edge]
        safe = 1 / _SAFE_MASS < total < _SAFE_MASS
        value[node], mass[node] = (top, total) if safe else (top + np.log(total), 1.0)
        scale[node], stop = 1 / total, start
    for example in range(ends.shape[1]):
        value[ends[0, example]] += np.log(mass[ends[0, example]])
    for edge in range(source.size):
        node = uintp(source[edge])
        share[edge] = amount = flow[node] * (scale[node] * share[edge])
        flow[uintp(target[edge])] += amount
        out[uintp(cell[edge])] += amount


@kernel
def follow(
    source: Array, target: Array, cell: Array, labels: Array, n_labels: int, reached: Array
) -> None:
    """Spread `reached` along the edges that agree with one label for each position."""
    for edge in range(source.size):
        if reached[source[edge]] and labels[cell[edge] // n_labels] == cell[edge] % n_labels:
            reached[target[edge]] = True


@kernel
def draw(
    source: Array,
    target: Array,
    cell: Array,
    share: Array,
    luck: Array,
    n_labels: int,
    reached: Array,
    out: Array,
) -> None:
    """Leave each `reached` node by one edge, in proportion to its share, and write its label.

    `luck` has an exponential variate for each edge, and the highest share for its luck wins.
    """
    start = 0
    while start < source.size:
        stop, best, top = start, -1, 0.0
        while stop < source.size and source[stop] == source[start]:
            if share[stop] > top * luck[stop]:
                best, top = stop, share[stop] / luck[stop]
            stop += 1
        if reached[source[start]] and best >= 0:
            reached[target[best]] = True
            out[cell[best] // n_labels] = cell[best] % n_labels
        start = stop


@kernel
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


@kernel
def sum_paths(
    source: Array, target: Array, cell: Array, weight: Array, proba: Array, value: Array
) -> None:
    """Add up (nodes, examples) values from the sink, under (cells, examples) probabilities."""
    for edge in range(source.size - 1, -1, -1):
        above, below, own = value[source[edge]], value[target[edge]], proba[cell[edge]]
        factor = weight[edge]
        for example in range(above.size):
            above[example] += factor * own[example] * below[example]


@kernel
def circuit_values(
    first: Array, retries: Array, logs: Array, children: Array
) -> tuple[Array, Array]:
    """Return the log value of each node of a circuit, and each term's share of it.

    A node that `retries` has two terms: that a condition holds, and that it fails.
    """
    value, share = np.zeros(first.size - 1), np.zeros(logs.size)
    for node in range(1, value.size):
        start, stop = first[node], first[node + 1]
        if retries[start]:
            if value[children[start]] > -np.inf:
                value[node] = -value[children[start]]
                share[start + 1] = np.exp(value[children[start + 1]] + value[node])
            continue
        top, total = -np.inf, 0.0
        for term in range(start, stop):
            top = max(top, logs[term] + value[children[term]])
        value[node] = top
        if top > -np.inf:
            for term in range(start, stop):
                share[term] = np.exp(logs[term] + value[children[term]] - top)
                total += share[term]
            for term in range(start, stop):
                share[term] /= total
            value[node] += np.log(total)
    return value, share


@kernel
def circuit_flows(first: Array, children: Array, share: Array, flow: Array) -> Array:
    """Push each node's `flow` down a circuit, and return what passes through each term."""
    amount = np.zeros(share.size)
    for node in range(flow.size - 1, 0, -1):
        for term in range(first[node], first[node + 1]):
            amount[term] = flow[node] * share[term]
            flow[children[term]] += amount[term]
    return amount
