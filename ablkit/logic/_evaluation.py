"""Arithmetic expressions on symbolic numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._database import Database, Functor, Operation
from ._terms import Bindings, Struct, Term, Var, walk


def on_integers(operation: Operation) -> Operation:
    """Limit an operation to integers, leaving the rest to the engine."""
    return lambda *args: (
        operation(*args) if all(sym.kind_of(x) is sym.Kind.INT for x in args) else None
    )


def _operator(function: Callable[[Any, Any], Any]) -> Operation:
    return partial(sym.binary, function)


_SHARED: dict[Functor, Operation] = {
    ("+", 2): _operator(operator.add),
    ("-", 2): _operator(operator.sub),
    ("*", 2): _operator(operator.mul),
    ("-", 1): partial(sym.binary, operator.mul, -1),
    ("+", 1): lambda x: (x, False),
    ("abs", 1): sym.absolute,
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
_FAST = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def evaluate(term: Term, env: Bindings, database: Database, failures: list[sym.Value]) -> sym.Value:
    """Return the value of an expression, and add to `failures` when it raises."""
    term = walk(term, env)
    if type(term) is int or sym.kind_of(term) < sym.Kind.OTHER:
        return term
    if type(term) is Var:
        raise UnsupportedError("an error is raised")
    outcome: tuple[sym.Value, sym.Value] | None
    if type(term) is sym.Expr:
        outcome = sym.lift(_number, term)
    elif type(term) is not Struct:
        outcome = sym.lift(database.compute, term)
    else:
        args = [evaluate(arg, env, database, failures) for arg in term.args]
        if term.name in _FAST and len(args) == 2 and type(args[0]) is type(args[1]) is int:
            return _FAST[term.name](*args)
        key = term.name, len(args)
        operation = database.operations.get(key) or _SHARED.get(key)
        outcome = None if operation is None else operation(*args)
        outcome = outcome or sym.lift(partial(database.compute, term.name), *args)
    if outcome[1] is True:
        raise UnsupportedError("an error is raised")
    failures.append(outcome[1])
    value = outcome[0]
    return value.numerator if type(value) is Fraction and value.denominator == 1 else value


def _number(value: Any) -> Any:
    if type(value) not in (int, float, Fraction):
        raise TypeError
    return value
