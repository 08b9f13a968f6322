"""Models of the functions that reduce an iterable, such as `sum` and `sorted`."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._operations import Operations
from ._operators import operate
from ._state import SPENT, Map, Seq, Value, choose, present


def _sum(ops: Operations, values: Value, start: Value = 0) -> Value:
    seq = ops.iterate(values)
    items = [(guard, ops.scalar(value)) for guard, value in seq.items]
    if all(sym.kind_of(x) <= sym.Kind.INT for x in (start, *(x for _, x in items))):
        terms = [(sym.ite(guard, sym.scaled(x, 1), 0), 1) for guard, x in items]
        ops.check_not_numpy(start)
        return ops.bounded(sym.linear([(start, 1), *terms]))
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


def _quantifier(every: bool) -> Callable[..., Value]:
    def model(ops: Operations, values: Value) -> Value:
        items = ops.iterate(values).items
        hits = sym.any_([sym.and_(g, sym.ite(ops.truth(x), not every, every)) for g, x in items])
        return sym.not_(hits) if every else hits

    return model


MODELS: dict[Any, Callable[..., Value]] = {
    all: _quantifier(every=True),
    any: _quantifier(every=False),
    max: functools.partial(_extreme, greatest=True),
    min: functools.partial(_extreme, greatest=False),
    sorted: _sorted,
    sum: _sum,
    collections.Counter: _counter,
    functools.reduce: _reduce,
    itertools.accumulate: _accumulate,
    math.prod: lambda ops, values, start=1: _fold(
        ops, functools.partial(operate, ops, operator.mul), ops.iterate(values).items, start
    ),
}
