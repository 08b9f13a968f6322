"""SWI-Prolog's arithmetic under its default flags, on symbolic numbers."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from ablkit import symbolic as sym
from ablkit.logic import RING, Functor, Operation, on_integers

# Larger powers are left to the engine, which bounds their size.
_MAX_EXPONENT = 4096
# Floats hold every integer up to this.
_MAX_EXACT = 2**53


def _divide(a: Any, b: Any) -> Any:
    if float in (type(a), type(b)) or (a.denominator == b.denominator == 1 and a % b):
        return float(a) / float(b)
    quotient = Fraction(a, b)
    return quotient.numerator if quotient.denominator == 1 else quotient


def _numeric(function: Callable[..., Any]) -> Callable[..., tuple[sym.Value, sym.Value]]:
    """Model a function that raises only on a second argument of zero."""

    def operation(*args: sym.Value) -> tuple[sym.Value, sym.Value]:
        if sym.combinations(args) is not None:
            return sym.lift(function, *args)
        by_zero = len(args) == 2 and sym.equal(args[1], 0)
        return sym.apply(sym.total(function), args, sym.Kind.NUMBER), by_zero

    return operation


def _truncating(a: sym.Value, b: sym.Value) -> tuple[sym.Value, sym.Value]:
    down, fails = sym.binary(operator.floordiv, a, b)
    if fails is True:
        return down, fails
    signs = [sym.binary(operator.ge, x, 0)[0] for x in (a, b)]
    up = sym.scaled(sym.binary(operator.floordiv, sym.scaled(a, -1), b)[0], -1)
    return sym.ite(sym.equal(*signs), down, up), fails


def _remainder(a: sym.Value, b: sym.Value) -> tuple[sym.Value, sym.Value]:
    size, positive = sym.absolute(b)[0], sym.binary(operator.ge, a, 0)[0]
    rest, fails = sym.binary(operator.mod, a, size)
    if fails is True:
        return rest, fails
    negated = sym.binary(operator.mod, sym.scaled(a, -1), size)[0]
    return sym.ite(positive, rest, sym.scaled(negated, -1)), fails


def _power(a: sym.Value, b: sym.Value) -> tuple[sym.Value, sym.Value] | None:
    least, greatest = sym.bounds(b)
    return sym.binary(operator.pow, a, b) if least >= 0 and greatest <= _MAX_EXPONENT else None


def _round(x: Any) -> int:
    return int(math.copysign(1, x)) * math.floor(abs(Fraction(x)) + Fraction(1, 2))


def _finite(operation: Operation) -> Operation:
    """Leave infinite results to the engine, which mostly raises where Python does not."""

    def checked(*args: sym.Value) -> tuple[sym.Value, sym.Value] | None:
        outcome = operation(*args)
        values = (outcome and sym.values_of(outcome[0])) or ()
        return None if any(type(x) is float and not math.isfinite(x) for x in values) else outcome

    return checked


def _to_integer(function: Callable[[Any], int]) -> Operation:
    rounding = _numeric(function)
    return lambda x: (x, False) if sym.kind_of(x) is sym.Kind.INT else rounding(x)


def may_round(a: sym.Value, b: sym.Value) -> bool:
    """Tell whether a comparison may be between a float and a number that no float equals."""
    return (_may_be_float(a) and not _fits_a_float(b)) or (
        _may_be_float(b) and not _fits_a_float(a)
    )


def _may_be_float(value: sym.Value) -> bool:
    if sym.kind_of(value) is sym.Kind.INT or sym.applied(value, Fraction):
        return False
    values = sym.values_of(value)
    return values is None or float in map(type, values)


def _fits_a_float(value: sym.Value) -> bool:
    values = sym.bounds(value) if sym.kind_of(value) is sym.Kind.INT else sym.values_of(value)
    return values is not None and all(
        type(x) is float or (type(x) is int and abs(x) <= _MAX_EXACT) for x in values
    )


@functools.cache
def after_rounding(function: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """Return a comparison that turns both numbers into floats if one is."""

    def compare(a: Any, b: Any) -> bool:
        if float in (type(a), type(b)) and max(abs(a), abs(b)) <= sys.float_info.max:
            return function(float(a), float(b))
        return function(a, b)

    return compare


OPERATIONS: dict[Functor, Operation] = {
    **{key: _finite(operation) for key, operation in RING.items()},
    ("/", 2): _finite(_numeric(_divide)),
    ("//", 2): on_integers(_truncating),
    ("rem", 2): on_integers(_remainder),
    ("rdiv", 2): on_integers(sym.fraction),
    ("**", 2): on_integers(_power),
    ("^", 2): on_integers(_power),
    ("float", 1): _finite(_numeric(float)),
    ("truncate", 1): _to_integer(math.trunc),
    ("floor", 1): _to_integer(math.floor),
    ("ceiling", 1): _to_integer(math.ceil),
    ("round", 1): _to_integer(_round),
    ("integer", 1): _to_integer(_round),
}
