"""Python's operators, on symbolic values and traced containers."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _strings
from ._containers import SET_OPERATORS, get_item
from ._operations import Operations
from ._state import SETS, Joined, Value
from ._types import NUMPY_SCALARS

Operator = Callable[[Any, Any], Any]

OPERATORS: dict[str, Operator] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow, "&": operator.and_,
    "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne,
    ">": operator.gt, ">=": operator.ge, "@": operator.matmul, "[]": operator.getitem,
}  # fmt: skip
FRACTION_OF_NUMPY = "a Fraction of numbers that may be NumPy's, which wrap"
_ALIKE_FOR_NUMPY = (*sym.COMPARISONS, operator.and_, operator.or_, operator.xor)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_LARGEST_FLOAT_BITS = 1000
"""An integer of more bits may overflow when it is turned into a float."""


def operate(ops: Operations, function: Operator, a: Value, b: Value) -> Value:
    """Apply a binary function of `operator`."""
    if function is operator.getitem:
        return get_item(ops, a, b)
    a, b = (ops.scalar(x) if type(x) in (sym.Expr, *NUMPY_SCALARS) else x for x in (a, b))
    if max(sym.kind_of(a), sym.kind_of(b)) < sym.Kind.OTHER:
        return _on_numbers(ops, function, a, b)
    if function in (operator.eq, operator.ne):
        return sym.ite(ops.equal(a, b), function is operator.eq, function is operator.ne)
    if function is operator.mod and any(isinstance(x, str) for x in _options(a)):
        return _strings.printed(ops, function, a, b)
    if function is operator.add and ops.is_text(a) and ops.is_text(b):
        return ops.join((a, b))
    kinds = ops.kind(a), ops.kind(b)
    result = _on_containers(ops, function, a, b, kinds) if any(kinds) else None
    return ops.lifted(function, a, b) if result is None else result


def _options(value: Value) -> Any:
    return [""] if type(value) is Joined else sym.values_of(value) or ()


def _on_numbers(ops: Operations, function: Operator, a: Value, b: Value) -> Value:
    if function not in _ALIKE_FOR_NUMPY:
        ops.check_not_numpy(a, b)
    if ops.uses_numpy and (_may_be_fraction(a) or _may_be_fraction(b)):
        raise UnsupportedError(FRACTION_OF_NUMPY)
    whole = [x for x in (a, b) if sym.kind_of(x) is sym.Kind.INT]
    through_floats = function is operator.truediv or sym.Kind.NUMBER in map(sym.kind_of, (a, b))
    if through_floats and any(_bits(x) > _LARGEST_FLOAT_BITS for x in whole):
        return ops.lifted(function, a, b)
    if function in (operator.pow, operator.lshift) and _bits(b) > 20:
        raise UnsupportedError("a power that grows without bound")
    value, fails = sym.binary(function, a, b)
    ops.unless(fails, ZeroDivisionError if function in _DIVISIONS else None)
    if function is operator.pow and sym.kind_of(value) is sym.Kind.OTHER and ops.uses_numpy:
        raise UnsupportedError("a root that NumPy may leave undefined")
    return ops.bounded(value)


def _may_be_fraction(value: Value) -> bool:
    if sym.kind_of(value) is not sym.Kind.NUMBER:
        return False
    return sym.applied(value, Fraction) is not None or Fraction in map(type, _options(value))


def _bits(value: Value) -> int:
    if sym.kind_of(value) is not sym.Kind.INT:
        return 0
    return max(end.bit_length() for end in sym.bounds(value))


def _on_containers(
    ops: Operations, function: Operator, a: Value, b: Value, kinds: tuple[Any, Any]
) -> Value | None:
    """Apply an operator item by item; None if it is not one that is modelled so."""
    if function is operator.mul and set(kinds) in ({list, None}, {tuple, None}):
        seq, times = (a, b) if kinds[0] else (b, a)
        times = ops.lifted(operator.index, ops.constant(times))
        items = ops.in_order(seq).items
        ops.pool.spend(max(times, 0) * len(items) // 8)
        return ops.build(kinds[0] or kinds[1], items * times)
    if kinds in ((list, list), (tuple, tuple)):
        if function is operator.add:
            return ops.build(kinds[0], ops.in_order(a).items + ops.in_order(b).items)
        if function in sym.COMPARISONS:
            return _compare_items(ops, function, ops.listed(a), ops.listed(b))
    if set(kinds) <= SETS and function in SET_OPERATORS:
        return SET_OPERATORS[function](ops, a, b)
    return None


def _compare_items(ops: Operations, function: Operator, first: list, second: list) -> Value:
    result = function(len(first), len(second))
    for x, y in reversed(list(zip(first, second, strict=False))):
        if (same := ops.equal(x, y)) is not True:
            result = sym.ite(same, result, ops.truth(operate(ops, function, x, y)))
    return result


def signed(ops: Operations, function: Callable[[Any], Any], value: Value) -> Value:
    """Return `-value` or `+value` for anything but an array."""
    value = ops.scalar(value)
    if sym.kind_of(value) is sym.Kind.OTHER:
        return ops.lifted(function, value)
    ops.check_not_numpy(value)
    return operate(ops, operator.mul, value, function(1))
