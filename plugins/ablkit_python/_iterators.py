"""Models of the functions that make iterators, such as `zip` and `map`."""

import itertools
from collections.abc import Callable
from typing import Any

from ablkit import symbolic as sym

from ._operations import Operations
from ._state import SETS, SPENT, Endless, Ref, Seq, Value, choose, present
from ._trace import RaisesError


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
            if function is zip and type(arg) is Ref and type(source := ops.read(arg)) is Endless:
                ops.write(arg, SPENT)
                iterables.append(source.iterator(*source.args))
            else:
                ops.unless(function is reversed and ops.kind(arg) in (iter, *SETS))
                source = ops.whole(arg) if exact or "strict" in keywords else ops.aligned(arg)
                iterables.append([_Token(item) for item in source.items])
            sources += source.sources
        others = ops.constant(args[len(iterables) :])
        named = {name: ops.constant(value) for name, value in keywords.items()}
        try:
            rows = function(*iterables, *others, **named)
            items = []
            for row in rows:
                ops.pool.spend(2)
                items.append(_untoken(row))
        except TypeError, ValueError:
            raise RaisesError from None
        return ops.state.new(Seq(iter, tuple(items), sources=sources))

    return model


_zip = _rearranging(zip, None)


def _map(
    ops: Operations, function: Value, first: Value, *others: Value, strict: bool = False
) -> Value:
    seq = ops.iterate(_zip(ops, first, *others, strict=strict) if others else first)
    with ops.trace.recording() as reads:
        items = [(g, ops.call(function, *(x if others else (x,)), under=g)) for g, x in seq.items]
    return ops.state.new(Seq(iter, tuple(items), seq.ordered, seq.sources + ops.sources(reads)))


def _filter(ops: Operations, function: Value, values: Value) -> Value:
    seq, items = ops.iterate(values), []
    with ops.trace.recording() as reads:
        for guard, x in seq.items:
            test = ops.truth(x if function is None else ops.call(function, x, under=guard))
            items.append((sym.and_(guard, test), x))
    kept = tuple(item for item in items if item[0] is not False)
    return ops.state.new(Seq(iter, kept, seq.ordered, seq.sources + ops.sources(reads)))


def _next(ops: Operations, iterator: Value, default: Value = SPENT) -> Value:
    ops.unless(ops.kind(iterator) is not iter)
    seq = ops.in_order(iterator)
    if seq.items and seq.items[0][0] is True:
        ops.write(iterator, Seq(iter, seq.items[1:], sources=seq.sources))
        return seq.items[0][1]
    if default is SPENT:
        ops.unless(sym.not_(sym.any_(guard for guard, _ in seq.items)))
    return choose([*seq.items, *present([default] * (default is not SPENT))])


def _count(ops: Operations, *args: Value) -> Value:
    return ops.state.new(Endless(itertools.count, ops.constant(args)))


def _cycle(ops: Operations, values: Value) -> Value:
    seq = ops.whole(values)
    tokens = [_Token(item) for item in seq.items]
    return ops.state.new(Endless(itertools.cycle, (tokens,), seq.sources))


MODELS: dict[Any, Callable[..., Value]] = {
    enumerate: _rearranging(enumerate, 1),
    filter: _filter,
    iter: lambda ops, values: ops.state.new(ops.iterate(values)),
    map: _map,
    next: _next,
    reversed: _rearranging(reversed, 1),
    zip: _zip,
    itertools.chain: _rearranging(itertools.chain, None),
    itertools.combinations: _rearranging(itertools.combinations, 1),
    itertools.count: _count,
    itertools.cycle: _cycle,
    itertools.islice: _rearranging(itertools.islice, 1),
    itertools.pairwise: _rearranging(itertools.pairwise, 1),
    itertools.permutations: _rearranging(itertools.permutations, 1, exact=True),
    itertools.product: _rearranging(itertools.product, None),
    itertools.zip_longest: _rearranging(itertools.zip_longest, None, exact=True),
}
