"""Arithmetic expressions on symbolic numbers."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._database import Database, Functor, Operation
from ._terms import Bindings, Struct, Term, reduced, walk


def on_integers(operation: Operation) -> Operation:
    """Limit an operation to integers, leaving the rest to the engine."""
    return lambda *args: (
        operation(*args) if all(sym.kind_of(x) is sym.Kind.INT for x in args) else None
    )


def _operator(function: Callable[[Any, Any], Any]) -> Operation:
    return partial(sym.binary, function)


RING: dict[Functor, Operation] = {
    ("+", 2): _operator(operator.add),
    ("-", 2): _operator(operator.sub),
    ("*", 2): _operator(operator.mul),
    ("-", 1): partial(sym.binary, operator.mul, -1),
    ("+", 1): lambda x: (x, False),
    ("abs", 1): sym.absolute,
}
"""Python's own arithmetic, which an engine's `operations` may extend to all numbers."""

# What holds in every dialect, whatever its flags.
_ON_INTEGERS: dict[Functor, Operation] = {
    **{key: on_integers(operation) for key, operation in RING.items()},
    ("min", 2): on_integers(lambda a, b: (sym.rank((a, b), 0), False)),
    ("max", 2): on_integers(lambda a, b: (sym.rank((a, b), 1), False)),
    ("mod", 2): on_integers(_operator(operator.mod)),
    ("div", 2): on_integers(_operator(operator.floordiv)),
    ("/\\", 2): on_integers(_operator(operator.and_)),
    ("\\/", 2): on_integers(_operator(operator.or_)),
    ("xor", 2): on_integers(_operator(operator.xor)),
    (">>", 2): on_integers(_operator(operator.rshift)),
    ("<<", 2): on_integers(_operator(operator.lshift)),
}
# One step on larger integers takes longer than the work limit allows for.
_MAX_BITS = 1 << 16
_FAST = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class Failure(NamedTuple):
    """A condition under which a function may raise, with its name and arguments."""

    condition: sym.Value
    name: str = ""
    args: tuple[sym.Value, ...] = ()


def evaluate(term: Term, env: Bindings, database: Database, failures: list[Failure]) -> sym.Value:
    """Return the value of an expression, which is arbitrary under the `failures` that it adds."""
    term = walk(term, env)
    if type(term) is int or sym.kind_of(term) < sym.Kind.OTHER:
        return term
    name = ""
    args: tuple[sym.Value, ...] = ()
    if type(term) is Struct and term.args:
        name = term.name
        args = tuple([evaluate(arg, env, database, failures) for arg in term.args])
        if any(map(_is_huge, args)):
            raise UnsupportedError("arithmetic on huge integers")
        if name in _FAST and len(args) == 2 and type(args[0]) is type(args[1]) is int:
            return _FAST[name](*args)
        value, fails = _apply(database, name, args)
    elif type(term) is sym.Expr:
        value, fails = sym.lift(_number, term)
    elif type(term) is str:
        value, fails = sym.lift(database.compute, term)
    else:
        value, fails = 0, True
    if fails is not False:
        failures.append(Failure(fails, name, args))
    return 0 if fails is True else reduced(value)


def _apply(
    database: Database, name: str, args: tuple[sym.Value, ...]
) -> tuple[sym.Value, sym.Value]:
    key = name, len(args)
    for operations in (_ON_INTEGERS, database.operations):
        if key in operations and (outcome := operations[key](*args)) is not None:
            return outcome
    return sym.lift(partial(database.compute, name), *args)


def _is_huge(value: sym.Value) -> bool:
    if type(value) is sym.Expr:
        return max(value.hi, -value.lo).bit_length() > _MAX_BITS
    return type(value) is not float and value.numerator.bit_length() > _MAX_BITS


def _number(value: Any) -> Any:
    if type(value) not in (int, float, Fraction):
        raise TypeError
    return value
