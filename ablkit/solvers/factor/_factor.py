"""One constraint on a few positions, as a diagram that is laid out for sweeping."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.spaces import Graph, Layer, Store


class Layout(NamedTuple):
    """A graph over cells of its own. Labels that it cannot tell apart share a cell.

    `cells[slot, label]` is the cell of a label at the graph's `slot`-th position, or -1 if it is
    on no path.
    """

    graph: Graph
    cells: Array


@dataclass(eq=False)
class Constraint:
    """A deterministic diagram from node 0, whatever positions it is put on.

    `tables[slot][node, i]` is the next node after the label `domains[slot][i]`, or -1.
    `accepts` marks the nodes after the last slot at which the constraint holds.
    """

    tables: Sequence[Array]
    accepts: Array
    domains: Sequence[Array]
    n_labels: int

    @cached_property
    def layout(self) -> Layout:
        """The paths that it accepts."""
        tables: list[Array] = []
        alive = self.accepts
        for table in reversed(self.tables):
            tables.insert(0, np.where(np.append(alive, False)[table], table, -1))
            alive = tables[0].max(axis=1) >= 0
        cells, layers, n_cells = np.full((len(tables), self.n_labels), -1), [], 0
        for slot, table in enumerate(tables):
            alike: dict[bytes, list[int]] = {}
            for i in np.flatnonzero(table.max(axis=0, initial=-1) >= 0).tolist():
                alike.setdefault(table[:, i].tobytes(), []).append(i)
            for number, members in enumerate(alike.values()):
                cells[slot, self.domains[slot][members]] = n_cells + number
            distinct = table[:, [members[0] for members in alike.values()]]
            nodes, columns = np.nonzero(distinct >= 0)
            degrees = np.bincount(nodes, minlength=len(table))
            layers.append(Layer(degrees, n_cells + columns, distinct[nodes, columns]))
            n_cells += len(alike)
        store, zero = Store(n_cells), np.zeros(1, np.int64)
        return Layout(Graph.gather(store, store.add(layers, zero), zero), cells)

    @cached_property
    def opposite(self) -> Constraint:
        """The constraint that holds where this one fails."""
        widths = [*map(len, self.tables[1:]), len(self.accepts)]
        # Each layer gains a last node, for the sequences that have failed already.
        tables = [
            np.vstack([np.where(table < 0, failed, table), np.full(table.shape[1], failed)])
            for table, failed in zip(self.tables, widths, strict=True)
        ]
        return Constraint(tables, np.append(~self.accepts, True), self.domains, self.n_labels)


class Factor(NamedTuple):
    """A constraint, and the position of each of its slots."""

    constraint: Constraint
    positions: tuple[int, ...]
