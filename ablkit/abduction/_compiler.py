"""From expressions to diagrams.

The compiler fixes one position at a time. What remains of an expression is simplified
as it is built, so dead remainders vanish and equal ones become one node, across targets
too. The variable order is chosen by racing the candidates on a few roots.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError

from ._equation import expand_equations
from ._limits import Limits
from ._ordering import candidate_orders
from ._store import EMPTY, Layers, Store

if TYPE_CHECKING:
    from ablkit.knowledge import KnowledgeBase

_PILOT_ROOTS = 4
_Run = Generator[None, None, Layers]


class TrialLimitError(LimitError):
    """Even the few trial roots passed a limit."""


def compile_into(
    store: Store, pool: sym.Pool, values: Sequence[sym.Value], kb: KnowledgeBase, cap: float
) -> list[int]:
    """Compile conditions or log weights, and return their roots in `store`.

    Raises `LimitError` past the knowledge base's limits, or once `cap` steps of work are spent.
    """
    roots = np.full(len(values), EMPTY)
    for indices, layers in _diagrams(pool, values, kb.limits, cap):
        roots[indices] = store.add(layers, kb.allowed(pool.length))
    return roots.tolist()


def _diagrams(
    pool: sym.Pool, roots: Sequence[sym.Value], limits: Limits, cap: float
) -> Iterator[tuple[list[int], Layers]]:
    """Yield indices into `roots`, with the diagram of those roots."""
    equations: dict[sym.Expr, dict[int, int]] = {}
    general = []
    for index, root in enumerate(roots):
        equation = sym.as_equation(root)
        if equation is None or root.support >> pool.length:
            general.append(index)
        else:
            equations.setdefault(equation[0], {})[index] = equation[1]
    for body, totals in equations.items():
        yield list(totals), expand_equations(body, list(totals.values()), limits.nodes)
    if general:
        yield general, _compile(pool, [roots[index] for index in general], limits, cap)


def _compile(pool: sym.Pool, roots: list[sym.Value], limits: Limits, cap: float) -> Layers:
    different = list(dict.fromkeys(root for root in roots if type(root) is sym.Expr))
    few = len(different) <= _PILOT_ROOTS
    sample = roots if few else different[:: len(different) // _PILOT_ROOTS][:_PILOT_ROOTS]
    pool.budget = min(limits.work, cap)
    try:
        pilot, work = _race(pool, sample, limits.nodes)
    except LimitError as error:
        raise TrialLimitError(str(error)) from None
    if few:
        return pilot
    if _unshared_nodes(pilot) * len(different) > 4 * _PILOT_ROOTS * limits.nodes:
        raise LimitError(f"the diagram would pass {limits.nodes:,} nodes")
    pool.budget = min(limits.work + 4 * work * len(different) / _PILOT_ROOTS, cap)
    return _finish([_expand(pool, roots, pilot.order, limits.nodes)], pool)[0]


def _race(pool: sym.Pool, roots: list[sym.Value], max_nodes: int) -> tuple[Layers, float]:
    orders = candidate_orders(roots, pool.length)
    return _finish([_expand(pool, roots, order, max_nodes) for order in orders], pool)


def _finish(runs: list[_Run], pool: sym.Pool) -> tuple[Layers, float]:
    """Advance the run that has cost least, until one ends. The first gets a head start."""
    spent = [0.0] * len(runs)
    queue = [(0.0, index) for index in range(len(runs))]
    while True:
        index, before = queue[0][1], pool.budget
        try:
            next(runs[index])
        except StopIteration as done:
            return done.value, spent[index]
        spent[index] += before - pool.budget
        heapq.heapreplace(queue, (spent[index] * (3 if index else 1), index))


def _expand(pool: sym.Pool, roots: list[sym.Value], order: Sequence[int], max_nodes: int) -> _Run:
    size = pool.sizes[0]
    states = _States()
    root_ids = np.array([states[root] for root in roots])
    children = []
    for position in order:
        current, states = states.remainders(), _States()
        max_nodes -= len(current)
        if max_nodes < 0:
            raise LimitError("the diagram passed its node limit")
        layer: list[int] = []
        memo: dict[sym.Expr, Sequence[sym.Value]] = {}
        for count, state in enumerate(current):
            layer += map(states.__getitem__, sym.cofactors(state, position, size, memo))
            pool.spend(2)
            if count % 4 == 0:
                yield
        children.append(np.array(layer, np.int32).reshape(-1, size))
    return Layers(order, root_ids, children, np.array([*map(_log_weight, states.remainders())]))


class _States(dict):
    """Numbers remainders as they appear, and dead ones -1.

    A remainder is a condition or a log weight, so True and 1.0 never meet.
    """

    def __missing__(self, state: sym.Value) -> int:
        if state is False or state == -math.inf:
            return -1
        self[state] = len(self)
        return len(self) - 1

    def remainders(self) -> list[sym.Value]:
        return list(self)


def _log_weight(state: sym.Value) -> float:
    if type(state) is float:
        return state
    chance = sym.probability(state)
    return math.log(chance) if chance > 0 else -math.inf


def _unshared_nodes(layers: Layers) -> int:
    """Count the nodes that only one of a few roots reaches."""
    marks: Array = np.zeros(len(layers.children[0]), np.int64)
    marks[layers.roots] = 1 << np.arange(len(layers.roots))
    count = 0
    for layer in layers.children:
        count += int(np.count_nonzero(marks & (marks - 1) == 0))
        node, label = np.nonzero(layer >= 0)
        below = np.zeros(layer.max(initial=-1) + 1, np.int64)
        np.bitwise_or.at(below, layer[node, label], marks[node])
        marks = below
    return count
