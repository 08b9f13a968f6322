"""Python's arithmetic on symbolic numbers.

Integers stay in linear normal form, and rationals as an integer over a constant, so
comparisons on both prune. Anything else is listed if small and deferred if not.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from ._expr import Expr, Kind, Value, bounds, is_table, kind_of, on_one_variable, zip_tables
from ._lifting import applied, apply, combinations, equal, lift
from ._linear import linear, scaled, split, terms_of
from ._logic import ite, ite_op, mod, not_, parity, within

COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_RING = (operator.add, operator.sub, operator.mul)


def binary(function: Callable[[Any, Any], Any], a: Value, b: Value) -> tuple[Value, Value]:
    """Apply a function of `operator`. Also return the condition under which it raises."""
    if Expr not in (type(a), type(b)) or on_one_variable((a, b)):
        return lift(function, a, b)
    kind = max(kind_of(a), kind_of(b))
    if function in (operator.eq, operator.ne) and kind > Kind.INT and not _ratios(a, b):
        result = equal(a, b)
        return result if function is operator.eq else not_(result), False
    if kind is Kind.OTHER:
        return lift(function, a, b)
    result = _integer(function, a, b) if kind <= Kind.INT else _rational(function, a, b)
    if result is None:
        known = function in COMPARISONS or function in _RING or function in _DIVISIONS
        if not known or combinations((a, b), 1024) is not None:
            return lift(function, a, b)
        result = apply(
            total(function), (a, b), Kind.BOOL if function in COMPARISONS else Kind.NUMBER
        )
    return result, equal(b, 0) if function in _DIVISIONS else False


@functools.cache
def total(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a numeric function return 0 where it would raise."""

    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except ArithmeticError:
            return 0

    return call


def _integer(function: Callable[[Any, Any], Any], a: Value, b: Value) -> Value | None:
    if function is operator.add or function is operator.sub:
        return linear(((a, 1), (b, 1 if function is operator.add else -1)))
    if function is operator.mul:
        return _product(a, b)
    if function in COMPARISONS:
        return _sign_test(function, linear(((a, 1), (b, -1))))
    if function is operator.floordiv or function is operator.mod:
        return _division(function, a, b)
    if function in (operator.and_, operator.or_, operator.xor):
        return _bitwise(function, a, b)
    if type(b) is int and 0 <= b <= 4096:
        if function is operator.lshift:
            return scaled(a, 1 << b)
        if function is operator.rshift:
            return _division(operator.floordiv, a, 1 << b)
        if function is operator.pow and b <= 8:
            return functools.reduce(_product, [a] * b, 1)
    return None


def _sign_test(function: Callable[[Any, Any], Any], difference: Value) -> Value:
    lo, hi = bounds(difference)
    if function is operator.ne:
        return not_(within(difference, 0, 0))
    if not function(-1, 0):
        lo = 0 if function(0, 0) else 1
    if not function(1, 0):
        hi = 0 if function(0, 0) else -1
    return within(difference, lo, hi)


def _product(a: Value, b: Value) -> Value:
    if type(a) is not Expr or type(b) is not Expr:
        return scaled(b, int(a)) if type(a) is not Expr else scaled(a, int(b))
    if on_one_variable((a, b)):
        return zip_tables(operator.mul, (a, b))
    corners = [x * y for x in bounds(a) for y in bounds(b)]
    args = tuple(sorted((a, b), key=lambda arg: arg.serial))
    return a.pool.node(_product_op, args, None, Kind.INT, min(corners), max(corners))


def _product_op(node: Expr, args: Sequence[Value]) -> Value:
    return _product(*args)


def _division(function: Callable[[Any, Any], Any], a: Value, b: Value) -> Value:
    """Return `a // b` or `a % b`, and 0 where `b` is 0."""
    if Expr not in (type(a), type(b)) or on_one_variable((a, b)):
        return apply(total(function), (a, b), Kind.INT)
    if type(b) is Expr:
        reach = max(map(abs, bounds(b if function is operator.mod else a)))
        lo = 0 if min(bounds(a)[0], b.lo) >= 0 else -reach
        hi = reach - 1 if function is operator.mod and b.lo >= 0 else reach
        return b.pool.node(_division_op, (a, b), function, Kind.INT, lo, max(hi, 0))
    if b == 0:
        return 0
    if b < 0:
        flipped = _division(function, scaled(a, -1), -b)
        return scaled(flipped, -1) if function is operator.mod else flipped
    return mod(a, int(b)) if function is operator.mod else _quotient(a, int(b))


