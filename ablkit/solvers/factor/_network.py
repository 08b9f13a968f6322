"""The sequences that meet all of some factors, and those that fail one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from .._likeliest import score_of
from ._factor import Factor
from ._layout import flatten, leaves_first

_BOUND_ROUNDS = 6
"""Rounds of messages that tighten the bound at one branch."""

_NEARLY_ALL = 1e-7
"""If less than this share fails, a subtraction would lose too many digits to tell it."""


class Effort(NamedTuple):
    """The most rounds of messages, and the change in a probability below which they stop."""

    rounds: int
    tolerance: float


ROUGH, FINE = Effort(4, 0.02), Effort(100, 1e-10)


class Beliefs(NamedTuple):
    """The state of the messages; see `_messages`."""

    beliefs: Array
    messages: Array
    totals: Array

    def within(self, allowed: Array) -> Beliefs:
        """Return a copy in which only the allowed cells are open."""
        beliefs = np.where(allowed, self.beliefs, -np.inf)
        return Beliefs(beliefs, self.messages.copy(), self.totals.copy())


class Bound(NamedTuple):
    """What a branch may hold: an upper bound for each cell, and a sequence that is worth a try."""

    cells: Array
    guess: Array


@dataclass(frozen=True)
class Conjunction:
    """All factors hold. Scores must already rule out what a position's domain does."""

    factors: tuple[Factor, ...]

    @property
    def tree(self) -> dict[int, int] | None:
        """What `leaves_first` gives: None if the factors form loops."""
        return leaves_first(tuple(factor.positions for factor in self.factors))

    def holds(self, codes: Array) -> bool:
        """Tell whether one sequence is a member."""
        from . import _messages

        return _messages.holds(flatten(self.factors), codes)

    def start(self, scores: Array) -> Beliefs:
        """Return the state before any message."""
        messages = np.zeros(flatten(self.factors).cells.shape)
        return Beliefs(scores.copy(), messages, np.zeros(len(self.factors)))

    def sweep(self, scores: Array, effort: Effort) -> tuple[float, Array]:
        """Return the log total and the marginals."""
        from ._messages import FLOOR

        state = self.start(scores)
        if not self._exchange(state, False, effort):
            return -math.inf, np.zeros(scores.shape)
        log_total, marginals = unconstrained(state.beliefs)
        if self.tree is None:
            marginals[marginals < math.sqrt(FLOOR)] = 0.0
        return log_total + state.totals.sum(), marginals

    def bound(self, state: Beliefs) -> Bound | None:
        """Tighten a state in place; None if it holds no member. On a tree the bounds are exact."""
        if not self._exchange(state, True, Effort(_BOUND_ROUNDS, 1e-6)):
            return None
        tops = state.beliefs.max(axis=1, keepdims=True)
        if tops.min() == -np.inf:
            return None
        cells = state.beliefs - tops + (tops.sum() + state.totals.sum())
        return Bound(cells, cells.argmax(axis=1))

    def _exchange(self, state: Beliefs, maximise: bool, effort: Effort) -> bool:
        from . import _messages

        flat = flatten(self.factors)
        is_tree = len(flat.schedule) > len(self.factors)
        rounds = 1 if is_tree else effort.rounds
        return _messages.exchange(flat, maximise, is_tree, rounds, effort.tolerance, *state)

    def count(self, allowed: Array) -> int:
        """Count the members of a tree in exact integers, from the leaves up."""
        assert self.tree is not None
        ways, free = allowed.astype(int).astype(object), np.ones(len(allowed), bool)
        for number, parent in self.tree.items():
            constraint, positions = self.factors[number]
            children = [position for position in positions if position != parent]
            for label in np.flatnonzero(ways[parent]):
                own = ways[list(positions)]
                own[positions.index(parent)] = (np.arange(ways.shape[1]) == label).astype(int)
                ways[parent, label] *= _weighted_paths(*constraint.layout, own)
            free[children] = False
        return math.prod(ways[free].sum(axis=1))


