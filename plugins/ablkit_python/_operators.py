"""Python's binary operators, on symbolic values and traced containers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._containers import get_item
from ._operations import Operations
from ._state import Joined, Value, is_plain

_ALIKE_FOR_NUMPY = (*sym.COMPARISONS, operator.and_, operator.or_, operator.xor)


def operate(ops: Operations, function: Callable[[Any, Any], Any], a: Value, b: Value) -> Value:
    """Apply a binary function of `operator`."""
    if ops.uses_numpy and function not in _ALIKE_FOR_NUMPY:
        ops.check_not_numpy(a, b)
    if is_plain(a) and is_plain(b):
        try:
            return ops.bounded(function(a, b))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            raise UnsupportedError("an exception is raised") from None
    if function is operator.getitem:
        return get_item(ops, a, b)
    if function in (operator.eq, operator.ne):
        return sym.ite(ops.equal(a, b), function is operator.eq, function is operator.ne)
    kinds = ops.kind(a), ops.kind(b)
    if kinds != (None, None):
        return _on_containers(ops, function, a, b, kinds)
    if (function is operator.add and Joined in (type(a), type(b))) or _adds_text(
        ops, function, a, b
    ):
        return ops.join((a, b))
    return ops.bounded(ops.checked(sym.binary(function, ops.scalar(a), ops.scalar(b))))


def _adds_text(ops: Operations, function: Callable[[Any, Any], Any], a: Value, b: Value) -> bool:
    both = function is operator.add and sym.kind_of(a) is sym.kind_of(b) is sym.Kind.OTHER
    return both and ops.is_text(ops.scalar(a)) and ops.is_text(ops.scalar(b))


def _on_containers(
    ops: Operations, function: Callable[[Any, Any], Any], a: Value, b: Value, kinds: tuple[Any, Any]
) -> Value:
    if function is operator.mul and set(kinds) in ({list, None}, {tuple, None}):
        seq, times = (a, b) if kinds[0] else (b, a)
        times = ops.lifted(operator.index, ops.constant(times))
        ops.machine.pool.spend(max(times, 0) // 8)
        return ops.build(kinds[0] or kinds[1], ops.in_order(seq).items * times)
    if kinds in ((list, list), (tuple, tuple)):
        if function is operator.add:
            return ops.build(kinds[0], ops.in_order(a).items + ops.in_order(b).items)
        if function in sym.COMPARISONS:
            first, second = ops.listed(a), ops.listed(b)
            result = function(len(first), len(second))
            for x, y in reversed(list(zip(first, second, strict=False))):
                result = sym.ite(ops.equal(x, y), result, operate(ops, function, x, y))
            return result
    if kinds == (set, set):
        if function in (operator.le, operator.ge):
            return ops.subset(a, b) if function is operator.le else ops.subset(b, a)
        if function is operator.or_:
            return ops.build(set, ops.iterate(a).items + ops.iterate(b).items)
        if function in (operator.and_, operator.sub):
            keep = function is operator.and_
            tests = [(g, sym.equal(ops.contains(b, x), keep), x) for g, x in ops.iterate(a).items]
            return ops.build(set, [(sym.and_(g, test), x) for g, test, x in tests])
    return ops.lifted(function, a, b)
