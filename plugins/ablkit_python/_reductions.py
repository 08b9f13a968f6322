"""Models of the functions that reduce an iterable, such as `sum` and `sorted`."""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._operations import Operations
from ._operators import operate
from ._state import SPENT, Map, Seq, Value, choose, leaves, present

_UNKNOWN_ORDER = "the order of a set or dict that depends on the labels"
_MACHINE_INTEGERS = range(-(2**63), 2**63)


def _sum(ops: Operations, values: Value, /, start: Value = 0) -> Value:
    seq, start = ops.iterate(values), ops.scalar(start)
    items = [(guard, ops.scalar(value)) for guard, value in seq.items]
    terms = [start, *(x for _, x in items)]
    if all(sym.kind_of(x) <= sym.Kind.INT for x in terms) and type(start) is not bool:
        weighted = [(sym.ite(guard, sym.scaled(x, 1), 0), 1) for guard, x in items]
        ops.check_not_numpy(start)
        return ops.bounded(sym.linear([(start, 1), *weighted]))
    ops.unless(ops.is_text(start))
    exact = all(map(_is_rational, terms))
    if not (exact or seq.ordered):
        raise UnsupportedError(_UNKNOWN_ORDER)
    if not exact and ops.kind(start) is None:
        return _compensated_sum(ops, items, start)
    return _fold(ops, functools.partial(operate, ops, operator.add), items, start)


def _is_rational(value: Value) -> bool:
    if sym.kind_of(value) <= sym.Kind.INT or sym.applied(value, Fraction) is not None:
        return True
    return all(type(x) in (bool, int, Fraction) for x in sym.values_of(value) or (None,))


def _compensated_sum(ops: Operations, items: Sequence[sym.Item], start: Value) -> Value:
    terms = [start, *(x for _, x in items)]
    if any(sym.kind_of(x) is sym.Kind.OTHER for x in terms):
        return ops.lifted(lambda pairs, x: sum((y for g, y in pairs if g), x), tuple(items), start)
    if ops.uses_numpy:
        raise UnsupportedError("a sum of floats that may be NumPy's, which round in another way")
    running = sym.apply(_start_sum, (start,), sym.Kind.OTHER)
    for guard, x in items:
        running = sym.apply(_add_to_sum, (running, guard, x), sym.Kind.OTHER)
    return sym.summed(sym.apply(_end_sum, (running,), sym.Kind.NUMBER), [(True, start), *items])


_Sum = tuple[Any, float | None]
"""A total, and its rounding error; None once `sum` has given up its machine numbers."""


def _start_sum(start: Any) -> _Sum:
    is_machine = type(start) is float or (type(start) is int and start in _MACHINE_INTEGERS)
    return start, 0.0 if is_machine else None


def _add_to_sum(running: _Sum, is_there: bool, x: Any) -> _Sum:
    total, error = running
    if not is_there:
        return running
    add = sym.total(operator.add)
    if error is None or type(total) is not float:
        return (add(total, x), None) if error is None else _start_sum(add(total, x))
    if type(x) is not float and not isinstance(x, int):
        return add(_end_sum(running), x), None
    x, new = sym.total(float)(x), add(total, x)
    return new, error + ((total - new) + x if abs(total) >= abs(x) else (x - new) + total)


def _end_sum(running: _Sum) -> Any:
    total, error = running
    return total + error if error and math.isfinite(error) else total


def _product(ops: Operations, values: Value, /, *, start: Value = 1) -> Value:
    seq = ops.iterate(values)
    if not (seq.ordered or all(map(_is_rational, (start, *seq.values)))):
        raise UnsupportedError(_UNKNOWN_ORDER)
    return _fold(ops, functools.partial(operate, ops, operator.mul), seq.items, start)


def _fold(
    ops: Operations, step: Callable[[Value, Value], Value], items: Sequence[sym.Item], total: Value
) -> Value:
    for guard, value in items:
        new = step(total, value)
        total = new if guard is True else choose([(guard, new), (True, total)])
    return total


def _reduce(ops: Operations, function: Value, values: Value, *start: Value) -> Value:
    items = present(start) + ops.aligned(values).items
    ops.unless(not items or sym.not_(items[0][0]))
    return _fold(ops, functools.partial(ops.call, function), items[1:], items[0][1])


def _accumulate(
    ops: Operations, values: Value, func: Value = operator.add, *, initial: Value = None
) -> Value:
    seq = ops.aligned(values)
    items = [*present([] if initial is None else [initial]), *seq.items]
    with ops.trace.recording() as reads:
        for i, (guard, x) in enumerate(items[1:], 1):
            items[i] = guard, ops.call(func, items[i - 1][1], x, under=guard)
    return ops.state.new(Seq(iter, tuple(items), sources=seq.sources + ops.sources(reads)))


