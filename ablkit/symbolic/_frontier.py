"""Evaluates expressions a few variables at a time, keeping only what later steps need.

A cofactor rebuilds all that lies above its variable. In a chain, such as a hidden Markov model,
that is the whole rest of the chain. Here a node waits until its last variable is fixed, and a
*state* lists the values of the finished nodes that unfinished ones still need. So a step costs
only its own nodes. Conjunctions, sums and picks take in their parts as those finish.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ._expr import Expr, Kind, Pool, Value, identity, is_table, log, pick_op, variable_of
from ._linear import linear, sum_op
from ._logic import all_, and_op

Gate = tuple[int, Callable[[list[Value]], Value], Sequence[int]]
"""The slot that it fills, its function, and the slots of its arguments."""

_WIDEST, _GROWTH = 256, 8
"""The states that a chain may have at first, and how many it may gain with each choice."""


def nodes_of(roots: Iterable[Value]) -> list[Expr]:
    """List the nodes of expressions, each after its arguments."""
    seen: set[Expr] = set()
    stack = list(roots)
    while stack:
        if type(node := stack.pop()) is Expr and node not in seen:
            seen.add(node)
            stack += node.args
    return sorted(seen, key=lambda node: node.serial)


class Frontier:
    """The `roots`, whose variables are fixed at their `times`, from 0 to `n_steps - 1`.

    States are numbered, and 0 is that before the first step.
    """

    def __init__(
        self, pool: Pool, roots: Sequence[Value], times: Mapping[int, int], n_steps: int
    ) -> None:
        self._pool = pool
        self._values: list[Value] = []
        self._ready: list[int] = []
        self._tables: list[list[tuple[int, Expr]]] = [[] for _ in range(n_steps)]
        self._gates: list[list[Gate]] = [[] for _ in range(n_steps)]
        self._slots: dict[Expr, int] = {}
        for node in nodes_of(roots):
            pool.spend(2 + len(node.args))
            self._slots[node] = self._add(node, times)
        self._roots = list(map(self._slot, roots))
        self._kept = self._crossing()
        self._states: list[Sequence[Value]] = [()]
        self._numbers: dict[Hashable, int] = {}

    def _new(self, time: int, value: Value = None) -> int:
        self._values.append(value)
        self._ready.append(time)
        return len(self._values) - 1

    def _slot(self, value: Value) -> int:
        return self._slots[value] if type(value) is Expr else self._new(-1, value)

    def _gate(self, function: Callable[[list[Value]], Value], args: list[int]) -> int:
        time = max(self._ready[arg] for arg in args)
        self._gates[time].append((slot := self._new(time), function, args))
        return slot

    def _add(self, node: Expr, times: Mapping[int, int]) -> int:
        if is_table(node):
            time = times[variable_of(node)]
            self._tables[time].append((slot := self._new(time), node))
            return slot
        args = list(map(self._slot, node.args))
        if node.op is pick_op:
            return self._picked(node, args[0], args[1:])
        if node.op in (and_op, sum_op):
            return self._accumulated(node, args)
        return self._gate(partial(node.op, node), args)

    def _picked(self, node: Expr, index: int, options: list[int]) -> int:
        """Look at each option as soon as it and the index are known, and keep the one picked."""
        so_far = blank = self._new(-1, (False, node.lo, 0.0, None)[node.kind])
        times = [max(self._ready[index], self._ready[option]) for option in options]
        for time in sorted(set(times)):
            known = [
                option if own == time else so_far if own < time else blank
                for option, own in zip(options, times, strict=True)
            ]
            so_far = self._gate(partial(pick_op, node), [index, *known])
        return so_far

    def _accumulated(self, node: Expr, args: list[int]) -> int:
        """Take the parts of a conjunction or a sum in as they become known."""
        weights = node.data or [1] * len(args)
        terms = sorted(zip(args, weights, strict=True), key=lambda term: self._ready[term[0]])
        so_far: list[tuple[int, int]] = []
        for _, together in itertools.groupby(terms, lambda term: self._ready[term[0]]):
            slots, factors = zip(*so_far, *together, strict=True)
            function = all_ if node.op is and_op else partial(_weighted, factors)
            is_plain = factors == (1,)
            so_far = [(slots[0] if is_plain else self._gate(function, list(slots)), 1)]
        return so_far[0][0]

    def _crossing(self) -> list[list[int]]:
        """List the slots that make up the state before each step, and after the last."""
        needed_until = {
            arg: time
            for time, gates in enumerate(self._gates)
            for *_, args in gates
            for arg in args
        }
        needed_until |= dict.fromkeys(self._roots, len(self._gates))
        kept: list[list[int]] = [[] for _ in range(len(self._gates) + 1)]
        for slot, last in needed_until.items():
            if self._ready[slot] >= 0:
                self._pool.spend((last - self._ready[slot]) // 4)
                for time in range(self._ready[slot] + 1, last + 1):
                    kept[time].append(slot)
        return kept

    def advance(self, time: int, state: int, variable: int, value: int) -> Value:
        """Take a step with one variable fixed, and return the number of the next state.

        If the step has other variables too, that is an expression over them.
        """
        self._run(time, state, variable, value)
        return self._packed(None, [self._values[slot] for slot in self._kept[time + 1]])

    def finish(self, state: int, variable: int, value: int) -> list[Value]:
        """Take the last step with one variable fixed, and return what remains of each root."""
        self._run(len(self._gates) - 1, state, variable, value)
        return [self._values[slot] for slot in self._roots]

    def _run(self, time: int, state: int, variable: int, value: int) -> None:
        values, gates, kept = self._values, self._gates[time], self._kept[time]
        self._pool.spend(4 + len(gates) + len(kept) // 2)
        for slot, known in zip(kept, self._states[state], strict=True):
            values[slot] = known
        for slot, table in self._tables[time]:
            values[slot] = table.data[value] if table.support >> variable == 1 else table
        for slot, function, args in gates:
            values[slot] = function([values[arg] for arg in args])

    def _packed(self, node: Expr | None, parts: Sequence[Value]) -> Value:
        if Expr in map(type, parts):
            return self._pool.node(self._packed, tuple(parts), None, Kind.OTHER)
        number = self._numbers.setdefault(identity(tuple(parts)), len(self._states))
        if number == len(self._states):
            self._states.append(parts)
        return number


def _weighted(factors: Sequence[int], terms: list[Value]) -> Value:
    return linear(zip(terms, factors, strict=True))


def joint_values(pool: Pool, roots: Sequence[Value]) -> list[tuple[list[Any], float]] | None:
    """Return what expressions over random choices may be together, with the log of its chance.

    The choices are made in their own order. None if they are no chain.
    """
    choices = sorted({variable_of(node) for node in nodes_of(roots) if is_table(node)})
    frontier = Frontier(pool, roots, {v: time for time, v in enumerate(choices)}, len(choices))
    weights = {0: 0.0}
    for time, choice in enumerate(choices[:-1]):
        ways: dict[int, list[float]] = defaultdict(list)
        for state, outcome, weight in _moves(weights, pool.priors[choice]):
            ways[frontier.advance(time, state, choice, outcome)].append(weight)
        if len(ways) > _WIDEST + _GROWTH * time:
            return None
        weights = {state: log_total(logs) for state, logs in ways.items()}
    moves = _moves(weights, pool.priors[choices[-1]])
    return [(frontier.finish(state, choices[-1], outcome), w) for state, outcome, w in moves]


def _moves(weights: dict[int, float], prior: Sequence[float]) -> Iterator[tuple[int, int, float]]:
    for (state, weight), (outcome, chance) in itertools.product(weights.items(), enumerate(prior)):
        if chance:
            yield state, outcome, weight + log(chance)


def log_total(logs: Sequence[float]) -> float:
    """Add up numbers that are given by their finite logarithms."""
    top = max(logs)
    return top + math.log(math.fsum(math.exp(x - top) for x in logs))
