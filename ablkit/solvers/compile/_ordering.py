"""Candidate variable orders, read off the shape of an expression."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from ablkit import symbolic as sym


def candidate_orders(roots: Sequence[sym.Value], positions: Sequence[int]) -> list[tuple[int, ...]]:
    """List orders worth trying, the likeliest first.

    They are: as written; by rising place value, which lets a modulus prune; by first
    use, which keeps positions that interact together; and the reverses.
    """
    nodes = list(_walk(roots))
    used = [sym.variable_of(node) for node in nodes if sym.is_table(node)]
    place = dict.fromkeys(positions, 0)
    first_use = [i for i in dict.fromkeys([*used, *positions]) if i in place]
    for node in nodes:
        for term, weight in sym.terms_of(node):
            if term is not node and (variable := sym.variable_of(term)) in place:
                place[variable] = max(place[variable], abs(weight))
    written = list(positions)
    by_place = sorted(first_use, key=place.__getitem__)
    orders = [written, first_use, written[::-1], first_use[::-1]]
    if max(place.values()) > 10 * len(place):
        orders = [by_place, by_place[::-1], *orders]
    return list(dict.fromkeys(map(tuple, orders)))


def choices_due(roots: Sequence[sym.Value], order: Sequence[int]) -> list[int]:
    """Return for each position of an order the random choices to sum out after it, as a mask.

    A choice is due once the positions are fixed of some expression in which it first meets any.
    """
    positions = sum(1 << position for position in order)
    fixed = list(itertools.accumulate(1 << position for position in order))
    due = [0] * len(order)
    for node in _walk(roots):
        if own := node.support & positions:
            for arg in node.args:
                if type(arg) is sym.Expr and not arg.support & positions:
                    depth = bisect.bisect(fixed, False, key=lambda mask: own & mask == own)
                    due[depth] |= arg.support
    return due


def _walk(roots: Sequence[sym.Value]) -> Iterator[sym.Expr]:
    seen = set()
    stack = list(roots[::-1])
    while stack:
        node = stack.pop()
        if type(node) is sym.Expr and node not in seen:
            seen.add(node)
            yield node
            stack += node.args[::-1]
