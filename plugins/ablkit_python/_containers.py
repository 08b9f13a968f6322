"""Indexing, and the methods of the lists, sets and dicts that traced code makes."""

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._operations import Operations
from ._state import SETS, VIEW, Joined, Map, Ref, Seq, Value, choose, is_constant, is_plain, present
from ._trace import RaisesError
from ._types import MAPPINGS


def get_item(ops: Operations, container: Value, key: Value) -> Value:
    """Return `container[key]`."""
    if type(container) in (list, tuple) and type(key) is int and 0 <= key < len(container):
        return container[key]
    if type(container) is list:  # Its items are only handed on, so they may be anything.
        return ops.lifted(container.__getitem__, key, catchable=True)
    if type(container) is dict:
        ops.check_keys(container)
        return ops.lifted(container.__getitem__, key, catchable=True, any_order=True)
    if type(container) not in (Ref, Joined, tuple):
        return ops.lifted(operator.getitem, container, key, catchable=True, any_order=True)
    if type(container) is Ref and type(content := ops.read(container)) is Map:
        return _look_up(ops, container, content, key)
    kind = str if type(container) is Joined else ops.kind(container)
    if kind not in (list, tuple, str):
        raise UnsupportedError("indexing a set or an iterator")
    if type(key) is sym.Expr and is_constant((seq := ops.in_order(container)).items):
        return ops.lifted(seq.values.__getitem__, key, catchable=True)
    key = ops.constant(key)
    if type(key) is slice:
        items = _sliced(ops, container, key)
        return ops.join(x for _, x in items) if kind is str else ops.build(kind, items)
    return _at(ops, ops.in_order(container).items, ops.lifted(operator.index, key))


def _at(ops: Operations, items: Sequence[sym.Item], index: int) -> Value:
    items, index = (items, index) if index >= 0 else (items[::-1], -1 - index)
    ops.unless(index >= len(items), IndexError)
    if all(guard is True for guard, _ in items[: index + 1]):
        return items[index][1]
    ops.unless(sym.within(sym.count(items), 0, index), IndexError)
    if index == 0:
        return choose(list(items))
    slots = sym.slots(items)
    ops.unless(index >= len(slots), IndexError)
    return choose(slots[index])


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


def _items_of(content: Map) -> tuple[sym.Item, ...]:
    return tuple(content.entries.values())


def _holds_facts(ops: Operations, content: Map) -> bool:
    """Tell whether a dict is a table of unknown facts that are drawn, and of constants."""
    if not ops.pool.unordered or any(there is not True for there, _ in _items_of(content)):
        return False
    values = [x for _, x in _items_of(content)]
    if all(type(x) is Ref and type(ops.read(x)) is Map for x in values):
        rows = list(map(ops.read, values))
        is_even = len({(row.kind, *row.entries) for row in rows}) == 1
        return is_even and rows[0].kind is dict and all(_holds_facts(ops, row) for row in rows)
    facts = [x.support & ops.pool.unordered for x in values if type(x) is sym.Expr]
    return any(facts) and all(type(x) is sym.Expr or is_plain(x) for x in values)


def _picked(ops: Operations, place: Value, values: list[Value]) -> Value:
    """Return an entry of a table of facts or, if those are its rows, a row of such entries."""
    if type(place) is not sym.Expr or type(values[0]) is not Ref:
        return sym.pick(place, values)
    rows = [ops.read(row).entries for row in values]
    columns = {key: [row[key][1] for row in rows] for key in rows[0]}
    return make_dict(ops, [(key, _picked(ops, place, own)) for key, own in columns.items()])


