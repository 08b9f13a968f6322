"""The compiler's expansion, in bulk, for `f0(z0) + f1(z1) + ... == total`.

Here a remainder is just an integer: what the open positions must still add up to. It
lives only if it lies within their range and is a multiple of their common factor.
"""

import bisect
import itertools
import math
import operator
from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError

from .._transitions import Step, Transitions

_EDGES_PER_NODE = 16
"""Where labels are many, so many edges count as a node against the limit."""


def expand_equations(
    body: sym.Expr, totals: list[int], positions: Sequence[int], max_nodes: int
) -> Transitions:
    """Return the diagram of `body == total` for each of `totals`."""
    remainders = sorted(set(totals))
    roots = np.array([bisect.bisect_left(remainders, total) for total in totals])
    memo, key, steps = body.pool.memo, (_Column, body, len(positions)), []
    if key not in memo:
        memo[key] = _columns(body, positions)
    for column in memo[key]:
        max_nodes -= len(remainders)
        step, remainders = _step(column, remainders, max_nodes)
        max_nodes -= len(step.nodes) // _EDGES_PER_NODE
        steps.append(step)
    return Transitions(roots, steps, np.zeros(len(remainders)))


class _Column(NamedTuple):
    """One position. Remainders are kept divided by the factor that they all share.

    A label takes its amount from a remainder. What is left must be a multiple of `ratio`, and
    the quotient, which is the next remainder, must lie between `low` and `high`.
    """

    position: int
    amounts: list[int]
    ratio: int
    low: int
    high: int


def _columns(body: sym.Expr, positions: Sequence[int]) -> list[_Column]:
    terms = {position: (0, (0,) * body.pool.sizes[position]) for position in positions}
    terms |= {sym.variable_of(term): (weight, term.data) for term, weight in sym.terms_of(body)}
    order = sorted(positions, key=lambda position: abs(terms[position][0]))
    steps = [[weight * entry for entry in table] for weight, table in (terms[i] for i in order)]
    # What the positions after each one can contribute.
    later = [[0], *steps[:0:-1]]
    lows = list(itertools.accumulate(map(min, later)))[::-1]
    highs = list(itertools.accumulate(map(max, later)))[::-1]
    factors = list(itertools.accumulate((math.gcd(*step) for step in later), math.gcd))[::-1]
    columns, unit = [], 1
    for position, step, low, high, factor in zip(order, steps, lows, highs, factors, strict=True):
        factor = factor or unit
        amounts = [amount // unit for amount in step]
        columns.append(_Column(position, amounts, factor // unit, low // factor, high // factor))
        unit = factor
    return columns


def _step(column: _Column, remainders: list[int], max_nodes: int) -> tuple[Step, list[int]]:
    """Take each amount from the sorted remainders. Returns the edges and the next remainders.

    Remainders may be too big for NumPy, so each label is one pass of `map` over those it suits.
    """
    classes: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for node, (quotient, residue) in enumerate(map(divmod, remainders, repeat(column.ratio))):
        members, quotients = classes[residue]
        members.append(node)
        quotients.append(quotient)
    nodes, labels, children = array("i"), array("i"), array("i")
    ids: dict[int, int] = {}
    numbers = itertools.count()
    for label, amount in enumerate(column.amounts):
        shift, residue = divmod(amount, column.ratio)
        if residue not in classes:
            continue
        members, quotients = classes[residue]
        start = bisect.bisect_left(quotients, column.low + shift)
        stop = bisect.bisect_right(quotients, column.high + shift)
        rests = map(operator.sub, quotients[start:stop], repeat(shift))
        nodes.fromlist(members[start:stop])
        labels += array("i", [label]) * (stop - start)
        children.fromlist(list(map(ids.setdefault, rests, numbers)))
        if len(ids) + len(nodes) // _EDGES_PER_NODE > max_nodes:
            raise LimitError("the diagram passed its node limit")
    kept, ranks = sorted(ids), np.empty(len(children), np.int32)
    ranks[list(map(ids.__getitem__, kept))] = np.arange(len(kept))
    edges = np.array([nodes, labels, ranks[children]])
    edges = edges[:, edges[0].argsort(kind="stable")]
    return Step(column.position, len(remainders), *edges), kept
