"""Reducing a diagram before it is stored.

The edges of node `i` are `first[i]:first[i + 1]`. Each leads to a later node, and
the last node is the sink.
"""

import numpy as np
from numpy.typing import NDArray as Array

from ablkit._jit import kernel

_MIX = 0x5851F42D4C957F2D
"""An odd multiplier that spreads the bits of a hash."""


@kernel
def merge(first: Array, cells: Array, children: Array, weights: Array) -> tuple[Array, Array]:
    """Drop dead ends and merge equal nodes, from the sink up.

    Returns the node that stands for each, or -1 if it is dead, and the degrees. A node's
    remaining edges are moved to the front of its span.
    """
    n_nodes = first.size - 1
    same, degrees = np.full(n_nodes, -1), np.zeros(n_nodes, np.int64)
    same[-1] = n_nodes - 1
    table, bits = np.full(2 * n_nodes + 1, -1), weights.view(np.int64)
    for node in range(n_nodes - 2, -1, -1):
        start = stop = first[node]
        code = 0
        for edge in range(start, first[node + 1]):
            if same[children[edge]] >= 0 and weights[edge] > -np.inf:
                cells[stop], weights[stop] = cells[edge], weights[edge]
                children[stop] = same[children[edge]]
                code = ((code + cells[stop]) * _MIX + children[stop]) * _MIX + bits[stop]
                code ^= code >> 32
                stop += 1
        degrees[node] = degree = stop - start
        bucket = code % table.size
        while degree and same[node] < 0:
            if table[bucket] < 0:
                table[bucket] = node
            other = table[bucket]
            equal = degrees[other] == degree
            for i in range(degree if equal else 0):
                mine, theirs = start + i, first[other] + i
                equal &= cells[mine] == cells[theirs] and children[mine] == children[theirs]
                equal &= weights[mine] == weights[theirs]
            if equal:
                same[node] = other
            bucket = (bucket + 1) % table.size
    return same, degrees


@kernel
def reachable(first: Array, degrees: Array, children: Array, roots: Array) -> Array:
    """List the nodes that `roots` reach, the sink aside, with those of each root together."""
    seen = degrees == 0
    order, count = np.empty(degrees.size, np.int64), 0
    for root in roots:
        at = count
        if root >= 0 and not seen[root]:
            seen[root], order[count] = True, root
            count += 1
        while at < count:
            for child in children[first[order[at]] : first[order[at]] + degrees[order[at]]]:
                if not seen[child]:
                    seen[child], order[count] = True, child
                    count += 1
            at += 1
    return order[:count]
