"""Any pure function, applied to symbolic values that take few values."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ablkit.exceptions import LimitError, UnsupportedError

from ._expr import (
    MAX_VALUES,
    Expr,
    Kind,
    Value,
    describe,
    distinct,
    identity,
    is_table,
    kind_of,
    on_one_variable,
    pick_op,
    variable_of,
    zip_tables,
)
from ._linear import linear, split
from ._logic import and_, any_, conjuncts, ite, ite_op, not_, within

_FAILED = object()


def values_of(value: Value) -> Sequence[Any] | None:
    """List every value that `value` may take, and perhaps more; None if too many."""
    if type(value) is not Expr:
        return (value,)
    memo, key = value.pool.memo, (values_of, value)
    if key not in memo:
        memo[key] = _list_values(value)
    return memo[key]


def _list_values(value: Expr) -> Sequence[Any] | None:
    if is_table(value):
        return distinct(value.data)
    if value.op is _apply_op and isinstance(value.data, _Lookup):
        return value.data.values
    if value.kind is Kind.BOOL:
        return False, True
    if value.kind is Kind.INT:
        step = abs(split(value)[1])
        few = (value.hi - value.lo) // step < MAX_VALUES
        return range(value.lo, value.hi + 1, step) if few else None
    if value.op in (ite_op, pick_op):
        options = [values for values in map(values_of, value.args[1:]) if values is not None]
        if len(options) == len(value.args) - 1:
            listed = distinct(itertools.chain.from_iterable(options))
            return listed if len(listed) <= MAX_VALUES else None
    return None


def combinations(args: Sequence[Value], limit: int = MAX_VALUES) -> list[tuple] | None:
    """List the joint values of `args`; None if there are more than `limit`."""
    if on_one_variable(args):
        columns = [arg.data if type(arg) is Expr else itertools.repeat(arg) for arg in args]
        return list(zip(*columns, strict=False))
    listed = [values for values in map(values_of, args) if values is not None]
    if len(listed) < len(args) or math.prod(map(len, listed)) > limit:
        return None
    return list(itertools.product(*listed))


def lift(function: Callable[..., Any], *args: Value) -> tuple[Value, Value]:
    """Return `function(*args)`, and the condition under which it raises.

    Raises `UnsupportedError` if the arguments take too many values.
    """
    symbolic = [arg for arg in args if type(arg) is Expr]
    if len(symbolic) == 1 and symbolic[0].op is _apply_op and len(symbolic[0].args) == 1:
        inner = symbolic[0]
        if isinstance(inner.data, _Lookup):
            return lift(
                lambda x: function(*[inner.data(x) if arg is inner else arg for arg in args]),
                inner.args[0],
            )
    rows = combinations(args)
    if rows is None:
        raise UnsupportedError("an operation on values with too many combinations")
    results = [_attempt(function, row) for row in rows]
    failures = [result is _FAILED for result in results]
    filler = next((result for result in results if result is not _FAILED), None)
    results = [filler if result is _FAILED else result for result in results]
    if not symbolic:
        return results[0], failures[0]
    symbolic[0].pool.spend(len(rows))
    return tabulated(args, rows, results), tabulated(args, rows, failures)


def _attempt(function: Callable[..., Any], row: tuple) -> Any:
    try:
        return function(*row)
    except LimitError, UnsupportedError:
        raise
    except Exception:
        return _FAILED


def tabulated(args: Sequence[Value], rows: list[tuple], results: list[Any]) -> Value:
    """Return the function of `args` that has `results` at `combinations(args)`."""
    values = distinct(results)
    if len(values) == 1:
        return values[0]
    where = [i for i, arg in enumerate(args) if type(arg) is Expr]
    first = args[where[0]]
    if on_one_variable(args):
        return first.pool.table(variable_of(first), results)
    if len(where) == 1 and first.kind <= Kind.INT:
        simple = _simple_shape(first, [row[where[0]] for row in rows], results)
        if simple is not None:
            return simple
    if len(where) == 1 and first.op is ite_op:
        inputs = [row[where[0]] for row in rows]
        if all(map(same, inputs, results)):
            return first
        if len(rows) == 2:  # A choice stays one, so that its test can be seen.
            return ite(equal(first, inputs[0], same), *results)
    keys = [identity(tuple([row[i] for i in where])) for row in rows]
    key = (_Lookup, tuple(keys), identity(tuple(results)))
    lookup = first.pool.memo.get(key)
    if lookup is None:
        lookup = first.pool.memo[key] = _Lookup(dict(zip(keys, results, strict=True)), values)
    return apply(lookup, [args[i] for i in where], *describe(values))


def _simple_shape(arg: Expr, inputs: list[int], results: list[Any]) -> Value | None:
    """Recognise a function of one integer that is a range test or a straight line."""
    kind = describe(results)[0]
    if kind is Kind.BOOL:
        for truth in (True, False):
            hits = [x for x, result in zip(inputs, results, strict=True) if result is truth]
            lo, hi = min(hits), max(hits)
            if sum(lo <= x <= hi for x in inputs) == len(hits):
                inside = within(arg, int(lo), int(hi))
                return inside if truth else not_(inside)
    elif kind is Kind.INT:
        slope = (results[1] - results[0]) // (inputs[1] - inputs[0])
        shift = results[0] - slope * inputs[0]
        if all(slope * x + shift == y for x, y in zip(inputs, results, strict=True)):
            return linear(((arg, slope),), shift)
    return None


class _Lookup:
    """A function given by a table of its results."""

    def __init__(self, results: dict[Hashable, Any], values: tuple[Any, ...]) -> None:
        self.results, self.values = results, values

    def __call__(self, *args: Any) -> Any:
        return self.results.get(identity(args), self.values[0])


def apply(
    function: Callable[..., Any], args: Sequence[Value], kind: Kind, lo: int = 0, hi: int = 1
) -> Value:
    """Defer a total function until its arguments are known."""
    for arg in args:
        if type(arg) is Expr:
            if on_one_variable(args):
                return zip_tables(function, args)
            return arg.pool.node(_apply_op, tuple(args), function, kind, lo, hi)
    return function(*args)


def _apply_op(node: Expr, args: Sequence[Value]) -> Value:
    return apply(node.data, args, node.kind, node.lo, node.hi)


def applied(value: Value, function: Callable[..., Any]) -> tuple[Value, ...] | None:
    """Return the arguments if `value` is a deferred call of `function`."""
    deferred = type(value) is Expr and value.op is _apply_op and value.data is function
    return value.args if deferred else None


def text(pieces: Sequence[Value]) -> Value:
    """Concatenate strings that take few values each, however many they take together."""
    return apply(_concatenate, pieces, Kind.OTHER)


def _concatenate(*pieces: str) -> str:
    return "".join(pieces)


def _spell(pieces: Sequence[Value], word: Any) -> Value:
    """Return the condition that strings concatenate to a constant."""
    if not isinstance(word, str):
        return False
    ends: dict[int, Value] = {0: True}
    for piece in pieces:
        ways = defaultdict(list)
        for (start, before), (guard, part) in itertools.product(ends.items(), cases_of(piece)):
            if word.startswith(part, start):
                ways[start + len(part)].append(and_(before, guard))
        ends = {end: any_(conditions) for end, conditions in ways.items()}
    return ends.get(len(word), False)


def equal(first: Value, second: Value, test: Callable[[Any, Any], bool] = operator.eq) -> Value:
    """Return the condition that two scalars are equal by a total, symmetric `test`."""
    if type(first) is not Expr:
        first, second = second, first
        if type(first) is not Expr:
            return bool(test(first, second))
    if kind_of(first) is kind_of(second) is Kind.INT:
        if type(second) is int:
            return within(first, second, second)
        return within(linear(((first, 1), (second, -1))), 0, 0)
    if type(second) is Expr:
        if first is second and first.kind is not Kind.NUMBER:
            return True
        if first.kind is second.kind is Kind.BOOL:
            return ite(first, second, not_(second))
        return apply(test, sorted((first, second), key=lambda arg: arg.serial), Kind.BOOL)
    memo, key = first.pool.memo, (test, first, identity(second))
    if key not in memo:
        if first.op is ite_op:
            cases = (equal(branch, second, test) for branch in first.args[1:])
            result = ite(first.args[0], *cases)
        elif pieces := applied(first, _concatenate):
            result = _spell(pieces, second)
        elif values_of(first) is None:
            result = apply(test, (first, second), Kind.BOOL)
        else:
            result = lift(lambda x: bool(test(x, second)), first)[0]
        memo[key] = result, second
    return memo[key][0]


def same(first: Any, second: Any) -> bool:
    """Tell whether two constants are one value of one type."""
    return identity(first) == identity(second)


def cases_of(value: Value) -> list[tuple[Value, Any]]:
    """Split a value into exclusive pairs of a condition and a constant."""
    values = values_of(value)
    if values is None:
        raise UnsupportedError("a choice among too many values")
    pairs = [(equal(value, constant, same), constant) for constant in values]
    return [pair for pair in pairs if pair[0] is not False]


def narrow(value: Value, guard: Value) -> Value:
    """Forget the entries of a mixed table that `guard` rules out."""
    if is_table(value) and value.kind > Kind.INT:
        for part in conjuncts(guard):
            if is_table(part) and part.support == value.support:
                filler = value.data[part.data.index(True)]
                return ite(part, value, filler)
    return value
