"""The weights of edges, where the rules make random choices.

Summing choices out leaves each edge a polynomial in their probabilities. If those are fixed, the
edge holds its logarithm. If they are learned, it holds the number of a node in a *circuit*:

    value(node) = sum over its terms of  constant * probability[slot] * value(child)

New probabilities then cost one pass over the circuit, and no compile. The pass back spreads the
posterior of the edges over the slots, which gives each outcome's expected count.

In both forms a weight is a float, of which 0 stands for certain and `-inf` for impossible.
"""

import itertools
import math
from array import array
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.knowledge import Distribution

_NO_SLOT, _RETRY = -1, -2

Term = tuple[int, float, float]
"""A slot, the log of a constant, and a weight."""


class LogWeights:
    """Weights that are their own logarithms."""

    def total(self, terms: Iterable[tuple[float, float]]) -> float:
        """Add up weights, each times a constant whose log comes first."""
        logs = [constant + weight for constant, weight in terms]
        top = max(logs, default=-math.inf)
        if top == -math.inf:
            return top
        return top + math.log(math.fsum(math.exp(x - top) for x in logs))

    def mixed(self, pool: sym.Pool, choice: int, weights: Sequence[float]) -> float:
        """Return the mean of one weight for each outcome of a random choice."""
        return self.total(zip(map(sym.log, pool.priors[choice]), weights, strict=True))

    def inverse(self, holds: float, fails: float) -> float:
        """Return one over the chance that a condition `holds`."""
        return -holds


class Circuit(LogWeights):
    """Weights that depend on named distributions. It only ever grows, children first.

    Each outcome has a *slot*, and those of one distribution are neighbours.
    """

    def __init__(self, distributions: Mapping[str, Distribution]) -> None:
        sizes = [len(each.outcomes) for each in distributions.values()]
        self._starts = dict(zip(distributions, itertools.accumulate([0, *sizes]), strict=False))
        self._n_slots = sum(sizes)
        self._numbers: dict[tuple[Term, ...], float] = {}
        self._first, self._slots = array("q", [0, 0]), array("q")
        self._constants, self._children = array("d"), array("q")

    def total(self, terms: Iterable[tuple[float, float]]) -> float:
        """Add up weights, each times a constant whose log comes first."""
        return self._node((_NO_SLOT, constant, weight) for constant, weight in terms)

    def mixed(self, pool: sym.Pool, choice: int, weights: Sequence[float]) -> float:
        """Return the mean of one weight for each outcome of a random choice."""
        if choice not in pool.names:
            return super().mixed(pool, choice, weights)
        start = self._starts[pool.names[choice]]
        return self._node((slot, 0.0, weight) for slot, weight in enumerate(weights, start))

    def inverse(self, holds: float, fails: float) -> float:
        """Return the weight of drawing again until a condition holds: 1 + f + f^2 + ... = 1 / h.

        So the draws that failed are counted too, which makes EM fit the conditional likelihood.
        """
        if fails == -math.inf:
            return 0.0
        return self._node([(_RETRY, 0.0, holds), (_RETRY, 0.0, fails)])

    def _node(self, terms: Iterable[Term]) -> float:
        live = tuple(term for term in terms if term[1] + term[2] > -math.inf)
        if not live:
            return -math.inf
        if len(live) == 1 and live[0][:2] == (_NO_SLOT, 0.0):
            return live[0][2]
        if live not in self._numbers:
            slots, constants, children = zip(*live, strict=True)
            self._slots.extend(slots)
            self._constants.extend(constants)
            self._children.extend(map(int, children))
            self._first.append(len(self._slots))
            self._numbers[live] = float(len(self._numbers) + 1)
        return self._numbers[live]

    def weigh(self, distributions: Mapping[str, Distribution]) -> tuple[Array, Array]:
        """Return the log value of each node, and each term's share of its node."""
        from . import _kernels

        chances = np.concatenate([distributions[name].probabilities for name in self._starts])
        with np.errstate(divide="ignore"):
            factors = np.log(np.append(chances, [1.0, 1.0]))
        first, slots, children = self._arrays()
        logs = factors[slots] + np.array(self._constants[: len(slots)])
        return _kernels.circuit_values(first, slots == _RETRY, logs, children)

    def counts(self, flow: Array, shares: Array) -> dict[str, Array]:
        """Return each outcome's expected count, from how often each node weighs an edge."""
        from . import _kernels

        first, slots, children = self._arrays()
        amounts = _kernels.circuit_flows(first, children, shares, flow)
        counts = np.bincount(slots[: len(amounts)] - _RETRY, amounts, self._n_slots - _RETRY)
        parts = np.split(counts[-_RETRY:], list(self._starts.values())[1:])
        return dict(zip(self._starts, parts, strict=True))

    def _arrays(self) -> tuple[Array, Array, Array]:
        """Return copies, since another thread may add nodes meanwhile."""
        first = np.array(self._first[:])
        return first, np.array(self._slots[: first[-1]]), np.array(self._children[: first[-1]])
