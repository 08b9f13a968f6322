"""What Python does with any value: iteration, truth, equality, and calls back into the rules."""

import collections
import enum
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _equivalents
from ._bytecode import YIELDS
from ._path import Path
from ._state import (
    SETS,
    SPENT,
    TRACED,
    VIEW,
    Array,
    Cursor,
    Endless,
    Function,
    Generator,
    Joined,
    Map,
    Marker,
    Method,
    Ref,
    Seq,
    SplitError,
    State,
    Value,
    choose,
    is_constant,
    leaves,
    present,
    reachable,
)
from ._types import COLLECTIONS, MAPPINGS, has_identity, is_plain_class

_MAX_ITEMS = 1_000_000
_SMALLEST_SET_TABLE = 8
"""Integers from 0 up to this lie in order in any set, however it was filled."""
_SEQUENCES = (list, tuple, range, collections.deque)
_ITERABLE = COLLECTIONS | MAPPINGS | {str, bytes, range, np.ndarray, np.str_, enum.EnumType}


class Operations(Path):
    """Operations on the values of one state."""

    # Containers

    def kind(self, value: Value) -> Any:
        """Return the type of a container that is followed item by item, or None."""
        if type(value) is Ref:
            return getattr(self.read(value), "kind", iter)
        if type(value) in (tuple, list, dict, set, frozenset):
            return type(value)
        return tuple if isinstance(value, tuple) and is_plain_class(type(value)) else None

    def is_mapping(self, value: Value) -> bool:
        """Tell whether a value is a dict of any kind."""
        return type(value) in MAPPINGS or self.kind(value) in MAPPINGS

    def build(self, kind: Any, items: Iterable[sym.Item], ordered: bool = True) -> Value:
        """Make a list, tuple or set. An `ordered` set is one that Python fills in this order."""
        seq = Seq(kind, tuple([item for item in items if item[0] is not False]), ordered)
        self.pool.spend(len(seq.items) // 16)
        if kind in SETS:
            seq = replace(seq, items=self.unique((), seq.items))
        elif kind is tuple and ordered and not seq.guarded:
            return tuple(seq.values)
        return self.state.new(seq)

    def unique(self, kept: Sequence[sym.Item], items: Iterable[sym.Item]) -> tuple[sym.Item, ...]:
        """Add the items that equal no earlier one."""
        kept = list(kept)
        for guard, value in items:
            self.check_hashable(value)
            self.pool.spend(len(kept))
            fresh = sym.all_([sym.not_(sym.and_(g, self.equal(x, value))) for g, x in kept])
            if (guard := sym.and_(guard, fresh)) is not False:
                kept.append((guard, value))
        return tuple(kept)

    def check_hashable(self, value: Value) -> None:
        """Note where a value cannot be a key."""
        for leaf in leaves(value):
            if type(leaf) is Ref and self.kind(leaf) in (tuple, frozenset):
                self.check_hashable(tuple(self.read(leaf).values))
            elif type(leaf) is not Joined and sym.kind_of(leaf) is sym.Kind.OTHER:
                self.lifted(lambda x: hash(x) and None, leaf)

    # Calls back into the rules

    def call(self, callee: Value, *args: Value, under: sym.Value = True) -> Value:
        """Call back into traced code, for the paths on which `under` holds."""
        start = State(sym.and_(self.state.guard, under), self.state.heap.copy(), {}, [])
        with self.trace.ahead_of_time():
            return self._adopt(self.trace.call(start, callee, list(args), {}))

    def _adopt(self, ends: list[State]) -> Value:
        """Take over the outcome of code that ran ahead of its time, and so must be pure."""
        if not ends:
            raise UnsupportedError("code that cannot be followed")
        heap = self.state.heap
        for end in ends:
            for ref, content in end.heap.items():
                if heap.get(ref, content) is not content and content is not SPENT:
                    raise UnsupportedError("a generator or callback with a side effect")
        for end in ends:
            heap.update({ref: x for ref, x in end.heap.items() if x is SPENT or ref not in heap})
        return choose([(end.guard, end.stack[-1]) for end in ends])

    def sources(self, reads: dict[Ref, Any]) -> tuple[tuple[Ref, Any], ...]:
        """Return what must not change before the items that were made from `reads` are used."""
        heap = self.state.heap
        return tuple([(ref, heap[ref]) for ref in reads if heap.get(ref, SPENT) is not SPENT])

    # Iteration

    def iterate(self, value: Value, one_by_one: bool = False) -> Seq:
        """Return all that iterating over `value` yields. Only a `for` goes `one_by_one`."""
        if type(value) is Cursor:
            return value.seq
        if type(value) is Joined:
            if any(len(x) != 1 for piece in value.pieces for x in sym.values_of(piece) or ("",)):
                raise UnsupportedError("the characters of a string whose length varies")
            return Seq(iter, present(value.pieces))
        if type(value) is Array:
            return self._iterate_array(value)
        if type(value) is not Ref:
            return self._iterate_constant(value)
        content = self.read(value)
        if type(content) is Map:
            items = tuple((guard, key) for key, (guard, _) in content.entries.items())
            return Seq(iter, items, content.ordered, ((value, content),))
        if type(content) is Seq and content.kind in SETS:
            return replace(_set_order(content), sources=((value, content),))
        if type(content) is Seq and content.kind in (list, tuple):
            return Seq(iter, content.items, content.ordered, ((value, content),))
        if type(content) is Endless:
            raise UnsupportedError("an endless iterator")
        if self.kind(value) is not VIEW:
            self.write(value, SPENT)
        seq = self._exhaust(content) if type(content) is Generator else content
        self.check_sources(seq)
        if seq.fleeting and not one_by_one:
            self.expire(seq.items)
        return replace(seq, kind=iter)

    def expire(self, items: Iterable[sym.Item]) -> None:
        """Mark the iterators in items that are of no use once a later item is taken."""
        for leaf in leaves(tuple(items)):
            if type(leaf) is Ref and getattr(self.state.heap[leaf], "kind", None) is iter:
                self.state.heap[leaf] = SPENT

    def _iterate_array(self, array: Array) -> Seq:
        buffer = self.read(array.buffer)
        rows = [Array(array.buffer, x) if x.ndim else buffer.items[x][1] for x in array.places]
        items = zip(array.guards or (True,) * len(rows), rows, strict=True)
        kept = tuple(item for item in items if item[0] is not False)
        return Seq(iter, kept, sources=((array.buffer, buffer),))

    def _iterate_constant(self, value: Value) -> Seq:
        if type(value) is sym.Expr:
            raise SplitError(value)
        if type(value) is Marker:
            raise UnsupportedError(value.what)
        if type(value) not in _ITERABLE and self.kind(value) is not tuple:
            raise UnsupportedError(f"iterating over a {type(value).__name__}")
        if len(value) > _MAX_ITEMS:
            raise UnsupportedError("a very long loop")
        self.pool.spend(len(value) // 8)
        return Seq(iter, present(value))

    def _exhaust(self, generator: Generator) -> Seq:
        trace, yields = self.trace, Ref()
        start = State(self.state.guard, self.state.heap | {yields: Seq(list, ())}, {}, [])
        before, outer = set(self.state.heap), trace.yielded
        trace.yielded = set(outer)
        try:
            with trace.ahead_of_time(), trace.recording() as reads:
                ends = trace.run(start, generator.function, generator.variables | {YIELDS: yields})
        finally:
            handed_out, trace.yielded = trace.yielded, outer
        if len(ends) > 1:
            raise UnsupportedError("a generator whose paths cannot be merged")
        self._adopt(ends)
        seq = self.state.heap.pop(yields)
        fleeting = generator.function.code is _equivalents.group_by.__code__
        # Of its own objects, the loop can change only those that it is handed.
        shared = {ref: x for ref, x in reads.items() if ref in before or ref in handed_out}
        return Seq(iter, seq.items, seq.ordered, self.sources(shared), fleeting)

    def hand_out(self, value: Value) -> None:
        """Note that the running generator yields a value."""
        self.trace.yielded.update(reachable(self.state.heap, value))

    def check_sources(self, seq: Seq) -> None:
        """Refuse to go on with items that were read before their source changed."""
        for ref, content in seq.sources:
            if self.read(ref) is not content:
                raise UnsupportedError("an object changes while a loop reads it")

    def in_order(self, value: Value) -> Seq:
        """Iterate where the order matters."""
        seq = self.iterate(value)
        if not seq.ordered:
            raise UnsupportedError("the order of a set or dict that depends on the labels")
        return seq

    def aligned(self, value: Value) -> Seq:
        """Iterate so that item `i` is the one at index `i`, present if the length allows."""
        seq = self.in_order(value)
        if not seq.guarded:
            return seq
        size = sym.count(seq.items)
        items = [
            (sym.not_(sym.within(size, 0, index)), choose(cases))
            for index, cases in enumerate(sym.slots(seq.items))
        ]
        return replace(seq, items=tuple(items))

    def whole(self, value: Value) -> Seq:
        """Iterate where the length must be known."""
        seq = self.in_order(value)
        if seq.guarded:
            raise UnsupportedError("a sequence whose length depends on the labels")
        return seq

    def listed(self, value: Value) -> list[Value]:
        """Return the values of a sequence whose length must be known."""
        return self.whole(value).values

    def unpack(self, value: Value, count: int) -> list[Value]:
        """Return exactly `count` values."""
        if type(value) in (list, tuple) and len(value) == count:
            return list(value)
        if type(value) is sym.Expr:
            self.unless(self.lifted(lambda x: len(x) != count, value))
            return [self.lifted(lambda x, i=i: tuple(x)[i], value) for i in range(count)]
        seq = self.aligned(value)
        self.unless(len(seq.items) < count or sym.not_(sym.equal(sym.count(seq.items), count)))
        return seq.values[:count]

    # Strings

    def join(self, pieces: Iterable[Value]) -> Value:
        """Concatenate strings."""
        flat: list[Value] = []
        for piece in pieces:
            flat += piece.pieces if type(piece) is Joined else [self.scalar(piece)]
        if not all(map(self.is_text, flat)):
            raise UnsupportedError("joining values that may not be strings")
        if all(type(piece) is str for piece in flat):
            return self.bounded("".join(flat))
        flat = [x for piece in flat for x in (piece if type(piece) is str else (piece,))]
        self.pool.spend(len(flat) // 8)
        return flat[0] if len(flat) == 1 else Joined(tuple(flat))

    def is_text(self, value: Value) -> bool:
        """Tell whether a value is surely a string."""
        if type(value) in (str, Joined):
            return True
        return all(type(x) is str for x in sym.values_of(value) or (None,))

    # Tests

    def truth(self, value: Value) -> sym.Value:
        """Return `bool(value)`."""
        if type(value) is sym.Expr and value.kind is not sym.Kind.OTHER:
            return value if value.kind is sym.Kind.BOOL else sym.not_(sym.equal(value, 0))
        if type(value) is Ref:
            return self.kind(value) is iter or sym.any_([g for g, _ in self.iterate(value).items])
        if type(value) is Joined:
            return sym.any_([self.truth(piece) for piece in value.pieces])
        if type(value) in (bool, int, tuple, list, dict, Function, Method):
            return bool(value)
        return self.lifted(bool, value)

    def identical(self, a: Value, b: Value) -> sym.Value:
        """Return `a is b`."""
        if Marker in (type(a), type(b)):
            raise UnsupportedError((a if type(a) is Marker else b).what)
        if a is not None and b is not None:
            self.check_not_numpy(a, b)
        if type(a) is type(b) is Ref and self.kind(a) not in (tuple, frozenset):
            self.trace.compares_addresses = True
        elif not (_has_identity(a) or _has_identity(b)):
            raise UnsupportedError("`is` between values that Python may or may not share")
        if sym.Expr not in (type(a), type(b)):
            return a is b
        if (a is None or b is None) and min(sym.kind_of(a), sym.kind_of(b)) < sym.Kind.OTHER:
            return False
        return sym.equal(a, b, sym.same)

    def equal(self, a: Value, b: Value) -> sym.Value:
        """Return `a == b`, where that is a Boolean and containers would agree with it."""
        if max(sym.kind_of(a), sym.kind_of(b)) <= sym.Kind.INT:
            return self.checked(sym.binary(operator.eq, a, b))
        if self.uses_numpy and (self._broadcasts(a, b) or self._broadcasts(b, a)):
            raise UnsupportedError("comparing a sequence with a number that may be NumPy's")
        kinds = [self.kind(a), self.kind(b)]
        if kinds in ([list, list], [tuple, tuple]):
            return self._equal_items(a, b)
        if set(kinds) <= SETS:
            return sym.and_(self.subset(a, b), self.subset(b, a))
        if Joined in (type(a), type(b)) and {type(a), type(b)} <= {Joined, str}:
            return self._equal_items(a, b)
        if kinds == [None, None]:
            return self._equal_scalars(a, b)
        if self._never_equal(a, kinds[1]) or self._never_equal(b, kinds[0]):
            return False
        return self._boolean(self.lifted(operator.eq, a, b, any_order=True))

    def _broadcasts(self, number: Value, other: Value) -> bool:
        """Tell whether `number`, if NumPy's, would be compared with each item of `other`."""
        if type(other) is Ref:
            is_sequence = self.kind(other) in (list, tuple)
        else:
            is_sequence = any(isinstance(x, _SEQUENCES) for x in sym.values_of(other) or ())
        return is_sequence and any(
            sym.kind_of(x) is not sym.Kind.OTHER for x in sym.values_of(number) or (0,)
        )

    def _equal_scalars(self, a: Value, b: Value) -> sym.Value:
        if Joined in (type(a), type(b)) and (a is None or b is None):
            return False
        a, b = self.modelled(self.scalar(a)), self.modelled(self.scalar(b))
        values = [x for side in (a, b) if not _is_whole(side) for x in sym.values_of(side) or ()]
        if any(isinstance(x, np.ndarray) or (type(x) is float and x != x) for x in values):
            raise UnsupportedError("comparing arrays, or NaN")
        if any(isinstance(x, np.generic) for x in values):
            return self._boolean(self.scalar(self.lifted(operator.eq, a, b)))
        return self.checked(sym.binary(operator.eq, a, b))

    def _boolean(self, value: Value) -> sym.Value:
        if sym.kind_of(value) is not sym.Kind.BOOL:
            raise UnsupportedError("comparing arrays")
        return value

    def _never_equal(self, value: Value, kind: Any) -> bool:
        """Tell whether the type of `value` alone keeps it from equalling a list, tuple or set."""
        if kind not in (list, tuple, *SETS):
            return False
        is_scalar = value is None or sym.kind_of(value) is not sym.Kind.OTHER or self.is_text(value)
        return is_scalar or self.kind(value) in (list, tuple, dict)

    def _equal_items(self, a: Value, b: Value) -> sym.Value:
        first, second = self.aligned(a), self.aligned(b)
        if not first.guarded and not second.guarded:
            if len(first.items) != len(second.items):
                return False
            if (result := sym.equal_if_sorted(first.values, second.values)) is not None:
                return result
        pairs = itertools.zip_longest(first.items, second.items, fillvalue=(False, None))
        tests = []
        for (has_x, x), (has_y, y) in pairs:
            same = has_x is not False and has_y is not False and self.equal(x, y)
            tests.append(sym.ite(has_x, sym.and_(has_y, same), sym.not_(has_y)))
        return sym.all_(tests)

    def subset(self, a: Value, b: Value) -> sym.Value:
        """Return `a <= b` for two sets."""
        items = self.iterate(a).items
        return sym.all_([sym.or_(sym.not_(guard), self.contains(b, x)) for guard, x in items])

    def contains(self, container: Value, value: Value) -> sym.Value:
        """Return `value in container`."""
        if type(container) is range and sym.kind_of(value) is sym.Kind.INT and container.step == 1:
            return sym.within(value, container.start, container.stop - 1)
        if type(container) is Joined:
            return self._contains_text(container, value)
        small = Joined not in map(type, leaves(value)) and type(value) not in (Ref, Array)
        small = small and sym.combinations(leaves(value)) is not None
        by_item = type(container) in (Ref, Array, range, collections.deque) or self.kind(container)
        if not by_item or (small and is_constant(container)):
            return self.lifted(operator.contains, container, value, any_order=True)
        if self.kind(container) in SETS or self.is_mapping(container):
            self.check_hashable(value)
        items = self.iterate(container).items
        self.pool.spend(len(items))
        return sym.any_([sym.and_(guard, self.equal(x, value)) for guard, x in items])

    def _contains_text(self, text: Joined, part: Value) -> sym.Value:
        if not self.is_text(part):
            return self.lifted(operator.contains, text, part)
        if type(part) is sym.Expr and any(len(x) != 1 for x in sym.values_of(part) or ()):
            return self.lifted(operator.contains, text, part)
        letters, wanted = self.listed(text), [part] if type(part) is sym.Expr else self.listed(part)
        starts = range(len(letters) - len(wanted) + 1)
        return sym.any_([sym.all_(map(self.equal, letters[i:], wanted)) for i in starts])


def _set_order(content: Seq) -> Seq:
    """Return a set's items, and if Python's order of them is known, in that order."""
    if is_constant(content.items):
        values = content.values
        small = all(type(x) is int and 0 <= x < _SMALLEST_SET_TABLE for x in values)
        if content.ordered or small:
            return Seq(iter, present(set(values)))
    return Seq(iter, content.items, ordered=len(content.items) < 2)


def _is_whole(value: Value) -> bool:
    return sym.kind_of(value) <= sym.Kind.INT


def _has_identity(value: Value) -> bool:
    if isinstance(value, TRACED) or sym.kind_of(value) is sym.Kind.INT:
        return False
    return all(map(has_identity, sym.values_of(value) or (0,)))
