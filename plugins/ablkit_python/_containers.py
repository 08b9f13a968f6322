"""Indexing, and the methods of the lists, sets and dicts that traced code makes."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._operations import Operations
from ._state import TRACED, Joined, Map, Ref, Seq, Value, choose, leaves, present


def get_item(ops: Operations, container: Value, key: Value) -> Value:
    """Return `container[key]`."""
    if type(container) in (list, tuple) and type(key) is int and 0 <= key < len(container):
        return container[key]
    if type(container) not in (Ref, Joined, tuple):
        return ops.lifted(operator.getitem, container, key)
    if type(container) is Ref and type(content := ops.read(container)) is Map:
        return _look_up(ops, container, content, key)
    kind = str if type(container) is Joined else ops.kind(container)
    if kind not in (list, tuple, str):
        raise UnsupportedError("indexing a set or an iterator")
    if (
        type(key) is sym.Expr
        and not (seq := ops.in_order(container)).guarded
        and _constants(seq.values)
    ):
        return ops.checked(sym.lift(seq.values.__getitem__, ops.scalar(key)))
    key = ops.constant(key)
    if type(key) is slice:
        items = _sliced(ops, container, key)
        return ops.join(x for _, x in items) if kind is str else ops.build(kind, items)
    return _at(ops, ops.in_order(container).items, ops.lifted(operator.index, key))


def _constants(values: Iterable[Value]) -> bool:
    return not any(isinstance(leaf, (sym.Expr, *TRACED)) for leaf in leaves(tuple(values)))


def _at(ops: Operations, items: Sequence[sym.Item], index: int) -> Value:
    items, index = (items, index) if index >= 0 else (items[::-1], -1 - index)
    ops.unless(index >= len(items))
    if all(guard is True for guard, _ in items[: index + 1]):
        return items[index][1]
    ops.unless(sym.within(sym.count(items), 0, index))
    return choose(list(items) if index == 0 else sym.slots(items)[index])


def _sliced(ops: Operations, container: Value, key: slice) -> Sequence[sym.Item]:
    if key.start is key.stop is None and key.step in (None, -1):
        return ops.in_order(container).items[key]
    if key.start is key.step is None and key.stop == -1:
        return _without_last(ops.in_order(container).items)
    seq = ops.aligned(container)
    if seq.guarded and any((end or 0) < 0 for end in (key.start, key.stop, key.step)):
        raise UnsupportedError("a slice from the end of a list whose length varies")
    return seq.items[key]


def _without_last(items: Sequence[sym.Item]) -> list[sym.Item]:
    kept, later = [], False
    for guard, value in reversed(items):
        if (stays := sym.and_(guard, later)) is not False:
            kept.append((stays, value))
        later = sym.or_(later, guard)
    return kept[::-1]


def _look_up(ops: Operations, ref: Ref, content: Map, key: Value) -> Value:
    if not _constants([key]) and content.kind is dict and _constants(content.entries.values()):
        return ops.lifted(operator.getitem, ref, key)
    guard, value = content.entries.get(ops.constant(key), (False, 0))
    if content.kind is dict:
        ops.unless(sym.not_(guard))
        return value
    value = choose([(guard, value), (True, 0)])
    if content.kind is collections.defaultdict:
        set_item(ops, ref, key, value)
    return value


def set_item(ops: Operations, container: Value, key: Value, value: Value) -> None:
    """Do `container[key] = value`."""
    content = ops.read(container) if type(container) is Ref else None
    key = ops.constant(key)
    if type(content) is Map:
        ordered = content.ordered and content.entries.get(key, (True,))[0] is True
        ops.write(container, Map(content.kind, {**content.entries, key: (True, value)}, ordered))
    else:
        new = ops.listed(value) if type(key) is slice else value
        _edit(ops, container, lambda values: operator.setitem(values, key, new))


def delete_item(ops: Operations, container: Value, key: Value) -> None:
    """Do `del container[key]`."""
    key = ops.constant(key)
    _edit(ops, container, lambda values: operator.delitem(values, key))


def _edit(ops: Operations, ref: Value, change: Callable[[list[Value]], Any]) -> Value:
    """Apply an edit that never looks at the values to a list of known length."""
    if type(ref) is not Ref or ops.kind(ref) is not list:
        raise UnsupportedError(
            "a side effect" if type(ref) is not Ref else "this change to a container"
        )
    values = ops.listed(ref)
    try:
        result = change(values)
    except (IndexError, TypeError, ValueError):
        raise UnsupportedError("an exception is raised") from None
    ops.write(ref, Seq(list, present(values)))
    return result


def extend(ops: Operations, ref: Ref, items: Sequence[sym.Item]) -> None:
    """Add items to a list or a set."""
    seq = ops.read(ref)
    ops.machine.pool.spend(len(seq.items) // 64)
    grown = ops.unique(seq.items, items) if seq.kind is set else (*seq.items, *items)
    ops.write(ref, replace(seq, items=grown))


def make_dict(ops: Operations, pairs: Iterable[tuple[Value, Value]], kind: type = dict) -> Ref:
    """Make a dict from keys and values."""
    return ops.state.new(Map(kind, {ops.constant(key): (True, value) for key, value in pairs}))


def _pop(ops: Operations, ref: Ref, index: Value = -1) -> Value:
    if ops.constant(index) != -1:
        return _edit(ops, ref, lambda values: values.pop(index))
    items = ops.in_order(ref).items
    value = _at(ops, items, -1)
    ops.write(ref, Seq(list, tuple(_without_last(items))))
    return value


def _hits(ops: Operations, container: Value, value: Value) -> list[sym.Item]:
    return [(sym.and_(g, ops.equal(x, value)), x) for g, x in ops.iterate(container).items]


def _index(ops: Operations, container: Value, value: Value) -> Value:
    items = ops.aligned(container).items
    cases = [(sym.and_(g, ops.equal(x, value)), i) for i, (g, x) in enumerate(items)]
    ops.unless(sym.not_(sym.any_(guard for guard, _ in cases)))
    return sym.select(cases)


def _discard(ops: Operations, ref: Ref, value: Value, strict: bool = False) -> None:
    seq, seen, items = ops.read(ref), False, []
    for (guard, x), (hit, _) in zip(seq.items, _hits(ops, ref, value), strict=True):
        items.append((sym.and_(guard, sym.or_(seen, sym.not_(hit))), x))
        seen = sym.or_(seen, hit)
    ops.unless(strict and sym.not_(seen))
    ops.write(ref, replace(seq, items=tuple(item for item in items if item[0] is not False)))


def _get(ops: Operations, ref: Ref, key: Value, default: Value = None) -> Value:
    entries = ops.read(ref).entries
    if _constants([*entries.values(), default]):
        return ops.lifted(dict.get, ref, key, default)
    guard, value = entries.get(ops.constant(key), (False, None))
    return (
        choose([(guard, value), (True, default)])
        if type(guard) is sym.Expr
        else value
        if guard
        else default
    )


def _set_default(ops: Operations, ref: Ref, key: Value, default: Value = None) -> Value:
    value = _get(ops, ref, ops.constant(key), default)
    set_item(ops, ref, key, value)
    return value


def _view(pick: Callable[[Any, Value], Value]) -> Callable[[Operations, Ref], Value]:
    def view(ops: Operations, ref: Ref) -> Value:
        content = ops.read(ref)
        items = tuple((guard, pick(key, x)) for key, (guard, x) in content.entries.items())
        return ops.state.new(Seq(iter, items, content.ordered, ((ref, content),)))

    return view


def _copy(ops: Operations, ref: Ref) -> Ref:
    return ops.state.new(ops.read(ref))


_READ_ONLY: dict[str, Callable[..., Value]] = {
    "count": lambda ops, owner, value: sym.count(_hits(ops, owner, value)),
    "index": _index,
}
_DICT: dict[str, Callable[..., Value]] = {
    "get": _get,
    "setdefault": _set_default,
    "keys": _view(lambda key, value: key),
    "values": _view(lambda key, value: value),
    "items": _view(lambda key, value: (key, value)),
    "copy": _copy,
}
METHODS: dict[Any, dict[str, Callable[..., Value]]] = {
    tuple: _READ_ONLY,
    list: {
        **_READ_ONLY,
        "append": lambda ops, ref, value: extend(ops, ref, present([value])),
        "extend": lambda ops, ref, values: extend(ops, ref, ops.in_order(values).items),
        "insert": lambda ops, ref, i, value: _edit(
            ops, ref, operator.methodcaller("insert", ops.constant(i), value)
        ),
        "reverse": lambda ops, ref: ops.write(ref, Seq(list, ops.in_order(ref).items[::-1])),
        "sort": lambda ops, ref, **kw: ops.write(
            ref, ops.read(ops.call(functools.partial(sorted, **kw), ref))
        ),
        "clear": lambda ops, ref: ops.write(ref, Seq(list, ())),
        "remove": lambda ops, ref, value: _discard(ops, ref, value, strict=True),
        "pop": _pop,
        "copy": _copy,
    },
    set: {
        "add": lambda ops, ref, value: extend(ops, ref, present([value])),
        "update": lambda ops, ref, values: extend(ops, ref, ops.iterate(values).items),
        "discard": _discard,
        "remove": lambda ops, ref, value: _discard(ops, ref, value, strict=True),
        "issubset": Operations.subset,
        "issuperset": lambda ops, ref, other: ops.subset(other, ref),
        "copy": _copy,
    },
    dict: _DICT,
    collections.Counter: _DICT,
    collections.defaultdict: _DICT,
}