def _quotient(a: Expr, divisor: int) -> Value:
    """Return `a // divisor`, with multiples of the divisor taken outside."""
    if a.lo // divisor == a.hi // divisor:
        return a.lo // divisor
    body, scale, shift = split(a)
    pairs = [(term, weight * scale) for term, weight in terms_of(body)]
    whole = linear(((t, w // divisor) for t, w in pairs if w % divisor == 0), shift // divisor)
    rest = linear((pair for pair in pairs if pair[1] % divisor), shift % divisor)
    if type(rest) is Expr and not is_table(rest):
        body, scale, shift = split(rest)
        factor = math.gcd(scale, divisor)
        rest, divisor = scaled(body, scale // factor, shift // factor), divisor // factor
    lo, hi = (end // divisor for end in bounds(rest))
    part: Value
    if lo == hi:
        part = lo
    elif is_table(rest):
        part = zip_tables(operator.floordiv, (rest, divisor))
    else:
        part = a.pool.node(_division_op, (rest, divisor), operator.floordiv, Kind.INT, lo, hi)
    return linear(((whole, 1), (part, 1)))


def _division_op(node: Expr, args: Sequence[Value]) -> Value:
    return _division(node.data, *args)


def _bitwise(function: Callable[[Any, Any], Any], a: Value, b: Value) -> Value | None:
    if kind_of(a) is kind_of(b) is Kind.BOOL:
        if function is operator.xor:
            return within(parity(a, b), 1, 1)
        return ite(a, b, False) if function is operator.and_ else ite(a, True, b)
    if function is operator.and_ and type(b) is int and b >= 0 and b & (b + 1) == 0:
        return mod(scaled(a, 1), b + 1)
    ends = (*bounds(a), *bounds(b))
    if function is operator.xor and set(ends) <= {0, 1}:
        return parity(a, b)
    top = 1 << max(end.bit_length() for end in ends)
    return apply(function, (scaled(a, 1), scaled(b, 1)), Kind.INT, -top * (min(ends) < 0), top - 1)


def _as_ratio(value: Value) -> tuple[Value, int] | None:
    """Return an integer and a constant denominator, if `value` is exactly rational."""
    if kind_of(value) <= Kind.INT:
        return value, 1
    if type(value) is Fraction:
        return value.numerator, value.denominator
    if is_table(value) and all(type(x) is Fraction for x in value.data):
        denominator = math.lcm(*(x.denominator for x in value.data))
        return zip_tables(lambda x: int(x * denominator), (value,)), denominator
    args = applied(value, Fraction)
    return None if args is None else (args[0], args[1])


def _ratios(a: Value, b: Value) -> tuple[Value, int, Value, int] | None:
    left, right = _as_ratio(a), _as_ratio(b)
    return None if left is None or right is None else (*left, *right)


def _rational(function: Callable[[Any, Any], Any], a: Value, b: Value) -> Value | None:
    ratios = _ratios(a, b)
    if ratios is None:
        return None
    x, p, y, q = ratios
    if function is operator.mul:
        return fraction(_product(x, y), p * q)[0]
    if function is operator.truediv:
        return fraction(scaled(x, q), scaled(y, p))[0]
    common = math.lcm(p, q)
    if function in COMPARISONS or function in _RING:
        result = _integer(function, scaled(x, common // p), scaled(y, common // q))
        return result if function in COMPARISONS else fraction(result, common)[0]
    return None


def fraction(numerator: Value, denominator: Value = 1) -> tuple[Value, Value]:
    """Return `Fraction(numerator, denominator)`, and the condition under which it raises."""
    if max(kind_of(numerator), kind_of(denominator)) > Kind.INT:
        if type(denominator) is int and denominator == 1:
            return lift(Fraction, numerator)
        return lift(Fraction, numerator, denominator)
    if type(denominator) is Expr or denominator == 0:
        return apply(total(Fraction), (numerator, denominator), Kind.NUMBER), equal(denominator, 0)
    sign = 1 if denominator > 0 else -1
    return apply(Fraction, (scaled(numerator, sign), sign * denominator), Kind.NUMBER), False


def absolute(value: Value) -> tuple[Value, Value]:
    """Return `abs(value)`, and the condition under which it raises."""
    if type(value) is not Expr or is_table(value) or value.kind is Kind.OTHER:
        return lift(abs, value)
    if value.kind is Kind.NUMBER:
        return apply(abs, (value,), Kind.NUMBER), False
    if value.lo >= 0 or value.hi <= 0:
        return scaled(value, 1 if value.lo >= 0 else -1), False
    return value.pool.node(
        _absolute_op, (value,), None, Kind.INT, 0, max(-value.lo, value.hi)
    ), False


def _absolute_op(node: Expr, args: Sequence[Value]) -> Value:
    return absolute(args[0])[0]


def rank(items: Sequence[Value], index: int) -> Value:
    """Return `sorted(items)[index]` for integers: 0 is the least, -1 the greatest."""
    index %= len(items)
    fixed = sorted(item for item in items if type(item) is not Expr)
    free = [item for item in items if type(item) is Expr]
    if not free or on_one_variable(free):
        return apply(lambda *row: sorted(row)[index], items, Kind.INT)
    # A constant that lies too far to one side to be the answer only shifts the index.
    low = max(0, index - len(free))
    fixed, index = fixed[low : index + 1], index - low
    args = (*fixed, *sorted(free, key=lambda item: item.serial))
    lo, hi = (sorted(ends)[index] for ends in zip(*map(bounds, args), strict=True))
    return lo if lo == hi else free[0].pool.node(_rank_op, args, index, Kind.INT, lo, hi)


def _rank_op(node: Expr, args: Sequence[Value]) -> Value:
    return rank(args, node.data)


def between(value: Value, lo: Any, hi: Any) -> Value:
    """Return the condition that `value` is a number from `lo` to `hi`, both exact."""
    ratio = _as_ratio(value)
    if ratio is not None:
        return within(ratio[0], math.ceil(lo * ratio[1]), math.floor(hi * ratio[1]))
    if type(value) is Expr and value.op is ite_op:
        test, then, otherwise = value.args
        return ite(test, between(then, lo, hi), between(otherwise, lo, hi))
    if combinations((value,)) is None:
        return apply(_is_between, (value, lo, hi), Kind.BOOL)
    return lift(_is_between, value, lo, hi)[0]


def _is_between(value: Any, lo: Any, hi: Any) -> bool:
    return isinstance(value, int | float | Fraction) and lo <= value <= hi
