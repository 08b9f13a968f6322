"""Operators, built-in functions and the standard library, on symbolic values.

A function that is modelled here keeps its structure. One that is only known to be pure
is tried on every combination of its arguments. Any other makes its path opaque.
"""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import math
import operator
import re
import types
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._containers import METHODS, get_item, make_dict
from ._operations import Operations
from ._state import SPENT, Endless, Joined, Map, Method, Ref, Seq, Value, choose, is_plain, present

_PURE_BUILTINS = {
    bin,
    chr,
    complex,
    float,
    format,
    hex,
    issubclass,
    oct,
    ord,
    pow,
    repr,
    round,
    str,
    type,
}
_PURE_MODULES = {"math", "statistics", "fractions"}
_IMMUTABLE = (str, bytes, int, float, tuple, frozenset, range, Fraction, re.Pattern, np.generic)
_READERS = {
    "get",
    "index",
    "count",
    "keys",
    "values",
    "items",
    "tolist",
    "item",
    "sum",
    "min",
    "max",
}


def operate(ops: Operations, function: Callable[[Any, Any], Any], a: Value, b: Value) -> Value:
    """Apply a binary function of `operator`."""
    if is_plain(a) and is_plain(b):
        try:
            return function(a, b)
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
    return ops.checked(sym.binary(function, ops.scalar(a), ops.scalar(b)))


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


def get_attribute(ops: Operations, owner: Value, name: str) -> Value:
    """Return `owner.name`."""
    if type(owner) in (Ref, Joined, tuple):
        return Method(owner, name)
    if type(owner) is sym.Expr and any(
        callable(getattr(x, name, None)) for x in sym.values_of(owner) or ()
    ):
        return Method(owner, name)
    return ops.lifted(getattr, owner, name)


def call_native(
    ops: Operations, callee: Value, args: list[Value], keywords: dict[str, Value]
) -> Value:
    """Call anything that is not traced Python code."""
    owner = getattr(callee, "__self__", None)
    if type(callee) is sym.Expr:
        ops.constant(callee)
    if type(callee) is types.MethodDescriptorType and args:
        callee, args = Method(args[0], callee.__name__), args[1:]
    elif owner is not None and not isinstance(owner, types.ModuleType | type):
        callee = Method(owner, callee.__name__)
    if type(callee) is Method:
        return _call_method(ops, callee.owner, callee.name, args, keywords)
    name = getattr(callee, "__name__", "")
    if (
        getattr(callee, "__module__", None) == "_operator"
        and len(args) == 2
        and not name.startswith(("i", "set", "del", "call"))
    ):
        return operate(ops, callee, *args)
    model = _MODELS.get(callee) if type(callee).__hash__ else None
    if model is not None and _takes(model, args, keywords):
        return model(ops, *args, **keywords)
    pure = (
        type(callee) in (np.ufunc, operator.itemgetter)
        or getattr(callee, "__module__", None) in _PURE_MODULES
    )
    if (
        pure
        or callee in (re.match, re.fullmatch, re.search, int)
        or (model is None and callee in [*_PURE_BUILTINS])
    ):
        return ops.lifted(
            lambda values, *a: callee(*a, **dict(zip(keywords, values, strict=True))),
            tuple(keywords.values()),
            *args,
        )
    raise UnsupportedError(f"a call of {name or type(callee).__name__}")


def _takes(model: Callable[..., Value], args: list[Value], keywords: dict[str, Value]) -> bool:
    return _accepts(model, len(args) + 1, tuple(keywords))


