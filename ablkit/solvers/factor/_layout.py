"""The factors of one goal, flattened for the kernels."""

import functools
from typing import NamedTuple

import networkx as nx
import numpy as np
from numpy.typing import NDArray as Array

from ablkit.spaces import offsets_of

from ._factor import Factor


class Flat(NamedTuple):
    """The edges and slots of all factors, end to end. Each counts its own nodes and cells from 0.

    `schedule` lists the factors in the order of one round of messages.
    """

    source: Array
    target: Array
    cell: Array
    first_edge: Array
    sinks: Array
    positions: Array
    cells: Array
    first_slot: Array
    schedule: Array


@functools.lru_cache(maxsize=16)
def flatten(factors: tuple[Factor, ...]) -> Flat:
    """Lay factors out. That is quick, and a data set may have too many goals to keep them all."""
    graphs, cells = zip(*(factor.constraint.layout for factor in factors), strict=True)
    scopes = tuple(factor.positions for factor in factors)
    order = leaves_first(scopes)
    source, target, cell = (np.concatenate([graph[i] for graph in graphs]) for i in range(3))
    return Flat(
        source,
        target,
        cell,
        offsets_of([len(graph.source) for graph in graphs]),
        np.array([graph.n_nodes - 1 for graph in graphs]),
        np.concatenate(scopes),
        np.concatenate(cells),
        offsets_of(list(map(len, scopes))),
        np.arange(len(factors)) if order is None else np.array([*order, *reversed(order)]),
    )


@functools.lru_cache(maxsize=64)
def leaves_first(scopes: tuple[tuple[int, ...], ...]) -> dict[int, int] | None:
    """Map each factor to its position towards the root, leaves first; None if there are loops."""
    graph = nx.Graph((~factor, position) for factor, own in enumerate(scopes) for position in own)
    if not nx.is_forest(graph):
        return None
    roots = map(max, nx.connected_components(graph))
    edges = [edge for root in roots for edge in nx.bfs_edges(graph, root)]
    return {~child: parent for parent, child in reversed(edges) if child < 0}