def _extreme(greatest: bool) -> Callable[..., Value]:
    def model(ops: Operations, *args: Value, key: Value = None, default: Value = SPENT) -> Value:
        ops.unless(len(args) > 1 and default is not SPENT)
        seq = Seq(iter, present(args)) if len(args) > 1 else ops.iterate(args[0])
        some = sym.any_(guard for guard, _ in seq.items)
        if default is SPENT:
            ops.unless(sym.not_(some), ValueError)
        elif some is False:
            return default
        best = _best(ops, seq, key, greatest)
        return best if some is True or default is SPENT else choose([(some, best), (True, default)])

    return model


def _best(ops: Operations, seq: Seq, key: Value, greatest: bool) -> Value:
    """Return the first item with the greatest or the least key."""
    values = [ops.scalar(x) for x in seq.values]
    if key is None and all(sym.kind_of(x) is sym.Kind.INT for x in values):
        return sym.rank(_padded(seq, values, high=not greatest), -1 if greatest else 0)
    if not seq.ordered:
        raise UnsupportedError(_UNKNOWN_ORDER)
    keys = values if key is None else [ops.call(key, x, under=g) for g, x in seq.items]
    beats = operator.gt if greatest else operator.lt
    found, best = seq.items[0][0], (keys[0], values[0])
    for (guard, _), *pair in list(zip(seq.items, keys, values, strict=True))[1:]:
        better = ops.truth(operate(ops, beats, pair[0], best[0]))
        takes = sym.and_(guard, sym.or_(sym.not_(found), better))
        best = choose([(takes, tuple(pair)), (True, best)])
        found = sym.or_(found, guard)
    return best[1]


def _padded(seq: Seq, values: list[Value], high: bool) -> list[Value]:
    return sym.padded([(g, x) for (g, _), x in zip(seq.items, values, strict=True)], high)


def _sorted(ops: Operations, values: Value, *, key: Value = None, reverse: Value = False) -> Value:
    seq, reverse = ops.iterate(values), bool(ops.constant(reverse))
    keys = [ops.scalar(x if key is None else ops.call(key, x, under=g)) for g, x in seq.items]
    if key is None and keys and all(sym.kind_of(x) is sym.Kind.INT for x in keys):
        size, ranked = sym.count(seq.items), sym.sort(_padded(seq, keys, high=True))
        items = [(sym.not_(sym.within(size, 0, i)), x) for i, x in enumerate(ranked)]
        return ops.build(list, items[::-1] if reverse else items)
    if not seq.ordered and (key is not None or not all(map(ops.is_text, keys))):
        raise UnsupportedError(_UNKNOWN_ORDER)  # It decides among equal keys.
    if seq.guarded and not all(map(_is_totally_ordered, leaves(tuple(keys)))):
        raise UnsupportedError("sorting values that may have no order")  # Absent ones would count.

    def ranking(real_keys: tuple[Any, ...]) -> tuple[int, ...]:
        return tuple(sorted(range(len(keys)), key=real_keys.__getitem__, reverse=reverse))

    order = ops.lifted(ranking, tuple(keys))
    if type(order) is tuple:
        return ops.build(list, [seq.items[i] for i in order])
    columns = [sym.cases_of(ops.lifted(operator.getitem, order, i)) for i in range(len(keys))]
    return ops.build(
        list, [choose([(test, seq.items[i]) for test, i in cases]) for cases in columns]
    )


def _is_totally_ordered(key: Value) -> bool:
    values = leaves(tuple(sym.values_of(key) or (None,)))
    return all(type(x) in (bool, int, float, str, Fraction) and x == x for x in values)


def _counter(ops: Operations, values: Value = ()) -> Value:
    if ops.is_mapping(values):
        raise UnsupportedError("a Counter of a dict")
    hits: dict[Any, list[sym.Item]] = {}
    for guard, value in ops.iterate(values).items:
        for condition, key in sym.cases_of(ops.scalar(value)):
            hits.setdefault(ops.constant(key), []).append((sym.and_(guard, condition), key))
    if any(not sym.same(key, x) for key, items in hits.items() for _, x in items):
        raise UnsupportedError("counting keys such as 1 and True, which are equal and not the same")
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
    max: _extreme(greatest=True),
    min: _extreme(greatest=False),
    sorted: _sorted,
    sum: _sum,
    collections.Counter: _counter,
    functools.reduce: _reduce,
    itertools.accumulate: _accumulate,
    math.prod: _product,
}