@dataclass(frozen=True)
class Violation:
    """Some factor fails: everything, less the conjunction."""

    whole: Conjunction

    @property
    def tree(self) -> dict[int, int] | None:
        """That of the conjunction."""
        return self.whole.tree

    def holds(self, codes: Array) -> bool:
        """Tell whether one sequence is a member."""
        return not self.whole.holds(codes)

    def start(self, scores: Array) -> Beliefs:
        """Return the scores as a state."""
        return Beliefs(scores.copy(), np.zeros(0), np.zeros(0))

    def sweep(self, scores: Array, effort: Effort) -> tuple[float, Array]:
        """Take the conjunction's part out of the total and of the marginals."""
        log_all, proba = unconstrained(scores)
        if log_all == -math.inf:
            return log_all, proba
        log_whole, posterior = self.whole.sweep(scores, effort)
        rest = -math.expm1(min(0.0, log_whole - log_all))
        if rest < _NEARLY_ALL:
            return self._one_at_a_time(scores, proba, log_all)
        marginals = np.maximum(proba - (1 - rest) * posterior, 0.0)
        return log_all + math.log(rest), marginals / marginals.sum(axis=1, keepdims=True)

    def _one_at_a_time(self, scores: Array, proba: Array, log_all: float) -> tuple[float, Array]:
        """Add up the failures of each factor while its neighbours before it hold.

        Failures are so rare here that those of factors with no position in common never meet.
        """
        log_total, marginals = -math.inf, np.zeros(scores.shape)
        for number, failing in enumerate(self._failures()):
            own = set(failing.factors[0].positions)
            before = [f for f in self.whole.factors[:number] if not own.isdisjoint(f.positions)]
            value, posterior = Conjunction((*failing.factors, *before)).sweep(scores, FINE)
            if value > -math.inf:
                log_total = float(np.logaddexp(log_total, value))
                marginals += math.exp(value - log_total) * (posterior - marginals)
        return log_total, marginals

    def _failures(self) -> Iterator[Conjunction]:
        for constraint, positions in self.whole.factors:
            if len(constraint.opposite.layout.graph.source):
                yield Conjunction((Factor(constraint.opposite, positions),))

    def bound(self, state: Beliefs) -> Bound | None:
        """Find the factor that is cheapest to break."""
        scores = state.beliefs
        guess, tops = scores.argmax(axis=1), scores.max(axis=1, keepdims=True)
        if tops.min() == -np.inf:
            return None
        if self.holds(guess):
            return Bound(scores - tops + tops.sum(), guess)
        bounds = [failing.bound(failing.start(scores)) for failing in self._failures()]
        live = [bound for bound in bounds if bound is not None]
        if not live:
            return None
        best = max(live, key=lambda bound: score_of(scores, bound.guess))
        return Bound(np.maximum.reduce([bound.cells for bound in live]), best.guess)

    def count(self, allowed: Array) -> int:
        """Count the members of a tree's complement."""
        return math.prod(allowed.sum(axis=1).tolist()) - self.whole.count(allowed)


def unconstrained(scores: Array) -> tuple[float, Array]:
    """Return the log total and the marginals of all sequences."""
    tops = scores.max(axis=1, keepdims=True)
    if tops.min() == -np.inf:
        return -math.inf, np.zeros(scores.shape)
    weights = np.exp(scores - tops)
    sums = weights.sum(axis=1, keepdims=True)
    return float(tops.sum() + np.log(sums).sum()), weights / sums


def _weighted_paths(graph: tuple, cells: Array, ways: Array) -> int:
    """Count a factor's paths, where each slot's label can be had in so many `ways`."""
    cell_ways = np.zeros(cells.max() + 2, object)
    np.add.at(cell_ways, cells, ways)
    source, target, cell, _, ends = graph
    paths = [0] * ends[1, 0] + [1]
    for edge in reversed(range(len(source))):
        paths[source[edge]] += cell_ways[cell[edge]] * paths[target[edge]]
    return paths[0]