def _look_up(ops: Operations, ref: Ref, content: Map, key: Value) -> Value:
    if content.kind is dict and not is_constant(key) and is_constant(_items_of(content)):
        return get_item(ops, {k: x for k, (there, x) in content.entries.items() if there}, key)
    if content.kind is dict and _holds_facts(ops, content):
        places = {k: place for place, k in enumerate(content.entries)}
        return _picked(ops, get_item(ops, places, key), [x for _, x in _items_of(content)])
    guard, value = content.entries.get(ops.constant(key), (False, 0))
    if content.kind is dict:
        ops.unless(sym.not_(guard), KeyError)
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
        ops.pool.spend(len(content.entries) // 64)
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
    ops.pool.spend(len(values) // 8)
    try:
        result = change(values)
    except IndexError, TypeError, ValueError:
        raise RaisesError from None
    ops.write(ref, Seq(list, present(values)))
    return result


def add(ops: Operations, ref: Ref, value: Value) -> None:
    """Add one value to a list or a set."""
    _grow(ops, ref, Seq(iter, present([value])))


def extend(ops: Operations, ref: Ref, values: Value) -> None:
    """Add the values of an iterable to a list or a set."""
    is_lazy = ops.kind(values) is iter
    new = ops.iterate(values) if ops.kind(ref) is set else ops.in_order(values)
    if is_lazy and any(source is ref for source, _ in new.sources):
        raise UnsupportedError("an object changes while a loop reads it")
    in_bulk = ops.kind(ref) is set and _fills_sets_in_bulk(ops, values)
    _grow(ops, ref, replace(new, ordered=False) if in_bulk else new)


def _grow(ops: Operations, ref: Ref, new: Seq) -> None:
    seq = ops.read(ref)
    ops.pool.spend((len(seq.items) + 4 * len(new.items)) // 64)
    items = ops.unique(seq.items, new.items) if seq.kind is set else seq.items + new.items
    ops.write(ref, Seq(seq.kind, items, seq.ordered and new.ordered))


def _fills_sets_in_bulk(ops: Operations, values: Value) -> bool:
    """Tell whether a set would size its table for all of `values` at once, and so reorder."""
    return ops.kind(values) in SETS or ops.is_mapping(values)


def collect(ops: Operations, kind: type, values: Value) -> Value:
    """Return `kind(values)` for a list, tuple or set."""
    in_bulk = kind in SETS and _fills_sets_in_bulk(ops, values)
    seq = ops.iterate(values)
    return ops.build(kind, seq.items, seq.ordered and not in_bulk)


def pairs_of(ops: Operations, source: Value) -> list[tuple[Value, Value]]:
    """Return the keys and values that `dict(source)` would take."""
    if type(source) in MAPPINGS:
        return list(source.items())
    if ops.is_mapping(source):
        source = _DICT["items"](ops, source)
    return [(key, value) for key, value in (ops.unpack(pair, 2) for pair in ops.listed(source))]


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
    ops.unless(sym.not_(sym.any_(guard for guard, _ in cases)), ValueError)
    return sym.select(cases)


def _discard(ops: Operations, ref: Ref, value: Value, error: Any = None) -> None:
    """Remove the first item that equals `value`. If none does, raise `error` if it is given."""
    seq, seen, items = ops.read(ref), False, []
    if seq.kind is set:
        ops.check_hashable(value)
    elif not seq.ordered:
        raise UnsupportedError("the order of a set or dict that depends on the labels")
    for guard, x in seq.items:
        hit = sym.and_(guard, ops.equal(x, value))
        if (stays := sym.and_(guard, sym.or_(seen, sym.not_(hit)))) is not False:
            items.append((stays, x))
        seen = sym.or_(seen, hit)
    ops.unless(error is not None and sym.not_(seen), error)
    ops.write(ref, Seq(seq.kind, tuple(items), ordered=seq.kind is list))


def _get(ops: Operations, ref: Ref, key: Value, default: Value = None) -> Value:
    content = ops.read(ref)
    if is_constant((_items_of(content), default)):
        entries = {k: x for k, (there, x) in content.entries.items() if there}
        return ops.lifted(lambda k: entries.get(k, default), key)
    is_flat = not any(type(x) is Ref for _, x in _items_of(content))
    if is_plain(default) and is_flat and _holds_facts(ops, content):
        places = {k: place for place, k in enumerate(content.entries)}
        place = ops.lifted(lambda k: places.get(k, len(places)), key)
        return sym.pick(place, [*(x for _, x in _items_of(content)), default])
    guard, value = content.entries.get(ops.constant(key), (False, None))
    if type(guard) is sym.Expr:
        return choose([(guard, value), (True, default)])
    return value if guard else default


def _set_default(ops: Operations, ref: Ref, key: Value, default: Value = None) -> Value:
    value = _get(ops, ref, ops.constant(key), default)
    set_item(ops, ref, key, value)
    return value


def _view(pick: Callable[[Any, Value], Value]) -> Callable[[Operations, Ref], Value]:
    def view(ops: Operations, ref: Ref) -> Value:
        content = ops.read(ref)
        items = tuple((guard, pick(key, x)) for key, (guard, x) in content.entries.items())
        return ops.state.new(Seq(VIEW, items, content.ordered, ((ref, content),)))

    return view


def _copy(ops: Operations, ref: Ref) -> Ref:
    return ops.state.new(ops.read(ref))


def _sort(ops: Operations, ref: Ref, *, key: Value = None, reverse: Value = False) -> None:
    sort = functools.partial(sorted, key=key, reverse=ops.constant(reverse))
    ops.write(ref, ops.read(ops.call(sort, ref)))


def _filtered(ops: Operations, a: Value, b: Value, inside: bool) -> list[sym.Item]:
    """List the items of the set `a` that are, or are not, in the set `b`."""
    items = ops.iterate(a).items
    return [(sym.and_(guard, sym.equal(ops.contains(b, x), inside)), x) for guard, x in items]


def _new_set(items: Callable[..., Iterable[sym.Item]]) -> Callable[..., Value]:
    return lambda ops, a, b: ops.build(ops.kind(a), items(ops, a, b), ordered=False)


def _common(ops: Operations, a: Value, b: Value) -> list[sym.Item]:
    kinds = {sym.kind_of(x) for side in (a, b) for x in ops.iterate(side).values}
    if len(kinds - {sym.Kind.OTHER}) > 1:  # Of 1 and True, Python keeps the smaller set's.
        raise UnsupportedError("the intersection of sets with numbers of several types")
    return _filtered(ops, a, b, inside=True)


def _proper_subset(ops: Operations, a: Value, b: Value) -> Value:
    return sym.and_(ops.subset(a, b), sym.not_(ops.subset(b, a)))


SET_OPERATORS: dict[Any, Callable[..., Value]] = {
    operator.le: Operations.subset,
    operator.ge: lambda ops, a, b: ops.subset(b, a),
    operator.lt: _proper_subset,
    operator.gt: lambda ops, a, b: _proper_subset(ops, b, a),
    operator.or_: _new_set(lambda ops, a, b: ops.iterate(a).items + ops.iterate(b).items),
    operator.and_: _new_set(_common),
    operator.sub: _new_set(lambda ops, a, b: _filtered(ops, a, b, False)),
    operator.xor: _new_set(
        lambda ops, a, b: _filtered(ops, a, b, False) + _filtered(ops, b, a, False)
    ),
}


def _set_method(function: Any) -> Callable[..., Value]:
    return lambda ops, ref, other: SET_OPERATORS[function](ops, ref, collect(ops, set, other))


_FROZEN_SET: dict[str, Callable[..., Value]] = {
    "issubset": _set_method(operator.le),
    "issuperset": _set_method(operator.ge),
    "union": _set_method(operator.or_),
    "intersection": _set_method(operator.and_),
    "difference": _set_method(operator.sub),
}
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
        "append": add,
        "extend": extend,
        "insert": lambda ops, ref, i, value: _edit(
            ops, ref, operator.methodcaller("insert", ops.constant(i), value)
        ),
        "reverse": lambda ops, ref: ops.write(ref, Seq(list, ops.in_order(ref).items[::-1])),
        "sort": _sort,
        "clear": lambda ops, ref: ops.write(ref, Seq(list, ())),
        "remove": lambda ops, ref, value: _discard(ops, ref, value, ValueError),
        "pop": _pop,
        "copy": _copy,
    },
    frozenset: _FROZEN_SET,
    set: {
        **_FROZEN_SET,
        "add": add,
        "update": extend,
        "discard": lambda ops, ref, value: _discard(ops, ref, value),
        "remove": lambda ops, ref, value: _discard(ops, ref, value, KeyError),
        "copy": lambda ops, ref: collect(ops, set, ref),
    },
    dict: _DICT,
    collections.Counter: _DICT,
    collections.defaultdict: _DICT,
}
