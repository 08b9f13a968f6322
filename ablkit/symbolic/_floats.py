"""Floats that stay close to a ratio of integers, as prices and their sums do.

Rounding makes nearly every partial sum of floats a number of its own, so remainders would not
merge. Beside such a value we keep the integer arithmetic that it stands for, and a bound on how
far it strays. Where no such error could carry it across the ends of a range, the integers decide.
The value itself stays exactly as the rules compute it.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from . import _arithmetic
from ._expr import Expr, Kind, Value, bounds, is_table, kind_of, zip_tables
from ._lifting import apply, lift, values_of
from ._linear import linear, scaled, split
from ._logic import ite, ite_op, within

_ROUNDING = 2.0**-50
"""Bounds the relative error of one operation, with the conversion of its operands."""

_DRIFT = 2.0**-48
"""A constant that is this close to a simple ratio, relative to its size, stands for it."""

_LARGEST_DENOMINATOR = 10**5
_LARGEST = 2**53


class _Near(NamedTuple):
    """A value lies within `error` of `numerator / denominator`."""

    numerator: Value
    denominator: int
    error: float

    @property
    def size(self) -> float:
        """A bound on the absolute value."""
        return max(map(abs, bounds(self.numerator))) / self.denominator + self.error

    def over(self, denominator: int) -> Value:
        """Return the numerator for a multiple of the denominator."""
        return scaled(self.numerator, denominator // self.denominator)


def binary(function: Callable[[Any, Any], Any], a: Value, b: Value) -> tuple[Value, Value]:
    """Apply a function of `operator`. Also return the condition under which it raises."""
    result, fails = _arithmetic.binary(function, a, b)
    if function in _OPERATIONS and type(result) is Expr and result.kind is Kind.NUMBER:
        _remember(result, _combined(function, _near(a), _near(b)))
    return result, fails


def summed(result: Value, items: Iterable[tuple[Value, Value]]) -> Value:
    """Declare that `result` adds up the values whose guards hold, in any order of rounding."""
    total: _Near | None = _Near(0, 1, 0.0)
    for guard, value in items:
        total = _combined(operator.add, total, _near(ite(guard, value, 0)))
    return _remember(result, total)


def rounded(value: Value, digits: int) -> Value | None:
    """Return `round(value, digits)`, if no error of its floats could tip that; or else None."""
    near = _near(value) if kind_of(value) is Kind.NUMBER and 0 <= digits <= 12 else None
    if near is None or type(near.numerator) is not Expr or is_table(value):
        return None
    body, scale, shift = split(scaled(near.numerator, 10**digits))
    common = math.gcd(scale, shift, near.denominator)
    parts = near.denominator // common
    if parts % 2 == 0 or 4 * parts * 10**digits * near.error > 1:  # There may be a tie.
        return None
    half_up = scaled(body, scale // common, shift // common + parts // 2)
    units = _arithmetic.binary(operator.floordiv, half_up, parts)[0]
    is_listed = values_of(value) is not None
    result = (
        lift(round, value, digits)[0] if is_listed else apply(round, (value, digits), Kind.NUMBER)
    )
    return _remember(result, _Near(units, 10**digits, _ROUNDING * (near.size + 1)))


def between(value: Value, lo: Any, hi: Any) -> Value:
    """Return the condition that `value` is a number from `lo` to `hi`, both exact."""
    if type(value) is Expr and value.kind is Kind.NUMBER and (near := _near(value)) is not None:
        error, units = Fraction(near.error), near.denominator
        widest, narrowest = (
            (math.ceil((lo - slack) * units), math.floor((hi + slack) * units))
            for slack in (error, -error)
        )
        if widest == narrowest:
            return within(near.numerator, *widest)
    return _arithmetic.between(value, lo, hi)


def _remember(value: Value, near: _Near | None) -> Value:
    if near is not None and type(value) is Expr and not is_table(value):
        value.pool.memo[_Near, value] = near
    return value


def _near(value: Value) -> _Near | None:
    if kind_of(value) <= Kind.INT:
        return _Near(value, 1, 0.0) if max(map(abs, bounds(value))) < _LARGEST else None
    if type(value) is not Expr:
        return _of_constant(value) if type(value) is float else None
    memo = value.pool.memo
    if (_Near, value) not in memo and value.kind is Kind.NUMBER:
        memo[_Near, value] = _of_choice(value)
    return memo.get((_Near, value))


@functools.lru_cache(maxsize=4096)
def _of_constant(value: float) -> _Near | None:
    if not abs(value) < _LARGEST:
        return None
    ratio, error = Fraction(value).limit_denominator(_LARGEST_DENOMINATOR), _DRIFT * abs(value)
    return (
        _Near(*ratio.as_integer_ratio(), error) if abs(Fraction(value) - ratio) <= error else None
    )


def _of_choice(value: Expr) -> _Near | None:
    """Put the entries of a table, or the branches of a choice, over one denominator."""
    if not is_table(value) and value.op is not ite_op:
        return None
    options = value.data if is_table(value) else value.args[1:]
    known = [near for near in map(_near, options) if near is not None]
    common = math.lcm(*(near.denominator for near in known))
    if len(known) < len(options) or common >= _LARGEST:
        return None
    numerators, error = [near.over(common) for near in known], max(near.error for near in known)
    if is_table(value):
        entries = dict(zip(options, numerators, strict=True))
        return _Near(zip_tables(entries.__getitem__, (value,)), common, error)
    return _Near(ite(value.args[0], *numerators), common, error)


def _combined(
    function: Callable[[Any, Any], Any], a: _Near | None, b: _Near | None
) -> _Near | None:
    if a is None or b is None:
        return None
    exact = _OPERATIONS[function](a, b)
    if exact is None or max(exact.denominator, exact.size) >= _LARGEST:
        return None
    return exact._replace(error=exact.error + _ROUNDING * (exact.size + a.size + b.size))


def _sum(a: _Near, b: _Near, sign: int = 1) -> _Near:
    common = math.lcm(a.denominator, b.denominator)
    return _Near(linear(((a.over(common), 1), (b.over(common), sign))), common, a.error + b.error)


def _product(a: _Near, b: _Near) -> _Near:
    numerator = _arithmetic.binary(operator.mul, a.numerator, b.numerator)[0]
    return _Near(numerator, a.denominator * b.denominator, a.error * b.size + b.error * a.size)


def _quotient(a: _Near, b: _Near) -> _Near | None:
    """Divide by a constant, which is to multiply by its reciprocal."""
    if type(b.numerator) is Expr or b.numerator == 0 or b.error > _DRIFT * b.size:
        return None
    inverse = Fraction(b.denominator, b.numerator)
    return _product(a, _Near(*inverse.as_integer_ratio(), 2 * _DRIFT * abs(inverse)))


_OPERATIONS: dict[Callable[[Any, Any], Any], Callable[[_Near, _Near], _Near | None]] = {
    operator.add: _sum,
    operator.sub: functools.partial(_sum, sign=-1),
    operator.mul: _product,
    operator.truediv: _quotient,
}
