"""A diagram as solvers build it: not yet reduced, and with labels counted within each domain."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.spaces import Layer, Store


class Step(NamedTuple):
    """The edges that give one `position` its label, sorted by their `width` nodes."""

    position: int
    width: int
    nodes: Array
    labels: Array
    children: Array
    log_weights: Array | None = None

    @classmethod
    def of_table(cls, position: int, table: Array) -> Self:
        """Read a (nodes, labels) array of children, with -1 for none."""
        nodes, labels = np.nonzero(table >= 0)
        return cls(position, len(table), nodes, labels, table[nodes, labels])


class Transitions(NamedTuple):
    """Steps from the `roots`, which are nodes of the first, to ends with `log_weights`."""

    roots: Array
    steps: list[Step]
    log_weights: Array

    @property
    def order(self) -> list[int]:
        """The positions, as they are fixed."""
        return [step.position for step in self.steps]

    def stored(self, store: Store, domains: Sequence[Array]) -> Array:
        """Add the diagram to a store, and return its roots there."""
        layers = []
        for position, width, nodes, labels, children, weights in self.steps:
            cells = position * store.n_labels + domains[position][labels]
            layers.append(Layer(np.bincount(nodes, minlength=width), cells, children, weights))
        layers[-1] = layers[-1]._replace(log_weights=self.log_weights[layers[-1].children])
        return store.add(layers, self.roots)
