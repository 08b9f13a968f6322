"""Sequences whose items are each present under a guard, such as a filtered list."""

import itertools
import operator
from collections.abc import Sequence

from ablkit.exceptions import UnsupportedError

from ._arithmetic import binary, rank
from ._expr import Expr, Kind, Value, bounds, kind_of
from ._lifting import equal
from ._linear import linear
from ._logic import all_, and_, ite, within

Item = tuple[Value, Value]
"""A guard and a value."""


def count(items: Sequence[Item]) -> Value:
    """Return how many items are present."""
    return linear((guard, 1) for guard, _ in items)


def slots(items: Sequence[Item]) -> list[list[Item]]:
    """For each index of the packed sequence, list the items that may land there."""
    found: list[list[Item]] = [[] for _ in items]
    before: Value = 0
    for guard, value in items:
        lo, hi = (before.lo, before.hi) if type(before) is Expr else (before, before)
        for index in range(max(lo, 0), min(hi, len(items) - 1) + 1):
            lands = and_(guard, within(before, index, index))
            if lands is not False:
                found[index].append((lands, value))
        before = linear(((before, 1), (guard, 1)))
    return [cases for cases in found if cases]


def padded(items: Sequence[Item], high: bool) -> list[Value]:
    """Return integers, with one that sorts last (or first) for each absent item."""
    ends = [end for _, value in items for end in bounds(value)]
    filler = max(ends) if high else min(ends)
    return [ite(guard, value, filler) for guard, value in items]


def sort(values: Sequence[Value]) -> list[Value]:
    """Return integers in ascending order."""
    if any(kind_of(value) is not Kind.INT for value in values):
        raise UnsupportedError("sorting values that are not all integers")
    result = [rank(values, index) for index in range(len(values))]
    for value in values:
        if type(value) is Expr:
            value.pool.memo[sort, tuple(result)] = tuple(values)
            break
    return result


def equal_if_sorted(first: Sequence[Value], second: Sequence[Value]) -> Value | None:
    """Compare a result of `sort` with its input or with constants, in a form that prunes.

    Returns None for any other pair of sequences.
    """
    for result, other in ((first, second), (second, first)):
        pool = next((value.pool for value in result if type(value) is Expr), None)
        if pool is None or any(kind_of(value) is not Kind.INT for value in (*result, *other)):
            continue
        values = pool.memo.get((sort, tuple(result)))
        if values == tuple(other):
            return all_(binary(operator.le, a, b)[0] for a, b in itertools.pairwise(other))
        if values is not None and all(type(value) is int for value in other):
            if list(other) != sorted(other) or len(other) != len(values):
                return False
            counts = [(k, linear((equal(value, k), 1) for value in values)) for k in set(other)]
            return all_(equal(found, other.count(k)) for k, found in counts)
    return None