@functools.cache
def _accepts(model: Callable[..., Value], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(model).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _call_method(
    ops: Operations, owner: Value, name: str, args: list[Value], keywords: dict[str, Value]
) -> Value:
    if type(owner) is str and name == "join" and len(args) == 1:
        return ops.join([x for value in ops.listed(args[0]) for x in (owner, value)][1:])
    if (
        type(owner) is Joined
        and name == "count"
        and len(args) == 1
        and type(args[0]) is str
        and len(args[0]) == 1
    ):
        owner = tuple(ops.listed(owner))
    model = METHODS.get(ops.kind(owner), {}).get(name)
    if (
        model is not None
        and type(owner) in (Ref, tuple)
        and _takes(model, [owner, *args], keywords)
    ):
        return model(ops, owner, *args, **keywords)
    owners = [""] if type(owner) is Joined else sym.values_of(ops.scalar(owner)) or [0]
    reads = name in _READERS and all(isinstance(x, list | dict | np.ndarray) for x in owners)
    if keywords or not (reads or all(isinstance(x, _IMMUTABLE) for x in owners)):
        raise UnsupportedError(f"a call of the method {name}, which may have a side effect")
    return ops.lifted(lambda x, *a: getattr(x, name)(*a), owner, *args)


# Reductions


def _sum(ops: Operations, values: Value, start: Value = 0) -> Value:
    seq = ops.iterate(values)
    items = [(guard, ops.scalar(value)) for guard, value in seq.items]
    if all(sym.kind_of(x) <= sym.Kind.INT for x in (start, *(x for _, x in items))):
        return sym.linear([(start, 1), *((sym.ite(g, sym.scaled(x, 1), 0), 1) for g, x in items)])
    return _fold(ops, lambda a, b: operate(ops, operator.add, a, b), items, start)


def _fold(
    ops: Operations, step: Callable[[Value, Value], Value], items: Sequence[sym.Item], total: Value
) -> Value:
    for guard, value in items:
        total = (
            choose([(guard, step(total, value)), (True, total)])
            if guard is not True
            else step(total, value)
        )
    return total


def _reduce(ops: Operations, function: Value, values: Value, *start: Value) -> Value:
    items = present(start) + ops.aligned(values).items
    ops.unless(not items or sym.not_(items[0][0]))
    return _fold(ops, functools.partial(ops.call, function), items[1:], items[0][1])


def _accumulate(
    ops: Operations, values: Value, func: Value = operator.add, *, initial: Value = None
) -> Value:
    items = [*present([initial] * (initial is not None)), *ops.aligned(values).items]
    for i in range(1, len(items)):
        items[i] = items[i][0], ops.call(func, items[i - 1][1], items[i][1], under=items[i][0])
    return ops.state.new(Seq(iter, tuple(items)))


def _extreme(
    ops: Operations, *args: Value, greatest: bool, key: Value = None, default: Value = SPENT
) -> Value:
    seq = Seq(iter, present(args)) if len(args) > 1 else ops.iterate(args[0])
    some = sym.any_(guard for guard, _ in seq.items)
    if default is SPENT:
        ops.unless(sym.not_(some))
    elif some is False:
        return default
    values = [ops.scalar(x) for x in seq.values]
    if key is None and all(sym.kind_of(x) is sym.Kind.INT for x in values):
        result = sym.rank(_padded(seq, values, high=not greatest), -greatest)
    elif not seq.ordered:
        raise UnsupportedError("the order of a set or dict that depends on the labels")
    else:
        keys = values if key is None else [ops.call(key, x, under=g) for g, x in seq.items]
        found, best = seq.items[0][0], (keys[0], values[0])
        for (guard, _), pair in zip(
            seq.items[1:], list(zip(keys, values, strict=True))[1:], strict=True
        ):
            better = operate(ops, operator.gt if greatest else operator.lt, pair[0], best[0])
            best = choose([(sym.and_(guard, sym.or_(sym.not_(found), better)), pair), (True, best)])
            found = sym.or_(found, guard)
        result = best[1]
    return result if some is True or default is SPENT else choose([(some, result), (True, default)])


def _padded(seq: Seq, values: list[Value], high: bool) -> list[Value]:
    return sym.padded([(g, x) for (g, _), x in zip(seq.items, values, strict=True)], high)


def _sorted(ops: Operations, values: Value, *, key: Value = None, reverse: Value = False) -> Value:
    seq, reverse = ops.iterate(values), bool(ops.constant(reverse))
    keys = [ops.scalar(x if key is None else ops.call(key, x, under=g)) for g, x in seq.items]
    if key is None and keys and all(sym.kind_of(x) is sym.Kind.INT for x in keys):
        size, ranked = sym.count(seq.items), sym.sort(_padded(seq, keys, high=True))
        items = [(sym.not_(sym.within(size, 0, i)), x) for i, x in enumerate(ranked)]
        return ops.build(list, items[::-1] if reverse else items)
    if key is not None and not seq.ordered:
        raise UnsupportedError("the order of a set or dict that depends on the labels")
    order = ops.lifted(
        lambda k: tuple(sorted(range(len(k)), key=k.__getitem__, reverse=reverse)), tuple(keys)
    )
    if type(order) is tuple:
        return ops.build(list, [seq.items[i] for i in order])
    columns = [sym.cases_of(ops.lifted(operator.getitem, order, i)) for i in range(len(keys))]
    return ops.build(
        list, [choose([(test, seq.items[i]) for test, i in cases]) for cases in columns]
    )


def _counter(ops: Operations, values: Value = ()) -> Value:
    if ops.kind(values) in (dict, collections.Counter, collections.defaultdict):
        raise UnsupportedError("a Counter of a dict")
    hits: dict[Any, list[sym.Item]] = {}
    for guard, value in ops.iterate(values).items:
        for condition, key in sym.cases_of(ops.scalar(value)):
            hits.setdefault(ops.constant(key), []).append((sym.and_(guard, condition), key))
    counts = {key: sym.count(items) for key, items in hits.items()}
    entries = {key: (sym.not_(sym.equal(n, 0)), n) for key, n in counts.items()}
    return ops.state.new(Map(collections.Counter, entries, ordered=not entries))


# Iterators


class _Token:
    """Stands for an item in a library function that only rearranges items."""

    def __init__(self, item: sym.Item) -> None:
        self.item = item


def _untoken(value: Any) -> sym.Item:
    if type(value) is tuple:
        items = [_untoken(part) for part in value]
        return sym.all_(guard for guard, _ in items), tuple(x for _, x in items)
    return value.item if type(value) is _Token else (True, value)


def _rearranging(
    function: Callable[..., Any], n_iterables: int | None, exact: bool = False
) -> Callable[..., Value]:
    """Model a function whose first `n_iterables` arguments (None: all) are iterated."""

    def model(ops: Operations, *args: Value, **keywords: Value) -> Value:
        iterables: list[Any] = []
        sources: tuple[tuple[Ref, Any], ...] = ()
        for arg in args[:n_iterables]:
            if function is zip and type(arg) is Ref and type(endless := ops.read(arg)) is Endless:
                ops.write(arg, SPENT)
                iterables.append(endless.iterator(*endless.args))
            else:
                seq = (
                    Seq(iter, present(ops.listed(arg)))
                    if exact or keywords.get("strict")
                    else ops.aligned(arg)
                )
                iterables.append([_Token(item) for item in seq.items])
                sources += seq.sources
        others = ops.constant(args[len(iterables) :])
        try:
            rows = function(
                *iterables, *others, **{k: ops.constant(x) for k, x in keywords.items()}
            )
            items = []
            for row in rows:
                ops.machine.pool.spend(2)
                items.append(_untoken(row))
        except (TypeError, ValueError):
            raise UnsupportedError("an exception is raised") from None
        return ops.state.new(Seq(iter, tuple(items), sources=sources))

    return model


_zip = _rearranging(zip, None)


def _map(ops: Operations, function: Value, first: Value, *others: Value) -> Value:
    seq = ops.iterate(_zip(ops, first, *others) if others else first)
    items = [(g, ops.call(function, *(x if others else (x,)), under=g)) for g, x in seq.items]
    return ops.state.new(Seq(iter, tuple(items), seq.ordered, seq.sources))


def _filter(ops: Operations, function: Value, values: Value) -> Value:
    seq = ops.iterate(values)
    tests = [
        ops.truth(x if function is None else ops.call(function, x, under=g)) for g, x in seq.items
    ]
    items = tuple((sym.and_(g, test), x) for (g, x), test in zip(seq.items, tests, strict=True))
    return ops.state.new(Seq(iter, items, seq.ordered, seq.sources))


def _next(ops: Operations, iterator: Value, default: Value = SPENT) -> Value:
    ops.unless(ops.kind(iterator) is not iter)
    seq = ops.in_order(iterator)
    if seq.items and seq.items[0][0] is True:
        ops.write(iterator, Seq(iter, seq.items[1:], sources=seq.sources))
        return seq.items[0][1]
    if default is SPENT:
        ops.unless(sym.not_(sym.any_(guard for guard, _ in seq.items)))
    return choose([*seq.items, *present([default] * (default is not SPENT))])


def _collect(kind: type) -> Callable[..., Value]:
    def model(ops: Operations, values: Value = ()) -> Value:
        seq = ops.iterate(values)
        return ops.build(kind, seq.items, seq.ordered)

    return model


def _dict(ops: Operations, pairs: Value = (), **keywords: Value) -> Value:
    if ops.kind(pairs) in (dict, collections.Counter, collections.defaultdict):
        pairs = _call_method(ops, pairs, "items", [], {})
    rows = [ops.unpack(pair, 2) for pair in ops.listed(pairs)]
    return make_dict(ops, [*((key, value) for key, value in rows), *keywords.items()])


def _default_dict(ops: Operations, factory: Value) -> Value:
    if factory is not int:
        raise UnsupportedError("a defaultdict of anything but int")
    return make_dict(ops, (), collections.defaultdict)


# Scalars


def _int(ops: Operations, value: Value, base: Value = None) -> Value:
    if type(value) is Joined:
        radix = 10 if base is None else ops.constant(base)
        if radix < 2:
            raise UnsupportedError("int() with base 0")
        # A piece that is not one digit, such as a sign, is left to the real function.
        digits = [
            ops.lifted(lambda x: int(x if len(x) == 1 else "", radix), p) for p in value.pieces
        ]
        return sym.linear((digit, radix**i) for i, digit in enumerate(reversed(digits)))
    if base is None and sym.kind_of(value) <= sym.Kind.INT:
        return sym.scaled(value, 1)
    return ops.lifted(int, value) if base is None else ops.lifted(int, value, base)


def _len(ops: Operations, value: Value) -> Value:
    if type(value) in (Ref, Joined):
        return sym.count(ops.iterate(value).items)
    return len(value) if type(value) is tuple else ops.lifted(len, value)


def _isinstance(ops: Operations, value: Value, classes: Value) -> Value:
    if type(value) in (Ref, tuple, Joined):
        kind = ops.kind(value) or str
        if kind in (list, tuple, str, dict):
            return ops.lifted(issubclass, kind, classes)
    if sym.kind_of(value) <= sym.Kind.INT:
        value = 0 if sym.kind_of(value) is sym.Kind.INT else False
    return ops.lifted(isinstance, value, classes)


def _quantifier(every: bool) -> Callable[..., Value]:
    def model(ops: Operations, values: Value) -> Value:
        items = ops.iterate(values).items
        hits = sym.any_([sym.and_(g, sym.ite(ops.truth(x), not every, every)) for g, x in items])
        return sym.not_(hits) if every else hits

    return model


def _endless(iterator: Callable[..., Any]) -> Callable[..., Value]:
    def model(ops: Operations, *args: Value) -> Value:
        given = (
            ([_Token(i) for i in present(ops.listed(args[0]))],)
            if iterator is itertools.cycle
            else ops.constant(args)
        )
        return ops.state.new(Endless(iterator, given))

    return model


_MODELS: dict[Any, Callable[..., Value]] = {
    abs: lambda ops, x: ops.checked(sym.absolute(ops.scalar(x))),
    all: _quantifier(every=True),
    any: _quantifier(every=False),
    bool: lambda ops, x=False: ops.truth(x),
    dict: _dict,
    divmod: lambda ops, a, b: (
        operate(ops, operator.floordiv, a, b),
        operate(ops, operator.mod, a, b),
    ),
    enumerate: _rearranging(enumerate, 1),
    filter: _filter,
    frozenset: _collect(set),
    int: _int,
    isinstance: _isinstance,
    iter: lambda ops, values: ops.state.new(ops.iterate(values)),
    len: _len,
    list: _collect(list),
    map: _map,
    max: functools.partial(_extreme, greatest=True),
    min: functools.partial(_extreme, greatest=False),
    next: _next,
    range: lambda ops, *ends: ops.lifted(range, *ops.constant(ends)),
    reversed: _rearranging(reversed, 1),
    set: _collect(set),
    sorted: _sorted,
    sum: _sum,
    tuple: _collect(tuple),
    zip: _zip,
    Fraction: lambda ops, *args: ops.checked(sym.fraction(*map(ops.scalar, args or (0,)))),
    collections.Counter: _counter,
    collections.defaultdict: _default_dict,
    functools.reduce: _reduce,
    itertools.accumulate: _accumulate,
    itertools.chain: _rearranging(itertools.chain, None),
    itertools.combinations: _rearranging(itertools.combinations, 1),
    itertools.count: _endless(itertools.count),
    itertools.cycle: _endless(itertools.cycle),
    itertools.islice: _rearranging(itertools.islice, 1),
    itertools.pairwise: _rearranging(itertools.pairwise, 1),
    itertools.permutations: _rearranging(itertools.permutations, 1, exact=True),
    itertools.product: _rearranging(itertools.product, None),
    itertools.zip_longest: _rearranging(itertools.zip_longest, None, exact=True),
    math.prod: lambda ops, values, start=1: _fold(
        ops, functools.partial(operate, ops, operator.mul), ops.iterate(values).items, start
    ),
}
